import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import rel_entr

from diversa import InputError, ensemble
from diversa.ensemble.weights._objectives import pac_bayes

# The random cases are full of ties on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:the vote is tied")

LIMITS = {"zero_one": {}, "squared": {"value_range": (-9, 9)}, "cross_entropy": {"floor": 0.01}}


def upper(x, budget):
    def excess(y):
        return rel_entr(x, y) + rel_entr(1 - x, 1 - y) - budget

    return brentq(excess, x, 1 - 1e-16) if excess(1 - 1e-16) > 0 else 1


def test_reference_values():
    assert 2 * pac_bayes(0.17518, 0, 886, 0.05) == pytest.approx(0.45311, abs=1e-5)
    assert 4 * pac_bayes(0.04957, 0, 293, 0.05) == pytest.approx(0.43582, abs=3e-5)


def test_the_thirty_published_models(cifar):
    certificate = ensemble.certify(*cifar, loss="zero_one")
    expected = {"first_order": 0.159942, "tandem": 0.150420}
    assert certificate.bounds == pytest.approx(expected, abs=1e-6)
    halved = ensemble.certify(*cifar, loss="zero_one", delta=0.025)
    assert certificate.bound == min(halved.bounds.values())


@pytest.mark.parametrize("loss", LIMITS)
@pytest.mark.parametrize("masked", [False, True])
@given(seed=st.integers(0, 2**32 - 1))
def test_the_tandem_bound_follows_its_definition(draw, loss, masked, seed):
    c = draw(loss, seed, m=3, n=60)
    mask = np.random.default_rng(seed).random((3, 60)) < (0.7 if masked else 2)
    least, most, alpha = {"zero_one": (0, 1, 4), "squared": (-324, 324, 1)}.get(
        loss, (0, -math.log(0.01), 1)
    )

    def pair(i, j):
        if loss == "zero_one":
            return (c.p[i] != c.y) & (c.p[j] != c.y)
        if loss == "squared":
            return np.mean((c.p[i] - c.y) * (c.p[j] - c.y), axis=1)
        p = (1 - 0.01 * c.p.shape[2]) * c.p[:, range(60), c.y] + 0.01
        return (
            -np.log(p[i] * p[j]) / 2 - ((p[i] - p[j]) / (1 if masked else p.max(axis=0))) ** 2 / 4
        )

    pairs = list(itertools.product(range(3), repeat=2))
    rate = sum(c.w[i] * c.w[j] * pair(i, j)[mask[i] & mask[j]].mean() for i, j in pairs)
    n, kl = min((mask[i] & mask[j]).sum() for i, j in pairs), rel_entr(c.w, 1 / 3).sum()
    bound = upper((rate - least) / (most - least), (2 * kl + math.log(2 * n**0.5 / 0.05)) / n)
    found = ensemble.certify(
        c.p, c.y, loss=loss, weights=c.w, mask=mask if masked else None, **LIMITS[loss]
    )
    assert found.bounds["tandem"] == pytest.approx(alpha * (least + (most - least) * bound))
    if loss == "zero_one":
        rate, n = c.w @ np.mean(c.p != c.y, axis=1, where=mask), mask.sum(axis=1).min()
        bound = upper(rate, (kl + math.log(2 * n**0.5 / 0.05)) / n)
        assert found.bounds["first_order"] == pytest.approx(2 * bound)


def test_the_holdout_bound_is_offered_only_where_it_holds(draw, brute_loss):
    c = draw("zero_one", 0, m=3, n=400)
    options = {"loss": "zero_one", "weights": c.w, "fixed_weights": True}
    expected = upper(brute_loss("zero_one", c.p, c.y, c.w), math.log(20) / 400)
    assert ensemble.certify(c.p, c.y, **options).bounds["holdout"] == pytest.approx(expected)
    assert "holdout" not in ensemble.certify(c.p, c.y, mask=c.p > 0, **options).bounds
    assert "holdout" not in ensemble.certify(c.p, c.y, loss="zero_one").bounds


def population(loss, rng, size=3000, m=8):
    """A finite population, whose true loss is known exactly. Its members err much alike."""
    hardness = rng.normal(size=size) + 0.3 * rng.normal(size=(m, size))
    if loss == "zero_one":
        return (hardness > 1) * 1, np.zeros(size, int), {}
    if loss == "squared":
        return (hardness > 0) * 1.0, np.zeros(size), {"value_range": (0, 1)}
    return 1 / (1 + np.exp(9 * hardness)), np.zeros(size, int), {"floor": 0.05}


@pytest.mark.parametrize("loss", LIMITS)
@pytest.mark.parametrize("way", ["fitted", "masked", "fixed"])
def test_it_fails_at_most_delta_of_the_time(rng, loss, way):
    p, y, limits = population(loss, rng)
    deployed = 0.9 * p + 0.05 if loss == "cross_entropy" else p
    failures, optimistic, runs, delta = 0, 0, 100, 0.2
    for _ in range(runs):
        rows = rng.integers(len(y), size=150)
        mask = rng.random((8, 150)) < 0.7 if way == "masked" else None
        seen = p[:, rows] if mask is None else np.where(mask, p[:, rows], 0)  # right in the bag
        w = None if way == "fixed" else ensemble.fit_weights(seen, y[rows], loss=loss, mask=mask)
        options = {"weights": w, "mask": mask, "delta": delta, "fixed_weights": way == "fixed"}
        bound = ensemble.certify(seen, y[rows], loss=loss, **options, **limits).bound
        true, sampled = (
            ensemble.decompose(deployed[:, r], y[r], loss=loss, weights=w).ensemble_loss
            for r in (slice(None), rows)
        )
        failures, optimistic = failures + (bound < true), optimistic + (sampled < true)
    assert failures <= delta * runs < optimistic  # the sample's own loss would not do


def test_it_speaks_plainly_and_says_when_it_is_vacuous():
    few, many = (ensemble.certify([[0, 1] * n], [0, 1] * n, loss="zero_one") for n in (2, 500))
    assert (few.vacuous, many.vacuous) == (True, False)
    assert ("vacuous" in str(few), "vacuous" in str(many)) == (True, False)
    assert many.bound == pytest.approx(2 * (1 - (0.025 / (2 * 1000**0.5)) ** (1 / 1000)))
    assert "at most 0.01562" in str(many)  # 0.015611, rounded up
    assert "no member was trained" in str(many)


@pytest.mark.parametrize("loss", LIMITS)
def test_it_is_vacuous_when_a_constant_prediction_does_as_well(rng, loss):
    y = (rng.random(3000) < 0.05).astype(int)
    votes = np.where(rng.random((5, 3000)) < 0.15, 1 - y, y)
    p = 0.2 + 0.6 * votes
    limits = {"value_range": (0, 1)} if loss == "squared" else LIMITS[loss]
    certificate = ensemble.certify(p, y, loss=loss, fixed_weights=loss != "zero_one", **limits)
    constants = [
        ensemble.decompose([np.full(3000, constant)], y, loss=loss).ensemble_loss
        for constant in (0.01, y.mean(), 0.1, 0.6)
    ]
    assert certificate.guess == pytest.approx(min(constants))
    assert certificate.bound < {"zero_one": 0.5, "squared": 0.25}.get(loss, math.log(2))
    assert certificate.vacuous is True
    assert "constant prediction" in str(certificate)
    good = np.tile(0.001 + 0.998 * y, (5, 1))
    assert not ensemble.certify(good, y, loss=loss, fixed_weights=True, **limits).vacuous


def test_members_with_no_held_out_sample_in_common_give_no_tandem_bound():
    y, half = [0, 1] * 500, np.arange(1000) < 500
    bounds = ensemble.certify([y, y], y, loss="zero_one", mask=[half, ~half]).bounds
    assert bounds["first_order"] < 0.05
    assert bounds["tandem"] == 4


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        ("squared", {}, "no certificate without a range"),
        ("cross_entropy", {}, "no certificate without a floor"),
        ("squared", {"value_range": (0, 0.5)}, "y runs from 0 to 1"),
        ("squared", {"value_range": 3}, r"must be \(low, high\)"),
        ("cross_entropy", {"floor": 0.5}, "under 1/2"),
        ("zero_one", {"floor": 0.1}, "belongs to cross_entropy"),
        ("zero_one", {"delta": 1}, "chance of failure"),
        ("zero_one", {"mask": [[1], [1]]}, "members x samples"),
        ("zero_one", {"mask": [[0, 0]]}, "all false"),
    ],
)
def test_what_cannot_be_certified_says_why(loss, options, message):
    with pytest.raises(InputError, match=message):
        ensemble.certify([[0.2, 0.7]], [0, 1], loss=loss, **options)


def test_a_prediction_outside_the_range_is_named():
    with pytest.raises(InputError, match="member 1 has 1.5 at sample 0"):
        ensemble.certify([[0, 1], [1.5, 1]], [0, 1], loss="squared", value_range=(0, 1))
