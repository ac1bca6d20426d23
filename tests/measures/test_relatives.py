import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

import diversa as dv
from diversa.measures._relatives import Ratio


@given(st.integers(0, 10**6), st.sampled_from([0.5, 1, 2]))
def test_conditional_and_information_match_their_definitions(seed, q):
    rng = np.random.default_rng(seed)
    x, t, w = rng.normal(size=(20, 4)), rng.normal(size=(20, 2)), rng.random(20)
    own, given = cosine_similarity(x), rbf_kernel(t, gamma=0.5)
    whole, joint, prompts = (
        dv.vendi(k, kernel="precomputed", weights=w, q=q) for k in (own, own * given, given)
    )
    options = {"condition_kernel": dv.kernels.RBF(1), "weights": w, "q": q}
    assert dv.conditional_vendi(x, t, **options) == pytest.approx(joint / prompts)
    information = dv.information_vendi(x, t, **options)
    assert information == pytest.approx(whole * prompts / joint)
    assert information >= 1 - 1e-9 or q != 1


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda y: [f"word{i}" for i in y]])
def test_with_classes_as_conditions_they_are_within_and_between(rng, form):
    x, y = rng.normal(size=(30, 5)), rng.integers(3, size=30)
    parts = dv.by_group(x, y)
    found = dv.conditional_vendi(x, form(y)), dv.information_vendi(x, form(y))
    assert found == pytest.approx((parts.within, parts.between))
    assert all(type(score) is float for score in found)


def test_an_estimate_is_within_the_tolerance_and_says_so(rng):
    x, y = rng.normal(size=(4200, 6)), rng.integers(5, size=4200)
    with pytest.warns(dv.EstimateWarning, match="between"):
        assert dv.conditional_vendi(x, y) == pytest.approx(dv.by_group(x, y).within, rel=0.01)


def test_the_quality_weighted_reference_value():
    items = np.array([0, 0, 2])
    score = dv.quality_vendi(items, np.exp(-abs(items - 2)), kernel=dv.kernels.Laplacian(1))
    assert score == pytest.approx(0.793705659274703, rel=1e-12)


def test_a_weight_counts_as_repeats_in_the_mean_quality():
    repeated = dv.quality_vendi(np.eye(2)[[0, 0, 1]], [1, 1, 4])
    assert dv.quality_vendi(np.eye(2), [1, 4], weights=[2, 1]) == pytest.approx(repeated)


@pytest.mark.parametrize("score", [dv.conditional_vendi, dv.information_vendi, dv.quality_vendi])
def test_tensors_give_gradients(score):
    torch.manual_seed(0)
    shape = (6,) if score is dv.quality_vendi else (6, 2)
    inputs = [torch.rand(s, dtype=torch.float64, requires_grad=True) for s in ((6, 3), shape)]
    assert torch.autograd.gradcheck(score, inputs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.conditional_vendi(np.eye(3), [0, 1]), "conditions has 2 rows"),
        (lambda: dv.conditional_vendi(np.eye(2), [[1, 0], [0, 0]]), "conditions: row 1"),
        (lambda: dv.quality_vendi(np.eye(2), [1, -1]), r"quality\[1\] is -1"),
        (lambda: dv.quality_vendi(np.eye(2), [1]), "one number per sample"),
        (
            lambda: dv.conditional_vendi(
                [[1, 1, 0], [1, 1, 1], [0, 1, 1]], [0, 1, 2], kernel="precomputed"
            ),
            "negative eigenvalues",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dv.InputError, match=message):
        call()


def test_templated_prompts_that_repeat_bring_a_warning_with_the_score_within_them():
    prompts = [f"Write a short story about topic{i % 20}" for i in range(100)]
    with pytest.warns(UserWarning, match="within identical conditions is 1.00. The conditional"):
        score = dv.conditional_vendi([f"answer{i % 20}" for i in range(100)], prompts)
    assert score == pytest.approx(20 / dv.vendi(prompts))
    with pytest.warns(UserWarning, match="within identical conditions is 5.00"):
        dv.conditional_vendi([f"answer{i}" for i in range(100)], prompts)
    dv.conditional_vendi([f"answer{i}" for i in range(20)], prompts[:20])  # nothing repeats


def test_embeddings_of_one_prompt_may_differ_by_round_off(rng):
    prompts = np.tile(3 + rng.normal(size=(10, 8)), (4, 1)) + 1e-6 * rng.normal(size=(40, 8))
    with pytest.warns(UserWarning, match="within identical conditions is 1.00"):
        dv.conditional_vendi(np.tile(np.eye(10), (4, 1)), prompts)


def test_a_single_column_of_whole_numbers_names_classes():
    samples, classes = np.eye(6), np.array([1, 1, 2, 2, 3, 3])
    assert dv.conditional_vendi(samples, classes[:, None]) == pytest.approx(2)
    assert dv.information_vendi(samples, classes[:, None].tolist()) == pytest.approx(3)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_a_single_float_per_sample_needs_a_kernel_since_cosine_finds_all_alike(shape):
    temperatures = np.reshape([0.5, 0.5, 90.0, 90.0], shape)
    with pytest.raises(dv.InputError, match='condition_kernel="rbf"'):
        dv.conditional_vendi(np.eye(4), temperatures)
    score = dv.conditional_vendi(np.eye(4), temperatures, condition_kernel=dv.kernels.RBF(1))
    assert score == pytest.approx(2)


def test_a_ratios_interval_spans_the_extremes_of_its_factors(rng):
    above, below = (dv.spectrum(rng.normal(size=(300, 200)), method="lanczos", rng=0) for _ in "ab")
    (low, high), (least, most) = above.interval(1), below.interval(1)
    ratio = Ratio([(above, 1), (below, -1)]).to_dict(1)
    assert least < most
    assert (ratio["low"], ratio["high"]) == pytest.approx((low / most, high / least))
