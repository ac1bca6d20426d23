import json
import pickle
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.kinds.text import _alignment
from diversa.kinds.text._differences import excerpts, marked_differences

PASSAGE = (
    "The ferry to Orsk leaves the northern pier at dawn, and calls at every island on the way. Its "
    "captain has sailed the sound since she was a girl. Passengers may bring bicycles, dogs and "
    "crates of fish, but must stow them below deck. In winter the crossing takes most of a day, "
    "because ice closes the inner channel. A small galley sells soup, bread and coffee until noon. "
    "Tickets are cheaper when they are bought at the harbour office than they are on board."
)


def dropped(texts, **options):
    return np.flatnonzero(dv.duplicates(texts, **options).match >= 0).tolist()


def words(rng, count):
    return ["".join(word) for word in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (count, 6))]


@pytest.mark.parametrize(
    "name",
    [
        "ruled-tables.jsonl",
        "long-documents.jsonl",
        "shared-passage.jsonl",
        "system-prompts.jsonl",
        "same-opening.jsonl",
        "maths-marks.txt",
        "unknown-tokens.txt",
    ],
)
@pytest.mark.parametrize("threshold", [None, 1])
def test_different_texts_are_kept(cases, name, threshold):
    assert dropped(dv.read(cases / name), threshold=threshold) == []


@pytest.mark.parametrize(
    "pair",
    [
        ("if (!ok) return;", "if (ok) return;"),
        ("if !ok { stop }", "if ok { stop }"),
        ("return -x", "return x"),
        ("10⁶ cells", "106 cells"),
        ("H₂O", "H²O"),
        ("What is n!", "What is n"),
        ("Find f'", "Find f"),
        ("x[1:]", "x[:1]"),
        ("x[:n]", "x[n]"),
        ("?!", "..."),
        ("a - b", "a b"),
        ("p-q", "pq"),
        ("It costs .5", "It costs 5"),
        ('print("x")', "print(x)"),
        ("while i < n", "while i <= n"),
        ("Great film 😀", "Great film 😡"),
        ("What is the capital of Iran?", "What is the capital of Iraq?"),
        ("What is the capital of Iceland?", "What is the capital of Ireland?"),
        ("Draw the structure of ethane for me", "Draw the structure of ethene for me"),
        ("The dog bit the postman today", "The postman bit the dog today"),
        ("How do I activate my card?", "How do I activate my new card?"),
        (
            "今天北京的气温比昨天高很多 出门不用穿外套了",
            "今天北京的气温比昨天低很多 出门不用穿外套了",
        ),
        (PASSAGE, PASSAGE.replace("must stow", "must not stow")),
        (PASSAGE + " Which ticket is cheaper?", PASSAGE + " Which ticket is dearer?"),
        ("Summarise this briefly. " + 9 * PASSAGE, "Translate into Welsh. " + 9 * PASSAGE),
    ],
    ids=lambda pair: pair[1][-30:],
)
def test_a_small_difference_that_carries_meaning_is_kept(pair):
    assert dropped(pair) == dropped(pair[::-1]) == dropped(pair[:1], against=pair[1:]) == []


@pytest.mark.parametrize(
    "ends", [("40 cars.", "60 cars."), ("three cars.", "four cars."), ("a / b", "a * b")]
)
def test_other_numbers_or_marks_make_no_copy_but_still_a_leak(ends):
    pair = [f"{PASSAGE} It carries {end}" for end in ends]
    assert dropped(pair) == dropped(pair[::-1]) == []
    assert [dropped(pair[:1], against=pair[1:], threshold=t) for t in (None, 1)] == [[0], []]


@pytest.mark.parametrize(
    ("pair", "is_respelled"),
    [
        (("Hello, world!", "hello   world"), True),
        (("She said “no”.", "she said 'no'"), True),
        (("STRASSE ｆｕｌｌ", "straße full"), True),  # noqa: RUF001
        (("Take 16 \u2013 3 eggs", "take 16-3 eggs"), True),
        (("f(a, b)", "f(a,b)"), True),
        (("Is it 5?", "is it 5!!"), True),
        (("How do I reset my password?", "How do I reset my pasword?"), False),
        (("I lost my card at the station", "I lost my crad at the station"), False),
        (("Where is my new card?", "Hi, where is my new card? Thanks"), False),
        ((PASSAGE, PASSAGE.replace("soup", "stew")), False),
        ((PASSAGE, PASSAGE.upper().replace("ON BOARD", "ONBOARD").replace("SOUP", "STEW")), False),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_copy_goes_and_at_a_threshold_of_one_only_a_respelling(pair, is_respelled):
    assert dropped(pair) == dropped(pair[::-1]) == [1]
    assert dropped(pair[:1], against=pair[1:]) == [0]
    assert dropped(pair, threshold=1) == [1] * is_respelled


@pytest.mark.parametrize("template", [PASSAGE + " Message: {}", "{} " + PASSAGE])
def test_a_template_changes_nothing_that_is_dropped(shared, template):
    questions = pd.read_csv(shared / "banking77/test.csv").text.str.strip()[:1000].tolist()
    assert dropped([template.format(question) for question in questions]) == dropped(questions)


def test_rows_that_fill_a_template_in_other_ways_are_kept(rng):
    slots = [(a, b) for a in words(rng, 6) for b in words(rng, 6)]
    assert dropped([f"{PASSAGE} Write a {a} {b} now. {PASSAGE}" for a, b in slots]) == []
    sentences = [" ".join(words(rng, 40)) for _ in range(10)]
    assert dropped([f"In {tongue}: {s}" for s in sentences for tongue in ("Welsh", "Dutch")]) == []


def test_many_noisy_copies_of_one_text_are_no_template(rng):
    original, copies = words(rng, 300), []
    for _ in range(200):
        copies.append(list(original))
        copies[-1][rng.integers(20, 280)] = words(rng, 1)[0]
    assert dv.duplicates([" ".join(text) for text in [original, *copies]]).keep.tolist() == [0]


def test_work_on_a_template_grows_with_the_rows_and_not_their_square(monkeypatch):
    calls, similarity = [], _alignment.similarity
    monkeypatch.setattr(_alignment, "similarity", lambda *a: calls.append(1) or similarity(*a))
    assert dropped([f"{PASSAGE} Item {i}" for i in range(1000)]) == []
    assert 1000 <= len(calls) <= 3000


def passages_of(texts):
    """With what all the texts have of each, counted the plain way."""
    split = [["-"] * 4 + text.split() + ["-"] * 4 for text in texts]
    phrases = [[tuple(own[i : i + 5]) for i in range(len(own) - 4)] for own in split]
    rows = Counter(phrase for own in phrases for phrase in set(own))
    times = Counter(word for own in split for word in own)
    return [
        _alignment.Passage(text, np.array([rows[p] for p in own]), [times[w] for w in text.split()])
        for text, own in zip(texts, phrases, strict=True)
    ]


@pytest.mark.usefixtures("in_parts")
def test_the_search_finds_what_a_look_at_every_pair_finds(rng):
    vocabulary, texts = words(rng, 60), []
    for length in rng.choice([4, 9, 40, 120], 70):
        texts.append(list(rng.choice(vocabulary, length)))
    for source in rng.integers(len(texts), size=70):
        copy, place = list(texts[source]), rng.integers(len(texts[source]))
        word = copy[place]
        copy[place] = rng.choice([word[1] + word[0] + word[2:], "other", f"{word} more"])
        texts.append(copy)
    texts = list(dict.fromkeys(" ".join(texts[i]) for i in rng.permutation(len(texts))))
    passages, kept = passages_of(texts), []
    for row, passage in enumerate(passages):
        if all(_alignment.similarity(passage, passages[other], 0) < 0.9 for other in kept):
            kept.append(row)
    assert dv.duplicates(texts).keep.tolist() == kept
    assert 20 < len(texts) - len(kept) < 60


def test_a_preview_counts_what_each_threshold_drops(rng):
    original = words(rng, 100)
    texts = [" ".join(original[:50] + words(rng, n) + original[50 + n :]) for n in (0, 1, 4, 7)]
    for threshold, redundant, _ in dv.duplicates(texts, preview=True).alternatives:
        assert redundant == dv.duplicates(texts, threshold=threshold).redundant
    assert [dv.duplicates(texts, threshold=t).redundant for t in (0.8, 0.95, 1)] == [3, 1, 0]


def test_the_questions_of_one_passage_are_kept_with_no_options(cli, shared, tmp_path):
    result = cli.json("dedup", shared / "instructions.jsonl", "-o", tmp_path / "kept.jsonl")
    assert (result["redundant"], result["columns"]["used"]) == (0, ["prompt", "completion"])
    assert len((tmp_path / "kept.jsonl").read_text().splitlines()) == 600


def test_every_field_must_match_and_other_answers_are_listed(cli, tmp_path):
    answers = ["cup A", "cup B", "Cup a.", "cup A"]
    frame = pd.DataFrame({"answer": answers, "question": [PASSAGE] * 3 + ["Which cup is it?"]})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    for samples in (frame, dv.read(path), dv.read(path, column=["answer", "question"]).samples):
        found = dv.duplicates(samples)
        assert (found.match.tolist(), found.conflicts.tolist()) == ([-1, -1, 0, -1], [[0, 1]])
    printed = cli.run("dedup", path).stdout
    assert "another answer: 1 row" in printed
    assert re.search(r"cup \[A\]\n.*cup \[B\]", re.sub(" +\n", "\n", printed))
    data = dv.read(path)
    assert len(data.take(dv.duplicates(data).keep)) == 3


def chats(tmp_path, *conversations):
    lines = [
        json.dumps({"messages": [{"role": role, "content": said} for role, said in turns]})
        for turns in conversations
    ]
    (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl").write_text("\n".join(lines))
    return path


def test_a_chat_is_its_turns_and_its_pictures(tmp_path):
    def asking(url):
        picture = {"type": "image_url", "image_url": {"url": url}}
        return [
            ("user", [{"type": "text", "text": "What is this?"}, picture]),
            ("assistant", "A cat"),
        ]

    assert dropped(dv.read(chats(tmp_path, asking("a.png"), asking("b.png"), asking("a.png")))) == [
        2
    ]
    path = chats(tmp_path, *([("user", PASSAGE), ("assistant", said)] for said in ("Yes", "No")))
    assert (dropped(dv.read(path)), dropped(dv.read(path, role="user"))) == ([], [1])


def test_saved_embeddings_of_chats_keep_the_system_prompt_as_a_field(cases, tmp_path):
    path, saved = cases / "system-prompts.jsonl", tmp_path / "e.npz"
    dv.read(path).embed(lambda texts: np.ones((len(texts), 4)), path=saved)
    assert dropped(dv.read(path, embeddings=saved)) == []


def test_a_leak_is_found_in_a_set_of_another_layout(tmp_path):
    turns = [("user", PASSAGE), ("assistant", "Yes")]
    train = dv.read(chats(tmp_path, [("system", "Be brief."), *turns], [("user", "Hi")]))
    assert dropped(train, against=dv.read(chats(tmp_path, turns, turns))) == [0]
    assert dropped(train, against=[PASSAGE + " Yes"]) == [0]
    assert dropped(pickle.loads(pickle.dumps(train.samples)), against=train) == [0, 1]


def test_the_evidence_is_where_the_texts_differ(cli, tmp_path):
    copy = PASSAGE.replace("soup", "stew")
    assert marked_differences(copy, PASSAGE) == (
        "… A small galley sells [-soup-]{+stew+}, bread and coffee …"
    )
    assert excerpts(PASSAGE, copy, 70)[1] == "… A small galley sells [stew], bread and coffee …"
    assert excerpts("Close it.", "Close it now.", 70) == ("Close it.", "Close it [now].")
    (path := tmp_path / "a.txt").write_text(f"{PASSAGE}\n{copy}\n")
    assert "[stew]" in cli.run("dedup", path, "--pairs", tmp_path / "pairs.csv").stdout
    assert "{+stew+}" in pd.read_csv(tmp_path / "pairs.csv").difference[0]


def test_a_model_adds_rewordings_but_overrules_no_evidence(text_model, cases):
    texts = [
        "How do I get a physical card?",
        "How can I get a physical card",
        "I was charged 25 pounds for a transfer to my sister in Spain",
        "I was charged 35 pounds for a transfer to my sister in Spain",
        PASSAGE + " Who sells soup?",
        PASSAGE + " Who sails it?",
        "How do I get a pyhsical card?",
    ]
    data = dv.read(pd.DataFrame({"text": texts})).embed(text_model)
    assert (dropped(data), dropped(data, threshold=1)) == ([1, 6], [])
    assert 3 in dropped(data, kernel="cosine", threshold=0.95)
    assert dropped(dv.read(cases / "same-opening.jsonl").embed(text_model)) == []


def test_the_samples_of_one_record_are_not_taken_for_each_other(tmp_path, rng):
    records = [{"answers": ["a red fox", "an old oak"]}, {"answers": ["a wet hen"]}]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = dv.read(path, column="answers.*").embed(lambda texts: rng.normal(size=(len(texts), 8)))
    assert (len(data), dropped(data)) == (3, [])


@pytest.mark.parametrize("spelled", [list, json.dumps])
def test_chats_that_offer_other_tools_are_no_copies(spelled, tmp_path):
    turns = [{"role": "user", "content": "Is it raining?"}, {"role": "assistant", "content": "No."}]
    offers = [["weather"], ["clock"], ["weather", "clock"], [], ["weather"]]
    tools = ([{"type": "function", "function": {"name": name}} for name in own] for own in offers)
    lines = (json.dumps({"messages": turns, "tools": spelled(own)}) for own in tools)
    (path := tmp_path / "chats.jsonl").write_text("\n".join(lines))
    assert dropped(dv.read(path)) == [4]


def test_a_system_prompt_or_tools_count_though_the_first_chats_have_none(tmp_path):
    chats = [{"messages": [{"role": "user", "content": f"Is {i} prime?"}]} for i in range(250)]
    chats += [
        chats[0] | {"system": "Be rude."},
        chats[1] | {"tools": [{"name": "sieve"}]},
        chats[2],
    ]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    assert dropped(dv.read(path)) == [252]


@pytest.mark.parametrize("values", [("2f1e2e", "e7e9db"), ("int8", "int16")])
def test_a_word_with_a_digit_anywhere_counts_as_a_number(values):
    text = PASSAGE.replace("galley", "galley, {},")
    assert dropped([text.format(value) for value in values]) == []
    assert dropped([text.format(value) for value in ("green", "white")]) == [1]
