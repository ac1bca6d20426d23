import csv

import numpy as np
import pandas as pd
import pytest

X = (np.random.default_rng(0).normal(size=(12, 3)) * [1, 30, 2000]).round(4)
PLAIN, NAMED = pd.DataFrame(X), pd.DataFrame(X, columns=["length", "mass", "price"])
FULL = NAMED.assign(doc_id=np.arange(12) ** 2, text="in 2 or 3 words, café", Label=[0, 1] * 6)
CSV, BARE = FULL.to_csv(index=False), NAMED.to_csv(index=False, header=False)
HEADER, *LINES = CSV.splitlines(keepends=True)


def vectors(spell, **options):
    return pd.DataFrame({"text": "a, b", "v": [spell(row) for row in X]}).to_csv(**options)


SAME = {
    "pandas' index and header": PLAIN.to_csv(),
    "pandas' header": PLAIN.to_csv(index=False),
    "pandas' header and a label": PLAIN.assign(digit=[3, 5] * 6).to_csv(index=False),
    "pandas' header after words": PLAIN.set_index(pd.Index(list("ab") * 6, name="w")).to_csv(),
    "pandas' index": NAMED.to_csv(header=False),
    "a shuffled index": PLAIN.set_axis(np.arange(12) * 7 % 12).to_csv(header=False),
    "an index saved twice": NAMED.reset_index(names="Unnamed: 0").to_csv(),
    "a counter of any name": NAMED.assign(nummer=range(1, 13)).to_csv(index=False),
    "a header from 1": PLAIN.set_axis([1, 2, 3], axis=1).to_csv(index=False),
    "R's row names": NAMED.to_csv(sep=" ", index_label=False),
    "pandas' two-level index": PLAIN.set_index([list("ab") * 6, np.arange(12) // 2]).to_csv(),
    "pandas' two-level header": pd.concat({"a": PLAIN}, axis=1).to_csv(),
    "a name lost from the header": PLAIN.set_axis(["", 1, 2], axis=1).to_csv(),
    "pandas' pivot": pd.concat({"a": NAMED.rename_axis(index="i", columns="c")}, axis=1).to_csv(),
    "pandas' shuffled names": PLAIN.set_axis([7, 0, 3], axis=1).to_csv(),
    "pandas' fractions as names": PLAIN.set_axis([0.5, 1.0, 2.5], axis=1).to_csv(),
    "pandas' series of lists": pd.Series(X.tolist()).to_csv(),
    "a row without its id": FULL.set_index(pd.Index([None, *range(11)], name="id")).to_csv(),
    "word2vec": "12 3\n"
    + NAMED.set_axis([*"abcdefghij", "#", "Q"]).to_csv(sep=" ", header=False).replace("Q", '"'),
    "statistics below": pd.concat([NAMED, NAMED.agg(["mean", "std"])]).to_csv(),
    "dashes as units": HEADER + "-,-,-,-,-,-\n" + "".join(LINES),
    "no header": BARE,
    "no header, and words": NAMED.assign(word="cat").to_csv(index=False, header=False),
    "ids, labels and text": CSV,
    "flags and y": NAMED.assign(seen=True, y=1).to_csv(index=False),
    "tabs": FULL.to_csv(sep="\t"),
    "bars": FULL.to_csv(sep="|"),
    "semicolons": FULL.to_csv(sep=";"),
    "decimal commas": FULL.to_csv(sep=";", decimal=","),
    "quoted decimal commas": FULL.to_csv(decimal=","),
    "decimal commas and spaces": NAMED.to_csv(sep=" ", decimal=",", index=False, header=False),
    "thousands": NAMED.map("{:,.4f}".format).to_csv(),
    "spaces": BARE.replace(",", " "),
    "spaces and quoted text": FULL.to_csv(sep=" "),
    "spaces and pandas' header": "My title\n\n" + PLAIN.assign(label=1).to_csv(sep=" "),
    "spaces under a title": "My title\n\n" + BARE.replace(",", " "),
    "aligned": NAMED.to_string(),
    "savetxt's header": "# id a b c\n" + NAMED.to_csv(sep=" ", header=False),
    "a comment": "# made by hand, in 2024\n" + BARE,
    "space after commas": BARE.replace(",", ", "),
    "trailing separators": BARE.replace("\n", ",\n"),
    "all quoted": FULL.to_csv(quoting=csv.QUOTE_ALL),
    "line breaks in text": FULL.assign(text='one\n"two", 3\n').to_csv(),
    "Excel's sep line": "sep=;\n" + FULL.to_csv(sep=";"),
    "titles": "Results for 2024\nExported by,me\nRows,12\n\n" + CSV,
    "a padded title": "Results,,,\n" + PLAIN.to_csv(),
    "a title over no header": "Results\n" + BARE,
    "units": HEADER + "mm,kg,$,,,\n" + "".join(LINES),
    "empty rows": HEADER + "\n" + ",,,,,\n \n".join(LINES) + "\n\n",
    "a total": CSV + "Total,1,2,,,\n",
    "a footnote": CSV + "\nSource: a survey\n",
    "two files joined": HEADER + "".join([*LINES[:5], "\ufeff", HEADER, *LINES[5:]]),
    "some old Mac line ends": CSV.replace("\n", "\r", 2),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "typographic minus": CSV.replace("-", "\N{MINUS SIGN}"),
    "lists": vectors(np.ndarray.tolist),
    "lists alone": pd.Series(X.tolist()).to_csv(index=False),
    "lists between tabs": vectors(np.ndarray.tolist, sep="\t"),
    "printed arrays": vectors(lambda row: np.array2string(row, max_line_width=20)),
    "printed NumPy numbers": vectors(list),
    "printed tensors": vectors(lambda row: f"tensor({row.tolist()}, device='cuda:0')"),
    "bare vectors": vectors(lambda row: " ".join(map(str, row))),
}


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize("name", SAME)
def test_a_table_as_people_save_it_gives_the_clean_score(cli, oracle, table, name):
    assert cli.cosine(table(SAME[name])) == (12, pytest.approx(oracle(X), rel=1e-9))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(cli, oracle, table, encoding):
    path = table(CSV.replace("\n", "\r\n"), encoding)
    assert cli.cosine(path) == (12, pytest.approx(oracle(X)))


def test_it_says_what_it_used_and_what_it_left_out(cli, table):
    path = table(SAME["titles"] + "\nTotal,1,2,,,\n")
    assert cli.json("score", path)["columns"] == {
        "used": ["length", "mass", "price"],
        "left_out": {"doc_id": "id", "text": "text", "Label": "label"},
    }
    notes = cli.run("score", path).stderr
    for fact in ("length, mass, price", "Label (label)", "titles: line 1", "line 19 ('Total"):
        assert fact in notes


def test_doubtful_rows_are_pointed_out(cli, table):
    assert "line 1 ('0 1') is read as the header" in cli.run("score", table("0,1\n.5,.5\n")).stderr
    summed = pd.concat([NAMED, NAMED.agg(["sum"])]).to_csv(index=False)
    assert "line 14 is used as data, though it is the sum" in cli.run("score", table(summed)).stderr


def test_columns_can_be_chosen_or_excluded(cli, oracle, table):
    chosen = cli.cosine(table(CSV), "--column", "m*", "--column", "Label")
    assert chosen[1] == pytest.approx(oracle(FULL[["mass", "Label"]]))
    assert cli.cosine(table(CSV), "--exclude", "price")[1] == pytest.approx(oracle(X[:, :2]))
    assert "matches none of its columns: length" in cli.error("score", table(CSV), "--column", "z")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,0\n0,1\n", [[1, 0], [0, 1]]),
        ("1,2,3\n4,5,7\n2,2,9\n", [[1, 2, 3], [4, 5, 7], [2, 2, 9]]),
        ("0.0,1.0,2.0\n0.5,0.2,0.1\n", [[0, 1, 2], [0.5, 0.2, 0.1]]),
        ("0,1,2,3\n5,0,0,1\n0,1,2,3\n", [[5, 0, 0, 1], [0, 1, 2, 3]]),
        ("x,y\n1.5,2\n3,-4\n", [[1.5, 2], [3, -4]]),
        ("w,a,b\ntotal,1.5,2\ncat,3,-4\n", [[1.5, 2], [3, -4]]),
        ("a,b\nTrue,False\nTrue,True\n", [[1, 0], [1, 1]]),
        ("a,b\n0.5,2\n", [[0.5, 2]]),
        ("0.5 2\n", [[0.5, 2]]),
        ("land,2001,2002\nA,9,1\nB,1,9\n", [[9, 1], [1, 9]]),
        (",0,1\n0,5,1\n1,5,2\n,0,1\n0,5,3\n", [[5, 1], [5, 2], [5, 3]]),
        ("1,2,3,4,5,6,7,8\n2,3,4,5,6,7,8,9\n", [range(1, 9), range(2, 10)]),
    ],
)
def test_data_is_not_taken_for_something_else(cli, oracle, table, text, rows):
    assert cli.cosine(table(text)) == (len(rows), pytest.approx(oracle(rows)))


@pytest.mark.parametrize(
    ("text", "option", "rows"),
    [
        ("0,1\n1,0\n1,1\n", ["--no-header"], [[0, 1], [1, 0], [1, 1]]),
        ("0,1\n1,0\n1,1\n", ["--header"], [[1, 0], [1, 1]]),
        ("400,450,520\n.1,.2,.3\n.3,.1,.9\n", ["--header"], [[1, 2, 3], [3, 1, 9]]),
        ("4.0,4.5,5.0,5.5\n.1,.9,.3,.2\n", ["--header"], [[1, 9, 3, 2]]),
        ("a\tb\n1,234\t5\n7\t900\n", ["--decimal", "."], [[1234, 5], [7, 900]]),
        ("a\tb\n1,234\t5\n7\t900\n", ["--decimal", ","], [[1.234, 5], [7, 900]]),
    ],
)
def test_what_is_ambiguous_asks_for_an_option(cli, oracle, table, text, option, rows):
    assert option[0] in cli.error("score", table(text))
    assert cli.cosine(table(text), *option) == (len(rows), pytest.approx(oracle(rows)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no rows"),
        ("id,label\n1,1\n2,0\n", "no column of numbers"),
        ("1.5,2\n" + BARE, "ragged: line 1"),
        (BARE + "1.5,2", "ragged: line 13"),
        (BARE + "1,2,3,4\n", "ragged: line 13"),
        ("oops,1.5,2\n" + BARE, "line 1, column '1', holds 'oops'"),
        ("1.5,NA,2\n" + BARE, "line 1, column '2', has no value"),
        ("id,a,b\nx,,\ny,1.5,2\nz,2.5,1\n", "line 2, column 'a', has no value"),
        ("id,a,b\ny,1.5,2\nz,2.5,1\nx,,\n", "line 4, column 'a', has no value"),
        ("a,b\n510,oops\n511,2.5\n515,1.5\n", "line 2, column 'b', holds 'oops'"),
        ("a,b\nERR,ERR\n1.5,0\n0,1.5\n", "line 2, column 'a', holds 'ERR'"),
        (",0.5,0.2\n1.5,2.5,1\n0.5,1,1\n", "line 1, column '1', has no value"),
        ("%%MatrixMarket matrix\n2 2 1\n1 1 1.5\n", "Matrix Market"),
        (BARE + "1,nan,2\n", "line 13, column '2', holds NaN"),
        ("a,b\n\n1.5,2\n0,0\n", "line 4 is all zeros"),
        ("a,b\n1,5,2,25\n3,5,4,75\n", "ragged"),
        ("a;b\n1,5;2.5\n2,5;3.5\n", "both decimal points"),
        ("a,b\n1.5,5%\n2.5,7%\n", "holds '5%'"),
        ('t\ta\tb\n"x\t1.5\t2\ny\t2.5\t1\nz"\t1\t1\nw\t3\t1\n', "line 2 opens a quote"),
        ('v\n"[1.5, 2]"\n"[1.5, 2, 3]"\n', "ragged: line 3"),
        ('v\n"[1.5, 2]"\n"[1.5, 2', "line 3"),
        (pd.Series([np.arange(2000.0)] * 2).to_csv(), "'...' in place of"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_names_the_line_and_the_cause(cli, table, text, message):
    assert message in cli.error("score", table(text), "--kernel", "cosine")


class TestBeyondTheFirstRows:
    """Long files mix Arrow's parser with the row-by-row one."""

    x = np.random.default_rng(1).normal(size=(4000, 4)).round(3)

    @pytest.fixture(autouse=True)
    def short_stretches(self, monkeypatch):
        monkeypatch.setattr("diversa.data.formats._delimited._STRETCH", 3000)

    def lines(self, **options):
        return pd.DataFrame(self.x).assign(note=None).to_csv(**options).splitlines(keepends=True)

    @pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"index": False}])
    def test_oddities_are_passed_over(self, cli, oracle, table, options):
        lines = self.lines(**options)
        lines[1500] += "\n"
        lines[2000] += lines[0]
        lines[2500] = lines[2500].rstrip() + '"two\nlines"\n'
        assert cli.score(table("".join(lines))) == (4000, pytest.approx(oracle(self.x)))

    @pytest.mark.parametrize(
        "line", ["7,1,2,,4,", "7,1,2,x,4,", "7,1,2", "7,1,inf,3,4,", "7,0,0,0,0,", "7,1,2,3,4,5"]
    )
    def test_a_fault_is_named_by_its_line(self, cli, table, line):
        lines = self.lines()
        lines[3000] = line + "\n"
        assert "line 3001" in cli.error("score", table("".join(lines)))
