"""The command that carries out a step on the same data, or else the call in Python."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from diversa.data._reading import name_of
from diversa.data._remote import file_name
from diversa.data._source import suffix_of
from diversa.data.dataset._dataset import Dataset
from diversa.kernels._base import Kernel
from diversa.kernels._registry import NAMED
from diversa.kernels._resolve import KernelLike

# A longer list of shards would bury the command.
_MOST_PATHS = 8
_KERNEL_OPTIONS = ("bandwidth", "n_features", "center", "zero")


class Commands:
    def __init__(self, samples: Any, kernel: KernelLike) -> None:
        self._dataset = samples if isinstance(samples, Dataset) else None
        self._kernel, self._kernel_words = kernel, _kernel_words(kernel)
        #: None where no command could read these samples, or compare them so.
        self.paths = None if self._kernel_words is None else _paths(samples)

    @property
    def is_dataset(self) -> bool:
        return self._dataset is not None

    def command(self, name: str, *words: Any, inputs: list[str] | None = None) -> str | None:
        """``inputs`` are other files of the same sort, to take the place of the dataset's."""
        if self._dataset is None or self.paths is None or self._kernel_words is None:
            return None
        given = list(map(str, words))
        options = [*_reading_words(self._dataset, given, inputs is None), *self._kernel_words]
        return shlex.join(["diversa", name, *(inputs or self.paths), *options, *given])

    def call(self, function: str, *arguments: str, samples: str | None = None) -> str:
        given = [samples or ("data" if self.is_dataset else "samples"), *arguments]
        if self._kernel is not None:
            given.append(f"kernel={repr(self._kernel) if type(self._kernel) is str else 'kernel'}")
        return f"dv.{function}({', '.join(given)})"

    def output(self, stem: str) -> str:
        """A name for rows in the input's format, which no file has yet."""
        if self._dataset is None or self._dataset._contents().file_names:
            return unused(stem, "")  # image files go to a folder
        suffix = suffix_of(file_name(self._dataset._reader.files.paths[0]))
        return unused(stem, suffix)


def unused(stem: str, suffix: str) -> str:
    name, number = stem + suffix, 1
    while os.path.lexists(name):
        number += 1
        name = f"{stem}-{number}{suffix}"
    return name


def _paths(samples: Any) -> list[str] | None:
    if not isinstance(samples, Dataset) or samples._taken:
        return None
    sources = samples._reader.files.paths
    is_by_function = samples._model is not None and callable(samples._model["model"])
    if is_by_function or any(hasattr(source, "table") for source in sources):
        return None
    if len(sources) > _MOST_PATHS or "-" in sources:
        return ["INPUT"]
    return [f"./{path}" if path.startswith("-") else str(name_of(path)) for path in sources]


def _reading_words(dataset: Dataset, given: list[str], is_same_input: bool) -> Iterator[str]:
    settings, model = dataset._reader.settings, dataset._model
    options, contents = settings.options, dataset._contents()
    # A column that the report's own options named is no sample in this command either.
    named = [name for name in sorted(dataset._purpose.columns) if name not in given]
    values = {
        "--column": options.columns,
        "--exclude": [*options.exclude, *(() if contents.kind.has_items else named)],
        "--kind": [settings.kind and settings.kind.name],
        "--role": settings.roles,
        "--encoding": [options.encoding],
        "--decimal": [options.decimal],
        "--sheet": [options.sheet],
        "--orient": [options.orient],
    }
    if contents.kind.is_string and named and not options.columns and not settings.embeddings:
        values["--column"] = contents.readings[0].used
    made_by = contents.embedding["model"] if contents.embedding else None
    if settings.embeddings and is_same_input:
        values["--embeddings"] = [settings.embeddings]
    elif (model or settings.embeddings) and not contents.kind.is_fingerprinted:
        values["--embed"] = [(model and model["model"]) or made_by or "MODEL"]
        values["--revision"] = [model and model["revision"]]
    for flag, some in values.items():
        for value in filter(None, some):
            yield from (flag, value)
    if options.header is not None:
        yield "--header" if options.header else "--no-header"
    if settings.skip_bad:
        yield "--skip-bad"


def _kernel_words(kernel: KernelLike) -> list[str] | None:
    if kernel is None or isinstance(kernel, str):
        return ["--kernel", kernel] if kernel else []
    if not isinstance(kernel, Kernel) or type(NAMED.get(kernel.name)) is not type(kernel):
        return None
    words, defaults = ["--kernel", kernel.name], vars(NAMED[kernel.name])
    for name, value in vars(kernel).items():
        if value == defaults.get(name):
            continue
        if name not in _KERNEL_OPTIONS:
            return None
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words
