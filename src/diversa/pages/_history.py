"""The page of a training history."""

from collections.abc import Iterable
from typing import Any

from diversa import plot
from diversa._core._display import TextTable, count, figure, rounded
from diversa._core._errors import InputError
from diversa.pages._page import Page, Section, drawn
from diversa.storage._history import Record, ends_epoch, moment, timeline, value_at


def page(name: str, records: list[Record]) -> Page:
    parts = [part for r in records for part in (r.get("layers"), r.get("metrics", {}))]
    if not records or not all(isinstance(part, dict) for part in parts):
        raise InputError(f"{name} has no epochs, or damaged ones. Pass what a Monitor wrote.")
    layers = list(dict.fromkeys(layer for record in records for layer in record["layers"]))
    sections = [_section(records, layer) for layer in layers]
    worst = max(reversed(layers), key=lambda layer: _concern(records, layer), default=None)
    finding = "No layer was watched." if worst is None else _sentence(records, worst)
    sections = [part._replace(text=part.text.removeprefix(finding).strip()) for part in sections]
    unit = "epoch" if all(map(ends_epoch, records)) else "record"
    facts = (
        f"The history has {count(len(records), unit)} and {count(len(layers), 'layer')}. A high "
        "score can be noise: only a probe says what a layer knows."
    )
    return Page(name, finding, facts, sections)


def _section(records: list[Record], layer: str) -> Section:
    def draw(*axes: Any) -> None:
        plot.history(records, layer=layer, axes=axes)

    paths: dict[str, tuple[str, ...]] = {
        "exact": ("layers", layer, "exact", "vendi"),
        "standardized": ("layers", layer, "exact", "standardized"),
        "running": ("layers", layer, "running", "vendi"),
        "recent": ("layers", layer, "recent", "standardized"),
        "probe": ("layers", layer, "probe", "test_accuracy"),
        **{name: ("metrics", name) for r in records for name in value_at(r, ("metrics",)) or ()},
    }
    paths = {
        name: p for name, p in paths.items() if any(_number(r, p) is not None for r in records)
    }
    unit = timeline(records)[0]
    places = ["epoch"] if all(map(ends_epoch, records)) else ["epoch", "step"]
    rows = [_row(record, places, paths.values()) for record in records]
    plots = drawn(draw, f"Vendi score of {layer} by {unit}", f"Accuracy beside {layer}")
    table = TextTable(f"By {unit}", [*places, *paths], rows)
    text = f"{_sentence(records, layer)} {_explanation(records, layer)}".strip()
    return Section(_named(layer), text, plots, [table])


def _row(record: Record, places: list[str], paths: Iterable[tuple[str, ...]]) -> list[str]:
    when = ["" if record.get(place) is None else str(record[place]) for place in places]
    numbers = [_number(record, path) for path in paths]
    return when + ["" if number is None else figure(number) for number in numbers]


def _sentence(records: list[Record], layer: str) -> str:
    if collapse := _collapse(records, layer):
        now = {
            "no sign": "has recovered",
            "collapsed": "has not recovered",
        }.get(_verdict(records[-1], layer), "may or may not have recovered")
        return f"{_named(layer)} collapsed {moment(collapse)}, and {now}."
    for kind in ("exact", "running"):
        scores = [(r, _number(r, ("layers", layer, kind, "vendi"))) for r in records]
        known = [f"{rounded(score)} {moment(r)}" for r, score in scores if score is not None]
        if known:
            course = f"went from {known[0]} to {known[-1]}" if known[1:] else f"was {known[0]}"
            if _verdict(records[-1], layer) == "no sign":
                return f"{_named(layer)} shows no sign of collapse: its Vendi score {course}."
            return f"{_named(layer)} may or may not have collapsed: its Vendi score {course}."
    return f"{_named(layer)} has no scores."


def _explanation(records: list[Record], layer: str) -> str:
    """The evidence of the first collapse, or else of the last verdict, and what to try."""
    record = _collapse(records, layer) or records[-1]
    evidence, advice = (value_at(record, ("layers", layer, key)) for key in ("evidence", "advice"))
    if isinstance(evidence, str):
        return f"The evidence {moment(record)}: {evidence}. {advice or ''}"
    if record.get("version") == 1 and not _collapse(records, layer):
        return "This history has no baseline, so a collapse in its first epoch would not show."
    return ""


def _verdict(record: Record, layer: str) -> str:
    if value_at(record, ("layers", layer, "collapse")):
        return "collapsed"
    return str(value_at(record, ("layers", layer, "verdict")))


def _concern(records: list[Record], layer: str) -> tuple[bool, bool]:
    return _collapse(records, layer) is not None, _verdict(records[-1], layer) != "no sign"


def _collapse(records: list[Record], layer: str) -> Record | None:
    return next((r for r in records if value_at(r, ("layers", layer, "collapse"))), None)


def _named(layer: str) -> str:
    return f"Layer {layer}" if layer else "The output"


def _number(record: Record, path: tuple[str, ...]) -> float | None:
    value = value_at(record, path)
    return value if isinstance(value, int | float) else None
