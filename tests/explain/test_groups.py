import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import diversa as dv


def test_groups_and_their_split_match_the_definition(rng, oracle):
    x, labels, w = rng.normal(size=(90, 7)) + 1, rng.integers(4, size=90), rng.random(90)
    parts = dv.by_group(x, labels, weights=w)
    scores = {g: oracle(x[labels == g], weights=w[labels == g]) for g in range(4)}
    within = np.prod([scores[g] ** (w[labels == g].sum() / w.sum()) for g in range(4)])
    assert parts.groups == pytest.approx(scores)
    assert list(parts.groups) == [0, 1, 2, 3]
    total = oracle(x, weights=w)
    assert (parts.within, parts.between, parts.total) == pytest.approx(
        (within, total / within, total)
    )


def test_between_is_the_effective_number_of_labels_for_unlike_groups_and_one_for_copies(rng):
    a, b = rng.normal(size=(30, 4)), rng.normal(size=(10, 3))
    unlike = dv.by_group(sparse.block_diag([a, b]).tocsr(), ["a"] * 30 + ["b"] * 10)
    assert unlike.between == pytest.approx(dv.hill([3, 1]))
    assert dv.by_group(np.vstack([a, a]), np.repeat([0, 1], 30)).between == pytest.approx(1)


@given(st.integers(0, 10**6), st.sampled_from(["cosine", "rbf", "laplacian"]))
def test_between_obeys_the_holevo_bound_without_being_clipped(seed, kernel):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=25)
    parts = dv.by_group(rng.normal(size=(25, 5)), labels, kernel=kernel)
    within = np.prod([parts.groups[g] ** (size / 25) for g, size in parts.sizes.items()])
    assert 1 - 1e-9 <= parts.total / within <= dv.hill(np.bincount(labels)) + 1e-9


def test_the_bandwidth_and_the_centre_are_those_of_all_samples(rng, oracle):
    x = np.vstack([rng.normal(size=(20, 3)), rng.normal(size=(20, 3)) / 50 + 4])
    labels = np.repeat([0, 1], 20)
    parts = dv.by_group(x, labels, kernel="rbf")
    matrix = np.exp(-cdist(x, x, "sqeuclidean") / (2 * parts.kernel.bandwidth**2))
    assert parts.groups[1] == pytest.approx(dv.vendi(matrix[20:, 20:], kernel="precomputed"))
    assert dv.by_group(matrix, labels, kernel="precomputed").groups == pytest.approx(parts.groups)
    centered = dv.by_group(x, labels, kernel=dv.kernels.Cosine(center=True))
    assert centered.groups[0] == pytest.approx(oracle((x - x.mean(0))[:20]))


def test_other_orders_have_no_split(rng, oracle):
    x = rng.normal(size=(20, 4))
    parts = dv.by_group(x, [0, 1] * 10, q=2)
    assert (parts.within, parts.between) == (None, None)
    assert parts.groups[1] == pytest.approx(oracle(x[1::2], 2))


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, torch.tensor])
def test_labels_come_in_any_form(rng, form):
    parts = dv.by_group(rng.normal(size=(4, 3)), form([7, 2, 7, 7]))
    assert parts.sizes == {2: 1, 7: 3}
    assert json.loads(json.dumps(parts.to_dict()))["groups"][0] == {
        "label": 2,
        "n_samples": 1,
        "vendi": 1.0,
    }


def test_labels_of_different_types_stay_apart():
    assert dv.by_group(np.eye(3), [1, "1", (1, 2)]).sizes == {1: 1, "1": 1, (1, 2): 1}


@pytest.mark.parametrize(
    "pair", [("Dog", "dog"), ("a b", "a  b"), ("dog", "dog "), ("caf\xe9", "cafe\u0301")]
)
@pytest.mark.parametrize(
    "call",
    [
        dv.by_group,
        dv.conditional_vendi,
        lambda samples, labels: dv.select(samples, 2, groups=labels),
    ],
)
def test_labels_spelt_two_ways_are_both_named(call, pair):
    with pytest.warns(UserWarning, match="case or spacing") as caught:
        call(np.eye(3), np.array([*pair, "cat"]))
    assert all(repr(label) in str(caught[0].message) for label in pair)


def test_labels_spelt_two_ways_stay_two_groups():
    with pytest.warns(UserWarning, match="count as two"):
        assert dv.by_group(np.eye(3), ["a", "A", "a"]).sizes == {"A": 1, "a": 2}


def test_a_group_of_no_weight_has_a_size_and_no_score():
    parts = dv.by_group(np.eye(3), ["a", "a", "b"], weights=[1, 1, 0])
    assert (parts.groups, parts.sizes) == (pytest.approx({"a": 2}), {"a": 2, "b": 1})


def test_the_frame_has_a_row_for_every_group():
    labels = ["a"] * 8 + ["b"] * 2
    frame = dv.by_group(np.eye(10), labels).to_frame()
    assert frame.round(6).values.tolist() == [["a", 8, 8], ["b", 2, 2]]
    frame = dv.by_group(np.eye(10), labels, sample_size=4).to_frame().set_index("label")
    assert frame.low["a"] <= frame.vendi["a"] == pytest.approx(4)
    assert frame.loc["b"].isna().tolist() == [False, True, True, True]


def test_tensors_give_gradients():
    x = torch.randn(9, 3, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: dv.by_group(x, [0, 1, 2] * 3).between, x)


def test_an_estimate_says_so(rng):
    x, labels = rng.normal(size=(4200, 3)), np.arange(4200) % 30
    with pytest.warns(dv.EstimateWarning):
        assert not dv.by_group(x, labels, kernel="rbf").exact


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "2 entries, but there are 3"),
        ([], "0 entries"),
        ([0, None, 1], "no value in row 1"),
        (np.array([0, 1, np.nan]), "no value in row 2"),
        (pd.Series([0, pd.NA, 1], dtype="Int64"), "no value in row 1"),
        (np.eye(3), "argmax"),
        ("abc", "is a str"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(dv.InputError, match=message):
        dv.by_group(pd.DataFrame(np.eye(3)), labels)


def test_a_bad_row_is_counted_among_all_samples():
    with pytest.raises(dv.InputError, match="row 3 "):
        dv.by_group([[1, 0], [0, 1], [1, 1], [0, 0]], [0, 0, 1, 1])


def test_one_label_for_all_gives_the_commands_score_at_a_sample_size(digits, cli, tmp_path):
    np.save(tmp_path / "rows.npy", digits[:200])
    (printed,) = cli.json("score", tmp_path / "rows.npy", "--sample-size", 50)["scores"]
    result = dv.by_group(digits[:200], ["all"] * 200, sample_size=50)
    expected = [printed[key] for key in ("vendi", "low", "high")]
    assert [result.groups["all"], *result.intervals["all"]] == pytest.approx(expected)
