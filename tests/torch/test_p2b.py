import math

import pytest
import torch
from torch.nn import functional

import diversa as dv
from diversa.torch import P2BLoss

FORMS = [("squared", False), ("cross_entropy", False), ("cross_entropy", True)]


def case(loss, members=4, scale=2.0):
    outputs = scale * torch.randn(members, 30, 5, dtype=torch.float64)
    y = torch.randn(30, 5, dtype=torch.float64) if loss == "squared" else torch.randint(5, (30,))
    return outputs.requires_grad_(), y


def predictions(outputs, loss):
    return outputs.detach() if loss == "squared" else outputs.detach().softmax(2)


@pytest.mark.parametrize(("loss", "tight"), FORMS)
@pytest.mark.parametrize("weight", [0, 0.3, 1])
@pytest.mark.parametrize("scale", [1e-3, 2, 20])
def test_it_equals_the_decomposition(loss, tight, weight, scale):
    (outputs, y), (unlabeled, _) = case(loss, scale=scale), case(loss)
    parts = dv.ensemble.decompose(predictions(outputs, loss), y, loss=loss, tight=tight)
    expected = parts.member_loss - weight * parts.diversity
    assert P2BLoss(loss, weight, tight)(outputs, y).item() == pytest.approx(expected, rel=1e-12)
    apart = dv.ensemble.disagreement(predictions(unlabeled, loss), loss=loss)
    for own, options in ((weight, {}), (0.7, {"unlabeled_weight": 0.7})):
        value = P2BLoss(loss, weight, tight, **options)(outputs, y, unlabeled)
        assert value.item() == pytest.approx(expected - own * apart, rel=1e-12)


def test_squared_loss_at_weight_one_is_the_ensembles_own():
    outputs, y = case("squared")
    gradients = [
        torch.autograd.grad(value, outputs)
        for value in (P2BLoss("squared")(outputs, y), functional.mse_loss(outputs.mean(0), y))
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("tight", [False, True])
def test_no_gradient_goes_through_the_largest_probability_or_the_tight_factor(tight):
    outputs, y = case("cross_entropy")
    p = outputs.softmax(2)[:, range(30), y]
    m = p.detach().amax(0)
    a = (p.detach().mean(0) / m).log()
    h = a / (1 - a.exp()) ** 2 + 1 / (a.exp() * (1 - a.exp())) if tight else 0.5
    by_hand = -p.log().mean() - (h * (p / m).var(0, correction=0)).mean()
    ours = P2BLoss("cross_entropy", tight=tight)(outputs, y)
    torch.testing.assert_close(*(torch.autograd.grad(v, outputs) for v in (ours, by_hand)))


@pytest.mark.parametrize(
    ("loss", "alone"),
    [("squared", functional.mse_loss), ("cross_entropy", functional.cross_entropy)],
)
def test_at_weight_zero_each_member_gets_its_own_gradient(loss, alone):
    outputs, y = case(loss)
    (together,) = torch.autograd.grad(P2BLoss(loss, 0)(outputs, y, outputs), outputs)
    (own,) = torch.autograd.grad(sum(alone(member, y) for member in outputs), outputs)
    torch.testing.assert_close(4 * together, own)


@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
def test_the_unlabelled_term_passes_gradcheck(loss):
    outputs, y = case(loss, members=3)
    unlabeled = torch.randn(3, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda u: P2BLoss(loss)(outputs.detach(), y, u), unlabeled)


@pytest.mark.parametrize(("loss", "tight"), FORMS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("kind", ["huge", "identical", "single"])
def test_values_and_gradients_are_finite(loss, tight, dtype, kind):
    outputs, y = case(loss, 1 if kind == "single" else 4, 1e4 if kind == "huge" else 1)
    outputs = outputs[:1].repeat(4, 1, 1) if kind == "identical" else outputs
    outputs = outputs.detach().to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        value = P2BLoss(loss, tight=tight)(outputs, y, outputs)
    value.backward()
    assert value.isfinite()
    assert outputs.grad.isfinite().all()
    if kind != "huge":
        assert value.item() == pytest.approx(P2BLoss(loss, 0)(outputs, y).item(), rel=1e-6)


def test_a_masked_class_changes_nothing():
    outputs, y = case("cross_entropy")
    masked = functional.pad(outputs, (0, 1), value=-math.inf)
    values = [P2BLoss("cross_entropy")(x, y, x) for x in (outputs, masked)]
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value, outputs) for value in values))


def test_a_column_of_outputs_or_targets_does_not_broadcast():
    outputs, y, loss = torch.randn(3, 8), torch.randn(8), P2BLoss("squared", 0.5)
    assert loss(outputs[:, :, None], y) == loss(outputs, y[:, None]) == loss(list(outputs), y)


@pytest.mark.parametrize(
    ("loss", "shape", "y", "message"),
    [
        ("zero_one", (3, 4), torch.ones(4), 'must be "squared" or'),
        ("squared", (4, 1), torch.ones(4), "members x batch"),
        ("squared", (4,), torch.ones(4), "members x batch"),
        ("squared", (3, 4, 4), torch.ones(4), r"y has \(4,\)"),
        ("cross_entropy", (4, 3), torch.ones(4), "members x batch x classes"),
        ("cross_entropy", (3, 4, 1), torch.zeros(4), "two outputs"),
        ("cross_entropy", (3, 4, 2), torch.eye(4, 2), "one class index"),
        ("cross_entropy", (3, 2, 2), torch.tensor([0, 2]), "y holds 2"),
        ("cross_entropy", (3, 2, 2), torch.tensor([0, -100]), "y holds -100"),
        ("cross_entropy", (3, 2, 2), torch.tensor([0, 0.5]), "y holds 0.5"),
    ],
)
def test_bad_input_is_named(loss, shape, y, message):
    with pytest.raises(dv.InputError, match=message):
        P2BLoss(loss)(torch.ones(shape), y)


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, "1"])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(dv.InputError, match="weight must be"):
        P2BLoss("squared", weight)
