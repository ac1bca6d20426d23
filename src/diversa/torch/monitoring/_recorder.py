"""A monitor inside a trainer, which counts steps and logs metrics in its own way."""

import copy
import math
from typing import Any, NamedTuple

from diversa._core import _checks
from diversa.torch.monitoring._monitor import Monitor, checked_metrics
from diversa.torch.monitoring._tracker import LayerTracker

# For each part of a layer's entry: the keys that a trainer logs, and the names that they get.
_LOGGED = {
    "running": {"vendi": "running", "dead": "dead"},
    "recent": {"standardized": "recent_standardized"},
    "exact": {
        "vendi": "exact",
        "centered": "centered",
        "standardized": "standardized",
        "batch_mean": "batch_mean",
        "within": "within",
        "between": "between",
        "dead": "dead",
    },
    "probe": {
        "train_accuracy": "probe_train_accuracy",
        "test_accuracy": "probe_test_accuracy",
        "train_r2": "probe_train_r2",
        "test_r2": "probe_test_r2",
    },
}


class _Taken(NamedTuple):
    """A record's scores, at the trainer's own count of epochs and steps."""

    epoch: int
    step: int
    ends_epoch: bool
    layers: dict[str, Any]


class Recorder:
    """Drives a monitor for a trainer.

    It takes the scores as a step or an epoch ends, and writes their record later, once the trainer
    has logged its own metrics for that step.
    """

    def __init__(self, monitor: Monitor, loader: Any, every_n_steps: int | None) -> None:
        self.monitor = monitor
        self._loader = loader
        self._every = every_n_steps
        self._epoch_offset = self._step_offset = 0
        self._latest: _Taken | None = None
        self._checked_at = 0
        #: Whether the latest scores are yet to be written.
        self.waiting = False

    @property
    def is_watching(self) -> bool:
        return bool(self.monitor._hooks)

    def start(self, step: int) -> None:
        """Begin at the trainer's step, which is 0 unless it resumes.

        A new run is numbered on from the history's last record. A resumed run keeps the offset
        between the trainer's counts and the history's.
        """
        self._checked_at = step
        records = self.monitor._history.records
        if not records:
            if self._loader is not None and not step:
                self.monitor.measure(self._loader)  # the baseline
                for tracker in self.monitor._trackers.values():
                    tracker.measured = {}
            return
        last_epoch, last_step = records[-1]["epoch"], records[-1].get("step") or 0
        self._epoch_offset, self._step_offset = last_epoch, last_step
        if step:
            metrics = records[-1].get("metrics", {})
            self._epoch_offset -= metrics.get("trainer_epoch", last_epoch)
            self._step_offset -= metrics.get("trainer_step", last_step)

    def is_due(self, step: int) -> bool:
        """Whether a multiple of ``every_n_steps`` was reached since the last call.

        A batch may add no step, under gradient accumulation, or one for each optimizer.
        """
        before, self._checked_at = self._checked_at, step
        return self._every is not None and step // self._every > before // self._every

    def has_taken(self, step: int) -> bool:
        return self._latest is not None and self._latest.step == step

    def measure(self) -> dict[str, float]:
        self.monitor.measure(self._loader)
        return _scalars({name: each.measured for name, each in self.monitor._trackers.items()})

    def preview(self) -> dict[str, float]:
        """The scores that a record would have now. The next record is as it would have been.

        After training the weights may be another step's, so the rows of training are left out.
        """
        monitor, trackers = self.monitor, self.monitor._trackers
        monitor._trackers = {
            name: copy.deepcopy(tracker) if self.is_watching else LayerTracker()
            for name, tracker in trackers.items()
        }
        try:
            if self._loader is not None:
                monitor.measure(self._loader)
            return _scalars(monitor._take_layers(ends_epoch=False))
        finally:
            monitor._trackers = trackers

    def take(
        self, epoch: int, step: int, *, ends_epoch: bool, is_measured: bool = False
    ) -> dict[str, float]:
        """Take the scores, and return them for logging.

        An epoch that ends at the step that was just taken gets no second record.
        """
        latest = self._latest
        if latest is not None and (latest.epoch, latest.step) == (epoch, step):
            self._latest = latest._replace(ends_epoch=ends_epoch)
        else:
            if self._loader is not None and not is_measured:
                self.measure()
            layers = self.monitor._take_layers(ends_epoch=ends_epoch)
            self._latest, self.waiting = _Taken(epoch, step, ends_epoch, layers), True
        return _scalars(self._latest.layers)

    def write(self, metrics: dict[str, Any]) -> None:
        """Write the record that is waiting."""
        assert self._latest is not None
        epoch, step, ends_epoch, layers = self._latest
        self.waiting = False
        kept = {
            name: value
            for name, value in metrics.items()
            if name != "epoch" and "diversa/" not in name
        }
        kept["trainer_epoch"] = epoch
        if self._step_offset:
            kept["trainer_step"] = step
        position = {
            "epoch": epoch + self._epoch_offset,
            "step": step + self._step_offset,
            "ends_epoch": ends_epoch,
        }
        self.monitor._add_record(position, layers, checked_metrics(kept))


def checked_interval(every_n_steps: Any) -> int | None:
    return None if every_n_steps is None else _checks.whole(every_n_steps, "every_n_steps")


def _scalars(layers: dict[str, Any]) -> dict[str, float]:
    """The layers' scores under keys ``diversa/LAYER/NAME``. An exact ``dead`` overrides others."""
    values = {}
    for layer, entry in layers.items():
        for source, names in _LOGGED.items():
            scores = entry.get(source, {})
            for key, name in names.items():
                if key in scores:
                    value = math.nan if scores[key] is None else scores[key]
                    values[f"diversa/{layer or 'output'}/{name}"] = value
    return values
