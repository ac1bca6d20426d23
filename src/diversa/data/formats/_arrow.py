"""Parquet, Arrow's file and stream formats, and tables in memory. Arrow is loaded late."""

import io
import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import unquote

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats._arrow_batches import (
    batches,
    first_batch,
    has_unnamed_ids,
    pandas_index,
    stored_batches,
    without_range,
)
from diversa.data.formats._arrow_values import (
    block_of,
    by_name,
    encoded,
    is_json,
    rows_of,
    storage_type,
)
from diversa.data.formats._content import Block, Format, Records, Row, Wanted, starts_with
from diversa.data.formats._picks import Changed, Cutter, Picks


def _read(source: Source, reading: Reading) -> Records:
    def rows() -> Iterator[Row]:
        # Most callers stop within the first rows, and a wide file is slow to open again.
        yield from rows_of(0, first)
        for start, batch in islice(batches(source, reading), 1, None):
            yield from rows_of(start, batch)

    def blocks(wanted: Wanted) -> Iterator[Row | Block]:
        names = [wanted.names[i] for i in (*wanted.numbers, *wanted.empty, *wanted.cells)]
        for start, batch in batches(source, reading, first, names):
            block = block_of(batch, start, wanted)
            yield from [block] if block else rows_of(start, batch)

    first = first_batch(source, reading)
    reading.partition_keys = tuple(getattr(source.name, "partition_keys", ()))
    return Records(rows, blocks, marked_index=pandas_index(first))


def _write_parquet(picks: Picks, file: IO[bytes]) -> None:
    import pyarrow.parquet

    size = _reading.CHUNK_BYTES // 4 if picks.is_in_file_order else None
    with _picked(picks, size) as tables:
        first = next(tables)
        with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _write_ipc(picks: Picks, file: IO[bytes]) -> None:
    was_stream = picks.first_source().head.startswith(b"\xff\xff\xff\xff")
    is_stream = picks.suffix == ".arrows" or (was_stream and picks.suffix != ".feather")
    # Its files have one dictionary for each column of categories, so they are written at once.
    with _picked(picks) as (table,):
        write_table(table, ".arrows" if is_stream else ".arrow", file)


def _write_by_name(picks: Picks, file: IO[bytes]) -> None:
    """A table in memory has no format of its own, so the output's name decides."""
    with _picked(picks) as (table,):
        write_table(table, picks.suffix, file)


def _check_writable(source: Source, _: Options, suffix: str) -> None:
    """A trial with one row shows whether CSV or JSON can hold the columns' types."""
    import pyarrow as pa

    if suffix in (".csv", ".jsonl"):
        try:
            write_table(source.table.slice(0, 1), suffix, io.BytesIO())
        except pa.ArrowException as error:
            raise InputError(
                f"a {suffix} file cannot hold all its columns ({_cause(error)}). "
                "End the output's name in .parquet."
            ) from None


def write_table(table: Any, suffix: str, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if suffix in _IPC.suffixes:
        new = pa.ipc.new_stream if suffix == ".arrows" else pa.ipc.new_file
        with new(file, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return
    if suffix == ".jsonl":
        for row in rows_of(0, table):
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
def _picked(picks: Picks, size: int | None = None) -> Iterator[Iterator[Any]]:
    """The picks as one table, or if they are in file order, as tables of about ``size`` bytes."""
    import pyarrow as pa

    # Columns that are no data were not decoded before, so their faults first show here.
    try:
        yield (table.unify_dictionaries() for table in _tables(picks, size))
    except (pa.ArrowException, UnicodeDecodeError) as error:
        names = ", ".join(reading.name for reading in picks.readings.values())
        raise InputError(
            f"{names}: the rows cannot be copied ({_cause(error)}). Give every shard the same "
            "types, and write lists and bytes to Parquet."
        ) from None


def _tables(picks: Picks, size: int | None) -> Iterator[Any]:
    import pyarrow as pa

    def no_rows(source: Source, reading: Reading, places: Array) -> Any:
        return _take(next(stored_batches(source, reading, None))[1], places[:0])

    def finished(part: Any, places: Array) -> Any:
        return without_range(part.drop_columns(in_path), places if has_ids else None)

    def parts(source: Source, reading: Reading, places: Array) -> Iterator[Any]:
        cutter = picks.cutter(reading, lambda: _read(source, reading).rows())
        for part, at in _parts(source, reading, places):
            yield finished(_cut(part, at.tolist(), cutter) if cutter.chosen else part, at)

    heads, in_path = picks.parts(no_rows), _keys_in_path(picks)
    # Of the slices of one frame, the first has the default index and the others have ids.
    has_ids = any(map(has_unnamed_ids, heads))
    heads = [finished(head, picks.order[:0]) for head in heads]
    picks.require_same("columns", (sorted(head.schema.names) for head in heads))
    promotion = "none" if all(h.schema.equals(heads[0].schema) for h in heads) else "permissive"
    head = pa.concat_tables(heads, promote_options=promotion)
    if not head.schema.equals(heads[0].schema):
        picks.notes.append("the inputs differ in their types, so the output has the widest")
    for group in _groups(picks.stream(parts), size):
        table = pa.concat_tables([head.slice(0, 0), *group], promote_options=promotion)
        yield table if picks.is_in_file_order else _take(table, picks.order)


def _groups(tables: Iterable[Any], size: int | None) -> Iterator[list[Any]]:
    """At least one."""
    group, held = list[Any](), 0
    for table in tables:
        if size and held >= size:
            yield group
            group, held = [], 0
        group.append(table)
        held += table.nbytes if size else 0
    yield group


def _keys_in_path(picks: Picks) -> list[str]:
    """A Hive folder's keys need no columns where the output's own folders spell them."""
    import pyarrow.parquet

    if not picks.first.partition_keys:
        return []
    paths = picks.output, *(reading.name for reading in picks.readings.values())
    shared = set.intersection(*(set(PurePath(path).parent.parts) for path in paths))
    spelled = {unquote(folder.partition("=")[0]) for folder in shared if "=" in folder}
    stored = pyarrow.parquet.read_schema(picks.first_source().path()).names
    return [key for key in picks.first.partition_keys if key in spelled and key not in stored]


def _cut(part: Any, places: list[int], cutter: Cutter) -> Any:
    """The rows at these places, with only the chosen samples in their lists."""
    import pyarrow as pa

    # Only these can hold lists, so the others need no Python values.
    nested = [i for i, f in enumerate(part.schema) if f.type.num_fields or is_json(f.type)]
    names = list(by_name(part))
    records = {places[row]: cells for row, cells in rows_of(0, part.select(nested))}
    changed = {place for place, record in records.items() if cutter.cut(place, record)}
    for i in nested if changed else ():
        field = part.field(i)
        try:
            stored = part[i].to_pylist()
            cells = [
                encoded(records[place][names[i]], field.type) if place in changed else cell
                for place, cell in zip(places, stored, strict=True)
            ]
            if cells != stored:
                column = pa.array(cells, storage_type(field.type)).cast(field.type)
                part = part.set_column(i, field, column)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(
                f"its column {field.name!r} cannot hold only the chosen samples ({_cause(error)}). "
                "Save it as plain lists, whose length may vary."
            ) from None
    return part


def _parts(source: Source, reading: Reading, places: Array) -> Iterator[tuple[Any, Array]]:
    """The rows at these places, some at a time, and their places."""
    if not len(places):
        return
    for start, batch in stored_batches(source, reading, first_batch(source, reading)):
        end = start + len(batch)
        inside = places[bisect_left(places, start) : bisect_left(places, end)]
        if len(inside):
            yield _take(batch, inside - start), inside
        if end > places[-1]:
            return
    raise Changed


def _take(table: Any, rows: Array) -> Any:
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
