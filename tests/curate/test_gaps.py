"""Duplicates in a table that lacks some numbers."""

import pandas as pd
import pytest

import diversa as dv

LINES = [
    "id,mass,length,width",
    "a,1.5,2.5,0.5",
    "b,1.5,,0.5",
    "c,1.5,NA,0.5",
    "d,1.5,2.5,",
    "e,1.5,0,0.5",
    "f,1.6,,0.5",
    "g,1.5,2.5,0.5",
    "h,,,",
    "i,,,",
    "j,1.5,nan,0.5",
]
MATCH = [-1, -1, 1, -1, -1, -1, 0, -1, -1, 1]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "t.csv").write_text("\n".join(LINES) + "\n")
    return tmp_path / "t.csv"


@pytest.mark.parametrize("opened", [dv.read, pd.read_csv])
def test_a_copy_has_the_same_values_and_the_same_gaps(path, opened):
    assert dv.duplicates(opened(path)).match.tolist() == MATCH


def test_a_lower_threshold_drops_no_further_row_with_a_gap(path):
    assert {1, 3, 5, 7, 8} <= set(dv.duplicates(dv.read(path), threshold=0.1).keep.tolist())


def test_the_other_set_may_have_gaps_and_its_columns_in_another_order(path):
    other = pd.DataFrame({"width": [0.5, 9.5], "length": [None, 7.5], "mass": [1.6, 3.5]})
    assert dv.duplicates(dv.read(path), against=other).leaks.tolist() == [[5, 0]]


def test_the_kept_rows_are_written_as_they_stand(cli, path, tmp_path):
    cli.run("dedup", path, "-o", tmp_path / "kept.csv")
    kept = [line for line, match in zip(LINES, [-1, *MATCH], strict=True) if match < 0]
    assert (tmp_path / "kept.csv").read_text().splitlines() == kept


def test_a_kernel_still_refuses_the_gap_after_a_search(path):
    data = dv.read(path)
    dv.duplicates(data)
    for call in (dv.vendi, lambda data: dv.duplicates(data, kernel="cosine")):
        with pytest.raises(dv.InputError, match="line 3, column 'length', has no value"):
            call(data)
