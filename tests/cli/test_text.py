import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import diversa as dv

TEXTS = [
    "Where is my card?",
    '"Total", she said; then left',
    "# not a comment at all",
    "Total",
    "None",
    "42",
    "你好世界 🙂",
    "Where is my new card, please?",
    "I lost the card\\ again | twice",
]
EXPECTED = (len(TEXTS), pytest.approx(dv.vendi(TEXTS)))
FRAME = pd.DataFrame({"id": range(9), "text": TEXTS, "label": list("aabbaabba")})


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (path := tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_is_a_text_and_empty_ones_are_counted(cli, file, encoding):
    content = ("\r\n".join([TEXTS[0], "", " ", *TEXTS[1:]]) + "\r\n").encode(encoding)
    assert (
        cli.score(file("a.txt.gz", gzip.compress(content)))
        == cli.score("-", stdin=content)
        == EXPECTED
    )
    result = cli.json("score", path := file("a.txt", content))
    assert (result["kernel"], result["kind"], result["skipped"]["empty"]) == ("words", "text", 2)
    assert "skipped 2 empty rows" in cli.run("score", path).stderr


@pytest.mark.parametrize(
    "lines",
    [["cat", "dog"], ["item 1", "item 2"], ["Hello, Ann", "Hello, Bo"], ["😀", "🎉"], ["alone"]],
)
def test_short_lines_are_texts_and_none_is_a_header(cli, file, lines):
    assert cli.score(file("a.txt", "\n".join(lines))) == (
        len(lines),
        pytest.approx(dv.vendi(lines)),
    )


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", FRAME.to_csv),
        ("a.csv", FRAME["text"].to_csv),
        ("a.csv", pd.Series(TEXTS).to_csv),
        ("a.csv", lambda p: FRAME[["text"]].to_csv(p, index=False)),
        ("a.csv", lambda p: FRAME.to_csv(p, sep=";", index=False)),
        ("a.csv", lambda p: FRAME.to_csv(p, header=False, index=False)),
        ("a.csv", lambda p: p.write_text("Export,,\n,,\n" + FRAME.to_csv(index=False), "utf-8")),
        ("a.tsv", lambda p: FRAME.to_csv(p, sep="\t")),
        ("a.tsv", lambda p: FRAME.to_csv(p, sep="\t", quoting=csv.QUOTE_NONE, index=False)),
        ("a.jsonl", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.json", FRAME.to_json),
        ("a.json", lambda p: p.write_text(json.dumps(TEXTS))),
        ("a.parquet", FRAME.to_parquet),
        ("a.xlsx", FRAME.to_excel),
    ],
)
def test_the_column_of_text_is_found_in_any_table(cli, tmp_path, name, save):
    save(path := tmp_path / name)
    assert cli.score(path) == EXPECTED


def test_banking77(cli, shared):
    score = cli.score(shared / "banking77/test.csv", "--kernel", "ngram")
    assert score == (3080, pytest.approx(530.67831096))


@pytest.mark.parametrize("extra", [{"price": np.linspace(1, 2, 9)}, {"answer": TEXTS[::-1]}])
def test_an_unclear_choice_is_asked_for(cli, tmp_path, extra):
    FRAME.assign(**extra).to_csv(path := tmp_path / "a.csv", index=False)
    assert "--column" in cli.error("score", path)
    assert cli.score(path, "--column", "text") == EXPECTED


def test_vectors_beside_text_are_the_data_unless_the_text_is_named(cli, tmp_path, rng, oracle):
    x = rng.normal(size=(9, 4))
    FRAME.assign(embedding=list(x)).to_parquet(path := tmp_path / "a.parquet")
    assert cli.score(path) == (9, pytest.approx(oracle(x)))
    assert cli.score(path, "--column", "text") == cli.score(path, "--kernel", "words") == EXPECTED


ANSWERS = [f"{text} indeed" for text in TEXTS[::-1]]
LAYOUTS = {
    "messages": lambda q, a: {
        "messages": [
            {"role": "system", "content": "Be kind to all."},
            {"role": "user", "content": [{"type": "text", "text": q}, {"type": "image"}]},
            {"role": "assistant", "content": a},
        ],
        "score": 0.5,
    },
    "sharegpt": lambda q, a: {
        "conversations": [
            {"from": who, "value": text}
            for who, text in (("system", "Be kind to all."), ("human", q), ("gpt", a))
        ]
    },
    "alpaca": lambda q, a: {
        "system": "Be kind to all.",
        "instruction": q,
        "input": "",
        "output": a,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chat_records(cli, file, layout):
    path = file("a.jsonl", "\n".join(map(json.dumps, map(LAYOUTS[layout], TEXTS, ANSWERS))))
    both = [f"{q}\n{a}" for q, a in zip(TEXTS, ANSWERS, strict=True)]
    assert cli.score(path) == (9, pytest.approx(dv.vendi(both)))
    assert cli.score(path, "--role", "user") == EXPECTED
    assert cli.score(path, "--role", "system") == (9, pytest.approx(1))
    (row,) = cli.json("score", path, "--role", "assistant", "--condition", "user")["scores"]
    assert row["conditional"]["vendi"] == pytest.approx(dv.conditional_vendi(ANSWERS, TEXTS))
    assert row["information"]["vendi"] == pytest.approx(dv.information_vendi(ANSWERS, TEXTS))


def test_conversations_of_one_turn(cli, file):
    records = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS]
    path = file("a.jsonl", "\n".join(map(json.dumps, records)))
    assert cli.score(path) == EXPECTED
    assert "all its rows are empty" in cli.error("score", path, "--role", "assistant")


def test_values_beside_the_texts_skip_the_same_rows(cli, tmp_path, file):
    frame = FRAME.assign(stars=np.linspace(1, 5, 9), count=np.arange(9) % 3 + 1)
    frame.loc[2, "text"] = ""
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    kept = frame.drop(2)
    options = "--weights", "count", "--by", "label"
    result = cli.json("score", path, "--quality", "stars", *options)
    expected = dv.quality_vendi(kept["text"], kept["stars"], weights=kept["count"])
    assert result["scores"][0]["quality"]["vendi"] == pytest.approx(expected)
    assert result["by"] == [
        dv.by_group(kept["text"], kept["label"], weights=kept["count"]).to_dict()
    ]
    stars = file("q.txt", "\n".join(map(str, frame["stars"])))
    assert (
        cli.json("score", path, "--column", "text", "--quality", stars, *options)["scores"]
        == result["scores"]
    )
    assert "quality-weighted" in cli.run("score", path, "--quality", "stars", *options).stdout


def test_values_beside_numbers(cli, tmp_path, file, rng):
    x, t, stars = rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), rng.random(9)
    np.save(vectors := tmp_path / "t.npy", t)
    pd.DataFrame(x, columns=list("abc")).assign(stars=stars, prompt=TEXTS).to_csv(
        path := tmp_path / "a.csv"
    )
    (row,) = cli.json(
        "score", path, "--quality", "stars", "--condition", "prompt", "--kind", "numbers"
    )["scores"]
    assert row["quality"]["vendi"] == pytest.approx(dv.quality_vendi(x, stars))
    assert row["conditional"]["vendi"] == pytest.approx(dv.conditional_vendi(x, TEXTS))
    np.savez(archive := tmp_path / "a.npz", x=x, t=t)
    np.save(plain := tmp_path / "x.npy", x)
    for arguments, conditions in (
        ((plain, "--condition", vectors), t),
        ((archive, "--condition", "t"), t),
        ((plain, "--condition", file("p.txt", "\n".join(TEXTS))), TEXTS),
    ):
        (row,) = cli.json("score", *arguments)["scores"]
        assert row["conditional"]["vendi"] == pytest.approx(dv.conditional_vendi(x, conditions))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", 'text,label\nfine day,a\n"open quote,b\nmore,c\n', [], "line 3 has a quote"),
        ("a.csv", "text,label\nfine day,a\nwell, well,b\n", [], "line 3 has 3 cells"),
        (
            "a.csv",
            "text,q\nfine day,1\nbad day,-1\n",
            ["--quality", "q"],
            "line 3: its --quality is negative",
        ),
        ("a.txt", "fine day\n", ["--by", "label"], "no file, nor a column"),
        ("a.txt", "fine day\n", ["--kernel", "rbf"], "Add --embed"),
        ("a.txt", "fine day\n", ["--role", "user"], "chat records"),
        ("a.csv", "a,b\n1,2\n3,4\n", ["--kernel", "ngram"], "does not compare measurements"),
        ("a.jsonl", '{"messages": [{"role": "x"}]}\n' * 2, [], "line 1 has a turn by 'x'"),
    ],
)
def test_bad_input_is_named(cli, file, name, content, options, message):
    assert message in cli.error("score", file(name, content), *options)


CODE = [f'def f{i}():\n\tx = {i};\n\treturn "a | b"' for i in range(6)]
LINES = [f"int a{i} = {i}; a{i}++;" for i in range(6)]
VARIED = [f"sentence number {word}" for word in ("one", "two", "three", "four", "five", "six")]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", pd.DataFrame({"id": range(6), "code": CODE}).to_csv(sep="\t", index=False), CODE),
        ("a.csv", "\n".join(LINES), LINES),
        ("a.csv", "\n".join(["code", *LINES]), LINES),
        (
            "a.csv",
            "headline\n" + "Big news | Acme\nOld news | Acme",
            ["Big news | Acme", "Old news | Acme"],
        ),
        ("a.csv", "word\napple\nname\nfig", ["apple", "name", "fig"]),
        ("a.csv", "今天天气很好\n我的卡在哪里", ["今天天气很好", "我的卡在哪里"]),
        ("a.csv", "No.,text\n1,good day\n2,bad day\n3,fine", ["good day", "bad day", "fine"]),
        (
            "a.csv",
            "text,source\n" + "good day,some big shop\nbad day,some big shop\n" * 2,
            ["good day", "bad day"] * 2,
        ),
        (
            "a.txt",
            "a poster, text, sepia\na cat, text, blue",
            ["a poster, text, sepia", "a cat, text, blue"],
        ),
        ("a.txt", "Ann: hi\tBo: yes\nAnn: hi\tBo: no", ["Ann: hi\tBo: yes", "Ann: hi\tBo: no"]),
        ("a.txt", "1 + 2 = 3\n4 + 5 = 9", ["1 + 2 = 3", "4 + 5 = 9"]),
        ("piped", "\n".join(["text", *VARIED]), VARIED),
        ("a.json", json.dumps({"text": VARIED}), VARIED),
        (
            "a.jsonl",
            "\n".join(json.dumps({"data": [t, "yes"]}) for t in VARIED),
            [f"{t} yes" for t in VARIED],
        ),
    ],
)
def test_texts_that_look_like_something_else(cli, file, name, content, texts):
    assert cli.score(file(name, content)) == (len(texts), pytest.approx(dv.vendi(texts)))


def test_a_sheet_keeps_texts_that_look_like_comments_or_a_header(cli, tmp_path):
    texts = ["the first of several long texts", "# Title", "Total", *VARIED]
    pd.Series(texts).to_excel(path := tmp_path / "a.xlsx", header=False, index=False)
    assert cli.score(path) == (9, pytest.approx(dv.vendi(texts)))


def test_conversations_as_numpy_prints_them_and_beside_rewards(cli, tmp_path):
    turns = [
        np.array([{"role": "user", "content": t}, {"role": "system", "content": "x"}])
        for t in TEXTS
    ]
    pd.DataFrame({"messages": turns, "rewards": [[0.5, 0.2]] * 9}).to_csv(
        path := tmp_path / "a.csv"
    )
    assert cli.score(path) == EXPECTED


@pytest.mark.parametrize(
    "columns",
    [
        {"text": VARIED[:2] * 3, "reward": np.linspace(0, 1, 6)},
        {"text": VARIED, **{feeling: [0, 1, 1, 0, 0, 1] for feeling in "abcdefghi"}},
        {"text": VARIED, "span": [[0, 4]] * 6},
        {"prompt": [[{"role": "user", "content": "hi"}]] * 6, "completion": VARIED},
    ],
)
def test_texts_do_not_lose_to_what_stands_beside_them(cli, tmp_path, columns):
    pd.DataFrame(columns).to_json(path := tmp_path / "a.jsonl", orient="records", lines=True)
    assert "Say which to score" in cli.error("score", path)
