"""How a function on samples comes to take a ``Dataset``: decorate it with ``accepts_datasets``.

The decorator goes by the names of the parameters, so a new function needs nothing more, and a new
kind of argument needs one line in a table here.
"""

import functools
import inspect
import math
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from diversa._comparable import check_column_order, comparable_values
from diversa._core import _checks
from diversa._core._errors import InputError, Message, RowError, argument, as_input_errors, message
from diversa._core._labels import check_alignment
from diversa.data._reading import AmbiguousInput
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._settings import Purpose
from diversa.kernels._base import NAMED, Kernel, with_options
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS, kind_of_columns
from diversa.kinds.text._kind import TEXT
from diversa.kinds.text._tokens import holds_text

if TYPE_CHECKING:
    from diversa.data.dataset._per_row import PerRow

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: Besides the first, the parameters that take samples. They are compared with the first's.
_OTHER_SAMPLES = ("against", "reference", "fake")
#: The parameters with a value per row: how ``PerRow`` reads each, and the commands' flag for it.
_PER_ROW = {
    "weights": ("amounts", "--weights"),
    "quality": ("amounts", "--quality"),
    "labels": ("labels", "--by"),
    "groups": ("labels", "--by"),
    "conditions": ("conditions", "--condition"),
    "chosen": ("flags", "--chosen"),
}


def accepts_datasets(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Hand the function plain samples, the values of named columns, and the default kernel.

    Its first parameter after any ``self`` takes samples, or a dict of them by name. With a dict, a
    per-row argument is one column's name for all, or a dict with the same keys.
    """
    signature = inspect.signature(function)
    first = next(name for name in signature.parameters if name != "self")
    takes_kernel = "kernel" in signature.parameters

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        given: dict[str, Any] = dict(zip(signature.parameters, args, strict=False)) | kwargs
        with as_input_errors():
            sets = _sets_of_samples(given, first)
            if first != "texts" and any(
                is_table(samples, given.get("kernel")) for _, samples in sets
            ):
                bound = signature.bind(*args, **kwargs)
                bound.arguments.update(with_tables_read(given, first))
                return wrapper(*bound.args, **bound.kwargs)
            if not any(map(_holds_dataset, given.values())):
                check_column_order(sets)
                return function(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            call = _Call(bound.arguments, first, takes_kernel=takes_kernel)
            call.check_column_order(sets)
            with call.locating():
                return function(*bound.args, **bound.kwargs)

    return wrapper


def is_table(samples: Any, kernel: KernelLike) -> bool:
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


def with_tables_read(
    arguments: dict[str, Any], first: str = "samples", *, every_text: bool = False
) -> dict[str, Any]:
    """The sets of samples among a call's arguments, with Datasets in place of bare data frames.

    ``every_text`` is as in ``with_every_text``.
    """
    from diversa.data.dataset._read import read

    kernel = arguments.get("kernel")
    per_row = {name: value for name, value in arguments.items() if name in _PER_ROW}

    def opened(samples: Any, *, has_per_row: bool = True) -> Any:
        if isinstance(samples, Mapping):
            return {name: named(name, part) for name, part in samples.items()}
        if every_text and is_dataset(samples):
            return with_every_text(meant_for(samples, kernel, **per_row))
        if not is_table(samples, kernel):
            return samples
        for name, values in per_row.items() if has_per_row else ():
            check_alignment(samples, values, name)
        dataset = opened(read(samples))
        contents = meant_for(dataset, kernel, **per_row)._contents()
        if len(contents.rows) != len(samples):  # a result's rows would not be the frame's
            row = min(set(range(len(samples))) - set(contents.rows))
            raise RowError(row, "is empty. Remove it, or pass dv.read(frame), which skips it.")
        return dataset

    def named(name: Any, samples: Any) -> Any:
        with _checks.about(str(name)):
            return opened(samples)

    others = (name for name in _OTHER_SAMPLES if name in arguments)
    read_others = {name: opened(arguments[name], has_per_row=False) for name in others}
    return read_others | {first: opened(arguments[first])}


def with_every_text(dataset: Dataset) -> Dataset:
    """Where several columns of text could each be the samples, take them all as fields."""
    try:
        _ = dataset.kind
    except AmbiguousInput:
        return dataset._for(Purpose(every_text=True))
    return dataset


def reference_name(names: Container[Any]) -> str:
    """What a comparison calls its reference, beside datasets of these names."""
    return "the reference" if "reference" in names else "reference"


class Prepared(NamedTuple):
    """A dataset as one call sees it."""

    dataset: Dataset
    contents: Contents

    def kernel(self, given: KernelLike) -> Kernel:
        """The given kernel if it can compare the samples, or with none the default for them."""
        kernel = NAMED[self.contents.default_kernel] if given is None else resolve(given)
        check_comparable(kernel, self.contents.compared_as, self.contents.kind)
        if self.contents.are_pixels and not isinstance(given, Kernel):
            return with_options(kernel, {}, {"zero": "together"})  # zeros are a black image
        return kernel

    def column(self, parameter: str, name: "str | os.PathLike[str]") -> "PerRow":
        """The column, or the file with a value per row, that this parameter names."""
        from diversa.data.dataset._per_row import PerRow

        return PerRow(self.contents, os.fspath(name), argument(parameter, _PER_ROW[parameter][1]))

    def per_row(self, parameter: str, value: Any) -> Any:
        """The values of the column or the file that is named. Other values pass as they are."""
        from diversa.data.dataset._numbers import Numbers

        if not is_name(value):
            return value
        if parameter == "weights" and isinstance(self.contents, Numbers):
            return self.contents.held()[1]  # they were read in the same pass as the samples
        return getattr(self.column(parameter, value), _PER_ROW[parameter][0])()

    def subfolders(self) -> list[str] | None:
        """Each file's subfolder, which is its group by default. None if they share one."""
        folders: list[str] = []
        if self.contents.kind.suffixes:
            with suppress(KeyError):
                folders = list(self.contents.cells("folder"))
        return folders if len(set(folders)) > 1 else None

    def chosen(self, value: Any, groups: Any) -> Any:
        """What ``select`` has chosen already: a flag per row, or another dataset's items."""
        if is_name(value):
            try:
                return self.per_row("chosen", value)
            except InputError:
                # A file that holds no flags may hold items, if the input's are at hand too.
                has_embeddings = self.dataset._reader.settings.embeddings
                if has_embeddings or self.dataset._purpose.is_matrix or not os.path.exists(value):
                    raise
            value = self.dataset._alike(os.fspath(value))
        other = prepared(value._for(replace(self.dataset._purpose, weights=None)))
        labels = None
        if is_name(groups):
            with suppress(InputError):  # the items need not have groups
                labels = other.per_row("groups", groups)
        values = comparable_values([self.contents, other.contents])[1]
        forms = _form(self.contents), _form(other.contents)
        if forms[0] != forms[1]:
            raise InputError(
                argument("chosen") + f" holds {forms[1]}, and the input {forms[0]}. "
                "Pass items like the input's, or a 0 or 1 for each of its rows."
            )
        return ChosenItems(values, labels, other.contents.where)


class Stream(NamedTuple):
    """A dataset's rows of numbers, for a sum that outlives the call."""

    #: The number of a batch's first row, its rows, and their weights.
    batches: Iterator[tuple[int, Any, Any]]
    contents: Contents

    @property
    def columns(self) -> list[str] | None:
        reading = self.contents.readings[0]
        return reading.used if reading.named else None


class ChosenItems(NamedTuple):
    """Samples of another dataset, which a selection has already."""

    values: Any
    labels: list[Any] | None
    where: Callable[[int], str]


def prepared(dataset: Dataset, kernel: KernelLike = None, **per_row: Any) -> Prepared:
    """Read the dataset for a call with this kernel and these per-row arguments."""
    dataset = meant_for(dataset, kernel, **per_row)
    return Prepared(dataset, dataset._given_to_call())


def meant_for(dataset: Dataset, kernel: KernelLike = None, **per_row: Any) -> Dataset:
    """The dataset, with what a call's arguments say about which columns are the samples."""
    names = {key: os.fspath(value) for key, value in per_row.items() if is_name(value)}
    columns = frozenset(name for name in names.values() if not os.path.exists(name))
    chosen = resolve(kernel)
    kind = chosen.sample_kind if chosen.sample_kind and chosen.sample_kind.has_items else None
    return dataset._for(Purpose(columns, names.get("weights"), kind, chosen.takes_matrix))


def stream_of(dataset: Dataset, kernel: Kernel, weights: Any) -> Stream:
    """The dataset in batches. Samples that cannot stream are one batch."""
    from diversa.data.dataset._numbers import Numbers

    data = prepared(dataset, kernel, weights=weights)
    data.kernel(kernel)
    contents = data.contents
    if isinstance(contents, Numbers) and (weights is None or is_name(weights)):
        batches = ((part.first_row, part.values, part.weights) for part in contents.batches())
        return Stream(batches, contents)
    return Stream(iter([(0, contents.values, data.per_row("weights", weights))]), contents)


def is_dataset(value: Any) -> bool:
    return isinstance(value, Dataset)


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
    datasets = [meant_for(part, kernel) for part in sets if isinstance(part, Dataset)]
    notes = [dataset.notes for dataset in datasets]
    if not notes:
        return []
    shared = [note for note in notes[0] if all(note in others for others in notes)]
    particular = []
    for dataset, dataset_notes in zip(datasets, notes, strict=True):
        name = dataset._reader.files.name
        for note in dataset_notes:
            if note not in shared:
                particular.append(note if note.startswith(name) else f"{name}: " + note)
    return shared + particular


def _form(contents: Contents) -> str:
    if contents.compared_as.has_items:
        return contents.compared_as.name
    return f"rows of {math.prod(contents.values.shape[1:]):,} numbers"


def _sets_of_samples(arguments: dict[str, Any], first: str) -> list[tuple[str, Any]]:
    """Every set of samples among a call's arguments, with a name for messages."""
    samples = arguments.get(first)
    by_name = samples if isinstance(samples, Mapping) else {first: samples}
    others = [(name, arguments[name]) for name in _OTHER_SAMPLES if name in arguments]
    return [(str(name), part) for name, part in by_name.items()] + others


def _holds_dataset(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(isinstance(part, Dataset) for part in value.values())
    return isinstance(value, Dataset)


class _Call:
    """A call with Datasets. In ``arguments``, it replaces them and column names by the values."""

    def __init__(self, arguments: dict[str, Any], first: str, *, takes_kernel: bool) -> None:
        self._arguments = arguments
        for name in _PER_ROW.keys() & arguments.keys() - {"chosen"}:
            if isinstance(arguments[name], Dataset):
                arguments[name] = _as_column(arguments[name].samples)
        self._per_row = {
            name: value for name, value in arguments.items() if name in _PER_ROW and name != first
        }
        #: Each set of samples in turn, or None for one that is no Dataset.
        self._parts: list[Prepared | None] = []
        #: Where each Dataset stands: a dict, and the key in it.
        self._slots: list[tuple[dict[Any, Any], Any]] = []
        others = [name for name in _OTHER_SAMPLES if arguments.get(name) is not None]
        if isinstance(arguments[first], Mapping):
            sets = arguments[first] = dict(arguments[first])
            slots = {name: (sets, name) for name in sets}
            if len(sets) == 1 and "reference" in others:  # it is then the second set to compare
                others.remove("reference")
                slots[reference_name(sets)] = (arguments, "reference")
            self._add_named(slots)
        else:
            arguments.update(self._add(arguments, first, self._per_row))
        for name in others:
            self._add(arguments, name, self._per_row, reads_columns=False)
        datasets = [part for part in self._parts if part]
        if isinstance(arguments.get("chosen"), Dataset):
            raise InputError(f"chosen is a Dataset, so {first} must be one. Open it with dv.read.")
        if not datasets:
            return
        if first == "texts":
            arguments[first] = _texts(datasets[0].contents)
            return
        values = comparable_values([part.contents for part in datasets])
        if takes_kernel:
            arguments["kernel"] = datasets[0].kernel(arguments.get("kernel"))
        for (holder, key), samples in zip(self._slots, values, strict=True):
            holder[key] = samples

    def check_column_order(self, sets: list[tuple[str, Any]]) -> None:
        """Hold the data frames among the sets to the first Dataset, as other Datasets are."""
        datasets = [(part.contents.files.name, part.contents) for part in self._parts if part]
        plain = [(name, samples) for name, samples in sets if not is_dataset(samples)]
        check_column_order(datasets[:1] + plain)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Restate an error about a row by that row's place in its file."""
        try:
            yield
        except RowError as error:
            which = getattr(error, "dataset", 0 if len(self._parts) == 1 else None)
            part = None if which is None else self._parts[which]
            if part is None:
                raise
            raise InputError(part.contents.where(error.row) + " " + error.problem) from None

    def _add_named(self, slots: dict[Any, tuple[dict[Any, Any], Any]]) -> None:
        """Add sets by name. A per-row argument that names columns becomes a dict by those names."""
        columns: dict[str, dict[Any, Any]] = {}
        for key, slot in slots.items():
            given = {
                name: value.get(key) if isinstance(value, Mapping) else value
                for name, value in self._per_row.items()
            }
            for name, values in self._add(*slot, given).items():
                columns.setdefault(name, {})[key] = values
        for name, by_key in columns.items():
            value = self._per_row[name]
            self._arguments[name] = {**value, **by_key} if isinstance(value, Mapping) else by_key

    def _add(
        self,
        holder: dict[Any, Any],
        key: Any,
        per_row: dict[str, Any],
        *,
        reads_columns: bool = True,
    ) -> dict[str, Any]:
        """Add the set at ``holder[key]``. Return the values of the columns in ``per_row``."""
        if not isinstance(holder[key], Dataset):
            self._parts.append(None)
            return {}
        names = {name: value for name, value in per_row.items() if is_name(value)}
        if not reads_columns:
            # Another set need not have these columns. Under other keys they are not read as its
            # weights, but are still kept out of its samples.
            names = {f"unread_{name}": value for name, value in names.items()}
        part = prepared(holder[key], self._arguments.get("kernel"), **names)
        self._parts.append(part)
        self._slots.append((holder, key))
        if not reads_columns:
            return {}
        values = {name: self._column(part, name, names[name]) for name in names if name != "chosen"}
        if "chosen" in names or isinstance(per_row.get("chosen"), Dataset):
            values["chosen"] = part.chosen(per_row["chosen"], per_row.get("groups"))
        return values

    def _column(self, part: Prepared, parameter: str, name: str) -> Any:
        if parameter == "quality" and self._arguments.get("tradeoff") is not None:
            return part.column(parameter, name).numbers()  # it is rescaled, so it may be negative
        return part.per_row(parameter, name)


def _as_column(values: Any) -> Any:
    return values[:, 0] if getattr(values, "shape", ())[1:] == (1,) else values


def _texts(contents: Contents) -> list[Any]:
    """A dataset's texts, even where it has been embedded."""
    from diversa.data.dataset._originals import originals

    kind, texts = originals(contents, range(len(contents.rows)))
    if not (kind and kind.is_string):
        raise InputError(
            f"{contents.files.name} holds {contents.kind}, and no texts. "
            + message("Name their column with {--column}.")
        )
    return [texts[sample] for sample in range(len(contents.rows))]
