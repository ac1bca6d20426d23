"""A :class:`~diversa.torch.Monitor` as a Lightning callback."""

import inspect
from typing import Any

from diversa._errors import InputError, needing
from diversa.torch._batches import check_reusable
from diversa.torch._logging import scalars
from diversa.torch._monitor import Monitor

with needing("lightning", "pip install lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer

__all__ = ["MonitorCallback"]


class MonitorCallback(Callback):
    """Watches layers during ``Trainer.fit``, and logs their scores as ``diversa/LAYER/NAME``.

    Parameters
    ----------
    layers
        Names from the LightningModule's ``named_modules()``.
    loader
        Data to measure after each epoch, through the module's ``forward``.
    **options
        Those of :class:`~diversa.torch.Monitor`, such as ``history`` and ``probe``.

    Attributes
    ----------
    monitor
        The monitor of the latest fit, or None before one.
    """

    def __init__(self, layers: Any, loader: Any = None, **options: Any) -> None:
        inspect.signature(Monitor).bind(None, layers, **options)  # a typo fails here, not in fit
        if loader is not None:
            check_reusable(loader, "loader")
        self._layers, self._loader, self._options = layers, loader, options
        self.monitor: Monitor | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A new process makes its own monitor."""
        return vars(self) | {"monitor": None}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        own_pass = self._loader is not None or self._options.get("probe") is not None
        if own_pass and type(pl_module).forward is LightningModule.forward:
            raise InputError(
                f"{type(pl_module).__name__} has no forward method, and a loader or a probe needs "
                "one to reach the layers. Define it, or leave them out."
            )
        self.monitor = Monitor(pl_module, self._layers, **self._options)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor is None:
            return
        if self._loader is not None:
            self.monitor.measure(self._loader)
        metrics: dict[str, Any] = {
            name: value
            for name, value in trainer.callback_metrics.items()
            if name != "epoch" and not name.startswith("diversa/") and value.numel() == 1
        }
        record = self.monitor.end_epoch(epoch=trainer.current_epoch + 1, **metrics)
        # Every process holds the same numbers, so their mean changes nothing.
        pl_module.log_dict(scalars(record), sync_dist=self._options.get("sync", True))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._stop()

    def _stop(self) -> None:
        if self.monitor is not None:
            self.monitor.close()
