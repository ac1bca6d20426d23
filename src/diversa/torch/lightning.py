"""A ``Monitor`` as a Lightning callback."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from diversa._core._errors import InputError, needing
from diversa.torch._passes import check_reusable, unpacked
from diversa.torch.monitoring._monitor import Monitor
from diversa.torch.monitoring._recorder import Recorder, checked_interval

with needing("lightning", "pip install lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.trainer.states import RunningStage

__all__ = ["MonitorCallback"]


class MonitorCallback(Callback):
    """Watches layers during ``Trainer.fit``, and logs their scores as ``diversa/LAYER/NAME``.

    Parameters
    ----------
    layers
        Names from the LightningModule's ``named_modules()``, or patterns.
    loader
        Data to measure through the module's ``forward``: before training, for each record, and at
        each validation.
    every_n_steps
        Also add a record after each so many steps. Like ``max_steps``, this and the history count
        the steps of all optimizers. The loggers get the scores at their own step, which does not.
    **options
        The other options of ``Monitor``, such as ``history`` and ``probe``.

    Attributes
    ----------
    monitor
        The monitor of the latest fit, or None before one.

    Notes
    -----
    The names are ``running``, ``dead``, ``recent_standardized`` (after 256 training rows),
    ``exact``, ``centered``, ``standardized``, ``batch_mean``, ``within``, ``between``, and a
    probe's, such as ``probe_test_accuracy`` and ``probe_test_r2``.

    Each epoch adds a record, with the trainer's metrics. A resumed run finds its place in the
    history by the metrics ``trainer_epoch`` and ``trainer_step``. A new run is numbered on from the
    last record.

    Examples
    --------
    >>> from diversa.torch.lightning import MonitorCallback
    >>> callback = MonitorCallback(["encoder"])  # for Trainer(callbacks=[callback])
    >>> callback.monitor is None  # until the trainer fits a model
    True
    """

    def __init__(
        self, layers: Any, loader: Any = None, *, every_n_steps: int | None = None, **options: Any
    ) -> None:
        inspect.signature(Monitor).bind(None, layers, **options)  # a typo fails here, not in fit
        if loader is not None:
            check_reusable(loader, "loader")
        self._layers = layers
        self._loader = loader
        self._options = options
        self._every = checked_interval(every_n_steps)
        self._recorder: Recorder | None = None
        #: The step of the latest measurement, and the names that it logged.
        self._measured: tuple[int, list[str]] = -1, []
        #: The trainer's metrics as they stood at the last record.
        self._seen: dict[str, Any] = {}

    @property
    def monitor(self) -> Monitor | None:
        """The monitor of the latest fit, or None before one."""
        return None if self._recorder is None else self._recorder.monitor

    def __getstate__(self) -> dict[str, Any]:
        """A new process makes its own monitor."""
        return vars(self) | {"_recorder": None}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        needs_forward = self._loader is not None or self._options.get("probe") is not None
        if needs_forward and type(pl_module).forward is LightningModule.forward:
            raise InputError(
                f"{type(pl_module).__name__} has no forward method, and a loader or a probe needs "
                "one to reach the layers. Define it, or leave them out."
            )

        def unpack(batch: Any) -> tuple[Any, Any]:
            """The batch as a step would get it: the transfer hooks may normalise it."""
            batch = pl_module._on_before_batch_transfer(
                trainer.precision_plugin.convert_input(batch)
            )
            return unpacked(trainer.strategy.batch_to_device(batch), self._options.get("unpack"))

        options: dict[str, Any] = self._options | {"unpack": unpack}
        monitor = Monitor(pl_module, self._layers, **options)
        self._recorder = Recorder(monitor, self._loader, self._every)
        with _validating(trainer):
            self._recorder.start(trainer.global_step)
        self._measured = -1, []
        self._seen = {}

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._write(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        step = trainer.global_step
        if self._recorder is None or not self._recorder.is_due(step):
            return
        is_last = trainer.is_last_batch or 0 <= trainer.max_steps <= step
        with _validating(trainer):
            values = self._recorder.take(trainer.current_epoch + 1, step, ends_epoch=is_last)
        self._log(pl_module, values, is_new=True)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Checkpoints and early stopping may be decided now, and must not see an old score."""
        if self._recorder is not None and self._recorder.is_watching and self._loader is not None:
            with _validating(trainer):
                values = self._recorder.measure()
            self._measured = trainer.global_step, list(values)
            self._log(pl_module, values, is_new=not self._recorder.has_taken(trainer.global_step))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._recorder is None:
            return
        epoch, step = trainer.current_epoch + 1, trainer.global_step
        measured_at, names = self._measured
        logged = names if measured_at == step else []
        is_new = not self._recorder.has_taken(step)
        with _validating(trainer):
            values = self._recorder.take(epoch, step, ends_epoch=True, is_measured=bool(logged))
        rest = {name: value for name, value in values.items() if name not in logged}
        self._log(pl_module, rest, is_new=is_new, is_counted=True)
        self._measured = -1, []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer)

    def on_save_checkpoint(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._write(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop(trainer)

    def on_exception(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._stop(trainer)

    def _log(
        self,
        pl_module: LightningModule,
        values: dict[str, float],
        *,
        is_new: bool,
        is_counted: bool = False,
    ) -> None:
        """``is_counted`` says that the loggers' count has moved past the latest batch."""
        # Every process holds the same numbers, so their mean changes nothing.
        sync = self._options.get("sync", True)
        if self._every is None:
            pl_module.log_dict(values, sync_dist=sync)
            return
        # Lightning would hand a step's values to the loggers only at its own interval.
        pl_module.log_dict(values, sync_dist=sync, logger=False)
        if is_new:
            # The loggers count batches, and global_step counts each optimizer's steps.
            step = pl_module.trainer.fit_loop.epoch_loop._batches_that_stepped - is_counted
            for logger in pl_module.loggers:
                logger.log_metrics(values, step)

    def _write(self, trainer: Trainer) -> None:
        if self._recorder is not None and self._recorder.waiting:
            # A metric that was not logged again, as when validation skips epochs, is left out.
            logged = dict(trainer.callback_metrics)
            fresh = {
                name: value
                for name, value in logged.items()
                if value is not self._seen.get(name) and value.numel() == 1
            }
            self._seen = logged
            self._recorder.write(fresh)

    def _stop(self, trainer: Trainer) -> None:
        if self._recorder is not None:
            self._recorder.monitor.close()
            self._write(trainer)


@contextmanager
def _validating(trainer: Trainer) -> Iterator[None]:
    """Make each call of the module run as a validation step does: in its precision and wrapper.

    Only the calls do, since the scores must not be computed in half precision.
    """
    module, wrapper = trainer.lightning_module, trainer.strategy.model
    # DDP holds no weights. A call through it would wait for all processes, and disturb its buffers.
    model = module if wrapper is None or isinstance(wrapper, DistributedDataParallel) else wrapper
    # If this is set, a module runs it in place of its forward and its hooks.
    own_call = module._compiled_call_impl

    def call(*args: Any, **kwargs: Any) -> Any:
        precision = trainer.precision_plugin.val_step_context()
        with _replaced(module, "_compiled_call_impl", own_call), precision:
            return model(*args, **kwargs)

    # Transfer hooks augment batches while the trainer says that it trains.
    stage = _replaced(trainer.state, "stage", RunningStage.VALIDATING)
    with stage, _replaced(module, "_compiled_call_impl", call):
        yield


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
