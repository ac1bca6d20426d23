"""Training with a monitor is training without one."""

import copy
import io
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    checkpoint_sequential,
    create_selective_checkpoint_contexts,
)
from torch.utils.data import DataLoader, Dataset

import diversa as dv
from diversa.torch import Monitor, _passes, probe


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


one_graph = pytest.mark.skipif(torch.__version__ < "2.8", reason="the hooks split the graph")


@pytest.fixture
def no_trial_builds():
    """Or Inductor builds a program, and starts Python, for each set of vector instructions."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": True}):
        yield


@one_graph
@pytest.mark.usefixtures("no_trial_builds")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_keeps_one_graph_and_its_weights(mlp, blobs, backend):
    """The second model finds the first one's code in the cache, compiled without hooks."""
    states = []
    for watched in (False, True):
        run = torch.compile(model := mlp(), backend=backend, fullgraph=True)
        states.append(train(model, blobs, watched=watched, run=run))
    assert_identical(*states)


@pytest.mark.parametrize("older_pytorch", [False, True])
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # the compiler's own, at a graph break
def test_a_compiled_model_has_the_scores_of_the_plain_one(mlp, blobs, older_pytorch, monkeypatch):
    if older_pytorch:
        monkeypatch.setattr("diversa.torch.monitoring._hooks._CAN_TRACE_HOOKS", False)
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


class Block(nn.Module):
    """After the watched layer, it runs the kinds of operation that the monitor runs too."""

    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh())
        self.outer = nn.Linear(8, 8)

    def forward(self, x, attention_mask=None):
        x = self.inner(x).float()
        x = x * (x * x).mean(1, keepdim=True) + (x * x).sum(1, keepdim=True) * x
        return self.outer(x)


def saving(*kept):
    def policy(context, operation, *args, **kwargs):
        is_kept = operation in kept
        return CheckpointPolicy.MUST_SAVE if is_kept else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, policy)
    return partial(checkpoint, use_reentrant=False, context_fn=contexts)


SUMS = torch.ops.aten.mean.dim, torch.ops.aten.sum.dim_IntList, torch.ops.aten.addmm.default
CHECKPOINTING = {
    "none": lambda block, *inputs: block(*inputs),
    "reentrant": partial(checkpoint, use_reentrant=True),
    "not reentrant": partial(checkpoint, use_reentrant=False),
    "nested": partial(checkpoint, partial(checkpoint, use_reentrant=False), use_reentrant=False),
    "sequential": lambda block, x, _: checkpoint_sequential(
        [block, torch.tanh], 2, x, use_reentrant=False
    ),
    "wrapper": lambda block, *inputs: checkpoint_wrapper(block)(*inputs),
    "selective": saving(*SUMS),
}


class Checkpointed(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run, self.embed, self.block = run, nn.Linear(3, 8), Block()

    def forward(self, x, mask=None):
        return self.run(self.block, self.embed(x), mask)


def train_checkpointed(run, *, watched, masked, autocast=False, compiled=False):
    """Three steps, each on the gradients of two batches, with a record between the two."""
    torch.manual_seed(0)
    model, batches = Checkpointed(run), torch.randn(6, 50, 4, 3)
    mask = torch.arange(4) <= torch.arange(50)[:, None] % 4 if masked else None
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    monitor = Monitor(model, "block.inner") if watched else None
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    for i, x in enumerate(batches):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = call(x, mask).float().square().mean()
        loss.backward()
        if i % 2:
            optimizer.step()
            optimizer.zero_grad()
        elif monitor:
            monitor.measure([x])
            running = monitor.record(step=i)["layers"]["block.inner"]["running"]
            assert running["n_samples"] == (100 if i else 50)
    return model.state_dict()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", CHECKPOINTING)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_weights_are_bit_identical_under_checkpointing_and_accumulation(kind, masked, autocast):
    train = partial(train_checkpointed, CHECKPOINTING[kind], masked=masked, autocast=autocast)
    assert_identical(train(watched=False), train(watched=True))


@one_graph
@pytest.mark.parametrize("kind", ["not reentrant", "selective"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_weights_are_bit_identical_under_checkpointing_in_one_compiled_graph(kind):
    train = partial(train_checkpointed, CHECKPOINTING[kind], masked=True, compiled=True)
    assert_identical(train(watched=False), train(watched=True))


def test_a_gpus_random_state_is_set_only_if_it_moved(monkeypatch):
    """Setting it makes cuDNN seed its RNNs' dropout anew. Two pretended GPUs stand in here."""
    states, restored = [torch.zeros(1), torch.zeros(1)], []
    pretended = {
        "is_initialized": lambda: True,
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_rng_state_all": lambda: [state.clone() for state in states],
        "get_rng_state": states.__getitem__,
        "set_rng_state": lambda state, device: restored.append((device, state.item())),
    }
    for name, function in pretended.items():
        monkeypatch.setattr(torch.cuda, name, function)
    with _passes.undisturbed(nn.Identity()):
        states[1] += 1
    assert restored == [(1, 0)]


def test_data_parallel_over_several_devices_is_refused_at_once(mlp):
    wrapped = nn.DataParallel(mlp())
    wrapped.device_ids = [0, 1]
    with pytest.raises(dv.InputError, match="Use DistributedDataParallel"):
        Monitor(wrapped, "1")
