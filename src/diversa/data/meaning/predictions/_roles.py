"""Which columns hold ids, which the labels, and which predictions."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa._core._labels import plain_spelling
from diversa.data._names import role
from diversa.data._reading import Options, listing
from diversa.data.tables._frame import Frame

_TRUTH = re.compile(
    r"(y|labels?|targets?|class|truth|gt|gold|actual|observed)"
    r"([ _.-]?(true|test|val|valid|actual))?"
    r"|(true|gold|actual|correct|ground)([ _.-]?(y|labels?|targets?|class|truth|values?))?"
)
FOLDS = re.compile(r"(\w*[ _.-])?(k?fold|split)([ _.-]?(\d+|id|idx|index|no|num))?|cv")
_ABOUT = re.compile(r"(sample[ _])?weights?|group|classes|mask|conf(idence)?|certainty")
_PATHS = re.compile(r"(file|image|img)?[ _]?(name|path)|file|fname")
_PREDICTED = re.compile(r"pred|model|hat|output")


def refusal(frame: Frame, template: str, **values: Any) -> InputError:
    return InputError(f"{frame.reading.name}: " + message(template, **values))


def is_named_id(frame: Frame, name: str) -> bool:
    is_index = name in frame.index or role(name) in ("index", "id")
    return is_index or bool(_PATHS.fullmatch(name.lower()))


def may_be_id(frame: Frame, name: str, frames: Sequence[Frame]) -> bool:
    """Whatever its name, a column that tells every row apart may be what the files share."""
    kind, cells = frame.kind(name), frame.cells[name]
    if not frame.named or kind not in ("text", "number") or isinstance(cells[0], list | np.ndarray):
        return False
    if is_named_id(frame, name):
        return True
    if not frame.is_table or len(frames) == 1 or len(frame.cells) == 1:
        return False
    is_shared = sum(name.lower() in map(str.lower, other.cells) for other in frames) > 1
    if _PREDICTED.search(name.lower()) or frame.spells_fractions(name):
        return False
    return (kind == "text" or is_shared) and len({*map(str, cells[:1000])}) == len(cells[:1000])


def likely_targets(frame: Frame) -> list[str]:
    """Columns named as the truth is. Beside an x, y is a name like any other."""
    names = (name for name in frame.cells if name != "y" or "x" not in frame.cells)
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
    *,
    holds_labels: bool,
) -> list[str]:
    """``y`` is in this file's order of rows, and empty if there are no labels.

    ``vocabulary`` has the labels that are known, even then.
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
        reasons |= _not_predictions(frame, rest, y, _spellings(vocabulary), targets)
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
    frame: Frame, names: list[str], y: Array, labels: set[str], targets: Sequence[str]
) -> dict[str, str]:
    # Predictions of several outputs take the outputs' names, and probabilities the classes'.
    outputs = set(targets) if len(targets) > 1 else set()
    truths = {name.lower() for name in {*targets, *likely_targets(frame)} - outputs}
    reasons = {}
    for name in names:
        kind = frame.kind(name)
        if plain_spelling(name) in labels and frame.spells_fractions(name):
            continue
        if name in frame.ids or (len(frame.cells) > 1 and _counts_rows(frame, name)):
            reasons[name] = "index" if name in frame.index else "id"
        elif name.lower() in truths or any(p.fullmatch(name.lower()) for p in (FOLDS, _ABOUT)):
            reasons[name] = "not a prediction"
        elif not frame.ids and _names_the_rows(frame, name, labels):
            reasons[name] = "id"
            frame.ids.append(name)
        elif kind == "missing":
            reasons[name] = "empty"
        elif (
            kind == "text"
            and frame.is_table
            and len(y)
            and not labels & _spellings(frame.words(name))
        ):
            reasons[name] = "text that is no label"
    rest = [name for name in names if name not in reasons]
    # coarse_label describes the sample. resnet_label is a prediction, if nothing else can be.
    doubtful = [n for n in rest if role(n) == "label" and not _PREDICTED.search(n.lower())]
    if len(doubtful) < len(rest):
        reasons |= {name: "not a prediction" for name in doubtful if name.lower() != "text"}
    # A submission names its one column for the target, and a classifier's reply is a label with
    # a score, which is its confidence in that label and not the probability of a fixed class.
    like_truth = [name for name in names if name.lower() in truths and name in reasons]
    if len(like_truth) == 1 and (not rest or _is_confidence(frame, rest, like_truth[0], y)):
        del reasons[like_truth[0]]
        reasons |= dict.fromkeys(rest, "the confidence of the label")
    return reasons


def _names_the_rows(frame: Frame, name: str, labels: set[str]) -> bool:
    """Text that differs in every row. Without known labels, a few rows of it may be votes."""
    if frame.kind(name) != "text" or not frame.is_table or len(frame.cells) == 1:
        return False
    words = frame.words(name)
    is_only_text = sum(frame.kind(other) == "text" for other in frame.cells) == 1
    is_distinct = len(set(words.tolist())) == len(words) and not labels & _spellings(words)
    return is_distinct and (bool(labels) or is_only_text or len(words) >= 50)


def _spellings(labels: Array) -> set[str]:
    return set(map(plain_spelling, set(labels.tolist()))) if labels.dtype.kind == "U" else set()


def _is_confidence(frame: Frame, rest: list[str], label: str, y: Array) -> bool:
    if [name.lower() for name in rest] != ["score"] or label.lower() not in ("label", "class"):
        return False
    return not len(y) or _differs(frame, label, y) or frame.numbers(rest[0]).min() >= 0.5


def _differs(frame: Frame, name: str, y: Array) -> bool:
    column = frame.labels(name)
    if column.shape != y.shape:
        return False  # a clearer message follows
    if "U" in (column.dtype.kind, y.dtype.kind):
        return column.dtype.kind == y.dtype.kind and bool((column != y).any())
    return not np.allclose(column, y, rtol=1e-4)


def _counts_rows(frame: Frame, name: str) -> bool:
    if frame.kind(name) != "number" or len(frame.cells[name]) < 20:
        return False
    try:
        return bool((np.diff(np.array(frame.cells[name][:200], dtype=float)) == 1).all())
    except (ValueError, TypeError):
        return False
