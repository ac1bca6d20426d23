import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes, load_digits, load_linnerud
from sklearn.linear_model import LogisticRegression, Ridge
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
        ([torch.eye(3)], "train_loader does not give a label or a row of labels"),
        ([(torch.eye(3), torch.rand(3, 2, 2))], "a label or a row of labels"),
        ([(torch.eye(3), torch.tensor([0.5, torch.nan, 1]))], "NaN or infinite"),
        ([(torch.eye(3), torch.full((3,), 0.5))], "the same for all samples"),
        ([(torch.eye(3), torch.eye(3)[:, :2])], "2 labels in train_loader, and 1"),
        ([(torch.eye(3), torch.ones(3, n)) for n in (4, 5)], "differ in their number of labels"),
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


@pytest.mark.parametrize(("load", "rows"), [(load_diabetes, 300), (load_linnerud, 14)])
def test_targets_get_the_r_squared_of_scikit_learns_ridge(load, rows):
    x, y = load(return_X_y=True)  # both hold whole numbers, as floats
    splits = (x[:rows], y[:rows]), (x[rows:], y[rows:])
    peer = make_pipeline(StandardScaler(), Ridge()).fit(*splits[0])
    found = probe(IDENTITY, "0", *([(torch.tensor(x).float(), y)] for x, y in splits))
    expected = [peer.score(*split) for split in splits]
    assert [found.train_r2, found.test_r2] == pytest.approx(expected, abs=1e-4)
    assert list(found.to_dict()) == ["train_r2", "test_r2"]


def test_several_labels_get_the_mean_of_their_own_probes():
    x, y = map(torch.tensor, load_digits(return_X_y=True))

    def probed(labels):
        return probe(IDENTITY, "0", [(x[:300], labels[:300])], [(x[1200:], labels[1200:])])

    columns = [y % 2, y > 6, y % 3]
    alone = [probed(column) for column in columns]
    together = probed(torch.stack(columns, 1).float())
    assert together.test_accuracy == pytest.approx(np.mean([p.test_accuracy for p in alone]))
    assert together.chance == pytest.approx(np.mean([p.chance for p in alone]))
    assert alone[1].chance == pytest.approx(float((y[1200:] <= 6).float().mean()))
    assert probed(nn.functional.one_hot(y).float()) == probed(y)


def test_a_label_that_never_occurs_in_training_is_predicted_absent():
    x = torch.eye(4)
    train, test = torch.tensor([[0, 0], [1, 0], [0, 0], [1, 0]]), torch.tensor([[0, 0], [1, 1]])
    with pytest.warns(UserWarning, match="1 of the 2 samples"):
        assert probe(IDENTITY, "0", [(x, train)], [(x[:2], test)]).test_accuracy == 0.75


def test_a_texts_tokens_are_not_taken_for_several_labels():
    loader = [(torch.eye(200), torch.arange(400).view(200, 2))]
    with pytest.raises(dv.InputError, match="look like a text's tokens"):
        probe(IDENTITY, "0", loader, loader)
