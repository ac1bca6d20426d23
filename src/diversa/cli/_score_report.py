"""What ``diversa score`` prints."""

from typing import Any

from diversa._printing import count, figure, span
from diversa.cli import _output
from diversa.kernels._base import Kernel

_RELATIVES = {
    "conditional": "conditional",
    "information": "information",
    "quality": "quality-weighted",
}
# Unasked, a longer list of groups would push the score off the screen.
_GROUPS_SHOWN = 30


def print_score(result: dict[str, Any], kernel: Kernel, *, all_groups: bool) -> None:
    scores = result["scores"]
    facts = [count(result["n_samples"], "sample"), kernel._describe()]
    if "sample_size" in result:
        facts.insert(1, f"scored {result['sample_size']:,} at a time")
    if result["truncate"]:
        facts.append(f"truncated at {result['truncate']:,}")
    headings, how = ["q", "Vendi score", "ceiling"], "exact"
    if not all(row["exact"] for row in scores):
        headings.append(_interval_name(result, kernel))
        how = f"an approximation of {kernel._approximates}" if kernel._approximates else "estimated"
    _output.say(f"{', '.join(facts)}: {how} ({result['method']})")
    _output.say()
    rows = (
        [str(row["q"]), figure(row["vendi"]), f"{result['ceiling']:,}", _interval(row)]
        for row in scores
    )
    _output.print_table(headings, (row[: len(headings)] for row in rows))
    _print_relatives(result)
    if "by" in result:
        _print_groups(result["by"], all_groups)


def _print_relatives(result: dict[str, Any]) -> None:
    relatives = [
        [name, str(row["q"]), figure(row[key]["vendi"]), _interval(row[key])]
        for key, name in _RELATIVES.items()
        for row in result["scores"]
        if key in row
    ]
    within = result.get("within_conditions")
    if within:  # it comes first, since the conditional score also counts alike conditions
        how = "exact" if within["exact"] else "estimated"
        name = "within identical conditions"
        first = [[name, str(row["q"]), figure(row["vendi"]), how] for row in within["scores"]]
        relatives = first + relatives
    if relatives:
        _output.say()
        _output.print_table(["", "q", "Vendi score", "interval"], relatives)
    if within:
        repeated = count(within["n_conditions"], "repeated condition")
        _output.say(f"The first is over {repeated}, with {within['share']:.0%} of the samples.")


def _print_groups(orders: list[dict[str, Any]], everything: bool) -> None:
    _output.say()
    groups = list(zip(*(order["groups"] for order in orders), strict=True))
    if everything or len(groups) <= _GROUPS_SHOWN:
        rows = (
            [str(group[0]["label"]), f"{group[0]['n_samples']:,}", *map(_group_score, group)]
            for group in groups
        )
        _output.print_table(["group", "samples", *(f"q = {order['q']}" for order in orders)], rows)
    else:
        _output.say(f"{len(groups):,} subfolders. To list their scores, add --by folder.")
    sizes, common = [group[0]["n_samples"] for group in groups], orders[0]["sample_size"]
    if common:
        small = count(sum(size < common for size in sizes), "smaller group")
        _output.say()
        _output.say(f"Each at {common:,} samples, with a 95% interval; {small} not scored.")
    elif max(sizes) > 1.2 * min(sizes):
        _output.note(
            "a larger group tends to score higher. To even that out: --sample-size smallest"
        )
    for order in orders:
        if order["within"] is not None:
            within, between = (figure(order[key]) for key in ("within", "between"))
            _output.say()
            _output.say(f"At q = 1: {within} within a group, times {between} distinct groups.")
        if not order["exact"] and not order["sample_size"]:
            _output.say(f"At q = {order['q']}, some of these figures are estimates.")


def _group_score(group: dict[str, Any]) -> str:
    if group["vendi"] is None:
        return ""
    if "low" not in group:
        return figure(group["vendi"])
    return f"{figure(group['vendi'])} ({span(group['low'], group['high'])})"


def _interval_name(result: dict[str, Any], kernel: Kernel) -> str:
    by_trend = result["method"] == "nystrom" or kernel._approximates
    return "likely range" if by_trend and "sample_size" not in result else "95% interval"


def _interval(row: dict[str, Any]) -> str:
    return "exact" if row["exact"] else span(row["low"], row["high"])
