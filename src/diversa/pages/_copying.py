"""Datasets that copy their reference: the rows that do, and what to do about them."""

from contextlib import suppress
from typing import NamedTuple

from diversa._core._display import count
from diversa._core._errors import InputError
from diversa.curate.duplicates._find import duplicates
from diversa.curate.duplicates._other_set import columns_of
from diversa.curate.duplicates._result import Duplicates, sets_of, with_sets
from diversa.data._names import PROMPT_NAMES
from diversa.explain._reference import Copies
from diversa.explain._verdict import Comparison
from diversa.kernels._resolve import KernelLike
from diversa.pages._actions import Commands
from diversa.pages._copies import leaks
from diversa.pages._droppable import judging, whole_rows
from diversa.pages._gaps import Side
from diversa.pages._page import Action, Section

CLOSENESS = "Closeness to the reference"
# A score is in doubt from this share of confirmed copies, or of rows that are only too near. Two
# halves of one collection, whose authors reword each other, are a little too near.
_CONFIRMED, _TOO_NEAR = 0.05, 0.2


class Copying(NamedTuple):
    sections: list[Section]
    actions: list[Action]


def copying(
    comparison: Comparison, sides: list[Side], reference: Side, kernel: KernelLike
) -> Copying:
    sections, actions = [], []
    for side, copies in zip(sides, comparison.copies.values(), strict=True):
        whole, others = _as_whole_rows(side, reference)
        found = _confirmed(whole, others, judging(kernel))
        if _is_too_near(copies) and not (found and _share(found) >= _CONFIRMED):
            actions.append(_too_near(side, reference, copies, kernel))
        if found:
            title = f"What {side.name} repeats of the reference"
            sections.append(leaks(found, title, reference.name))
            actions.append(_drop(whole, others, found, copies, judging(kernel), title))
    return Copying(sections, actions)


def _as_whole_rows(side: Side, reference: Side) -> tuple[Side, Side]:
    """An answer such as "yes" is no copy without its prompt. One command must read both sets."""
    with suppress(InputError):
        own, theirs = whole_rows(side.samples), whole_rows(reference.samples)
        added = {name.lower() for name in set(columns_of(own)) - set(columns_of(side.samples))}
        if columns_of(own) == columns_of(theirs) and (not added or added & PROMPT_NAMES):
            return Side(side.name, own), Side(reference.name, theirs)
    return side, reference


def _confirmed(side: Side, reference: Side, kernel: KernelLike) -> Duplicates | None:
    with suppress(InputError):  # some embeddings cannot show that two rows are copies
        found = duplicates(side.samples, against=reference.samples, kernel=kernel)
        if found.redundant:
            return found if sets_of(found) else with_sets(found, [side.samples, reference.samples])
    return None


def _share(found: Duplicates) -> float:
    return found.redundant / len(found.match)


def _is_too_near(copies: Copies) -> bool:
    excess = copies.share - copies.expected
    return copies.excessive and excess >= _TOO_NEAR * (1 - copies.expected)


def _too_near(side: Side, reference: Side, copies: Copies, kernel: KernelLike) -> Action:
    commands = Commands(side.samples, kernel)
    return Action(
        f"Distrust the score of {side.name}: {copies.share:.0%} of its rows are very near the "
        "reference's",
        f"Of fresh rows, {copies.expected:.0%} would be. This gives the figures:",
        _command(commands, reference, "compare", "--reference")
        or commands.call("compare", "reference=reference", samples="{'data': data}"),
        CLOSENESS,
    )


def _drop(
    side: Side, reference: Side, found: Duplicates, copies: Copies, kernel: KernelLike, section: str
) -> Action:
    commands = Commands(side.samples, kernel)
    title = f"Look at {count(found.redundant, 'row')} of {side.name} that the reference has too"
    if copies.excessive and _share(found) >= _CONFIRMED:
        title = (
            f"Distrust the score of {side.name}: {_share(found):.0%} of its rows copy the reference"
        )
    output = "-o", commands.output("original")
    return Action(
        title,
        "If the two must be apart, as training and test data must, this drops "
        f"{count(found.redundant, 'row')}:",
        _command(commands, reference, "dedup", "--against", *output)
        or commands.call("duplicates", "against=reference") + ".keep",
        section,
    )


def _command(commands: Commands, reference: Side, name: str, flag: str, *rest: str) -> str | None:
    paths = Commands(reference.samples, None).paths
    return commands.command(name, flag, *paths, *rest) if paths and len(paths) == 1 else None
