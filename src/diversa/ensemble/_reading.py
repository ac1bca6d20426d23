"""An ensemble's predictions, read from files or from frames in memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._errors import InputError, argument, message
from diversa.data._files import Files
from diversa.data._reading import Options, Reading, column_names, listing, reading_notes
from diversa.data._remote import expanded
from diversa.data._sources import sources_of
from diversa.data.meaning.predictions._reader import Request, interpret
from diversa.data.meaning.predictions._roles import FOLDS
from diversa.data.tables._frame import Frame, read_frame
from diversa.ensemble._matching import matched
from diversa.ensemble._member_names import counterparts
from diversa.ensemble._members import Members, as_array, check_row_order
from diversa.ensemble._predictions import Predictions


def read(
    sources: Any,
    *,
    labels: Any = None,
    label_column: str | Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    like: Predictions | None = None,
    mask: Any = None,
    sample_weight: str | None = None,
    groups: str | None = None,
    abstain: Any = None,
    column: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    orient: str | None = None,
    encoding: str | None = None,
) -> Predictions:
    """Read an ensemble's predictions, matching rows by id and columns of probabilities by class.

    Parameters
    ----------
    sources
        A path, URL, pattern, data frame or array, or a list of them, or a dict that names them.
        One source holds all the members. Several hold one each.
    labels
        The name of a column of the first source, or a source of its own.
    label_column
        Which column of that source holds the labels. Several are several outputs.
    classes
        What the positions 0, 1, ... stand for, where the sources do not say.
    like
        Predictions of the same members on other samples, such as those that weights were fitted
        on. The members and classes are matched to those by name, and put in their order.
    mask
        A source that is true where the member did not train on the sample.
    sample_weight, groups
        The name of a column that holds them, beside the labels or the predictions.
    abstain
        What stands for no vote, as an empty cell then does too. Both become NaN.
    column, exclude
        Names or patterns of the columns to take as predictions, and of those to leave out.
    header, decimal, sheet, orient, encoding
        As for ``diversa.read``.

    Returns
    -------
    Predictions
        The members' predictions and the labels, with their rows in one order.

    Examples
    --------
    >>> from diversa import ensemble
    >>> data = ensemble.read({"forest": [0, 1], "net": [0, 0]}, labels=[0, 1])
    >>> ensemble.decompose(data.predictions, data.y, loss="zero_one").member_loss
    0.25
    """
    options = Options(
        columns=column_names(column, "column"),
        exclude=(
            *column_names(exclude, "exclude"),
            *column_names(sample_weight, "sample_weight"),
            *column_names(groups, "groups"),
        ),
        header=header,
        decimal=decimal,
        sheet=sheet,
        orient=orient,
        encoding=encoding,
    )
    named = _named_sources(sources, labels)
    label_columns = column_names(label_column, "label_column")
    frames = {name: _frame(source, f"source {name}", options) for name, source in named.items()}
    first = next(iter(named))
    truth: Frame | None = None
    if _is_column_name(labels):
        truth, label_columns = frames[first], (_column_named(labels, frames[first]),)
    elif _is_same(labels, named[first]):
        truth = frames[first]
    elif labels is not None:
        truth = _frame(labels, "labels", options)
    held_out = None if mask is None else _frame(mask, "mask", options)
    distinct = dict.fromkeys([*frames.values(), truth, held_out])
    all_frames = [frame for frame in distinct if frame is not None]
    has_training_rows = any(map(_has_training_rows, all_frames))
    beside = {"sample_weight": sample_weight, "groups": groups}
    class_names = column_names(classes, "classes")
    request = Request(options, label_columns, class_names, beside, abstain)
    if like is not None:
        is_a_member = bool(counterparts(named, like.members)) and _is_path(named[first])
        request = replace(request, like=like._headings, is_a_file_a_member=is_a_member)
    fields = interpret(frames, truth, held_out, request)
    if not all(frame.ids for frame in all_frames):  # so some rows were matched by position
        check_row_order(named, labels=labels, mask=[mask])
    notes = reading_notes([frame.reading for frame in all_frames])
    paths = tuple(os.fspath(path) for path in (*named.values(), labels, mask) if _is_path(path))
    data = Predictions(**fields, has_training_rows=has_training_rows, notes=notes, _paths=paths)
    if like is not None:
        data = matched(data, like, is_one_source=len(frames) == 1)
    _check_alike(data.by_member, data.y)
    data.notes.extend(_copies_of_the_labels(data.by_member, data.y))
    return data


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_same(a: Any, b: Any) -> bool:
    if _is_path(a) and _is_path(b):
        return bool(os.path.realpath(a) == os.path.realpath(b))
    return a is b


def _is_column_name(labels: Any) -> bool:
    if not isinstance(labels, str):
        return False
    return not (labels == "-" or "://" in labels or os.path.isfile(labels))


def _named_sources(sources: Any, labels: Any) -> dict[str, Any]:
    """Each source under the name that it gives a member: its key, its own, or its position."""
    if isinstance(sources, Mapping):
        names, listed = [str(key) for key in sources], list(sources.values())
    else:
        listed = []
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            listed += expanded([os.fspath(source)]) if _is_path(source) else [source]
        if len(listed) > 1 and not _is_column_name(labels):  # *.csv takes in the labels too
            listed = [source for source in listed if not _is_same(source, labels)]
        names = _default_names(listed)
    if not listed:
        raise InputError("sources is empty. Pass at least one file or frame of predictions.")
    paths = [os.path.realpath(source) for source in listed if _is_path(source)]
    if len(set(paths)) < len(paths) or len(set(names)) < len(names):
        raise InputError("a source of predictions is given twice. Give each member once.")
    return dict(zip(names, listed, strict=True))


def _default_names(sources: list[Any]) -> list[str]:
    """The files' stems and the Series' names, unless two are alike."""
    names = [_own_name(source) or str(i) for i, source in enumerate(sources)]
    if len(set(names)) == len(names):
        return names
    return [os.fspath(s) if _is_path(s) else str(i) for i, s in enumerate(sources)]


def _own_name(source: Any) -> str:
    if _is_path(source):
        return Path(os.fspath(source).removesuffix(".gz")).stem
    is_series = hasattr(source, "to_frame") and isinstance(getattr(source, "name", None), str)
    return source.name if is_series else ""


def _frame(source: Any, name: str, options: Options) -> Frame:
    """Read one source. ``name`` names it in errors, unless it has a path."""
    if isinstance(source, np.ndarray | list | tuple) or is_tensor(source):
        array = to_numpy(as_array(source, name))
        if not array.ndim or not array.size:
            raise InputError(f"{name} has no samples. Pass an entry per sample.")
        return Frame(Reading(name), {"": array}, named=False)
    matches = sources_of(source)
    if len(matches) > 1:
        raise InputError(f"{name} stands for {len(matches):,} files. Name one.")
    frame = read_frame(Files(matches), options)
    if not _is_path(source):
        frame.reading.name = name
    return frame


def _column_named(name: str, frame: Frame) -> str:
    alike = [column for column in frame.cells if column.lower() == name.lower()]
    if not alike:
        raise InputError(
            argument("labels") + f" is {name!r}, which is no file, and no column of "
            f"{frame.reading.name}. Check its spelling."
        )
    return name if name in alike else alike[0]


def _has_training_rows(frame: Frame) -> bool:
    folds = [cells for name, cells in frame.cells.items() if FOLDS.fullmatch(name.lower())]
    marks = {str(cell).strip().lower() for cells in folds for cell in cells}
    return not marks.isdisjoint(("train", "training"))


def _check_alike(by_member: dict[str, Array], y: Array) -> None:
    """Check that the members can be stacked, without numbers turning into text."""
    members = Members(by_member, None if y is None else len(y))
    are_texts = [kind == "U" for kind in members.kinds()]
    if any(are_texts) and not all(are_texts):
        raise InputError(
            message(
                "{a} holds text, but {b} holds numbers. Write both the same way, or leave one "
                "out with {--exclude}.",
                a=members.names[are_texts.index(True)],
                b=members.names[are_texts.index(False)],
            )
        )


def _copies_of_the_labels(by_member: dict[str, Array], y: Array) -> list[str]:
    copies = [name for name, values in by_member.items() if np.array_equal(values, y)]
    if not copies:
        return []
    note = message(
        "equal to the labels on every sample: {copies}. If that is a copy of the labels, every "
        "figure is too good: leave it out with {--exclude}",
        copies=listing(copies),
    )
    return [note]
