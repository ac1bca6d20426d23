import numpy as np
import pytest
from scipy.special import entr

import diversa as dv
from diversa.curate.selection import _coverage, _select
from diversa.kernels import RBF

OBJECTIVES = ["vendi", "coverage", "farthest"]


def gains_of(matrix, picks, rest, objective):
    """From the definitions, with nothing carried from step to step."""
    if objective == "vendi":
        sets = np.array([[*picks, row] for row in rest])
        values = np.linalg.eigvalsh(matrix[sets[:, :, None], sets[:, None, :]])
        return entr(np.maximum(values, 0)).sum(axis=1)
    nearest = matrix[:, picks].max(axis=1, initial=-1)
    if objective == "farthest":
        return 1 - nearest[rest]
    gains = np.maximum(matrix[rest], nearest).sum(axis=1) - nearest.sum()
    return gains / gains.max()


def brute_force(matrix, k, objective, quality=None, tradeoff=None, chosen=(), groups=None, quota=0):
    picks = list(chosen)
    for _ in range(k):
        rest = [row for row in range(len(matrix)) if row not in picks]
        if groups is not None:
            rest = [row for row in rest if np.sum(groups[picks] == groups[row]) < quota]
        worths = gains_of(matrix, picks, rest, objective)
        if tradeoff is not None:
            scaled = (quality - quality.min()) / np.ptp(quality)
            worths = (1 - tradeoff) * scaled[rest] + tradeoff * worths
        elif quality is not None:
            worths = worths * quality[rest]
        picks.append(rest[np.argmax(worths >= worths.max() - 1e-11)])
    return picks[len(chosen) :]


@pytest.fixture(params=["as for few samples", "as for many"])
def paths(request, monkeypatch):
    if request.param == "as for many":
        monkeypatch.setattr(_coverage, "HELD", 0)
        monkeypatch.setattr(_coverage, "_FEW", 0)
        monkeypatch.setattr(_coverage, "_SHORTLIST", 8)


@pytest.mark.usefixtures("paths")
@pytest.mark.parametrize("kernel", ["cosine", RBF(3)])
@pytest.mark.parametrize("objective", ["coverage", "farthest"])
@pytest.mark.parametrize("has_extras", [False, True])
def test_the_picks_are_those_of_brute_force(matrix_of, rng, objective, kernel, has_extras):
    x, extras = rng.normal(size=(150, 8)) + 0.3, {}
    if has_extras:
        quality, groups = rng.uniform(0.5, 1, 150), np.arange(150) % 5
        extras = {"quality": quality, "chosen": [4, 9], "groups": groups, "quota": 6}
    picks = dv.select(x, 25, objective=objective, kernel=kernel, **extras)
    assert picks.indices.tolist() == brute_force(matrix_of(x, kernel), 25, objective, **extras)
    whole = [*extras.get("chosen", []), *picks.indices]
    assert picks.scores[-1] == pytest.approx(dv.vendi(x[whole], kernel=kernel))
    assert (picks.exact, picks.to_dict()["objective"]) == (True, objective)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("k", [10, 30])
@pytest.mark.parametrize("tradeoff", [0.3, 0.8])
def test_a_tradeoff_adds_any_scores_to_diversity(matrix_of, rng, objective, k, tradeoff):
    x, logits = rng.normal(size=(60, 12)) + 0.7, 40 * rng.normal(size=60) - 500
    picks = dv.select(x, k, objective=objective, quality=logits, tradeoff=tradeoff)
    expected = brute_force(matrix_of(x, "cosine"), k, objective, logits, tradeoff)
    assert picks.indices.tolist() == expected
    assert picks.scores == pytest.approx([dv.vendi(x[expected[: i + 1]]) for i in range(k)])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_tradeoff_runs_from_the_top_k_to_diversity_alone(rng, objective):
    x, quality = rng.normal(size=(20, 5))[np.arange(80) % 20], rng.normal(size=80)
    quality[[3, 23]] = 9

    def picks(**options):
        return dv.select(x, 12, objective=objective, **options).indices.tolist()

    assert picks(quality=quality, tradeoff=0) == np.argsort(-quality, kind="stable")[:12].tolist()
    assert picks(quality=quality, tradeoff=1) == picks() == picks(quality=np.ones(80), tradeoff=0.5)


@pytest.mark.usefixtures("paths")
@pytest.mark.parametrize(
    ("objective", "method"), [("coverage", "exact"), ("coverage", "pooled"), ("farthest", "auto")]
)
def test_no_duplicate_is_picked_while_anything_else_is_left(rng, objective, method):
    kinds = rng.permutation(np.arange(120) % 30)
    x, quality = rng.normal(size=(30, 3))[kinds], np.where(kinds == 0, 100, 1)
    options = {"objective": objective, "method": method, "quality": quality, "tradeoff": 0.1}
    picks = dv.select(x, 120, **options).indices
    assert sorted(kinds[picks[:30]]) == list(range(30))
    assert sorted(picks) == list(range(120))


@pytest.mark.usefixtures("paths")
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_ties_go_to_the_lowest_row(objective):
    assert dv.select(np.eye(40), 20, objective=objective).indices.tolist() == list(range(20))


@pytest.fixture
def small_cells(monkeypatch):
    monkeypatch.setattr(_coverage, "_FIRST_PICKS", 16)
    monkeypatch.setattr(_coverage, "_FIRST_CELL", 600)
    monkeypatch.setattr(_coverage, "_CELL", 400)


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("kernel", ["cosine", RBF(30)])
def test_pooled_coverage_keeps_most_of_the_gain_over_random_picks(matrix_of, digits, kernel):
    matrix = matrix_of(digits, kernel)
    exact, pooled = (
        dv.select(digits, 100, objective="coverage", kernel=kernel, method=method)
        for method in ("exact", "pooled")
    )
    best, near, random = (
        matrix[rows].max(axis=0).sum()
        for rows in (exact.indices, pooled.indices, slice(0, 1700, 17))
    )
    assert near - random > 0.8 * (best - random)
    assert (pooled.method, pooled.exact) == ("pooled", False)
    assert pooled.scores[70] == pytest.approx(dv.vendi(digits[pooled.indices[:71]], kernel=kernel))


@pytest.mark.usefixtures("small_cells")
def test_pooled_coverage_fills_the_quota_of_a_rare_group_and_warns(digits, monkeypatch):
    monkeypatch.setattr(_select, "_EXACT_WORK", 0)
    monkeypatch.setattr(_coverage, "HELD", 0)
    groups = np.minimum(np.arange(len(digits)) // 4, 2)
    with pytest.warns(dv.EstimateWarning, match="approximate"):
        picks = dv.select(digits, 11, objective="coverage", groups=groups, chosen=[0])
    assert np.bincount(groups[picks.indices]).tolist() == [3, 4, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"objective": "spread"}, "one of vendi, coverage, farthest"),
        ({"tradeoff": 0.5}, "Add quality="),
        ({"tradeoff": 1.5, "quality": [1, 2]}, "from 0 to 1"),
        ({"tradeoff": np.nan, "quality": [1, 2]}, "from 0 to 1"),
        ({"tradeoff": 0.5, "quality": [1, np.nan]}, "not finite"),
        ({"tradeoff": 0.5, "quality": [1, 2, 3]}, "one number per sample"),
    ],
)
def test_bad_input_is_named(options, words):
    with pytest.raises(dv.InputError, match=words):
        dv.select(np.eye(2), 1, **options)
