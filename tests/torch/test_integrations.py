import json
import subprocess
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import diversa as dv
from diversa.torch import Monitor
from diversa.torch.torchmetrics import VendiScore

# The frameworks give advice about workers and devices. Our own warnings stay errors.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightning", "ignore:::torch", "ignore:::transformers"
)


def board(folder):
    events = EventAccumulator(str(next(folder.rglob("events.out*")).parent)).Reload()
    return {tag: [e.value for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def exact(model, layer, loader):
    with Monitor(model, layer) as monitor:
        return monitor.measure(loader)[layer].vendi()


def test_lightning_logs_to_tensorboard_resumes_and_trains_the_same(mlp, blobs, tmp_path):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import TensorBoardLogger

    from diversa.torch.lightning import MonitorCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.diversity = mlp(), VendiScore()

        def forward(self, x):
            return self.net(x)

        def on_after_batch_transfer(self, batch, _):
            return batch[0] + 1, batch[1]

        def on_train_epoch_end(self):
            self.log("count", self.current_epoch + 1.0)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_acc", (self(batch[0]).argmax(1) == batch[1]).float().mean())
            self.diversity.update(self.net[:6](batch[0]))
            self.log("vendi", self.diversity)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loader = DataLoader(TensorDataset(*blobs), 30)

    def fit(name, callbacks, epochs=2, every=1, **options):
        logger = TensorBoardLogger(tmp_path / name)
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
        quiet["check_val_every_n_epoch"] = every
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=callbacks, logger=logger, **quiet)
        trainer.fit(module := Module(), loader, loader, **options)
        return module

    callback = MonitorCallback(["net.5"], loader, history=tmp_path / "h", probe=(loader, loader))
    watched = fit("watched", [callback])
    torch.testing.assert_close(watched.state_dict(), fit("plain", []).state_dict(), rtol=0, atol=0)
    assert not watched.net[5]._forward_hooks
    logged, last = board(tmp_path / "watched"), dv.read_history(tmp_path / "h")[-1]
    assert logged["diversa/net.5/exact"][1] == pytest.approx(
        exact(watched, "net.5", [blobs[0] + 1])
    )
    assert logged["diversa/net.5/exact"] == pytest.approx(logged["vendi"])
    assert len(logged["diversa/net.5/probe_test_accuracy"]) == 2
    assert last["layers"]["net.5"]["running"]["n_samples"] == 90
    assert last["metrics"]["val_acc"] == pytest.approx(logged["val_acc"][-1])
    fit("resumed", [callback], 3, ckpt_path=next((tmp_path / "watched").rglob("*.ckpt")))
    best = ModelCheckpoint(monitor="diversa/net.5/exact")
    fit("second stage", [callback, best], 3, every=2)
    history = dv.read_history(tmp_path / "h")
    assert [(r["epoch"], r["metrics"]["count"]) for r in history] == [*enumerate([1, 2, 3] * 2, 1)]
    assert ["val_acc" in r["metrics"] for r in history[3:]] == [False, True, False]
    assert best.best_model_score == pytest.approx(history[4]["layers"]["net.5"]["exact"]["vendi"])


@pytest.mark.parametrize("evaluation", ["epoch", "no"])
def test_hugging_face_logs_to_tensorboard_and_trains_the_same(tmp_path, evaluation, oracle):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    from diversa.torch.huggingface import MonitorCallback

    ids, real = torch.randint(40, (24, 6)), torch.arange(6) <= torch.arange(24)[:, None] % 6
    rows = [
        {"input_ids": ids[i], "attention_mask": real[i].long(), "labels": i % 2} for i in range(24)
    ]
    layer, sizes = "bert.encoder.layer.0", {"hidden_size": 16, "intermediate_size": 16}

    def trainer(name):
        torch.manual_seed(0)
        config = BertConfig(vocab_size=40, num_hidden_layers=1, num_attention_heads=2, **sizes)
        arguments = TrainingArguments(
            tmp_path / name,
            num_train_epochs=2,
            eval_strategy=evaluation,
            logging_strategy="epoch",
            save_strategy="no",
            report_to="tensorboard",
            disable_tqdm=True,
            use_cpu=True,
        )
        model = BertForSequenceClassification(config)
        return Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)

    watched, plain = trainer("watched"), trainer("plain")
    loaders = watched.get_train_dataloader(), watched.get_eval_dataloader()
    callback = MonitorCallback(watched, [layer], loaders[1], probe=loaders)
    watched.add_callback(callback)
    for each in (watched, plain):
        torch.manual_seed(1)
        each.train()
    torch.testing.assert_close(watched.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        tokens = watched.model.eval().bert(ids, real.long()).last_hidden_state
    logged, history = board(tmp_path / "watched"), callback.monitor.history
    expected = oracle((tokens * real[:, :, None]).sum(1))
    assert logged[f"train/diversa/{layer}/exact"][1] == pytest.approx(expected, rel=1e-5)
    assert logged["train/loss"] == board(tmp_path / "plain")["train/loss"]
    assert [r["layers"][layer]["running"]["n_samples"] for r in history] == [24, 24]
    assert [r["metrics"]["loss"] for r in history] == pytest.approx(logged["train/loss"])
    assert ("eval_loss" in history[0]["metrics"]) == (evaluation == "epoch")
    assert not watched.model.get_submodule(layer)._forward_hooks


@pytest.mark.parametrize("q", [0, 1, 2])
def test_the_metric_scores_each_batch_and_all_of_them(q, oracle):
    x, metric = torch.randn(50, 7), VendiScore(q)
    for batch in x.split(16):
        assert metric(batch).item() == pytest.approx(oracle(batch, q))
    assert metric.compute().item() == pytest.approx(oracle(x, q))
    with pytest.raises(dv.InputError, match="3 features, and others 7"):
        metric(torch.eye(3))
    assert metric.n_samples == 50
    metric.reset()
    metric.update(torch.eye(3))
    assert metric.compute().item() == pytest.approx(3)
    metric.update(torch.eye(3) / 0)
    assert metric.compute().isnan()


@pytest.mark.skipif(torch.__version__ < "2.8", reason="FSDP2 needs a GPU")
def test_two_processes_give_the_score_of_one(tmp_path, oracle, python):
    script = Path(__file__).with_name("two_processes.py")
    ranks = [subprocess.Popen(python(script, r, tmp_path)) for r in range(2)]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["cuts"] == second["cuts"]
    alone = first["alone"]
    assert alone["exact"]["vendi"] == pytest.approx(oracle(first["rows"]))
    for cut, (score, entry) in first["cuts"].items():
        assert score == pytest.approx(alone["exact"]["vendi"])
        for source in ("running", "exact", "probe"):
            assert entry[source] == pytest.approx(alone[source], rel=1e-5)
        assert len((tmp_path / f"history-{cut}").read_text().splitlines()) == 1
        weights, (sharded,) = first["sharded"][cut]  # under FSDP2, before its first step
        assert weights == first["unwatched"]
        for source in ("exact", "probe"):
            assert sharded[source] == pytest.approx(alone[source], rel=1e-5)


def test_measuring_an_accelerate_loader_does_not_move_its_shuffle(mlp, blobs):
    from accelerate.data_loader import prepare_data_loader

    def orders(measured):
        torch.manual_seed(0)
        loader = DataLoader(TensorDataset(*blobs), 45, shuffle=True)
        loader, seen = prepare_data_loader(loader, use_seedable_sampler=True), []
        with Monitor(mlp(), "5") as monitor:
            for _ in range(3):
                seen += [y.tolist() for _, y in loader]
                if measured:
                    monitor.measure(loader)
        return seen

    assert orders(True) == orders(False)


def test_lightning_records_by_steps_resumes_and_does_not_augment_what_it_measures(
    mlp, blobs, tmp_path
):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import TensorBoardLogger

    from diversa.torch.lightning import MonitorCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, x):
            return self.net(x)

        def on_after_batch_transfer(self, batch, _):
            return (
                batch[0] + torch.randn_like(batch[0]) if self.trainer.training else batch[0]
            ), batch[1]

        def training_step(self, batch):
            self.log("at", self.global_step + 1.0)
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loader, path = DataLoader(TensorDataset(*blobs), 8), tmp_path / "h"  # 6 steps an epoch

    def fit(name, every, **options):
        callbacks = [ModelCheckpoint(tmp_path / name, "{epoch}", save_top_k=-1)]
        if every:
            callbacks.append(MonitorCallback("net.5", loader, history=path, every_n_steps=every))
        lightning.Trainer(
            max_epochs=2,
            accumulate_grad_batches=2,
            callbacks=callbacks,
            logger=TensorBoardLogger(tmp_path / name),
            enable_progress_bar=False,
            enable_model_summary=False,
            accelerator="cpu",
        ).fit(module := Module(), loader, **options)
        return module, [(r["epoch"], r["step"], r["ends_epoch"]) for r in dv.read_history(path)]

    watched, places = fit("watched", 4)
    assert places == [(1, 4, False), (1, 6, True), (2, 8, False), (2, 12, True)]
    torch.testing.assert_close(
        watched.state_dict(), fit("plain", 0)[0].state_dict(), rtol=0, atol=0
    )
    history = dv.read_history(path)
    assert [record["metrics"]["at"] for record in history] == [4, 6, 8, 12]
    scores = [record["layers"]["net.5"]["exact"]["vendi"] for record in history]
    assert scores[-1] == pytest.approx(exact(watched, "net.5", loader))
    assert board(tmp_path / "watched")["diversa/net.5/exact"] == pytest.approx(scores)
    baseline = history[0]["layers"]["net.5"]["baseline"]["exact"]["vendi"]
    assert baseline == pytest.approx(exact(mlp(), "5", loader))
    resumed = fit("resumed", 5, ckpt_path=tmp_path / "watched" / "epoch=0.ckpt")[1]
    assert resumed == [*places[:3], (2, 10, False), (2, 12, True)]
    assert [step for _, step, _ in fit("second stage", 6)[1][5:]] == [18, 24]


def test_hugging_face_records_one_epoch_of_packed_text_by_steps_and_resumes(tmp_path):
    import transformers as hf

    from diversa.torch.huggingface import MonitorCallback

    rows = [{"input_ids": torch.randint(40, (3 + i % 4,)).tolist()} for i in range(48)]
    layer, path = "model.layers.0", tmp_path / "h"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}

    def train(every, **options):
        torch.manual_seed(0)
        model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=40, num_hidden_layers=1, **sizes))
        arguments = hf.TrainingArguments(
            tmp_path / "run",
            num_train_epochs=1,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            logging_steps=2,
            save_steps=2,
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        collator = hf.DataCollatorWithFlattening()
        trainer = hf.Trainer(model, arguments, collator, train_dataset=rows)
        if every:
            trainer.add_callback(MonitorCallback(trainer, layer, history=path, every_n_steps=every))
        trainer.train(**options)
        return trainer

    plain, watched = train(0), train(2)
    torch.testing.assert_close(watched.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    losses = [log["loss"] for log in plain.state.log_history if "loss" in log]
    for _ in range(2):
        history = dv.read_history(path)
        assert [(r["step"], r["ends_epoch"]) for r in history] == [(2, 0), (4, 0), (6, 1)]
        assert [r["layers"][layer]["running"]["n_samples"] for r in history] == [16] * 3
        assert [r["metrics"]["loss"] for r in history] == pytest.approx(losses)
        train(2, resume_from_checkpoint=tmp_path / "run" / "checkpoint-2")
