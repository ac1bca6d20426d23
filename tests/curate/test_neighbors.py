import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

import diversa as dv
from diversa.cli import _output
from diversa.curate.duplicates import _dropping, _neighbors, _screen
from diversa.curate.duplicates._neighbors import find_links, find_matches
from diversa.explain import _pooling
from diversa.explain._pooling import similarity_on_host
from diversa.kernels import RBF, Cosine, Laplacian, Pairwise, RandomFourier


@pytest.fixture(autouse=True)
def small_leaves(monkeypatch):
    monkeypatch.setattr(_screen, "LEAF", 64)


def with_near_copies(rng, n, width, decay=0.0):
    """Unit rows. The second half are the first, at cosines on both sides of 0.9."""
    x = rng.normal(size=(n // 2, width)) * np.arange(1, width + 1) ** -decay
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    noise = rng.normal(size=x.shape) * rng.uniform(0.3, 0.55, (len(x), 1)) / width**0.5
    x = np.concatenate([x, x + noise])
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def pairs_of(matrix, least):
    return np.argwhere(np.triu(matrix >= least, 1)).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("width", "decay"), [(10, 0), (40, 0), (300, 0), (300, 0.7), (3000, 0.7)])
def test_the_exact_search_finds_each_pair_once(rng, width, decay, dtype):
    x = with_near_copies(rng, 900, width, decay)
    links = find_links(similarity_on_host(None, x.astype(dtype)), np.arange(900), 0.9)
    assert sorted(links.pairs.T.tolist()) == pairs_of(x @ x.T, 0.9) != []
    assert links.recall == 1


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_the_sieve_sets_other_clusters_aside_and_loses_no_pair(rng, monkeypatch, method):
    x = rng.normal(size=(40, 300))[rng.integers(40, size=3000)] + 0.7 * rng.normal(size=(3000, 300))
    x *= np.arange(1, 301) ** -0.5
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    similarity, rows = similarity_on_host(None, x), np.arange(3000)
    monkeypatch.setattr(_screen, "FEWEST_STRIPS", 10**9)
    unsieved = sorted(find_links(similarity, rows, 0.88, method).pairs.T.tolist())
    shares, passing = [], _screen.Sieve.passing

    def counted(sieve, down, across):
        kept = passing(sieve, down, across)
        shares.append(len(kept) / len(across))
        return kept

    monkeypatch.setattr(_screen, "FEWEST_STRIPS", 0)
    monkeypatch.setattr(_screen, "cheapest_sieve", lambda points, _: _screen.Sieve(points, 16))
    monkeypatch.setattr(_screen.Sieve, "passing", counted)
    assert sorted(find_links(similarity, rows, 0.88, method).pairs.T.tolist()) == unsieved != []
    assert min(shares) < 0.5
    assert method != "exact" or unsieved == pairs_of(x @ x.T, 0.88)


def test_a_sieve_is_chosen_only_where_it_sets_rows_aside(rng):
    tried = [(np.arange(100), np.arange(100, 900))]
    points = rng.normal(size=(900, 64)).astype("float32")
    assert _screen.cheapest_sieve(points, tried) is not None
    points[:, :32] = 0
    assert _screen.cheapest_sieve(points, tried) is None


@pytest.mark.parametrize("method", ["exact", "approximate"])
@pytest.mark.parametrize("far", [1e4, 1e30, 1e120])
def test_rows_far_from_the_rest_hide_no_pair(rng, far, method):
    x = with_near_copies(rng, 700, 40)
    expected = pairs_of(x @ x.T, 0.97)
    x[1] = x[0] = far
    x[350] = x[351] = x[0] * -1
    expected = sorted([[0, 1], [350, 351], *(pair for pair in expected if pair[0] > 1)])
    links = find_links(similarity_on_host(RBF(1), x), np.arange(700), np.exp(-0.03), method)
    assert sorted(links.pairs.T.tolist()) == expected


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("kernel", ["cosine", RBF(3), Laplacian(30), "tanimoto"])
def test_pairs_have_the_matrix_entries(matrix_of, rng, kernel, form):
    x = rng.integers(0, 2, size=(50, 30)) * 1.0
    i, j = rng.integers(50, size=(2, 200))
    assert similarity_on_host(kernel, form(x)).paired(i, j) == pytest.approx(
        matrix_of(x, kernel)[i, j]
    )


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("decay", [0, 0.7])
def test_the_approximate_search_finds_nearly_all_pairs_and_no_other(rng, decay, form):
    x = with_near_copies(rng, 3000, 100, decay)
    links = find_links(similarity_on_host(None, form(x)), np.arange(3000), 0.9, "approximate")
    found, expected = list(map(tuple, links.pairs.T)), set(map(tuple, pairs_of(x @ x.T, 0.9)))
    assert len(set(found)) == len(found) > 0.98 * len(expected)
    assert set(found) <= expected


@pytest.mark.parametrize("across", [False, True])
def test_the_estimated_recall_owns_up_to_missed_pairs(rng, monkeypatch, across):
    monkeypatch.setattr(_neighbors, "_MOST_VISITS", 1)
    x = with_near_copies(rng, 3000, 100)
    similarity, rows = similarity_on_host(None, x), np.arange(3000)
    if across:
        match, _, estimate = find_matches(similarity, rows[:1500], rows[1500:], 0.9, "approximate")
        found = np.sum(match >= 0)
    else:
        links = find_links(similarity, rows, 0.9, "approximate")
        found, estimate = links.pairs.shape[1], links.recall
    recall = found / len(pairs_of(x @ x.T, 0.9))
    assert 0.3 < recall < 0.8
    assert estimate == pytest.approx(recall, abs=0.05)


@pytest.mark.parametrize(("method", "share"), [("exact", 1), ("approximate", 0.98)])
@pytest.mark.parametrize("width", [3, 100])
def test_a_match_is_the_most_similar_row_and_the_first_of_equals(rng, method, share, width):
    x = with_near_copies(rng, 1600, width)
    matrix = x[:800] @ x[800:].T
    expected = np.where(matrix.max(axis=1) >= 0.9, 800 + matrix.argmax(axis=1), -1)
    similarity = similarity_on_host(None, np.concatenate([x, x[800:]]))
    matches = find_matches(similarity, np.arange(800), np.arange(800, 2400), 0.9, method)
    is_right = matches.match == expected
    assert is_right.mean() >= share
    values = np.where(expected < 0, np.nan, matrix.max(axis=1))
    assert matches.similarity[is_right] == pytest.approx(values[is_right], nan_ok=True)


def test_a_kernel_without_coordinates_is_searched_only_exactly(rng):
    x = with_near_copies(rng, 300, 20)
    similarity = similarity_on_host(Pairwise(lambda a, b: a @ b.T), x)
    links = find_links(similarity, np.arange(300), 0.9)
    assert sorted(links.pairs.T.tolist()) == pairs_of(x @ x.T, 0.9)
    with pytest.raises(dv.InputError, match='no coordinates.*method="exact"'):
        find_links(similarity, np.arange(300), 0.9, "approximate")


@pytest.mark.parametrize(
    "kernel", [None, Cosine(center=True), "rbf", Laplacian(30), "tanimoto", RandomFourier(1, 64)]
)
def test_two_sets_searched_in_place_give_the_same_matches(rng, monkeypatch, kernel):
    x = with_near_copies(rng, 400, 30)
    options = {"against": x[200:].astype("float32"), "kernel": kernel, "threshold": 0.85}
    copied = dv.duplicates(x[:200], preview=True, **options)
    monkeypatch.setattr(_pooling, "_MOST_COPIED", 0)
    assert dv.duplicates(x[:200], preview=True, **options).to_dict() == copied.to_dict()
    assert copied.redundant > 0


def test_a_large_other_set_is_not_copied(rng):
    corpus = rng.random((30_000, 400)) - 0.5
    dv.duplicates(corpus[:99], against=corpus[:200])  # so that imports are not counted
    tracemalloc.start()
    match = dv.duplicates(2 * corpus[7:9], against=corpus).match
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert match.tolist() == [7, 8]
    assert peak < corpus.nbytes


@pytest.mark.parametrize(
    ("seconds", "method", "says"), [(30, "exact", 1), (0.01, "exact", 0), (30, "approximate", 0)]
)
def test_the_command_says_once_that_an_exact_search_is_long(
    rng, cli, tmp_path, monkeypatch, seconds, method, says
):
    clock = SimpleNamespace(monotonic=itertools.count(0, seconds).__next__)
    monkeypatch.setattr(_output, "time", clock)
    np.save(tmp_path / "x.npy", with_near_copies(rng, 400, 30))
    notes = cli.run("dedup", tmp_path / "x.npy", "--method", method).stderr
    assert notes.count("minutes. --method approximate is far faster") == says


@pytest.mark.parametrize("spread", [0.01, 1])
def test_halving_a_crowded_cluster_changes_no_match(rng, monkeypatch, spread):
    x = spread * rng.normal(size=(2500, 2))
    whole = dv.duplicates(x, threshold=0.97, kernel=RBF(1))
    monkeypatch.setattr(_dropping, "_MOST_LEAVES", 1)
    halved = dv.duplicates(x, threshold=0.97, kernel=RBF(1))
    assert halved.match.tolist() == whole.match.tolist()
    assert halved.similarity == pytest.approx(whole.similarity, nan_ok=True)
