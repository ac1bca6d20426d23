"""The scores of one layer that a pass in evaluation mode gives."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from diversa._core._errors import InputError
from diversa._core._labels import group_rows
from diversa.explain._groups import split
from diversa.spectral._result import Spectrum
from diversa.torch.monitoring._evaluation import NO_SAMPLES, Features
from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum, exact_spectrum, nan_as_none
from diversa.torch.monitoring._stored_rows import Moments, StoredRows
from diversa.torch.monitoring._variation import variation

# With more distinct labels than this, they are ids or targets, and each would cost memory.
MOST_CLASSES = 10_000
# This many bytes of rows wait to be sorted by class.
_UNSORTED = 2**20


class _ProcessStatistics(NamedTuple):
    """What one process has seen."""

    rows: RunningSpectrum
    moments: Moments
    classes: dict[Any, RunningSpectrum] | None
    batch_scores: float
    n_batches: int
    batch_size: int
    pooling: str


class LayerStatistics:
    def __init__(self) -> None:
        self.pooling = ""
        self.width = 0
        self._plain = RunningSpectrum()
        self._classes: dict[Any, RunningSpectrum] | None = {}
        self._labelled: list[tuple[Tensor, list[Any]]] = []
        self._labelled_size = 0
        self._n_batches = 0
        self._batch_scores = 0.0  # their sum
        self._batch_size = 0
        self._stored = StoredRows()

    def close(self) -> None:
        self._stored.close()

    def add(self, features: Features) -> None:
        rows, self.pooling = features.rows.cpu(), features.pooling
        if not len(rows):
            return
        try:
            self._plain.add(rows)
        except InputError as error:
            raise InputError(f"layer {features.layer!r}: {error}") from None
        self._stored.add(rows)
        self._n_batches += 1
        self._batch_scores += exact_spectrum(rows).vendi() if rows.isfinite().all() else math.nan
        self._batch_size = max(self._batch_size, len(rows))
        if features.labels is None:
            self._classes = None
        elif self._classes is not None:
            self._labelled.append((rows, features.labels))
            self._labelled_size += rows.nbytes
            if self._labelled_size > _UNSORTED:
                self._sort()

    def finish(self, processes: Processes) -> tuple[Spectrum, dict[str, Any]]:
        self._sort()
        shares = processes.gather(self._share())
        plain = RunningSpectrum.merged(share.rows for share in shares)
        if not plain.n_samples:
            raise InputError(NO_SAMPLES)
        self.width, self.pooling = plain.width, max(share.pooling for share in shares)
        spectrum = plain.spectrum()
        n_batches = sum(share.n_batches for share in shares)
        moments = sum((share.moments for share in shares), Moments())
        summary = plain.summary(spectrum) | variation(self._stored, moments, processes)
        summary["batch_mean"] = nan_as_none(sum(share.batch_scores for share in shares) / n_batches)
        summary["batch_size"] = max(share.batch_size for share in shares)
        classes = [share.classes for share in shares if share.classes is not None]
        if len(classes) == len(shares):
            summary |= _split(spectrum.vendi(), classes)
        return spectrum, summary

    def _share(self) -> _ProcessStatistics:
        return _ProcessStatistics(
            rows=self._plain,
            moments=self._stored.moments,
            classes=self._classes,
            batch_scores=self._batch_scores,
            n_batches=self._n_batches,
            batch_size=self._batch_size,
            pooling=self.pooling,
        )

    def _sort(self) -> None:
        """Hand the waiting rows to their classes. A batch at a time would be slow."""
        waiting = self._labelled
        self._labelled, self._labelled_size = [], 0
        if waiting and self._classes is not None:
            rows = torch.cat([batch for batch, _ in waiting])
            labels = [label for _, batch_labels in waiting for label in batch_labels]
            for label, indices in group_rows(labels).items():
                self._classes.setdefault(label, RunningSpectrum(fold_after=0)).add(rows[indices])
            if len(self._classes) > MOST_CLASSES:
                self._classes = None


def _split(total: float, parts: list[dict[Any, RunningSpectrum]]) -> dict[str, Any]:
    """Split the total score into within and between classes, from each process's classes."""
    labels = dict.fromkeys(label for part in parts for label in part)
    scores, sizes = [], []
    for label in labels:
        members = RunningSpectrum.merged(part[label] for part in parts if label in part)
        scores.append(members.spectrum().vendi())
        sizes.append(members.n_samples)
    shares = np.array(sizes) / sum(sizes)
    within, between = split(total, scores, list(shares))
    classes = float(np.exp(-shares @ np.log(shares)))
    return {"within": nan_as_none(within), "between": nan_as_none(between), "classes": classes}
