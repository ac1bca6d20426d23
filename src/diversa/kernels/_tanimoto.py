"""The Tanimoto kernel, for fingerprints and molecules."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import (
    Array,
    Precision,
    Rows,
    cast,
    densify,
    has_device,
    is_sparse,
    scalar,
    squared_lengths,
    take,
)
from diversa._core._errors import RowError
from diversa.kernels._base import Kernel, register
from diversa.kernels._cosine import Cosine, Directions
from diversa.kernels._similarity import Block, Similarity, Vicinity
from diversa.kinds import _molecules
from diversa.kinds.text import _tokens


@register
@dataclass(frozen=True)
class Tanimoto(Kernel):
    """``a.b / (a.a + b.b - a.b)``: for bits, the share of those in either that are in both.

    The samples are fingerprints, as rows or RDKit's vectors. SMILES strings and RDKit molecules
    become Morgan fingerprints of radius 2 and 2,048 bits. Empty fingerprints are alike. RDKit's
    count vectors get RDKit's own similarity, ``sum(min(a, b)) / sum(max(a, b))``.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([[1, 1, 0], [0, 1, 1]], kernel="tanimoto", q=2), 6)
    1.8
    """

    name: ClassVar[str] = "tanimoto"
    sample_kind = _molecules.MOLECULES
    # One changed atom costs far more similarity than a little noise does.
    duplicate_threshold = 0.9

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        if _tokens.holds_text(samples) or _molecules.MOLECULES.recognizes(samples):
            samples = _fingerprints(
                np.asarray(samples).ravel() if hasattr(samples, "columns") else samples
            )
        return _Overlaps(self, _checks.rows(samples), weights)


def _fingerprints(items: Any) -> Any:
    if _molecules.is_sparse_vector(next(iter(items), None)):
        return _tallies(list(items))
    rows = []
    for row, item in enumerate(items):
        try:
            rows.append(_molecules.fingerprint(item))
        except ValueError as error:
            raise RowError(row, f"{error}. Correct it, or remove it.") from None
        _progress.report("Making fingerprints", row, len(items))
    return rows


def _tallies(vectors: list[Any]) -> Array:
    """Sparse bits, c of them for a count of c. Two rows then share min(a, b) at each place."""
    from scipy.sparse import csr_array

    def length(vector: Any) -> int:
        return int(vector.GetLength() if hasattr(vector, "GetLength") else vector.GetNumBits())

    numbers: dict[tuple[int, int], int] = {}
    columns, ends = [], [0]
    for row, vector in enumerate(vectors):
        if type(vector) is not type(vectors[0]) or length(vector) != length(vectors[0]):
            raise RowError(row, "is no fingerprint of the first one's type and length. Remake it.")
        for place, count in _molecules.counts_of(vector).items():
            # As RDKit does, where the fingerprint of a reaction has negative counts.
            columns += [numbers.setdefault((place, i), len(numbers)) for i in range(abs(count))]
        ends.append(len(columns))
        _progress.report("Reading fingerprints", row, len(vectors))
    shape = len(vectors), max(len(numbers), 1)
    return csr_array((np.ones(len(columns), np.float32), columns, ends), shape).sorted_indices()


class _Overlaps(Similarity):
    def __init__(self, kernel: Kernel, data: Array, weights: Any) -> None:
        super().__init__(kernel, data, weights)
        _checks.finite_rows(data)
        xp, tops = self.xp, []
        self._bits = not has_device(data) and self.width < 2**22
        for part in self.parts():
            x = self.flat(part)
            values = np.append(x.data, 0) if is_sparse(x) else x
            self._bits = self._bits and bool(((values == 0) | (values == 1)).all())
            tops.append(xp.asarray(1.0) if self._bits else xp.max(abs(cast(values, "float64"))))
        self._largest = scalar(xp.max(xp.stack(tops)))

    def vicinity(self, similarity: float) -> Vicinity:
        # Since a.a + b.b >= 2 |a| |b|, a Tanimoto of t needs a cosine of at least 2t / (1 + t).
        directions = Directions(Cosine(zero="together"), self.data, None)
        return directions.vicinity(2 * similarity / (1 + similarity))

    def blocks(self, precision: Precision) -> Block:
        # Counts of bits are exact in float32. Other values are scaled, to keep squares in range.
        self.require_copies(1 if self._bits else 2, "float32" if self._bits else "float64")
        x = cast(self.flat(), "float32") if self._bits else cast(self.flat(), "float64")
        x = x if self._bits else x / (self._largest or 1)
        sizes = cast(squared_lengths(x), precision)
        empty, any_empty = cast(sizes == 0, precision), bool(self.xp.any(sizes == 0))

        def block(rows: Rows, columns: Rows) -> Array:
            both = cast(densify(take(x, rows) @ take(x, columns).T), precision)
            either = take(sizes, rows)[:, None] + take(sizes, columns)[None, :] - both
            if any_empty:
                neither = take(empty, rows)[:, None] * take(empty, columns)[None, :]
                return (both + neither) / (either + neither)
            return both / either

        return block
