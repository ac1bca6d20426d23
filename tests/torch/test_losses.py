import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax

import diversa as dv
from diversa.torch import NeighborLoss, VendiLoss


def normal(*shape):
    return torch.randn(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))
    )


SMOOTH = {
    "tall": normal(9, 4),
    "wide": normal(4, 9),
    "duplicates": normal(3, 5).repeat(3, 1),
    "low rank": normal(8, 2) @ normal(2, 6),
    "orthogonal": torch.eye(4, dtype=torch.float64),
}
AWKWARD = SMOOTH | {
    "identical": torch.ones(6, 3),
    "zero rows": normal(6, 4) * torch.tensor([1, 0, 1, 0, 1, 1])[:, None],
    "all zero": torch.zeros(5, 3),
    "one row": normal(1, 3),
    "two rows": normal(2, 3),
    "huge": normal(6, 3) * 1e30,
}
LOSSES = {
    "vendi": VendiLoss(),
    "vendi at 2": VendiLoss(2),
    "vendi with rbf": VendiLoss(kernel=dv.kernels.RBF(2)),
    "neighbors": lambda x: NeighborLoss()(x, normal(len(x), 7)),
}


@pytest.mark.parametrize("q", [0.5, 1, 2, math.inf])
def test_vendi_loss_is_minus_the_log_score(q, oracle):
    x = normal(12, 5)
    assert VendiLoss(q)(x).item() == pytest.approx(-np.log(oracle(x, q)))


def test_neighbor_loss_is_the_mean_divergence_from_the_reference():
    x, reference = normal(10, 4), normal(10, 6)

    def neighbors(rows, temperature):
        return softmax((1 - cdist(rows, rows, "cosine")) / temperature - 1e9 * np.eye(10), axis=1)

    expected = rel_entr(neighbors(reference, 0.3), neighbors(x, 0.2)).sum(axis=1).mean()
    loss = NeighborLoss(0.2, reference_temperature=0.3)
    assert loss(x, reference.numpy()).item() == pytest.approx(expected)
    rotation = torch.linalg.qr(normal(4, 4)).Q
    assert NeighborLoss()(x @ rotation, x).item() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("case", SMOOTH)
def test_gradients_pass_gradcheck(loss, case):
    assert torch.autograd.gradcheck(LOSSES[loss], SMOOTH[case].clone().requires_grad_())


def test_the_reference_gets_its_gradient_too():
    inputs = normal(5, 3).requires_grad_(), normal(5, 4).requires_grad_()
    assert torch.autograd.gradcheck(NeighborLoss(), inputs)


@pytest.mark.parametrize("loss", [*LOSSES.values(), VendiLoss(0.5), VendiLoss("inf")])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_values_and_gradients_are_finite(loss, dtype):
    for name, rows in AWKWARD.items():
        x = rows.to(dtype, copy=True).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16):
            value = loss(x)
        value.backward()
        assert value.isfinite(), name
        assert x.grad.isfinite().all(), name


@pytest.mark.parametrize("loss", LOSSES)
def test_autocast_does_not_change_the_value(loss):
    x = normal(40, 9).float()
    with torch.autocast("cpu", torch.bfloat16):
        inside = LOSSES[loss](x)
    assert inside == LOSSES[loss](x)


@pytest.mark.parametrize("loss", LOSSES)
def test_nan_goes_through_so_that_a_scaler_skips_the_step(loss):
    x = normal(5, 3)
    x[2, 1] = math.inf
    (value := LOSSES[loss](x.requires_grad_())).backward()
    assert value.isnan()
    assert x.grad.isnan().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VendiLoss(0), "no gradient"),
        (lambda: VendiLoss()(torch.ones(3)), r"shape \(3,\)"),
        (lambda: VendiLoss()(np.eye(3)), "Pass a tensor"),
        (lambda: NeighborLoss(0), "temperature must be"),
        (lambda: NeighborLoss()(torch.eye(3), torch.eye(4)), "3 rows, but reference has 4"),
        (lambda: NeighborLoss()(torch.eye(3), torch.eye(3) / 0), "reference: row 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dv.InputError, match=message):
        call()
