"""What a monitor knows of one layer between its records.

An epoch's running score lets its early rows hide a collapse that came later. So the first and the
latest rows of training are kept too, which show what has changed without another pass.
"""

import copy
from collections import deque
from typing import Any

import torch
from torch import Tensor

from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum
from diversa.torch.monitoring._variation import FeatureMoments, all_scores

#: The size of both windows. It is fixed, because scores compare only at equal size.
ROWS = 256


class Window:
    def __init__(self) -> None:
        self.first: list[Tensor] = []
        self.latest: deque[Tensor] = deque()
        self._n_first = self._n_latest = 0

    def add(self, rows: Tensor) -> None:
        if len(rows) > ROWS:  # neighbouring rows may be tokens of one text
            rows = _evenly(rows)
        if self._n_first < ROWS:
            self.first.append(rows[: ROWS - self._n_first])
            self._n_first += len(self.first[-1])
        self.latest.append(rows)
        self._n_latest += len(rows)
        while self._n_latest - len(self.latest[0]) >= ROWS:
            self._n_latest -= len(self.latest.popleft())


def window_scores(parts: Any, processes: Processes) -> dict[str, Any] | None:
    """The scores of a window's ``first`` or ``latest`` rows, or None while there are too few."""
    local = [torch.cat(list(parts))[-ROWS:].cpu()] if parts else []
    gathered = [rows for share in processes.gather(local) for rows in share]
    if sum(map(len, gathered)) < ROWS:
        return None
    rows = _evenly(torch.cat(gathered))
    return all_scores([rows], FeatureMoments.of(rows))


def _evenly(rows: Tensor) -> Tensor:
    """Pick ``ROWS`` of the rows, spread over all of them."""
    # A fixed stride could meet the same position in every sequence, and random picks would use up
    # the training's random numbers. Multiples of the golden ratio do neither.
    jitter = (torch.arange(ROWS) * 0.618034) % 1
    stride = len(rows) // ROWS
    picks = torch.arange(ROWS) * len(rows) // ROWS + (jitter * stride).long()
    return rows[picks.to(rows.device)]


class LayerTracker:
    def __init__(self) -> None:
        #: The latest measurement since the last record.
        self.measured: dict[str, Any] = {}
        self._running = RunningSpectrum(precision=None)
        self._window = Window()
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
        recent = window_scores(self._window.latest, processes)
        if recent is not None and not self._gave_first_rows:
            baseline["recent"] = window_scores(self._window.first, processes)
            self._gave_first_rows = True
        parts = {"recent": recent, "baseline": baseline}
        return {name: part for name, part in parts.items() if part}
