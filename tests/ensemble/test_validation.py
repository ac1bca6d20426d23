import json

import numpy as np
import pytest
from scipy import stats

from diversa import InputError, ensemble


def test_it_says_whether_fitted_weights_help(rng):
    errors, zeros = rng.normal(size=(4, 500)), np.zeros(500)
    alike = ensemble.cross_validate(errors, zeros, loss="squared", metric="mae")
    assert "Fitted weights are no better than equal weights" in str(alike)
    unlike = ensemble.cross_validate(errors * [[1], [1], [3], [9]], zeros, loss="squared", k=2)
    assert unlike.helps == {"best_member": True, "fitted_weights": True, "pruned": True}
    assert "are better than" in json.loads(json.dumps(unlike.to_dict(), allow_nan=False))["verdict"]


def test_the_interval_is_that_of_the_paired_differences(rng):
    errors = rng.normal(size=(2, 4000)) * [[1], [3]]
    result = ensemble.cross_validate(errors, np.zeros(4000), loss="squared")
    gaps = errors[0] ** 2 - errors.mean(axis=0) ** 2
    low, high = result.intervals["best_member"]
    assert (low + high) / 2 == pytest.approx(gaps.mean())
    assert (high - low) / 2 == pytest.approx(1.96 * gaps.std() / 4000**0.5, rel=0.3)


def test_with_a_sample_per_block_the_interval_is_students(rng):
    errors = rng.normal(size=(2, 12)) * [[1], [30]]
    result = ensemble.cross_validate(errors, np.zeros(12), loss="squared")
    expected = stats.ttest_rel(errors[0] ** 2, errors.mean(axis=0) ** 2).confidence_interval()
    assert result.intervals["best_member"] == pytest.approx(tuple(expected))


def test_groups_keep_copies_out_of_the_folds_that_are_fitted(rng):
    errors, groups = rng.normal(size=(60, 20)).repeat(10, axis=1), np.arange(200) // 10
    given = {"predictions": errors, "y": np.zeros(200), "loss": "squared"}
    assert ensemble.cross_validate(**given).helps["fitted_weights"]
    grouped = ensemble.cross_validate(**given, groups=[f"patient {g}" for g in groups])
    assert not grouped.helps["fitted_weights"]
    assert ensemble.cross_validate(**given, groups=groups % 3).folds == 3


def test_identical_members_are_never_said_to_gain(rng):
    p, y = rng.random(100), rng.integers(0, 2, 100)
    for metric in (None, "brier", "roc_auc"):
        result = ensemble.cross_validate([p] * 3, y, loss="cross_entropy", metric=metric)
        assert not any(result.helps.values())


def test_an_infinite_loss_has_no_interval():
    p = [[0.9] * 9 + [0.0], [0.5] * 10]
    result = ensemble.cross_validate(p, [1] * 10, loss="cross_entropy")
    assert "no better" in str(result)
    assert result.to_dict()["scores"]["best_member"] == "inf"
    assert "nan" not in result._repr_html_()


@pytest.mark.parametrize(
    ("groups", "text"),
    [([1] * 6, "only one group"), ([1, 2], "2 entries"), ([1, None] * 3, "row 1")],
)
def test_bad_groups(groups, text):
    with pytest.raises(InputError, match=f"groups.*{text}"):
        ensemble.cross_validate([[1] * 6], [0] * 6, loss="squared", groups=groups)
