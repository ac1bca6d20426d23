import html
import re

import pandas as pd
import pytest

import diversa as dv
from diversa.data.dataset._binding import bind
from diversa.pages._answers import side_by_side
from diversa.pages._page import Page

PROMPTS = [f"<b>Ask {i // 4}</b>" for i in range(24)]
VARIED = [f"<i>answer{i}</i> word{i} other{i}" for i in range(24)]
COLLAPSED = [*VARIED[:8], *[VARIED[8]] * 3, *VARIED[11:]]


def first_panel(page):
    """Its heading, and each side's heading and samples."""
    heading, *sides = page.split('<div class="panel">')[1].split('<div class="card">')
    lines = (re.sub("<[^>]*>", "", part).strip() for part in (heading, *sides))
    return [re.split(r"\n+", html.unescape(text)) for text in lines]


@pytest.fixture(scope="module")
def comparison():
    return dv.compare({"new": COLLAPSED, "old": VARIED}, groups=PROMPTS, qs=[1])


def test_the_worst_prompt_has_both_sides_answers_and_a_repeat_once(cli, tmp_path):
    for name, texts in ("new", COLLAPSED), ("old", VARIED):
        pd.DataFrame({"prompt": PROMPTS, "text": texts}).to_csv(tmp_path / f"{name}.csv")
    inputs = tmp_path / "new.csv", tmp_path / "old.csv", "--column", "text"
    cli.run("compare", *inputs, "--by", "prompt", "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    heading, new, old = first_panel(page)
    assert heading == ["<b>Ask 2</b>"]
    assert new[0].startswith("new.csv: 1.")
    assert new[1:] == [
        "4 samples, 2 distinct",
        "3 times",
        VARIED[8],
        "line 10",
        VARIED[11],
        "line 13",
    ]
    assert [line for line in old if "answer" in line] == VARIED[8:12]
    assert not re.search("<[bi]>", page)


def test_an_empty_answer_comes_first_and_says_so(comparison):
    silent = [*COLLAPSED[:11], " ", *COLLAPSED[12:]]
    calls = {"new": bind(silent, groups=PROMPTS), "old": bind(VARIED, groups=PROMPTS)}
    _, new, _ = first_panel(Page("", "", "", [side_by_side(comparison, calls)]).html())
    assert new[2:5] == ["(empty)", "row 11", "3 times"]
