import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import diversa as dv
from diversa.pages._recognition import recognized

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(0, 1.5, (12, 30)))
WIDE = pd.DataFrame(COUNTS, columns=[chr(97 + i % 26) * (3 + i // 26) for i in range(30)])
LONG = WIDE.rename_axis("plot").reset_index().melt("plot", var_name="species", value_name="count")
PIXELS = RNG.choice([0, 0, 0, 90, 254, 255], (40, 16))
NAMES = ["Quercus rubra", "Fagus sylvatica", "Acer saccharum"]
KRAKEN = "90.0\t9\t0\tD\t2\tBacteria\n60.0\t6\t6\tS\t7\t  A una\n30.0\t3\t3\tS\t8\t  A duo\n"


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("diversa.pages._survey.drawn", lambda *labels, **options: [])


@pytest.fixture
def saved(tmp_path):
    def save(table, name="table.csv"):
        (tmp_path / name).write_text(table if isinstance(table, str) else table.to_csv(index=False))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "table",
    [
        WIDE.assign(plot=[f"p{i}" for i in range(12)]),
        WIDE.add_prefix("g__") / 7,
        pd.DataFrame(COUNTS[:, :3], columns=NAMES),
        WIDE.T.add_prefix("s").rename_axis("species").reset_index(),
        LONG,
        LONG[["plot", "species"]],
        KRAKEN,
        "#OTU ID\tpond\tlake\n1\t30\t0\n2\t4\t9\n",
    ],
)
def test_names_show_a_survey(saved, table):
    survey, _ = recognized(dv.read(saved(table)), False)
    assert survey.kind == "abundance"


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(PIXELS).add_prefix("c"),
        pd.DataFrame(COUNTS).add_prefix("dim_"),
        pd.DataFrame(RNG.integers(1, 6, (30, 8))).add_prefix("question "),
        pd.DataFrame({"species": NAMES * 4, "length": RNG.random(12), "width": RNG.random(12)}),
        pd.DataFrame({"site": list("abc"), "clay": [0.2, 0.4, 0.3], "sand": [0.5, 0.1, 0.6]}),
        "text,count\na red fox,3\na blue whale,1\n",
    ],
)
def test_pixels_ratings_measurements_and_texts_stay_samples(saved, table):
    assert recognized(dv.read(saved(table)), False)[0] is None


def test_bare_counts_are_asked_about_and_each_answer_works(cli, saved, undrawn):
    path = saved(WIDE.iloc[:4, :10])
    page = path.with_suffix(".html")
    error = cli.error("report", path, "-o", page)
    assert "--kind abundance" in error
    assert "--kind numbers" in error
    assert len(cli.json("report", path, "--kind", "abundance", "-o", page)["sites"]) == 4
    assert len(cli.json("report", path, "--transpose", "-o", page)["sites"]) == 10
    assert recognized(dv.read(path, kind="numbers"), False) == (None, [])
    assert 'kind="abundance"' in recognized(dv.read(path), True)[1][0]
    with pytest.raises(dv.InputError, match='hill_estimate.*kernel="cosine"'):
        dv.report(COUNTS)
    with pytest.raises(dv.InputError, match="new looks like counts"):
        dv.report({"new": COUNTS, "old": COUNTS})


def test_the_page_of_barro_colorado(cli, shared, saved):
    path = saved(pd.read_csv(shared / "bci.csv").iloc[[0, 22, 34]])
    result = cli.json("report", path, "-o", page := path.with_suffix(".html"))
    assert result["finding"].startswith("The 3 sites show")
    assert result["under_sampled"] == ["plot23"]  # iNEXT gives it a coverage of 0.871
    expected = dv.hill(dv.read(path), coverage="smallest")
    assert result["at_equal_effort"][1]["value"] == pytest.approx(expected)
    assert page.read_text("utf-8").count("<svg") == 6


def test_tiny_and_empty_sites_do_not_set_the_effort(cli, saved, undrawn):
    path = saved("site,sp1,sp2,sp3\na,50,30,20\nb,80,9,2\nc,60,60,0\nd,0,1,0\ne,0,0,0\nf,2,0,0\n")
    result = cli.json("report", path, "-o", path.with_suffix(".html"))
    assert result["under_sampled"] == ["d", "f"]
    assert result["at_equal_effort"][0]["size"] == [91] * 3


def test_several_reports_are_the_sites_of_one_survey(cli, saved, undrawn):
    paths = [saved(KRAKEN, name) for name in ("pond.report", "lake.report")]
    result = cli.json("report", *paths, "-o", paths[0].with_suffix(".html"))
    assert result["finding"].startswith("The 2 sites show 2 species")


def test_proportions_get_a_page_without_intervals(undrawn):
    page = dv.report(pd.DataFrame([[0.5, 0.25, 0.25], [0.1, 0.9, 0]], columns=NAMES))._repr_html_()
    assert "the table has fractions" in page
    assert "95% interval" not in page


def test_an_estimate_has_a_page_and_a_plot(undrawn):
    curve = dv.hill_estimate([9, 4, 2, 2, 1, 1, 1], 0, sample_size=["curve", math.inf])
    assert "The whole site has at least 9.14 effective species" in repr(dv.report(curve))
    rarefied, extrapolated, *_ = dv.plot.rarefaction(curve, ax=Figure().add_subplot()).lines
    assert (rarefied.get_xdata()[-1], extrapolated.get_xdata()[0]) == (20, 20)
    assert extrapolated.get_linestyle() == "--"
