import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import diversa as dv
from diversa.torch import Monitor, probe

IDENTITY = nn.Sequential(nn.Identity())


@pytest.mark.parametrize(
    ("rows", "columns"), [(1200, slice(18, 26)), (1200, slice(64)), (40, slice(64))]
)
def test_it_has_the_accuracy_of_scikit_learns_logistic_regression(rows, columns):
    x, y = load_digits(return_X_y=True)
    splits = (x[:rows, columns], y[:rows]), (x[1200:, columns], y[1200:])
    peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000)).fit(
        *splits[0]
    )
    found = probe(IDENTITY, "0", *([(torch.tensor(x).float(), y)] for x, y in splits))
    expected = [peer.score(*split) for split in splits]
    assert [found.train_accuracy, found.test_accuracy] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_scale_of_the_features_and_the_names_of_the_classes_do_not_matter(blobs, scale):
    x, y = blobs
    loader = [(x * scale, np.array(["cat", "dog", "eel"])[y].tolist())]
    assert probe(IDENTITY, "0", loader, loader) == probe(IDENTITY, "0", [blobs], [(x, y.float())])


def test_constant_features_give_the_commonest_class():
    loader = [(torch.full((10, 3), 0.1), torch.tensor([5] * 7 + [-1] * 3))]
    assert probe(IDENTITY, "0", loader, loader).test_accuracy == 0.7


def test_held_out_labels_are_not_learned():
    x, y = torch.randn(400, 300), torch.randint(2, (400,))
    found = probe(IDENTITY, "0", [(x[:200], y[:200])], [(x[200:], y[200:])])
    assert found.train_accuracy == 1
    assert 0.38 < found.test_accuracy < 0.62


def test_a_monitor_probes_every_layer_each_epoch(mlp, batches):
    model = mlp()
    with Monitor(model, ["2", "5"], probe=(batches[:2], batches[2:])) as monitor:
        monitor.measure(batches)
        for name, found in monitor.end_epoch()["layers"].items():
            assert found["probe"] == probe(model, name, batches[:2], batches[2:]).to_dict()


def test_it_works_where_gradients_are_off(mlp, batches):
    expected = probe(model := mlp(), "5", batches, batches)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert probe(model, "5", batches, batches) == expected


def test_a_class_that_training_lacks_counts_as_an_error():
    train, test = ([(torch.eye(3)[:n], torch.arange(n))] for n in (2, 3))
    with pytest.warns(UserWarning, match="1 of the 3 samples"):
        assert probe(IDENTITY, "0", train, test).test_accuracy == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([torch.eye(3)], "train_loader does not give one class per row"),
        ([(torch.eye(3), torch.rand(3))], "one class per row"),
        ([(torch.eye(3), torch.ones(3))], "only the class 1"),
        ([], "train_loader gave no samples"),
    ],
)
def test_bad_labels_are_named(loader, message):
    with pytest.raises(dv.InputError, match=message):
        probe(IDENTITY, "0", loader, [(torch.eye(3), torch.arange(3))])


def test_a_pattern_that_fits_several_layers_is_refused():
    batches = [(torch.eye(3), torch.arange(3))]
    assert probe(IDENTITY, "*", batches, batches).test_accuracy == 1
    with pytest.raises(dv.InputError, match="fits 2 layers"):
        probe(nn.Sequential(nn.Identity(), nn.ReLU()), "*", batches, batches)
