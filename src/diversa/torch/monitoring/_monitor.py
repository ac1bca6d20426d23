"""The diversity of a model's layers as it trains, and the alarm when one collapses."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Self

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
from diversa.torch.monitoring._task import TaskWatcher
from diversa.torch.monitoring._tracker import LayerStatistics, LayerTracker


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
        A probe that holds overrules the scores.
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

    Notes
    -----
    Of an output that is a tuple, the first real tensor is used. Of a dict, it is
    sentence-transformers' embedding, the only real tensor, or one named like ``last_hidden_state``
    or ``logits``. Any other dict needs ``pool``, as does an output that does not fit its mask.

    A mask called ``mask``, ``pad_mask`` or ``padding_mask`` may mark either tokens or padding, and
    a row of one value shows which. Failing that, 1 is taken to mark tokens, and a boolean mask to
    have its padding last. A decoder without a mask has its padding read from ``labels`` or
    ``decoder_input_ids``.

    After its own passes, the monitor restores the modules' modes and the random state. A dataset
    with state of its own does see one more pass. On CUDA, random draws on the GPU during
    ``measure`` make cuDNN reseed the dropout of its RNNs.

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
        self._task = TaskWatcher(self._layers)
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
            self._task.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the hooks."""
        while self._hooks:
            self._hooks.pop().close()
        self._task.close()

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
            the scores within and between classes, if there are at most 10,000.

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
            Numbers of your own to keep with the record. The alarm reads the one named ``loss``,
            or else the first whose name holds "loss" and not "val" or "test".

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
        values = checked_metrics(metrics)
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
        values = checked_metrics(metrics)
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
            layers[name]["task"] = self._task.entry(name, self._processes)
            if name in probes:
                layers[name]["probe"] = probes[name].to_dict()
                layers[name]["task"]["chance"] = probes[name].chance
        return layers

    def _add_record(
        self, position: Record, layers: dict[str, Any], metrics: dict[str, Any]
    ) -> Record:
        is_first_record = not self._reported
        record = position | {"metrics": metrics, "layers": layers}
        alarms = list(self._judge(record))
        if any("running" in entry for entry in layers.values()):
            self._task.close()
        record = self._history.add(position["epoch"], record)
        for name, entry in layers.items():
            if is_first_record and "exact" not in entry:
                warn_of_guess(name, entry.get("pooling", ""))
        if self._processes.first:
            for message, category in alarms:
                warn(message, category)
        return record

    def _judge(self, record: Record) -> Iterator[tuple[str, type[Warning]]]:
        """Mark each layer's entry, and give a warning where its state is new."""
        past = self._history.before(record)
        for name, entry in record["layers"].items():
            # The weights of a resumed run had moved before this monitor saw them.
            if self._is_resumed and any(name in each.get("layers", ()) for each in past):
                entry.pop("baseline", None)
            entry |= _collapse.judge(name, record, past)
            entry["task"] = entry.pop("task")  # last, after the scores and the verdict
            # One collapse passes through several kinds, and of those only NaN is news.
            state = entry["collapse"] and (
                "nonfinite" if entry["collapse"] == "nonfinite" else "collapsed"
            )
            if "width" not in entry and record["step"] != 0:  # at step 0, nothing has run yet
                state = "unseen"
            is_new = state != self._reported.get(name)
            if is_new and state == "unseen":
                yield (
                    f"layer {name!r} has no score {moment(record)}: it did not run while the "
                    "model was in training mode. Call model.train(), or monitor.measure(loader).",
                    UserWarning,
                )
            elif is_new and state is not None:
                yield (
                    f"layer {name!r} has collapsed {moment(record)}: {entry['evidence']}. "
                    + entry["advice"],
                    CollapseWarning,
                )
            self._reported[name] = state


def _probe_loaders(probe: Any) -> tuple[Any, Any]:
    if not isinstance(probe, tuple | list) or len(probe) != 2:
        raise InputError("probe must be a pair of loaders: (train_loader, test_loader).")
    for loader in probe:
        check_reusable(loader, "a part of probe")
    return probe[0], probe[1]


def checked_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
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
