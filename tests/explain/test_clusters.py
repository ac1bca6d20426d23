import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.datasets import load_digits

import diversa as dv


@pytest.fixture
def blobs(rng):
    kinds = rng.permutation(np.repeat(range(4), [200, 100, 70, 30]))
    return 5 * np.eye(6)[kinds] + 0.4 * rng.normal(size=(400, 6)), kinds


@pytest.mark.parametrize("kernel", ["cosine", "rbf", dv.kernels.Pairwise(lambda a, b: a @ b.T)])
def test_separate_kinds_come_with_their_shares(blobs, kernel):
    x, kinds = blobs
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    result = dv.clusters(x, 4, kernel=kernel)
    assert result.labels.tolist() == kinds.tolist()
    assert result.shares == pytest.approx([0.5, 0.25, 0.175, 0.075])
    assert [set(kinds[rows]) for rows in result.exemplars] == [{0}, {1}, {2}, {3}]
    assert (result.keywords, result.reference_shares) == (None, None)


def test_exemplars_are_nearest_the_mean_and_no_copies(blobs):
    x, kinds = np.tile(blobs[0], (2, 1)), np.tile(blobs[1], 2)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    nearest = np.argsort(-unit[:400] @ unit[kinds == 0].mean(axis=0))[:8]
    assert dv.clusters(x, 4).exemplars[0].tolist() == nearest.tolist()


def test_shares_are_those_of_the_weight(blobs):
    x, kinds = blobs
    result = dv.clusters(x, 4, weights=np.where(kinds == 3, 21, 1))
    assert result.shares == pytest.approx([0.63, 0.2, 0.1, 0.07])


def test_a_long_run_of_rows_may_have_no_weight(blobs):
    result = dv.clusters(np.tile(blobs[0], (22, 1)), 4, weights=np.arange(8800) < 400)
    assert result.shares == pytest.approx([0.5, 0.25, 0.175, 0.075])


@pytest.mark.parametrize("missing", [0, 4, 8])
def test_a_class_that_the_samples_lack_comes_first(missing):
    x, y = load_digits(return_X_y=True)
    samples, reference, classes = x[::2][y[::2] != missing], x[1::2], y[1::2]
    result = dv.clusters(samples, reference=reference)
    assert np.mean(classes[result.reference_labels == 0] == missing) > 0.75
    assert classes[result.reference_exemplars[0][0]] == missing
    assert (result.shares.sum(), result.reference_shares.sum()) == pytest.approx((1, 1))
    table = [
        np.bincount(side == 0, minlength=2) for side in (result.labels, result.reference_labels)
    ]
    test = chi2_contingency(table, correction=False, lambda_="log-likelihood")
    assert result.shortfall[0] ** 2 == pytest.approx(test.statistic)
    assert len(json.loads(json.dumps(result.to_dict()))["shares"]) == len(result.to_frame())
    assert "under-represented" in result._repr_html_()


def test_texts_are_grouped_by_subject_and_get_key_words(tmp_path):
    frames = ["How do I get my {}?", "Where is the {}, please?", "I would like to ask about my {}"]
    texts = [frame.format(thing) for thing in ("Debit card", "cash refund") for frame in frames * 2]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "texts.csv", index=False)
    for samples in (texts[:6], dv.read(tmp_path / "texts.csv").take(range(6))):
        reference = texts if isinstance(samples, list) else dv.read(tmp_path / "texts.csv")
        result = dv.clusters(samples, 6, reference=reference)
        assert result.shares.tolist() == pytest.approx([0, 0, 0, 1 / 3, 1 / 3, 1 / 3])
        assert {"cash", "refund"} <= set(result.keywords[0])
        assert len(result.exemplars[0]) == 0


def test_a_stop_word_is_a_key_word_only_where_it_names_the_subject():
    texts = ["top up the wallet"] * 8 + ["the parcel is late"] * 6 + ["parcel is late"] * 6
    keywords = dv.clusters(texts, 2).keywords
    assert sorted(map(sorted, keywords)) == [["is", "late", "parcel"], ["top", "up", "wallet"]]


@pytest.mark.parametrize("samples", [np.ones((30, 3)), [[1, 2]], ["?", "!"], ["oak"] * 9])
def test_samples_that_do_not_differ_make_one_cluster(samples):
    assert dv.clusters(samples).shares.tolist() == pytest.approx([1])
    assert dv.clusters(samples, reference=samples).shortfall.tolist() == pytest.approx(
        [0], abs=1e-6
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"k": 4}, "there are 3 rows"),
        ({"k": 0}, "whole number"),
        ({"reference": np.eye(2)}, "reference holds rows of 2"),
        ({"reference": np.eye(3), "kernel": "precomputed"}, "precomputed"),
    ],
)
def test_bad_input_is_named(options, words):
    with pytest.raises(dv.InputError, match=words):
        dv.clusters(np.eye(3), **options)
