"""An ensemble's predictions and labels: stacked, in one table, or in a source per member."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._errors import InputError, argument, message
from diversa.data._files import Files
from diversa.data._locations import concealed, expanded, sources_of
from diversa.data._reading import Options, Reading, column_names, listing, reading_notes
from diversa.ensemble.files._alignment import row_orders
from diversa.ensemble.files._columns import (
    FOLDS,
    MemberColumns,
    Spellings,
    by_class,
    by_output,
    likely_targets,
    member_of,
    members_in,
    prediction_columns,
    refusal,
    spellings_of,
    sums_to_one,
    target_columns,
)
from diversa.ensemble.files._frames import Frame, read_frame
from diversa.ensemble.files._matching import matched
from diversa.ensemble.files._predictions import NO_HEADINGS, Headings, Layout, Predictions
from diversa.ensemble.files._weights import counterparts
from diversa.ensemble.inputs._answers import (
    are_labeled,
    are_missing,
    as_cells,
    as_texts,
    is_missing,
    is_text,
    normal_form,
    number_in,
)
from diversa.ensemble.inputs._members import Members, as_array, check_row_order
from diversa.ensemble.inputs._votes import has_fractions


class Like(Protocol):
    """``Predictions``, or a ``Combiner``."""

    @property
    def _layout(self) -> Layout: ...


def read(
    sources: Any,
    *,
    labels: Any = None,
    label_column: str | Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    like: Like | None = None,
    mask: Any = None,
    sample_weight: str | None = None,
    groups: str | None = None,
    abstain: Any = None,
    same: Callable[[Any], Hashable] | None = None,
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
        The name of a column of the first source, or a source of its own. Rows may lack a label.
    label_column
        Which column of that source holds the labels. Several are several outputs.
    classes
        What the positions 0, 1, ... stand for, where the sources do not say.
    like
        Predictions of the same members on other samples, or the ``Combiner`` that was fitted on
        them. The members and classes are matched to those by name, and put in their order.
    mask
        A source that is true where the member did not train on the sample.
    sample_weight, groups
        The name of a column that holds them, beside the labels or the predictions.
    abstain
        What stands for no vote, as an empty cell always does. Both become NaN.
    same
        A function that gives each answer its normal form, as for ``fit``.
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
    >>> ensemble.decompose(data, loss="zero_one").member_loss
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
    if isinstance(labels, str) and labels in frames[first].cells and os.path.isfile(labels):
        raise InputError(
            argument("labels") + f" {labels} is both a column of {frames[first].reading.name} and "
            f"a file. Pass ./{labels} for the file. For the column, move the file."
        )
    if _is_column_name(labels):
        truth, label_columns = frames[first], (_column_named(labels, frames[first]),)
    elif _is_same(labels, named[first]):
        truth = frames[first]
    elif labels is not None:
        truth = _frame(labels, "labels", options)
    held_out = None if mask is None else _frame(mask, "mask", options)
    distinct = dict.fromkeys([*frames.values(), truth, held_out])
    all_frames = [frame for frame in distinct if frame is not None]
    beside = {"sample_weight": sample_weight, "groups": groups}
    class_names = column_names(classes, "classes")
    layout = None if like is None else like._layout
    abstain = layout.abstain if abstain is None and layout is not None else abstain
    settings = ReadSettings(options, label_columns, class_names, beside, abstain)
    if layout is not None:
        is_a_member = bool(counterparts(named, layout.members)) and _is_path(named[first])
        settings = replace(
            settings, like=layout.headings, members=layout.members, is_a_file_a_member=is_a_member
        )
    fields = interpret(frames, truth, held_out, settings)
    if not all(frame.ids for frame in all_frames):  # so some rows were matched by position
        check_row_order(named, labels=labels, mask=[mask])
    notes = reading_notes([frame.reading for frame in all_frames])
    given = (*named.values(), labels, mask)
    paths = tuple(concealed(os.fspath(path)) for path in given if _is_path(path))
    data = Predictions(**fields, notes=notes, _paths=paths, _same=same, _abstain=abstain)
    if layout is not None:
        data = replace(data, _same=same or layout.same)
        data = matched(data, layout, is_one_source=len(frames) == 1)
    _check_alike(data.by_member, data.y)
    data.notes.extend([*_on_answers(data), *_on_rows(data)])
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
        array = _array(source, name)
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


def _array(source: Any, name: str) -> Array:
    """Numbers or text, with NaN for what is missing."""
    is_flat = not isinstance(source, list | tuple) or not any(map(np.ndim, source[:1]))
    if is_tensor(source) or not is_flat or (cells := as_cells(source)).dtype.kind != "O":
        return to_numpy(as_array(source, name))
    listed = [np.nan if is_missing(cell) else cell for cell in cells.flat]
    if any(isinstance(cell, str) for cell in listed):
        return as_texts(list(map(str, listed))).reshape(cells.shape)
    return to_numpy(as_array(listed, name)).reshape(*cells.shape, *np.shape(listed[:1])[1:])


def _column_named(name: str, frame: Frame) -> str:
    alike = [column for column in frame.cells if column.lower() == name.lower()]
    if not alike:
        raise InputError(
            argument("labels") + f" is {name!r}, which is no file, and no column of "
            f"{frame.reading.name}. Check its spelling."
        )
    return name if name in alike else alike[0]


def _training_rows(frame: Frame, options: Options) -> Array:
    """A mask of the rows that a column such as ``split`` marks as train, or None."""
    for name, cells in frame.written.items():
        if FOLDS.fullmatch(name.lower()) and name not in options.exclude:
            marks = np.array([str(cell).strip().lower() in ("train", "training") for cell in cells])
            if marks.any():
                return marks
    return None


def _check_alike(by_member: dict[str, Array], y: Array) -> None:
    """Check that the members have one shape. Their cells are for the loss to judge."""
    blanks = {name: np.broadcast_to(0, values.shape) for name, values in by_member.items()}
    Members(blanks, None if y is None else len(y))


def _on_answers(data: Predictions) -> list[str]:
    votes = [values for values in data.by_member.values() if values.ndim == 1]
    notes = []
    if gaps := sum(int(are_missing(values).sum()) for values in votes):
        notes.append(f"{gaps:,} of the members' {sum(map(len, votes)):,} cells are gaps")
    cells = (cell for values in votes if is_text(values) for cell in values[:200].tolist())
    dressed = (
        cell for cell in cells if not np.isnan(number_in(cell)) and normal_form(cell) != cell
    )
    if data._same is None and (example := next(dressed, None)):
        notes.append(f"answers go by their normal form, so {example!r} is {normal_form(example)}")
    return notes


def _on_rows(data: Predictions) -> list[str]:
    if data.y is None:
        return []
    n, notes = len(data.y), []
    is_labeled = are_labeled(data.y)
    if not is_labeled.all():
        notes.append(
            f"{is_labeled.sum():,} of the {n:,} rows have a label, and only those are judged"
        )
    if data._is_training is not None and data._is_training[is_labeled].all():
        raise InputError(
            message(
                "every labelled row is marked as train, and members look better than they are on "
                "such rows. If these are out-of-fold predictions, leave that column out with "
                "{--exclude}."
            )
        )
    if data._is_training is not None:
        notes.append(
            f"{data._is_training.sum():,} rows are marked as train, so they are not fitted or "
            + message("judged. To use them, leave that column out with {--exclude}")
        )
    return notes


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


@dataclass(frozen=True)
class ReadSettings:
    options: Options
    label_columns: Sequence[str]
    classes: Sequence[str]
    #: By field of the result, the column that it is to hold.
    beside: dict[str, str | None]
    abstain: Any
    like: Headings | None = None
    #: The names of the members that these are like.
    members: Sequence[str] = ()
    #: Whether even a single file is one member, named after it.
    is_a_file_a_member: bool = False


def interpret(
    frames: dict[str, Frame], truth: Frame | None, mask: Frame | None, settings: ReadSettings
) -> dict[str, Any]:
    """Fields of ``Predictions``. ``frames`` go by members' names, and ``truth`` may be one."""
    everyone = [frame for frame in dict.fromkeys([*frames.values(), truth, mask]) if frame]
    like, options = settings.like or NO_HEADINGS, settings.options
    likely = settings.label_columns or (likely_targets(truth) if truth else ())
    partial = None if truth in frames.values() else truth
    orders = row_orders(everyone, likely, like.ids, settings.members, partial)

    def ordered(values: Array, frame: Frame) -> Array:
        return values[orders[frame]] if frame in orders else values

    fields: dict[str, Any] = dict.fromkeys(settings.beside)
    for field, name in settings.beside.items():
        if name is not None:
            holder = _holder_of(name, field, [truth, *everyone] if truth else everyone)
            fields[field] = ordered(holder.labels(name), holder)
    grouped = next((f for f in everyone if f.groups and f.groups not in options.exclude), None)
    if fields["groups"] is None and truth and grouped and grouped.groups:
        fields["groups"] = ordered(grouped.words(grouped.groups), grouped)
        grouped.reading.notes.append(
            f"{grouped.groups} repeats, so the rows that share one are taken as a group. "
            + message("If they are independent, leave it out with {--exclude}")
        )
    marks = [(frame, _training_rows(frame, options)) for frame in everyone]
    is_training = next((ordered(m, frame) for frame, m in marks if m is not None), None)
    targets = target_columns(truth, settings.label_columns, options) if truth else []
    # Without labels, those of the predictions that these are like still say what a class is.
    y, of_labels = _targets(truth, targets) if truth else (np.array(like.labels)[:0], {})
    y = ordered(y, truth) if truth else y
    if truth and truth in orders and (is_absent := orders[truth] < 0).any():
        y = np.where(is_absent, "nan" if is_text(y) else np.nan, y.T).T
    vocabulary = (
        y[~are_missing(y)] if truth and y.ndim == 1 else y if truth else np.array(like.labels)
    )
    members: list[MemberColumns] = []
    spellings: Spellings = {}
    for stem, frame in frames.items():
        its_y = y[np.argsort(orders[frame])] if frame in orders and truth else y
        holds_labels = truth in frames.values()
        names = prediction_columns(
            frame, options, its_y, vocabulary, targets, settings.members, holds_labels=holds_labels
        )
        is_alone = len(frames) == 1 and not settings.is_a_file_a_member
        given = frame, names, stem, its_y, settings.abstain
        new = members_in(*given) if is_alone else [member_of(*given)]
        _refuse_a_lone_word(frame, new, vocabulary)
        for member in new:
            if member.heading is not None:
                spellings |= spellings_of(member.values, frame.written[member.heading])
        members += [member._replace(values=ordered(member.values, frame)) for member in new]
    spellings |= like.spellings | of_labels
    outputs = (targets if truth and truth.named else like.outputs) or _shared_columns(members)
    if y.ndim == 1 if truth else like.labels or sums_to_one(members[0].values):
        arrays, known, columns = by_class(members, vocabulary, settings.classes, spellings)
        outputs = outputs if len(outputs) == 1 else []
    else:
        (arrays, outputs), known, columns = by_output(members, outputs), None, {}
    with_ids = next((frame for frame in everyone if frame.ids), None)
    id_names, ids = _ids(with_ids) if with_ids else ([], None)
    return fields | {
        "by_member": arrays,
        "y": y if truth else None,
        "classes": known,
        "ids": ordered(ids, with_ids) if with_ids else None,
        "mask": ordered(_mask(mask, list(arrays)), mask).T if mask else None,
        "has_training_rows": is_training is not None,
        "_is_training": is_training if truth and not mask else None,
        "_headings": Headings(id_names, outputs, _distinct_labels(vocabulary), columns, spellings),
    }


def _refuse_a_lone_word(frame: Frame, members: list[MemberColumns], labels: Array) -> None:
    """Where classes are a few numbers, the only word in a file is a mistake."""
    texts = [member for member in members if is_text(member.values) and member.values.ndim == 1]
    if len(texts) != 1 or is_text(labels) or not 0 < len(np.unique(labels)) <= len(labels) / 4:
        return
    words = [c for c in texts[0].values.tolist() if c != "nan" and np.isnan(number_in(c))]
    if len(words) == 1 and texts[0].heading:
        frame.numbers(texts[0].heading)


def _holder_of(name: str, option: str, frames: Sequence[Frame]) -> Frame:
    for frame in frames:
        if name in frame.cells:
            return frame
    raise InputError(argument(option) + f" {name} is no column of the labels or the predictions.")


def _shared_columns(members: list[MemberColumns]) -> list[str]:
    first = members[0].columns
    return first if all(member.columns == first for member in members) else []


def _distinct_labels(y: Array) -> list[Any]:
    if y.ndim > 1 or has_fractions(y):
        return []
    return list(np.unique(y.astype(np.int64) if y.dtype.kind == "f" else y).tolist())


def _targets(frame: Frame, names: list[str]) -> tuple[Array, Spellings]:
    columns = [frame.answers(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        words = Counter(column.tolist() if is_text(column) and frame.is_table else ())
        is_repeated = any(n > 1 and np.isnan(number_in(w)) for w, n in words.items() if w != "nan")
        if words and (names[1:] or (frame.are_mostly_fractions(name) and not is_repeated)):
            frame.numbers(name)  # a lone word among values is a mistake, which this names
    y, cells = np.stack(columns, axis=1) if names[1:] else columns[0], frame.written[names[0]]
    return y.ravel() if y.ndim == 2 and 1 in y.shape else y, spellings_of(y, cells)


def _ids(frame: Frame) -> tuple[list[str], Array]:
    names = [name for name in frame.ids if name not in frame.index] or frame.ids
    columns = [np.asarray(frame.written[name]) for name in names]
    headings = ["" if name.startswith("(column ") else name for name in names]
    return headings, columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=object)


def _mask(frame: Frame, members: list[str]) -> Array:
    """samples x members, from a stacked array or a table with a column per member."""
    if frame.named and set(members) <= set(frame.cells):
        return frame.matrix(members)
    if frame.named and frame.is_table:
        raise refusal(frame, "a mask needs a column for each of {a}.", a=listing(members))
    mask = frame.matrix(["mask"] if "mask" in frame.cells else list(frame.cells))
    return mask[:, 0].T if mask.ndim == 3 else mask
