import pytest
import torch

import diversa as dv
from diversa import plot
from diversa.torch import Ensemble


@pytest.fixture
def results(rng):
    def parts():
        return dv.ensemble.decompose(rng.normal(size=(3, 20)), rng.normal(size=20), loss="squared")

    return {"one": parts(), "$seeds": [parts(), parts().to_dict()]}


def test_bars_stand_at_the_mean_of_each_part(results):
    figure = plot.decomposition(results)
    figure.canvas.draw()
    for ax, key in zip(figure.axes, ("member_loss", "diversity", "ensemble_loss"), strict=True):
        mean = (getattr(results["$seeds"][0], key) + results["$seeds"][1][key]) / 2
        assert [bar.get_height() for bar in ax.patches] == [getattr(results["one"], key), mean]


def test_the_gap_is_drawn_against_the_diversity(results):
    parts = results["one"]
    assert plot.gap(parts).lines[0].get_xydata().tolist() == [[parts.diversity, parts.gap]]


def test_a_fit_is_drawn_by_epoch_for_each_weight():
    data = [(torch.eye(4), torch.arange(4.0))]
    ensemble = Ensemble(lambda: torch.nn.Linear(4, 1), 3, seed=0)
    fit = ensemble.fit(data, data, loss="squared", epochs=2, weight=[1], progress=False)
    lines = {
        line.get_label(): list(line.get_ydata()) for line in plot.decomposition(fit).axes[1].lines
    }
    assert len(lines) == len(plot.gap(fit).lines) - 1 == 4
    name = "weight 1 (chosen)" if fit.weight else "weight 1"
    assert lines[f"{name}, validation"] == [r["validation"]["diversity"] for r in fit.histories[1]]


@pytest.mark.parametrize("bad", [{}, {"a": []}, {"a": 1}, [1], None])
def test_anything_else_is_refused(bad):
    with pytest.raises(dv.InputError, match="no decompositions"):
        plot.decomposition(bad)
