import json
from itertools import combinations

import numpy as np
import pytest

from diversa import InputError, ensemble


@pytest.mark.parametrize("loss", ["squared", "cross_entropy", "zero_one"])
def test_the_losses_are_the_means_over_subsets(draw, brute_loss, monkeypatch, loss):
    c = draw(loss, 1, m=5, n=60)
    expected = [
        np.mean([brute_loss(loss, c.p[[*s]], c.y, [1] * k) for s in combinations(range(5), k)])
        for k in range(1, 6)
    ]
    curve = ensemble.size_curve(c.p, c.y, loss=loss)
    assert (curve.sizes.tolist(), curve.exact) == ([1, 2, 3, 4, 5], True)
    assert curve.losses == pytest.approx(expected)
    assert curve.predict(curve.sizes) == pytest.approx(expected)
    monkeypatch.setattr("diversa.ensemble.losses._base._MOST_ROUNDS", 4)
    drawn = ensemble.size_curve(c.p.repeat(50, axis=1), c.y.repeat(50, axis=0), loss=loss)
    assert drawn.losses == pytest.approx(expected, rel=0.04)
    assert drawn.exact == (loss == "squared")


def test_squared_loss_follows_its_formula(rng):
    errors = rng.normal(size=20_000) + 2 * rng.normal(size=(8, 20_000))
    curve = ensemble.size_curve(errors, np.zeros(20_000), loss="squared")
    shared = curve.predict(np.inf)
    assert shared == pytest.approx(1, rel=0.03)
    assert curve.predict(33) == pytest.approx(shared + 4 / 33, rel=0.003)
    low, high = curve.interval(32)
    assert 0.95 < low / curve.predict(32) < 1 < high / curve.predict(32) < 1.05
    assert curve.enough == pytest.approx(196, rel=0.05)  # where 2/m = (1 + 4/m) / 100
    assert f"about {curve.enough}" in str(curve)


@pytest.mark.parametrize(
    ("loss", "classes"), [("zero_one", 2), ("zero_one", 10), ("cross_entropy", 10)]
)
def test_eight_weak_voters_predict_thirty_two(rng, loss, classes):
    n = 20_000
    chances = rng.dirichlet([2.5] + [2 / classes] * (classes - 1), n)
    votes = (rng.random((32, n, 1)) > chances.cumsum(axis=1)).sum(axis=2)
    y = rng.integers(classes, size=n)
    p = (votes + y) % classes
    options = {"loss": loss}
    if loss == "cross_entropy":
        p, options["floor"] = np.eye(classes, dtype="f4")[p], 0.001
    curve = ensemble.size_curve(p[:8], y, **options)
    ties = "split" if loss == "zero_one" else "smallest"
    actual = ensemble.decompose(p, y, ties=ties, **options).ensemble_loss
    assert actual < 0.9 * curve.losses[-1]
    assert curve.predict(32) == pytest.approx(actual, rel=0.04)


@pytest.mark.parametrize("loss", ["squared", "cross_entropy", "zero_one"])
@pytest.mark.parametrize("members", [2, 3, 20])
def test_identical_members_gain_nothing(draw, loss, members):
    c = draw(loss, 2, m=1, n=300)
    curve = ensemble.size_curve([c.p[0]] * members, c.y, loss=loss)
    assert curve.predict([1, 100]) == pytest.approx([curve.losses[-1]] * 2, rel=0.02)
    assert curve.enough == 1
    assert json.loads(json.dumps(curve.to_dict(), allow_nan=False))["sizes"][-1] == members
    assert "nan" not in curve._repr_html_()


def test_what_has_no_curve_says_why():
    with pytest.raises(InputError, match="at least two"):
        ensemble.size_curve([[0, 1]], [0, 1], loss="zero_one")
    with pytest.raises(InputError, match="floor=0.001"):
        ensemble.size_curve([[0.0, 0.5], [0.5, 0.5]], [1, 1], loss="cross_entropy")
    with pytest.raises(InputError, match="1 member or more"):
        ensemble.size_curve([[0], [1]], [0], loss="squared").predict(0)
