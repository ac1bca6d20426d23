"""A gap, or another spelling of an answer, never counts as a class of its own."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diversa import InputError, ensemble

GOOD = ["a", "b", "b"]
GAPS = [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, "", "  ", "nan", "None", "NA", "<NA>"]
WITH_A_GAP = [
    *(["a", "b", gap] for gap in GAPS),
    np.array(["a", "b", np.nan]),
    np.array(["a", "b", None], dtype=np.dtypes.StringDType(na_object=None)),
    np.ma.array(GOOD, mask=[0, 0, 1]),
    pa.array(["a", "b", None]),
    *(pd.Series(["a", "b", None], dtype=dtype) for dtype in ("string", "category", object)),
]


def error(predictions, y, **options):
    with pytest.raises(InputError) as caught:
        ensemble.decompose(predictions, y, loss="zero_one", **options)
    return str(caught.value)


@pytest.mark.parametrize("labels", WITH_A_GAP)
def test_a_missing_text_is_a_gap_in_a_vote_and_an_error_in_y(labels):
    parts = ensemble.decompose({"gappy": labels, "full": GOOD}, GOOD, loss="zero_one")
    assert (parts.coverage.tolist(), parts.best_member) == ([pytest.approx(2 / 3), 1], 1)
    assert ensemble.disagreement([GOOD, labels], loss="zero_one") == 0
    assert error([GOOD, GOOD], labels).startswith("y has")


@pytest.mark.parametrize(
    "labels",
    [
        *([0, 1, gap] for gap in (None, np.nan, pd.NA, "")),
        pd.Series([0, 1, None], dtype="Int64"),
        pd.Series([False, True, None], dtype="boolean"),
        np.ma.array([0, 1, 1], mask=[0, 0, 1]),
    ],
)
@pytest.mark.parametrize("loss", ["zero_one", "squared", "cross_entropy"])
def test_a_missing_number_is_refused_but_in_a_vote(labels, loss):
    if loss == "zero_one":
        parts = ensemble.decompose([[0, 1, 1], labels], [0, 1, 1], loss=loss)
        assert parts.coverage == pytest.approx([1, 2 / 3])
    else:
        with pytest.raises(InputError, match="member 1"):
            ensemble.decompose([[0, 1, 1], labels], [0, 1, 1], loss=loss)
    with pytest.raises(InputError, match=r"\by\b"):
        ensemble.decompose([[0, 1, 1]], labels, loss=loss)


def test_nan_is_no_class_even_where_both_sides_have_it():
    labels = np.array(["a", "b", np.nan])
    assert "'nan'" in error([labels], labels)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("dog", "Dog"),
        ("dog", "dog "),
        ("hot dog", "hot\N{NO-BREAK SPACE}dog"),
        ("caf\N{LATIN SMALL LETTER E WITH ACUTE}", "cafe\N{COMBINING ACUTE ACCENT}"),
        ("1", "1.0"),
        ("07", "7"),
        ("1", 1),
        ("True", True),
        *(("18", other) for other in ("$18", "18.00", "18.", "**18**", r"\boxed{18}", "18 eggs")),
        ("70000", "$70,000.00"),
        ("70,000", 70000.0),
        ("-5", "\N{MINUS SIGN}$5"),
        ("0.5", ".50"),
        ("A", "(A)"),
        ("3 + 2x", "$3+2x$"),
    ],
)
def test_two_spellings_are_one_answer(one, other):
    usual, odd = ["cat", one, one], ["cat", other, one]
    assert ensemble.decompose([usual, odd], usual, loss="zero_one").member_loss == 0
    assert ensemble.disagreement([usual, odd], loss="zero_one") == 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("18", other) for other in ("-18", "180", "1.8", "1,8", "18%", "18 million", "18 or 19")),
        ("5 hours", "5 minutes"),
        ("5 hours", "5"),
        ("1 1/2", "11/2"),
        ("106", "10\N{SUPERSCRIPT SIX}"),
        ("12345678901234567890", "12345678901234567891"),
        ("1,234", "1.234"),
    ],
)
def test_different_answers_stay_apart(one, other):
    assert ensemble.decompose([[other, "x"]], [one, "x"], loss="zero_one").member_loss == 0.5


def test_labels_may_be_fractions():
    codes = [401.9, 250.01, 401.1, 401.9]
    votes = [codes, [401.9, 250.01, 401.9, 401.1], codes]
    assert ensemble.decompose(votes, codes, loss="zero_one").member_losses.tolist() == [0, 0.5, 0]
    assert ensemble.combine(votes, loss="zero_one").tolist() == codes


def test_every_function_counts_a_gap_as_a_members_error(rng):
    y = rng.integers(0, 3, 600)
    is_gap = rng.random((4, 600)) < 0.1
    votes = np.where(rng.random((4, 600)) < 0.9, y, rng.integers(0, 3, (4, 600)))
    gappy, wrong = np.where(is_gap, np.nan, votes), np.where(is_gap, 7, votes)
    for function in (partial(ensemble.pairwise, measure="kappa"), ensemble.certify):
        found, expected = (function(p, y, loss="zero_one") for p in (gappy, wrong))
        assert getattr(found, "bound", found) == pytest.approx(getattr(expected, "bound", expected))
    curve = ensemble.size_curve(gappy, y, loss="zero_one")
    assert curve.losses[0] == pytest.approx(np.mean(wrong != y))
    assert 0 <= curve.predict(16) <= curve.losses[-1]


def test_numbers_are_one_label_whatever_their_type():
    votes = [[1, 0], [1.0, 0.0], [True, False]]
    assert ensemble.decompose(votes, [1.0, 0], loss="zero_one").member_loss == 0


def test_two_spellings_of_a_column_of_probabilities():
    p = pd.DataFrame({"cat": [0.9, 0.2], "dog": [0.1, 0.8]})
    odd = p.rename(columns={"dog": "Dog"})
    assert "'Dog', and another 'dog'" in error([p, odd], ["cat", "dog"])
    assert "'dog', but the classes have 'Dog'" in error([odd, odd], ["cat", "dog"])
    assert "'0', and another 0" in error(
        [p.set_axis(c, axis=1) for c in ([0, 1], ["0", "1"])], [0, 1]
    )


def test_real_classes_that_look_like_mistakes_still_count():
    def loss(votes, y, **options):
        return ensemble.decompose([votes], y, loss="zero_one", **options).ensemble_loss

    with pytest.warns(UserWarning, match="count as two"):
        assert loss(["a", "A", "a", "b"], ["a", "A", "A", "b"]) == 0.25
    assert loss(["a", "a"], ["a", "A"], classes=["a", "A"]) == 0.5
    assert loss(["None", "mild"], ["None", "None"]) == 0.5
    assert loss(["nan", "eng"], ["nan", "nan"], classes=["eng", "nan"]) == 0.5
    assert loss(["10", "1.1", "1"], ["1", "1.01", "1"]) == pytest.approx(2 / 3)


def test_one_probability_beside_named_labels_asks_whose_it_is():
    p, y = [[0.9, 0.2], [0.8, 0.1]], ["sick", "well"]
    with pytest.raises(InputError, match="that one last"):
        ensemble.decompose(p, y, loss="cross_entropy")
    parts = ensemble.decompose(p, y, loss="cross_entropy", classes=["well", "sick"])
    assert parts.averaged_accuracy == 1
