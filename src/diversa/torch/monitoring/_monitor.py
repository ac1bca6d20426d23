"""The diversity of a model's layers as it trains, in the user's own loop or in a trainer's."""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Self

from torch import nn

from diversa._core import _checks
from diversa._core._display import data_frame, for_json
from diversa._core._errors import CollapseWarning, InputError, warn
from diversa.spectral._result import Spectrum
from diversa.storage._history import History, Record, as_columns, moment
from diversa.torch._passes import Unpack, check_reusable
from diversa.torch.monitoring import _collapse, _evaluation
from diversa.torch.monitoring._hooks import LayerHook, forget_compiled_code, watched_layers
from diversa.torch.monitoring._pooling import PoolOption, warn_of_guess
from diversa.torch.monitoring._probe import probe_all
from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._tracker import LayerStatistics, LayerTracker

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
    "probe": {"train_accuracy": "probe_train_accuracy", "test_accuracy": "probe_test_accuracy"},
}


class Monitor:
    """Records the cosine Vendi score of some layers while a model trains, and changes nothing.

    It watches from when it is made until ``close``, or the end of a ``with`` block. Make it
    before the first step: the first rows that it sees are its baseline.

    Parameters
    ----------
    model
        The module to watch.
    layers
        Names from ``model.named_modules()``, patterns such as ``"blocks.*.mlp"``, or modules.
    history
        A JSON Lines file that gets each record. If it has some, the run goes on from them.
    probe
        A training and a held-out loader. For each record, every layer is probed on their labels.
    pool
        ``pool(output, mask)`` gives a tensor of samples x features; the mask is true for real
        tokens, or None. ``"tokens"`` makes each token or position a row. A dict has either by
        layer. By default: the mean over positions or tokens, without the padding.
    unpack
        ``unpack(batch)`` gives the inputs, and the labels or None. By default a batch is the
        inputs, a pair of inputs and labels, or a dict with the labels under ``"labels"``.
    sync
        Under ``torch.distributed``, score the samples of all processes together. Then all must
        call ``measure``, ``record`` and ``end_epoch``. The first writes the history.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import Monitor
    >>> model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(3, 2))
    >>> with Monitor(model, layers=["0"]) as monitor:
    ...     _ = model(torch.eye(3))
    ...     record = monitor.end_epoch(loss=0.7)
    >>> record["epoch"], round(record["layers"]["0"]["running"]["vendi"], 3)
    (1, 3.0)
    """

    def __init__(
        self,
        model: nn.Module,
        layers: str | nn.Module | Iterable[str | nn.Module],
        *,
        history: "str | os.PathLike[str] | None" = None,
        probe: tuple[Any, Any] | None = None,
        pool: PoolOption | Mapping[str, PoolOption] | None = None,
        unpack: Unpack | None = None,
        sync: bool = True,
    ) -> None:
        self._layers = watched_layers(model, layers, pool)
        self._probe = None if probe is None else _probe_loaders(probe)
        self._unpack = unpack
        self._processes = Processes(sync, model)
        self._history = History(history, writes=self._processes.first)
        self._hooks: list[LayerHook] = []
        self._trackers = {layer.name: LayerTracker() for layer in self._layers}
        self._is_resumed = bool(self._history.records)
        self._last_step = -1
        #: By layer, the state at the last record, so that a warning is given only when it changes.
        self._reported: dict[str, str | None] = {}
        self.__enter__()

    def __enter__(self) -> Self:
        if not self._hooks:
            forget_compiled_code()
            self._hooks = [
                LayerHook(layer, self._trackers[layer.name].add, training=True)
                for layer in self._layers
            ]
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the hooks."""
        while self._hooks:
            self._hooks.pop().close()

    @property
    def history(self) -> list[Record]:
        """The records so far, those from an earlier run included."""
        # A plain list, since torch.load refuses a checkpoint that holds any other class.
        return copy.deepcopy(self._history.records)

    def to_frame(self) -> Any:
        """The history as a pandas frame.

        Returns
        -------
        pandas.DataFrame
            A row for each record and layer, with its ``epoch``, ``step`` and ``layer``. The other
            columns are named by their place in a record, such as ``running.vendi``.
        """
        return data_frame(as_columns(self._history.records))

    def measure(self, loader: Any) -> dict[str, Spectrum]:
        """Score each layer exactly on some data, in one pass in evaluation mode.

        The next record keeps the latest measurement. One that is taken before the first training
        step is the baseline for the later ones.

        Parameters
        ----------
        loader
            A ``DataLoader``, or any iterable of batches. With class labels, the record also gets
            the scores within and between classes.

        Returns
        -------
        dict
            Each layer's ``Spectrum``, by name. A layer whose output holds NaN scores NaN.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Monitor
        >>> with Monitor(torch.nn.Sequential(torch.nn.ReLU()), "0") as monitor:
        ...     round(monitor.measure([torch.eye(3)])["0"].vendi(), 3)
        3.0
        """
        spectra = {}
        with ExitStack() as stack:
            statistics = {
                name: stack.enter_context(closing(LayerStatistics())) for name in self._trackers
            }

            def add(features: _evaluation.LayerBatch) -> None:
                statistics[features.layer].add(features)

            _evaluation.run(self._layers, loader, self._unpack, add)
            for name, layer in statistics.items():
                spectra[name], entry = layer.finish(self._processes)
                self._trackers[name].set_measurement(entry)
        return spectra

    def record(self, *, step: int, **metrics: Any) -> Record:
        """Add a record to the history at any step, and warn of any collapse.

        Parameters
        ----------
        step
            The number of steps since the start of training. If a run resumes from an older
            checkpoint, the record replaces those from this step on.
        **metrics
            Numbers of your own to keep with the record, such as the loss.

        Returns
        -------
        dict
            The record. Its running scores cover the rows since the record before.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Monitor
        >>> model = torch.nn.Sequential(torch.nn.ReLU())
        >>> with Monitor(model, "0") as monitor:
        ...     _ = model(torch.eye(3))
        ...     record = monitor.record(step=500, loss=0.3)
        >>> record["step"], record["metrics"]
        (500, {'loss': 0.3})
        """
        values = _checked_metrics(metrics)
        step = _checks.whole(step, "step", 0)
        if step < self._last_step:
            warn(
                f"step went back from {self._last_step:,} to {step:,}, so this record replaces "
                "those from there on. Unless the run went back too, count steps across epochs.",
                UserWarning,
            )
        self._last_step = step
        position = {"epoch": self._history.epoch_at(step), "step": step, "ends_epoch": False}
        return self._add_record(position, self._take_layers(ends_epoch=False), values)

    def end_epoch(self, *, epoch: int | None = None, **metrics: Any) -> Record:
        """Add the epoch's record to the history, and warn of any collapse.

        Parameters
        ----------
        epoch
            The epoch's number; by default the last one's plus 1. Pass it when you resume from a
            checkpoint that is older than the history.
        **metrics
            Numbers of your own to keep with the record. A whole number called ``step`` is also the
            record's step.

        Returns
        -------
        dict
            The record. Its running scores cover the rows since the record before.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import Monitor
        >>> model = torch.nn.Sequential(torch.nn.ReLU())
        >>> with Monitor(model, "0") as monitor:
        ...     for loss in (0.7, 0.4):
        ...         _ = model(torch.eye(3))
        ...         record = monitor.end_epoch(loss=loss)
        >>> record["epoch"], len(monitor.history)
        (2, 2)
        """
        values = _checked_metrics(metrics)
        epoch = self._history.next_epoch if epoch is None else _checks.whole(epoch, "epoch", 0)
        step = values["step"] if type(values.get("step")) is int else None
        position = {"epoch": epoch, "step": step, "ends_epoch": True}
        return self._add_record(position, self._take_layers(ends_epoch=True), values)

    def _take_layers(self, *, ends_epoch: bool) -> dict[str, Any]:
        """Each layer's entry for a record. The trackers then start afresh."""
        probes = {}
        if self._probe is not None:
            probes = probe_all(self._layers, self._probe, self._unpack, self._processes)
        layers = {}
        for name, tracker in self._trackers.items():
            layers[name] = tracker.take(self._processes, ends_epoch=ends_epoch)
            if name in probes:
                layers[name]["probe"] = probes[name].to_dict()
        return layers

    def _add_record(
        self, position: Record, layers: dict[str, Any], metrics: dict[str, Any]
    ) -> Record:
        is_first_record = not self._reported
        alarms = list(self._judge(layers, position))
        record = position | {"metrics": metrics, "layers": layers}
        record = self._history.add(position["epoch"], record)
        for name, entry in layers.items():
            if is_first_record and "exact" not in entry:
                warn_of_guess(name, entry.get("pooling", ""))
        if self._processes.first:
            for message, category in alarms:
                warn(message, category)
        return record

    def _judge(
        self, layers: dict[str, Any], position: Record
    ) -> Iterator[tuple[str, type[Warning]]]:
        """Mark each layer's entry, and give a warning where its state is new."""
        past = [record.get("layers", {}) for record in self._history.before(position)]
        for name, entry in layers.items():
            earlier = [entries[name] for entries in past if name in entries]
            if self._is_resumed and earlier:  # the weights had moved before this monitor saw them
                entry.pop("baseline", None)
            verdict = _collapse.judge(entry, earlier)
            entry |= verdict.fields()
            state = verdict.kind
            if "width" not in entry and position["step"] != 0:  # at step 0, nothing has run yet
                state = "unseen"
            is_new = state != self._reported.get(name)
            if is_new and state == "unseen":
                yield (
                    f"layer {name!r} has no score {moment(position)}: it did not run while the "
                    "model was in training mode. Call model.train(), or monitor.measure(loader).",
                    UserWarning,
                )
            elif is_new and verdict.kind is not None:
                yield (
                    f"layer {name!r} has collapsed {moment(position)}: {verdict.evidence}. "
                    + verdict.advice,
                    CollapseWarning,
                )
            self._reported[name] = state


def _probe_loaders(probe: Any) -> tuple[Any, Any]:
    if not isinstance(probe, tuple | list) or len(probe) != 2:
        raise InputError("probe must be a pair of loaders: (train_loader, test_loader).")
    for loader in probe:
        check_reusable(loader, "a part of probe")
    return probe[0], probe[1]


def _checked_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: _metric(name, value) for name, value in metrics.items()}


def _metric(name: str, value: Any) -> Any:
    try:
        value = value.item() if hasattr(value, "item") else value
    except (ValueError, RuntimeError):
        pass
    else:
        if value is None or isinstance(value, int | float | str):
            return for_json(value)
    raise InputError(f"the metric {name} is a {type(value).__name__}. Pass a single number.")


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
        self.monitor._add_record(position, layers, _checked_metrics(kept))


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
