"""How often `compare --by` is wrong on real texts, and how often it finds what it should.

DIVERSA_TRIALS sets the trials for each source and change.
"""

import os
from collections.abc import Callable

import numpy as np
import pandas as pd

import diversa as dv
from benchmarks.measure import data_file, show

TRIALS = int(os.environ.get("DIVERSA_TRIALS", "40"))
Change = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]


def _sources() -> dict[str, tuple[pd.DataFrame, int]]:
    """The texts by prompt, and how many a dataset has of each."""
    questions = pd.read_csv(data_file("banking77/train.csv")).rename(columns={"category": "prompt"})
    solutions = pd.read_json(data_file("gsm8k/train.jsonl"), lines=True)["answer"]
    return {
        "NoveltyBench": (pd.read_json(data_file("generations.jsonl"), lines=True), 10),
        "banking77": (questions, 5),
        "GSM8K": (pd.DataFrame({"prompt": solutions.index % 100, "text": solutions}), 4),
    }


def _longer(new: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
    return new.assign(text=new["text"] + " " + more["text"])


def _collapsed(new: pd.DataFrame, _: pd.DataFrame) -> pd.DataFrame:
    """Five prompts get their first answer every time. They are some that had no repeats."""
    texts = new.groupby("prompt")["text"]
    is_lost = new["prompt"].isin(texts.nunique().sample(frac=1, random_state=0).nlargest(5).index)
    return new.assign(text=new["text"].mask(is_lost, texts.transform("first")))


def _silent(new: pd.DataFrame, _: pd.DataFrame) -> pd.DataFrame:
    is_lost = new["prompt"].isin(new["prompt"].drop_duplicates().sample(10, random_state=0))
    return new.assign(text=new["text"].mask(is_lost, ""))


CHANGES: dict[str, Change] = {
    "one source": lambda new, _: new,
    "twice as long": _longer,
    "a stock ending": lambda new, _: new.assign(
        text=new["text"] + " Do ask me if you want more." * 2
    ),
    "5 prompts collapsed": _collapsed,
    "10 prompts silent": _silent,
}


def gate() -> None:
    """the share of trials with any verdict, and with a failed gate"""
    for name, (source, each) in _sources().items():
        by_prompt = source[["prompt", "text"]].groupby("prompt")
        for what, change in CHANGES.items():
            contrasts, rng = [], np.random.default_rng(0)
            for _ in range(TRIALS):
                old, new, more = (
                    by_prompt.sample(each, replace=True, random_state=rng).reset_index(drop=True)
                    for _ in range(3)
                )
                datasets = {"new": change(new, more), "old": old}
                contrasts += dv.compare(datasets, groups="prompt", rng=rng).contrasts
            differ = np.mean([c.verdict != "not distinguishable" for c in contrasts])
            show(f"{name}, {what}: a verdict", 100 * differ, "%")
            show("  the gate fails", 100 * np.mean([c.falls_short for c in contrasts]), "%")
