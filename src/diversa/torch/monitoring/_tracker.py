"""What a monitor knows of one layer between its records, from training and from evaluation.

An epoch's running score lets its early rows hide a collapse that came later. So the first and the
latest rows of training are kept too, which show what has changed without another pass.
"""

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from diversa._core._errors import InputError
from diversa._core._labels import group_rows
from diversa.explain._groups import split
from diversa.spectral._result import Spectrum
from diversa.torch._passes import class_labels
from diversa.torch.monitoring._evaluation import NO_SAMPLES, LayerBatch
from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._scores import (
    FeatureMoments,
    RunningSpectrum,
    StoredRows,
    all_scores,
    exact_spectrum,
    nan_as_none,
    variation,
)

# The size of both windows. It is fixed, because scores compare only at equal size.
_ROWS = 256
# With more distinct labels than this, they are ids or targets, and each would cost memory.
_MOST_CLASSES = 10_000
# This many bytes of rows wait to be sorted by class.
_UNSORTED = 2**20


class _Window:
    def __init__(self) -> None:
        self.first: list[Tensor] = []
        self.latest: deque[Tensor] = deque()
        self._n_first = self._n_latest = 0

    def add(self, rows: Tensor) -> None:
        if len(rows) > _ROWS:  # neighbouring rows may be tokens of one text
            rows = _evenly(rows)
        if self._n_first < _ROWS:
            self.first.append(rows[: _ROWS - self._n_first])
            self._n_first += len(self.first[-1])
        self.latest.append(rows)
        self._n_latest += len(rows)
        while self._n_latest - len(self.latest[0]) >= _ROWS:
            self._n_latest -= len(self.latest.popleft())


def _window_scores(parts: Any, processes: Processes) -> dict[str, Any] | None:
    """The scores of a window's ``first`` or ``latest`` rows, or None while there are too few."""
    local = [torch.cat(list(parts))[-_ROWS:].cpu()] if parts else []
    gathered = [rows for share in processes.gather(local) for rows in share]
    if sum(map(len, gathered)) < _ROWS:
        return None
    rows = _evenly(torch.cat(gathered))
    return all_scores([rows], FeatureMoments.of(rows))


def _evenly(rows: Tensor) -> Tensor:
    """Pick ``_ROWS`` of the rows, spread over all of them."""
    # A fixed stride could meet the same position in every sequence, and random picks would use up
    # the training's random numbers. Multiples of the golden ratio do neither.
    jitter = (torch.arange(_ROWS, dtype=torch.float32) * 0.618034) % 1
    stride = len(rows) // _ROWS
    picks = torch.arange(_ROWS) * len(rows) // _ROWS + (jitter * stride).long()
    return rows[picks.to(rows.device)]


class LayerTracker:
    """A layer's scores while the model trains."""

    def __init__(self) -> None:
        #: The latest measurement since the last record.
        self.measured: dict[str, Any] = {}
        self._running = RunningSpectrum(precision=None)
        self._window = _Window()
        self._pooling = ""
        #: The scores of a measurement before training, which are the baseline.
        self._untrained: dict[str, Any] | None = None
        self._has_trained = self._gave_first_rows = False
        #: The last entry, if it was taken within an epoch.
        self._at_step: dict[str, Any] = {}

    def add(self, rows: Tensor, pooling: str) -> None:
        """Take in the rows of a training step."""
        self._running.add(rows)
        self._window.add(rows)
        self._pooling = pooling

    def set_measurement(self, entry: dict[str, Any]) -> None:
        self.measured = entry
        if self._untrained is None and not self._has_trained and not self._running.n_samples:
            self._untrained = entry["exact"]

    def take(self, processes: Processes, *, ends_epoch: bool) -> dict[str, Any]:
        """The layer's entry in a record. Every process must call this."""
        parts, poolings = zip(*processes.gather((self._running, self._pooling)), strict=True)
        running, measured = RunningSpectrum.merged(parts), self.measured
        self._running, self.measured = RunningSpectrum(precision=None), {}
        if running.n_samples:
            entry = {
                "width": running.width,
                "pooling": max(poolings),
                "running": running.summary(running.spectrum()),
                **self._against_baseline(processes),
                **measured,
            }
        else:  # an epoch may end at the very step that was just recorded
            entry = self._at_step | measured
        self._at_step = {}
        if not ends_epoch:
            self._at_step = {key: part for key, part in entry.items() if key != "baseline"}
        return copy.deepcopy(entry)

    def _against_baseline(self, processes: Processes) -> dict[str, Any]:
        """The latest rows' scores, and any part of the baseline that no record has yet."""
        baseline = {}
        # A process with no batches of its own cannot tell that training has begun.
        if not self._has_trained and all(processes.gather(self._untrained is not None)):
            baseline["exact"] = self._untrained
        self._has_trained = True
        recent = _window_scores(self._window.latest, processes)
        if recent is not None and not self._gave_first_rows:
            baseline["recent"] = _window_scores(self._window.first, processes)
            self._gave_first_rows = True
        parts = {"recent": recent, "baseline": baseline}
        return {name: part for name, part in parts.items() if part}


class LayerStatistics:
    """A layer's scores over one evaluation pass."""

    def __init__(self) -> None:
        self._pooling = ""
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

    def add(self, features: LayerBatch) -> None:
        rows, self._pooling = features.rows.cpu(), features.pooling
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
        labels = None if features.labels is None else class_labels(features.labels)
        if labels is None:
            self._classes = None
        elif self._classes is not None:
            self._labelled.append((rows, labels))
            self._labelled_size += rows.nbytes
            if self._labelled_size > _UNSORTED:
                self._sort()

    def finish(self, processes: Processes) -> tuple[Spectrum, dict[str, Any]]:
        """The spectrum, and the layer's entry in a record. Every process must call this."""
        self._sort()
        batch = self._batch_scores, self._n_batches, self._batch_size
        seen = self._plain, self._stored.moments, self._classes, batch, self._pooling
        parts, moments, classes, batches, poolings = zip(*processes.gather(seen), strict=True)
        plain = RunningSpectrum.merged(parts)
        if not plain.n_samples:
            raise InputError(NO_SAMPLES)
        spectrum = plain.spectrum()
        scores, counts, sizes = zip(*batches, strict=True)
        summary = plain.summary(spectrum)
        summary |= variation(self._stored, sum(moments, FeatureMoments()), processes)
        summary |= {"batch_mean": nan_as_none(sum(scores) / sum(counts)), "batch_size": max(sizes)}
        if None not in classes:
            summary |= _split(spectrum.vendi(), classes)
        return spectrum, {"width": plain.width, "pooling": max(poolings), "exact": summary}

    def _sort(self) -> None:
        """Hand the waiting rows to their classes. A batch at a time would be slow."""
        waiting = self._labelled
        self._labelled, self._labelled_size = [], 0
        if waiting and self._classes is not None:
            rows = torch.cat([batch for batch, _ in waiting])
            labels = [label for _, batch_labels in waiting for label in batch_labels]
            for label, indices in group_rows(labels).items():
                self._classes.setdefault(label, RunningSpectrum(fold_after=0)).add(rows[indices])
            if len(self._classes) > _MOST_CLASSES:
                self._classes = None


def _split(total: float, parts: Sequence[dict[Any, RunningSpectrum]]) -> dict[str, Any]:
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
