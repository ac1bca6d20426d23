import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa import ensemble

VOTES = {"predictions": {"a": [0, 1, 1] * 9, "b": [0, 1, 0] * 9, "c": [0] * 27}, "y": [0, 1, 1] * 9}


@pytest.mark.parametrize(
    ("tool", "finding"),
    [
        (ensemble.decompose, "loss is 0.333"),
        (ensemble.certify, "is vacuous"),
        (ensemble.fit, "The held-out accuracy is 1.0000"),
        (ensemble.cross_validate, "held-out"),
    ],
)
def test_each_result_has_a_page(tool, finding):
    assert finding in repr(dv.report(tool(**VOTES, loss="zero_one")))


def test_the_size_curve_has_a_page():
    assert "with 12" in repr(dv.report(ensemble.size_curve(**VOTES, loss="zero_one")))


def test_the_page_of_predictions_shows_calibration_and_the_disputed_samples(rng):
    p = rng.random(4000)
    y = (rng.random(4000) < p).astype(int)
    too_sure = p**3 / (p**3 + (1 - p) ** 3)
    too_sure[7], p[7] = 0.001, 0.999
    ids = [f"<b>{i}" for i in range(4000)]
    table = pd.DataFrame({"id": ids, "fair": p, "too sure": too_sure, "label": y})
    sections = {s.title: s for s in dv.report(ensemble.read(table, labels="label"))._page.sections}
    errors = {name: float(error) for name, error in sections["Calibration"].tables[0].rows}
    gap = np.mean(np.maximum(too_sure, 1 - too_sure)) - np.mean((too_sure > 0.5) == y)
    assert errors["fair"] < 0.03
    assert errors["too sure"] == pytest.approx(gap, abs=0.005)
    assert sections["Where the members disagree most"].tables[0].rows[0][0] == "<b>7"
    assert "stop paying" in sections["How many members?"].text


def test_too_sure_and_too_unsure_do_not_cancel_in_the_calibration_error():
    p, y = [0.65] * 20 + [0.95] * 20, [1] * 19 + [0] + [1] * 13 + [0] * 7
    sections = {s.title: s for s in dv.report(ensemble.read([p, p], labels=y))._page.sections}
    errors = [float(error) for _, error in sections["Calibration"].tables[0].rows]
    assert errors == pytest.approx([0.3] * 3)


def test_the_page_shows_which_members_err_together(rng):
    y, errors = rng.normal(size=200), rng.normal(size=(3, 200))
    members = {"a": y + errors[0], "<b>": y + errors[1], "twin": y + errors[1] + errors[2] / 3}
    for subject in (ensemble.read(members, labels=y), ensemble.fit(members, y, metric="mae")):
        sections = {s.title: s for s in dv.report(subject)._page.sections}
        pair, correlation = sections["Which members err together"].tables[0].rows[0]
        expected = np.corrcoef(errors[1], errors[1] + errors[2] / 3)[0, 1]
        assert (pair, float(correlation)) == ("<b> and twin", pytest.approx(expected, abs=0.005))
