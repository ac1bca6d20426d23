"""What a file's columns hold: ids, labels, or members and their classes.

Throughout, ``y`` is empty if there are no labels.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa._core._labels import plain_spelling
from diversa.data._names import role
from diversa.data._reading import Options, listing
from diversa.ensemble.files._frames import Frame
from diversa.ensemble.inputs._answers import OFTEN, agreement, are_missing, is_text, normal_form

_TRUTH = re.compile(
    r"(y|labels?|targets?|class|truth|gt|gold|actual|observed)"
    r"([ _.-]?(true|test|val|valid|actual))?"
    r"|(true|gold|actual|correct|ground)([ _.-]?(y|labels?|targets?|class|truth|values?|answers?))?"
)
FOLDS = re.compile(r"(\w*[ _.-])?(k?fold|split)([ _.-]?(\d+|id|idx|index|no|num))?|cv")
_ABOUT = re.compile(r"(sample[ _])?weights?|group|classes|mask|conf(idence)?|certainty")
PREDICTED = re.compile(r"pred|model|hat|output", re.IGNORECASE)
# Two columns may be one model's answer before and after parsing. This many are a panel.
_PANEL = 3


def refusal(frame: Frame, template: str, **values: Any) -> InputError:
    return InputError(f"{frame.reading.name}: " + message(template, **values))


def likely_targets(frame: Frame) -> list[str]:
    """Columns named as the truth is. Not y beside x, nor true beside false."""
    lowered = {name.lower() for name in frame.cells}
    names = (name for name in frame.cells if name != "y" or "x" not in frame.cells)
    names = (name for name in names if name.lower() != "true" or "false" not in lowered)
    return [name for name in names if _TRUTH.fullmatch(name.lower())]


def target_columns(frame: Frame, given: Sequence[str], options: Options) -> list[str]:
    """Several are taken only if they are given, or if all are fractions, as outputs are."""
    others = {*frame.ids, *_matching(frame, options.exclude)}
    rest = [n for n in frame.cells if n not in others and not FOLDS.fullmatch(n.lower())]
    named = [name for name in likely_targets(frame) if name in rest]
    chosen = list(given) or named or [name for name in rest if role(name) == "label"] or rest
    is_known = bool(chosen) and set(chosen) <= set(frame.cells)
    are_outputs = is_known and frame.is_table and all(map(frame.spells_fractions, chosen))
    if not is_known or (len(chosen) > 1 and not given and (named or not are_outputs)):
        names = listing(chosen if is_known else list(frame.cells))
        raise refusal(frame, "choose the labels with {--label-column}, from {names}.", names=names)
    _note(frame, {n: "not the labels" for n in frame.cells if n not in chosen})
    return chosen


def prediction_columns(
    frame: Frame,
    options: Options,
    y: Array,
    vocabulary: Array,
    targets: Sequence[str],
    members: Sequence[str],
    *,
    holds_labels: bool,
) -> list[str]:
    """``y`` is in this file's order of rows, and empty if there are no labels.

    ``vocabulary`` has the labels that are known, even then. ``members`` are those of earlier
    predictions, whose columns are members whatever they hold.
    """
    reasons = dict.fromkeys(_matching(frame, options.exclude), "excluded")
    if holds_labels:
        reasons |= {name: "the labels" for name in targets if name in frame.cells}
    rest = [name for name in frame.cells if name not in reasons]
    if unknown := [pattern for pattern in options.columns if not _matching(frame, [pattern])]:
        names = listing(list(frame.cells))
        raise refusal(frame, "{--column} {a} matches none of {names}.", a=unknown[0], names=names)
    if options.columns:
        reasons |= dict.fromkeys(set(rest) - _matching(frame, options.columns), "not chosen")
    elif frame.named:
        reasons |= _not_predictions(frame, rest, y, _forms(vocabulary), targets, members)
    if len(reasons) == len(frame.cells):
        why = listing([f"{name} ({reason})" for name, reason in reasons.items()])
        raise refusal(frame, "it has no predictions, only {why}. Choose with {--column}.", why=why)
    for name in targets:
        if reasons.get(name) in ("the labels", "not a prediction") and _differs(frame, name, y):
            raise refusal(
                frame,
                "its column {name!r} differs from the labels, so its rows seem to be others, or "
                "in another order. Give every file ids, or leave it out with {--exclude}.",
                name=name,
            )
    _note(frame, reasons)
    return [name for name in frame.cells if name not in reasons]


def _note(frame: Frame, reasons: dict[str, str]) -> None:
    if frame.named:
        frame.reading.use.used = [name for name in frame.cells if name not in reasons]
        frame.reading.use.left_out = {
            name: reasons[name] for name in frame.cells if name in reasons
        }


def _matching(frame: Frame, patterns: Sequence[str]) -> set[str]:
    return {n for n in frame.cells for p in patterns if n == p or fnmatchcase(n.lower(), p.lower())}


def _not_predictions(
    frame: Frame,
    names: list[str],
    y: Array,
    labels: set[str],
    targets: Sequence[str],
    members: Sequence[str],
) -> dict[str, str]:
    # Predictions of several outputs take the outputs' names, and probabilities the classes'.
    outputs = set(targets) if len(targets) > 1 else set()
    truths = {name.lower() for name in {*targets, *likely_targets(frame)} - outputs}
    reasons = {}
    for name in names:
        kind = frame.kind(name)
        if name in members or (normal_form(name) in labels and frame.spells_fractions(name)):
            continue
        if name in frame.ids or (len(frame.cells) > 1 and _counts_rows(frame, name)):
            reasons[name] = "index" if name in frame.index else "id"
        elif name.lower() in truths or any(p.fullmatch(name.lower()) for p in (FOLDS, _ABOUT)):
            reasons[name] = "not a prediction"
        elif not len(y) and _is_answer_key(frame, name):
            reasons[name] = "named as the truth"
        elif not frame.ids and _names_the_rows(frame, name, labels):
            reasons[name] = "id"
            frame.ids.append(name)
        elif kind == "missing":
            reasons[name] = "empty"
        elif kind == "text" and frame.is_table and len(y) and not labels & frame.forms(name):
            reasons[name] = "text that is no label"
    rest = [name for name in names if name not in reasons]
    # coarse_label describes the sample. resnet_label is a prediction, if nothing else can be.
    doubtful = [
        name
        for name in rest
        if role(name) == "label" and not PREDICTED.search(name) and name not in members
    ]
    if len(doubtful) < len(rest):
        reasons |= {name: "not a prediction" for name in doubtful if name.lower() != "text"}
    # A submission names its one column for the target, and a classifier's reply is a label with
    # a score, which is its confidence in that label and not the probability of a fixed class.
    like_truth = [name for name in names if name.lower() in truths and name in reasons]
    if len(like_truth) == 1 and (not rest or _is_confidence(frame, rest, like_truth[0], y)):
        del reasons[like_truth[0]]
        reasons |= dict.fromkeys(rest, "the confidence of the label")
    return reasons


def _is_answer_key(frame: Frame, name: str) -> bool:
    """In one model's file, "answer" is its answer. Beside several models', it is the truth."""
    if name.lower() not in ("answer", "solution", "reference", "expected") or not frame.is_table:
        return False
    others = (_column(frame, other) for other in frame.cells if other != name)
    return sum(agreement([_column(frame, name)], other) >= OFTEN for other in others) >= _PANEL


def _names_the_rows(frame: Frame, name: str, labels: set[str]) -> bool:
    """Text that differs in every row. Without known labels, a few rows of it may be votes."""
    if frame.kind(name) != "text" or not frame.is_table or len(frame.cells) == 1:
        return False
    cells, forms = frame.written[name], frame.forms(name)
    if len(set(map(str, cells))) < len(cells) or labels & forms:
        return False
    others = [other for other in frame.cells if other != name and frame.kind(other) == "text"]
    if any(agreement([_column(frame, name)], _column(frame, other)) >= OFTEN for other in others):
        return False
    return bool(labels) or not others or len(cells) >= 50


def _column(frame: Frame, name: str) -> Array:
    return np.fromiter(frame.written[name], object)


def _forms(labels: Array) -> set[str]:
    """The labels' normal forms. Fractions are taken for values, which no text repeats."""
    if labels.ndim > 1 or (labels.dtype.kind == "f" and 2 * np.sum(labels % 1 > 0) > len(labels)):
        return set()
    return set(map(normal_form, set(labels.tolist())))


def _is_confidence(frame: Frame, rest: list[str], label: str, y: Array) -> bool:
    if [name.lower() for name in rest] != ["score"] or label.lower() not in ("label", "class"):
        return False
    return not len(y) or _differs(frame, label, y) or frame.numbers(rest[0]).min() >= 0.5


def _differs(frame: Frame, name: str, y: Array) -> bool:
    column = frame.answers(name)
    if column.shape != y.shape:
        return False  # a clearer message follows
    both = ~(are_missing(column) | are_missing(y))
    if is_text(column) or is_text(y):
        return is_text(column) == is_text(y) and bool((column != y)[both].any())
    return not np.allclose(column[both], y[both], rtol=1e-4)


def _counts_rows(frame: Frame, name: str) -> bool:
    if frame.kind(name) != "number" or len(frame.cells[name]) < 20:
        return False
    try:
        return bool((np.diff(np.array(frame.cells[name][:200], dtype=float)) == 1).all())
    except (ValueError, TypeError):
        return False


_PREDICTED_LABEL = re.compile(r"\W?(y.?)?pred(icted|iction)?(.label|.class)?", re.IGNORECASE)


#: From a label as it is read, such as "7", to its cell in a file, such as "007".
Spellings = dict[str, Any]


class MemberColumns(NamedTuple):
    name: str
    values: Array
    #: The names of its columns, if the file names them.
    columns: list[str]
    #: The heading of its column, if it has just one.
    heading: str | None = None


def spellings_of(labels: Array, cells: Any) -> Spellings:
    """How a column's cells spell its labels. An array's cells are the labels themselves."""
    if isinstance(cells, np.ndarray) or labels.ndim > 1:
        return {}
    cell_of = dict(zip(labels.tolist(), cells, strict=True))
    if labels.dtype.kind != "f":
        return {str(label): cell for label, cell in cell_of.items() if label != "nan"}
    if len(cell_of) - np.isnan(labels).sum() > len(labels) / 2:
        return {}  # they are values
    are_whole = not (labels % 1 > 0).any()  # and floats only to hold NaN
    return {str(int(x) if are_whole else x): cell for x, cell in cell_of.items() if x == x}


def members_in(
    frame: Frame, names: list[str], stem: str, y: Array, abstain: Any
) -> list[MemberColumns]:
    """The members in the only file: a stacked array, or a column or group of columns each."""
    if frame.is_table and len(frame.cells[names[0]]) != len(y) == len(names):
        raise refusal(frame, "its axes look swapped. A table has a row per sample.")
    with suppress(InputError):  # a cell that is no number is named below, unless it is an answer
        if frame.is_table and (groups := _groups_of_probabilities(frame, names, stem)):
            return groups
    members = [
        _member(frame, name, name if frame.named or names[1:] else stem, y, abstain)
        for name in names
    ]
    _, values, columns, _ = members[0]
    is_one = len(y) in (0, len(values)) and (sums_to_one(values) or values.shape == y.shape)
    if len(members) == 1 and values.ndim > 1 and not is_one:
        return [MemberColumns(str(i), member, columns) for i, member in enumerate(values)]
    return members


def member_of(frame: Frame, names: list[str], stem: str, y: Array, abstain: Any) -> MemberColumns:
    """The one member in one of several files: a column, or a column per class or output."""
    if len(names) == 1:
        return _member(frame, names[0], stem, y, abstain, is_class=frame.named and frame.is_table)
    vectors = [name for name in names if frame.kind(name) == "vector"]
    numbers = [name for name in names if frame.kind(name) == "number"]
    kept = vectors or [n for n in numbers if y.ndim > 1 or not _PREDICTED_LABEL.fullmatch(n)]
    if len(vectors) > 1 or (not vectors and len(kept) < 2):
        raise refusal(frame, "choose its predictions with {--column}: {a}.", a=listing(names))
    frame.reading.use.left_out |= {n: "beside the probabilities" for n in names if n not in kept}
    frame.reading.use.used = kept if frame.named else []
    if vectors:
        return _member(frame, vectors[0], stem, y, abstain)
    return MemberColumns(stem, frame.matrix(kept), kept if frame.named else [])


def sums_to_one(values: Array) -> bool:
    if values.ndim != 2 or is_text(values) or values.shape[1] < 2:
        return False
    return bool((np.abs(values[:1000].sum(axis=1, dtype=float) - 1) < 0.02).all())


def _member(
    frame: Frame, column: str, name: str, y: Array, abstain: Any, *, is_class: bool = False
) -> MemberColumns:
    """``is_class`` says that the column's name may be a class. An archive may list its classes."""
    if abstain is None and _is_measured(frame, column, y):
        values = frame.numbers(column)  # which names a cell that is empty, or no number
    else:
        is_probability = frame.spells_fractions(column) and not _agrees(frame, column, y)
        values = frame.answers(column, abstain, as_text=is_text(y) and not is_probability)
    columns = [column] if is_class and values.ndim == 1 else []
    if "classes" in frame.cells and not frame.is_table:
        columns = frame.words("classes").tolist()
    return MemberColumns(name, values, columns, column)


def _is_measured(frame: Frame, column: str, y: Array) -> bool:
    """Whether it holds values or probabilities, and not answers such as 401.9."""
    return frame.are_mostly_fractions(column) and not _agrees(frame, column, y)


def _agrees(frame: Frame, column: str, y: Array) -> bool:
    cells = _column(frame, column)
    return y.shape == cells.shape and agreement([cells], y) >= OFTEN


def _groups_of_probabilities(frame: Frame, names: list[str], stem: str) -> list[MemberColumns]:
    """All columns as one member's classes, or rf_cat, rf_dog, nn_cat, nn_dog as two members'."""
    if {*map(frame.kind, names)} != {"number"} or not any(map(frame.spells_fractions, names)):
        return []
    if sums_to_one(matrix := frame.matrix(names)):
        return [MemberColumns(stem, matrix, names if frame.named else [])]
    for pattern in (r"(.+)[_.:\- ](.+)", r"(.+?)[_.:\- ](.+)"):  # either name may have a separator
        groups: dict[str, dict[str, str]] = {}
        for name in names:
            parts = re.fullmatch(pattern, name)
            groups.setdefault(parts[1] if parts else name, {})[name] = parts[2] if parts else ""
        members = [MemberColumns(k, frame.matrix([*g]), [*g.values()]) for k, g in groups.items()]
        if all(sums_to_one(member.values) for member in members):
            return members
    return []


_AFFIXES = re.compile(
    r"^\.?(?:(?:y|of|pred(?:icted)?|prob(?:a|s|ability)?|p|class|label|score)"
    r"(?:[_ .:=(-]+|(?=\d)))+|(?<![_ .-])[_ .-]+(?:prob(?:a|s|ability)?|score|pred|hat)$|\)$",
    re.IGNORECASE,
)


def by_class(
    members: list[MemberColumns], y: Array, given: Sequence[str], spellings: Spellings
) -> tuple[dict[str, Array], list[Any] | None, dict[str, list[Any]]]:
    """The members with their columns in one order, the classes of those, and each one's own.

    ``given`` says what the positions 0, 1, ... stand for, whether in columns, votes or labels.
    A class that only a heading spells is added to ``spellings``.
    """
    labels, positions = set(y.tolist()), [str(i) for i in range(len(given))]
    are_texts = is_text(y)
    by_plain_form = {plain_spelling(label): label for label in labels} if are_texts else {}

    def class_of(column: str) -> Any:
        name = column if column in labels or column in given else _AFFIXES.sub("", column)
        if are_texts:
            return (
                name
                if name in labels or name in given
                else by_plain_form.get(plain_spelling(name), name)
            )
        if re.fullmatch(r"[+-]?\d{1,18}(\.0)?", name):
            number = int(name.removesuffix(".0"))
        elif name.lower() in ("false", "true"):
            number = int(name.lower() == "true")
        else:
            return given.index(name) if labels and name in given else name
        spellings.setdefault(str(number), name)
        return number

    # pred_0 beside pred_1 may number the members, but p_spam names a class.
    are_alike = are_texts or all(member.columns == members[0].columns for member in members)
    arrays, named = {}, {}
    for name, values, columns, _ in members:
        classes = [*map(class_of, given if columns == positions else columns)]
        is_one_of_two = len(classes) == 1 and len(labels) == 2 and classes[0] in labels
        if is_one_of_two and values.dtype.kind == "f" and are_alike and not columns[0].isdigit():
            classes, values = [*labels - {*classes}, *classes], np.stack([1 - values, values], 1)
        elif (
            are_texts
            and given
            and values.ndim == 1
            and {*map(str, values)} <= {*positions} - labels
        ):
            values = np.array(given)[values.astype(int)]
        arrays[name] = values
        if len(classes) > 1:
            named[name] = classes
    if not named:
        return arrays, [*map(class_of, given)] or None, named
    classes = sorted(set().union(*named.values()), key=lambda c: (isinstance(c, str), c))
    for name, values in arrays.items():
        columns = named.get(name) or [*map(class_of, given or map(str, range(values[0].size)))]
        are_labels = not labels or all(isinstance(c, str) == are_texts for c in columns)
        is_whole = values.shape[1:] == (len(set(columns)),) and {*columns} <= {*classes}
        if not (are_labels and is_whole and labels <= {*classes}):
            raise InputError(
                f"the columns of {name} ({listing([*map(str, columns)])}) do not name the labels "
                f"({listing([*map(str, sorted(labels or {*classes}, key=str))])}). Rename them, "
                + message(
                    "list the classes in order with {--classes}, or drop some with {--exclude}."
                )
            )
        if columns != classes:  # a class that the member never saw gets zeros
            arrays[name] = np.zeros((len(values), len(classes)), values.dtype)
            arrays[name][:, [*map(classes.index, columns)]] = values
    return arrays, classes, named


def by_output(
    members: list[MemberColumns], targets: list[str]
) -> tuple[dict[str, Array], list[str]]:
    """Several outputs, in the targets' order if they share names, or else the first member's.

    With them come the outputs' names: the targets', or else the first member's.
    """
    names = [[c if c in targets else _AFFIXES.sub("", c) for c in m.columns] for m in members]
    arrays = {}
    for (name, values, *_), columns in zip(members, names, strict=True):
        wanted = next((order for order in (targets, names[0]) if set(order) == set(columns)), None)
        arrays[name] = (
            values[:, [*map(columns.index, wanted)]] if columns[1:] and wanted else values
        )
    return arrays, targets or members[0].columns
