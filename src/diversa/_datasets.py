"""How a function on samples comes to take a ``Dataset``: decorate it with ``accepts_datasets``.

The decorator goes by the names of the parameters, so a new function needs nothing more, and a new
kind of argument needs one line in a table here.
"""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from diversa._errors import InputError, RowError
from diversa._messages import Message, argument, message
from diversa.data._names import warn_of_keys
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._settings import Purpose
from diversa.embed._provenance import check_one_model
from diversa.kernels._base import Kernel
from diversa.kernels._registry import default_for, with_options
from diversa.kernels._resolve import KernelLike, resolve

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

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not any(map(_holds_dataset, (*args, *kwargs.values()))):
            warn_of_keys(args[0] if args else None)
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        call = _Call(bound.arguments, first, takes_kernel="kernel" in signature.parameters)
        with call.locating():
            return function(*bound.args, **bound.kwargs)

    return wrapper


class Prepared(NamedTuple):
    """A dataset as one call sees it."""

    dataset: Dataset
    contents: Contents

    def kernel(self, given: KernelLike) -> Kernel:
        """The default for the samples' kind, or the given one if it can compare them."""
        kind = self.contents.compared_as
        kernel = default_for(kind) if given is None else resolve(given)
        check_comparable(kernel, kind, self.contents.kind)
        if self.contents.are_pixels and not isinstance(given, Kernel):
            return with_options(kernel, {}, {"zero": "together"})  # zeros are a black image
        return kernel

    def column(self, parameter: str, name: "str | os.PathLike[str]") -> "PerRow":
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
        """Unasked, those of a folder of images are its groups."""
        folders: list[str] = []
        if self.contents.kind == "images":
            with suppress(KeyError):
                folders = list(self.contents.cells("folder"))
        return folders if len(set(folders)) > 1 else None

    def chosen(self, value: Any, groups: Any) -> Any:
        """A flag for each row, or else the items of another dataset."""
        if is_name(value):
            try:
                return self.per_row("chosen", value)
            except InputError:
                has_items = not (self.dataset._reader.settings.embeddings or self._is_matrix)
                if not (has_items and os.path.exists(value)):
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

    @property
    def _is_matrix(self) -> bool:
        return self.dataset._purpose.is_matrix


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
    dataset = meant_for(dataset, kernel, **per_row)
    return Prepared(dataset, dataset._given_to_call())


def meant_for(dataset: Dataset, kernel: KernelLike = None, **per_row: Any) -> Dataset:
    """The dataset, with what a call's arguments say about which columns are the samples."""
    names = {key: os.fspath(value) for key, value in per_row.items() if is_name(value)}
    columns = frozenset(name for name in names.values() if not os.path.exists(name))
    chosen = resolve(kernel)
    kind = None if chosen._kind == "numbers" else chosen._kind
    return dataset._for(Purpose(columns, names.get("weights"), kind, chosen._takes_matrix))


def stream_of(dataset: Dataset, kernel: Kernel, weights: Any) -> Stream:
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
    return isinstance(value, str | os.PathLike)


def check_comparable(kernel: Kernel, compared_as: str, kind: str) -> None:
    """``kind`` is what the samples were before any embedding."""
    if kernel._compares(compared_as):
        return
    held = "embeddings" if compared_as != kind and kind == "text" else kind
    fix: str = "Choose another kernel."
    if compared_as == "text":
        fix = Message("Call embed() first", "Add --embed MODEL") + message(", or drop {--kernel}.")
    raise InputError(f"the {kernel.name} kernel does not compare {held}. " + fix)


def comparable_values(parts: Sequence[Contents]) -> list[Any]:
    """Each one's samples, with named columns in the first's order. All must be of one sort."""
    first = parts[0]
    for part in parts[1:]:
        if _sort(part) != _sort(first) and not _may_be_alike(first, part):
            raise InputError(
                f"{first.files.name} holds {_sort(first)}, and {part.files.name} holds "
                f"{_sort(part)}. Compare data of one kind."
            )
    check_one_model([(part.files.name, part.embedding) for part in parts if part.embedding])
    return [_in_order_of(first, part) for part in parts]


def notes_on_several(sets: Sequence[Any], kernel: KernelLike) -> list[str]:
    """Those of the Datasets among them. What holds for all is said once."""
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
    if contents.compared_as != "numbers":
        return contents.compared_as
    return f"rows of {math.prod(contents.values.shape[1:]):,} numbers"


def _may_be_alike(first: Contents, second: Contents) -> bool:
    """Embeddings that were just made, and a file of numbers that may hold such embeddings."""
    both_are_rows = first.compared_as == second.compared_as == "numbers"
    has_pixels = first.are_pixels or second.are_pixels
    return both_are_rows and not has_pixels and "numbers" in (first.kind, second.kind)


def _sort(contents: Contents) -> str:
    is_embedded_text = contents.kind == "text" and contents.compared_as == "numbers"
    return "embedded text" if is_embedded_text else contents.kind


def _in_order_of(first: Contents, part: Contents) -> Any:
    values = part.values
    if part is first or first.kind != "numbers" or part.kind != "numbers":
        return values
    wanted, reading = first.readings[0], part.readings[0]
    if not (wanted.named and reading.named) or wanted.used == reading.used:
        return values
    return values[:, wanted.positions_in(reading, f"{reading.name}: ")]


def _holds_dataset(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(isinstance(part, Dataset) for part in value.values())
    return isinstance(value, Dataset)


class _Call:
    """It replaces the datasets among ``arguments``, and the names of their columns, in place."""

    def __init__(self, arguments: dict[str, Any], first: str, *, takes_kernel: bool) -> None:
        self._arguments = arguments
        for name in _PER_ROW.keys() & arguments.keys() - {"chosen"}:
            if isinstance(arguments[name], Dataset):
                arguments[name] = _as_column(arguments[name].samples)
        self._per_row = {
            name: value for name, value in arguments.items() if name in _PER_ROW and name != first
        }
        #: For each set of samples in turn, its contents if it is a Dataset.
        self._parts: list[Prepared | None] = []
        #: Where those stand: a dict, and the key in it.
        self._slots: list[tuple[dict[Any, Any], Any]] = []
        if isinstance(arguments[first], Mapping):
            self._add_named(first)
        else:
            arguments.update(self._add(arguments, first, self._per_row))
        for name in _OTHER_SAMPLES:
            if arguments.get(name) is not None:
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

    def _add_named(self, first: str) -> None:
        sets = self._arguments[first] = dict(self._arguments[first])
        columns: dict[str, dict[Any, Any]] = {}
        for key in sets:
            given = {
                name: value.get(key) if isinstance(value, Mapping) else value
                for name, value in self._per_row.items()
            }
            for name, values in self._add(sets, key, given).items():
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
        """The values of the columns that ``per_row`` names."""
        if not isinstance(holder[key], Dataset):
            self._parts.append(None)
            return {}
        names = {name: value for name, value in per_row.items() if is_name(value)}
        # Another set need not have the column, but it is no sample there either.
        meant = names if reads_columns else {f"no {name}": value for name, value in names.items()}
        part = prepared(holder[key], self._arguments.get("kernel"), **meant)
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
    """Even of an embedded dataset."""
    from diversa.data.dataset._originals import originals

    kind, texts = originals(contents, range(len(contents.rows)))
    if kind != "text":
        raise InputError(
            f"{contents.files.name} holds {contents.kind}, and no texts. "
            + message("Name their column with {--column}.")
        )
    return [texts[sample] for sample in range(len(contents.rows))]
