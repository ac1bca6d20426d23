"""Rows and columns that do not line up are joined or refused, and never matched by position."""

import numpy as np
import pandas as pd
import pytest

from diversa import InputError, ensemble

Y = pd.Series([0, 1, 1, 0, 1, 1])
REVERSED = Y.iloc[::-1]
SHUFFLED = Y.iloc[[2, 0, 1, 5, 3, 4]]
VOTE = {"loss": "zero_one"}

CALLS = {
    "decompose": lambda x: ensemble.decompose([x], Y, abstain=-1, **VOTE),
    "certify's mask": lambda x: ensemble.certify([Y], Y, mask=[x > 0], **VOTE),
    "a fit's mask": lambda x: ensemble.fit_weights([Y], Y, mask=[x > 0], **VOTE),
    "sample_weight": lambda x: ensemble.decompose([Y], Y.to_numpy(), sample_weight=x, **VOTE),
    "groups": lambda x: ensemble.cross_validate([Y], Y.to_numpy(), groups=x, **VOTE),
}


JOINED = {
    "combine": lambda x: ensemble.combine([Y, x], **VOTE),
    "combine with abstentions": lambda x: ensemble.combine([Y, x], abstain=-1, **VOTE),
    "disagreement": lambda x: ensemble.disagreement({"a": Y, "b": x}, **VOTE),
    "labels": lambda x: ensemble.decompose([Y, Y, 1 - Y], x, **VOTE).member_losses,
    "pairwise": lambda x: ensemble.pairwise([Y, x], Y, measure="disagreement"),
    "sample_weight": lambda x: (
        ensemble.decompose([0 * Y], Y, sample_weight=x, **VOTE).member_losses
    ),
}


@pytest.mark.parametrize("call", JOINED.values(), ids=JOINED)
def test_pandas_objects_are_joined_by_their_index(call):
    np.testing.assert_array_equal(call(SHUFFLED), call(Y))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_two_orders_beside_rows_without_a_key_are_refused(call):
    call(Y)
    with pytest.raises(InputError, match="same index as .* in another order"):
        call(REVERSED)


@pytest.mark.parametrize("reordered", [REVERSED, SHUFFLED])
def test_frames_that_are_read_must_line_up_unless_they_have_ids(reordered):
    with pytest.raises(InputError, match="another order"):
        ensemble.read({"a": Y.to_frame("p"), "b": reordered.to_frame("p")})
    with_ids = [x.to_frame("p").assign(id=x.index + 10) for x in (Y, reordered)]
    assert ensemble.read(with_ids).predictions.tolist() == [Y.tolist()] * 2


def test_weights_that_were_sorted_are_refused():
    weights = pd.Series([1.0, 3.0])
    assert ensemble.combine([[0], [1]], loss="squared", weights=weights) == 0.75
    with pytest.raises(InputError, match="sort_index"):
        ensemble.combine([[0], [1]], loss="squared", weights=weights.sort_values(ascending=False))


def test_an_output_that_a_regressor_lacks_is_not_filled_with_zeros():
    outputs = pd.DataFrame({"u": [2.0, 4.0], "v": [6.0, 8.0]})
    assert np.array_equal(ensemble.combine([outputs, outputs[["v", "u"]]], loss="squared"), outputs)
    for other in (outputs[["u"]], outputs.rename(columns={"v": "w"})):
        with pytest.raises(InputError, match="do not all have the same columns"):
            ensemble.combine([outputs, other], loss="squared")


def test_frames_that_all_have_a_shuffled_index_are_matched_by_it():
    data = ensemble.read([SHUFFLED.to_frame("p"), SHUFFLED.iloc[::-1].to_frame("p")])
    assert data.predictions.tolist() == [SHUFFLED.tolist()] * 2


@pytest.fixture
def sales(tmp_path, monkeypatch, rng):
    """Targets by store and date, in y.csv too."""
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2024", periods=20)
    frame = pd.DataFrame({"store": np.repeat([1, 2, 3], 20), "date": np.tile(days, 3)})
    frame.assign(target=(y := 10 * rng.normal(size=60))).to_csv("y.csv", index=False)
    return frame, y


def test_files_are_joined_by_a_key_of_two_columns(sales):
    keys, y = sales
    keys.assign(lgbm=y + 0.5).to_csv("a.csv", index=False)
    keys.assign(xgb=y - 0.25).sort_values("date").to_parquet("b.parquet", index=False)
    data = ensemble.read(["a.csv", "b.parquet"], labels="y.csv")
    np.testing.assert_allclose(data.predictions - data.y, [[0.5] * 60, [-0.25] * 60])


@pytest.mark.parametrize("options", [[], ["--apply"]])
def test_a_key_of_two_columns_is_written_with_the_combined_predictions(sales, cli, options):
    keys, y = sales
    keys.assign(a=y + 0.5, b=y - 0.5).to_csv("new.csv", index=False)
    pd.DataFrame({"a": y + 0.5, "b": y - 0.5, "target": y}).to_csv("old.csv", index=False)
    fit = ["old.csv", "--labels", "target"] if options else []
    cli.json("ensemble", *fit, *options, "new.csv", "-o", "out.csv")
    written = pd.read_csv("out.csv", parse_dates=["date"])
    assert (written[["store", "date"]] == keys).all(axis=None)
    np.testing.assert_allclose(written.iloc[:, 2], y)


@pytest.mark.parametrize("rows", ['1.5\n""\n3.5\n', "1.5\n\n3.5\n", '1.5\n3.5\n""\n'])
def test_a_missing_prediction_is_never_a_skipped_row(tmp_path, rows):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("pred\n" + rows)
    with pytest.raises(InputError, match="a.csv: line [34] has no value"):
        ensemble.read([tmp_path / "a.csv", tmp_path / "b.csv"])


def test_an_id_within_a_longer_name_is_no_member():
    data = ensemble.read(pd.DataFrame({"SK_ID_CURR": [7, 3], "a": [0.2, 0.8], "b": [0.3, 0.7]}))
    assert (data.members, data.ids.tolist()) == (["a", "b"], [7, 3])


def test_no_part_of_a_key_is_a_member(rng):
    keys = {"store": np.repeat([1, 2], 3), "item": [1, 2, 3] * 2}
    frame = pd.DataFrame(keys | {name: rng.normal(size=6) for name in ("a", "b", "target")})
    assert ensemble.read(frame, labels="target").members == ["a", "b"]
