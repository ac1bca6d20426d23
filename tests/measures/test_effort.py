import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import diversa as dv

SITES = np.array(
    [
        [40, 22, 13, 9, 5, 3, 2, 2, 2, 1, 1, 1, 1, 1],
        [300, 120, 60, 20, 7, 3, 1, 1, 1, 0, 0, 0, 0, 0],
        [5, 3, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
)
# From estimateD in iNEXT 3.0.2: the effort, the orders, and the figures of each site in turn.
INEXT = [
    (
        {"sample_size": 10},
        (0, 1, 2),
        "5.004049 4.084697 3.384229 3.223117 2.525001 2.128168 5.333333 4.332106 3.606557",
    ),
    (
        {"sample_size": 150},
        (0, 1, 2),
        "15.744914 6.749621 4.495841 6.435591 3.114271 2.410144 11.498364 7.577993 4.942586",
    ),
    ({"sample_size": 10}, (0.5, 3), "4.527050 2.927395 2.831825 1.908524 4.811641 3.175294"),
    (
        {"coverage": 0.6},
        (0, 1, 2),
        "3.331149 2.983233 2.641992 1.563172 1.482096 1.399133 3.724330 3.313948 2.927539",
    ),
    (
        {"coverage": 0.97},
        (0, 1, 2),
        "15.546214 6.722601 4.490797 4.590620 2.933844 2.341533 10.975000 7.231002 4.707313",
    ),
]


@pytest.mark.filterwarnings("ignore::diversa.EstimateWarning")
@pytest.mark.parametrize(("effort", "qs", "expected"), INEXT)
def test_the_figures_are_those_of_inext(effort, qs, expected):
    numbers = np.transpose([dv.hill(SITES, q=q, **effort) for q in qs])
    assert numbers.ravel() == pytest.approx(list(map(float, expected.split())), rel=2e-5)


def test_rarefying_averages_over_every_subsample():
    subsamples = itertools.combinations(np.repeat(range(4), [5, 3, 1, 1]), 4)
    shares = [np.unique(subsample, return_counts=True)[1] / 4 for subsample in subsamples]
    entropy = np.mean([-p @ np.log(p) for p in shares])
    assert dv.hill([5, 3, 1, 1], sample_size=4) == pytest.approx(np.exp(entropy))


def test_large_counts_follow_the_closed_form_at_order_two():
    counts, size = np.array([4e8, 3e6, 1e3, 1]), 10**7
    alike = counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1))
    expected = 1 / (1 / size + (1 - 1 / size) * alike)
    assert dv.hill(counts, q=2, sample_size=size) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("option", ["sample_size", "coverage"])
def test_the_least_sampled_site_keeps_its_own_figure(option):
    assert dv.hill(SITES, **{option: "smallest"})[2] == pytest.approx(dv.hill(SITES[2]))


def test_unequal_totals_and_far_extrapolation_warn(cli, tmp_path):
    with pytest.warns(UserWarning, match='from 12 to 513.*sample_size="smallest"'):
        dv.hill(SITES)
    dv.hill(SITES / 7)
    with pytest.warns(dv.EstimateWarning, match="over twice the individuals at row 2,"):
        dv.hill(SITES, sample_size=25)
    np.save(path := tmp_path / "sites.npy", SITES)
    assert "--sample-size smallest" in cli.run("hill", path).stderr
    assert "warning" not in cli.run("hill", path, "--coverage", 0.6).stderr
    (scores,) = cli.json("hill", path, "--coverage", 0.6)["scores"]
    assert scores["site_hill"] == dv.hill(SITES, coverage=0.6).tolist()


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([0.7, 0.3], {"sample_size": 2}, "has fractions"),
        ([7, 3], {"sample_size": 2, "coverage": 0.5}, "does not go with"),
        ([7, 3], {"sample_size": 2, "similarity": np.eye(2)}, "does not go with"),
        ([7, 3], {"sample_size": 0}, "whole number from 1"),
        ([7, 3], {"coverage": 95}, "it is a share"),
        ([7, 3], {"sample_size": 2, "q": "inf"}, "orders up to 100"),
        ([7, 3], {"sample_size": [2, 4]}, "use dv.hill_estimate"),
        ([1, 0], {"sample_size": 2}, "one individual"),
        (sparse.csr_array([[1, 0], [0, -2]]), {}, r"abundance\[1, 1\] is -2"),
    ],
)
def test_bad_input_is_named(counts, options, message):
    with pytest.raises(dv.InputError, match=message):
        dv.hill(counts, **options)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_a_sparse_table_gives_the_dense_ones_figures(stored, rng):
    z = np.maximum(rng.random((14, 14)) * (rng.random((14, 14)) < 0.3), np.eye(14))
    expected = dv.partition(SITES, q=2, similarity=z).to_dict()
    for table in (sparse.coo_matrix(SITES), SITES):
        for name, value in dv.partition(table, q=2, similarity=stored(z)).to_dict().items():
            assert value == pytest.approx(expected[name])


def test_a_sparse_table_takes_memory_by_its_non_zeros():
    sites, each = 200, 30
    cells = np.repeat(range(sites), each), np.arange(sites * each) * 10
    table = sparse.csr_array((np.ones(sites * each), cells))
    tracemalloc.start()
    numbers, parts = dv.hill(table), dv.partition(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (numbers, parts.gamma) == (pytest.approx([each] * sites), pytest.approx(sites * each))
    assert peak < 8 * table.shape[0] * table.shape[1] / 20


def test_a_sparse_file_stays_sparse(tmp_path, cli):
    sparse.save_npz(path := tmp_path / "sites.npz", sparse.csr_array(SITES.T))
    assert sparse.issparse(dv.read(path, kind="abundance").samples)
    (scores,) = cli.json("hill", path, "--transpose", "-q", 0)["scores"]
    assert scores["site_hill"] == [14, 9, 6]


@pytest.mark.parametrize("more", [0, 1, 50])
def test_coverage_beyond_the_sample_is_chao_and_josts(more):
    n, singletons, doubletons = SITES[0].sum(), 5, 3
    miss = (n - 1) * singletons / ((n - 1) * singletons + 2 * doubletons)
    expected = 1 - singletons / n * miss ** (more + 1)
    estimate = dv.hill_estimate(SITES[0], sample_size=n + more)
    assert estimate.coverage[0] == pytest.approx(expected, abs=1e-12)
