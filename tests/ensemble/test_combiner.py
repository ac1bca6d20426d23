"""A combiner remembers its loss, members and classes, also in a file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from diversa import InputError, ensemble

# Written by the first version of the format. Never write them again.
SAMPLES = Path(__file__).parent / "combiner-v1"
WAVES = np.sin(np.arange(1800.0) ** 2).reshape(3, 200, 3)
CODES, WORDS = np.arange(200) % 5 // 2 * (np.arange(200) % 3 > 0), np.array(["owl", "cat", "dog"])
P = softmax(np.eye(3)[CODES] + WAVES * [[[1]], [[1.3]], [[2]]] + [0.5, 0, 0], axis=2)
OWN = 10 * np.arange(200)
CASES = {
    "values": (CODES + WAVES[:, :, 0], CODES, {"metric": "mae"}),
    "probabilities": (P, WORDS[CODES], {"classes": WORDS}),
    "labels": (P, WORDS[CODES], {"classes": WORDS, "metric": "f1_macro", "holdout": 0.2}),
    "votes": (WORDS[P.argmax(axis=2)], WORDS[CODES], {"costs": [3, 2, 1], "budget": 5}),
    "answers": (
        np.where(P.max(axis=2) > 0.5, P.argmax(axis=2) + OWN, -1),
        CODES + OWN,
        {"abstain": -1},
    ),
}


def named(predictions):
    return dict(zip(["forest", "net", "svm"], predictions, strict=True))


def fitted(case):
    predictions, y, options = CASES[case]
    return ensemble.fit(named(predictions), y, **options)


@pytest.mark.parametrize("case", CASES)
def test_it_predicts_and_reads_the_same_after_saving(tmp_path, case):
    combiner, members = fitted(case), named(CASES[case][0])
    combiner.save(tmp_path / "fit.json")
    loaded = ensemble.load(tmp_path / "fit.json")
    assert loaded.to_dict() == combiner.to_dict()
    assert (str(loaded), loaded._repr_html_()) == (str(combiner), combiner._repr_html_())
    expected = combiner.predict(CASES[case][0]).tolist()
    assert loaded.predict(dict(reversed(members.items()))).tolist() == expected


@pytest.mark.parametrize("case", CASES)
def test_version_1_opens(case):
    expected = json.loads((SAMPLES / "expected.json").read_text())[case]
    found = ensemble.load(SAMPLES / f"{case}.json").predict(CASES[case][0][:, :12])
    assert found.ravel().tolist() == pytest.approx(expected, abs=1e-5)


def test_columns_go_by_their_classes():
    combiner = fitted("probabilities")
    frames = [pd.DataFrame(p, columns=WORDS).iloc[:, ::-1] for p in P]
    assert combiner.predict(frames) == pytest.approx(combiner.predict(P))
    assert combiner.predict(ensemble.read(named(frames))) == pytest.approx(combiner.predict(P))
    with pytest.raises(InputError, match="the columns are for the classes"):
        combiner.predict([frame.rename(columns={"owl": "fox"}) for frame in frames])


@pytest.mark.parametrize(
    ("predictions", "text"),
    [
        (P[:2], "has 2 members, but the fit had 3"),
        ({"forest": P[0], "svm": P[2]}, "lack member 'net'"),
        (P[:, :, 0], "classes must name|columns"),
        (pd.DataFrame(P[0]), "lack member"),
    ],
)
def test_other_predictions_are_refused(predictions, text):
    with pytest.raises(InputError, match=text):
        fitted("probabilities").predict(predictions)


def test_a_table_has_a_column_per_member():
    votes, y, _ = CASES["votes"]
    table = pd.DataFrame(named(votes))
    expected = ensemble.fit(votes, y).predict(votes).tolist()
    assert ensemble.fit(table, y).predict(table.iloc[:, ::-1]).tolist() == expected


@pytest.mark.parametrize("case", ["votes", "answers"])
def test_a_batch_without_any_vote_gets_no_answer(case):
    (predicted,) = fitted(case).predict([[None]] * 3)
    assert str(predicted) == {"votes": "nan", "answers": "-1"}[case]


def test_a_rule_for_answers_must_be_given_again(tmp_path):
    ensemble.fit([["a1", "b1"] * 5], ["a", "b"] * 5, same=max).save(tmp_path / "fit.json")
    with pytest.raises(InputError, match="same="):
        ensemble.load(tmp_path / "fit.json")
    assert ensemble.load(tmp_path / "fit.json", same=max).predict([["b2"]]).tolist() == ["b"]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda saved: saved | {"version": 2}, "Upgrade diversa"),
        (lambda saved: saved | {"weights": [1]}, "damaged"),
        (lambda saved: saved | {"loss": "hinge"}, "damaged"),
        (lambda saved: saved | {"validation": None}, "damaged"),
        (lambda saved: [saved], "not a saved combiner"),
    ],
)
def test_a_file_that_cannot_be_used_says_so(tmp_path, change, text):
    saved = json.loads((SAMPLES / "values.json").read_text())
    (tmp_path / "fit.json").write_text(json.dumps(change(saved)))
    with pytest.raises(InputError, match=text):
        ensemble.load(tmp_path / "fit.json")


def test_saving_never_replaces_a_file_that_it_was_fitted_on(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(size=60)
    rows = [{"label": t, "forest": t + rng.normal(), "net": t + rng.normal()} for t in y]
    path = tmp_path / "predictions.json"
    path.write_text(text := json.dumps(rows))
    combiner = ensemble.fit(ensemble.read(path, labels="label"), metric="rmse")
    with pytest.raises(InputError, match="is one of the inputs"):
        combiner.save(path)
    assert path.read_text() == text
