"""Text that would pass for a class of its own: a missing vote, or a label spelled a second way."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array, first_true
from diversa._core._errors import InputError, message, warn
from diversa._core._labels import plain_spelling

# What a missing value becomes as text. The second kind may also be a class's name.
_MISSING = {"", "nan", "<na>", "nat"}
_MAYBE_MISSING = {"none", "null", "na", "n/a", "#n/a", "?"}
_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?")


def check_text_labels(labels: dict[str, Array], declared: set[Any], *, has_truth: bool) -> None:
    """Refuse labels that look missing, and labels that differ only in how they are written.

    ``labels`` holds y first, if there is one, and then each member's votes, by name. A doubtful
    label is accepted if it is declared, or if y and some member both use it. Without y, two members
    must.
    """
    used = _distinct_labels(labels)
    first = next(iter(used))

    def are_accepted(doubtful: set[str]) -> bool:
        users = [name for name, distinct in used.items() if doubtful <= distinct]
        return len(users) > 1 and (first in users or not has_truth)

    def user_of(label: str) -> str:
        return next(name for name, distinct in used.items() if label in distinct)

    for plain, spellings in _by_plain_form(set().union(*used.values())).items():
        if spellings <= declared:
            continue
        for label in sorted(spellings):
            if plain in _MISSING or (plain in _MAYBE_MISSING and not are_accepted({label})):
                raise _missing(label, user_of(label), labels[user_of(label)])
        if len(spellings) == 1:
            continue
        one, other = sorted(spellings)[:2]
        both = f"{user_of(one)} has the label {one!r}, and {user_of(other)} has {other!r}"
        if not are_accepted(spellings):
            raise InputError(
                f"{both}. They differ only in how they are written, and would count as two "
                "classes. Spell them alike"
                + message(", or if they are two, list the classes in {--classes}.")
            )
        warn(f"{both}. They count as two classes. If they are one, spell them alike.", UserWarning)


def check_class_columns(columns: Sequence[Iterable[Any]]) -> None:
    """Refuse two spellings of one class among the members' columns, unless a member has both."""
    used = [set(names) for names in columns]
    for spellings in _by_plain_form(set().union(*used)).values():
        if not any(spellings <= names for names in used):
            one, other = sorted(spellings, key=repr)[:2]
            raise InputError(
                f"one member has a column {one!r}, and another {other!r}. Name them alike."
            )


def other_spelling(label: Any, classes: Iterable[Any]) -> Any:
    """The class that differs from the label only in how it is written, or None."""
    return next((name for name in classes if _plain_form(name) == _plain_form(label)), None)


def _distinct_labels(labels: dict[str, Array]) -> dict[str, set[str]]:
    """The set of labels in each array.

    Most votes repeat the first array, so only those that differ from it are looked at one by one.
    """
    reference = next(iter(labels.values())).ravel()
    known, codes = np.unique(reference, return_inverse=True)
    used = {}
    for name, array in labels.items():
        votes = array.ravel()
        agrees = votes == reference
        is_used = np.bincount(codes[agrees], minlength=len(known)) > 0
        used[name] = {*known[is_used].tolist(), *votes[~agrees].tolist()}
    return used


def _by_plain_form(labels: set[Any]) -> dict[str, set[Any]]:
    spellings = defaultdict(set)
    for label in sorted(labels, key=str):
        spellings[_plain_form(label)].add(label)
    return spellings


def _plain_form(label: Any) -> str:
    """The label without case, spacing, or the zeros that make 1 into 01 or 1.0."""
    plain = plain_spelling(str(label))
    number = _NUMBER.fullmatch(plain)
    return "".join(number.groups("")) if number else plain


def _missing(label: str, name: str, array: Array) -> InputError:
    return InputError(
        f"{name} has {label!r} at sample {first_true(array.ravel() == label)} (counting from 0), "
        "which stands for a missing value. Fill it in, or remove the sample. "
        + message("If it is a class, list the classes in {--classes}.")
    )
