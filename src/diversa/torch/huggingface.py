"""A ``Monitor`` as a callback of Hugging Face's ``Trainer``."""

import math
from typing import Any

from diversa._core._errors import InputError, needing
from diversa.torch._passes import check_reusable
from diversa.torch.monitoring._hooks import unwrapped
from diversa.torch.monitoring._monitor import Monitor
from diversa.torch.monitoring._recorder import Recorder, checked_interval

with needing("transformers", 'pip install "transformers[torch]"'):
    from transformers import Trainer, TrainerCallback

__all__ = ["MonitorCallback"]


class MonitorCallback(TrainerCallback):
    """Watches layers during ``Trainer.train``, and logs their scores as ``diversa/LAYER/NAME``.

    Add it with ``trainer.add_callback(MonitorCallback(trainer, layers))``. Each evaluation gets the
    scores too, so ``metric_for_best_model`` and early stopping can follow one. The names and the
    records are as for Lightning's callback.

    Parameters
    ----------
    trainer
        The trainer. Only through it can a callback reach the loggers.
    layers
        Names from the model's ``named_modules()``, or patterns.
    loader
        Data to measure before training, for each record and at each evaluation, such as
        ``trainer.get_eval_dataloader()``.
    every_n_steps
        Also add a record after each so many steps of the optimizer.
    **options
        The other options of ``Monitor``, such as ``history`` and ``probe``.

    Attributes
    ----------
    monitor
        The monitor of the latest run.

    Examples
    --------
    >>> import tempfile, torch
    >>> from transformers import Trainer, TrainingArguments
    >>> from diversa.torch.huggingface import MonitorCallback
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     trainer = Trainer(model, TrainingArguments(folder, report_to="none", use_cpu=True))
    ...     trainer.add_callback(MonitorCallback(trainer, ["0"]))  # and then trainer.train()
    """

    def __init__(
        self,
        trainer: Trainer,
        layers: Any,
        loader: Any = None,
        *,
        every_n_steps: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(trainer, Trainer):
            raise InputError(
                f"trainer is a {type(trainer).__name__}. Make the Trainer first, and then call "
                "trainer.add_callback(MonitorCallback(trainer, layers))."
            )
        if loader is not None:
            check_reusable(loader, "loader")
        if trainer.args.n_gpu > 1:
            raise InputError(
                "with several GPUs in one process, the Trainer uses DataParallel, which runs "
                "copies of the layers in threads. Start it with torchrun, or show it one GPU with "
                "CUDA_VISIBLE_DEVICES."
            )
        self._trainer = trainer
        self._layers = layers
        self._loader = loader
        self._options = options
        self._every = checked_interval(every_n_steps)
        self._metrics: dict[str, Any] = {}
        self._scores: dict[str, float] = {}
        #: The step at which those scores were logged.
        self._logged_at: int | None = None
        self._recorder = self._new_recorder()  # so that a wrong name fails here
        self.monitor.close()
        trainer.callback_handler.callbacks.insert(0, _FirstToEvaluate(self))

    @property
    def monitor(self) -> Monitor:
        """The monitor of the latest run."""
        return self._recorder.monitor

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.monitor.close()
        # The trainer may have built a new model, or loaded a checkpoint.
        self._recorder = self._new_recorder()
        self._metrics, self._logged_at = {}, None
        self._recorder.start(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._recorder.is_due(state.global_step):
            is_last = control.should_training_stop or abs(state.epoch - round(state.epoch)) < 1e-9
            self._take(state, control, ends_epoch=is_last)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._take(state, control, ends_epoch=True)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "train_runtime" in kwargs["logs"]:  # the summary of the whole run
            self._write()
        self._metrics |= {k: v for k, v in kwargs["logs"].items() if isinstance(v, int | float)}

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        kwargs["metrics"].update({f"eval_{name}": v for name, v in self._scores.items()})

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._write()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._write()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._write()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.monitor.close()
        self._write()

    def _new_recorder(self) -> Recorder:
        monitor = Monitor(unwrapped(self._trainer.model), self._layers, **self._options)
        return Recorder(monitor, self._loader, self._every)

    def _take(self, state: Any, control: Any, *, ends_epoch: bool) -> None:
        epoch = math.ceil(state.epoch - 1e-9)
        self._scores = self._recorder.take(epoch, state.global_step, ends_epoch=ends_epoch)
        self._log(state, control)

    def _score_evaluation(self, args: Any, state: Any, control: Any, metrics: Any) -> None:
        """Bring the scores up to date, and add the one that the best model is chosen by."""
        if self not in self._trainer.callback_handler.callbacks:
            return
        if not self._recorder.is_watching:
            self._scores = self._recorder.preview()
        elif self._logged_at != state.global_step:
            self._scores = self._recorder.preview()
            self._log(state, control)
        # The others wait for on_evaluate, or a notebook's table would get a column for each.
        name = (args.metric_for_best_model or "").removeprefix("eval_")
        if name in self._scores:
            metrics[f"eval_{name}"] = self._scores[name]

    def _log(self, state: Any, control: Any) -> None:
        if self._scores and self._logged_at != state.global_step:
            self._logged_at = state.global_step
            # Logging clears this flag, which would cost the trainer its own entry.
            should_log = control.should_log
            self._trainer.log(dict(self._scores))
            control.should_log = should_log

    def _write(self) -> None:
        if self._recorder.waiting:
            metrics, self._metrics = self._metrics, {}
            self._recorder.write(metrics)


class _FirstToEvaluate(TrainerCallback):
    """Scores an evaluation before any other callback, such as early stopping, reads its metrics.

    The monitor's callback keeps its own place, since others may change the model or add to a log.
    """

    def __init__(self, callback: MonitorCallback) -> None:
        self._callback = callback

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._callback._score_evaluation(args, state, control, kwargs["metrics"])
