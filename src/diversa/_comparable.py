"""Several sets of samples in one call must be of one sort, with their columns in one order."""

from collections.abc import Sequence
from typing import Any

from diversa._core._errors import InputError
from diversa.data.dataset._contents import Contents
from diversa.embed._encoder import check_one_model


def comparable_values(parts: Sequence[Contents]) -> list[Any]:
    """The samples of each dataset, with named columns put in the order of the first's."""
    first = parts[0]
    for part in parts[1:]:
        if _sort(part) != _sort(first) and not _may_be_alike(first, part):
            raise InputError(
                f"{first.files.name} holds {_sort(first)}, and {part.files.name} holds "
                f"{_sort(part)}. Compare data of one kind."
            )
    check_one_model([(part.files.name, part.embedding) for part in parts if part.embedding])
    return [_in_order_of(first, part) for part in parts]


def check_column_order(sets: Sequence[tuple[str, Any]]) -> None:
    """Data frames are read by position, so their columns must stand in one order.

    Each set has a name for the error. It is a user's samples, or the contents of a Dataset.
    """
    named = [(name, columns) for name, samples in sets if (columns := _column_names(samples))]
    for name, columns in named[1:]:
        first, wanted = named[0]
        if columns != wanted and set(columns) == set(wanted):
            raise InputError(f"{name} has the columns of {first} in another order. Reorder them.")


def _column_names(samples: Any) -> list[Any]:
    if isinstance(samples, Contents):
        has_names = not samples.kind.has_items and samples.readings[0].named
        return list(samples.readings[0].used) if has_names else []
    # An Arrow table's ``columns`` are its values.
    return list(getattr(samples, "column_names", getattr(samples, "columns", ())))


def _sort(contents: Contents) -> str:
    is_embedded_text = contents.kind.is_string and not contents.compared_as.is_string
    return f"embedded {contents.kind}" if is_embedded_text else contents.kind.name


def _may_be_alike(first: Contents, second: Contents) -> bool:
    """Whether one holds new embeddings, and the other plain numbers that may be embeddings too."""
    both_are_rows = not (first.compared_as.has_items or second.compared_as.has_items)
    has_pixels = first.are_pixels or second.are_pixels
    return both_are_rows and not has_pixels and not (first.kind.has_items and second.kind.has_items)


def _in_order_of(first: Contents, part: Contents) -> Any:
    values = part.values
    if part is first or first.kind.has_items or part.kind.has_items:
        return values
    wanted, reading = first.readings[0], part.readings[0]
    if not (wanted.named and reading.named) or wanted.used == reading.used:
        return values
    return values[:, wanted.positions_in(reading, f"{reading.name}: ")]
