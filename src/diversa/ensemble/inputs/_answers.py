"""Votes as models write them: which spellings are one answer, and which cells are gaps."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._display import shortened
from diversa._core._errors import InputError, argument, message, warn

#: The code of a vote that was not cast.
GAP = -1
# What a missing value becomes as text. The second kind may also be a class's name.
_MISSING = {"", "nan", "<na>", "nat"}
_MAYBE_MISSING = {"none", "null", "na", "n/a", "#n/a", "?"}
# In an array of text, every cell takes the room of the longest.
_SHORT = 64
_LOOKED_AT = 200
#: Labels agree at least this often, and measurements seldom do.
OFTEN = 0.25

_MARKUP = re.compile(
    r"""\*\*(.+)\*\* | \$([^$]+)\$ | \\boxed\{(.+)\} | \\\((.+)\\\) | "([^"]+)"
    | \(([A-Za-z])\) | (.*[^.])\.""",
    re.VERBOSE,
)
_AMOUNT = re.compile(
    r"([+-]?)(?:\\?[$€£¥] ?)?(-?)([1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(\.\d+)?", re.ASCII
)
_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?", re.ASCII)
_WITH_UNIT = re.compile(r"(\S+) ([a-z]{2,}(?:[ /-][a-z]+){0,3})")
# Words after a number that change it, or that do not state it.
_NO_UNITS = re.compile(
    r"""\b(dozen|hundred|thousand|[a-z]+illion|lakh|crore|bn|mn|percent|cent|pi|times|squared|cubed
    |factorial|half|halves|third|quarter|fourth|fifth|sixth|eighth|tenth|hundredth|am|pm|bce?
    |or|and|plus|minus|not|is)s?\b""",
    re.VERBOSE,
)


class Answers(NamedTuple):
    """Votes and labels as positions in ``labels``."""

    #: An array per member, with ``GAP`` where it gave no answer.
    votes: list[Array]
    truth: Array
    #: One spelling of each answer, sorted.
    labels: Array


def is_missing(cell: Any) -> bool:
    """Whether it is blank, None, NaN, or pandas' NA, which compares to itself as NA."""
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING
    return cell is None or str(cell == cell) != "True"


def are_missing(cells: Array) -> Array:
    if not is_text(cells):
        return cells != cells
    distinct, positions = _distinct(cells.ravel())
    return np.array([is_missing(cell) for cell in distinct], bool)[positions].reshape(cells.shape)


def are_labeled(y: Array) -> Array:
    """A mask of the rows that have a label, or at least one of several targets."""
    return ~are_missing(y).reshape(len(y), -1).all(axis=1)


def as_cells(column: Any) -> Array:
    """A column as an array, without turning its numbers and gaps into text."""
    if is_tensor(column):
        return to_numpy(column)
    if np.ma.is_masked(column):
        column = column.tolist()
    if isinstance(column, list | tuple) and any(isinstance(cell, str) for cell in column):
        return np.array(column, dtype=object)
    cells = np.asarray(column)
    if cells.dtype.kind in "ST":
        return cells.astype(str if cells.dtype.kind == "S" else object)
    return cells


def is_text(cells: Array) -> bool:
    return cells.dtype.kind in "UO"


def as_texts(texts: Sequence[str]) -> Array:
    return np.array(texts, dtype=str if max(map(len, texts), default=0) <= _SHORT else object)


def normal_form(answer: Any) -> str:
    """What is left of an answer without its markup, case, spacing and needless zeros.

    Examples
    --------
    >>> [normal_form(answer) for answer in ("$1,800.00", 1800.0, "**Paris.**", "1 1/2")]
    ['1800', '1800', 'paris', '1 1/2']
    """
    text = _undressed(answer)
    if number := _NUMBER.fullmatch(text):
        return "".join(number.groups(""))
    text = unicodedata.normalize("NFC", re.sub(r"(?<!\d) | (?!\d)", "", text).casefold())
    return {"true": "1", "false": "0"}.get(text, text)


def number_in(answer: Any) -> float:
    """The number that an answer spells, or NaN."""
    form = normal_form(answer)
    return float(form) if _NUMBER.fullmatch(form) else np.nan


def _undressed(answer: Any) -> str:
    if isinstance(answer, float):
        return np.format_float_positional(answer, trim="-")
    if str(answer).isalnum():  # as most are
        return str(answer)
    text = " ".join(str(answer).replace("\N{MINUS SIGN}", "-").split())
    while len(text) <= _SHORT and (marked := _MARKUP.fullmatch(text)):
        text = marked[marked.lastindex or 0].strip()
    if amount := _AMOUNT.fullmatch(text):
        sign, inner_sign, whole, fraction = amount.groups("")
        sign = sign.replace("+", "") + inner_sign
        return f"{sign}{whole.replace(',', '') or 0}{fraction}".removesuffix(".0")
    return text


def _without_unit(answer: Any) -> str | None:
    """The number in an answer such as "20 cups"."""
    parts = " " in str(answer) and _WITH_UNIT.fullmatch(_undressed(answer).lower())
    if parts and not _NO_UNITS.search(parts[2]) and _NUMBER.fullmatch(normal_form(parts[1])):
        return normal_form(parts[1])
    return None


def coded(
    members: Mapping[str, Array],
    y: Array,
    classes: Iterable[Any],
    abstain: Any,
    same: Callable[[Any], Hashable] | None,
    *,
    are_known_votes: bool = False,
) -> Answers:
    """Number the answers of these named columns, and of y, which may be None.

    Columns that are known to hold votes may all be empty, and may mix numbers and words.
    """
    if np.ndim(abstain):
        raise InputError(argument("abstain") + f" must be one value, such as -1, not {abstain!r}.")
    columns = {name: _distinct(cells) for name, cells in members.items()}
    truth = None if y is None else _distinct(y)
    used = {name: set(distinct) for name, (distinct, _) in columns.items()}
    labels, declared = set(truth[0]) if truth else None, set(classes)
    users = Counter(cell for cells in used.values() for cell in cells)

    def is_gap(cell: Any) -> bool:
        if cell in declared:
            return False
        if is_missing(cell) or is_mark(cell, abstain):
            return True
        # Such a word is a class if y and a member both use it, or without y two members.
        is_doubtful = isinstance(cell, str) and cell.strip().lower() in _MAYBE_MISSING
        is_class = users[cell] > 1 if labels is None else cell in labels and users[cell] > 0
        return is_doubtful and not is_class

    answers = [cell for cell in {*users, *(labels or ()), *declared} if not is_gap(cell)]
    if same is None:
        forms = _default_forms(answers, used, labels, declared)
    else:
        forms = {a: form for a in answers if not is_missing(form := _form_by(same, a))}
    if truth:
        _check_labels(*truth, forms, abstain)
    if not are_known_votes:
        _check_comparable(used, labels, forms)
    spellings, code_of = _spellings(forms, users, declared | (labels or set()))

    def codes(distinct: list[Any], positions: Array) -> Array:
        return np.fromiter(map(code_of.get, distinct, repeat(GAP)), np.int32)[positions]

    return Answers([codes(*c) for c in columns.values()], truth and codes(*truth), spellings)


def _distinct(cells: Array) -> tuple[list[Any], Array]:
    """The distinct cells, and each cell's position among them."""
    if not is_text(cells):
        distinct, positions = np.unique(cells, return_inverse=True)
        return distinct.tolist(), positions
    listed = cells.tolist()
    known = {cell: i for i, cell in enumerate(dict.fromkeys(listed))}
    found = np.fromiter(map(known.__getitem__, listed), np.intp, len(listed))
    return [cell.item() if isinstance(cell, np.generic) else cell for cell in known], found


def is_mark(cell: Any, abstain: Any) -> bool:
    return abstain is not None and _undressed(cell) == _undressed(abstain)


def _form_by(same: Callable[[Any], Hashable], answer: Any) -> Hashable:
    try:
        form = same(answer)
        hash(form)
    except Exception as error:
        raise InputError(
            f"same fails on the answer {shortened(repr(answer), 60)}: {error}. Make it a function "
            "that gives any answer's normal form, as text or a number, or None for no answer."
        ) from error
    return form


def _default_forms(
    answers: list[Any], used: dict[str, set[Any]], labels: set[Any] | None, declared: set[Any]
) -> dict[Any, Hashable]:
    """Each answer's normal form, but for spellings that the classes or the labels tell apart."""
    forms: dict[Any, Hashable] = {answer: normal_form(answer) for answer in answers}
    by_form = defaultdict(set)
    for answer, form in forms.items():
        by_form[form].add(answer)
    for form, spellings in by_form.items():
        if len(spellings & declared) > 1:
            forms |= {a: (form, a if a in declared else _undressed(a)) for a in spellings}
        elif spellings.isdisjoint(declared) and (two := _told_apart(spellings, used, labels)):
            forms |= {answer: (form, _undressed(answer)) for answer in spellings}
            warn(
                f"the labels {two[0]!r} and {two[1]!r} are both in regular use, so they count as "
                "two classes. If they are one, spell them alike.",
                UserWarning,
            )
    classes = declared | (labels or set())
    for spellings in by_form.values():
        numbers = map(_without_unit, spellings) if spellings.isdisjoint(classes) else ()
        if number := next((number for number in numbers if number in by_form), None):
            forms |= dict.fromkeys(spellings, forms[min(by_form[number], key=str)])
    return forms


def _told_apart(
    spellings: set[Any], used: dict[str, set[Any]], labels: set[Any] | None
) -> list[str]:
    """Those that y and some member both tell apart, as "a" and "A". Without y, all members must."""
    if len(spellings if labels is None else spellings & labels) < 2:
        return []
    each = [{*map(_undressed, spellings & cells)} for cells in used.values()]
    if labels is not None:
        shared = max((own & {*map(_undressed, spellings & labels)} for own in each), key=len)
    else:
        shared = {text for text in set.intersection(*each) if not _NUMBER.fullmatch(text)}
    return sorted(shared) if len(shared) > 1 else []


def _check_labels(
    distinct: list[Any], positions: Array, forms: dict[Any, Hashable], abstain: Any
) -> None:
    for i, label in enumerate(distinct):
        if label in forms:
            continue
        if is_mark(label, abstain) and not is_missing(label):
            raise InputError(
                f"y has the label {label!r}, which stands for an abstention. Leave a missing "
                "label empty, or mark abstentions otherwise."
            )
        raise InputError(
            f"y has {label!r} at sample {int(np.argmax(positions == i))} (counting from 0), which "
            "stands for a missing value. Leave it empty, and use ensemble.read or ensemble.fit, "
            "which allow rows without a label. "
            + message("If it is a class, list the classes in {--classes}.")
        )


def _check_comparable(
    members: dict[str, set[Any]], labels: set[Any] | None, forms: dict[Any, Hashable]
) -> None:
    """Refuse a column of numbers beside one of words that shares no answer with it."""
    if all(map(forms.keys().isdisjoint, members.values())):
        raise InputError(
            "every vote is a gap. Check the votes, and " + argument("abstain") + " if you gave it."
        )
    used = members if labels is None else {"y": labels} | members
    cast = {name: cells for name, cells in used.items() if not forms.keys().isdisjoint(cells)}
    (first, reference), *others = cast.items()
    known = set(map(forms.get, reference)) - {None}
    for name, cells in others:
        if not known.isdisjoint(map(forms.get, cells)):
            continue
        pair = [(first, reference & forms.keys()), (name, cells & forms.keys())]
        for (a, numbers), (b, words) in (pair, pair[::-1]):
            if _are_numbers(numbers) and np.isnan([*map(number_in, words)]).all():
                raise InputError(
                    f"{a} has numbers as labels, such as {min(numbers)!r}, but {b} has text, such "
                    f"as {min(words, key=str)!r}. Write both the same way."
                )


def _are_numbers(cells: Iterable[Any]) -> bool:
    return all(isinstance(cell, Real) for cell in cells)


def _spellings(
    forms: dict[Any, Hashable], users: Counter[Any], classes: set[Any]
) -> tuple[Array, dict[Any, int]]:
    """One spelling of each form, sorted, and each answer's position. A class's own is preferred."""

    def preference(cell: Any) -> tuple[Any, ...]:
        return cell not in classes, isinstance(cell, str), len(str(cell)), -users[cell], str(cell)

    spelling: dict[Hashable, Any] = {}
    for cell, form in forms.items():
        spelling[form] = min(spelling[form], cell, key=preference) if form in spelling else cell
    are_numbers = _are_numbers(spelling.values())
    # A column with a gap holds floats, so that it can hold NaN.
    whole = {f: int(x) for f, x in spelling.items() if isinstance(x, float) and x.is_integer()}
    spelling |= {form: x for form, x in whole.items() if abs(x) < 2**63}
    if not are_numbers:
        spelling = {form: str(cell) for form, cell in spelling.items()}
    order = sorted(spelling, key=spelling.__getitem__)
    listed = [spelling[form] for form in order]
    labels = np.array(listed) if are_numbers else as_texts(listed)
    position = {form: code for code, form in enumerate(order)}
    return labels, {cell: position[form] for cell, form in forms.items()}


def marked(labels: Array, is_silent: Array, abstain: Any) -> Array:
    """Put ``abstain``, or NaN, in place of the label of each sample on which no member votes."""
    if not is_silent.any():
        return labels
    abstain = np.nan if abstain is None else abstain
    if isinstance(abstain, str) != (labels.dtype.kind == "U") or labels.dtype.kind == "b":
        labels = labels.astype(object)  # or NumPy would change their type
    return np.where(is_silent, np.array(abstain), labels)


def agreement(columns: Sequence[Array], y: Array) -> float:
    """About how often the best member gives the label, or without y the next member's answer."""
    n = min(len(cells) for cells in columns)
    rows = np.arange(n) if y is None else np.flatnonzero(~are_missing(y.ravel()[:n]))
    rows = rows[:: max(1, len(rows) // _LOOKED_AT)]

    def forms(cells: Array) -> list[str | None]:
        return [None if is_missing(cell) else normal_form(cell) for cell in cells[rows].tolist()]

    def share(ours: list[str | None], theirs: list[str | None]) -> float:
        both = [a == b for a, b in zip(ours, theirs, strict=False) if a and b]
        return sum(both) / max(len(both), 1)

    members = [forms(cells) for cells in columns[:_LOOKED_AT]]
    others = [*members[1:], members[0]] if y is None else [forms(y.ravel())] * len(members)
    return max(map(share, members, others))


def first_stray(answers: Answers) -> tuple[int, int] | None:
    """The member and the sample of the first vote that is none of the labels in ``truth``."""
    for member, votes in enumerate(answers.votes):
        if len(strays := np.flatnonzero(~np.isin(votes, [*answers.truth, GAP]))):
            return member, int(strays[0])
    return None


def are_classes(votes: Array, truth: Array, count: int) -> bool:
    """Whether these codes come from a fixed set, so that a new one would be a mistake.

    An answer that belongs to a single question shows that new questions bring new answers
    (Good and Turing).
    """
    n = votes.shape[1]
    if count > n / 4:
        return False
    columns = [truth, *votes]
    samples, somewhere = np.arange(n, dtype=np.int32), np.zeros(count + 1, np.int32)
    is_seen, is_shared = np.zeros((2, count + 1), bool)  # the last entry takes the gaps
    for codes in columns:
        somewhere[codes], is_seen[codes] = samples, True
    for codes in columns:
        is_shared[codes[somewhere[codes] != samples]] = True
    return bool((is_shared == is_seen)[:-1].all())
