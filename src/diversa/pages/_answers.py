"""The groups where a dataset lost most, such as prompts, with each side's samples."""

from collections.abc import Mapping
from typing import Any

from diversa._core._arrays import Array
from diversa._core._display import count, rounded
from diversa._core._labels import group_rows
from diversa.data.dataset._binding import Bound
from diversa.explain._verdict import Comparison
from diversa.pages._originals import Exhibit, Gallery, Shelf, SideBySide
from diversa.pages._page import Section
from diversa.pages._texts import MarkedText

TITLE = "Side by side"
_GROUPS, _DATASETS = 5, 4
# The distinct samples of a side: those in view, and those with the folded ones.
_IN_VIEW, _DISTINCT = 3, 10
# Identical samples are counted among this many of a group.
_MOST_READ = 200


def side_by_side(comparison: Comparison, calls: Mapping[Any, Bound]) -> Section:
    """``calls`` has each dataset by its name in the comparison, bound with its ``groups``."""
    worst, names = comparison.groups[:_GROUPS], list(comparison.scores)[:_DATASETS]
    columns = []
    for name in names:
        call = calls[name]
        members = group_rows(call.groups)
        groups = [members[group.label] for group in worst]
        shelf = Shelf(call.data, call.given_kernel, [rows[:_MOST_READ] for rows in groups])
        titles = [f"{name}: {rounded(group.scores[name])}" for group in worst]
        columns.append([_column(shelf, *both) for both in zip(titles, groups, strict=True)])
    panels = [
        SideBySide(MarkedText(str(group.label)), galleries)
        for group, *galleries in zip(worst, *columns, strict=True)
    ]
    text = (
        f"The {len(worst)} groups where {names[0]} is lowest against {names[1]}, with each side's "
        "score and samples. Identical samples are shown once. Empty ones come first, and then the "
        "commonest."
    )
    return Section(TITLE, text, panels=panels)


def _column(shelf: Shelf, title: str, rows: Array) -> Gallery:
    sets = sorted(shelf.identical(rows[:_MOST_READ]), key=len, reverse=True)
    text = count(len(rows), "sample")
    if len(rows) > _MOST_READ:
        text = f"The first {_MOST_READ} of {text}"
    if len(sets) < len(rows[:_MOST_READ]):
        text += f", {len(sets):,} distinct"
    exhibits = [shelf.exhibit(same[0])._replace(times=len(same)) for same in sets]
    exhibits.sort(key=_is_empty, reverse=True)
    return Gallery(title, exhibits[:_IN_VIEW], text, folded=exhibits[_IN_VIEW:_DISTINCT])


def _is_empty(exhibit: Exhibit) -> bool:
    return isinstance(exhibit.content, MarkedText) and not exhibit.content.text.strip()
