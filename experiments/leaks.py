"""Does `duplicates` find a benchmark's items inside longer rows, and spare the clean rows?

Each item is changed, and planted in one of three hosts: a chat, the middle of a long text, or a
comment in source code (Python's own library). Recall is the share of those rows that is dropped.
A span is right if it and the planted one share 80% of the longer.

The rules were designed on the part `design`: GSM8K's even-numbered test problems, with the first
half of its training set as clean rows. `gsm8k` is the other halves. `prompts` is NoveltyBench's
prompts of eight words or more, and its clean rows hold the answers to them. `reworded_prompts.tsv`
has model-written rewordings of the distinct prompts that it numbers. `requests` is the questions of
banking77's test set that `reworded_requests.tsv` numbers and rewords in the same way, with every
tenth training question as clean rows. The least length of a reworded item was set on `prompts`.
"""

import json
import re
import sysconfig
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import diversa as dv
from experiments.data import existing
from experiments.runs import Result, Run, command, publish, table

Span = tuple[int, int]


class Benchmark(NamedTuple):
    items: list[str]
    #: One for each item, or an empty string.
    rewordings: list[str]
    #: Questions and answers of the same sort, which are not the benchmark's.
    clean: list[tuple[str, str]]


def _records(path: Path) -> list[dict[str, Any]]:
    with existing(path).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def gsm8k(data: Path, half: int) -> Benchmark:
    test, rephrased, train = (
        _records(data / "gsm8k" / f"{name}.jsonl") for name in ("test", "rephrased", "train")
    )
    rewordings = [row["text"].removeprefix("Question:").split("\nAnswer:")[0] for row in rephrased]
    train = train[len(train) // 2 :] if half else train[: len(train) // 2]
    return Benchmark(
        [row["question"] for row in test[half::2]],
        [text.strip() for text in rewordings[half::2]],
        [(row["question"], row["answer"]) for row in train],
    )


def _reworded(texts: list[str], name: str) -> dict[str, str]:
    lines = Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return {texts[int(row)]: text for row, text in (line.split("\t") for line in lines)}


def requests(data: Path) -> Benchmark:
    test, train = (
        pd.read_csv(existing(data / "banking77" / name)).text.str.strip().tolist()
        for name in ("test.csv", "train.csv")
    )
    reworded = _reworded(test, "reworded_requests.tsv")
    clean = [(question, "I will look into it.") for question in train[::10]]
    return Benchmark(list(reworded), list(reworded.values()), clean)


def prompts(data: Path) -> Benchmark:
    """An answer is on its prompt's subject, and often echoes it, so it is hard to leave alone."""
    generations = _records(data / "generations.jsonl")
    distinct = list(dict.fromkeys(row["prompt"] for row in generations))
    reworded = _reworded(distinct, "reworded_prompts.tsv")
    others = [prompt for prompt in distinct if prompt not in reworded]
    clean = [(others[i % len(others)], row["text"]) for i, row in enumerate(generations)]
    return Benchmark(list(reworded), list(reworded.values()), clean)


PARTS: dict[str, Callable[[Path], Benchmark]] = {
    "gsm8k": lambda data: gsm8k(data, 1),
    "requests": requests,
    "prompts": prompts,
    "design": lambda data: gsm8k(data, 0),
}


def _respelled(text: str, rng: np.random.Generator) -> str:
    case = [str.upper, str.lower, str.title][rng.integers(3)]
    return re.sub(r"\s+", lambda _: rng.choice([" ", "  ", "\n", "\t"]), case(text))


def _renumbered(text: str, rng: np.random.Generator) -> str:
    """Every number becomes another. A text without digits gives nothing to plant."""
    changed = re.sub(r"\d+", lambda number: str(int(number[0]) + rng.integers(1, 10)), text)
    return "" if changed == text else changed


def changed(benchmark: Benchmark) -> dict[str, list[str]]:
    rng = np.random.default_rng(0)
    return {
        "verbatim": benchmark.items,
        "other case and spacing": [_respelled(item, rng) for item in benchmark.items],
        "numbers changed": [_renumbered(item, rng) for item in benchmark.items],
        "rephrased": benchmark.rewordings,
    }


class Hosts:
    """Each host puts a question in a row, and gives the row's text before, of and after it."""

    def __init__(self, data: Path, clean: list[tuple[str, str]]) -> None:
        self._clean = clean
        self._prose = [row["prompt"] for row in _records(data / "instructions.jsonl")]
        modules = ("argparse", "calendar", "difflib", "shutil", "tarfile")
        library = Path(sysconfig.get_path("stdlib"))
        sources = [(library / f"{name}.py").read_text("utf-8") for name in modules]
        self._code = "".join(sources).splitlines(keepends=True)
        self._rng = np.random.default_rng(0)

    def chat(self, question: str, answer: str) -> tuple[str, str, str]:
        opening = self._rng.choice(["", "Can you help me with this? ", "Here is my question: "])
        return f"User: {opening}", question, f"\nAssistant: {answer}"

    def prose(self, question: str, answer: str) -> tuple[str, str, str]:
        before, after = (self._prose[i] for i in self._rng.integers(len(self._prose), size=2))
        return f"{before.strip()} ", question, f" {after}"

    def code(self, question: str, answer: str) -> tuple[str, str, str]:
        line = self._rng.integers(20, len(self._code) - 20)
        before, after = ("".join(self._code[i : i + 20]) for i in (line - 20, line))
        comment = "\n# ".join(textwrap.wrap(question, 77, break_on_hyphens=False))
        return f"{before}# ", comment, f"\n{after}"

    def planted(self, questions: list[str]) -> tuple[list[str], list[Span]]:
        """The hosts take turns. A chat's answer is to another question, so it gives no hint."""
        rows, spans = [], []
        for i, question in enumerate(filter(None, questions)):
            host = (self.chat, self.prose, self.code)[i % 3]
            _, answer = self._clean[self._rng.integers(len(self._clean))]
            before, planted, after = host(question, answer)
            rows.append(before + planted + after)
            spans.append((len(before), len(before + planted)))
        return rows, spans

    def clean(self) -> dict[str, list[str]]:
        """Ten chats in one row give it ten chances to be flagged."""
        chats = ["".join(self.chat(*pair)) for pair in self._clean]
        buried = [(self.prose, self.code)[i % 2](*pair) for i, pair in enumerate(self._clean[:400])]
        return {
            "chats": chats,
            "prose and code": ["".join(parts) for parts in buried],
            "ten chats": ["\n".join(chats[i : i + 10]) for i in range(0, len(chats) - 9, 10)],
        }


def is_right(found: Span, planted: Span) -> bool:
    shared = min(found[1], planted[1]) - max(found[0], planted[0])
    return shared >= 0.8 * max(found[1] - found[0], planted[1] - planted[0])


def _embedded(texts: list[str]) -> dv.Dataset:
    return dv.read(pd.DataFrame({"text": texts})).embed()


def _share(flags: Any) -> str:
    return f"{np.mean(flags):.2%} ({np.sum(flags):,} of {len(flags):,})" if len(flags) else "none"


@dataclass(frozen=True)
class Search(Run):
    part: str
    change: str

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        benchmark = PARTS[self.part](data)
        opened = _embedded if self.change == "rephrased" else list
        against = opened(benchmark.items)
        rows, spans = Hosts(data, benchmark.clean).planted(changed(benchmark)[self.change])
        result = dv.duplicates(opened(rows), against=against)
        is_found = result.match >= 0
        right = [is_right(result.spans[row], spans[row]) for row in np.flatnonzero(is_found)]
        figures = {"recall": _share(is_found), "right spans": _share(right)}
        for name, clean in Hosts(data, benchmark.clean).clean().items():
            is_flagged = dv.duplicates(opened(clean), against=against).match >= 0
            figures[f"clean flagged: {name}"] = _share(is_flagged)
        return {"figures": figures}


CHANGES = ("verbatim", "other case and spacing", "numbers changed", "rephrased")

if __name__ == "__main__":
    lab, parts = command("leaks", __doc__, list(PARTS))
    for part in parts:
        results = lab.results(Search(part, change) for change in CHANGES)
        figures = {run.change: result["figures"] for run, result in results.items()}
        lines = [[change, *some.values()] for change, some in figures.items()]
        publish(lab, part, [table(part, ["planted", *figures["verbatim"]], lines)])
