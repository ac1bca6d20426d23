import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk import ngrams
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from prdc import compute_prdc
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

import diversa as dv
from diversa import metrics

TEXTS = st.lists(st.lists(st.sampled_from("abcd"), max_size=9), min_size=2, max_size=8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_intdiv_is_that_of_vendi_score(rng):
    from vendi_score.vendi import intdiv_K

    x, p = rng.normal(size=(700, 5)) + 1, rng.dirichlet(np.ones(700))
    for kernel, matrix in (
        (None, cosine_similarity(x)),
        (dv.kernels.RBF(1), rbf_kernel(x, gamma=0.5)),
    ):
        assert metrics.intdiv(x, kernel=kernel, weights=p) == pytest.approx(intdiv_K(matrix, p=p))
    assert metrics.intdiv(["a b", "c d"]) == pytest.approx(0.5)


class Features(torch.nn.Identity):
    num_features = 12


@pytest.mark.parametrize("rows", [(300, 5000), (8, 300), (5, 9)])
def test_frechet_distance_is_that_of_torchmetrics(rng, rows):
    from torchmetrics.image.fid import FrechetInceptionDistance

    real, fake = (rng.normal(size=(n, 12)) @ rng.normal(size=(12, 12)) + 1 for n in rows)
    peer = FrechetInceptionDistance(Features())
    peer.update(torch.tensor(real), real=True)
    peer.update(torch.tensor(fake), real=False)
    assert metrics.frechet_distance(real, fake) == pytest.approx(peer.compute().item(), rel=1e-6)
    assert metrics.frechet_distance(real, real) == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_inception_score_is_that_of_torchmetrics(rng):
    from torchmetrics.image.inception import InceptionScore

    logits, peer = 3 * rng.normal(size=(200, 7)), InceptionScore(torch.nn.Identity(), splits=1)
    peer.update(torch.tensor(logits))
    p = softmax(logits, axis=1)
    assert metrics.inception_score(p) == pytest.approx(peer.compute()[0].item())
    halves = [metrics.inception_score(half) for half in (p[:100], p[100:])]
    assert metrics.inception_score(p, splits=2) == pytest.approx(np.mean(halves))


@pytest.mark.parametrize("k", [1, 5])
def test_prdc_is_that_of_the_package(rng, k):
    real, fake = rng.normal(size=(1300, 6)), 0.8 * rng.normal(size=(1100, 6)) + 0.5
    assert metrics.prdc(real, fake, k).to_dict() == pytest.approx(compute_prdc(real, fake, k))


@pytest.mark.parametrize("case", ["lattice", "same", "far clusters", "huge", "bytes", "few"])
def test_prdc_is_exact_with_ties_and_at_any_scale(rng, case):
    real, fake = rng.normal(size=(2, 1100, 3))
    far = 1e5 * rng.integers(2, size=(1100, 1))
    real, fake = {
        "lattice": (np.round(2 * real), np.round(2 * fake)),
        "same": (real, real),
        "far clusters": (real + far, fake + far),
        "huge": (real * 1e100, fake * 1e100),
        "bytes": tuple(rng.integers(256, size=(2, 300, 3), dtype=np.uint8)),
        "few": (real[:4], fake[:5]),
    }[case]
    a, b = (np.sort(cdist(x, x, "sqeuclidean"), axis=1)[:, 3] for x in (real, fake))
    between = cdist(real, fake, "sqeuclidean")
    inside = (between < a[:, None]) | (between == 0)  # a ball of radius 0 holds its centre
    copies = (cdist(real, real) == 0).sum(axis=1)
    shares = np.where(a == 0, 3 / copies, 1)
    expected = (
        inside.any(0).mean(),
        ((between < b) | (between == 0)).any(1).mean(),
        (shares @ inside).mean() / 3,
        inside.any(1).mean(),
    )
    assert tuple(metrics.prdc(real, fake, 3).to_dict().values()) == pytest.approx(expected)


@pytest.mark.parametrize("copies", [1, 6, 10, 60])
def test_prdc_of_a_set_against_itself_is_one_whatever_its_repeats(rng, copies):
    rows = np.repeat(rng.normal(size=(20, 8)).astype("float32").round(), copies, axis=0)
    rows += np.repeat(rng.normal(size=(20, 1)), copies, axis=0).astype("float32")
    rows[:, 0] = 0.0
    same = rows[::-1].astype(float)
    same[:, 0] = -0.0
    assert metrics.prdc(rows, same) == metrics.PRDC(1, 1, 1, 1)


def test_prdc_sees_which_repeated_rows_a_generator_has(rng):
    kinds = rng.normal(size=(25, 8))
    real, fake = np.repeat(kinds[:20], 10, axis=0), np.repeat(kinds[15:], 20, axis=0)
    assert metrics.prdc(real, fake) == metrics.PRDC(0.5, 0.25, 0.5, 0.25)


def test_a_comparison_of_repeated_texts_with_themselves_has_full_fidelity():
    texts = [f"text {i} of {i % 3}" for i in range(12)] * 10
    fidelity = dv.compare({"a": texts, "b": texts[::-1]}, reference=texts).fidelity["a"]
    assert (fidelity.precision, fidelity.recall) == (1, 1)


def test_results_become_frames(rng):
    real, fake = rng.normal(size=(2, 40, 3))
    result = metrics.prdc(real, fake)
    assert result.to_frame().to_dict("records") == [result.to_dict()]
    curve = metrics.precision_recall_curve(real, fake, n_runs=1)
    assert curve.to_frame().to_dict("list") == {
        name: curve.to_dict()[name] for name in ("precision", "recall")
    }
    spectrum = dv.spectrum(real)
    assert spectrum.to_frame([1, 2]).to_dict("records") == spectrum.to_dict([1, 2])["scores"]


def test_the_curve_is_the_papers_on_clusters_that_cannot_be_missed(rng):
    """Precision is sum(min(slope * P, Q)), and recall that over the slope."""
    p, q = np.array([0.5, 0.3, 0.2, 0]), np.array([0.1, 0, 0.6, 0.3])
    real, fake = (
        np.repeat(100 * np.eye(4), np.round(n * s).astype(int), 0) for n, s in ((100, p), (300, q))
    )
    curve = metrics.precision_recall_curve(real + rng.random(real.shape), fake, n_clusters=4)
    assert (curve.precision.max(), curve.recall.max()) == pytest.approx((0.7, 0.7))
    assert (curve.precision[500], curve.recall[500]) == pytest.approx((0.3, 0.3))  # 1 - distance
    # The best F scores lie at the corners, where the slope is 0.2 or 3.
    assert curve.f8 == pytest.approx(65 * 0.14 * 0.7 / (64 * 0.14 + 0.7), rel=5e-3)
    assert curve.f1_8 == pytest.approx(65 * 0.7 * (0.7 / 3) / (0.7 + 64 * 0.7 / 3), rel=5e-3)


def test_the_curve_is_near_that_of_its_authors_code_on_the_digits():
    """Their prd_score.py gave these, as means over three seeds of its own clustering."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    real, fake = x[0::2][y[0::2] < 7], x[1::2][(y[1::2] > 2) & (y[1::2] < 8)]
    curve = metrics.precision_recall_curve(real[:300], fake[:300])
    assert (curve.f8, curve.f1_8) == pytest.approx((0.564, 0.782), abs=0.03)


def test_rankme_of_the_digits_is_that_of_reptrix(digits):
    """From its get_rank (version 0.1.0) on the singular values."""
    assert metrics.rankme(digits) == pytest.approx(29.629945583417886)


def test_mode_count():
    assert metrics.mode_count(np.array([4, 4, 1, 9, 9]), min_count=2) == 2
    assert metrics.mode_count(torch.tensor([[0.9, 0.1, 0], [0.6, 0.4, 0], [0, 0, 1]])) == 2


@given(TEXTS, st.integers(1, 5))
def test_self_bleu_is_that_of_nltk(texts, n):
    smoothing = SmoothingFunction().method1
    scores = [
        sentence_bleu(texts[:i] + texts[i + 1 :], text, [1 / n] * n, smoothing)
        for i, text in enumerate(texts)
    ]
    assert metrics.self_bleu(texts, n) == pytest.approx(np.mean(scores), rel=1e-12)
    assert metrics.self_bleu(list(map(" ".join, texts)), n) == metrics.self_bleu(texts, n)


@given(TEXTS, st.integers(1, 3))
def test_distinct_n_counts_nltks_ngrams(texts, n):
    texts = [*texts, list("abc")]
    grams = [gram for text in texts for gram in ngrams(text, n)]
    assert metrics.distinct_n(texts, n) == len(set(grams)) / len(grams)


@pytest.mark.parametrize("shape", [(9000, 20), (15, 300)])
def test_rankme_has_the_planted_singular_values(rng, shape):
    values = np.logspace(0, -12, min(shape))
    left, right = (np.linalg.qr(rng.normal(size=(side, len(values))))[0] for side in shape)
    p = values / values.sum() + 1e-7
    assert metrics.rankme(left * values @ right.T) == pytest.approx(
        np.exp(-p @ np.log(p)), rel=1e-10
    )


@pytest.mark.parametrize("metric", [metrics.prdc, lambda a, _: metrics.intdiv(a, kernel="rbf")])
def test_no_matrix_of_all_pairs_is_held(rng, metric):
    from threadpoolctl import threadpool_limits

    a, b = rng.normal(size=(2, 8000, 4))
    with threadpool_limits(1):
        tracemalloc.start()
        metric(a, b)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8000**2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.frechet_distance(np.eye(3), np.eye(4)), "real has 3 features"),
        (lambda: metrics.frechet_distance(np.eye(3), [[1, 2, 3]]), "at least 2 rows"),
        (lambda: metrics.prdc(np.eye(3), np.eye(3)), "at least 6 rows"),
        (lambda: metrics.prdc([1, np.nan], [1, 2], 1), "real: row 1"),
        (lambda: metrics.inception_score([[2.0, -1.0]]), "softmax"),
        (lambda: metrics.mode_count([0.2, 0.7]), "fractions"),
        (lambda: metrics.self_bleu(["alone"]), "two or more"),
        (lambda: metrics.distinct_n(["a", "b"]), "no 2-grams"),
        (lambda: metrics.rankme(np.zeros((3, 3))), "all zeros"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dv.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dv.metrics.distinct_n(["a b"], tokenizer=lambda _: {"ids": [1]}), "a dict"),
        (lambda: dv.metrics.self_bleu(["a", "b"], tokenizer="gpt2"), "Pass a function"),
        (lambda: dv.metrics.mode_count([[1, 2], [1]]), "ragged: row 1"),
        (lambda: dv.metrics.precision_recall_curve([0, 1], [0, 1], n_clusters=2, rng="a"), "seed"),
    ],
)
def test_an_argument_of_the_wrong_form_is_named(call, words):
    with pytest.raises(dv.InputError, match=words):
        call()
