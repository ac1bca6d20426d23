"""Which columns hold the labels, and which hold predictions."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.io import _columns
from diversa.io._alignment import id_columns
from diversa.io._frame import Frame
from diversa.io._reading import Options, listing

_TRUTH = re.compile(
    r"(y|labels?|targets?|class|truth|gt|gold|actual|observed)([ _.-]?(true|test|val))?"
    r"|(true|gold|actual|correct|ground)([ _.-]?(y|labels?|targets?|class|truth|values?))?"
)
_NEVER = re.compile(
    r"(\w*[ _.-])?(k?fold|split)([ _.-]\w+)?|cv|(sample[ _])?weights?|group|text|classes"
)
_PREDICTED = re.compile(r"pred|model|hat|output")


def target_columns(frame: Frame, given: Sequence[str]) -> list[str]:
    names = list(frame.cells)
    if unknown := [name for name in given if name not in names]:
        raise InputError(
            f"{frame.reading.name}: it has no column {unknown[0]}, only {listing(names)}."
        )
    keys = {*id_columns(frame), *frame.index, *(n for n in names if _columns.role(n) == "index")}
    others = [name for name in names if name not in keys]
    if not (others or given):
        raise InputError(f"{frame.reading.name}: it has ids but no labels. Add a column of them.")
    rest = [name for name in others if not _NEVER.fullmatch(name.lower())] or others
    named = [n for n in rest if _TRUTH.fullmatch(n.lower())]
    chosen = list(given) or named or [n for n in rest if _columns.role(n) == "label"] or rest
    outputs = frame.is_table and not named and all(map(frame.has_fractions, chosen))
    if len(chosen) > 1 and not (given or outputs):
        raise InputError(
            f"{frame.reading.name}: choose the labels with --label-column, from {listing(chosen)}."
        )
    if frame.named:
        frame.reading.used = chosen
        frame.reading.left_out = {
            n: "id" if n in keys else "not the labels" for n in names if n not in chosen
        }
    return chosen


def data_columns(frame: Frame, options: Options, y: Array, targets: Sequence[str]) -> list[str]:
    """The columns or arrays that hold predictions. The rest are noted, each with its reason."""
    names = list(frame.cells)

    def matching(patterns: Sequence[str], flag: str) -> set[str]:
        found = [
            {n for n in names if n == p or fnmatchcase(n.lower(), p.lower())} for p in patterns
        ]
        if flag == "--column" and not all(found):
            missing = patterns[found.index(set())]
            raise InputError(
                f"{frame.reading.name}: --column {missing} matches none of {listing(names)}."
            )
        return set().union(*found)

    reasons = dict.fromkeys(matching(options.exclude, "--exclude"), "excluded")
    reasons |= {name: "the labels" for name in targets if name in names}
    if options.columns:
        reasons = (
            dict.fromkeys(set(names) - matching(options.columns, "--column"), "not chosen")
            | reasons
        )
    elif frame.named:
        reasons = _not_predictions(frame, [n for n in names if n not in reasons], y) | reasons
    chosen = [name for name in names if name not in reasons]
    if not chosen:
        found = listing([f"{name} ({reasons[name]})" for name in names])
        raise InputError(
            f"{frame.reading.name}: it has no predictions. Left out: {found}. Choose with --column."
        )
    if frame.named:
        frame.reading.used = chosen
        frame.reading.left_out = {name: reasons[name] for name in names if name in reasons}
    return chosen


def _not_predictions(frame: Frame, names: list[str], y: Array) -> dict[str, str]:
    reasons, ids, is_text = {}, id_columns(frame), y.dtype.kind == "U"
    labels = set(y.tolist()) if is_text else set()
    for name in names:
        kind, lower = frame.kind(name), name.lower()
        if name in labels and kind == "number" and frame.has_fractions(name):
            continue  # the probabilities of a class, whatever it is called
        if name in frame.index or _columns.role(name) == "index":
            reasons[name] = "index"
        elif name in ids or (
            kind == "number" and _counts_rows(frame.cells[name]) and len(names) > 1
        ):
            reasons[name] = "id"
        elif _NEVER.fullmatch(lower) or _TRUTH.fullmatch(lower):
            reasons[name] = "not a prediction"
        elif kind == "missing":
            reasons[name] = "empty"
        elif (
            kind == "text"
            and frame.is_table
            and not labels & {str(c).strip() for c in frame.cells[name]}
        ):
            reasons[name] = "text that is no label"
    rest = [name for name in names if name not in reasons]
    # coarse_label describes the sample. resnet_label is a prediction, if nothing else can be.
    doubtful = [n for n in rest if _columns.role(n) == "label" and not _PREDICTED.search(n.lower())]
    if len(doubtful) < len(rest):
        reasons |= dict.fromkeys(doubtful, "not a prediction")
    sole = [n for n in reasons if n.lower() in ("label", "class", "y", "target")]
    if not rest and len(sole) == 1:  # a submission file, whose one column is named for the target
        del reasons[sole[0]]
    return reasons


def _counts_rows(cells: Sequence[Any]) -> bool:
    try:
        return len(cells) >= 20 and bool((np.diff(np.array(cells[:200], dtype=float)) == 1).all())
    except (ValueError, TypeError):
        return False
