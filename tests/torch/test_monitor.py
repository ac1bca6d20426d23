import gc
import json
import math
import weakref

import numpy as np
import pytest
import torch
from sklearn.preprocessing import scale
from torch import nn

import diversa as dv
from diversa.torch import Monitor


def entry(rows, labels=None, size=64, **options):
    """The record of a layer that outputs these rows."""
    parts = rows.split(size)
    loader = parts if labels is None else zip(parts, labels.split(size), strict=True)
    with Monitor(nn.Sequential(nn.Identity()), "0", **options) as monitor:
        monitor.measure(loader)
        return monitor.end_epoch()["layers"]["0"]


@pytest.mark.parametrize("shape", [(300, 5), (40, 100), (700, 600), (70_000, 24)])
def test_every_measured_score_matches_its_definition(shape, oracle):
    labels = torch.arange(shape[0]) % 4
    x = torch.randn(shape) * torch.linspace(1, 0.1, shape[1]) + 1 + labels[:, None] / 3
    size = max(shape[0] // 7, 32)
    found, parts = entry(x, labels, size)["exact"], dv.by_group(x.double().numpy(), labels)
    assert found == pytest.approx(
        {
            "vendi": oracle(x),
            "centered": oracle(x.double() - x.double().mean(0)),
            "standardized": oracle(scale(x.double().numpy())),
            "spread": x.double().var(0, correction=0).mean().sqrt().item(),
            "offset": x.double().mean(0).square().mean().sqrt().item(),
            "constant": 0,
            "batch_mean": np.mean([oracle(batch) for batch in x.split(size)]),
            "batch_size": size,
            "within": parts.within,
            "between": parts.between,
            "classes": 4,
            "n_samples": shape[0],
            "dead": 0,
            "nonfinite": 0,
        },
        rel=1e-5,
    )


def test_measure_gives_spectra_of_the_model_in_evaluation_mode(mlp, blobs, batches, oracle):
    model = mlp()
    with Monitor(model, ["0", model[5]]) as monitor:
        spectra = monitor.measure(batches)
    with torch.no_grad():
        expected = {"0": model[0](blobs[0]), "5": model.eval()[:6](blobs[0])}
    for name, spectrum in spectra.items():
        assert (spectrum.exact, spectrum.n_samples) == (True, 90)
        assert spectrum.vendi(2) == pytest.approx(oracle(expected[name], 2), rel=1e-5)


def test_the_running_score_counts_this_epochs_training_passes_only(oracle):
    model = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    x = torch.randn(30_000, 20)
    with Monitor(model, "0") as monitor:
        model(torch.randn(9, 20))
        monitor.end_epoch()
        for batch in x.split(700):
            model.train()(batch.clone())
            model.eval()(torch.ones(5, 20))
        monitor.measure([torch.randn(5, 20)])
        running = monitor.end_epoch()["layers"]["0"]["running"]
    assert (running["vendi"], running["n_samples"]) == (pytest.approx(oracle(x), rel=1e-5), 30_000)


def test_a_measurement_belongs_to_one_epoch(mlp, blobs, batches):
    with Monitor(model := mlp(), "5") as monitor:
        monitor.measure(batches)
        assert "running" not in monitor.end_epoch()["layers"]["5"]
        model(blobs[0])
        assert "exact" not in monitor.end_epoch()["layers"]["5"]


def test_batches_of_one_score_one_each_and_the_whole_together():
    found = entry(torch.eye(5), size=1)["exact"]
    assert (found["batch_mean"], found["vendi"]) == pytest.approx((1, 5))


def test_dead_rows_are_one_more_item_and_are_counted():
    found = entry(torch.cat([torch.eye(2), torch.zeros(2, 2)]))["exact"]
    assert (found["dead"], found["vendi"]) == pytest.approx((0.5, dv.hill([1, 1, 2])))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("width", [3, 50])
def test_nan_is_recorded_and_the_next_epoch_is_clean(bad, width, tmp_path):
    x, labels = torch.randn(10, width), torch.arange(10) % 2
    spoiled, model = x.clone(), nn.Sequential(nn.Identity())
    spoiled[3, 1] = bad
    probe = ([(spoiled, labels)],) * 2
    with Monitor(model, "0", history=tmp_path / "h", probe=probe) as monitor:
        model(spoiled)
        assert math.isnan(monitor.measure([(spoiled, labels)])["0"].vendi())
        with pytest.warns(dv.CollapseWarning, match="10.00% of its rows hold NaN"):
            record = monitor.end_epoch(loss=torch.tensor(bad))
        model(x)
        assert monitor.end_epoch()["layers"]["0"]["running"]["vendi"] > 2
    assert record == json.loads(
        (tmp_path / "h").read_text().splitlines()[0], parse_constant=pytest.fail
    )
    layer = record["layers"]["0"]
    assert (layer["collapse"], record["metrics"]) == ("nonfinite", {"loss": str(bad)})
    assert layer["probe"] == {"train_accuracy": None, "test_accuracy": None}
    for source in ("running", "exact"):
        assert (layer[source]["vendi"], layer[source]["nonfinite"]) == (None, 0.1)
    assert {layer["exact"][k] for k in ("centered", "batch_mean", "within", "between")} == {None}


@pytest.mark.parametrize("labels", [torch.rand(20), torch.ones(20, 7).long()])
def test_targets_that_are_not_classes_give_no_split(labels):
    assert "within" not in entry(torch.randn(20, 4), labels)["exact"]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (torch.zeros(50, 8), "dead"),
        (torch.ones(50, 8), "alike"),
        (torch.linspace(-1, 1, 50)[:, None] * torch.arange(8.0), "alike"),
        (1 + 1e-4 * torch.randn(50, 8, generator=torch.manual_seed(0)), "alike"),
    ],
)
def test_collapse_is_named(rows, kind):
    with pytest.warns(dv.CollapseWarning, match="layer '0' has collapsed in epoch 1"):
        assert entry(rows)["collapse"] == kind


def test_an_offset_or_a_single_feature_is_no_collapse():
    assert entry(torch.randn(500, 64) + 20)["collapse"] is None
    assert entry(torch.randn(500, 1))["collapse"] is None


@pytest.mark.parametrize("classes", [2, 10])
def test_settling_at_the_number_of_classes_is_normal_and_far_under_it_is_not(classes):
    labels = torch.arange(1000) % classes
    simplex = torch.eye(64)[labels] + 0.01 * torch.randn(1000, 64)
    merged = torch.eye(64)[labels % (classes // 4 or 1)]
    with Monitor(nn.Sequential(nn.Identity()), "0") as monitor:

        def epoch(rows):
            monitor.measure([(rows, labels)])
            return monitor.end_epoch()["layers"]["0"]["collapse"]

        assert [epoch(torch.randn(1000, 64)), epoch(simplex)] == [None, None]
        with pytest.warns(dv.CollapseWarning):
            kind = epoch(merged)
        assert kind == ("alike" if classes == 2 else "shrunk")
        assert epoch(merged) == kind  # recorded again, but not warned of again


def test_without_labels_a_tenfold_fall_is_collapse():
    with Monitor(model := nn.Sequential(nn.Identity()), "0") as monitor:
        for rank in (64, 10):
            model(torch.randn(2000, 64) * (torch.arange(64) < rank))
            monitor.end_epoch()
        model(torch.randn(2000, 64) * (torch.arange(64) < 4))
        with pytest.warns(dv.CollapseWarning, match=r"from 5.* effective directions to 3\.9"):
            monitor.end_epoch()


def test_a_layer_that_never_ran_is_said_to_have_no_score(mlp):
    with Monitor(mlp(), "0") as monitor, pytest.warns(UserWarning, match="has no score"):
        monitor.end_epoch()


def test_it_keeps_no_graph_and_no_more_rows_than_a_fixed_number():
    model = nn.Sequential(nn.Linear(4, 32))
    with Monitor(model, "0"):
        output = weakref.ref(model(torch.randn(5, 4)))
        assert output() is None
        for _ in range(200):
            model(torch.randn(1000, 4))
        held = [o for o in gc.get_objects() if type(o) is torch.Tensor and o.shape == (1000, 32)]
        assert len(held) < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["44"]}, r"no layer '44'. Did you mean '4'\? Its layers are '0', '1', .*'6'\."),
        ({"layers": "blocks.*"}, r"no layer 'blocks\.\*'"),
        ({"layers": []}, "layers is empty"),
        ({"layers": [nn.ReLU()]}, "no layer that is this ReLU"),
        ({"layers": "0", "pool": "cls"}, "first token"),
        ({"layers": "0", "pool": {"1": max}}, "pool names '1'"),
        ({"layers": "0", "probe": [[]]}, "pair of loaders"),
        ({"layers": "0", "probe": (iter([]), [])}, "one epoch"),
        ({"layers": "0", "history": 3}, "path of a file"),
    ],
)
def test_bad_options_are_named_and_leave_no_hook(mlp, options, message):
    with pytest.raises(dv.InputError, match=message):
        Monitor(model := mlp(), **options)
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([], "gave no samples"),
        (torch.ones(4, 8), "Pass a DataLoader"),
        (torch.utils.data.TensorDataset(torch.ones(4, 8)), "Pass a DataLoader"),
        ([(torch.ones(4, 8),) * 3], "Pass unpack="),
        ([(torch.ones(4, 8), torch.arange(5))], "4 rows .* 5 labels"),
    ],
)
def test_bad_loaders_are_named(mlp, loader, message):
    with Monitor(mlp(), "0") as monitor, pytest.raises(dv.InputError, match=message):
        monitor.measure(loader)


def test_a_metric_that_is_no_number_loses_nothing(mlp, blobs):
    with Monitor(model := mlp(), "0") as monitor:
        model(blobs[0])
        with pytest.raises(dv.InputError, match="the metric losses is a Tensor"):
            monitor.end_epoch(losses=torch.ones(3))
        assert monitor.end_epoch()["layers"]["0"]["running"]["n_samples"] == 90


def test_a_layer_too_wide_is_refused_at_once():
    with Monitor(model := nn.Sequential(nn.Identity()), "0"):  # noqa: SIM117
        with pytest.raises(dv.InputError, match="layer '0': it has 20,000 features"):
            model(torch.ones(2, 20_000))


def test_rogue_and_constant_features_do_not_move_the_standardized_score():
    x = torch.randn(400, 30)
    rogue = torch.cat([x * torch.tensor([1e3] + [1] * 29) + 50, torch.full((400, 10), 0.1)], 1)
    plain, swamped = entry(x)["exact"], entry(rogue)["exact"]
    assert swamped["centered"] < 1.2
    assert swamped["standardized"] == pytest.approx(plain["standardized"], rel=1e-5)
    assert swamped["constant"] == 0.25


def test_the_baseline_is_of_the_first_rows_and_of_a_measurement_before_them(tmp_path, oracle):
    x, held_out, path = torch.randn(900, 20), torch.randn(50, 20), tmp_path / "h"
    with Monitor(model := nn.Identity(), "", history=path) as monitor:
        monitor.measure([held_out])
        for batch in x.split(100):
            model(batch)
        first = monitor.end_epoch()["layers"][""]
        model(x)
        assert "baseline" not in monitor.end_epoch()["layers"][""]
    assert first["baseline"]["exact"]["vendi"] == pytest.approx(oracle(held_out), rel=1e-5)
    assert first["baseline"]["recent"]["vendi"] == pytest.approx(oracle(x[:256]), rel=1e-5)
    assert first["recent"]["vendi"] == pytest.approx(oracle(x[-256:]), rel=1e-5)
    with Monitor(model, "", history=path) as resumed:
        model(x)
        assert "baseline" not in resumed.end_epoch()["layers"][""]
