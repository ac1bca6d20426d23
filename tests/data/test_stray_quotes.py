import pandas as pd
import pytest

import diversa as dv

LAYOUTS = {"id,text": "{i},{text}", "text,label": "{text},some", "id,text,note": "q{i},{text},"}
CELLS = [
    "first line\nsecond\twith a tab",
    "Dear Sir,\nI write, as ever\nyours, Ann",
    "Roses are red,\n" * 6 + "and so, the end",
    "def f():\n\treturn 1",
    "it costs 1,000\nor so",
    "a table:\n\nid,name\n1,Ann\n2,Bob\nas you asked",
]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("header", LAYOUTS)
@pytest.mark.parametrize(("first", "last"), [(300, 700), (3, 9)])
def test_two_stray_quotes_swallow_no_rows(tmp_path, separator, header, first, last):
    texts = [f"where is card number {i}" for i in range(1000)]
    texts[first], texts[last] = '"Declined is what it says', 'My screen is 6"'
    lines = [header, *(LAYOUTS[header].format(i=i, text=text) for i, text in enumerate(texts))]
    (tmp_path / "a.csv").write_text("\n".join(lines).replace(",", separator))
    with pytest.raises(dv.InputError, match=f"line {first + 2} opens a quote .* line {last + 2}"):
        len(dv.read(tmp_path / "a.csv", column="text"))


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("columns", [["id", "text"], ["text", "id"], ["text"], ["label", "text"]])
def test_quoted_cells_keep_their_line_breaks_and_separators(tmp_path, separator, columns):
    # Without a number in the row, two lines with a tab each are two rows just as well.
    texts = ["where is my card"] * 9 + CELLS[separator == "\t" and "label" in columns :]
    frame = pd.DataFrame({"id": range(len(texts)), "label": "some", "text": texts})
    path = tmp_path / ("a.csv" if separator == "," else "a.tsv")
    frame[columns].to_csv(path, sep=separator, index=False)
    assert dv.read(path, column="text").samples == texts


@pytest.mark.parametrize("column", [None, "text"])
@pytest.mark.parametrize("header", ["text", "text,id"])
def test_an_open_quote_among_texts_with_digits_is_no_bad_number(tmp_path, header, column):
    texts = [f"where is card number {10**6 + i}" for i in range(300)]
    texts[150] = '"Declined is what it says'
    rows = (f"{text},{i}" if "id" in header else text for i, text in enumerate(texts))
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(dv.InputError, match="line 152 has a quote that is not closed"):
        len(dv.read(tmp_path / "a.csv", column=column))
