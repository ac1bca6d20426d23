"""What a monitor knows of one layer between its records."""

import copy
from typing import Any

from torch import Tensor

from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum
from diversa.torch.monitoring._window import Window, window_scores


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
