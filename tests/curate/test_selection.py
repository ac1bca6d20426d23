import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import entr

import diversa as dv
from diversa.curate.selection import _pooled, _select
from diversa.kernels import RBF, Laplacian


def brute_force(matrix, k, quality=None, chosen=(), allowed=lambda picks, row: True):
    quality = np.ones(len(matrix)) if quality is None else quality
    picks, scores = list(chosen), []
    for _ in range(k):
        rest = [row for row in range(len(matrix)) if row not in picks and allowed(picks, row)]
        sets = np.array([[*picks, row] for row in rest])
        values = np.linalg.eigvalsh(matrix[sets[:, :, None], sets[:, None, :]]) / sets.shape[1]
        found = np.exp(entr(np.maximum(values, 0)).sum(axis=1))
        merits = found * quality[sets].mean(axis=1)
        best = np.argmax(merits >= merits.max() * (1 - 1e-13))
        picks.append(rest[best])
        scores.append(found[best])
    return picks[len(chosen) :], scores


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("with_quality", [False, True])
@pytest.mark.parametrize(
    ("kernel", "width"),
    [
        ("cosine", 40),
        ("cosine", 4),
        (RBF(3), 10),
        (RBF(2), 2),
        (Laplacian(8), 6),
        ("tanimoto", 300),
    ],
)
def test_the_picks_are_those_of_brute_force(matrix_of, kernel, width, with_quality, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, width)) + 0.5
    x = x > 0 if kernel == "tanimoto" else x
    quality = rng.uniform(0.5, 1, 120) if with_quality else None
    picks, scores = brute_force(matrix_of(x, kernel), 30, quality)
    found = dv.select(x, 30, kernel=kernel, quality=quality)
    assert found.indices.tolist() == picks
    assert found.scores == pytest.approx(scores, rel=1e-7)
    assert (found.method, found.exact) == ("exact", True)


def test_quotas_count_what_was_already_chosen(matrix_of, rng):
    x, groups = rng.normal(size=(90, 12)), np.arange(90) % 3
    quota = {0: 2, 1: 5}

    def allowed(picks, row):
        return np.sum(groups[picks] == groups[row]) < quota.get(groups[row], 90)

    picks, scores = brute_force(matrix_of(x, "cosine"), 15, None, [3, 7, 8], allowed)
    found = dv.select(x, 15, groups=groups, quota=quota, chosen=[3, 7, 8])
    assert found.indices.tolist() == picks
    assert found.scores == pytest.approx(scores)


@pytest.mark.parametrize("method", ["exact", "pooled"])
def test_groups_get_equal_shares_as_far_as_their_sizes_allow(rng, method):
    groups = np.repeat(["a", "b", "c"], [2, 50, 100])
    picks = dv.select(rng.normal(size=(152, 5)), 20, groups=groups, method=method).indices
    assert np.unique(groups[picks], return_counts=True)[1].tolist() == [2, 9, 9]


def test_a_selection_goes_on_from_its_own_picks(digits):
    whole = dv.select(digits, 80)
    rest = dv.select(digits, 10, chosen=np.isin(np.arange(len(digits)), whole.indices[:70]))
    assert rest.indices.tolist() == whole.indices[70:].tolist()


@pytest.mark.parametrize("method", ["exact", "pooled"])
@pytest.mark.parametrize("kernel", ["cosine", RBF(1)])
def test_no_duplicate_is_picked_while_anything_else_is_left(rng, kernel, method):
    kinds = rng.permutation(np.arange(120) % 30)
    x = rng.normal(size=(30, 3))[kinds].astype("float32")
    x = x * rng.uniform(1, 9, (120, 1)).astype("float32") if kernel == "cosine" else x
    quality = np.where(kinds == 0, 100, 1)
    picks = dv.select(x, 120, kernel=kernel, quality=quality, method=method).indices
    assert sorted(kinds[picks[:30]]) == list(range(30))
    assert sorted(picks) == list(range(120))


def test_ties_go_to_the_lowest_row():
    assert dv.select(np.eye(6), 4).indices.tolist() == [0, 1, 2, 3]


def test_quality_of_zero_leaves_diversity_to_decide():
    assert dv.select(["a", "a b", "c"], 2, quality=[0, 0, 0]).indices.tolist() == [0, 2]


def test_every_kind_of_sample_gives_the_same_picks(matrix_of, rng):
    x = rng.normal(size=(40, 6))
    matrix, expected = matrix_of(x, "cosine"), dv.select(x, 9).indices.tolist()
    for samples, kernel in [
        (torch.tensor(x, requires_grad=True), None),
        (pd.DataFrame(x), None),
        (matrix, "precomputed"),
        (list(range(40)), lambda i, j: matrix[i, j]),
    ]:
        assert dv.select(samples, 9, kernel=kernel).indices.tolist() == expected


@pytest.mark.parametrize("kernel", ["cosine", RBF(20), "ngram"])
def test_pooled_selection_keeps_98_percent_of_the_exact_score(digits, kernel, monkeypatch):
    monkeypatch.setattr(_pooled, "_SHORTLIST", 256)
    monkeypatch.setattr(_pooled, "_LANDMARKS", 128)
    x = digits
    if kernel == "ngram":
        x = np.array([" ".join(f"w{i}" for i in np.flatnonzero(row > 12)) for row in digits])
    exact, pooled = (dv.select(x, 150, kernel=kernel, method=m) for m in ("exact", "pooled"))
    assert (pooled.method, pooled.exact) == ("pooled", False)
    assert pooled.scores[-1] >= 0.98 * exact.scores[-1]
    for size in (1, 37, 101, 150):
        true = dv.vendi(x[pooled.indices[:size]], kernel=kernel)
        close = 1e-6 if kernel == "cosine" or size == 150 else 5e-3
        assert pooled.scores[size - 1] == pytest.approx(true, rel=close)


def test_auto_says_when_it_is_not_exact(digits, monkeypatch):
    monkeypatch.setattr(_select, "_EXACT_WORK", 0)
    with pytest.warns(dv.EstimateWarning, match="approximate"):
        assert dv.select(digits, 5).method == "pooled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 5}, "only 4 samples can be picked. Lower k"),
        ({"k": 0}, "k must be a whole number"),
        ({"k": 3, "groups": list("aabb"), "quota": 1}, "only 2 .* within the quotas"),
        ({"k": 1, "groups": list("aabb"), "quota": {"c": 1}}, "'c', which is no group"),
        ({"k": 1, "quota": 1}, "quota needs groups"),
        ({"k": 1, "chosen": [4]}, "row numbers from 0 to 3"),
        ({"k": 1, "chosen": 2.5}, "row numbers from 0 to 3"),
        ({"k": 1, "chosen": [1, 0, 0, 1]}, "names a row twice"),
        ({"k": 1, "quality": [1, -1, 1, 1]}, "negative"),
        ({"k": 1, "quality": [1, 1]}, "one number per sample"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(dv.InputError, match=message):
        dv.select(np.eye(4), **options)


@pytest.mark.parametrize("method", ["exact", "pooled"])
@pytest.mark.parametrize("chosen", [[], [0, 10, 20, 30, 1]])
@pytest.mark.parametrize("k", [3, 11, 21, 25])
def test_equal_shares_differ_by_one_at_most(digits, k, chosen, method):
    groups = np.arange(300) % 10
    picks = dv.select(digits[:300], k, groups=groups, chosen=chosen, method=method).indices
    counts = np.bincount(groups[[*chosen, *picks]], minlength=10)[bool(chosen) :]
    assert (len(set(picks)), np.ptp(counts) <= 1) == (k, True)


def test_the_frame_has_a_row_per_pick():
    frame = dv.select(["cat", "cat", "oak"], 2).to_frame()
    assert (frame.row.tolist(), frame.vendi.tolist()) == ([0, 2], pytest.approx([1, 2]))
