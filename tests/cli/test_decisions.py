"""compare, select, and the gates."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import diversa as dv


@pytest.fixture
def sets(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("wide.npy", rng.normal(size=(120, 6)))
    np.save("real.npy", rng.normal(size=(100, 6)))
    np.save("narrow.npy", rng.normal(size=(200, 6)) + 2)


@pytest.fixture
def table(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [" ".join(rng.choice([f"w{i}" for i in range(30)], 5)) for _ in range(40)]
    texts[3], texts[7] = '=1+1 is "two",\nthey say', "<script>$x$"
    frame = pd.DataFrame({"id": range(100, 140), "text": texts, "topic": list("abcd") * 10})
    return frame.assign(stars=rng.integers(1, 6, 40), used=np.arange(40) < 3)


def test_compare_ends_in_the_librarys_verdict(cli, sets):
    expected = dv.compare(
        {name: np.load(name) for name in ("wide.npy", "narrow.npy")}, reference=np.load("real.npy")
    )
    command = ("compare", "wide.npy", "narrow.npy", "--reference", "real.npy")
    assert cli.json(*command) == expected.to_dict()
    assert cli.run(*command).stdout.splitlines()[-1] == str(expected)
    assert expected.verdict == "more diverse"


@pytest.mark.parametrize(
    ("inputs", "status"),
    [("narrow wide", 1), ("wide narrow", 0), ("wide real", 0), ("narrow narrow real", 1)],
)
def test_the_comparisons_gate_fails_only_if_the_first_is_clearly_less(cli, sets, inputs, status):
    result = cli.run("compare", *(f"{name}.npy" for name in inputs.split()), "--fail-if-less")
    assert (result.exit_code, "failed: narrow.npy is less" in result.stderr) == (
        status,
        status == 1,
    )


def test_the_scores_gate_is_judged_on_the_interval(cli, sets):
    command = ("score", "narrow.npy", "--sample-size", 50)
    (found,) = cli.json(*command)["scores"]
    assert found["low"] < found["vendi"] < found["high"]
    limits = (found["low"] - 0.01, found["high"] - 1e-6, found["high"] + 1e-6)
    results = [cli.run(*command, "--fail-under", limit) for limit in limits]
    assert [result.exit_code for result in results] == [0, 0, 1]
    assert "not clearly under" in results[1].stderr
    assert "needs --sample-size" in cli.error("score", "narrow.npy", "--fail-under", 2)
    assert "has only 200" in cli.error("score", "narrow.npy", "--sample-size", 201)


def test_groups_can_be_scored_at_a_common_size(cli, table):
    table[["text", "topic"]][:37].to_csv("t.csv", index=False)
    (found,) = cli.json("score", "t.csv", "--by", "topic", "--sample-size", "smallest")["by"]
    assert (found["sample_size"], found["within"]) == (9, None)
    assert found["groups"][1]["vendi"] == pytest.approx(dv.vendi(table.text[1:37:4]))


def test_compare_matches_columns_by_name_and_names_a_bad_row(cli, sets):
    frame = pd.DataFrame(np.load("narrow.npy") * np.arange(1, 7), columns=list("pqrstu"))
    frame.to_csv("a.csv", index=False)
    frame[list("utsrqp")].to_csv("b.csv", index=False)
    found = cli.json("compare", "a.csv", "b.csv", "--reference", "a.csv")
    assert found["datasets"][1]["reference"]["frechet_distance"] == pytest.approx(0, abs=1e-9)
    frame.iloc[4] = 0
    frame.to_csv("b.csv", index=False)
    assert "b.csv: line 6 is all zeros" in cli.error(
        "compare", "a.csv", "b.csv", "--kind", "numbers"
    )
    assert "two or more" in cli.error("compare", "a.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_select_writes_the_librarys_picks_with_all_their_columns(cli, table, suffix):
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {}
    form = suffix.removesuffix("l")
    getattr(table, f"to_{form}")(f"t.{suffix}", index=False, **options)
    command = ("select", f"t.{suffix}", "-k", 9, "-o", f"picks.{suffix}", "--quality", "stars")
    found = cli.json(*command, "--by", "topic", "--quota", 3, "--chosen", "used")
    expected = dv.select(
        table.text, 9, quality=table.stars, groups=table.topic, quota=3, chosen=table.used
    ).indices
    assert found["indices"] == expected.tolist()
    written = getattr(pd, f"read_{form}")(f"picks.{suffix}", **options)
    pd.testing.assert_frame_equal(written, table.iloc[expected].reset_index(drop=True))


def test_select_goes_on_from_a_file_of_earlier_picks(cli, table):
    table.to_csv("t.csv", index=False)
    command = ("select", "t.csv", "--quality", "stars", "--by", "topic", "--quota", 3)
    whole = cli.json(*command, "-k", 12)["indices"]
    cli.json(*command, "-k", 7, "-o", "first.csv")
    assert cli.json(*command, "-k", 5, "--chosen", "first.csv")["indices"] == whole[7:]


def test_chosen_items_need_not_be_in_the_input(cli, sets):
    both = np.concatenate([np.load("wide.npy"), np.load("real.npy")])
    expected = dv.select(both, 5, chosen=range(120, 220)).indices.tolist()
    assert cli.json("select", "wide.npy", "-k", 5, "--chosen", "real.npy")["indices"] == expected


def test_without_quality_select_warns_of_junk_and_shows_it(cli, tmp_path):
    lines = [f"where is my {word} please" for word in ("card", "pin", "cash", "money")] * 3
    (tmp_path / "t.txt").write_text("\n".join(["", *lines, "zzz \x1b[31m[bold]qq"]))
    result = cli.run("select", tmp_path / "t.txt", "-k", 3)
    assert "favours outliers and junk" in result.stderr
    rarest = result.stdout.partition("rarest picks")[2].splitlines()[2]
    assert rarest.split() == ["line", "14", "zzz", "\\x1b[31m[bold]qq"]
    assert cli.json("select", tmp_path / "t.txt", "-k", 2)["indices"] == [1, 13]


def test_a_formula_stays_text_in_a_workbook(cli, table):
    book = openpyxl.Workbook()
    for row in [["text", "note"], *([text, "=1+1"] for text in table.text[4:])]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).data_type = "s"
    book.save("t.xlsx")
    cli.json("select", "t.xlsx", "-k", 2, "-o", "picks.xlsx")
    cell = openpyxl.load_workbook("picks.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_select_copies_images_and_molecules(cli, tmp_path, rng):
    (tmp_path / "in").mkdir()
    for i in range(6):
        Image.fromarray(rng.integers(0, 256, (8, 8), "uint8")).save(tmp_path / f"in/{i}.png")
    picks = cli.json("select", tmp_path / "in", "-k", 2, "-o", tmp_path / "out")["indices"]
    assert sorted(int(path.stem) for path in (tmp_path / "out").iterdir()) == sorted(picks)
    (tmp_path / "m.smi").write_text("CCO a\nnot_one b\nCCO c\nc1ccccc1 d\n")
    cli.json("select", tmp_path / "m.smi", "-k", 2, "--skip-bad", "-o", tmp_path / "p.smi")
    assert (tmp_path / "p.smi").read_text() == "CCO a\nc1ccccc1 d\n"


def test_select_never_overwrites_what_it_reads(cli, sets, tmp_path):
    (tmp_path / "link.npy").symlink_to("wide.npy")
    for output in ("wide.npy", "link.npy", "real.npy"):
        error = cli.error("select", "wide.npy", "-k", 2, "--chosen", "real.npy", "-o", output)
        assert "is one of the inputs" in error
    assert (len(np.load("wide.npy")), len(np.load("real.npy"))) == (120, 100)
    assert "-k is 121, but only 120" in cli.error("select", "wide.npy", "-k", 121)


def test_a_chosen_item_with_twins_counts_for_its_own_group(cli, tmp_path):
    (tmp_path / "t.csv").write_text("text,g\nred fox,u\nred fox,v\nblue whale,u\ngreen frog,v\n")
    (tmp_path / "kept.csv").write_text("text,g\nred fox,v\n")
    (tmp_path / "flags.txt").write_text("0\n1\n0\n0\n")
    command = ("select", tmp_path / "t.csv", "-k", 1, "--by", "g", "--quota", 1, "--chosen")
    for name in ("kept.csv", "flags.txt"):
        assert cli.json(*command, tmp_path / name)["indices"] == [2]


def test_a_group_of_one_is_no_common_size(cli, tmp_path):
    (tmp_path / "t.csv").write_text("text,g\n" + "red fox,u\n" * 9 + "blue whale,stray\n")
    error = cli.error("score", tmp_path / "t.csv", "--by", "g", "--sample-size", "smallest")
    assert "'stray' has one sample" in error


def test_short_texts_are_not_passed_over_for_a_column_of_numbers(cli, tmp_path):
    rows = (
        f"{a} {b},{7 * len(a) % 5 + len(b)}"
        for a in ("open", "close", "top")
        for b in ("card", "pin", "account", "up")
    )
    (tmp_path / "t.csv").write_text("\n".join(["text,votes", *rows]))
    assert "Say which to score" in cli.error("select", tmp_path / "t.csv", "-k", 2)


@pytest.mark.parametrize("objective", ["coverage", "farthest"])
def test_select_takes_an_objective_and_a_tradeoff(cli, tmp_path, rng, objective):
    x, scores = rng.normal(size=(50, 6)), rng.normal(size=50)
    np.save(path := tmp_path / "x.npy", x)
    np.save(tmp_path / "scores.npy", scores)
    command = "select", path, "-k", 7, "--objective", objective
    assert cli.json(*command)["indices"] == dv.select(x, 7, objective=objective).indices.tolist()
    assert ("junk" in cli.run(*command).stderr) == (objective != "coverage")
    top = cli.json(*command, "--quality", tmp_path / "scores.npy", "--tradeoff", 0)
    assert top["indices"] == np.argsort(-scores)[:7].tolist()
    assert "--quality" in cli.error(*command, "--tradeoff", 0.5)


def test_compare_pairs_generators_by_prompt(cli, tmp_path):
    prompts = [f"p{i}" for i in range(8) for _ in range(4)]
    varied = [f"w{i}" for i in range(32)]
    dull = ["same"] * 4 + [f"w{i // 2}" for i in range(4, 32)]
    for name, outputs in (("dull", dull), ("varied", varied)):
        pd.DataFrame({"prompt": prompts, "output": outputs}).to_csv(tmp_path / name, index=False)
    command = "compare", tmp_path / "dull", tmp_path / "varied", "--by", "prompt"
    result = cli.json(*command, "--report", tmp_path / "page.html")
    expected = dv.compare({"dull": dull, "varied": varied}, groups=prompts).to_dict()
    assert (result["groups"], result["contrasts"]) == (expected["groups"], expected["contrasts"])
    assert (result["verdict"], result["groups"][0]["label"]) == ("less diverse", "p0")
    assert "Group by group" in (tmp_path / "page.html").read_text("utf-8")
    printed = cli.run("score", tmp_path / "dull", "--condition", "prompt").stdout
    assert printed.index("within identical conditions") < printed.index("conditional")


def test_one_dataset_is_compared_with_its_reference_and_copying_is_named(cli, tmp_path, rng):
    np.save(tmp_path / "real.npy", x := rng.normal(size=(200, 8)))
    np.save(tmp_path / "copies.npy", x[:100] + 1e-3)
    np.save(tmp_path / "narrow.npy", 5 + x)
    reference = "--reference", tmp_path / "real.npy"
    assert "copies the reference" in cli.run("compare", tmp_path / "copies.npy", *reference).stdout
    assert cli.run("compare", tmp_path / "narrow.npy", *reference, "--fail-if-less").exit_code == 1


@pytest.mark.parametrize("has_own_vectors", [True, False])
def test_select_goes_on_from_earlier_picks_of_embedded_rows(cli, sets, rng, has_own_vectors):
    pd.DataFrame({"text": [f"question number {i}" for i in range(40)]}).to_csv("t.csv", index=False)
    dv.read("t.csv").embed(lambda texts: rng.normal(size=(len(texts), 20)), path="t.npz")
    command = ("select", "t.csv", "--embeddings", "t.npz")
    whole = cli.json(*command, "-k", 8)["indices"]
    cli.json(*command, "-k", 5, "-o", "first.csv")
    if not has_own_vectors:
        Path("first.embeddings.npz").unlink()
    assert cli.json(*command, "-k", 3, "--chosen", "first.csv")["indices"] == whole[5:]
