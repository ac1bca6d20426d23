"""What a GPU needs, checked on stand-ins. ``make gpu`` checks the same on a real one."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import diversa as dv
from diversa._core import _checks
from diversa.embed import _texts
from diversa.torch import Ensemble, P2BLoss, VendiLoss
from diversa.torch.ensembles import _p2b
from diversa.torch.torchmetrics import VendiScore

MPS, CPU = torch.device("mps"), torch.device("cpu")


class PretendedMPS(TorchFunctionMode):
    """Keeps the tensors of "mps" on the CPU. As MPS does, it refuses float64 and mixed devices."""

    def __init__(self):
        super().__init__()
        self.storages = {}

    def holds(self, x):
        return isinstance(x, Tensor) and x.untyped_storage()._cdata in self.storages

    def __torch_function__(self, func, types, args=(), kwargs=None):
        leaves, name = tree_leaves((args, kwargs)), func.__name__
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        is_there = any(map(self.holds, tensors))
        if name == "__get__" and is_there:
            answers = {"device": MPS, "is_mps": True, "is_cpu": False}
            if func.__self__.__name__ in answers:
                return answers[func.__self__.__name__]
        if name == "_parse_to" or func is torch.device:
            return func(*args, **kwargs or {})
        named = [str(x) for x in leaves if isinstance(x, str | torch.device)]
        if "mps" in named or "cpu" in named or name == "cpu":
            is_there = "mps" in named
        elif name == "to":
            is_there = self.holds(tensors[-1])
        elif is_there and name not in ("copy_", "__set__", "_has_compatible_shallow_copy_type"):
            assert all(self.holds(x) or not x.ndim for x in tensors), f"{name} mixes devices"
        args, kwargs = tree_map(self.on_cpu, (args, kwargs or {}))
        result = func(*args, **kwargs)
        if name in ("to", "cpu", "as_tensor") and self.holds(result) != is_there:
            result = result.clone()
        for x in tree_leaves(result):
            if is_there and isinstance(x, Tensor):
                if x.dtype == torch.float64:
                    raise TypeError("MPS has no float64")
                self.storages[x.untyped_storage()._cdata] = x.untyped_storage()
        return result

    @staticmethod
    def on_cpu(x):
        return CPU if isinstance(x, str | torch.device) and str(x) == "mps" else x


class HostReads(TorchFunctionMode):
    """Lists the calls that would make the host wait for a device."""

    NAMES = ("__bool__", "__float__", "__int__", "item", "tolist", "cpu", "nonzero")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_masking = func.__name__ == "__getitem__" and getattr(args[1], "dtype", 0) == torch.bool
        if func.__name__ in self.NAMES or is_masking:
            self.calls.append(func.__name__)
        return func(*args, **kwargs or {})


def test_the_metric_scores_batches_on_mps_and_moves_there_with_its_rows(oracle):
    x, moved = torch.randn(20, 5), VendiScore()
    moved.update(x[:10])
    with PretendedMPS():
        fresh = VendiScore().to("mps")
        scores = [fresh(x.to("mps")), moved.to("mps")(x[10:].to("mps")), moved.compute()]
        assert {score.device for score in scores} == {MPS}
    assert scores == pytest.approx([oracle(x), oracle(x[10:]), oracle(x)], rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "width"),
    [("squared", 1), ("gaussian", 2), ("cross_entropy", 2), (nn.L1Loss(reduction="none"), 1)],
)
def test_float64_targets_train_on_mps_as_on_the_cpu(loss, width):
    x, y = torch.randn(6, 3), torch.arange(6, dtype=torch.float64)[:, None] % 2

    def losses(device):
        model = Ensemble(lambda: nn.Linear(3, width), 2, seed=0).to(device)
        first = P2BLoss(loss)(model(x.to(device)), y.numpy()).item()
        fit = model.fit([(x, y)], loss=loss, epochs=1, optimizer=torch.optim.SGD, progress=False)
        return first, fit.history[0]["train"]["member_loss"]

    with PretendedMPS():
        found = losses("mps")
    assert found == pytest.approx(losses("cpu"))


def test_mps_is_the_default_device_of_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with PretendedMPS():
        assert _checks.device(None) == MPS
        assert not _texts._is_cpu(None)


@pytest.mark.parametrize("factory_starts_cuda", [False, True])
@pytest.mark.parametrize("users_seed", [123, None])
def test_building_keeps_the_seed_that_waits_for_cuda(monkeypatch, factory_starts_cuda, users_seed):
    generator, tracker, seen = torch.Generator(), type(torch.cuda._lazy_seed_tracker)(), []
    cuda = SimpleNamespace(is_started=False)
    monkeypatch.setattr(torch.cuda, "_lazy_seed_tracker", tracker)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: cuda.is_started)
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 1)

    def start():
        if not cuda.is_started:
            cuda.is_started = True
            for call, _ in filter(None, tracker.get_calls()):
                call()

    def factory():
        if factory_starts_cuda:
            start()
            assert generator.initial_seed() == torch.initial_seed()
        seen.append(torch.initial_seed())
        return nn.Linear(2, 2)

    if users_seed:
        torch.manual_seed(users_seed)
    Ensemble(factory, 2, seed=0)
    start()
    assert generator.initial_seed() not in seen
    assert users_seed in (None, generator.initial_seed())


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_running_out_of_memory_is_raised_and_does_not_end_batching(error):
    errors, calls = [error], []

    class Hungry(nn.Linear):
        def forward(self, x):
            calls.append(len(x))
            if errors:
                raise errors.pop()
            return super().forward(x)

    model = Ensemble(lambda: Hungry(2, 2), 3, vectorize=True)
    with pytest.raises(RuntimeError, match="memory"):
        model(torch.ones(8, 2))
    model(torch.ones(4, 2))
    assert calls == [8, 4]


@pytest.mark.parametrize("device_of_labels", ["cpu", "meta"])
def test_cross_entropy_reads_nothing_from_the_device(monkeypatch, device_of_labels):
    monkeypatch.setattr(_p2b, "no_autocast", nullcontext)  # the meta device has no autocast
    outputs = torch.empty(3, 5, 4, device="meta", requires_grad=True)  # any read of it raises
    y = torch.zeros(5, dtype=torch.int64, device=device_of_labels)
    P2BLoss("cross_entropy")(outputs, y, unlabeled=outputs).backward()
    assert outputs.grad.shape == outputs.shape


@pytest.mark.parametrize("label", [2, -100, 0.5])
def test_a_bad_label_on_a_device_makes_the_loss_nan_and_fit_names_it(label):
    with PretendedMPS():
        x, y = torch.ones(2, 3, device="mps"), torch.tensor([0, label], device="mps")
        model = Ensemble(lambda: nn.Linear(3, 2), 2).to("mps")
        criterion = P2BLoss("cross_entropy", weight=0)
        assert criterion(model(x), y).isnan()
        with pytest.raises(dv.InputError, match=f"y holds {label}"):
            criterion(model(x), y.cpu())
        with pytest.raises(dv.InputError, match=f"y holds {label}"):
            model.fit([(x, y)], loss=criterion, epochs=1, optimizer=torch.optim.SGD, progress=False)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40), (5000, 64)])
@pytest.mark.parametrize(("q", "reads"), [(0.5, 1), (1, 1), (2, 0), (math.inf, 1)])
def test_vendi_loss_reads_only_the_eigenvalues(shape, q, reads):
    x = torch.randn(shape, requires_grad=True)
    with HostReads() as host:
        VendiLoss(q)(x).backward()
    assert host.calls == ["cpu"] * reads
