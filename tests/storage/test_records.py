import pandas as pd
import pytest

from diversa.storage._records import save_records, save_rows

CELLS = ["007", "-3", "=1+1", "a\r=2", "b\r\n", "c\nd", 'e,"f"\tg']


def column_of(path):
    separator = "," if path.suffix == ".csv" else "\t"
    return pd.read_csv(path, sep=separator, dtype=str)["text"].tolist()


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_rows_stay_as_written_and_records_stay_text_in_a_spreadsheet(tmp_path, name):
    path = tmp_path / name
    save_rows(str(path), [["text"], *zip(CELLS)])
    assert column_of(path) == CELLS
    save_records(str(path), ["text"], [{"text": cell} for cell in CELLS])
    assert column_of(path) == ["007", "'-3", "'=1+1", *CELLS[3:]]
