import html
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.pages import _texts
from diversa.pages._originals import Exhibit, Gallery, Shelf
from diversa.pages._page import Page, Section
from diversa.pages._report import contents_of
from diversa.pages._texts import MarkedText, compared

ITEM = "Why was my <u>card</u> declined at the shop today?"
CODE = "def f(x):\n    if x < 1:\n\treturn x\n"


def words(stem, size):
    return " ".join(f"{stem}{i}" for i in range(size))


def page_of(result):
    return contents_of(dv.report(result))[0].html()


def marked(page, style):
    return list(map(html.unescape, re.findall(f'<mark class="{style}">(.*?)</mark>', page, re.S)))


def excerpts(page):
    return re.findall(r'excerpt" dir="auto">(.*?)</div>', page, re.S)


def shown(*texts, notes=()):
    gallery = Gallery("", [Exhibit("text", MarkedText(text), "") for text in texts])
    return Page("", "", "", [Section("", galleries=[gallery])], notes).html()


def test_long_copies_open_at_each_word_that_differs():
    frame = f"{words('a', 400)} {{}} {words('b', 400)} {{}} {words('c', 400)}"
    page = page_of(dv.duplicates([frame.format("<i>x", "left"), frame.format("<i>y", "lefts")]))
    first, second = excerpts(page)
    assert marked(first, "differs") == ["x", "left"]
    assert marked(second, "differs") == ["y", "lefts"]
    assert "a0 " not in first
    assert page.count("c399") == 2, "each can be opened in full"
    assert "<i>" not in page


def test_markup_that_differs_stays_text():
    page = page_of(dv.duplicates([words("a", 300), words("a", 300) + " <b>"], threshold=0.8))
    assert set(marked(page, "differs")) == {"<b>"}
    assert "<b>" not in page


def test_a_leak_is_marked_in_its_turn_of_a_chat(tmp_path):
    turns = {"system": words("s", 200), "user": f"{words('u', 200)} {ITEM} Bye", "assistant": "No"}
    chat = [{"role": role, "content": content} for role, content in turns.items()]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    page = page_of(dv.duplicates(dv.read(tmp_path / "chats.jsonl"), against=["Top up", ITEM]))
    (excerpt,) = excerpts(page)
    assert marked(excerpt, "repeats") == [ITEM]
    assert re.findall(r'"field">(\w+)', excerpt) == ["user", "assistant"]
    assert marked(page, "repeats") == [ITEM] * 3
    assert not marked(page, "differs")
    assert "<u>" not in page


def test_a_result_shows_the_texts_as_they_were_and_pickles_without_them():
    texts = ["Top up", "my secret card", "My secret card!"]
    found = dv.duplicates(texts)
    texts.clear()
    assert "secret" in page_of(found)
    assert "secret" not in json.dumps(found.to_dict())
    assert b"secret" not in pickle.dumps(found)
    assert "secret" not in page_of(pickle.loads(pickle.dumps(found)))


@pytest.mark.parametrize(
    "pair", [("", "word"), ("字" * 900, "字" * 899 + "文"), ("\ud800" * 900, "\n" * 900 + "x")]
)
def test_any_two_texts_open_as_they_are(pair):
    for text, whole in zip(compared(*pair), pair, strict=True):
        assert "".join(piece.text for piece in text.opened(1000)) == whole
        assert sum(len(piece.text) for piece in text.excerpt() or ()) < 450


def test_code_keeps_its_lines_and_opens_after_its_licence():
    page = shown("# Licensed\n#\n# under terms\n\n" + CODE * 40)
    assert 'class="words code"' in page
    assert f"</span>{html.escape(CODE)}" in excerpts(page)[0]
    assert "Licensed" not in excerpts(page)[0]


def test_the_longest_texts_are_cut_until_the_page_holds_all(monkeypatch):
    monkeypatch.setattr(_texts, "PAGE_ROOM", 5000)
    page = shown("a " * 500, "b " * 5000, "c " * 50_000)
    assert re.findall("<summary>(.*) characters", page) == [
        "All 1,000",
        "2,000 of its 10,000",
        "2,000 of its 100,000",
    ]
    assert page.count("c ") < 1250


def test_notes_fold_away_but_for_rows_that_were_left_out():
    notes = ["a.csv: left out id (id)", "skipped 3 empty rows", "<b>.csv: 2 requests failed"]
    summary, folded = shown("text", notes=notes).split("<footer>")[1].split("</summary>")
    assert "skipped 3 empty rows; &lt;b&gt;.csv: 2 requests failed" in summary
    assert notes[0] not in summary
    assert notes[0] in folded


def cards(samples, size):
    shelf = Shelf(samples, None, [np.arange(size)])
    return [exhibit.content for exhibit in shelf.gallery("", np.arange(size)).exhibits]


def joined(pieces):
    return "".join(piece.text for piece in pieces)


def test_a_card_starts_after_a_system_prompt_that_all_share(tmp_path):
    turns = [("system", "Be brief."), ("user", "Why {}?"), ("assistant", "Because.")]
    chat = json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})
    (tmp_path / "c.jsonl").write_text("\n".join(chat.replace("{}", str(i)) for i in range(6)))
    card = cards(dv.read(tmp_path / "c.jsonl"), 6)[0]
    assert joined(card.excerpt()) == "…\nuser\nWhy 0?\nassistant\nBecause."
    assert "Be brief." in joined(card.opened(1000))


def test_a_card_of_code_starts_after_a_shared_licence_below_its_title():
    licence = f"    {words('term', 20)}\n"
    files = [f'"""\n    Module {i}\n{licence}"""\nname = {i}\n' for i in range(6)]
    *licensed, other = cards([*files, CODE], 7)
    assert joined(licensed[3].excerpt()) == "…\nname = 3\n"
    assert joined(licensed[3].opened(1000)) == files[3]
    assert other.excerpt() is None


def test_measurements_are_shown_with_their_names():
    table = pd.DataFrame({"mass": [1.5, 2.5], "length": [30.25, None]})
    texts = [card.text for card in cards(table, 2)]
    assert texts == ["mass: 1.5, length: 30.25", "mass: 2.5, length: missing"]
