"""An ensemble's predictions and labels: stacked, in one table, or in a source per member."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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
    abstentions_as_nan,
    by_class,
    by_output,
    fill_abstentions,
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
from diversa.ensemble.files._predictions import Headings, Predictions, counterparts
from diversa.ensemble.inputs._members import Members, as_array, check_row_order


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
    has_training_rows = any(map(_has_training_rows, all_frames))
    beside = {"sample_weight": sample_weight, "groups": groups}
    class_names = column_names(classes, "classes")
    settings = ReadSettings(options, label_columns, class_names, beside, abstain)
    if like is not None:
        is_a_member = bool(counterparts(named, like.members)) and _is_path(named[first])
        settings = replace(
            settings, like=like._headings, members=like.members, is_a_file_a_member=is_a_member
        )
    fields = interpret(frames, truth, held_out, settings)
    if not all(frame.ids for frame in all_frames):  # so some rows were matched by position
        check_row_order(named, labels=labels, mask=[mask])
    notes = reading_notes([frame.reading for frame in all_frames])
    given = (*named.values(), labels, mask)
    paths = tuple(concealed(os.fspath(path)) for path in given if _is_path(path))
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
    like, options = settings.like or Headings([], [], [], {}, {}), settings.options
    likely = settings.label_columns or (likely_targets(truth) if truth else ())
    orders = row_orders(everyone, likely, like.ids, settings.members)

    def ordered(values: Array, frame: Frame) -> Array:
        return values[orders[frame]] if frame in orders else values

    fields: dict[str, Any] = dict.fromkeys(settings.beside)
    for field, name in settings.beside.items():
        if name is not None:
            holder = _holder_of(name, field, [truth, *everyone] if truth else everyone)
            fields[field] = ordered(holder.labels(name), holder)
    targets = target_columns(truth, settings.label_columns, options) if truth else []
    # Without labels, those of the predictions that these are like still say what a class is.
    y, of_labels = _targets(truth, targets) if truth else (np.array(like.labels)[:0], {})
    y = ordered(y, truth) if truth else y
    vocabulary, members = y if truth else np.array(like.labels), []
    spellings: Spellings = {}
    for stem, frame in frames.items():
        if settings.abstain is not None:
            fill_abstentions(frame, settings.abstain, [*frame.ids, *targets])
        cells = dict(frame.cells)  # before they are parsed
        its_y = y[np.argsort(orders[frame])] if frame in orders and truth else y
        holds_labels = truth in frames.values()
        names = prediction_columns(
            frame, options, its_y, vocabulary, targets, holds_labels=holds_labels
        )
        is_alone = len(frames) == 1 and not settings.is_a_file_a_member
        new = members_in(frame, names, stem, y) if is_alone else [member_of(frame, names, stem, y)]
        for member in new:
            if member.heading is not None:
                spellings |= spellings_of(member.values, cells[member.heading])
        members += [member._replace(values=ordered(member.values, frame)) for member in new]
    spellings |= like.spellings | of_labels
    outputs = (targets if truth and truth.named else like.outputs) or _shared_columns(members)
    if y.ndim == 1 if truth else like.labels or sums_to_one(members[0].values):
        arrays, known, columns = by_class(members, vocabulary, settings.classes, spellings)
        outputs = outputs if len(outputs) == 1 else []
    else:
        (arrays, outputs), known, columns = by_output(members, outputs), None, {}
    if settings.abstain is not None:
        arrays = {
            name: abstentions_as_nan(votes, settings.abstain) for name, votes in arrays.items()
        }
    with_ids = next((frame for frame in everyone if frame.ids), None)
    id_names, ids = _ids(with_ids) if with_ids else ([], None)
    return fields | {
        "by_member": arrays,
        "y": y if truth else None,
        "classes": known,
        "ids": ordered(ids, with_ids) if with_ids else None,
        "mask": ordered(_mask(mask, list(arrays)), mask).T if mask else None,
        "_abstain": None if settings.abstain is None else np.nan,
        "_headings": Headings(id_names, outputs, _distinct_labels(vocabulary), columns, spellings),
    }


def _holder_of(name: str, option: str, frames: Sequence[Frame]) -> Frame:
    for frame in frames:
        if name in frame.cells:
            return frame
    raise InputError(argument(option) + f" {name} is no column of the labels or the predictions.")


def _shared_columns(members: list[MemberColumns]) -> list[str]:
    first = members[0].columns
    return first if all(member.columns == first for member in members) else []


def _distinct_labels(y: Array) -> list[Any]:
    return np.unique(y).tolist() if y.ndim == 1 and y.dtype.kind != "f" else []


def _targets(frame: Frame, names: list[str]) -> tuple[Array, Spellings]:
    cells = frame.cells[names[0]]  # before they are parsed
    y = frame.matrix(names) if len(names) > 1 else frame.labels(names[0])
    return y.ravel() if y.ndim == 2 and 1 in y.shape else y, spellings_of(y, cells)


def _ids(frame: Frame) -> tuple[list[str], Array]:
    names = [name for name in frame.ids if name not in frame.index] or frame.ids
    columns = [np.asarray(frame.cells[name]) for name in names]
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


def matched(data: Predictions, like: Predictions, *, is_one_source: bool) -> Predictions:
    """The new predictions, with the members and classes of ``like`` in its order.

    A single table may have further columns, which are left out. A further file is an error.
    """
    names = counterparts(like.members, data.members)
    extra = [name for name in data.members if name not in names.values()]
    if missing := [name for name in like.members if name not in names]:
        rename = f", or give that name to one of {listing(extra)}" if extra else ""
        raise InputError(f"the new predictions lack member {missing[0]!r}. Add it{rename}.")
    if extra and not is_one_source:
        raise InputError(
            f"member {extra[0]!r} is only among the new predictions, so it has no weight. Drop it."
        )
    notes = [f"{new} is taken to be member {name}" for name, new in names.items() if new != name]
    if extra:
        notes.append(
            f"left out of the new predictions, since they are not members: {listing(extra)}"
        )
    by_member = {name: _in_order(data, names[name], like, name) for name in like.members}
    paths = data._paths + like._paths
    return replace(
        data, by_member=by_member, classes=like.classes, notes=data.notes + notes, _paths=paths
    )


def _in_order(data: Predictions, new_name: str, like: Predictions, name: str) -> Array:
    """One member's new predictions, with its columns in the order of the earlier ones."""
    values, earlier = data.by_member[new_name], like.by_member[name]
    classes, wanted = _classes(data, values), _classes(like, earlier)
    # A class that a member's file lacks was filled with zeros, so look at the files' own columns.
    in_new_file = data._headings.classes.get(new_name, classes)
    in_earlier_file = like._headings.classes.get(name, wanted)
    if absent := [label for label in in_earlier_file if label not in in_new_file]:
        fix = "Add it."
        if data.classes is None:
            fix = message("Add it, or list the columns' classes in order with {--classes}.")
        raise InputError(
            f"the new predictions of {new_name!r} have no column for {absent[0]!r}. " + fix
        )
    if unknown := [c for c in classes if c not in wanted]:
        raise InputError(
            f"the new predictions have a column for {unknown[0]!r}, which the earlier ones lack. "
            "Give both the same columns."
        )
    if not classes:
        return values.reshape(len(values), *earlier.shape[1:])
    return values if classes == wanted else values[:, [classes.index(c) for c in wanted]]


def _classes(data: Predictions, values: Array) -> list[Any]:
    """The class of each column, or else its position. The list is empty for a single column."""
    width = values[:1].size
    if width == 1:
        return []
    return data.classes or list(range(width))
