import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import diversa as dv

COUNTS = np.array([40, 22, 13, 9, 5, 3, 2, 2, 2, 1, 1, 1, 1, 1])
TABLE = np.array([COUNTS, [300, 120, 60, 20, 7, 3, 1, 1, 1, 0, 0, 0, 0, 0]])
# iNEXT 3.0.2 on the plots 1 and 35 of Barro Colorado Island. By order: estimateD at 100 and 680
# individuals and at a coverage of 0.8 and 0.95, and then the asymptote.
INEXT = {
    0: [
        [48.253517, 105.04576, 57.51289, 100.33903, 119.63486],
        [28.94372, 88.61196, 27.479686, 113.58894, 179.63894],
    ],
    0.5: [
        [43.000729, 77.687581, 49.756282, 75.066665, 87.552771],
        [18.253358, 39.440906, 17.572385, 46.376661, 62.516869],
    ],
    1: [
        [38.088371, 58.950969, 42.925695, 57.593776, 64.503069],
        [10.331466, 14.23102, 10.135986, 15.009381, 16.257331],
    ],
    2: [
        [30.341267, 40.606167, 33.190857, 40.164944, 43.121447],
        [4.8014815, 4.9640641, 4.7867333, 4.975212, 4.993215],
    ],
    2.5: [
        [27.576166, 36.58743, 30.028352, 36.097795, 38.581165],
        [4.0313509, 4.1251829, 4.0226342, 4.1333573, 4.141344],
    ],
    3: [
        [25.398294, 33.770275, 27.636097, 33.303971, 35.695],
        [3.6096809, 3.6903289, 3.6022778, 3.6974541, 3.7044496],
    ],
}
# The same for the half-widths of plot 1's intervals, from 500 or 1,000 replicates: at 100, 448 and
# 800 individuals, and at a coverage of 0.8 and 0.95.
MARGINS = {
    0: [2.74, 7.57, 12.24, 6.63, 15.67],
    1: [2.88, 5.26, 5.89, 4.52, 5.74],
    2: [2.82, 4.65, 5.01, 3.51, 4.37],
}


@pytest.fixture(scope="module")
def plots(shared):
    return pd.read_csv(shared / "bci.csv", index_col=0).loc[["plot1", "plot35"]]


@pytest.mark.filterwarnings("ignore::diversa.EstimateWarning")
@pytest.mark.parametrize("q", INEXT)
def test_the_values_are_those_of_inext(plots, q):
    efforts = {"sample_size": [100, 680]}, {"coverage": [0.8, 0.95]}, {"sample_size": math.inf}
    values = np.hstack([dv.hill_estimate(plots, q, **e).value.reshape(2, -1) for e in efforts])
    assert values == pytest.approx(np.array(INEXT[q]), rel=3e-6)


@pytest.mark.parametrize("q", MARGINS)
def test_the_intervals_are_as_wide_as_those_of_inext(plots, q):
    efforts = {"sample_size": [100, 448, 800]}, {"coverage": [0.8, 0.95]}
    estimates = [dv.hill_estimate(plots.iloc[0], q, **effort) for effort in efforts]
    margins = np.hstack([one.high - one.value for one in estimates])
    assert margins == pytest.approx(MARGINS[q], rel=0.15)


def test_each_site_is_as_counted_by_default(plots):
    frame = dv.hill_estimate(plots, 0).to_frame()
    assert list(frame) == ["site", "size", "coverage", "value", "low", "high"]
    assert list(frame.site) == ["plot1", "plot35"]
    assert list(frame["size"]) == [448, 601]
    assert list(frame.value) == pytest.approx([93, 83])
    assert list(frame.coverage) == pytest.approx([0.9309829, 0.9268441], abs=1e-6)


def test_intervals_hold_the_expected_richness_of_a_known_assemblage(rng):
    p = 1 / np.arange(1, 61)
    p /= p.sum()
    estimate = dv.hill_estimate(rng.multinomial(150, p, 100), 0)
    truth = np.sum(1 - (1 - p) ** 150)
    assert 0.87 <= np.mean((estimate.low <= truth) & (truth <= estimate.high)) < 1


@pytest.mark.parametrize("q", [2, math.inf])
def test_large_counts_have_the_intervals_of_the_normal_limit(q):
    counts = np.array([6e8, 3e8, 1e8])
    n, p = counts.sum(), counts / counts.sum()
    variance = 4 * (p @ p**2 - (p @ p) ** 2) / n if q == 2 else p[0] * (1 - p[0]) / n
    estimate = dv.hill_estimate(counts, q)
    expected = 1.96 * math.sqrt(variance) * estimate.value**2
    assert estimate.high - estimate.value == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("q", [0, 1, 2])
def test_a_large_table_gets_the_bootstraps_intervals_without_drawing(q, rng, monkeypatch):
    counts = rng.poisson(rng.lognormal(1, 2, 300))
    drawn = dv.hill_estimate(counts, q)
    monkeypatch.setattr("diversa.measures._estimate._LARGE", 0)
    monkeypatch.setattr("diversa.measures._estimate.replicates_of", None)
    derived = dv.hill_estimate(counts, q)
    assert derived.high - derived.low == pytest.approx(drawn.high - drawn.low, rel=0.15)


def test_a_few_abundant_species_leave_no_doubt_of_their_number():
    estimate = dv.hill_estimate([400, 300, 200], 0)
    assert (estimate.low, estimate.high) == (pytest.approx(3), pytest.approx(3))


def test_millions_of_unseen_species_take_no_memory():
    dv.hill_estimate(COUNTS, 0, sample_size=math.inf)  # which imports what it needs
    tracemalloc.start()
    estimate = dv.hill_estimate([1] * 2000 + [2], 0, sample_size=math.inf)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate.value == pytest.approx(2001 + 2001 / 2002 * 2000**2 / 2)
    assert estimate.low >= 2001
    assert peak < 200 * 2e6 / 5


def test_every_form_of_a_site_gives_one_interval():
    wide = pd.DataFrame(TABLE, columns=[f"sp{i}" for i in range(14)]).assign(site=["a", "b"])
    long = wide.melt("site", var_name="species", value_name="count")
    expected = dv.hill_estimate(COUNTS).high[0]
    for counts in (COUNTS[::-1], TABLE, sparse.csr_array(TABLE), wide, long, dv.read(long)):
        assert dv.hill_estimate(counts).high[0] == expected
    assert dv.hill_estimate(COUNTS, rng=0).high[0] == expected
    assert dv.hill_estimate(COUNTS, rng=1).high[0] != expected


@pytest.mark.parametrize("q", [0, 0.5, 1, 1 + 1e-5, 2, 3])
def test_a_curve_rises_through_the_sample_towards_the_asymptote(q):
    curve = dv.hill_estimate(COUNTS, q, sample_size=["curve", math.inf])
    assert (curve.size[0], curve.size[-2], curve.coverage[-1]) == (1, 2 * COUNTS.sum(), 1)
    assert curve.value[curve.size == COUNTS.sum()] == pytest.approx(dv.hill(COUNTS, q=q))
    assert (np.diff(curve.value) > 0).all()
    assert (np.diff(curve.coverage) > 0).all()
    assert ((curve.low <= curve.value) & (curve.value <= curve.high)).all()


def test_where_all_individuals_differ_order_two_has_no_bound():
    estimate = dv.hill_estimate([1, 1, 1, 1], 2, sample_size=math.inf).to_dict()
    assert (estimate["value"], estimate["low"], estimate["high"]) == (["inf"], [1], ["inf"])


def test_an_empty_site_keeps_its_row():
    with pytest.warns(UserWarning, match="no individuals"):
        estimate = dv.hill_estimate([[0, 0], [7, 3]], sample_size=[2, 4])
    assert (estimate.site, estimate.to_dict()["value"][0]) == ([0, 1, 1], None)


def test_richness_far_past_the_sample_says_so():
    with pytest.warns(dv.EstimateWarning, match="over twice"):
        estimate = dv.hill_estimate(COUNTS, 0, sample_size=[300, math.inf])
    assert "extrapolated far" in estimate._repr_html_()
    assert "lower bound" in estimate._repr_html_()


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([0.7, 0.3], {}, "row 0 has fractions"),
        ([7, 3], {"sample_size": []}, "is empty"),
        ([7, 3], {"sample_size": [5, math.nan]}, "not nan"),
        ([7, 3], {"coverage": 1}, "sample_size inf"),
        ([7, 3], {"rng": -1}, "must be a seed"),
    ],
)
def test_bad_input_is_named(counts, options, message):
    with pytest.raises(dv.InputError, match=message):
        dv.hill_estimate(counts, **options)


class TestCommand:
    @staticmethod
    def text(table):
        return pd.DataFrame(table).add_prefix("sp").to_csv(index_label="site")

    @pytest.mark.parametrize(
        ("flags", "options"),
        [
            ("", {}),
            ("--coverage 0.9 --rng 3", {"coverage": 0.9, "rng": 3}),
            ("--sample-size curve,inf", {"sample_size": ["curve", math.inf]}),
        ],
    )
    def test_it_gives_the_functions_figures(self, cli, flags, options):
        result = cli.json("hill", "-", "-q", 0, "-q", 1, *flags.split(), stdin=self.text(TABLE))
        expected = dv.hill_estimate(TABLE, 1, **options).to_dict()
        for name in ("size", "coverage", "value", "low", "high"):
            assert result["scores"][1]["estimate"][name] == pytest.approx(expected[name])

    def test_counts_are_printed_with_intervals_and_coverage(self, cli):
        output = cli.run("hill", "-", stdin=self.text(TABLE)).stdout
        assert "95% interval" in output
        assert f"{dv.hill_estimate(COUNTS).coverage[0]:.4f}" in output

    @pytest.mark.parametrize(
        ("table", "why"), [(TABLE / 7, "fractions"), (TABLE.clip(0, 1), "pres")]
    )
    def test_other_abundances_get_no_interval(self, cli, table, why):
        result = cli.run("hill", "-", stdin=self.text(table))
        assert "interval" not in result.stdout
        assert why in result.stderr
        assert cli.json("hill", "-", stdin=self.text(table))["scores"][0]["estimate"] is None

    def test_thousands_are_not_taken_for_a_list(self, cli):
        assert "one number or several" in cli.error("hill", "-", "--sample-size", "1,500")

    def test_counts_without_singletons_get_a_caveat(self, cli):
        assert "just once" in cli.run("hill", "-", stdin=self.text([range(2, 30)] * 2)).stderr
