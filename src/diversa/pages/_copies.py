"""Duplicates and leaks on a page: each row beside its match, with what differs or repeats."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import count, shortened
from diversa._core._errors import InputError
from diversa.curate.duplicates._result import Duplicates, sets_of
from diversa.pages._originals import Exhibit, Gallery, Shelf, SideBySide
from diversa.pages._page import Section
from diversa.pages._texts import MarkedText, compared, leaked

DUPLICATES, CONFLICTS, LEAKS = "Near-duplicates", "Labels that differ", "Repeats of the other set"
# Half of these are the largest or the first, and the rest the least alike, where a mistake shows.
_SHOWN = 8
_IN_A_SET = 5


def rows_shown(found: Duplicates) -> list[Array]:
    """Those that the sections on duplicates and on conflicts need."""
    sets = _sets_shown(found)
    pairs = [_least_alike(found, rows) for rows in sets]
    return [*(rows[:_IN_A_SET] for rows in sets), *pairs, *found.conflicts[:_SHOWN]]


def duplicates(found: Duplicates, shelf: Shelf, remark: str = "") -> Section:
    least = "1" if found.threshold == 1 else f"{found.threshold:g} or more"
    if not found.clusters:
        return Section(DUPLICATES, f"No two samples have a similarity of {least}.")
    sets, linked = _sets_shown(found), sum(map(len, found.clusters))
    sentences = [
        f"Similarities of {least} link {linked:,} samples into "
        f"{count(len(found.clusters), 'set')}. Dropping each sample that repeats one already "
        f"kept would leave {len(found.keep):,} of {len(found.match):,}.",
        remark,
    ]
    if len(found.clusters) > len(sets):
        sentences.append("These are the largest sets, and then the least alike.")
    text = " ".join(filter(None, sentences))
    if not shelf.has_texts:
        galleries = [shelf.gallery(f"{len(rows):,} samples", rows[:_IN_A_SET]) for rows in sets]
        return Section(DUPLICATES, text, galleries=galleries)
    panels = []
    for rows in sets:
        pair = _least_alike(found, rows)
        titles = "the earlier", f"the later, at a similarity of {found.similarity[pair[1]]:.4g}"
        panels.append(_pair(f"{len(rows):,} samples", shelf, pair, titles))
    text += " Each set shows its least alike pair, with the words that differ marked."
    return Section(DUPLICATES, text, panels=panels)


def conflicts(found: Duplicates, shelf: Shelf, members: dict[Any, Array]) -> Section:
    def label_of(row: int) -> str:
        label = next(label for label, rows in members.items() if row in rows)
        return shortened(str(label), 60)

    size, galleries, panels = len(found.conflicts), [], []
    for pair in found.conflicts[:_SHOWN]:
        labels = list(map(label_of, pair))
        title, remarks = " or ".join(labels), [f"label {label}" for label in labels]
        if shelf.has_texts:
            panels.append(_pair(title, shelf, pair, remarks))
        else:
            galleries.append(shelf.gallery(title, pair, remarks))
    text = f"In {count(size, 'pair')} of near-duplicates, one of the two labels may be wrong."
    if size > _SHOWN:
        text += f" These are the first {_SHOWN}."
    return Section(CONFLICTS, text, galleries=galleries, panels=panels)


def leaks(found: Duplicates, title: str = LEAKS, other: str = "the other set") -> Section:
    """``found`` must have its sets."""
    every = np.unique(found.leaks[:, 0])
    rows = every[_first_and_least_alike(found.similarity[every])]
    samples, others = sets_of(found)
    own, theirs = Shelf(samples, None, [rows]), Shelf(others, None, [found.match[rows]])
    text = f"Rows of {other} recur in {count(len(every), 'sample')}."
    if len(every) > len(rows):
        text += " These are the first, and then the least alike."
    has_texts, panels = own.has_texts and theirs.has_texts, []
    for row, match in zip(rows.tolist(), found.match[rows].tolist(), strict=True):
        exhibits = [own.exhibit(row), theirs.exhibit(match)]
        if has_texts:
            start, stop = found.spans[row]
            exhibits = _with(exhibits, leaked(own.text(row), theirs.text(match), start, stop))
        heading = f"A similarity of {found.similarity[row]:.4g}"
        panels.append(_panel(heading, ["the sample", f"in {other}"], exhibits))
    if has_texts:
        text += " The passage that matches is marked in blue, and what differs in it in yellow."
    return Section(title, text, panels=panels)


def sections_of(found: Duplicates) -> list[Section]:
    """For a result's own page. None, if its samples are no longer at hand."""
    sections, sets = [], sets_of(found)
    with suppress(InputError):  # such as a file that has changed since
        if sets and len(found.leaks):
            sections.append(leaks(found))
        if sets and found.clusters:
            sections.append(duplicates(found, Shelf(sets[0], None, rows_shown(found))))
    return sections


def _sets_shown(found: Duplicates) -> list[Array]:
    lowest = np.array([np.nanmin(found.similarity[rows]) for rows in found.clusters])
    return [found.clusters[i] for i in _first_and_least_alike(lowest)]


def _first_and_least_alike(similarities: Array) -> Array:
    first = np.arange(min(_SHOWN // 2, len(similarities)))
    rest = len(first) + np.argsort(similarities[len(first) :], kind="stable")
    return np.append(first, rest)[:_SHOWN]


def _least_alike(found: Duplicates, rows: Array) -> Array:
    """A kept row of this set, and its copy."""
    row = rows[np.nanargmin(found.similarity[rows])]
    return np.array([found.match[row], row])


def _pair(heading: str, shelf: Shelf, pair: Array, titles: Sequence[str]) -> SideBySide:
    first, second = pair.tolist()
    texts = compared(shelf.text(first), shelf.text(second))
    if texts[0].text == texts[1].text:
        exhibit = shelf.exhibit(first, f"and {shelf.name(second)} is identical")
        return _panel(heading, [""], [exhibit])
    if not texts[0].differs:
        heading += ", which differ only in spacing"
    return _panel(heading, titles, _with([shelf.exhibit(first), shelf.exhibit(second)], texts))


def _with(exhibits: list[Exhibit], texts: Sequence[MarkedText]) -> list[Exhibit]:
    return [exhibit._replace(content=text) for exhibit, text in zip(exhibits, texts, strict=True)]


def _panel(heading: str, titles: Sequence[str], exhibits: list[Exhibit]) -> SideBySide:
    galleries = [Gallery(title, [exhibit]) for title, exhibit in zip(titles, exhibits, strict=True)]
    return SideBySide(MarkedText(heading), galleries)
