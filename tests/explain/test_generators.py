import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import ttest_rel

import diversa as dv


def outputs(rng, centers, spreads, count):
    """``count`` rows around each centre, and their prompts."""
    prompts = rng.permutation(np.repeat(np.arange(len(centers)), count))
    noise = rng.normal(size=(len(prompts), centers.shape[1]))
    return centers[prompts] + np.broadcast_to(spreads, len(centers))[prompts, None] * noise, prompts


def test_a_paired_ratio_has_students_interval_over_the_prompts(rng):
    centers, spreads = rng.normal(size=(20, 8)), np.where(np.arange(20) % 7 == 0, 0.01, 0.4)
    (a, of_a), (b, of_b) = outputs(rng, centers, spreads, 5), outputs(rng, centers, 0.6, 5)
    result = dv.compare({"a": a, "b": b}, groups={"a": of_a, "b": of_b}, qs=1)
    logs = [[np.log(dv.vendi(x[of == p])) for p in range(20)] for x, of in ((a, of_a), (b, of_b))]
    (pair,) = result.contrasts
    ends = np.exp(ttest_rel(*logs).confidence_interval(0.96))  # the other 1% is for collapses
    assert [pair.low[0], pair.high[0]] == pytest.approx(ends, rel=1e-5)
    assert result.scores["a"][0] == pytest.approx(np.exp(np.mean(logs[0])))
    assert (result.verdict, result.sample_size) == ("less diverse", 5)
    assert [group.label for group in result.groups] == np.argsort(np.subtract(*logs)).tolist()
    assert json.loads(json.dumps(result.to_dict()))["groups"][0]["label"] == result.groups[0].label
    assert "where a is lowest against b" in dv.report(result)._repr_html_() + result._repr_html_()


def test_prompts_are_compared_at_equal_counts_and_the_unpaired_are_named():
    a, of_a = [f"w{i}" for i in range(22)], [*range(7), *range(7), *range(7), "mine"]
    b, of_b = [f"w{i}" for i in range(70)], [*range(7)] * 10
    with pytest.warns(UserWarning, match="left out 1 group .* such as 'mine'"):
        result = dv.compare({"a": a, "b": b}, groups={"a": of_a, "b": of_b})
    assert (result.verdict, result.unpaired) == ("not distinguishable", ["mine"])
    assert result.scores["b"] == pytest.approx([3] * 4)


def test_few_outputs_that_happen_not_to_repeat_are_not_more_diverse(rng):
    wrong = 0
    for _ in range(15):
        a, b = np.eye(12)[rng.integers(12, size=24)], np.eye(12)[rng.integers(12, size=360)]
        groups = {"a": np.arange(24) % 12, "b": np.arange(360) % 12}
        wrong += dv.compare({"a": a, "b": b}, groups=groups, qs=1).verdict != "not distinguishable"
    assert wrong <= 1


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({"a": [0] * 12}, "no labels for 'b'"),
        ({"a": [0] * 12, "b": [0] * 3}, "b: groups has 3 entries"),
        (list(range(12)), "0 of the 12 groups have 2 or more"),
        ([0, 1] * 6, "needs 6"),
    ],
)
def test_groups_that_cannot_be_paired_are_refused(groups, words):
    with pytest.raises(dv.InputError, match=words):
        dv.compare({"a": np.eye(12), "b": np.eye(12)}, groups=groups)


def share_of_copies(rows, reference):
    within, across = cdist(reference, reference), cdist(rows, reference)
    radii = np.sort(within, axis=1)[:, 1]
    return np.mean(across.min(axis=1) < radii[across.argmin(axis=1)])


def test_a_generator_that_memorised_the_reference_is_called_out(rng):
    real, fresh = 1e4 + rng.normal(size=(2, 150, 6))
    memorised = real[:100] + 0.01 * rng.normal(size=(100, 6))
    result = dv.compare({"fresh": fresh, "memorised": memorised}, reference=real, kernel="rbf")
    held_out = [share_of_copies(real[[i]], np.delete(real, i, axis=0)) for i in range(150)]
    expected = (share_of_copies(fresh, real), np.mean(held_out), 150, False)
    assert result.copies["fresh"] == pytest.approx(expected)
    assert result.copies["memorised"] == pytest.approx((1, np.mean(held_out), 100, True))
    assert "memorised copies the reference: 100%" in str(result)
    assert "fresh copies" not in str(result)


def test_answers_that_repeat_in_the_reference_too_are_no_excess(rng):
    real, fresh = (rng.choice(["yes", "no", "maybe so"], 60).tolist() for _ in range(2))
    assert dv.compare({"fresh": fresh}, reference=real).copies["fresh"] == (1, 1, 60, False)


def test_one_dataset_is_compared_with_its_reference(digits):
    result = dv.compare({"few": digits[np.arange(200) % 9]}, reference=digits[:300])
    assert (result.verdict, list(result.scores)) == ("less diverse", ["few", "reference"])
    mine, theirs = result.to_dict()["datasets"]
    assert (mine["copies"]["share"], theirs["copies"], theirs["reference"]) == (1, None, None)
    assert "copies" in dv.report(result)._repr_html_()


def test_one_dataset_and_its_reference_are_paired_by_a_column_of_both(rng, cli, tmp_path):
    centers = rng.normal(size=(10, 4))
    (a, of_a), (b, of_b) = outputs(rng, centers, 0.1, 4), outputs(rng, centers, 0.6, 4)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, rows, prompts in zip(paths, (a, b), (of_a, of_b), strict=True):
        table = np.column_stack([rows, prompts])
        np.savetxt(path, table, "%.17g", ",", header="e0,e1,e2,e3,task", comments="")
    expected = dv.compare({"a": a, "b": b}, groups={"a": of_a, "b": of_b}).contrasts[0].ratio
    mine, reference = map(dv.read, paths)
    for name in ("a", "reference"):
        result = dv.compare({name: mine}, reference=reference, groups="task")
        assert result.contrasts[0].ratio == pytest.approx(expected)
    printed = cli.json("compare", paths[0], "--reference", paths[1], "--by", "task")
    assert [row["ratio"] for row in printed["contrasts"][0]["ratios"]] == pytest.approx(expected)
