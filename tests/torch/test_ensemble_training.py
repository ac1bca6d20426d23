"""Mixed precision, further losses, prediction over a loader, export, and the choice of weight."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from diversa import InputError
from diversa.torch import Ensemble, P2BLoss
from diversa.torch.ensembles import _fit

X = torch.randn(256, 4, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([[1.0], [-2.0], [0.5], [0.0]])
BATCHES = list(zip(X.split(32), Y.split(32), strict=True))


def members(outputs=1, **options):
    def factory():
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, outputs))

    return Ensemble(factory, 3, seed=0, **options)


def fit(model, *loaders, **options):
    usual = {"loss": "squared", "epochs": 12, "weight": 0, "progress": False}
    optimizer = partial(torch.optim.Adam, lr=0.02)
    return model.fit(*loaders or [BATCHES], optimizer=optimizer, **usual | options)


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("precision", [None, "bfloat16", torch.float16, "float32"])
def test_mixed_precision_trains_as_well_as_full(vectorize, precision):
    model, types = members(vectorize=vectorize), set()
    model.register_forward_hook(lambda module, inputs, output: types.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16, enabled=precision in (None, "float32")):
        fit(model, precision=precision)
    assert {str(dtype) for dtype in types} == {
        f"torch.{str(precision or 'bfloat16').split('.')[-1]}"
    }
    assert (model.predict(X, loss="squared").mean - Y).square().mean() < 0.03


def test_float16_resumes_where_an_unbroken_run_ends(tmp_path):
    whole, resumed = members(), members()
    fit(whole, epochs=4, precision="float16")
    for epochs in (2, 4):
        fit(resumed, epochs=epochs, precision="float16", checkpoint=tmp_path / "run.npz")
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="another precision"):
        fit(resumed, checkpoint=tmp_path / "run.npz")
    with pytest.raises(InputError, match="precision must be"):
        fit(resumed, precision="half")


def test_the_gaussian_terms_are_those_of_a_mixture(rng):
    outputs, y = rng.normal(size=(3, 50, 4)) - [0, 0, 6, 0], rng.normal(size=(50, 2))
    outputs[:, :, :2] = y + 0.05 * outputs[:, :, :2]
    densities = norm.pdf(y, outputs[:, :, :2], np.exp(outputs[:, :, 2:] / 2)).prod(axis=2)
    member, mixture = -np.log(densities).mean(), -np.log(densities.mean(axis=0)).mean()
    given = torch.tensor(outputs), torch.tensor(y)
    assert P2BLoss("gaussian", 0)(*given).item() == pytest.approx(member)
    plain = member - (densities / densities.max(axis=0)).var(axis=0).mean() / 2
    assert P2BLoss("gaussian", tight=False)(*given).item() == pytest.approx(plain)
    assert mixture < P2BLoss("gaussian")(*given).item() < plain < 0


def test_the_gaussian_likelihood_tells_noise_from_ignorance():
    torch.manual_seed(0)
    x = torch.rand(1024, 4) * 2 - 1
    y = x[:, 1] + torch.where(x[:, 0] > 0, 0.3, 0.05) * torch.randn(1024)
    model, batches = members(2), list(zip(x.split(64), y.split(64), strict=True))
    last = fit(model, batches, loss="gaussian", epochs=25).history[-1]["train"]
    assert last["ensemble_loss"] <= last["bound"] < 0 < last["blind_loss"]
    near, far = (model.predict(x * scale, loss="gaussian") for scale in (1, 10))
    assert near.mean.shape == y.shape
    assert near.aleatoric[x[:, 0] > 0.3].median().sqrt() == pytest.approx(0.3, rel=0.2)
    assert near.aleatoric[x[:, 0] < -0.3].median().sqrt() == pytest.approx(0.05, rel=0.5)
    assert far.epistemic.median() > 50 * near.epistemic.median()
    with pytest.raises(InputError, match="two outputs"):
        fit(members(1), loss="gaussian")


def test_a_loss_of_ones_own_that_is_squared_loss_trains_as_that_does(tmp_path):
    named, own = members(), members()
    expected = fit(named, epochs=2, weight=0.5).history[-1]["train"]
    loss = nn.MSELoss(reduction="none")
    result = fit(own, epochs=2, weight=0.5, loss=loss, checkpoint=tmp_path / "run.npz")
    assert result.history[-1]["train"]["diversity"] == pytest.approx(expected["diversity"], 1e-3)
    torch.testing.assert_close(
        own.predict(X, loss=loss).mean, named.predict(X, loss="squared").mean
    )


def test_a_loss_of_ones_own_may_hold_tensors():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0]), reduction="none")
    batches = [(X, (Y[:, 0] > 0).long())]
    assert fit(members(2), batches, batches, loss=loss, weight=[1], epochs=2).losses.keys() == {
        0,
        1,
    }


@pytest.mark.parametrize(
    ("loss", "text"),
    [(nn.L1Loss(), 'reduction="none"'), (lambda out, y: (out - y[:, 0]).abs(), "all the others")],
)
def test_a_loss_of_the_wrong_shape_is_refused(loss, text):
    with pytest.raises(InputError, match=text):
        fit(members(), loss=loss)


def test_predicting_over_a_loader():
    model = members(3)
    whole = model.predict(X, loss="cross_entropy")
    torch.testing.assert_close(whole.aleatoric + whole.epistemic, whole.entropy)
    for loader in (
        DataLoader(TensorDataset(X, Y), 100),
        DataLoader(X, 100),
        BATCHES,
        iter(X.split(9)),
    ):
        torch.testing.assert_close(vars(model.predict(loader, loss="cross_entropy")), vars(whole))
    triples = DataLoader(TensorDataset(Y, X, Y), 100)
    parts = model.predict(triples, loss="cross_entropy", unpack=lambda batch: (batch[1], None))
    torch.testing.assert_close(parts.mean, whole.mean)
    with pytest.warns(UserWarning, match="shuffles"):
        model.predict(DataLoader(X, 100, shuffle=True), loss="squared")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 5), nn.BatchNorm1d(5)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x)).relu()


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("factory", [Network, lambda: nn.Sequential(*Network().layers)])
def test_an_export_takes_any_batch_size(factory, vectorize):
    model = Ensemble(factory, 3, seed=0, vectorize=vectorize).eval()
    assert len(model.members) == 3
    shapes = {"args": ({0: torch.export.Dim("batch")},)}
    program = torch.export.export(model, (X[:5],), dynamic_shapes=shapes, strict=False)
    torch.testing.assert_close(program.module()(X), model(X))


@pytest.mark.parametrize(
    ("losses", "expected", "text"),
    [
        ((1.0, 0.99, 0.98, 0.97), 0, "does not help"),
        ((1.0, 0.9, 0.72, 0.7), 0.9, "Weight 1 reached 0.7"),
        ((1.0, 0.9, 0.8, 0.7), 1, "inflates"),
    ],
)
def test_the_smallest_weight_within_a_standard_error_is_kept(rng, losses, expected, text):
    def run(weight, loss):
        noise = rng.normal(size=800)  # a difference has a standard error of 0.05
        samples = torch.tensor(loss + noise - noise.mean())
        about = {"epoch": 1, "history": [{"validation": {}}], "weights": {}}
        return {"weight": weight, "loss": loss, "samples": samples} | about

    runs = list(map(run, (0, 0.5, 0.9, 1), losses))
    result = _fit.summary(runs, _fit.chosen(runs, is_cautious=True), in_shares=True)
    assert result.weight == expected
    assert text in result.verdict


def test_the_ensemble_holds_the_chosen_run_and_not_the_best(monkeypatch):
    monkeypatch.setattr(_fit, "_standard_error", lambda *runs: 1e9)
    # A small member cannot fit the square alone, so training them together is better.
    model, batches = members(), [(x, y.square()) for x, y in BATCHES]
    result = fit(model, batches, batches, weight="auto", epochs=15)
    assert result.weight == 0 != min(result.losses, key=result.losses.get)
    loss = (model.predict(X, loss="squared").mean - Y**2).square().mean()
    assert loss.item() == pytest.approx(result.losses[0], rel=1e-4)


def test_nan_in_a_batch_of_numpy_arrays_is_not_taken_for_divergence():
    x = X.numpy().copy()
    x[3, 0] = float("nan")
    with pytest.raises(InputError, match="batch 0 of train_loader holds NaN"):
        members().fit([(x, Y.numpy())], loss="squared", epochs=1, progress=False)


@pytest.mark.parametrize(("weight", "tried"), [(0.5, [0.5]), ([0.5, 1], [0, 0.5, 1])])
def test_weights_may_be_a_tensor(weight, tried):
    result = fit(members(), BATCHES[:1], BATCHES[:1], weight=torch.tensor(weight), epochs=1)
    assert list(result.losses) == tried
