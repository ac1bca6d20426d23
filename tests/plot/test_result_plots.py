import io

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa import ensemble, plot


def test_the_profile_and_the_spectrum_show_their_numbers():
    found = dv.spectrum(np.eye(2), weights=[3, 1])
    x, y = plot.profile(found).lines[0].get_data()
    assert dict(zip(x, y, strict=True))[0.5] == pytest.approx(found.vendi(1))
    assert (y[0], y[-1]) == pytest.approx((2, 4 / 3))
    assert plot.spectrum({"a": found}).lines[0].get_ydata() == pytest.approx([0.75, 0.25])


def test_an_estimates_profile_leaves_out_the_orders_it_cannot_give(digits):
    found = dv.spectrum(digits, kernel="rbf", method="lanczos")
    assert plot.profile(found).lines[0].get_ydata()[0] == pytest.approx(found.vendi())


def test_of_many_groups_the_extremes_are_shown_and_the_rest_counted(rng):
    labels = [f"${i % 50}\\x$" for i in range(200)]
    found = dv.by_group(rng.normal(size=(200, 3)), labels)
    ax, scores = plot.groups(found), sorted(found.groups.values())
    assert [bar.get_width() for bar in ax.patches] == scores[:15] + scores[-15:]
    assert ax.get_yticklabels()[15].get_text() == "(20 more)"
    ax.figure.savefig(io.BytesIO())  # as mathematics, the labels would not parse


def test_the_other_plots_show_their_results(digits):
    x = digits[:60]
    picks, modes, both = dv.select(x, 5), dv.modes(x, 3), dv.compare({"a": x[:30], "b": x[30:]})
    assert plot.selection(picks).lines[0].get_ydata() == pytest.approx(picks.scores)
    assert [bar.get_height() for bar in plot.modes(modes).patches] == pytest.approx(
        modes.prevalence
    )
    assert sum(bar.get_height() for bar in plot.rarity(dv.rarity(x)).patches) == 60
    assert plot.sample_size(both).lines[1].get_ydata() == pytest.approx(both.curve["b"])
    assert plot.profile(both).lines[1].get_ydata() == pytest.approx(both.scores["b"])
    parts = ensemble.decompose([[1, 3], [2, 3]], [2, 3], loss="squared")
    assert [bar.get_width() for bar in plot.members(parts, ["a", "b"]).patches] == [0, 0.5]


@pytest.mark.parametrize("name", ["profile", "spectrum", "groups", "modes", "selection", "members"])
def test_a_plot_says_what_it_takes(name):
    with pytest.raises(dv.InputError, match="this plot takes what"):
        getattr(plot, name)(np.eye(2))


@pytest.mark.parametrize(
    ("make", "cell"),
    [
        (lambda: dv.spectrum(np.eye(3)), "3.0000"),
        (lambda: dv.by_group(np.eye(3), ["<script>", "b", "b"]), "&lt;script&gt;"),
        (lambda: dv.select(np.eye(3), 2), "2.0000"),
        (lambda: dv.modes(np.eye(4)), "0.2500"),
        (lambda: dv.duplicates(np.ones((3, 2))), "0, 1, 2"),
        (lambda: dv.reweight(["a", "a", "b"]), "2.0000"),
        (lambda: dv.compare({"<a>": np.eye(8), "b": np.ones((8, 8))}), "&lt;a&gt;"),
        (lambda: dv.partition(pd.DataFrame(np.eye(2))), "2.0000"),
        (lambda: ensemble.decompose([[1, 3], [3, 5]], [2, 3], loss="squared"), "1.5000"),
        (lambda: ensemble.certify([[0, 1] * 90] * 2, [0, 1] * 90, loss="zero_one"), "tandem"),
    ],
)
def test_a_notebook_shows_a_result_as_a_table(make, cell):
    assert f"<td>{cell}</td>" in make()._repr_html_()
