"""The page of a training history."""

import re
from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

from markupsafe import Markup

from diversa._core._display import TextTable, count, figure, rounded
from diversa._core._errors import InputError
from diversa.pages._page import Page, Section, drawn
from diversa.plot._training import own_curves, verdict_curve
from diversa.storage._history import Record, baseline, ends_epoch, moment, timeline, value_at

Path: TypeAlias = tuple[str, ...]

# What a verdict may rest on. Where it names none, its kind decides, or else this order.
_FIGURES = {
    "standardized": "effective directions",
    "vendi": "Vendi score",
    "centered": "centred Vendi score",
    "spread": "features' standard deviation",
    "constant": "share of constant features",
    "dead": "share of rows that are all zeros",
    "nonfinite": "share of rows with NaN or infinity",
    "test_accuracy": "probe's held-out accuracy",
    "test_r2": "probe's held-out R²",
}
_OF_KIND = {"alike": "vendi", "dead": "constant", "vanishing": "spread", "nonfinite": "nonfinite"}
_SOURCES = ("exact", "recent", "running", "probe")
# A trainer's counts and timings, which are in the table and get no plot.
_BOOKKEEPING = re.compile(r"^(trainer_)?(step|epoch)$|runtime|per_second|flos|tokens_seen")
_MOST_PANELS = 5


def page(name: str, records: list[Record]) -> Page:
    parts = [part for r in records for part in (r.get("layers"), r.get("metrics", {}))]
    if not records or not all(isinstance(part, dict) for part in parts):
        raise InputError(f"{name} has no epochs, or damaged ones. Pass what a Monitor wrote.")
    layers = list(dict.fromkeys(layer for record in records for layer in record["layers"]))
    unit = "epoch" if all(map(ends_epoch, records)) else "record"
    facts = f"The history has {count(len(records), unit)} and {count(len(layers), 'layer')}."
    if not layers:
        return Page(name, "No layer was watched.", facts, [])
    worst = max(reversed(layers), key=lambda layer: _concern(records, layer))
    plots = [*_verdict_plot(records, worst), *_own_plots(records, worst)]
    sections = [Section(_named(worst), "", plots, [_table(records, worst)])]
    for layer in layers:
        if layer != worst:
            text = f"{_sentence(records, layer)} {_explanation(records, layer)}".strip()
            plots = _verdict_plot(records, layer)
            sections.append(Section(_named(layer), text, plots, [_table(records, layer)]))
    reasons = _explanation(records, worst) or facts
    return Page(name, _sentence(records, worst), reasons, sections)


def _curve(records: list[Record], layer: str) -> Path | None:
    """Where the layer's entries hold the figure that its verdict rests on."""
    record = _collapse(records, layer) or records[-1]
    named, kind = (str(value_at(record, ("layers", layer, key))) for key in ("curve", "collapse"))
    curves = [(source, score) for score in _FIGURES for source in _SOURCES]
    curves.sort(key=lambda curve: (".".join(curve) != named, curve[1] != _OF_KIND.get(kind)))
    return next((curve for curve in curves if _has(records, ("layers", layer, *curve))), None)


def _verdict_plot(records: list[Record], layer: str) -> list[Markup]:
    if (curve := _curve(records, layer)) is None:
        return []
    title = _FIGURES[curve[1]][0].upper() + _FIGURES[curve[1]][1:]
    draw = partial(verdict_curve, records=records, layer=layer, curve=curve, title=title)
    return drawn(draw, title)


def _own_plots(records: list[Record], layer: str) -> list[Markup]:
    """The losses share a panel, and so do the accuracies. Any other metric has its own scale."""
    panels: dict[str, dict[str, Path]] = {"loss": {}, "acc": {}}
    curve = _curve(records, layer)
    for score in ("test_accuracy", "test_r2"):
        if curve != ("probe", score):
            panels[score] = {f"the {_FIGURES[score]}": ("layers", layer, "probe", score)}
    for name, path in _metrics(records).items():
        if not _BOOKKEEPING.search(name):
            kind = next((kind for kind in ("loss", "acc") if kind in name.lower()), name)
            panels.setdefault(kind, {})[name] = path
    shown = [paths for paths in panels.values() if any(_has(records, p) for p in paths.values())]
    plots = []
    for paths in shown[:_MOST_PANELS]:
        title = ", ".join(paths)
        plots += drawn(
            partial(own_curves, records=records, layer=layer, paths=paths, title=title), title
        )
    return plots


def _metrics(records: list[Record]) -> dict[str, Path]:
    return {name: ("metrics", name) for record in records for name in record.get("metrics", ())}


def _table(records: list[Record], layer: str) -> TextTable:
    scores = {
        "exact": ("exact", "vendi"),
        "standardized": ("exact", "standardized"),
        "running": ("running", "vendi"),
        "recent": ("recent", "standardized"),
        "probe": ("probe", "test_accuracy"),
        "probe R²": ("probe", "test_r2"),
    }
    paths = {name: ("layers", layer, *path) for name, path in scores.items()} | _metrics(records)
    paths = {name: path for name, path in paths.items() if _has(records, path)}
    places = ["epoch"] if all(map(ends_epoch, records)) else ["epoch", "step"]
    rows = [_row(record, places, paths.values()) for record in records]
    return TextTable(f"By {timeline(records)[0]}", [*places, *paths], rows)


def _row(record: Record, places: list[str], paths: Iterable[Path]) -> list[str]:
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
    if (curve := _curve(records, layer)) is None:
        return f"{_named(layer)} has no scores."
    is_sound = _verdict(records[-1], layer) == "no sign"
    verdict = "shows no sign of collapse" if is_sound else "may or may not have collapsed"
    if value_at(records[-1], ("layers", layer, "curve")):  # its evidence has the figures
        return f"{_named(layer)} {verdict}."
    scores = [(r, _number(r, ("layers", layer, *curve))) for r in records]
    known = [f"{rounded(score)} {moment(r)}" for r, score in scores if score is not None]
    if (start := baseline(records, layer, curve)) is not None:
        known.insert(0, f"{rounded(start)} at the start")
    course = f"went from {known[0]} to {known[-1]}" if known[1:] else f"was {known[0]}"
    return f"{_named(layer)} {verdict}: its {_FIGURES[curve[1]]} {course}."


def _explanation(records: list[Record], layer: str) -> str:
    """The evidence of the first collapse, or else of the last verdict, and what to try."""
    record = _collapse(records, layer) or records[-1]
    evidence, advice = (value_at(record, ("layers", layer, key)) for key in ("evidence", "advice"))
    if isinstance(evidence, str):
        return f"The evidence {moment(record)}: {evidence}. {advice or ''}".strip()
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


def _number(record: Record, path: Path) -> float | None:
    value = value_at(record, path)
    return value if isinstance(value, int | float) else None


def _has(records: list[Record], path: Path) -> bool:
    return any(_number(record, path) is not None for record in records)
