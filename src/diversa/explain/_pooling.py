"""Samples as the explanations take them: checked, on the host, and several under one kernel."""

from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, Joined, concatenated, has_device, to_numpy
from diversa._core._errors import InputError, RowError
from diversa._core._labels import group_rows, warn_of_spelling_variants
from diversa.kernels._resolve import KernelLike, resolve, similarity_of
from diversa.kernels._samples import moved_to_host
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, solve

# Two sets of more bytes than this are searched where they lie, since a copy would double them.
_MOST_COPIED = 2**26


class DatasetRowError(RowError):
    """A bad row in one of several datasets. ``dataset`` is that one's position among them."""

    def __init__(self, dataset: int, name: str, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.dataset, self.name = dataset, name

    @property
    def message(self) -> str:
        return f"{self.name}: " + super().message


def similarity_on_host(kernel: KernelLike, samples: Any, weights: Any = None) -> Similarity:
    """Every row is checked here, so that an error counts rows as the user does."""
    weights = to_numpy(weights) if has_device(weights) else weights
    samples = samples if callable(kernel) else moved_to_host(samples)
    similarity = similarity_of(kernel, samples, weights).on_host()
    if similarity.from_user:  # only a solver finds negative eigenvalues
        solve(similarity, Request.auto(1, rtol=0.1), None)
    similarity.check_rows()
    return similarity


def members_of(labels: Any, n: int, name: str = "labels") -> dict[Any, Array]:
    """The rows of each label, for n samples. ``name`` is the parameter that gave the labels."""
    members = group_rows(labels, name)
    count = sum(map(len, members.values()))
    if count != n:
        raise InputError(
            name + f" has {count:,} entries, but there are {n:,} samples. "
            "Pass one label per sample."
        )
    warn_of_spelling_variants(members)
    return members


def similarity_with_other(
    kernel: KernelLike, samples: Any, other: Any, name: str
) -> tuple[Similarity, int]:
    """The similarity of the samples followed by the other set, and how many the samples are."""
    if resolve(kernel).takes_matrix:
        raise InputError(
            "a precomputed matrix does not compare its samples with others. Drop "
            + name
            + ", or pass the samples themselves."
        )
    joint = JointSamples([("samples", samples), (name, other)], kernel)
    every = [np.arange(n) for n in joint.sizes]
    return joint.joined_similarity(every, in_place=True), joint.sizes[0]


class JointSamples:
    """Datasets joined into one similarity, ``whole``.

    ``sizes`` are those of the datasets as given, and ``rows`` their places in ``whole``.
    """

    def __init__(self, datasets: list[tuple[str, Any]], kernel: KernelLike) -> None:
        self._names, self._kernel = [name for name, _ in datasets], kernel
        self._parts = [self._checked(name, samples) for name, samples in datasets]
        self.sizes = [len(x) if isinstance(x, list) else int(x.shape[0]) for x in self._parts]
        self.whole: Similarity | None = None
        self.rows: list[Array] = []

    def similarities(self, limits: list[int], rng: "np.random.Generator") -> list[Similarity]:
        """Each dataset's similarity. One with more samples than its limit is cut at random."""
        if resolve(self._kernel).takes_matrix:
            return [similarity_on_host(self._kernel, matrix) for matrix in self._parts]
        counts = zip(self.sizes, limits, strict=True)
        drawn = [np.sort(rng.choice(n, min(n, most), replace=False)) for n, most in counts]
        whole = self.joined_similarity(drawn)
        return [whole.subset(rows) for rows in self.rows]

    def joined_similarity(self, drawn: list[Array], *, in_place: bool = False) -> Similarity:
        """Join the ``drawn`` rows of each dataset, which must be in ascending order.

        ``in_place`` spares two large arrays a copy. Only searches for neighbours can use that.
        """
        starts = np.cumsum([0, *map(len, drawn)])
        try:
            self.whole = similarity_on_host(self._kernel, self._joined(drawn, in_place))
        except RowError as error:
            i = int(np.searchsorted(starts, error.row, side="right")) - 1
            row = int(drawn[i][error.row - starts[i]])
            raise DatasetRowError(i, self._names[i], row, error.problem) from None
        self.rows = list(map(np.arange, starts[:-1], starts[1:]))
        return self.whole

    def _checked(self, name: str, samples: Any) -> Any:
        with _checks.about(str(name)):
            return resolve(self._kernel).joinable(samples)

    def _joined(self, drawn: list[Array], in_place: bool) -> Any:
        shapes = [_shape(part) for part in self._parts]
        kernel = resolve(self._kernel)
        takes_anything = kernel.sample_kind is None
        for name, shape in zip(self._names, shapes, strict=True):
            if shape != shapes[0] and not takes_anything:
                raise InputError(
                    f"{self._names[0]} holds {shapes[0]}, and {name} holds {shape}. One kernel "
                    "must compare them all: give them the same features."
                )
        parts = zip(self._parts, drawn, strict=True)
        if isinstance(self._parts[0], list):
            return [part[row] for part, rows in parts for row in rows]
        arrays = [x if len(rows) == x.shape[0] else x[rows] for x, rows in parts]
        arrays = [x if x.ndim == 2 else x.reshape(len(x), -1) for x in arrays]
        in_place = in_place and not callable(kernel)  # a user's kernel is given arrays
        are_dense = all(isinstance(x, np.ndarray) for x in arrays)
        if in_place and are_dense and sum(x.nbytes for x in arrays) > _MOST_COPIED:
            return Joined(*arrays)
        return concatenated(arrays)


def _shape(part: Any) -> str:
    if isinstance(part, list):
        return "text" if isinstance(part[0], str) else "objects"
    return f"rows of {int(np.prod(part.shape[1:])):,} numbers"
