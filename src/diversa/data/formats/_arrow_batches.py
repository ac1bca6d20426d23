"""Arrow's tables a batch at a time, with what pandas and Hugging Face noted in their schema."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import NoRows, Reading

_FEW_ROWS = 200
_UNNAMED_INDEX = "__index_level_0__"


def first_batch(source: Source, reading: Reading) -> Any:
    for _, batch in batches(source, reading):
        return batch
    raise NoRows


def batches(
    source: Source, reading: Reading, first: Any = None, names: list[str] | None = None
) -> Iterator[tuple[int, Any]]:
    """Tables of at least the named columns, each with the number of its first row."""
    for start, batch in stored_batches(source, reading, first, names):
        yield start, batch if reading.options.holds_labels else _with_class_names(batch)


def stored_batches(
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
        if columns is None:  # later rows may be far longer than the first
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            longest = max((g.total_byte_size / max(g.num_rows, 1) for g in groups), default=0)
            size = min(size, _rows_of_size(longest))
        for batch in file.iter_batches(size, columns=columns):
            done += len(batch)
            reading.done = done / max(file.metadata.num_rows, 1)
            yield batch


def _ipc_batches(source: Source, reading: Reading) -> Iterator[Any]:
    import pyarrow as pa

    with pa.OSFile(source.path()) as file:
        if source.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stored = pa.ipc.open_stream(file)
        for batch in stored:
            batch.validate(full=True)  # offsets in this format are used as they stand
            reading.done = file.tell() / file.size()
            yield batch


def _rows_at_a_time(table: Any) -> int:
    return _rows_of_size(table.get_total_buffer_size() / max(len(table), 1))


def _rows_of_size(row_bytes: float) -> int:
    """Decoding takes several times a batch's own size."""
    return max(1, int(_reading.CHUNK_BYTES / 4 / (row_bytes + 8)))


def _metadata(table: Any, library: bytes) -> dict[str, Any]:
    """What pandas or Hugging Face noted in the schema."""
    try:
        return dict(json.loads(table.schema.metadata[library]))
    except (TypeError, KeyError, ValueError):
        return {}


def pandas_index(table: Any) -> tuple[str, ...]:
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


def has_unnamed_ids(table: Any) -> bool:
    return pandas_index(table) == (_UNNAMED_INDEX,)


def without_range(table: Any, ids: Sequence[int] | None) -> Any:
    """A range that is left in the metadata would give the picks the numbers of other rows."""
    if not _metadata(table, b"pandas").get("index_columns") or pandas_index(table):
        return table
    if ids is None:
        return _noting_for_pandas(table, index_columns=[])
    return _with_index(table, None, ids)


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
