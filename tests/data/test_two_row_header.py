"""Tables of texts whose header stands under a row that names groups of columns."""

import pytest

import diversa as dv

TEXTS = ["I lost my card", "How do I top up", "Where is my money"]


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("Details,,Values\nid,text,price\n", "{i},{text},1.5"),
        ("Details,Details,Values\nid,text,price\n", "{i},{text},1.5"),
        ("Case,,Costs,\nticket,text,net,gross\n", "T{i},{text},1.5,2"),
        ("Input,,Result\nlang,text,label\n", "en,{text},card"),
    ],
)
def test_the_lower_row_names_the_columns(tmp_path, heading, row):
    rows = "".join(row.format(i=i, text=text) + "\n" for i, text in enumerate(TEXTS))
    (path := tmp_path / "tickets.csv").write_text(heading + rows)
    assert dv.read(path, column="text").samples == TEXTS


def test_a_short_first_row_under_a_header_with_a_gap_is_data(tmp_path):
    (path := tmp_path / "tickets.csv").write_text("text,,score\nhello,a,low\nhi,b,1\nbye,c,2\n")
    assert dv.read(path, column="text").samples == ["hello", "hi", "bye"]
