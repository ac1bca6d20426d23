import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import pmean

import diversa as dv

orders = st.sampled_from([0, 0.5, 1, 2, 7, math.inf])


@st.composite
def communities(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    z = rng.random((n := rng.integers(2, 8), n))
    np.fill_diagonal(z, 1)
    return rng.dirichlet(np.ones(n)), z


def test_reference_values():
    assert dv.hill([0.7, 0.3]) == dv.hill(Counter("aaaaaaabbb")) == pytest.approx(1.8420, abs=5e-5)
    scores = [dv.hill([7, 3], q=q, similarity=[[1, 0.2], [0.2, 1]]) for q in (0, 1, 2, "inf")]
    assert scores == pytest.approx([1.60, 1.55, 1.51, 1.32], abs=5e-3)


def test_reference_representativeness():
    z = np.eye(4)
    for i, j, value in [(0, 1, 0.7), (1, 2, 0.1), (1, 3, 0.3), (2, 3, 0.9)]:
        z[i, j] = z[j, i] = value
    parts = dv.partition([[12, 3, 0, 0], [0, 0, 4, 4]], similarity=z)
    assert parts.representativeness == pytest.approx([0.669532, 0.375035], abs=1e-6)


def test_barro_colorado(shared):
    plots = pd.read_csv(shared / "bci.csv", index_col=0)
    assert np.log(dv.hill(plots)[:3]) == pytest.approx([4.018412, 3.848471, 3.814060], abs=1e-6)
    assert dv.hill(plots, q=0)[:3].tolist() == [93, 84, 90]
    assert dv.partition(plots, q=0, site_weights="equal").beta == pytest.approx(2.478519, abs=1e-6)


@given(st.integers(1, 50), orders)
def test_effective_number(n, q):
    assert dv.hill(np.ones(n), q=q, similarity=np.eye(n)) == pytest.approx(n)


@given(communities(), communities(), st.floats(0.05, 0.95), st.sampled_from([0, 0.5, 1, 2, 7]))
def test_modularity(a, b, share, q):
    w, own = np.array([share, 1 - share]), [dv.hill(p, q=q, similarity=z) for p, z in (a, b)]
    whole = dv.hill(np.r_[w[0] * a[0], w[1] * b[0]], q=q, similarity=block_diag(a[1], b[1]))
    assert whole == pytest.approx(pmean(own / w, 1 - q, weights=w))


@given(communities(), orders)
def test_replication(community, q):
    p, z = community
    tripled = dv.hill(np.tile(p, 3), q=q, similarity=block_diag(z, z, z))
    assert tripled == pytest.approx(3 * dv.hill(p, q=q, similarity=z))


@given(communities(), orders)
def test_symmetry(community, q):
    p, z = community
    flipped = dv.hill(p[::-1], q=q, similarity=z[::-1, ::-1])
    assert flipped == pytest.approx(dv.hill(p, q=q, similarity=z))


@given(communities(), orders)
def test_absent_species(community, q):
    p, z = community
    without = dv.hill(p[1:], q=q, similarity=z[1:, 1:])
    assert dv.hill(np.r_[0, p[1:]], q=q, similarity=z) == pytest.approx(without)


@given(communities(), orders)
def test_identical_species(community, q):
    p, z = community
    twice = [0, *range(len(p))]
    split = dv.hill(np.r_[0.3 * p[0], 0.7 * p[0], p[1:]], q=q, similarity=z[np.ix_(twice, twice)])
    assert split == pytest.approx(dv.hill(p, q=q, similarity=z))


@given(communities(), orders)
def test_monotonicity_naive_model_and_range(community, q):
    p, z = community
    more_alike, own = (dv.hill(p, q=q, similarity=s) for s in (np.sqrt(z), z))
    assert 1 <= more_alike <= own <= dv.hill(p, q=q) <= len(p)


@pytest.mark.parametrize("q", [0, 0.5, 1, 3])
@pytest.mark.parametrize("site_weights", ["size", "equal"])
def test_partition_follows_its_definition(rng, q, site_weights):
    table, z = rng.integers(0, 4, (5, 6)), np.maximum(rng.random((6, 6)), np.eye(6))
    sites = table / table.sum(axis=1)[:, None]
    w = table.sum(axis=1) / table.sum() if site_weights == "size" else np.full(5, 0.2)
    overall = z @ (w @ sites)
    parts = dv.partition(table, q=q, similarity=z, site_weights=site_weights)
    alphas = [pmean(1 / (z @ p), 1 - q, weights=p) for p in sites]
    assert parts.site_alpha == pytest.approx(alphas)
    assert parts.site_gamma == pytest.approx([pmean(1 / overall, 1 - q, weights=p) for p in sites])
    typical = [pmean(overall / (z @ p), 1 - q, weights=p) for p in sites]
    assert parts.representativeness == pytest.approx(typical)
    assert parts.alpha == pytest.approx(pmean(alphas, 1 - q, weights=w))
    assert parts.gamma == pytest.approx(dv.hill(w @ sites, q=q, similarity=z))
    assert parts.beta == pytest.approx(parts.gamma / parts.alpha)


def test_named_species_are_matched_by_name():
    z = pd.DataFrame([[1, 0.9, 0], [0.5, 1, 0], [0, 0, 1]], list("abc"), list("abc"))
    expected = dv.hill([5, 3, 1], similarity=z.to_numpy())
    counts = pd.Series({"c": 1, "a": 5, "b": 3})
    assert dv.hill(counts, similarity=z.loc[list("bca")]) == pytest.approx(expected)
    with pytest.raises(dv.InputError, match="'d' is not in the similarity"):
        dv.hill(counts.rename({"a": "d"}), similarity=z)


@pytest.mark.parametrize(
    ("abundance", "similarity", "message"),
    [
        ([], None, "shape"),
        ([0, 0], None, "all zeros"),
        ([[0, 0], [0, 0]], None, "all zeros"),
        ([[1, 2], [-3, 4]], None, r"abundance\[1, 0\] is -3"),
        ([1, np.nan], None, "not finite"),
        ([1, 2], np.eye(3), "there are 2 species"),
        ([1, 2], 1 - np.eye(2), "distance matrix"),
        ([1, 2], [[1, -0.5], [0, 1]], "from 0 to 1"),
        ([1, 2], [[1, np.nan], [0, 1]], r"similarity\[0, 1\] is nan"),
    ],
)
def test_bad_input_names_its_cause(abundance, similarity, message):
    with pytest.raises(dv.InputError, match=message):
        dv.hill(abundance, similarity=similarity)


def test_integer_names_are_matched_too():
    counts, z = pd.Series({2: 10, 0: 5, 1: 1}), pd.DataFrame([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
    expected = pytest.approx(dv.hill([5, 1, 10], similarity=z.to_numpy()))
    assert dv.hill(counts, similarity=z) == expected
    assert dv.hill(counts.sort_index(), similarity=z.loc[[2, 0, 1], [2, 0, 1]]) == expected


def test_a_vanishing_species_overflows_no_low_order():
    assert dv.hill([1, 1e-320], q=0.01) == pytest.approx((1 + 1e-320**0.01) ** (1 / 0.99))
