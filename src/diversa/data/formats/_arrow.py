"""Parquet, Arrow's file and stream formats, and tables in memory. Arrow is loaded late."""

import io
import json
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any

from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats._arrow_batches import (
    batches,
    first_batch,
    indexed_alike,
    pandas_index,
    stored_batches,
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
from diversa.data.formats._picks import RECORDS_COMPARED, Changed, Picks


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
def _picked(picks: Picks) -> Iterator[Any]:
    """Columns that are no data were not decoded before, so their faults first show here."""
    import pyarrow as pa

    try:
        parts = indexed_alike(picks.parts(partial(_chosen_part, picks)), picks.places.values())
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


def _chosen_part(picks: Picks, source: Source, reading: Reading, places: list[int]) -> Any:
    """The rows at these places, whose lists hold only the chosen samples."""
    import pyarrow as pa

    part = _part(source, reading, places)
    if reading.shard not in picks.elements:
        return part
    # Only these can hold lists, so the others need no Python values.
    nested = [i for i, f in enumerate(part.schema) if f.type.num_fields or is_json(f.type)]
    names = list(by_name(part))
    records = dict(islice(_read(source, reading).rows(), RECORDS_COMPARED))
    records |= {places[row]: cells for row, cells in rows_of(0, part.select(nested))}
    changed = picks.cut(reading, records)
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


def _part(source: Source, reading: Reading, places: list[int]) -> Any:
    import pyarrow as pa

    taken = []
    for start, batch in stored_batches(source, reading, first_batch(source, reading)):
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
