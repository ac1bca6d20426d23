"""Labels of any kind, as the rows that each one has."""

import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._errors import InputError, warn


def group_rows(labels: Any, name: str = "labels") -> dict[Any, Array]:
    """The rows of each label: in sorted order, or as they come if the labels cannot be sorted."""
    values = _label_list(labels, name)
    codes: dict[Any, int] = {}
    try:
        coded = np.array([codes.setdefault(value, len(codes)) for value in values], int)
    except TypeError:
        raise InputError(
            name + " holds lists or arrays. Pass one label per sample. For one-hot rows, that is "
            "the argmax."
        ) from None
    for label, code in codes.items():
        if label is None or (label == label) is not True:  # NaN, NaT and NA do not equal themselves
            raise InputError(
                name + f" has no value in row {int(np.argmax(coded == code))} (counting from 0). "
                "Remove the row, or give it a label of its own."
            )
    rows = np.split(np.argsort(coded, kind="stable"), np.cumsum(np.bincount(coded))[:-1])
    try:
        return {label: rows[codes[label]] for label in sorted(codes)}
    except TypeError:
        return dict(zip(codes, rows, strict=True))


def plain_spelling(label: str) -> str:
    """What is left of a label without its case and spacing."""
    # An accent may be a character of its own or part of its letter, and looks the same.
    return unicodedata.normalize("NFD", "".join(label.split()).casefold())


def spelling_variants(labels: Iterable[Any]) -> tuple[str, str] | None:
    """The first two labels that differ only in case or spacing. What is not text is passed over.

    Examples
    --------
    >>> spelling_variants(["Hot dog", "cat", 3, "cat", "hotdog "])
    ('Hot dog', 'hotdog ')
    """
    first_spellings: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        first = first_spellings.setdefault(plain_spelling(label), label)
        if first != label:
            return str(first), str(label)
    return None


def warn_of_spelling_variants(labels: Iterable[Any]) -> None:
    """Warn rather than refuse, since "a" and "A" may well be two classes."""
    variants = spelling_variants(labels)
    if variants:
        warn(
            f"the labels {variants[0]!r} and {variants[1]!r} differ only in case or spacing, and "
            "count as two. If they mean the same, spell them alike.",
            UserWarning,
        )


def is_reordered(first: Any, second: Any) -> bool:
    """Whether two pandas objects have one index in two orders."""
    if not (hasattr(first, "iloc") and hasattr(second, "iloc")):
        return False
    a, b = first.index, second.index
    return not a.equals(b) and len(a) == len(b) and bool(a.isin(b).all() and b.isin(a).all())


def _label_list(labels: Any, name: str) -> list[Any]:
    if isinstance(labels, str | bytes | Mapping | Set) or not hasattr(labels, "__len__"):
        raise InputError(name + f" is a {type(labels).__name__}. Pass one label per sample.")
    if isinstance(labels, list | tuple):
        return [v.tolist() if isinstance(v, np.generic) or is_tensor(v) else v for v in labels]
    if hasattr(labels, "to_list"):  # as an array, dates and whole numbers could change type
        return _label_list(labels.to_list(), name)
    array = labels if isinstance(labels, np.ndarray) else to_numpy(labels)
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else np.atleast_1d(array)
    return _label_list(array.tolist(), name)
