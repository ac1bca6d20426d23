"""What one cell of a table holds: a string, or a typed value from JSON, Excel or Arrow."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, RowError, message, message_of

Kind = Literal["missing", "number", "vector", "flag", "text"]
VALUES: tuple[Kind, ...] = ("number", "vector", "flag")

_SHORT = 40
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "."}
_FLAGS = {"true": 1.0, "false": 0.0}
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def _spelling(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)"
    fraction = r"\.\d*" if point == "." else r",\d+"
    return re.compile(
        rf"[+-]?(?:(?:{whole}(?:{fraction})?|[{point}]\d+){_EXPONENT}|(?i:nan|inf|infinity))"
    )


_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]*)?")
_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
# What Python, NumPy and PyTorch print around a list of numbers, and around each number.
_WRAPPERS = re.compile(
    r"(?:np\.|torch\.)?(?:array|tensor|float\d*|u?int\d*)\(|,\s*(?:dtype|device|grad_fn)=[^,)]*"
)
_SEPARATORS = str.maketrans("[](){},;", " " * 8)
_FIRST_NUMBER = re.compile(r"[\[({\s]*[+-]?(?:\.?\d|nan|inf)", re.IGNORECASE)
# A number with a currency, a unit, a percent sign, or an accountant's minus.
_DRESSED = re.compile(r"-?[$€£¥] ?-?\d[\d.,]*|\([\d.,]+\)|-?\d[\d.,]*(?: ?[%€-]| [^\d\s]{1,5})")


def tidy(cell: str) -> str:
    cell = cell.strip()
    if cell.isascii():
        return cell
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_gap(cell: Any) -> bool:
    """Whether a cell stands where a number is missing."""
    return kind(cell) == "missing" or tidy(str(cell)).lower() == "nan"


def word(cell: Any) -> str:
    """A cell as a label or a key. pandas writes integers as 7.0 once a column has had a gap."""
    if isinstance(cell, str):
        text = tidy(cell)
        return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def kind(cell: Any) -> Kind:
    if isinstance(cell, str):
        return _kind_of_short(cell) if len(cell) < _SHORT else _kind_of_string(cell)
    if cell is None:
        return "missing"
    if isinstance(cell, bool):
        return "flag"
    if isinstance(cell, int | float | Decimal | np.number):
        return "number"
    if isinstance(cell, list):
        if not cell:
            return "missing"
        first = next((item for item in cell if item is not None), 0)
        return "vector" if kind(first) in ("number", "vector", "flag") else "text"
    return "text"


def kinds(cells: Sequence[Any]) -> list[Kind]:
    """That of each cell. Short strings are only looked up, which a wide table has many of."""
    are_short = set(map(type, cells)) == {str} and max(map(len, cells)) < _SHORT
    return list(map(_kind_of_short if are_short else kind, cells))


def _kind_of_string(cell: str) -> Kind:
    if _PLAIN.fullmatch(cell):  # as is nearly every cell of a table of numbers
        return "number"
    cell = tidy(cell)
    if cell.lower() in _MISSING:
        return "missing"
    if any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values()):
        return "number"
    if cell.lower() in _FLAGS:
        return "flag"
    return "vector" if _spells_vector(cell) else "text"


# Several rules ask about each of a wide table's first cells, and counts repeat.
_kind_of_short = functools.lru_cache(2**17)(_kind_of_string)


def _spells_vector(cell: str) -> bool:
    start = _WRAPPERS.sub("", cell[:400])
    if not _FIRST_NUMBER.match(start):
        return False
    words = start.translate(_SEPARATORS).split()
    words = words[:-1] if len(cell) > 400 else words
    if start[0] in "[({":
        plausible = cell[-1] in "])}" and (len(words) > 1 or start[0] == "[")
    else:  # it takes fractions to tell a bare vector from a phone number or a list of ids
        plausible = len(words) > 1 and "." in start and not re.search(r"[][(){}]", start)
    return plausible and all(word == "..." or _SPELLINGS["."].fullmatch(word) for word in words)


def is_dressed_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_DRESSED.fullmatch(tidy(cell)))


def whole_number(cell: Any) -> int | None:
    """The integer that a cell spells. Text with a decimal point spells none: 1.0 is a measure."""
    if isinstance(cell, str):
        return int(cell.strip()) if re.fullmatch(r"\s*[+-]?\d{1,30}\s*", cell) else None
    return cell if isinstance(cell, int) and not isinstance(cell, bool) else None


def is_fraction(cell: Any) -> bool:
    """Whether a cell is a finite number that is not written as an integer."""
    spelled_out = isinstance(cell, str) and cell.strip().isalpha()  # a column may be named "inf"
    return kind(cell) == "number" and whole_number(cell) is None and not spelled_out


def numbers(cells: Sequence[Any], decimal: str, *, is_vector: bool = False) -> Array:
    """The cells as finite numbers, or as vectors of one length. A RowError names a bad cell."""
    # Nearly all cells are plain, and are converted in one call.
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        plain = cells if decimal == "." else [c.replace(".", "?").replace(",", ".") for c in cells]
        values = _floats(plain)
        if (values.ndim > 1) == is_vector and np.isfinite(values).all():
            return values
    parsed = []
    for position, cell in enumerate(cells):
        try:
            parsed.append(parse(cell, decimal, is_vector=is_vector))
        except ValueError as error:
            raise RowError(position, message_of(error)) from None
        if np.shape(parsed[-1]) != np.shape(parsed[0]):
            raise RowError(position, "has another length than earlier rows. Make them equal")
    return np.array(parsed)


def parse(cell: Any, decimal: str, *, is_vector: bool) -> Array:
    """The cell's finite number or vector. Raises ValueError with what is wrong with it."""
    value = _vector(cell) if is_vector else _number(cell, decimal)
    if not np.isfinite(value).all():
        raise ValueError("holds NaN or infinity. Fill it in, or remove the row")
    return value


def _floats(cells: Any) -> Array:
    """Python would take 2021_03 for a number, which no table means."""
    if len(cells) and isinstance(cells[0], str) and "_" in "".join(map(str, cells)):
        raise ValueError
    return np.array(cells, dtype=np.float64)


def _number(cell: Any, decimal: str) -> float:
    found = kind(cell)
    if found == "missing":
        raise ValueError("has no value. Fill it in, or remove the row")
    if found not in ("number", "flag"):
        raise ValueError(f"holds {quoted(cell)}, which is not a number. Correct it")
    if not isinstance(cell, str):
        return float(cell) if abs(cell) < 10**308 or cell != cell else np.inf
    text = tidy(cell)
    if found == "flag":
        return _FLAGS[text.lower()]
    if not _SPELLINGS[decimal].fullmatch(text):
        raise ValueError(
            f"holds {quoted(cell)}, but the decimal mark was taken to be '{decimal}'. "
            + message("Use one mark throughout, and name it with {--decimal}")
        )
    return float(re.sub(r"[, ']" if decimal == "." else r"[. ']", "", text).replace(",", "."))


def _vector(cell: Any) -> Array:
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING):
        raise ValueError("has no value. Fill it in, or remove the row")
    items = cell
    if isinstance(cell, str):
        text = tidy(cell)
        if "..." in text:
            raise ValueError(
                "holds a printed array with '...' in place of most of its numbers. "
                "Save the column again as lists (array.tolist()), or as Parquet"
            )
        if any(text.count(left) != text.count(right) for left, right in ("[]", "()", "{}")):
            raise ValueError("holds a list that is cut off. Write the file again")
        items = (_WRAPPERS.sub("", text) if "(" in text else text).translate(_SEPARATORS).split()
    try:
        return _floats(items).ravel()
    except (ValueError, TypeError, LookupError, OverflowError):
        raise ValueError(
            f"holds {quoted(cell)}, which is not an even list of numbers. Correct it"
        ) from None


def decimal_mark(cells: Iterable[Any], separator: str | None) -> str:
    """The decimal mark that these number cells are written with."""
    sure: dict[str, str] = {}
    either: dict[str, str] = {}
    integers = False
    texts = list(map(tidy, dict.fromkeys(cell for cell in cells if isinstance(cell, str))))
    if separator != ";" and "," not in "".join(texts):
        return "."
    for text in texts:
        marks = [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
        if len(marks) == 1:
            sure.setdefault(marks[0], text)
        elif marks and ("," in text or "." in text):  # such as 1,234
            either.setdefault("," if "," in text else ".", text)
        else:
            integers = True
    if len(sure) == 2:
        raise InputError(
            f"it has both decimal points ({sure['.']}) and decimal commas ({sure[',']}). "
            + message("Use one mark throughout, or leave a column out with {--exclude}.")
        )
    if sure:
        return next(iter(sure))
    if either.keys() == {","} and separator == ";":
        return ","
    if "," in either or (either and integers and separator == ";"):
        raise InputError(
            f"in {either.get(',') or either['.']}, the mark may be a decimal mark or may group "
            + message("thousands. Name the decimal mark, with {--decimal:,} or {--decimal:.}")
        )
    return "."


def quoted(cell: Any) -> str:
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")
