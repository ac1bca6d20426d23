"""Training with a monitor is training without one."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

from diversa.torch import Monitor, probe


class Augmented(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        noise = random.random() + np.random.rand() + torch.rand(())  # noqa: NPY002
        return self.x[i] + noise / 10, self.y[i]


def train(model, blobs, *, watched, run=None, autocast=False, **loading):
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    loader = DataLoader(Augmented(*blobs), 30, shuffle=True, **loading)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    monitor = Monitor(run or model, ["1", "5"], probe=(loader, loader)) if watched else None
    for _ in range(2):
        for x, y in loader:
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                if monitor:
                    monitor.measure(loader)
                loss = nn.functional.cross_entropy((run or model)(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if monitor:
            assert monitor.end_epoch()["layers"]["5"]["running"]["n_samples"] == 90
    return model.state_dict()


def assert_identical(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"autocast": True},
        lambda: {"generator": torch.Generator().manual_seed(3)},
        lambda: {"num_workers": 1, "persistent_workers": True},
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_weights_come_out_bit_identical(mlp, blobs, options):
    assert_identical(*(train(mlp(), blobs, watched=w, **options()) for w in (False, True)))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_keeps_one_graph_and_its_weights(mlp, blobs, backend):
    """The second model finds the first one's code in the cache, compiled without hooks."""
    states = []
    for watched in (False, True):
        run = torch.compile(model := mlp(), backend=backend, fullgraph=True)
        states.append(train(model, blobs, watched=watched, run=run))
    assert_identical(*states)


def test_a_compiled_model_has_the_scores_of_the_plain_one(mlp, blobs):
    scores = []
    for wrap in (lambda m: m, lambda m: torch.compile(m, backend="aot_eager")):
        model = wrap(mlp())
        model(blobs[0])
        with Monitor(model, ["1"]) as monitor:
            model(blobs[0])
            monitor.measure([blobs[0]])
            scores.append(monitor.end_epoch()["layers"])
        model(blobs[0])
        with pytest.warns(UserWarning, match="no score"):
            monitor.end_epoch()
    assert scores[0] == scores[1]


@pytest.mark.parametrize("fails", [False, True])
def test_modes_and_hooks_are_left_as_found(mlp, batches, fails):
    model = mlp()
    model[1].eval()
    modes = [module.training for module in model.modules()]
    try:
        with Monitor(model, ["1", "5"]) as monitor:
            monitor.measure(batches + [torch.ones(2, 3)] * fails)
    except RuntimeError:
        assert fails
    assert [module.training for module in model.modules()] == modes
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert torch.is_grad_enabled()


def test_a_probe_changes_nothing_in_the_body(mlp, batches):
    model = mlp()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert "1.running_mean" in before
    probe(model, "5", batches, batches)
    assert_identical(model.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


def test_copies_of_the_model_are_not_watched_and_load_without_diversa(mlp, blobs):
    with Monitor(model := mlp(), "5") as monitor:
        torch.save(model, file := io.BytesIO())
        assert b"diversa." not in file.getvalue()
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        for each in (model, copy.deepcopy(model), loaded):
            assert each(blobs[0]).shape == (90, 3)
        assert monitor.end_epoch()["layers"]["5"]["running"]["n_samples"] == 90


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_counts_each_row_once(mlp, blobs, reentrant):
    with Monitor(model := mlp(), "4") as monitor:
        checkpoint(model, blobs[0].requires_grad_(), use_reentrant=reentrant).sum().backward()
        assert monitor.end_epoch()["layers"]["4"]["running"]["n_samples"] == 90
