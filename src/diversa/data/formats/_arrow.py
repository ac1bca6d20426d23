"""Parquet, Arrow's file and stream formats, and tables in memory. Arrow is loaded late."""

import io
import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import NoRows, Options, Reading
from diversa.data.formats._content import Block, Format, Records, Row, Wanted, starts_with
from diversa.data.formats._picks import RECORDS_COMPARED, Changed, Picks

_FEW_ROWS = 200
_UNNAMED_INDEX = "__index_level_0__"


def _read(source: Source, reading: Reading) -> Records:

    def rows() -> Iterator[Row]:
        # Most callers stop within the first rows, and a wide file is slow to open again.
        yield from _rows(0, first)
        for start, batch in islice(_batches(source, reading), 1, None):
            yield from _rows(start, batch)

    def blocks(wanted: Wanted) -> Iterator[Row | Block]:
        names = [wanted.names[i] for i in (*wanted.numbers, *wanted.empty, *wanted.cells)]
        for start, batch in _batches(source, reading, first, names):
            block = block_of(batch, start, wanted)
            yield from [block] if block else _rows(start, batch)

    first = _first_batch(source, reading)
    reading.partition_keys = tuple(getattr(source.name, "partition_keys", ()))
    return Records(rows, blocks, marked_index=_pandas_index(first))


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


def _first_batch(source: Source, reading: Reading) -> Any:
    for _, batch in _batches(source, reading):
        return batch
    raise NoRows


def _batches(
    source: Source, reading: Reading, first: Any = None, names: list[str] | None = None
) -> Iterator[tuple[int, Any]]:
    """Tables of at least the named columns, each with the number of its first row."""
    for start, batch in _stored_batches(source, reading, first, names):
        yield start, batch if reading.options.holds_labels else _with_class_names(batch)


def _stored_batches(
    source: Source, reading: Reading, first: Any, names: list[str] | None = None
) -> Iterator[tuple[int, Any]]:
    """The values as they are stored, with the columns that the metadata or the path stand for.

    Parquet is decoded a few rows at a time, unless the ``first`` batch shows how many would fit.
    """
    import pyarrow as pa

    if source.table is not None:
        stored = _in_slices(source.table, reading)
    elif source.head.startswith(b"PAR1"):
        stored = _parquet_batches(source, reading, first, names)
    else:
        stored = _ipc_batches(source, reading)
    start, index, keys = 0, None, getattr(source.name, "partition_keys", {})
    try:
        for batch in map(pa.table, filter(len, stored)):
            if not start:
                index = _range_index(batch, source)
            for name in (name for name in keys if name not in batch.column_names):
                batch = batch.append_column(name, pa.repeat(keys[name], len(batch)))
            if index:
                index_name, ids = index
                batch = _with_index(batch, index_name, ids[start : start + len(batch)])
            yield start, batch
            start += len(batch)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError):
        raise EOFError from None


def _in_slices(table: Any, reading: Reading) -> Iterator[Any]:
    step = _rows_at_a_time(table)
    for start in range(0, len(table), step):
        reading.done = start / len(table)
        yield table.slice(start, step)


def _parquet_batches(
    source: Source, reading: Reading, first: Any, names: list[str] | None
) -> Iterator[Any]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(source.path(), buffer_size=2**16, pre_buffer=False) as file:
        stored, size, done = file.schema_arrow.names, _FEW_ROWS, 0
        # Pictures and long texts beside the numbers are not even decoded.
        are_plain = names and set(names) <= set(stored) and len(set(stored)) == len(stored)
        columns = list(dict.fromkeys(names or ())) if are_plain else None
        if first is not None:
            size = _rows_at_a_time(first.select(columns) if columns else first)
        for batch in file.iter_batches(size, columns=columns):
            done += len(batch)
            reading.done = done / max(file.metadata.num_rows, 1)
            yield batch


def _ipc_batches(source: Source, reading: Reading) -> Iterator[Any]:
    import pyarrow as pa

    with pa.OSFile(source.path()) as file:
        if source.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        for batch in batches:
            batch.validate(full=True)  # offsets in this format are used as they stand
            reading.done = file.tell() / file.size()
            yield batch


def _rows_at_a_time(table: Any) -> int:
    """Decoding takes several times a batch's own size."""
    row_bytes = table.get_total_buffer_size() / max(len(table), 1)
    return max(1, int(_reading.CHUNK_BYTES / 4 / (row_bytes + 8)))


def _metadata(table: Any, library: bytes) -> dict[str, Any]:
    """What pandas or Hugging Face noted in the schema."""
    try:
        return dict(json.loads(table.schema.metadata[library]))
    except (TypeError, KeyError, ValueError):
        return {}


def _pandas_index(table: Any) -> tuple[str, ...]:
    levels = _metadata(table, b"pandas").get("index_columns") or ()
    return tuple(level for level in levels if isinstance(level, str))


def _range_index(table: Any, source: Source) -> tuple[Any, range] | None:
    """The name and ids of an index that pandas stored as a range, with no column.

    An unnamed 0, 1, 2, ... only counts the rows.
    """
    try:
        (level,) = _metadata(table, b"pandas")["index_columns"]
        name, ids = level["name"], range(level["start"], level["stop"], level["step"])
    except (TypeError, KeyError, ValueError):
        return None
    if name is None and (ids.start, ids.step) == (0, 1):
        return None
    # Metadata outlives a filter, so pandas too ignores a range of another length.
    return (name, ids) if len(ids) == _row_count(source) else None


def _row_count(source: Source) -> int:
    import pyarrow.parquet

    if source.table is not None:
        return len(source.table)
    if source.head.startswith(b"PAR1"):
        return int(pyarrow.parquet.read_metadata(source.path()).num_rows)
    return sum(map(len, _ipc_batches(source, Reading(source.name))))


def _with_index(table: Any, name: Any, ids: Sequence[int]) -> Any:
    """With the ids as a column, as pandas stores any other index."""
    import pyarrow as pa

    field = _UNNAMED_INDEX if name is None or str(name) in table.column_names else str(name)
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described = [*_metadata(table, b"pandas").get("columns", ())]
    described.append({"name": name, "field_name": field, **types})
    table = table.append_column(field, pa.array(ids, pa.int64()))
    return _noting_for_pandas(table, index_columns=[field], columns=described)


def _noting_for_pandas(table: Any, **entries: Any) -> Any:
    noted = json.dumps(_metadata(table, b"pandas") | entries)
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": noted})


def _with_class_names(table: Any) -> Any:
    """Hugging Face stores a ``ClassLabel`` as a number, and -1 for a row that has none."""
    import pyarrow as pa

    try:
        features = _metadata(table, b"huggingface")["info"]["features"].items()
        classes = {
            name: dict(enumerate(map(str, feature["names"])))
            for name, feature in features
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (TypeError, KeyError, AttributeError):
        return table
    for i, field in enumerate(table.schema if classes else ()):
        if field.name in classes and pa.types.is_integer(field.type):
            names = classes[field.name] | {None: None}
            spelled = [names.get(number, str(number)) for number in table[i].to_pylist()]
            table = table.set_column(i, field.name, pa.array(spelled, pa.string()))
    return table


def _by_name(table: Any) -> dict[str, Any]:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        while name in columns:
            name += "'"
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        # Tensor types wrap lists.
        columns[name] = column if _is_json(column.type) else getattr(column, "storage", column)
    return columns


def _flat(table: Any) -> dict[str, Any]:
    """With a struct's fields as columns of their own."""
    import pyarrow as pa

    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return _by_name(table)


def _rows(start: int, table: Any) -> Iterator[Row]:
    columns = _by_name(table)
    for top in range(0, len(table), 40):
        cells = zip(*(_python(column.slice(top, 40)) for column in columns.values()), strict=True)
        for place, row in enumerate(cells, start + top):
            yield Row(place, dict(zip(columns, row, strict=True)))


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


def _is_json(kind: Any) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def _decoded(value: Any, kind: Any) -> Any:
    """Records that differ in their keys, such as a chat's turns, are stored as JSON text."""
    if isinstance(value, str) and _is_json(kind):
        with suppress(ValueError):
            return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decoded(element, kind.value_type) for element in value]
    return value


def _encoded(value: Any, kind: Any) -> Any:
    """The reverse of ``_decoded``."""
    if value is not None and _is_json(kind):
        return json.dumps(value)
    if isinstance(value, dict):
        return {field.name: _encoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_encoded(element, kind.value_type) for element in value]
    return value


def _storage(kind: Any) -> Any:
    """Arrow builds no nested JSON from Python values, but it casts text to it."""
    import pyarrow as pa

    if "arrow.json" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_storage(field.type)) for field in kind])
    return kind.storage_type if _is_json(kind) else pa.large_list(_storage(kind.value_type))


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


def _write_parquet(picks: Picks, file: IO[bytes]) -> None:
    import pyarrow.parquet

    with _picked(picks) as table:
        pyarrow.parquet.write_table(table, file)


def _write_ipc(picks: Picks, file: IO[bytes]) -> None:
    import pyarrow as pa

    was_stream = picks.first_source().head.startswith(b"\xff\xff\xff\xff")
    is_stream = picks.suffix == ".arrows" or (was_stream and picks.suffix != ".feather")
    new = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with _picked(picks) as table, new(file, table.schema) as writer:
        writer.write_table(table)


def _write_by_name(picks: Picks, file: IO[bytes]) -> None:
    """A table in memory has no format of its own, so the output's name decides."""
    if picks.suffix in _IPC.suffixes:
        _write_ipc(picks, file)
        return
    with _picked(picks) as table:
        _write_as(picks.suffix, table, file)


def _check_writable(source: Source, _: Options, suffix: str) -> None:
    """A trial with one row shows whether CSV or JSON can hold the columns' types."""
    import pyarrow as pa

    if suffix in (".csv", ".jsonl"):
        try:
            _write_as(suffix, source.table.slice(0, 1), io.BytesIO())
        except pa.ArrowException as error:
            raise InputError(
                f"a {suffix} file cannot hold all its columns ({_cause(error)}). "
                "End the output's name in .parquet."
            ) from None


def _write_as(suffix: str, table: Any, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if suffix == ".jsonl":
        for row in _rows(0, table):
            file.write(json.dumps(row.cells, default=_json_value).encode() + b"\n")
        return
    plain = pa.schema(map(_without_views, table.schema), table.schema.metadata)
    write = pyarrow.csv.write_csv if suffix == ".csv" else pyarrow.parquet.write_table
    write(table.cast(plain), file)


def _without_views(field: Any) -> Any:
    """Polars holds its strings as views, which not all of Arrow's writers take."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_string_view(kind):
        kind = pa.large_string()
    elif pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        kind = pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_without_views(kind.value_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    return field.with_type(kind)


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _json_value(value: Any) -> str:
    if isinstance(value, bytes):
        raise InputError("JSON cannot hold the table's bytes. End the output's name in .parquet.")
    return str(value)


@contextmanager
def _picked(picks: Picks) -> Iterator[Any]:
    """Columns that are no data were not decoded before, so their faults first show here."""
    import pyarrow as pa

    try:
        parts = _indexed_alike(picks.parts(partial(_chosen_part, picks)), picks)
        picks.require_same("columns", (sorted(part.schema.names) for part in parts))
        are_alike = all(part.schema.equals(parts[0].schema) for part in parts)
        table = pa.concat_tables(parts, promote_options="none" if are_alike else "permissive")
        if not table.schema.equals(parts[0].schema):
            picks.notes.append("the inputs differ in their types, so the output has the widest")
        yield _take(table, picks.order()).unify_dictionaries().combine_chunks()
    except (pa.ArrowException, UnicodeDecodeError) as error:
        names = ", ".join(reading.name for reading in picks.readings.values())
        raise InputError(
            f"{names}: the rows cannot be copied ({_cause(error)}). Give every shard the same "
            "types, and write lists and bytes to Parquet."
        ) from None


def _indexed_alike(parts: list[Any], picks: Picks) -> list[Any]:
    """A range that is left in the metadata would give the picks the numbers of other rows."""
    # Of the slices of one frame, the first has the default index and the others have ids.
    has_ids = any(_pandas_index(part) == (_UNNAMED_INDEX,) for part in parts)
    alike = []
    for part, places in zip(parts, picks.places.values(), strict=True):
        if _metadata(part, b"pandas").get("index_columns") and not _pandas_index(part):
            if has_ids:
                part = _with_index(part, None, places)
            else:
                part = _noting_for_pandas(part, index_columns=[])
        alike.append(part)
    return alike


def _chosen_part(picks: Picks, source: Source, reading: Reading, places: list[int]) -> Any:
    """The rows at these places, whose lists hold only the chosen samples."""
    import pyarrow as pa

    part = _part(source, reading, places)
    if reading.shard not in picks.elements:
        return part
    # Only these can hold lists, so the others need no Python values.
    nested = [i for i, f in enumerate(part.schema) if f.type.num_fields or _is_json(f.type)]
    names = list(_by_name(part))
    records = dict(islice(_read(source, reading).rows(), RECORDS_COMPARED))
    records |= {places[row]: cells for row, cells in _rows(0, part.select(nested))}
    changed = picks.cut(reading, records)
    for i in nested if changed else ():
        field = part.field(i)
        try:
            stored = part[i].to_pylist()
            cells = [
                _encoded(records[place][names[i]], field.type) if place in changed else cell
                for place, cell in zip(places, stored, strict=True)
            ]
            if cells != stored:
                column = pa.array(cells, _storage(field.type)).cast(field.type)
                part = part.set_column(i, field, column)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(
                f"its column {field.name!r} cannot hold only the chosen samples ({_cause(error)}). "
                "Save it as plain lists, whose length may vary."
            ) from None
    return part


def _part(source: Source, reading: Reading, places: list[int]) -> Any:
    import pyarrow as pa

    taken = []
    for start, batch in _stored_batches(source, reading, _first_batch(source, reading)):
        end = start + len(batch)
        inside = places[bisect_left(places, start) : bisect_left(places, end)]
        if inside:
            taken.append(_take(batch, [place - start for place in inside]))
        if end > places[-1]:
            return pa.concat_tables(taken)
    raise Changed


def _take(table: Any, rows: list[int]) -> Any:
    import pyarrow as pa

    def taken(column: Any) -> Any:
        try:
            return column.take(rows)
        except pa.ArrowNotImplementedError:
            # Views, which Polars writes. A slice of one would carry every row's bytes along.
            return pa.array([column[row].as_py() for row in rows], column.type)

    # Categories of views can be neither taken from a list nor built again.
    fields = [_without_views(f) if "dictionary<" in str(f.type) else f for f in table.schema]
    if fields != list(table.schema):
        table = table.cast(pa.schema(fields, table.schema.metadata))
    return pa.Table.from_arrays(list(map(taken, table.columns)), schema=table.schema)


_IPC = Format(
    "Arrow",
    (".arrow", ".feather", ".arrows", ".ipc"),
    starts_with(b"ARROW1", b"\xff\xff\xff\xff"),
    _read,
    _write_ipc,
)
FORMATS = (
    Format("Parquet", (".parquet", ".pq"), starts_with(b"PAR1"), _read, _write_parquet),
    _IPC,
    Format(
        "a table in memory",
        (".parquet", ".pq", ".csv", ".jsonl", *_IPC.suffixes),
        lambda source, _: source.table is not None,
        _read,
        _write_by_name,
        _check_writable,
    ),
)
