"""What ``diversa score`` prints."""

from typing import Any

from diversa.cli import _output

_RELATIVES = {
    "conditional": "conditional",
    "information": "information",
    "quality": "quality-weighted",
}
# Unasked, a longer list of groups would push the score off the screen.
_GROUPS_SHOWN = 30


def print_score(result: dict[str, Any], *, all_groups: bool) -> None:
    settings, scores = result["kernel_options"], result["scores"]
    facts = [f"{result['n_samples']:,} sample{'s' * (result['n_samples'] > 1)}"]
    facts.append(f"{'centered ' * settings.get('center', False)}{result['kernel']} kernel")
    if "bandwidth" in settings:
        facts[-1] += f" of bandwidth {settings['bandwidth']:.6g}"
    if result["truncate"]:
        facts.append(f"truncated at {result['truncate']:,}")
    exact = all(row["exact"] for row in scores)
    _output.say(f"{', '.join(facts)}: {'exact' if exact else 'estimated'} ({result['method']})")
    _output.say()
    headings = ["q", "Vendi score", "ceiling"] + ["95% interval"] * (not exact)
    rows = (
        [str(row["q"]), _output.figure(row["vendi"]), f"{result['ceiling']:,}", _interval(row)]
        for row in scores
    )
    _output.print_table(headings, (row[: len(headings)] for row in rows))
    relatives = [
        [name, str(row["q"]), _output.figure(row[key]["vendi"]), _interval(row[key])]
        for key, name in _RELATIVES.items()
        for row in scores
        if key in row
    ]
    if relatives:
        _output.say()
        _output.print_table(["", "q", "Vendi score", "interval"], relatives)
    if "by" in result:
        _print_groups(result["by"], all_groups)


def _print_groups(orders: list[dict[str, Any]], everything: bool) -> None:
    _output.say()
    groups = list(zip(*(order["groups"] for order in orders), strict=True))
    if everything or len(groups) <= _GROUPS_SHOWN:
        rows = (
            [
                *(str(own[0]["label"]), f"{own[0]['n_samples']:,}"),
                *("" if at["vendi"] is None else _output.figure(at["vendi"]) for at in own),
            ]
            for own in groups
        )
        _output.print_table(["group", "samples", *(f"q = {order['q']}" for order in orders)], rows)
    else:
        _output.say(f"{len(groups):,} subfolders. To list their scores, add --by folder.")
    for order in orders:
        if order["within"] is not None:
            within, between = (_output.figure(order[key]) for key in ("within", "between"))
            _output.say()
            _output.say(f"At q = 1: {within} within a group, times {between} distinct groups.")
        if not order["exact"]:
            _output.say(f"At q = {order['q']}, some of these figures are estimates.")


def _interval(row: dict[str, Any]) -> str:
    low, high = _output.figure(row["low"]), _output.figure(row["high"])
    return "exact" if row["exact"] else f"{low} to {high}"
