"""The rows in a JSON document that is one object, as in pandas' layouts and API replies."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._names import TEXT_NAMES, role
from diversa.data._reading import NoRows, Reading, listing

Document = dict[str, Any]
_TURNS = {"role", "content"}, {"role", "parts"}, {"from", "value"}


class ObjectTable(NamedTuple):
    rows: list[Any]
    #: The document with only the rows of these numbers.
    cut: Callable[[list[int]], Document]
    #: What belongs to the rows, and is not in them.
    beside: Callable[[], list[str]] = list


def table_in(document: Document, reading: Reading, is_line: bool) -> ObjectTable | None:
    """None if the document is one record. ``is_line`` says that its file is JSON Lines."""
    if not is_line and _has_no_rows(document):
        raise NoRows
    options = reading.options
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if {"columns", "data"} <= lists.keys() and all(isinstance(r, list) for r in lists["data"]):
        return _split_layout(document)
    if document and all(isinstance(value, dict) for value in document.values()):
        return _from_mappings(document, reading)
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    nested = [key for key, value in lists.items() if isinstance(value[0], list)]
    is_reply = "role" in document or document.get("object") == "response"
    is_reply |= "choices" in tables or "candidates" in tables
    is_chat = is_line and any(keys <= lists[key][0].keys() for key in tables for keys in _TURNS)
    is_entered = any(name.startswith(f"{key}.") for key in lists for name in options.columns)
    if is_reply or is_chat or is_entered:
        return None
    if len(tables) > 1:
        raise InputError(
            f"it holds several lists of records: {listing(tables)}. "
            + message("Name a field of one, as in {name}.text, with {--column}.", name=tables[0])
        )
    if tables and not nested:
        reading.note(f"read the records under {tables[0]!r}")
        return _along_lists(document, tables, lists[tables[0]])
    if len(lists) == len(document) == 1 and isinstance(next(iter(lists.values()))[0], str):
        return _by_columns(document, lists)
    if nested or len(lists) == len(document) > 1:
        return _from_lists(document, lists, nested, reading)
    if options.orient == "index" and not lists:
        rows = _indexed(document, [{"value": value} for value in document.values()])
        return _along_keys(document, list(document), rows)
    return None


def _has_no_rows(document: Document) -> bool:
    """Columns of no length, or an empty list of records beside pandas' description of them."""
    describing = ("columns", "schema") if document.get("data") == [] else ()
    return all(value in ([], {}) for key, value in document.items() if key not in describing)


def _split_layout(document: Document) -> ObjectTable:
    names, data = [str(name) for name in document["columns"]], document["data"]
    if any(len(row) != len(names) for row in data) or len(set(names)) < len(names):
        raise InputError("its rows are ragged, or a column name repeats. Write it again.")
    rows = [dict(zip(names, row, strict=True)) for row in data]
    if isinstance(index := document.get("index"), list) and len(index) == len(rows):
        return _along_lists(document, ["data", "index"], _indexed(index, rows))
    return _along_lists(document, ["data"], rows)


def _from_lists(
    document: Document, lists: dict[str, list[Any]], nested: list[str], reading: Reading
) -> ObjectTable:
    """{column: [values]}, or {sample: [vector]}."""
    options = reading.options
    if options.orient == "index":
        return _along_keys(document, list(lists), list(lists.values()))
    chosen = [key for key in lists if key in options.columns]
    lengths = {len(lists[key]) for key in chosen or nested or lists}
    if len(lengths) > 1:
        raise InputError(
            message("its lists differ in length. Choose with {--column}: ") + listing([*lists])
        )
    columns = {key: value for key, value in lists.items() if len(value) in lengths}
    has_texts = options.wants_items and any(name.lower() in TEXT_NAMES for name in columns)
    if not (nested or options.columns or options.orient or has_texts or _are_columns(columns)):
        raise _ambiguous(lists)
    return _by_columns(document, columns)


def _from_mappings(document: dict[str, Document], reading: Reading) -> ObjectTable:
    """{column: {row: value}}, as pandas writes by default, or {row: {column: value}}."""
    inner = list(dict.fromkeys(key for mapping in document.values() for key in mapping))
    if len(document) * len(inner) > 10 * sum(map(len, document.values())) + 10**6:
        raise InputError(
            "its objects have few keys in common, so they make no table. "
            "Give them all the same keys, or save a list of records."
        )
    by_outer = {name: [mapping.get(key) for key in inner] for name, mapping in document.items()}
    by_inner = {key: [mapping.get(key) for mapping in document.values()] for key in inner}
    orient = reading.options.orient
    if orient is None and _are_columns(by_outer) != _are_columns(by_inner):
        orient = "columns" if _are_columns(by_outer) else "index"
    if orient is None:
        if not (all(key.isdigit() for key in inner) and len(inner) > len(document)):
            raise _ambiguous(document)
        reading.note(
            message("its outer keys are read as columns. If they are rows, pass {--orient:index}")
        )
    if orient == "index":
        return _along_keys(document, list(document), _indexed(document, list(document.values())))

    def cut(numbers: list[int]) -> Document:
        keys = [inner[i] for i in numbers]
        return {name: {k: cells[k] for k in keys if k in cells} for name, cells in document.items()}

    rows = [dict(zip(document, row, strict=True)) for row in by_inner.values()]
    return ObjectTable(_indexed(inner, rows), cut)


def _by_columns(document: Document, columns: dict[str, list[Any]]) -> ObjectTable:
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return _along_lists(document, list(columns), rows)


def _along_lists(document: Document, keys: list[str], rows: list[Any]) -> ObjectTable:
    rest = {key: value for key, value in document.items() if key not in keys}

    def cut(numbers: list[int]) -> Document:
        picked = {key: [document[key][i] for i in numbers] for key in keys}
        return document | _cut_beside(rest, rows, numbers) | picked

    return ObjectTable(rows, cut, lambda: [".".join(path) for path in _per_row(rest, rows)])


def _along_keys(document: Document, keys: list[str], rows: list[Any]) -> ObjectTable:
    rest = {key: document[key] for key in sorted(document.keys() - set(keys))}

    def cut(numbers: list[int]) -> Document:
        picked = {keys[i]: document[keys[i]] for i in numbers}
        return _cut_beside(rest, rows, list(dict.fromkeys(numbers))) | picked

    return ObjectTable(rows, cut, lambda: [] if isinstance(rows[0], dict) else ["its keys"])


def _cut_beside(rest: Document, rows: list[Any], numbers: list[int]) -> Document:
    cut = deepcopy(rest)
    for path in _per_row(rest, rows):
        entries: Any = reduce(getitem, path, cut)
        entries[:] = [entries[i] for i in numbers]
    return cut


def _per_row(rest: Document, rows: list[Any]) -> Iterator[tuple[str, ...]]:
    """The paths of the lists with an entry per row, in what stands beside the rows."""
    size, fields = len(rows), rows[0] if isinstance(rows[0], dict) else {"": rows[0]}
    # Where a row is as long as the table, a list may as well describe its columns.
    wide = (x for x in fields.values() if isinstance(x, list) and _cells.kind(x) == "vector")
    is_square = any(isinstance(x, list) and len(x) == size for x in (*wide, rest.get("columns")))

    def search(value: Any, path: tuple[str, ...], is_doubtful: bool) -> Iterator[tuple[str, ...]]:
        if not isinstance(value, list | dict) or _describes(value, fields):
            return
        is_list = isinstance(value, list)
        if len(value) == size and (is_list or list(value) == list(map(str, range(size)))):
            if is_doubtful or not is_list:
                raise InputError(
                    f"it is unclear whether {'.'.join(path)} has an entry for each row, so it can "
                    "be neither cut nor kept. Move it into the records, or remove it."
                )
            yield path
            return
        for key, inner in enumerate(value) if isinstance(value, list) else value.items():
            yield from search(inner, (*path, str(key)), is_doubtful or is_list)

    if size > 1:
        for key, value in rest.items():
            yield from search(value, (key,), is_square)


def _describes(value: Any, fields: Document) -> bool:
    """Whether it lists the rows' fields, as pandas does under "columns" and "schema"."""
    if isinstance(value, dict):
        return "fields" in value and _describes(value["fields"], fields)
    if not isinstance(value, list) or not value:
        return False
    names = (entry.get("name") if isinstance(entry, dict) else entry for entry in value)
    return {*map(str, names), "index"} == {*fields, "index"}


def _indexed(keys: Iterable[Any], rows: list[Document]) -> list[Document]:
    """The rows with their keys, by which files can be matched."""
    return [{"index": str(key)} | row for key, row in zip(keys, rows, strict=True)]


def _are_columns(series: dict[str, list[Any]]) -> bool:
    """Whether each series has one type, and those differ as a row's cells do, but rows do not."""
    kinds = [set(map(_cells.kind, values[:50])) - {"missing"} for values in series.values()]
    if any(len(of_series) > 1 for of_series in kinds):
        return False
    if len(set().union(*kinds)) > 1 or {"vector"} in kinds:
        return True
    # A name alone says too little: the keys may be a vocabulary, with "key" and "class" in it.
    whole = [name for name, cells in series.items() if not any(map(_cells.is_fraction, cells[:50]))]
    return len(whole) < len(series) and any(map(role, whole))


def _ambiguous(document: Document) -> InputError:
    return InputError(
        f"its keys ({listing([*document])}) may name columns or samples. "
        + message("Say which, with {--orient:columns} or {--orient:index}.")
    )
