"""From the arguments of a call to its samples, their kernel, and the values that go with them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError, Message, RowError, argument, message
from diversa.data._files import Files
from diversa.data._reading import AmbiguousInput, Options
from diversa.data.dataset._dataset import Dataset, read, view_of
from diversa.data.dataset._embedding import encoder_for
from diversa.data.dataset._originals import originals
from diversa.data.dataset._per_row import PerRow, by_index, cells_named
from diversa.data.dataset._samples import Numbers, Samples
from diversa.data.dataset._view import View
from diversa.data.meaning._numbers import Batch
from diversa.embed._encoder import check_one_model
from diversa.kernels._base import NAMED, Kernel, with_options
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds._base import Kind, ModelChoice
from diversa.kinds._numbers import NUMBERS, kind_of_columns
from diversa.kinds.text._kind import TEXT
from diversa.kinds.text._tokens import holds_text

#: The commands' flags for the arguments with a value per row, where their names differ.
_FLAGS = {"labels": "--by", "groups": "--by", "conditions": "--condition"}


def bind(
    samples: Any,
    kernel: KernelLike = None,
    *,
    aside: Sequence[str] = (),
    every_text: bool = False,
    skips_empty: bool = False,
    **per_row: Any,
) -> "Bound":
    """Pick a call's samples, and its ``weights``, ``labels`` and other values per row.

    The samples are a Dataset, a data frame, which is read as one, or anything else, which passes as
    it is. A column that ``per_row`` or ``aside`` names is no sample. ``every_text`` takes several
    columns of text as the fields of one sample, where none was named. ``skips_empty`` allows a
    frame's empty rows, for a result that has no row numbers.
    """
    frame = samples if _is_table(samples, kernel) else None
    if frame is None and not isinstance(samples, Dataset):
        return Bound(samples, None, kernel, per_row)
    view = view_of(samples if frame is None else read(frame))
    options = options_for(view.options, kernel, per_row, aside)
    view = replace(view, options=options) if frame is None else View.of(view.files, options)
    if every_text:
        view = _with_every_text(view)
    if frame is not None and not skips_empty and len(rows := view.numbered().rows) != len(frame):
        row = min(set(range(len(frame))) - set(rows))  # a result's rows would not be the frame's
        problem = "is empty. Remove it, or pass dv.read(frame), which skips it."
        raise InputError(RowError(row, problem).message)
    return Bound(samples, view, kernel, per_row)


def opened_for(
    dataset: Dataset, kernel: KernelLike = None, *, every_text: bool = False, **per_row: Any
) -> Dataset:
    """The same source, for a command: all its calls have this kernel and these arguments."""
    view = view_of(dataset)
    view = View.of(view.files, options_for(view.options, kernel, per_row, ()))
    if every_text and (wider := _with_every_text(view)) is not view:
        view = View.of(view.files, wider.options)
    return Dataset(view)


def unclear_columns(dataset: Dataset) -> Sequence[str]:
    """Those that may be its samples, if it is unclear which are."""
    try:
        _ = view_of(dataset).kind
    except AmbiguousInput as error:
        return error.columns
    return ()


def with_columns(dataset: Dataset, columns: Sequence[str], kind: Kind | None = None) -> Dataset:
    """The same rows, with these columns as their samples."""
    view = view_of(dataset)
    options = replace(view.options, columns=tuple(columns), kind=kind or view.options.kind)
    return Dataset(replace(view, options=options))


class ChosenItems(NamedTuple):
    """Samples of another dataset, which a selection has already."""

    values: Any
    labels: list[Any] | None
    where: Callable[[int], str]


class Bound:
    """What ``bind`` picked. Inside ``with``, an error about a row names its place in its file."""

    def __init__(
        self, given: Any, view: View | None, kernel: KernelLike, per_row: dict[str, Any]
    ) -> None:
        self._given, self.view, self.given_kernel = given, view, kernel
        #: The per-row arguments, as they were given.
        self.arguments = per_row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, RowError):
            raise _restated(error, [self]) from None

    @property
    def data(self) -> Any:
        """What to pass to further calls, for them to see the same samples."""
        return self._given if self.view is None else Dataset(self.view)

    @cached_property
    def samples(self) -> Samples | None:
        """None unless they come from a table."""
        return None if self.view is None else self.view.samples()

    @property
    def values(self) -> Any:
        return self._given if self.samples is None else self.samples.values

    @property
    def columns(self) -> Sequence[str]:
        """Those that the call's arguments name."""
        return [os.fspath(value) for value in self.arguments.values() if is_name(value)]

    @property
    def kernel(self) -> Any:
        """The given kernel if it can compare a table's samples, or else the default for them."""
        samples, given = self.samples, self.given_kernel
        if samples is None:
            return given
        kernel = NAMED[samples.default_kernel] if given is None else resolve(given)
        check_comparable(kernel, samples.compared_as, samples.kind)
        if samples.are_pixels and not isinstance(given, Kernel):
            return with_options(kernel, {}, {"zero": "together"})  # zeros are a black image
        return kernel

    @property
    def weights(self) -> Any:
        samples = self.samples
        if isinstance(samples, Numbers) and samples.options.weights:
            _ = samples.values  # one pass reads both
            if samples.weights is not None:
                return samples.weights
        return self.per_row("weights", PerRow.amounts)

    @property
    def quality(self) -> Any:
        return self.per_row("quality", PerRow.amounts)

    @property
    def labels(self) -> Any:
        return self.per_row("labels", PerRow.labels)

    @property
    def groups(self) -> Any:
        return self.per_row("groups", PerRow.labels)

    @property
    def conditions(self) -> Any:
        return self.per_row("conditions", PerRow.conditions)

    @property
    def chosen(self) -> Any:
        """What ``select`` has chosen already: a flag per row, or another dataset's items."""
        value, view = self.arguments["chosen"], self.view
        if isinstance(value, Dataset):
            if view is None:
                raise InputError(
                    "chosen is a Dataset, so samples must be one. Open it with dv.read."
                )
            return self._chosen_items(value)
        try:
            return self.per_row("chosen", PerRow.flags)
        except InputError:
            # A file that holds no flags may hold items, if the input's are at hand too.
            if not view or view.options.embeddings or view.options.labeled:
                raise
            if not (is_name(value) and os.path.exists(value)):
                raise
        other = Dataset(View.of(Files([os.fspath(value)]), view.options))
        return self._chosen_items(other if view.model is None else other.embed(**view.model))

    def per_row(self, parameter: str, convert: Callable[[PerRow], Any]) -> Any:
        """An argument's value for each sample. ``convert`` reads a column or a file."""
        value: Any = self.arguments.get(parameter)
        samples = self.samples
        if samples is None or not is_name(value):
            return self._joined(parameter, value)
        option = argument(parameter, _FLAGS.get(parameter))
        cells = cells_named(value, samples, option, parameter)
        source = f" in {os.fspath(value)}" if os.path.isfile(value) else ""
        return convert(PerRow(cells, samples, option + source))

    def subfolders(self) -> list[str] | None:
        """Each file's subfolder, which is its group by default. None if they share one."""
        folders: list[str] = []
        if self.samples and self.samples.kind.suffixes:
            with suppress(KeyError):
                folders = list(self.samples.cells("folder"))
        return folders if len(set(folders)) > 1 else None

    @property
    def stream(self) -> Numbers | None:
        """The samples, if they are numbers that are still in their files."""
        samples, weights = self.samples, self.arguments.get("weights")
        if not isinstance(samples, Numbers) or samples.is_held:
            return None
        return samples if weights is None or is_name(weights) else None

    def batches(self) -> Iterator[Batch]:
        """The samples with their weights. Those that cannot stream are one batch."""
        numbers, weights = self.stream, self.arguments.get("weights")
        if numbers is None:
            yield Batch(self.values, self.weights, 0)
        elif weights is None or numbers.options.weights:
            yield from numbers.batches()
        else:
            weights = self.weights
            for values, _, first_row in numbers.batches():
                yield Batch(values, weights[first_row : first_row + values.shape[0]], first_row)

    def encoder(self) -> Callable[[list[str]], Array] | None:
        """What embeds further texts as the samples were, if they were embedded here."""
        if not (self.view and self.view.model and self.view.kind.is_string):
            return None
        kind, arguments = self.view.kind, dict(self.view.model)
        model = arguments.pop("model")
        name, function = (None, model) if callable(model) else (model, None)
        loaded = cache(partial(encoder_for, kind, ModelChoice(name, **arguments), function, ()))
        return lambda texts: loaded().encode(texts)

    def texts(self) -> Any:
        """A table's texts, even where they have been embedded."""
        if self.samples is None:
            return self._given
        every = range(len(self.samples.rows))
        kind, texts = originals(self.samples, every)
        if not (kind and kind.is_string):
            raise InputError(
                f"{self.samples.name} holds {self.samples.kind}, and no texts. "
                + message("Name their column with {--column}.")
            )
        return [texts[sample] for sample in every]

    def _joined(self, parameter: str, value: Any) -> Any:
        """Values in memory. Those of a Dataset or of pandas may have keys."""
        if not (isinstance(value, Dataset) or hasattr(value, "iloc")):
            return value
        other = view_of(value).samples() if isinstance(value, Dataset) else value
        return by_index(other, parameter, self._given, self.samples)

    def _chosen_items(self, dataset: Dataset) -> ChosenItems:
        assert self.view is not None
        groups = self.arguments.get("groups")
        other = bind(dataset, self.given_kernel, aside=self.view.options.beside, groups=groups)
        assert self.samples is not None
        assert other.samples is not None
        labels = None
        if is_name(groups):
            with suppress(InputError):  # the items need not have groups
                labels = other.groups
        values = _comparable([self.samples, other.samples])[1]
        forms = _form(self.samples), _form(other.samples)
        if forms[0] != forms[1]:
            raise InputError(
                argument("chosen") + f" holds {forms[1]}, and the input {forms[0]}. "
                "Pass items like the input's, or a 0 or 1 for each of its rows."
            )
        return ChosenItems(values, labels, other.samples.where)


@contextmanager
def together(
    sets: dict[str, Bound], *, streams: bool = False, keeps_gaps: bool = False
) -> Iterator[tuple[list[Any], Any]]:
    """Several sets, by their names: their values with the columns in one order, and one kernel.

    A caller that ``streams`` gets a table's strings as a sequence that need not be in memory.
    One that ``keeps_gaps`` gets NaN where a table lacks a number.
    """
    calls = list(sets.values())
    tables = [call for call in calls if call.samples is not None]
    parts = [call.samples for call in tables if call.samples is not None]
    ordered = iter(_comparable(parts, streams=streams, keeps_gaps=keeps_gaps))
    values = [call.values if call.samples is None else next(ordered) for call in calls]
    _check_column_order(sets)
    try:
        yield values, (tables or calls)[0].kernel
    except RowError as error:
        raise _restated(error, calls) from None


def is_name(value: Any) -> bool:
    """Whether a per-row argument names a column or a file, rather than holding the values."""
    return isinstance(value, str | os.PathLike)


def check_comparable(kernel: Kernel, compared_as: Kind, kind: Kind) -> None:
    """Refuse a kernel of the wrong kind. ``kind`` is that of the samples before any embedding."""
    if kernel.compares(compared_as):
        return
    held = "embeddings" if compared_as != kind and kind.is_string else kind
    fix: str = "Choose another kernel."
    if compared_as == TEXT:
        fix = Message("Call embed() first", "Add --embed MODEL") + message(", or drop {--kernel}.")
    raise InputError(f"the {kernel.name} kernel does not compare {held}. " + fix)


def notes_on_several(sets: Sequence[Any], kernel: KernelLike) -> list[str]:
    """The notes of the Datasets among these sets. A note that all of them have is given once."""
    views = [bind(part, kernel).view for part in sets if isinstance(part, Dataset)]
    notes = [(view.files.name, view.account().notes) for view in views if view]
    if not notes:
        return []
    shared = [note for note in notes[0][1] if all(note in others for _, others in notes)]
    return shared + [
        note if note.startswith(name) else f"{name}: " + note
        for name, own in notes
        for note in own
        if note not in shared
    ]


def _is_table(samples: Any, kernel: KernelLike) -> bool:
    """Whether these are a bare data frame that is to be read as ``dv.read`` would read it.

    One column of texts is a list, and numbered columns of numbers are an array, which saves time.
    A matrix of similarities, or the rows for a user's own kernel, are taken as they are.
    """
    if not hasattr(type(samples), "columns") or not hasattr(samples, "__len__"):
        return False
    chosen = resolve(kernel)
    if chosen.sample_kind is None or chosen.takes_matrix or holds_text(samples):
        return False
    if hasattr(getattr(samples, "sparse", None), "density"):  # which Arrow cannot hold
        return False
    are_numbers = hasattr(samples, "iloc") and all(dtype.kind in "iuf" for dtype in samples.dtypes)
    return not (are_numbers and kind_of_columns(list(map(str, samples.columns))) == NUMBERS)


def options_for(
    options: Options, kernel: KernelLike, per_row: dict[str, Any], aside: Sequence[str]
) -> Options:
    """With what a call's arguments say about which columns are the samples."""
    names = {key: name for key, name in per_row.items() if isinstance(name, str)}
    columns = [name for name in (*names.values(), *aside) if not os.path.isfile(name)]
    chosen, weights = resolve(kernel), names.get("weights")
    kind = chosen.sample_kind if chosen.sample_kind and chosen.sample_kind.has_items else None
    return replace(
        options,
        beside=tuple(sorted({*options.beside, *columns})),
        weights=weights if weights in columns else None,
        preferred=None if options.kind else kind or options.preferred,
        labeled=options.labeled or chosen.takes_matrix,
    )


def _with_every_text(view: View) -> View:
    wider, choice = replace(view.options, every_text=True), view.contents.choice
    with suppress(AmbiguousInput):
        is_open = view.kind == TEXT and not (view.embedded or view.options.embeddings)
        if not is_open or choice(wider) == choice(view.options):
            return view
    return replace(view, options=wider)


def _restated(error: RowError, calls: Sequence[Bound]) -> InputError:
    which = getattr(error, "dataset", 0 if len(calls) == 1 else None)
    samples = None if which is None else calls[which].samples
    if samples is None:
        return InputError(error.message)
    return InputError(samples.where(error.row) + " " + error.problem)


def _comparable(
    parts: Sequence[Samples], *, streams: bool = False, keeps_gaps: bool = False
) -> list[Any]:
    """The values of each, with named columns put in the order of the first's."""
    for part in parts[1:]:
        if _sort(part) != _sort(parts[0]) and not _may_be_alike(parts[0], part):
            raise InputError(
                f"{parts[0].name} holds {_sort(parts[0])}, and {part.name} holds {_sort(part)}. "
                "Compare data of one kind."
            )
    check_one_model([(part.name, part.embedding) for part in parts if part.embedding])
    return [
        part.strings if streams and part.are_strings else _in_order_of(parts[0], part, keeps_gaps)
        for part in parts
    ]


def _in_order_of(first: Samples, part: Samples, keeps_gaps: bool) -> Any:
    values = part.values_with_gaps if keeps_gaps else part.values
    if not (first.use.named and part.use.named) or first.use.used == part.use.used:
        return values
    with _checks.about(part.name):
        positions = first.use.positions_in(part.use, first.name)
    return values[:, positions]


def _check_column_order(sets: dict[str, Bound]) -> None:
    """Other data frames are read by position, so their columns must stand in the same order."""
    tables = [call.samples for call in sets.values() if call.samples is not None]
    named = [(part.name, part.use.used) for part in tables[:1] if part.use.named]
    for name, call in sets.items():
        # An Arrow table's ``columns`` are its values.
        columns = getattr(call.data, "column_names", getattr(call.data, "columns", ()))
        named += [(name, list(columns))] if len(columns) else []
    for name, columns in named[1:]:
        first, wanted = named[0]
        if columns != wanted and set(columns) == set(wanted):
            raise InputError(f"{name} has the columns of {first} in another order. Reorder them.")


def _sort(samples: Samples) -> str:
    is_embedded_text = samples.kind.is_string and not samples.compared_as.is_string
    return f"embedded {samples.kind}" if is_embedded_text else samples.kind.name


def _may_be_alike(first: Samples, second: Samples) -> bool:
    """Whether one holds new embeddings, and the other plain numbers that may be embeddings too."""
    both_are_rows = not (first.compared_as.has_items or second.compared_as.has_items)
    has_pixels = first.are_pixels or second.are_pixels
    return both_are_rows and not has_pixels and not (first.kind.has_items and second.kind.has_items)


def _form(samples: Samples) -> str:
    if samples.compared_as.has_items:
        return samples.compared_as.name
    return f"rows of {math.prod(samples.values.shape[1:]):,} numbers"
