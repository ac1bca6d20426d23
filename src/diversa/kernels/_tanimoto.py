"""The Tanimoto kernel, for fingerprints and molecules."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from diversa import _checks, _molecules, _ngrams, _progress
from diversa._arrays import (
    Array,
    Precision,
    cast,
    densify,
    is_sparse,
    is_tensor,
    scalar,
    slices,
    squared_lengths,
)
from diversa._errors import RowError
from diversa.kernels._base import Block, Kernel, Similarity


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """``a.b / (a.a + b.b - a.b)``: for bits, the share of those in either that are in both.

    The samples are fingerprints, as rows or RDKit bit vectors. SMILES strings and RDKit molecules
    become Morgan fingerprints of radius 2 and 2,048 bits. Empty fingerprints are alike.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([[1, 1, 0], [0, 1, 1]], kernel="tanimoto", q=2), 6)
    1.8
    """

    name: ClassVar[str] = "tanimoto"

    def _bind(self, samples: Any, weights: Any) -> Similarity:
        if _ngrams.holds_text(samples) or holds_molecules(samples):
            samples = _fingerprints(
                np.asarray(samples).ravel() if hasattr(samples, "columns") else samples
            )
        return _Overlaps(self, _checks.rows(samples), weights)


def holds_molecules(samples: Any) -> bool:
    listed = isinstance(samples, list | tuple) or str(getattr(samples, "dtype", "")) == "object"
    if not listed or getattr(samples, "ndim", 1) != 1:
        return False
    return _molecules.is_from_rdkit(next((item for item in samples if item is not None), None))


def _fingerprints(items: Any) -> list[Array]:
    rows = []
    for row, item in enumerate(items):
        try:
            rows.append(_molecules.fingerprint(item))
        except ValueError as error:
            raise RowError(row, f"{error}. Correct it, or remove it.") from None
        _progress.report("Making fingerprints", row, len(items))
    return rows


class _Overlaps(Similarity):
    def __init__(self, kernel: Kernel, data: Array, weights: Any) -> None:
        super().__init__(kernel, data, weights)
        self._bits, self._largest = not is_tensor(data) and self.width < 2**22, 0.0
        for part in slices(self.n, max(1, 2**22 // self.width)):
            _checks.finite_rows(x := self.flat(part), part.start)
            values = np.append(x.data, 0) if is_sparse(x) else x
            self._bits = self._bits and bool(((values == 0) | (values == 1)).all())
            self._largest = max(self._largest, scalar(values.max()), -scalar(values.min()))

    def storage_noise(self, size: int, largest: float) -> float:
        return 0.0  # distinct fingerprints have full rank

    def blocks(self, precision: Precision) -> Block:
        # Counts of bits are exact in float32. Other values are scaled, to keep squares in range.
        self.require_copies(1 if self._bits else 2, "float32" if self._bits else "float64")
        x = cast(self.flat(), "float32") if self._bits else cast(self.flat(), "float64")
        x = x if self._bits else x / (self._largest or 1)
        sizes = cast(squared_lengths(x), precision)
        empty = cast(sizes == 0, precision)

        def block(rows: slice, columns: slice) -> Array:
            both = cast(densify(x[rows] @ x[columns].T), precision)
            either = sizes[rows, None] + sizes[None, columns] - both
            if empty[rows].any():
                neither = empty[rows, None] * empty[None, columns]
                return (both + neither) / (either + neither)
            return both / either

        return block
