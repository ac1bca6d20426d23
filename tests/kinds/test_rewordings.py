"""Most tests use a toy model: a bag of words, for which a word in reverse is its synonym."""

import json
import re
import zlib
from string import ascii_lowercase

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from diversa.kinds.text._rewordings import Rewordings


def encode(texts):
    def vector(word):
        return np.random.default_rng(zlib.crc32(min(word, word[::-1]).encode())).normal(size=256)

    words = [re.findall(r"[^\W\d]+", text.lower()) for text in texts]
    return np.array([sum(map(vector, some), np.zeros(256)) for some in words])


def cosine(a, b):
    a, b = encode([a, b])
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def reworded(text):
    return re.sub(r"[a-z]+", lambda word: word[0][::-1], text)


@pytest.fixture
def prose(rng):
    def sentence(words):
        return " ".join(map("".join, rng.choice(list(ascii_lowercase), (words, 5)))) + "."

    return lambda sentences, words=8: " ".join(sentence(words) for _ in range(sentences))


@pytest.fixture
def items(prose):
    return [prose(3) for _ in range(40)]


def pairs(items, texts, model=encode):
    return [found[:2] for found in Rewordings(items, model).found_in(texts)]


def test_each_item_is_found_once_with_its_passage_and_cosine(items, prose):
    first, second = reworded(items[7]), reworded(items[3]).replace(" ", " extra ", 1)
    texts = [prose(9), "", "?!", f"{prose(20)} {first} {second}\n{prose(5)} {first}"]
    found = Rewordings(["too short", *items], encode).found_in(texts)
    assert [(i, item, texts[i][a:b]) for i, item, _, a, b in found] == [
        (3, 4, second),
        (3, 8, first),
    ]
    assert found[0][2] == pytest.approx(cosine(second, items[3]), abs=1e-5)


def test_a_text_is_judged_alone(items, prose):
    texts = [f"{prose(2)} {reworded(item)}" for item in items[:3]]
    texts += reworded(items[5]).split(". ")
    search = Rewordings(items, encode)
    alone = [(i, *found[1:]) for i, text in enumerate(texts) for found in search.found_in([text])]
    assert search.found_in(texts) == alone
    assert len(alone) == 3


def test_short_items_are_not_searched_for(prose):
    short, long = prose(1, 15), prose(1, 16)
    assert pairs([short, long], [short, long]) == [(1, 1)]
    assert pairs([short, ""], [short]) == pairs([], [short]) == []


def test_the_threshold_is_halfway_from_the_typical_neighbour_to_one(prose):
    subjects = [prose(3) for _ in range(30)]
    items = [f"{subject} {prose(1)}" for subject in subjects * 2]
    cosines = 1 - cdist(encode(items), encode(items), "cosine")
    typical = np.median(np.sort(cosines)[:, -2])
    assert Rewordings(items, encode).threshold == pytest.approx((typical + 1) / 2, abs=1e-5)


@pytest.mark.parametrize(("count", "doubt"), [(1, 0.5), (20, 0.5), (100, 0.1)])
def test_the_fewer_the_items_the_further_the_threshold_is_above_their_halves(prose, count, doubt):
    half = 0.5**0.5  # of a bag of unrelated words
    search = Rewordings([prose(6) for _ in range(count)], encode)
    assert search.threshold == pytest.approx(half + doubt * (1 - half), abs=0.02)


@pytest.mark.parametrize("count", [1, 40])
def test_a_model_whose_cosines_are_all_high_flags_no_more(items, prose, count):
    def crowded(texts):
        rows = encode(texts)
        return np.c_[rows, 4 * np.linalg.norm(rows, axis=1)]

    assert pairs(items[:count], [prose(30), reworded(items[0])], crowded) == [(1, 0)]


def test_another_question_on_an_items_passage_is_no_rewording(items, prose):
    passage, question = prose(10), prose(1)
    texts = [passage, f"{passage} {prose(1)}", f"{passage} {reworded(question)}"]
    assert pairs([f"{passage} {question}", *items], texts) == [(2, 0)]


def test_an_item_with_a_close_neighbour_needs_a_closer_match(items, prose):
    passage = prose(8)
    one, other, third = (f"{passage} {prose(1)}" for _ in range(3))
    assert pairs([one, *items], [reworded(third)]) == [(0, 0)]
    assert pairs([one, other, *items], [reworded(third), reworded(other)]) == [(1, 1)]


def test_respelled_copies_among_the_items_hide_nothing(items):
    text = reworded(items[0]).replace(" ", " extra ", 1)
    assert pairs([*items, *map(str.upper, items)], [text]) == [(0, 0), (0, 40)]


def test_a_template_of_the_items_is_neither_needed_nor_enough(items, prose):
    template = prose(12)
    texts = [f"{template} {prose(3)}", reworded(items[2])]
    assert pairs([f"{template} {item}" for item in items], texts) == [(1, 2)]


def test_a_passage_with_other_numbers_is_no_rewording(items):
    item = items[0].replace(" ", " 12 and 30 ", 1)
    texts = [reworded(item), reworded(item).replace("12", "7").replace("30", "45")]
    assert pairs([item, *items[1:]], texts) == [(0, 0)]


def test_a_text_without_stops_or_spaces_is_embedded_in_parts(items):
    lengths = []

    def measuring(texts):
        lengths.extend(map(len, texts))
        return encode(texts)

    search = Rewordings(items, measuring)
    lengths.clear()
    assert search.found_in(["x" * 5000, "word " * 1000]) == []
    assert max(lengths) <= 301
    assert 9900 <= sum(lengths) <= 10_000


def test_rephrased_problems_are_found_in_chats_and_others_are_not(shared, text_model):
    from diversa.embed._texts import text_encoder

    def records(name, count):
        with (shared / "gsm8k" / f"{name}.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(next(lines)) for _ in range(count)]

    items = [row["question"] for row in records("test", 80)[::2]]
    clean = ["User: {question}\nAssistant: {answer}".format(**row) for row in records("train", 10)]
    rephrased = [row["text"] for row in records("rephrased", 20)[::2]]
    texts = [f"{chat}\n{problem}" for chat, problem in zip(clean, rephrased, strict=True)]
    found = pairs(items, texts, text_encoder(text_model, None, None, 32).encode)
    assert len(found) >= 8
    assert all(text == item for text, item in found)
