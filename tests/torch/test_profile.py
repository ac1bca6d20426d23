import gc
import json
from collections import OrderedDict

import pytest
import torch
from sklearn.preprocessing import scale
from torch import nn

import diversa as dv
from diversa.torch import Monitor, profile


def stack():
    def block():
        return nn.Sequential(OrderedDict(mlp=nn.Sequential(nn.Linear(6, 6), nn.Tanh())))

    return nn.Sequential(OrderedDict(embed=nn.Linear(3, 6), blocks=nn.Sequential(block(), block())))


def test_every_layer_is_scored_by_depth_in_one_pass(oracle):
    model, x = stack(), torch.randn(200, 3)
    result = profile(model, iter(x.split(64)))
    inside = ["mlp.0", "mlp.1", "mlp"]
    blocks = [name for i in "01" for name in (*(f"blocks.{i}.{n}" for n in inside), f"blocks.{i}")]
    frame = result.to_frame().set_index("layer")
    assert frame.index.tolist() == ["embed", *blocks, "blocks"]
    with torch.no_grad():
        rows = model.blocks[0](model.embed(x)).double().numpy()
    expected = [oracle(rows), oracle(rows - rows.mean(0)), oracle(scale(rows)), 200, 6]
    columns = ["vendi", "centered", "standardized", "n_samples", "width"]
    assert frame.loc["blocks.0", columns].tolist() == pytest.approx(expected, rel=1e-5)
    assert (
        json.loads(json.dumps(result.to_dict(), allow_nan=False))["layers"][0]["layer"] == "embed"
    )
    assert model.training
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("blocks.*", ["blocks.0", "blocks.1"]),
        ("blocks.*.mlp", ["blocks.0.mlp", "blocks.1.mlp"]),
        ("*.mlp", ["blocks.0.mlp", "blocks.1.mlp"]),
        (["emb*", "blocks.[1-9]"], ["embed", "blocks.1"]),
    ],
)
def test_patterns_name_layers_here_and_in_the_monitor(pattern, names):
    model, loader = stack(), [torch.randn(9, 3)]
    assert list(profile(model, loader, pattern).layers) == names
    with Monitor(model, pattern) as monitor:
        assert list(monitor.measure(loader)) == names


def test_positions_can_be_the_rows_of_some_layers(oracle):
    model, x = nn.Sequential(nn.Conv2d(3, 5, 1), nn.Tanh()), torch.randn(4, 3, 6, 6)
    layers = profile(model, [x], pool={"[1]": "tokens"}).layers
    assert [layer["n_samples"] for layer in layers.values()] == [4, 144]
    rows = model(x).detach().movedim(1, -1).reshape(-1, 5)
    assert layers["1"]["vendi"] == pytest.approx(oracle(rows), rel=1e-5)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(9, 4), nn.Embedding(5, 4)
        self.twice, self.unused, self.ids = nn.Tanh(), nn.Tanh(), nn.Identity()

    def forward(self, ids):
        x = self.tokens(self.ids(ids)[:, 0, None]) + self.positions(torch.arange(5)[None])
        return self.twice(self.twice(x))


def test_a_layer_that_cannot_be_scored_is_skipped_with_a_reason_unless_it_was_named():
    model, loader = Awkward(), [torch.randint(9, (7, 5))]
    result = profile(model, loader, ["tokens", "[ptu]*"])
    assert list(result.layers) == ["tokens"]
    assert result.skipped.keys() == {"positions", "twice", "unused"}
    assert "ran 2 times" in result.skipped["twice"]
    assert "Skipped: " in str(result)
    with pytest.raises(dv.InputError, match="layer 'twice': it ran 2 times"):
        profile(model, loader, ["*", "twice"])
    with pytest.raises(dv.InputError, match="no layer could be scored. Layer 'unused'"):
        profile(model, loader, "un*")
    with pytest.raises(dv.InputError, match="gave no samples"):
        profile(model, [])


def test_no_rows_are_held_during_the_pass():
    def loader():
        yield from torch.randn(30, 777, 3)
        assert sum(type(o) is torch.Tensor and o.shape == (777, 6) for o in gc.get_objects()) <= 2

    assert profile(stack(), loader(), "embed").layers["embed"]["n_samples"] == 30 * 777


@pytest.mark.parametrize("offset", [1e9, 1e12])
def test_float64_rows_far_from_the_origin_keep_their_standardized_score(offset):
    x, model = torch.randn(300, 16, dtype=torch.float64), nn.Sequential(nn.Identity())
    near, far = (profile(model, rows.split(100)).layers["0"] for rows in (x, x + offset))
    assert far["standardized"] == pytest.approx(near["standardized"], rel=1e-4)
    assert far["constant"] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_that_differ_in_their_last_digit_are_constant(dtype):
    x = 1024 * (1 + torch.finfo(dtype).eps * torch.randint(3, (300, 16), dtype=dtype))
    scores = profile(nn.Sequential(nn.Identity()), x.split(100)).layers["0"]
    assert (scores["constant"], scores["standardized"]) == (1, pytest.approx(1))
