"""Trained models are stored data: they keep loading, and predict what they did.

Each ``ensembles-COMMIT`` folder was written by running this file on that commit. Never write one
again. The scikit-learn members hold only plain arrays, which any of its versions can unpickle.
"""

import io
import json
import pickle
import pickletools
import subprocess
import sys
import zipfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from torch import nn

from diversa.sklearn import WeightedEnsembleClassifier, WeightedEnsembleRegressor
from diversa.torch import Ensemble, P2BLoss, VendiLoss

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

X = np.sin(np.arange(120.0).reshape(40, 3) ** 2)
VALUES = X @ [1.0, -2.0, 0.5]
CODES = (VALUES > -0.5).astype(int) + (VALUES > 0.5)
WORDS = np.array(["low", "middle", "high"])[CODES]
BATCH = torch.tensor(X, dtype=torch.float32), torch.tensor(CODES)
STATES = ["stacked-new", "stacked-fitted", "looped-new", "looped-fitted"]
COMMITS = ["71767d9", "0bb3854"]
#: Each kind of loss, with targets for a network of three outputs. The Gaussian takes two of them.
LOSSES = {
    "cross_entropy": ("cross_entropy", BATCH[1]),
    "squared": ("squared", BATCH[0]),
    "gaussian": ("gaussian", BATCH[0][:, 0]),
    "function": (partial(nn.functional.l1_loss, reduction="none"), BATCH[0]),
    "module": (nn.HuberLoss(reduction="none"), BATCH[0]),
}


def network():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh(), nn.Linear(2, 3))


def estimators():
    classifiers = BaggingClassifier(GaussianNB(), 4, max_features=2, random_state=0)
    regressors = BaggingRegressor(Ridge(), 4, max_features=2, random_state=0)
    listed = [GaussianNB(), GaussianNB(var_smoothing=1)]
    return {
        "vote": WeightedEnsembleClassifier(classifiers, keep=3).fit(X, WORDS),
        "probabilities": WeightedEnsembleClassifier(listed, loss="cross_entropy").fit(X, WORDS),
        "bagged mean": WeightedEnsembleRegressor(regressors).fit(X, VALUES),
        "listed mean": WeightedEnsembleRegressor([Ridge(), Ridge(9)]).fit(X, VALUES),
        "for a metric": WeightedEnsembleClassifier(classifiers, metric="brier").fit(X, WORDS),
    }


def estimator_outputs(model):
    return getattr(model, "predict_proba", model.predict)(X[:6])


def network_outputs(model):
    return model.eval()(BATCH[0][:2]).detach().numpy()


def loss_of(name, loss, model):
    outputs = model.eval()(BATCH[0])
    return loss(outputs[..., :2] if name == "gaussian" else outputs, LOSSES[name][1]).item()


def saved(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return io.BytesIO(file.getvalue())


def paths_in(data):
    """The ``module:name`` of each thing of diversa's that a pickle of protocol 2 names."""
    if data.startswith(b"PK"):
        data = zipfile.ZipFile(io.BytesIO(data)).read("archive/data.pkl")
    names = (arg for op, arg, _ in pickletools.genops(data) if op.name == "GLOBAL")
    return {name.replace(" ", ":") for name in names if name.startswith("diversa")}


def load_modules(folder):
    return torch.load(folder / "modules.pickle", weights_only=False)


def load_estimators(folder):
    return pickle.loads((folder / "estimators.pickle").read_bytes())


@pytest.fixture(params=COMMITS)
def folder(request):
    return Path(__file__).parent / f"ensembles-{request.param}"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", STATES)
@pytest.mark.parametrize("vectorize", [False, True])
def test_a_state_dict_loads(folder, expected, name, vectorize):
    model = Ensemble(network, 3, seed=1, vectorize=vectorize)
    model.load_state_dict(torch.load(folder / f"{name}.pt", weights_only=True))
    assert network_outputs(model) == pytest.approx(np.array(expected[name]), abs=1e-5)


def test_pickled_estimators_predict_the_same(folder, expected):
    for name, model in load_estimators(folder).items():
        assert estimator_outputs(model) == pytest.approx(np.array(expected[name])), name
        assert model.predict(X[:6]).tolist() == pytest.approx(expected[f"{name}, predicted"])
        assert clone(model).get_params()["metric"] == ("brier" if "metric" in name else None)


def test_whole_modules_predict_the_same(folder, expected):
    modules = load_modules(folder)
    for name in ("stacked-fitted", "looped-fitted"):
        assert network_outputs(modules[name]) == pytest.approx(np.array(expected[name]), abs=1e-5)
        assert modules[name].state_dict().keys() == modules["looped-fitted"].state_dict().keys()
    for name in LOSSES.keys() & expected.keys():
        loss = loss_of(name, modules[name], modules["stacked-fitted"])
        assert loss == pytest.approx(expected[name], abs=1e-5), name


def test_a_vendi_loss_that_was_saved_with_a_model_gives_the_same_loss():
    loss = load_modules(Path(__file__).parent / "ensembles-0bb3854")["vendi"]
    assert loss(BATCH[0]) == VendiLoss()(BATCH[0])


@pytest.mark.parametrize(
    "path",
    [
        "_cosine:Cosine",
        "_distance:Laplacian",
        "_distance:RBF",
        "_fourier:RandomFourier",
        "_function:Function",
        "_pairwise:Pairwise",
        "_precomputed:Precomputed",
        "_tanimoto:Tanimoto",
    ],
)
def test_each_kernel_that_a_saved_vendi_loss_may_hold_is_found_at_its_released_path(path):
    module, name = path.split(":")
    assert pickle.loads(f"cdiversa.kernels.{module}\n{name}\n.".encode()).__name__ == name


@pytest.mark.parametrize(
    ("file", "program"),
    [
        ("estimators.pickle", "import pickle; saved = pickle.load(file)"),
        ("modules.pickle", "import torch; saved = torch.load(file, weights_only=False)"),
    ],
)
def test_a_process_that_has_not_imported_diversa_loads_them(folder, file, program, python):
    program = f"import sys; file = open(sys.argv[1], 'rb'); {program}; print(*saved, sep=',')"
    run = subprocess.run(python(program, folder / file), capture_output=True)
    assert run.stdout.startswith((b"vote,", b"stacked-fitted,")), run.stderr.decode()


def test_estimators_pickle_under_public_names_even_if_loaded_from_an_old_file(folder):
    assert paths_in(pickle.dumps([estimators(), load_estimators(folder)], 2)) == {
        "diversa.sklearn:WeightedEnsembleClassifier",
        "diversa.sklearn:WeightedEnsembleRegressor",
    }


def test_modules_pickle_under_public_names_even_if_loaded_from_an_old_file(folder, tmp_path):
    write_samples(tmp_path)
    both = [load_modules(tmp_path), load_modules(folder)]
    for modules in both:
        modules.pop("vendi", None)  # it holds a kernel, which names its own module
    assert paths_in(saved(both).read()) == {
        f"diversa.torch:{name}" for name in ("Ensemble", "Fit", "P2BLoss", "Prediction")
    }


def test_what_is_saved_today_predicts_the_same(tmp_path):
    write_samples(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    test_pickled_estimators_predict_the_same(tmp_path, expected)
    test_whole_modules_predict_the_same(tmp_path, expected)


@pytest.mark.parametrize("vectorize", [False, True])
def test_an_optimizer_that_is_saved_with_its_ensemble_still_trains_it(vectorize):
    model = Ensemble(network, 3, seed=0, vectorize=vectorize)
    pair = model, torch.optim.SGD(model.parameters(), lr=0.1)
    pairs = [pair, torch.load(saved(pair), weights_only=False)]
    for model, optimizer in pairs:
        P2BLoss("cross_entropy")(model(BATCH[0]), BATCH[1]).backward()
        optimizer.step()
    assert model.vectorized == vectorize
    torch.testing.assert_close(model.state_dict(), pair[0].state_dict())
    torch.testing.assert_close(model.members[2].state_dict(), pair[0].members[2].state_dict())


def test_each_migration_leads_somewhere_and_hides_no_module():
    from diversa.storage._migrations import MIGRATIONS  # the versions that wrote samples lack it

    source = Path(find_spec("diversa").origin).parents[1]
    for old in (old for paths in MIGRATIONS.values() for old in paths):
        module, name = old.split(":")
        assert callable(pickle.loads(f"c{module}\n{name}\n.".encode())), old
        place = source.joinpath(*module.split("."))
        exists = place.with_suffix(".py").exists() or (place / "__init__.py").exists()
        assert hasattr(sys.modules[module], "__file__") == exists, old


def write_samples(folder):
    expected, modules = {}, {}
    for form in ("stacked", "looped"):
        model = Ensemble(network, 3, seed=0, vectorize=form == "stacked")
        for stage in ("new", "fitted"):
            if stage == "fitted":
                options = {"loss": "cross_entropy", "weight": [0.5], "progress": False}
                fit = model.fit([BATCH] * 9, [BATCH], epochs=1, **options)
                modules |= {f"{form}-fitted": model, "fit": fit}
            torch.save(model.state_dict(), folder / f"{form}-{stage}.pt")
            expected[f"{form}-{stage}"] = network_outputs(model).tolist()
    # People save these in one file with the model, which must not fail to open because of them.
    modules["prediction"] = model.predict(BATCH[0][:2], loss="cross_entropy")
    modules["vendi"] = VendiLoss()
    for name, (loss, _) in LOSSES.items():
        modules[name] = P2BLoss(loss, 0.5)
        expected[name] = loss_of(name, modules[name], modules["stacked-fitted"])
    torch.save(modules, folder / "modules.pickle")

    fitted = estimators()
    for name, model in fitted.items():
        expected[name] = estimator_outputs(model).tolist()
        expected[f"{name}, predicted"] = model.predict(X[:6]).tolist()
    (folder / "estimators.pickle").write_bytes(pickle.dumps(fitted))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
