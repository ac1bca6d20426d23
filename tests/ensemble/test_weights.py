import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

from diversa import InputError, ensemble

LOSSES = ["squared", "cross_entropy", "zero_one"]


def aim(loss, c, weights):
    if loss == "zero_one":
        return ensemble.certify(c.p, c.y, loss=loss, weights=weights).bounds["tandem"]
    return ensemble.decompose(c.p, c.y, loss=loss, weights=weights).ensemble_loss


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(6))
def test_no_other_optimizer_finds_better_weights(draw, loss, seed):
    c = draw(loss, seed, m=4, n=200)
    weights = ensemble.fit_weights(c.p, c.y, loss=loss)
    assert (weights.sum(), weights.min() >= 0) == (pytest.approx(1), True)
    other = minimize(
        lambda w: aim(loss, c, w), np.ones(4) / 4, method="SLSQP", bounds=[(1e-9, 1)] * 4
    )
    assert aim(loss, c, weights) <= other.fun * (1 + 1e-7)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_the_greedy_search_comes_close_to_trying_every_subset(draw, monkeypatch, loss, seed):
    c = draw(loss, seed, m=10, n=200)
    best = ensemble.prune(c.p, c.y, 3, loss=loss)
    monkeypatch.setattr("diversa.ensemble._criteria._EXHAUSTIVE", 0)
    greedy = ensemble.prune(c.p, c.y, 3, loss=loss)
    assert np.count_nonzero(best) == np.count_nonzero(greedy) == 3
    assert aim(loss, c, greedy) == pytest.approx(aim(loss, c, best), rel=0.02)
    subsets = (np.isin(range(10), s) for s in itertools.combinations(range(10), 3))
    assert aim(loss, c, best) <= min(aim(loss, c, w) for w in subsets) * (1 + 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_copies_share_weight_and_a_perfect_member_takes_it(rng, loss):
    y = rng.integers(0, 2, 500)
    noisy = np.abs(y - 0.8 * rng.random(500))
    assert ensemble.fit_weights([noisy] * 3, y, loss=loss) == pytest.approx([1 / 3] * 3, abs=1e-4)
    assert ensemble.fit_weights([noisy], y, loss=loss).tolist() == [1]
    assert ensemble.fit_weights([noisy, y * 1.0], y, loss=loss)[1] > 0.85
    assert ensemble.prune([noisy, y * 1.0, noisy], y, 1, loss=loss).tolist() == [0, 1, 0]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_mask_unmasks_a_member_that_memorized(rng, loss):
    y, trained = rng.integers(0, 2, 2000), np.arange(2000) >= 200
    honest, memorizer = np.abs(y - 0.6 * rng.random(2000)), np.where(trained, y, rng.random(2000))
    members, mask = [honest, memorizer], [np.ones(2000, bool), ~trained]
    assert ensemble.fit_weights(members, y, loss=loss).argmax() == 1
    assert ensemble.fit_weights(members, y, loss=loss, mask=mask).argmax() == 0
    assert ensemble.prune(members, y, 1, loss=loss, mask=mask).tolist() == [1, 0]


def test_a_wild_member_does_not_upset_the_others(rng):
    errors = rng.normal(size=(3, 5000)) * [[1], [2], [1e9]]
    weights = ensemble.fit_weights(errors, np.zeros(5000), loss="squared")
    assert weights == pytest.approx([0.8, 0.2, 0], abs=0.02)


def test_samples_that_no_member_gets_right_are_no_obstacle():
    weights = ensemble.fit_weights(
        [[0.0, 0.9, 0.0], [0.0, 0.0, 0.9]], [1, 1, 1], loss="cross_entropy"
    )
    assert weights == pytest.approx([0.5, 0.5])


def test_weights_fitted_on_half_the_published_predictions_beat_the_equal_vote(cifar):
    p, y = cifar
    seen = p[:, ::2], y[::2]
    choices = (
        None,
        ensemble.fit_weights(*seen, loss="zero_one"),
        ensemble.prune(*seen, 5, loss="zero_one"),
    )
    equal, *chosen = (
        ensemble.decompose(p[:, 1::2], y[1::2], loss="zero_one", weights=w).ensemble_loss
        for w in choices
    )
    assert max(chosen) < 0.9 * equal


@pytest.mark.parametrize("k", [0, 3, 1.5, None])
def test_k_must_be_a_number_of_members(k):
    with pytest.raises(InputError, match="keep"):
        ensemble.prune([[0, 1], [1, 1]], [0, 1], k, loss="zero_one")
