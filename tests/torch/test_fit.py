import json
import math
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import diversa as dv
from diversa.torch import DivergenceError, Ensemble, P2BLoss

SAMPLE = Path(__file__).with_name("checkpoint-v1.npz")


def members(outputs=3, p=0.2, **options):
    def factory():
        layers = nn.Linear(8, 6), nn.ReLU(), nn.BatchNorm1d(6), nn.Dropout(p)
        return nn.Sequential(*layers, nn.Linear(6, outputs))

    return Ensemble(factory, 3, **{"seed": 0} | options)


def fit(ensemble, *loaders, **options):
    usual = {"loss": "cross_entropy", "epochs": 3, "progress": False}
    weight = {} if isinstance(options.get("loss"), P2BLoss) else {"weight": 1}
    return ensemble.fit(*loaders, **usual | weight | options)


def assert_identical(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


class Killed(BaseException):
    pass


class Fuse(TensorDataset):
    """Stops the run at a chosen read."""

    left = math.inf

    def __getitem__(self, i):
        self.left -= 1
        if self.left < 0:
            raise Killed
        return super().__getitem__(i)


@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
def test_the_history_holds_the_decomposition_of_both_sets(blobs, batches, loss):
    ensemble = members(1 if loss == "squared" else 3)
    result = fit(ensemble, batches[:2], batches[2:], loss=loss)
    assert [record["epoch"] for record in result.history] == [1, 2, 3]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["weight"] == 1
    for name, rows in (("train", slice(64)), ("validation", slice(64, None))):
        outputs, y, found = (
            ensemble(blobs[0][rows]).detach(),
            blobs[1][rows],
            result.history[-1][name],
        )
        if loss == "squared":
            pairs = [(found, dv.ensemble.decompose(outputs[:, :, 0], y, loss=loss))]
        else:
            decompose = partial(dv.ensemble.decompose, outputs.softmax(2), y)
            pairs = [
                (found, decompose(loss=loss, tight=True)),
                (found["vote"], decompose(loss="zero_one")),
            ]
        for figures, parts in pairs:
            for key in (
                "ensemble_loss",
                "member_loss",
                "diversity",
                "bound",
                "gap",
                "member_losses",
            ):
                assert figures[key] == pytest.approx(getattr(parts, key), rel=1e-5)


@pytest.mark.parametrize(
    ("scheduler", "each_step"),
    [
        (partial(lr_scheduler.StepLR, step_size=1, gamma=0.5), False),
        (partial(lr_scheduler.OneCycleLR, max_lr=0.3, total_steps=9), True),
    ],
)
def test_it_is_the_loop_that_a_user_would_write(blobs, scheduler, each_step):
    loader, spare = DataLoader(TensorDataset(*blobs), 30, shuffle=True), torch.randn(5, 8)
    ours, theirs, sgd = (
        *(Ensemble(lambda: nn.Linear(8, 3), 3, seed=0) for _ in "ab"),
        partial(torch.optim.SGD, lr=0.1),
    )
    torch.manual_seed(1)
    fit(
        ours,
        loader,
        loader,
        weight=0.5,
        optimizer=sgd,
        scheduler=scheduler,
        unlabeled_loader=[spare],
    )
    torch.manual_seed(1)
    schedule = scheduler(optimizer := sgd(theirs.parameters()))
    for _ in range(3):
        for step, (x, y) in enumerate(loader):
            optimizer.zero_grad()
            P2BLoss("cross_entropy", 0.5)(theirs(x), y, theirs(spare)).backward()
            optimizer.step()
            if each_step or step == 2:
                schedule.step()
    assert_identical(ours, theirs)


@pytest.mark.parametrize(
    ("vectorize", "options"),
    [
        (True, {"scheduler": partial(lr_scheduler.MultiStepLR, milestones=[1, 2])}),
        (False, {"scheduler": partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.5)}),
        (True, {"weight": [1], "patience": 1}),
    ],
)
@pytest.mark.parametrize("own_generator", [False, True])
def test_a_killed_run_resumes_to_the_same_result(
    blobs, tmp_path, vectorize, options, own_generator
):
    def run(seed, reads, path):
        torch.manual_seed(seed)
        data, ensemble = Fuse(*blobs), members(vectorize=vectorize)
        data.left = reads
        generator = torch.Generator().manual_seed(seed) if own_generator else None
        loader = DataLoader(data, 30, shuffle=True, generator=generator)
        return ensemble, fit(ensemble, loader, loader, checkpoint=path, **options).to_dict()

    whole, expected = run(0, math.inf, None)
    for attempt in range(20):  # each gets through one epoch at most
        try:
            resumed, found = run(attempt, 400 if attempt else 40, tmp_path / "run")
            break
        except Killed:
            pass
    assert attempt >= 3
    assert found == expected
    assert_identical(resumed, whole)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_finished_run_can_be_given_more_epochs(batches, tmp_path):
    torch.manual_seed(0)
    fit(whole := members(), batches, epochs=4)
    torch.manual_seed(0)
    for epochs in (2, 4):
        fit(longer := members(), batches, epochs=epochs, checkpoint=tmp_path / "run")
    assert_identical(longer, whole)


def test_the_saved_sample_opens_whole_and_resumes(batches, tmp_path):
    path = shutil.copy(SAMPLE, tmp_path / "run")
    options = {"checkpoint": path, "scheduler": partial(lr_scheduler.MultiStepLR, milestones=[2])}
    saved = fit(ensemble := members(), batches, batches, epochs=2, **options).history
    outputs = ensemble(torch.cat([x for x, _ in batches]))
    now = P2BLoss("cross_entropy", 0)(outputs, torch.cat([y for _, y in batches]))
    assert now.item() == pytest.approx(saved[-1]["validation"]["member_loss"], rel=1e-5)
    more = fit(members(), batches, batches, epochs=3, **options).history
    assert (more[:2], more[2]["learning_rate"]) == (saved, pytest.approx(1e-4))


def test_early_stopping_keeps_the_best_epoch(blobs):
    wrong = [(blobs[0], (blobs[1] + 1) % 3)]
    ensemble, adam = members(), partial(torch.optim.Adam, lr=0.05)
    result = fit(ensemble, [blobs], wrong, epochs=50, patience=2, optimizer=adam)
    losses = [record["validation"]["ensemble_loss"] for record in result.history]
    assert len(losses) == result.epoch + 2 == np.argmin(losses) + 3
    p = ensemble.predict(blobs[0], loss="cross_entropy").mean
    assert nn.functional.nll_loss(p.log(), wrong[0][1]).item() == pytest.approx(min(losses))


def test_the_search_starts_each_weight_alike_includes_zero_and_keeps_the_best(batches):
    def run(weight):
        torch.manual_seed(0)
        ensemble = members()
        return ensemble, fit(ensemble, batches[:2], batches[2:], weight=weight)

    ensemble, result = run([1, 0.5])
    alone = {weight: run(weight) for weight in (0, 0.5, 1)}
    assert result.losses == {weight: own.losses[weight] for weight, (_, own) in alone.items()}
    assert result.weight == min(result.losses, key=result.losses.get)
    assert_identical(ensemble, alone[result.weight][0])
    assert ("does not help" in str(result)) == (result.weight == 0)


def regression(n=40):
    x = torch.randn(2 * n, 8)
    y = x[:, 0] + torch.randn(2 * n) / 2
    return [(x[:n], y[:n])], [(x[n:], y[n:])]


def test_a_weight_that_diverges_loses_the_search_and_is_named():
    sgd = partial(torch.optim.SGD, lr=0.1)
    result = fit(members(1), *regression(), loss="squared", weight=[50], epochs=20, optimizer=sgd)
    assert (result.weight, result.losses[50]) == (0, math.inf)
    assert "does not help" in result.verdict
    assert "diverged at weight 50" in result.verdict


@pytest.mark.filterwarnings("ignore:.*collude")
def test_a_diverged_run_keeps_its_last_good_epoch(tmp_path):
    loaders, ensemble = regression(), members(1)
    options = {"loss": "squared", "weight": 10, "optimizer": partial(torch.optim.SGD, lr=0.1)}
    with pytest.raises(
        DivergenceError, match=r"diverged in epoch \d+.* Lower the weight"
    ) as caught:
        fit(ensemble, *loaders, epochs=200, checkpoint=tmp_path / "run", **options)
    good = int(str(caught.value).split("epoch ")[1].split(".")[0]) - 1
    assert good > 0
    result = fit(
        loaded := members(1), *loaders, epochs=good, checkpoint=tmp_path / "run", **options
    )
    assert len(result.history) == good
    assert_identical(ensemble, loaded)
    assert all(p.isfinite().all() for p in ensemble.parameters())


def test_members_that_collude_are_warned_of():
    adam = partial(torch.optim.Adam, lr=0.03)
    with pytest.warns(UserWarning, match="the members collude") as caught:
        result = fit(
            members(1, 0), *regression(), loss="squared", weight=1.05, epochs=80, optimizer=adam
        )
    assert (len(caught), result.history[-1]["warning"]) == (1, "collusion")


@pytest.mark.parametrize("validated", [False, True])
def test_vanished_diversity_is_warned_of(validated):
    loaders = [[(torch.randn(12, 8), torch.arange(12) % 3)] for _ in range(1 + validated)]
    with pytest.warns(UserWarning, match="diversity has vanished"):
        fit(members(p=0), *loaders, epochs=120, optimizer=partial(torch.optim.Adam, lr=0.1))


def test_progress_names_the_epoch_and_the_loss(batches, capsys):
    fit(members(), batches, batches, progress=True)
    assert "weight 1, epoch 3/3, validation loss" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": 0.5}, "another weight"),
        ({"optimizer": partial(torch.optim.AdamW, lr=0.5)}, "another optimizer"),
        ({"loss": P2BLoss("cross_entropy", tight=False)}, "another loss"),
        ({"scheduler": partial(lr_scheduler.CosineAnnealingLR, T_max=7)}, "another scheduler"),
        ({"epochs": 2}, "at epoch 3"),
        ({"p": 0.5}, "another set of layers"),
        ({"seed": 1}, "another seed"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(batches, tmp_path, change, message):
    options = {"checkpoint": (path := tmp_path / "run")}
    options["scheduler"] = partial(lr_scheduler.CosineAnnealingLR, T_max=3)
    fit(members(), batches, **options)
    build = {key: change.pop(key) for key in ("p", "seed") if key in change}
    before = path.read_bytes()
    with pytest.raises(dv.InputError, match=message):
        fit(members(**build), batches, **options | change)
    assert path.read_bytes() == before


def test_a_damaged_or_pickled_file_is_refused_and_left_alone(batches, tmp_path):
    torch.save(members().state_dict(), path := tmp_path / "run")
    for content in (path.read_bytes(), SAMPLE.read_bytes()[:-100], b""):
        path.write_bytes(content)
        with pytest.raises(dv.InputError, match="not a checkpoint"):
            fit(members(), batches, checkpoint=path)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "auto"}, "needs held-out data"),
        ({"patience": 3}, "needs held-out data"),
        ({"epochs": 0}, "epochs must be"),
        ({"optimizer": torch.optim.SGD([torch.ones(1)])}, "pass a function"),
        ({"optimizer": lambda _: torch.optim.SGD([torch.ones(1)])}, "the ensemble's parameters"),
        ({"optimizer": torch.optim.LBFGS}, "closure"),
        (
            {"optimizer": lambda p: torch.optim.SGD([{"params": p}, {"params": []}])},
            "vectorize=False",
        ),
        ({"loss": P2BLoss("cross_entropy", unlabeled_weight=1)}, "Pass an unlabeled_loader"),
        ({"train_loader": [(torch.ones(1, 8), torch.ones(1))]}, "drop_last"),
        ({"unlabeled_loader": []}, "unlabeled_loader gave no batches"),
        ({"train_loader": []}, "train_loader gave no batches"),
        ({"train_loader": iter([])}, "one epoch"),
        ({"train_loader": [torch.ones(4, 8)]}, "no labels"),
        ({"train_loader": [(torch.ones(4, 8) / 0, torch.ones(4))]}, "train_loader holds NaN"),
        ({"validation_loader": [(torch.ones(4, 8) / 0, torch.ones(4))]}, "validation_loader holds"),
    ],
)
def test_bad_input_is_named(batches, options, message):
    with pytest.raises(dv.InputError, match=message):
        fit(members(), **{"train_loader": batches} | options)


@pytest.mark.parametrize("vectorize", [False, True])
def test_unlabelled_inputs_leave_batch_norms_statistics_alone(batches, vectorize):
    loss = P2BLoss("cross_entropy", unlabeled_weight=1e-12)
    fit(plain := members(p=0, vectorize=vectorize), batches)
    shifted = members(p=0, vectorize=vectorize)
    fit(shifted, batches, loss=loss, unlabeled_loader=[batches[0][0] + 10])
    torch.testing.assert_close(shifted(batches[0][0]), plain(batches[0][0]), atol=1e-2, rtol=0)


def test_a_search_refuses_an_optimiser_that_is_reused(batches):
    optimizer = torch.optim.SGD((ensemble := members()).parameters())
    with pytest.raises(dv.InputError, match="same optimiser"):
        fit(ensemble, batches, batches, weight=[1], optimizer=lambda _: optimizer)


def test_a_subclass_of_the_loss_is_used_at_every_weight(batches):
    seen = set()

    class Own(P2BLoss):
        def forward(self, *arguments):
            seen.add(self.weight)
            return super().forward(*arguments)

    fit(members(), batches, batches, loss=Own("cross_entropy"), weight=[0.5], epochs=1)
    assert seen == {0, 0.5}


def test_targets_far_from_zero_are_no_perfect_fit():
    ((x, y),), _ = regression(400)
    adam = partial(torch.optim.Adam, lr=1.0)
    ensemble = Ensemble(lambda: nn.Linear(8, 1), 3)
    last = fit(
        ensemble, [(x, y + 50)], loss="squared", weight=0.5, epochs=200, optimizer=adam
    ).history[-1]
    assert last["train"]["blind_loss"] == pytest.approx(y.var(correction=0).item(), rel=1e-4)
    assert (last["train"]["ensemble_loss"] < 0.4, last["warning"]) == (True, None)


def test_by_default_diversity_is_trained_for_only_where_validation_data_can_judge_it(tmp_path):
    batches = [(torch.eye(8), torch.arange(8) % 3)]
    assert fit(members(), batches, weight=None).weight == 0
    assert list(fit(members(), batches, batches, weight=None).losses) == [0, 0.5, 0.9, 1]
    assert fit(members(), batches, batches, loss=P2BLoss("cross_entropy")).weight == 1
    with pytest.raises(dv.InputError, match="unlabeled_loader would do nothing"):
        fit(members(), batches, weight=None, unlabeled_loader=batches)
    fit(members(), batches, batches, checkpoint=tmp_path / "run.npz")
    resumed = fit(
        members(), batches, batches, checkpoint=tmp_path / "run.npz", weight=None, epochs=4
    )
    assert (resumed.weight, len(resumed.history)) == (1, 4)
