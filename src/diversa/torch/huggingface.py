"""A :class:`~diversa.torch.Monitor` as a callback of Hugging Face's ``Trainer``."""

import math
from typing import Any

from diversa._errors import InputError, needing
from diversa.torch._batches import check_reusable
from diversa.torch._layers import unwrapped
from diversa.torch._logging import scalars
from diversa.torch._monitor import Monitor

with needing("transformers", 'pip install "transformers[torch]"'):
    from transformers import Trainer, TrainerCallback

__all__ = ["MonitorCallback"]


class MonitorCallback(TrainerCallback):
    """Watches layers during ``Trainer.train``, and logs their scores as ``diversa/LAYER/NAME``.

    Add it with ``trainer.add_callback(MonitorCallback(trainer, layers))``.

    Parameters
    ----------
    trainer
        The trainer. Only through it can a callback reach the loggers.
    layers
        Names from the model's ``named_modules()``.
    loader
        Data to measure after each epoch, such as ``trainer.get_eval_dataloader()``.
    **options
        Those of :class:`~diversa.torch.Monitor`, such as ``history`` and ``probe``.

    Attributes
    ----------
    monitor
        The monitor of the latest run.
    """

    def __init__(self, trainer: Trainer, layers: Any, loader: Any = None, **options: Any) -> None:
        if not isinstance(trainer, Trainer):
            raise InputError(
                f"trainer is a {type(trainer).__name__}. Make the Trainer first, and then call "
                "trainer.add_callback(MonitorCallback(trainer, layers))."
            )
        if loader is not None:
            check_reusable(loader, "loader")
        self._trainer, self._layers, self._loader, self._options = trainer, layers, loader, options
        self._metrics: dict[str, Any] = {}
        self._awaits_evaluation = False
        self.monitor = self._new_monitor()
        self.monitor.close()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.monitor.close()
        # The trainer may have built a new model, or loaded a checkpoint.
        self.monitor = self._new_monitor()
        self._metrics, self._awaits_evaluation = {}, False

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for name, value in kwargs["logs"].items():
            if (
                name != "epoch"
                and not name.startswith("diversa/")
                and isinstance(value, int | float)
            ):
                self._metrics[name] = value

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # An epoch's evaluation comes after its end, and belongs in its record.
        self._awaits_evaluation = control.should_evaluate
        if not self._awaits_evaluation:
            self._record(state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._awaits_evaluation:
            self._awaits_evaluation = False
            self._record(state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.monitor.close()

    def _new_monitor(self) -> Monitor:
        return Monitor(unwrapped(self._trainer.model), self._layers, **self._options)

    def _record(self, state: Any, control: Any) -> None:
        if self._loader is not None:
            self.monitor.measure(self._loader)
        record = self.monitor.end_epoch(epoch=math.ceil(state.epoch - 1e-9), **self._metrics)
        self._metrics = {}
        # Logging clears this flag, which would cost the trainer its own entry.
        should_log = control.should_log
        self._trainer.log(scalars(record))
        control.should_log = should_log
