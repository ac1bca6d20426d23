import io
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

import diversa as dv
from diversa.curate.duplicates import _dropping, _review, _screen
from diversa.kernels import RBF, Laplacian


@pytest.fixture(autouse=True)
def small_leaves(monkeypatch):
    monkeypatch.setattr(_screen, "LEAF", 64)
    monkeypatch.setattr(_dropping, "LEAF", 64)
    monkeypatch.setattr(_review, "LEAF", 64)


def clusters_of(matrix, threshold):
    labels = connected_components(matrix >= threshold)[1]
    found = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return sorted((own for own in found if len(own) > 1), key=lambda own: (-len(own), own[0]))


def kept_in_order(matrix, threshold):
    kept = []
    for row, similarities in enumerate(matrix):
        if not (similarities[kept] >= threshold).any():
            kept.append(row)
    return kept


def assert_best_matches(copies, matrix):
    """A dropped row's match is kept, and no row kept before its first copy is more alike."""
    dropped = np.setdiff1d(np.arange(len(matrix)), copies.keep)
    assert (copies.match[copies.keep] == -1).all()
    assert np.isnan(copies.similarity[copies.keep]).all()
    assert np.isin(copies.match[dropped], copies.keep).all()
    assert copies.similarity[dropped] == pytest.approx(matrix[dropped, copies.match[dropped]])
    for row in dropped:
        first = np.argmax(matrix[row] > 1 - 1e-12)
        best = matrix[row, copies.keep[copies.keep <= first]].max()
        assert copies.similarity[row] >= best - 1e-7


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize("kernel", ["cosine", RBF(1), Laplacian(10), "tanimoto"])
def test_the_screen_loses_no_pair_at_the_threshold(matrix_of, rng, kernel, width, form):
    x = rng.normal(size=(300, width))
    x = np.concatenate([x, x + rng.uniform(0, 0.1, (300, 1)) * rng.normal(size=x.shape), x[:20]])
    x = (x > -1) * 1.0 if kernel == "tanimoto" else x + 1e4 * (kernel != "cosine")
    matrix = matrix_of(x, kernel)
    threshold = min(np.median(matrix[range(300), range(300, 600)]), 1) - 1e-7
    found = dv.duplicates(form(x), threshold=threshold, kernel=kernel)
    assert [own.tolist() for own in found.clusters] == clusters_of(matrix, threshold) != []
    assert found.keep.tolist() == kept_in_order(matrix, threshold)
    assert_best_matches(found, matrix)
    assert found.redundant == 620 - len(found.keep)
    assert {own[0] for own in found.clusters} <= set(found.keep)


def test_a_chain_keeps_the_rows_that_no_kept_row_duplicates():
    angles = np.radians([0, 7, 14, 21, 7, 14])
    copies = dv.duplicates(np.c_[np.cos(angles), np.sin(angles)], threshold=0.99)
    assert (copies.keep.tolist(), copies.redundant) == ([0, 2], 4)
    assert [rows.tolist() for rows in copies.clusters] == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("threshold", [0.5, 0.9, 0.99, 0.999])
def test_the_rule_holds_in_sparse_and_crowded_clusters(matrix_of, rng, threshold, is_sorted):
    x = np.concatenate([rng.normal(size=(600, 2)), 9 + 0.1 * rng.normal(size=(300, 2))])
    x = x[rng.integers(900, size=1000)]
    if is_sorted:
        x = x[np.argsort(x[:, 0])]
    matrix, copies = matrix_of(x, RBF(1)), dv.duplicates(x, threshold=threshold, kernel=RBF(1))
    assert copies.keep.tolist() == kept_in_order(matrix, threshold)
    assert [rows.tolist() for rows in copies.clusters] == clusters_of(matrix, threshold)
    assert_best_matches(copies, matrix)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_the_pairs_of_very_many_copies_are_not_all_held(rng, noise):
    x = 1 + noise * rng.normal(size=(2000, 4))
    dv.duplicates(x[:100], kernel="cosine")  # so that imports are not counted
    tracemalloc.start()
    keep = dv.duplicates(x, kernel="cosine").keep
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert keep.tolist() == [0]
    assert peak < 8e6  # two million pairs take 32 MB


def test_a_given_matrix_has_the_same_duplicates(matrix_of, digits):
    matrix = matrix_of(digits[:500], "cosine")
    found = dv.duplicates(matrix, threshold=0.98, kernel="precomputed")
    assert [own.tolist() for own in found.clusters] == clusters_of(matrix, 0.98) != []


def test_a_threshold_of_one_finds_rows_of_one_direction(rng):
    x = rng.normal(size=(200, 100)).astype("float32")
    x[150], x[151] = 3 * x[5], x[6] + np.float32(1e-3)
    assert [own.tolist() for own in dv.duplicates(x, threshold=1).clusters] == [[5, 150]]


def test_texts_that_differ_in_a_word_of_many_are_duplicates(rng):
    texts = [" ".join(f"w{w}" for w in rng.integers(0, 2000, 30)) for _ in range(300)]
    texts += [texts[7] + " please", texts[9], texts[9]]
    assert [own.tolist() for own in dv.duplicates(texts).clusters] == [[9, 301, 302], [7, 300]]


def test_the_frame_has_a_row_per_sample():
    frame = dv.duplicates(["oak", "cat", "cat"]).to_frame()
    assert frame.values[:, :4].tolist() == [[0, -1, True, -1], [1, 0, True, -1], [2, 0, False, 1]]
    assert frame.similarity.fillna(0).tolist() == [0, 0, 1]


def test_unlike_samples_have_none():
    found = dv.duplicates(np.eye(100))
    assert (found.clusters, found.redundant, len(found.keep)) == ([], 0, 100)


@pytest.mark.parametrize("threshold", [0, 95, np.nan])
def test_a_threshold_is_a_similarity(threshold):
    with pytest.raises(dv.InputError, match="threshold"):
        dv.duplicates(np.eye(2), threshold=threshold)


@pytest.mark.parametrize("kernel", ["cosine", RBF(2), Laplacian(9)])
def test_against_drops_what_another_set_has_and_nothing_else(matrix_of, rng, kernel):
    other, x = rng.normal(size=(150, 4)), rng.normal(size=(200, 4))
    x[:5], x[5:9] = other[100:105], x[9]
    across = matrix_of(np.concatenate([x, other]), kernel)[:200, 200:]
    threshold = np.median(across.max(axis=1)) + 1e-9
    leaks = dv.duplicates(x, against=other, kernel=kernel, threshold=threshold)
    is_leak = across.max(axis=1) >= threshold
    assert leaks.match.tolist() == np.where(is_leak, across.argmax(axis=1), -1).tolist()
    assert leaks.similarity[is_leak] == pytest.approx(across.max(axis=1)[is_leak])
    assert (leaks.keep.tolist(), leaks.clusters) == (np.flatnonzero(~is_leak).tolist(), [])
    assert "match in the other set" in leaks._repr_html_()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"against": np.eye(4)}, "rows of 3 numbers, and against holds rows of 4"),
        ({"against": ["cat"]}, "against holds text"),
        ({"within": False}, "nothing to compare the rows with"),
        ({"groups": [0, 1]}, "groups has 2 entries"),
        ({"against": [[1, 0, 0], [np.nan, 0, 0]]}, "against: row 1"),
        ({"against": np.eye(3), "kernel": "precomputed"}, "precomputed"),
        ({"against": np.eye(3), "labels": [0, 1, 2]}, "both sets need labels"),
        ({"labels": [0, 1]}, "labels has 2 entries"),
    ],
)
def test_another_set_or_labels_that_do_not_fit_are_refused(options, words):
    with pytest.raises(dv.InputError, match=words):
        dv.duplicates(np.eye(3), **options)


def test_conflicts_are_the_pairs_of_duplicates_with_two_labels(matrix_of, rng):
    x, labels = rng.normal(size=(300, 3))[rng.integers(300, size=400)], rng.integers(3, size=400)
    is_conflict = (matrix_of(x, "cosine") >= 0.985) & (labels != labels[:, None])
    conflicts = dv.duplicates(x, threshold=0.985, labels=labels).conflicts
    assert conflicts.tolist() == np.argwhere(np.triu(is_conflict)).tolist() != []


def test_a_row_is_in_conflict_with_16_earlier_ones_at_most():
    conflicts = dv.duplicates(["ok"] * 200, labels=[0, 1] * 100).conflicts
    assert (np.bincount(conflicts[:, 1]) == np.minimum((np.arange(200) + 1) // 2, 16)).all()


def test_conflicts_with_another_set_take_both_sets_labels(tmp_path):
    train = {"text": ["red fox", "a hen", "old oak"], "label": ["beast", "beast", "tree"]}
    test = {"text": ["Old oak", "A hen!"], "label": ["tree", "bird"]}
    both = {"samples": train["label"], "against": test["label"]}
    plain = dv.duplicates(train["text"], against=test["text"], labels=both)
    pd.DataFrame(train).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame(test).to_csv(tmp_path / "test.csv", index=False)
    train, test = dv.read(tmp_path / "train.csv"), dv.read(tmp_path / "test.csv")
    named = dv.duplicates(train, against=test, labels="label")
    assert plain.conflicts.tolist() == named.conflicts.tolist() == [[1, 1]]
    assert plain.match.tolist() == named.match.tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "copy", ["WHERE'S MY TOP-UP?", "wheres my topup", " Where\u2019s my\ttop - up ?!\n"]
)
def test_texts_that_differ_in_case_spacing_or_punctuation_are_copies(copy):
    texts = ["Where's my top-up?", "Where's my card?", copy]
    copies = dv.duplicates(texts, threshold=1)
    assert (copies.match.tolist(), copies.similarity[2]) == ([-1, -1, 0], 1)
    assert dv.duplicates(texts, kernel="ngram").redundant == 0


def test_marks_that_carry_meaning_make_no_copies():
    texts = ["1.5", "15", "1 5", "-15", "15%", "C", "C++", "C#", "a = b", "a != b", "?", "..."]
    texts += ["ok :)", "ok :(", "ok \U0001f44d", "(1+2)*3", "1+2*3"]
    assert dv.duplicates(texts, threshold=1).redundant == 0


@pytest.mark.parametrize("has_other", [False, True])
def test_a_preview_counts_what_other_thresholds_drop(matrix_of, rng, has_other):
    x, other = rng.normal(size=(300, 7)), rng.normal(size=(200, 7)) if has_other else None
    copies = dv.duplicates(x, against=other, threshold=0.9, preview=True)
    assert copies.alternatives == [
        (step, dv.duplicates(x, against=other, threshold=step).redundant, True)
        for step in (0.8, 0.85, 0.9, 0.95, 0.98)
    ]
    assert [pair.dropped for pair in copies.borderline] == [True] * 3 + [False] * 3
    for row, match, similarity, dropped in copies.borderline:
        pair = np.array([x[row], (other if has_other else x)[match]])
        assert similarity == pytest.approx(matrix_of(pair, "cosine")[0, 1])
        assert abs(similarity - 0.9) < 0.01
        assert dropped == (similarity >= 0.9) == (row not in copies.keep)
    assert json.loads(json.dumps(copies.to_dict(), allow_nan=False))["similarity"][0] is None


def test_a_preview_of_many_rows_estimates_the_lower_thresholds(monkeypatch, rng):
    x = rng.normal(size=(600, 50))
    x = np.concatenate([x, x + rng.uniform(0, 0.7, (600, 1)) * rng.normal(size=x.shape)])
    counted = dv.duplicates(x, threshold=0.95, preview=True).alternatives
    monkeypatch.setattr(_review, "_MOST_PAIRS", 0)
    monkeypatch.setattr(_review, "_PROBES", 400)
    estimated = dv.duplicates(x, threshold=0.95, preview=True).alternatives
    assert [step.exact for step in estimated] == [False, False, True, True, True]
    assert np.array(estimated)[:, 1] == pytest.approx(np.array(counted)[:, 1], rel=0.1)


@pytest.mark.parametrize("has_other", [False, True])
def test_an_approximate_search_says_so_and_drops_only_duplicates(rng, has_other):
    x = rng.normal(size=(1500, 24))
    near = x + 0.15 * rng.normal(size=x.shape)
    samples, other = (near, x) if has_other else (np.concatenate([x, near]), None)
    copies = dv.duplicates(samples, against=other, threshold=0.9, method="approximate")
    matches = copies.match[-1500:]
    assert ((matches == np.arange(1500)) | (matches == -1)).all()
    assert copies.redundant / 1500 == pytest.approx(copies.recall, abs=0.03)
    assert not copies.exact
    assert "approximate" in copies._repr_html_()


def test_a_preview_of_one_row_or_of_nothing_kept_is_plain():
    assert dv.duplicates(["oak"], preview=True).borderline == []
    assert dv.duplicates(["oak"], against=["oak"], preview=True).alternatives[0] == (0.8, 1, True)


def test_images_are_compared_by_their_edges(rng, tmp_path):
    shapes = rng.integers(180, 220, (10, 6, 6, 3), "uint8")
    images = [Image.fromarray(shape).resize((90, 90)) for shape in shapes]
    images[3].resize((50, 50)).save(buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    blanks = [Image.new("RGB", (9, 9), color) for color in ("black", "white", "black")]
    for number, image in enumerate([*images, Image.open(buffer), *blanks]):
        image.save(tmp_path / f"{number:02}.png")
    assert dv.duplicates(dv.read(tmp_path)).match.tolist() == [-1] * 10 + [3, -1, -1, 11]
    assert dv.duplicates(dv.read(tmp_path), kernel="cosine").redundant > 10
