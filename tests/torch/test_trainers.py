"""The callbacks, where a trainer evaluates, casts or counts otherwise than a plain loop."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from diversa.torch import Monitor

# The frameworks give advice about workers and devices. Our own warnings stay errors.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightning", "ignore:::torch", "ignore:::transformers"
)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 6), nn.Linear(6, 3)

    def forward(self, x, labels=None):
        logits = self.head(self.body(x))
        return {"logits": logits} if labels is None else {"loss": logits.square().mean()}


@pytest.fixture
def hugging_face(blobs, tmp_path):
    """Makes a trainer of 5 steps an epoch, which evaluates every 3, and its callback."""
    from transformers import Trainer, TrainingArguments

    from diversa.torch.huggingface import MonitorCallback

    rows = [{"x": x, "labels": y} for x, y in zip(*blobs, strict=True)]

    def make(callbacks=(), **options):
        torch.manual_seed(0)
        settings = {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "max_steps": 7}
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
        arguments = TrainingArguments(
            tmp_path, per_device_train_batch_size=18, **quiet, **settings | options
        )
        data = {"train_dataset": rows, "eval_dataset": rows[:8]}
        trainer = Trainer(Classifier(), arguments, callbacks=list(callbacks), **data)
        trainer.add_callback(callback := MonitorCallback(trainer, "body", [blobs]))
        return trainer, callback

    return make


@pytest.mark.parametrize("score", ["exact", "running"])
def test_any_evaluation_can_choose_the_best_model_and_leaves_the_history_alone(hugging_face, score):
    name = f"diversa/body/{score}"
    trainer, callback = hugging_face(metric_for_best_model=name, eval_on_start=True)
    trainer.train()
    logged = [(log["step"], log[name]) for log in trainer.state.log_history if name in log]
    assert [step for step, _ in logged if step] == [3, 5, 6, 7]
    # Only newer trainers evaluate a last step that is off the grid.
    evaluated = {log["step"] for log in trainer.state.log_history if "eval_loss" in log} - {0}
    assert trainer.state.best_metric == max(value for step, value in logged if step in evaluated)
    unevaluated, other = hugging_face(eval_strategy="no")
    unevaluated.train()
    assert [r["layers"] for r in callback.monitor.history] == [
        r["layers"] for r in other.monitor.history
    ]


def test_early_stopping_sees_the_score_though_it_was_added_first(hugging_face, blobs, oracle):
    from transformers import EarlyStoppingCallback

    stopping = EarlyStoppingCallback(1, early_stopping_threshold=100)
    trainer, callback = hugging_face(
        [stopping], metric_for_best_model="diversa/body/exact", max_steps=12
    )
    trainer.train()
    assert trainer.state.global_step == 6
    # After training the weights may be those of another step, so they are measured again.
    nn.init.normal_(trainer.model.body.weight)
    expected = oracle(trainer.model.body(blobs[0]).detach())
    assert trainer.evaluate()["eval_diversa/body/exact"] == pytest.approx(expected, rel=1e-5)
    trainer.remove_callback(callback)
    assert not any("diversa" in name for name in trainer.evaluate())


def fit(module, loader, callback, **options):
    import lightning

    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    settings = quiet | {"enable_checkpointing": False, "accelerator": "cpu", "max_epochs": 1}
    trainer = lightning.Trainer(callbacks=[callback], **settings | options)
    trainer.fit(module, loader, loader)
    return callback.monitor.history


@pytest.fixture
def module():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(8, 6), nn.Linear(6, 3)

        def forward(self, x):
            # A new tensor has the default type, which the true precisions set.
            return self.head(self.body(x) @ torch.eye(6))

        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self(batch[0])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Module()


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_lightning_measures_in_the_trainers_precision(module, blobs, precision, oracle):
    from diversa.torch.lightning import MonitorCallback

    module.body.bfloat16()
    loader = DataLoader(TensorDataset(*blobs), 45)
    callback = MonitorCallback("head", loader, probe=(loader, loader), every_n_steps=1)
    first, last = (r["layers"]["head"] for r in fit(module, loader, callback, precision=precision))
    plugin = module.trainer.precision_plugin
    with plugin.val_step_context(), torch.no_grad():
        rows = torch.cat([module(plugin.convert_input(x)) for x, _ in loader])
    assert last["exact"]["vendi"] == pytest.approx(oracle(rows.double()), rel=1e-5)
    assert first["baseline"]["exact"]["n_samples"] == 90
    assert last["probe"]["test_accuracy"] > 0.5


def test_lightning_measures_through_the_strategys_wrapper(module, blobs):
    from lightning.pytorch.strategies import SingleDeviceStrategy

    from diversa.torch.lightning import MonitorCallback

    class Shifting(nn.Sequential):
        def forward(self, x):
            return self[0]([x[0] + 3, x[1]] if isinstance(x, list) else x + 3)

    class Wrapping(SingleDeviceStrategy):
        def setup(self, trainer):
            super().setup(trainer)
            self.model = Shifting(self.model)

    loader = DataLoader(TensorDataset(*blobs), 45)
    (record,) = fit(module, loader, MonitorCallback("head", loader), strategy=Wrapping())
    with Monitor(module, "head") as monitor:
        expected = monitor.measure([blobs[0] + 3])["head"].vendi()
    assert record["layers"]["head"]["exact"]["vendi"] == pytest.approx(expected, rel=1e-5)


def test_with_two_optimizers_scores_are_logged_beside_the_modules_metrics(module, blobs):
    from lightning.pytorch.loggers.logger import DummyLogger

    from diversa.torch.lightning import MonitorCallback

    class Adversarial(type(module)):
        def training_step(self, batch):
            self.manual_backward(super().training_step(batch))
            for optimizer in self.optimizers():
                optimizer.step()
            self.log("at", float(self.global_step))

        def configure_optimizers(self):
            return [torch.optim.SGD(part.parameters(), 0.01) for part in (self.body, self.head)]

    class Logger(DummyLogger):
        def log_metrics(self, metrics, step):
            logged.extend((name, step, value) for name, value in metrics.items())

    logged, model, loader = [], Adversarial(), DataLoader(TensorDataset(*blobs), 18)
    model.automatic_optimization = False
    callback = MonitorCallback("body", loader, every_n_steps=4)
    history = fit(model, loader, callback, logger=Logger(), log_every_n_steps=1, max_epochs=2)
    # The history counts as max_steps and checkpoints do: a step for each optimizer.
    steps = [4, 8, 10, 12, 16, 20]
    assert [r["step"] for r in history] == [r["metrics"]["at"] for r in history] == steps
    at = {step: value for name, step, value in logged if name == "at"}
    for score in ("diversa/body/exact", "diversa/body/running"):
        assert [at.get(step) for name, step, _ in logged if name == score] == steps
