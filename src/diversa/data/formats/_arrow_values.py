"""Arrow's columns as NumPy's numbers and Python's values, and those values as columns again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa.data.formats._content import Block, Row, Wanted


def block_of(table: Any, start: int, wanted: Wanted) -> Block | None:
    """The rows as numbers, if they have no gap, no uneven list and no further column."""
    flat = _flat(table)
    arrays = [_numbers(flat.get(wanted.names[i])) for i in wanted.numbers]
    empty = (flat.get(wanted.names[i]) for i in wanted.empty)
    are_empty = all(column is not None and column.null_count == len(table) for column in empty)
    if not are_empty or any(array is None for array in arrays) or flat.keys() - wanted.names:
        return None
    kept = [flat.get(wanted.names[i]) for i in wanted.cells]
    if any(column is None for column in kept):
        return None
    cells = [_python(c) if (array := _numbers(c)) is None else array for c in kept]
    return Block(range(start, start + len(table)), arrays, cells)


def _numbers(column: Any) -> Array:
    """A number or a vector for each row, or None if it has gaps, uneven lists or anything else."""
    import pyarrow as pa

    if column is None:
        return None
    n, is_list = len(column), hasattr(column, "value_lengths")
    while not column.null_count and hasattr(column, "value_lengths"):
        lengths = np.from_dlpack(column.value_lengths())
        if not lengths[0] or (lengths != lengths[0]).any():
            return None
        column = column.flatten()
    plain = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    if column.null_count or not any(test(column.type) for test in plain):
        return None
    # Unlike to_numpy, this does not import pandas.
    values = np.from_dlpack(column.cast("uint8") if pa.types.is_boolean(column.type) else column)
    values = values.view(bool) if pa.types.is_boolean(column.type) else values
    return values.reshape(n, -1) if is_list else values


def _flat(table: Any) -> dict[str, Any]:
    """With a struct's fields as columns of their own."""
    import pyarrow as pa

    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return by_name(table)


def rows_of(start: int, table: Any) -> Iterator[Row]:
    columns = by_name(table)
    for top in range(0, len(table), 40):
        cells = zip(*(_python(column.slice(top, 40)) for column in columns.values()), strict=True)
        for place, row in enumerate(cells, start + top):
            yield Row(place, dict(zip(columns, row, strict=True)))


def by_name(table: Any) -> dict[str, Any]:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        while name in columns:
            name += "'"
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        # Tensor types wrap lists.
        columns[name] = column if is_json(column.type) else getattr(column, "storage", column)
    return columns


def _python(column: Any) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
    except UnicodeDecodeError:
        raise EOFError from None
    except (ValueError, OverflowError, LookupError):
        # Times in nanoseconds or in strange zones have no Python value.
        values = [column.slice(i, 1).to_string().strip("[] \n") for i in range(len(column))]
        return values
    if "arrow.json" in str(column.type):
        return [_decoded(value, column.type) for value in values]
    return values


def is_json(kind: Any) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def _decoded(value: Any, kind: Any) -> Any:
    """Records that differ in their keys, such as a chat's turns, are stored as JSON text."""
    if isinstance(value, str) and is_json(kind):
        with suppress(ValueError):
            return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decoded(element, kind.value_type) for element in value]
    return value


def encoded(value: Any, kind: Any) -> Any:
    """The reverse of ``_decoded``."""
    if value is not None and is_json(kind):
        return json.dumps(value)
    if isinstance(value, dict):
        return {field.name: encoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [encoded(element, kind.value_type) for element in value]
    return value


def storage_type(kind: Any) -> Any:
    """Arrow builds no nested JSON from Python values, but it casts text to it."""
    import pyarrow as pa

    if "arrow.json" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(storage_type(field.type)) for field in kind])
    return kind.storage_type if is_json(kind) else pa.large_list(storage_type(kind.value_type))
