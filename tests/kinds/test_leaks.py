import json
import re

import numpy as np
import pandas as pd
import pytest

import diversa as dv

ITEM = (
    "A ferry carries 48 cars on each of its morning crossings, and half as many after noon. How "
    "many cars reach the island on a day with 3 crossings of each sort?"
)
OTHER = "Name the longest river that rises in the Alps, and the sea into which it flows."
BEFORE = "The harbour office opens at dawn. Its clerk sets the children a riddle each week. "
AFTER = " Nobody has ever needed more than a minute for it."


def found(rows, items=(OTHER, ITEM), **options):
    return dv.duplicates(rows, against=list(items), **options)


def passages(rows, result):
    return [row[start:end] for row, (start, end) in zip(rows, result.spans, strict=True)]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def chat(*turns):
    return {"messages": [{"role": role, "content": said} for role, said in turns]}


@pytest.mark.parametrize(
    "leak",
    [
        ITEM,
        ITEM.upper().replace(" ", " \n "),
        ITEM.replace("48", "1,250.5").replace("3", "seven"),
        ITEM.replace("48", "$48$"),
        ITEM.replace("morning", "early"),
        ITEM.replace("ferry", "\ufb00erry").replace("island", "\uff49sland"),
    ],
)
@pytest.mark.parametrize("before", [BEFORE, "", "Stra\xdfe \u2026 e\u0301te\u0301 10\u2076: "])
def test_an_item_inside_a_row_is_found_with_its_span(leak, before):
    rows = [BEFORE + AFTER, before + leak + AFTER]
    result = found(rows)
    assert (result.match.tolist(), result.leaks.tolist()) == ([-1, 1], [[1, 1]])
    assert (result.spans[0].tolist(), passages(rows, result)[1]) == ([-1, -1], leak)


def test_a_script_without_spaces_is_searched_too():
    item = "小明每天早上从家里走到学校需要二十分钟请问他一个星期一共要花多少时间"
    rows = [f"这是今天的练习{item}请写出过程", "这是今天的练习请写出过程"]
    assert passages(rows, found(rows, [item])) == [item, ""]


@pytest.mark.parametrize(
    "text",
    [
        ITEM.partition(" How")[0],
        ITEM.replace("How many cars reach the island", "How much fuel is burnt"),
        ITEM.replace("reach", "leave"),
        (AFTER + " ").join(ITEM.split(", ")),
        " ".join(reversed(ITEM.split())),
    ],
)
def test_a_part_of_an_item_or_another_question_is_no_leak(text):
    assert found([BEFORE + text + AFTER]).redundant == 0


@pytest.mark.parametrize(
    ("item", "leaks", "chances"),
    [
        ("Yes", ["yes."], ["Yes. It is so."]),
        ("What is 2+2?", ["what is 2 + 2"], ["Tell me. What is 2+2? Or 3?", "What is 2*2?"]),
        (
            "How do I activate my new card?",
            ["It came today. How do I activate my new card? I need it."],
            ["How do I activate my new card reader?", "Do tell how do I activate my new card?"],
        ),
    ],
)
def test_a_short_item_does_not_match_by_chance(item, leaks, chances):
    assert found(leaks + chances, [item]).leaks[:, 0].tolist() == list(range(len(leaks)))


def test_a_short_item_leaks_as_a_whole_prompt_and_not_as_an_answer(tmp_path):
    item = "Who wrote Hamlet?"
    chats = [chat(("user", item), ("assistant", "Kyd")), chat(("user", "Ask"), ("assistant", item))]
    result = found(dv.read(jsonl(tmp_path / "a.jsonl", chats)), [item])
    assert result.spans.tolist() == [[0, len(item)], [-1, -1]]


def test_where_only_numbers_tell_the_items_apart_they_must_be_the_same():
    form = "Ship {} crates of fish to the northern pier before the tide turns at {} tonight."
    items = [form.format(a, b) for a in range(10, 16) for b in range(1, 7)]
    rows = [BEFORE + form.format(*numbers) + AFTER for numbers in [(12, 3), (12, 9), (77, 8)]]
    assert found(rows, items).leaks.tolist() == [[0, 14]]


def test_a_passage_that_items_share_is_no_evidence():
    questions = ["Say who carries the cars.", "Say when the last boat sails.", "Say who asks."]
    rows = [f"Task: {BEFORE * 3}{question}{AFTER}" for question in questions]
    result = found(rows, [BEFORE * 3 + question for question in questions[:2]])
    assert result.leaks.tolist() == [[0, 0], [1, 1]]


@pytest.mark.usefixtures("in_parts")
def test_every_item_in_a_row_is_listed_however_often_it_leaks():
    rows = [f"{i} {BEFORE}{ITEM}" for i in range(40)] + [f"{OTHER} {ITEM}", AFTER]
    result = found(rows, [OTHER, ITEM, AFTER[::-1], ITEM.lower()])
    assert np.bincount(result.leaks[:, 1]).tolist() == [1, 41, 0, 41]
    assert result.keep.tolist() == [41]


def test_any_turn_is_searched_and_a_system_prompt_stands_after_the_text(cli, tmp_path):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Go on")]
    chats = [chat(*turns[:i], (turns[i][0], BEFORE + ITEM), *turns[i + 1 :]) for i in range(4)]
    data = dv.read(path := jsonl(tmp_path / "a.jsonl", [*chats, chat(*turns)]))
    assert passages(data.samples, found(data)) == ["", ITEM, ITEM, ITEM, ""]
    test = jsonl(tmp_path / "test.jsonl", [{"question": ITEM}])
    cli.run("dedup", path, "--against", test, "--pairs", tmp_path / "pairs.csv")
    assert pd.read_csv(tmp_path / "pairs.csv").passage.tolist() == [ITEM] * 4


def test_the_case_of_leaky_chats(cli, cases):
    options = cases / "leaky-chats.jsonl", "--against", cases / "benchmark.jsonl"
    result = cli.json("dedup", *options)
    assert (result["keep"], result["leaked"]) == ([2], [{"row": 0, "times": 2}])
    assert re.search(
        r"1 of the 1 row of .*\n0 +2 +A baker", cli.run("dedup", *options).stdout, re.S
    )


def test_the_items_of_a_table_are_its_questions_or_the_column_that_is_named(cli, tmp_path):
    rows = jsonl(tmp_path / "rows.jsonl", [chat(("user", BEFORE + x)) for x in (ITEM, OTHER, "")])
    test = jsonl(tmp_path / "test.jsonl", [{"question": ITEM, "answer": OTHER}])
    assert cli.json("dedup", rows, "--against", test)["keep"] == [1, 2]
    assert dv.duplicates(dv.read(rows), against=dv.read(test)).keep.tolist() == [1, 2]
    named = "--against-column", "answer", "--column", "messages", "--role", "user"
    assert cli.json("dedup", rows, "--against", test, *named)["keep"] == [0, 2]
    unclear = jsonl(tmp_path / "unclear.jsonl", [{"premise": ITEM, "hypothesis": OTHER}])
    assert "--against-column" in cli.error("dedup", rows, "--against", unclear)


def test_a_test_prompt_leaks_with_any_answer_but_a_corpus_takes_a_new_answer(tmp_path):
    for layout in (
        lambda question, answer: chat(("user", question), ("assistant", answer)),
        lambda question, answer: {"question": question, "answer": answer},
    ):
        old = [layout(ITEM, "It is 216 cars in all.")]
        rows = dv.read(jsonl(tmp_path / "a.jsonl", [*old, layout(ITEM, "I really cannot say.")]))
        other = dv.read(jsonl(tmp_path / "b.jsonl", old))
        assert dv.duplicates(rows, against=other).keep.tolist() == []
        assert dv.duplicates(rows, against=other, within=True).keep.tolist() == [1]


def test_gsm8k_in_chats_is_found_and_its_training_set_is_clean(shared, tmp_path, rng):
    test, train = (pd.read_json(shared / f"gsm8k/{x}.jsonl", lines=True) for x in ("test", "train"))
    changed = [re.sub(r"\d+", lambda _: str(rng.integers(500)), x) for x in test.question[300:600]]
    hosts = zip(train.question, [*test.question[:300], *changed], strict=False)
    asked = [f"{host}\n\n{leak}" for host, leak in hosts] + train.question[600:3600].tolist()
    chats = [chat(("user", x), ("assistant", y)) for x, y in zip(asked, train.answer, strict=False)]
    data = dv.read(jsonl(tmp_path / "chats.jsonl", chats))
    match = dv.duplicates(data, against=dv.read(shared / "gsm8k/test.jsonl")).match
    assert match[:300].tolist() == list(range(300))
    assert np.mean(match[300:600] == np.arange(300, 600)) > 0.95
    assert np.mean(match[600:] >= 0) < 0.002


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return dv.read(path)


TURNS = [{"role": "user", "content": "Name a fruit."}, {"role": "assistant", "content": "A pear."}]
BESIDE_THE_TURNS = {
    "system": lambda text: {"system": text, "messages": TURNS},
    "reasoning": lambda text: {"messages": [TURNS[0], TURNS[1] | {"reasoning_content": text}]},
    "history": lambda text: {"instruction": "Go on.", "output": "No.", "history": [[text, "Yes"]]},
    "columns": lambda text: {"system_prompt": text, "question": "Why so?", "response": "Just so."},
}


@pytest.mark.parametrize("layout", BESIDE_THE_TURNS.values(), ids=BESIDE_THE_TURNS)
def test_what_stands_beside_the_turns_is_searched_and_tells_rows_apart(layout, tmp_path):
    item = "A baker makes 48 rolls and sells half of them before noon. How many are left?"
    rows = written(tmp_path / "a.jsonl", map(layout, ["Be kind to all."] * 4 + [f"See: {item}"]))
    assert dv.duplicates(rows, against=[item]).leaks.tolist() == [[4, 0]]
    assert dv.duplicates(rows).keep.tolist() == [0, 4]


def test_a_stock_question_leaks_only_with_its_choices(tmp_path):
    stem, choices = "Which of the following statements is true?", ["DNA is a lipid", "Cells divide"]
    long = "A train leaves the station at noon and goes north at a steady speed. When does it stop?"
    items = [{"question": question, "choices": choices, "answer": 1} for question in (stem, long)]
    rows = [f"{stem}\nA. Rome is in Italy", f"{stem}\nA. {choices[0]}\nB. {choices[1]}", long]
    found = dv.duplicates(rows, against=written(tmp_path / "a.jsonl", items))
    assert found.leaks.tolist() == [[1, 0], [2, 1]]


def test_another_formula_is_no_leak():
    ask = "Solve the following equation for x and give your answer as a fraction: "
    rows = [ask + formula for formula in ("7x^2 - 1 = 48", "2/x = 9/4", "4x + 1 = 9")]
    assert dv.duplicates(rows, against=[ask + "3x + 5 = 12"]).keep.tolist() == [0, 1]


@pytest.mark.parametrize("margin", ["#", "//", " *", ">>"])
def test_an_item_full_of_numbers_is_found_in_a_wrapped_comment(margin):
    first, second = "Mia will be 16 years old in 12 years. How old will", "she be 4 years from now?"
    row = f"x = 1\n{margin} {first}\n{margin} {second}\ny = 2"
    assert dv.duplicates([row], against=[f"{first} {second}"]).similarity.tolist() == [1]


def test_a_short_item_that_other_items_hold_leaks_only_as_a_whole_row():
    item = "My card is about to expire."
    rows, other = [item, f"{item} Do I pay for a new one?"], f"{item} Where is the nearest branch?"
    assert dv.duplicates(rows, against=[item]).keep.tolist() == []
    assert dv.duplicates(rows, against=[item, other]).keep.tolist() == [1]


@pytest.mark.parametrize(
    "choices",
    [
        {"A": 10, "B": 11, "C": 12, "D": 13},
        {"choices": [10, 11]},
        {"options": ["10", "11"]},
        {"choices": {"text": ["10", "11"], "label": ["A", "B"]}},
    ],
)
def test_choices_are_read_as_benchmarks_write_them(choices, tmp_path):
    stem = "What is the sum of the first three primes?"
    questions = stem, "How many sides has a decagon got?"
    items = written(
        tmp_path / "a.jsonl", [{"question": q, "answer": "A"} | choices for q in questions]
    )
    found = dv.duplicates([f"Quiz. {stem} A. 10 B. 11 C. 12 D. 13", "Hello to you"], against=items)
    assert found.leaks.tolist() == [[0, 0]]
