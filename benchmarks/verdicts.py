"""How often `compare` finds a difference that is not there, and one that is.

DIVERSA_TRIALS sets the trials for each source and size.
"""

import functools
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.datasets import load_digits

import diversa as dv
from benchmarks.measure import banking_texts, show

TRIALS = int(os.environ.get("DIVERSA_TRIALS", "60"))
SIZES = [(8, 8), (8, 800), (20, 40), (20, 2000), (50, 5000), (100, 100), (12, 120, 1200)]
LARGE_SIZES = [(500, 5000), (5000, 5000)]
# The rows of a sample, and the size that it is scored at.
INTERVAL_SIZES = [(8, 8), (20, 20), (100, 20), (100, 100), (2000, 50)]
# The prompts, and each dataset's outputs for one.
PAIRED_SIZES = [(8, 4, 4), (20, 2, 30), (20, 8, 8), (50, 3, 5)]
ORDERS = (0.5, 1, 2, "inf")

Draw = Callable[[np.random.Generator, int], Any]


class Source(NamedTuple):
    draw: Draw
    #: A source of the same sort that is less diverse.
    narrower: Draw
    #: Whether thousands of rows are scored quickly.
    is_cheap: bool = True
    kernel: Any = None


def _rows_of(items: np.ndarray, shares: Any = None) -> Draw:
    """Independent draws, so a sample has repeats."""
    p = None if shares is None else np.divide(shares, np.sum(shares))
    return lambda rng, n: items[rng.choice(len(items), n, p=p)]


def _student(scales: np.ndarray) -> Draw:
    return lambda rng, n: 2 + scales * rng.standard_t(1.5, (n, len(scales)))


@functools.cache
def sources() -> dict[str, Source]:
    kinds, ranks = np.random.default_rng(0).normal(size=(200, 32)), np.arange(1, 201)
    digits, labels = load_digits(return_X_y=True)
    texts = np.array(banking_texts())
    answers = texts[::50][:200]

    def dominant(share: float) -> Draw:
        return _rows_of(kinds, np.append(share, np.full(199, (1 - share) / 199)))

    return {
        "one kind has 95%": Source(dominant(0.95), dominant(0.995)),
        "one kind has 70%": Source(dominant(0.7), dominant(0.9)),
        "200 even kinds": Source(_rows_of(kinds), _rows_of(kinds[:30])),
        "Zipf's law": Source(_rows_of(kinds, ranks**-1.2), _rows_of(kinds, ranks**-1.8)),
        "Student's t": Source(_student(np.ones(16)), _student(np.full(16, 0.6))),
        "digits, RBF": Source(_rows_of(digits), _rows_of(digits[labels < 3]), False, "rbf"),
        "banking77, repeated": Source(
            _rows_of(answers, ranks**-1.5), _rows_of(answers, ranks**-2.2), False, "ngram"
        ),
    }


def _verdicts(
    source: Source, first: Draw, sizes: tuple[int, ...], rng: np.random.Generator
) -> dict[tuple[int, int], str]:
    samples = [first(rng, sizes[0]), *(source.draw(rng, n) for n in sizes[1:])]
    # The scores by sample size take most of the time, and come after the verdict.
    module = sys.modules[dv.compare.__module__]
    with mock.patch.object(module, "_curve", lambda _, sizes, *rest: np.ones(len(sizes))):
        result = dv.compare(dict(enumerate(samples)), kernel=source.kernel, rng=rng.integers(2**32))
    return {(pair.first, pair.second): pair.verdict for pair in result.contrasts}


def _show_means(outcomes: dict[str, list[Any]], what: str, **target: float) -> None:
    for name, values in outcomes.items():
        show(f"{what}: {name} ({len(values)} trials)", 100 * np.mean(values), "%", **target)


def verdicts() -> None:
    """false verdicts on samples of one source, and the power to find a narrower first sample"""
    wrong, right = defaultdict(list), defaultdict(list)
    for number, (name, source) in enumerate(sources().items()):
        for sizes in SIZES + LARGE_SIZES if source.is_cheap else SIZES:
            rng = np.random.default_rng([number, *sizes])
            alike = [_verdicts(source, source.draw, sizes, rng) for _ in range(TRIALS)]
            unlike = [_verdicts(source, source.narrower, sizes, rng) for _ in range(TRIALS // 4)]
            for row in (name, " and ".join(map(str, sizes)), "all"):
                wrong[row] += [set(trial.values()) != {"not distinguishable"} for trial in alike]
                right[row] += [trial[0, 1] == "less diverse" for trial in unlike]
    _show_means(wrong, "false", at_most=5)
    _show_means(right, "power")


def _outputs(kinds: np.ndarray, powers: np.ndarray, count: int, rng: np.random.Generator) -> Any:
    """For each prompt, draws of its kinds by Zipf's law with its power."""
    shares = np.arange(1, kinds.shape[1] + 1) ** -powers[:, None]
    return np.concatenate([draw(rng, count) for draw in map(_rows_of, kinds, shares)])


def paired() -> None:
    """the same by prompt: each has a source of its own, with its own kinds and their shares"""
    wrong, right = defaultdict(list), defaultdict(list)
    for prompts, *counts in PAIRED_SIZES:
        rng, row = np.random.default_rng([prompts, *counts]), f"{prompts} prompts, {counts}"
        groups = {i: np.repeat(range(prompts), count) for i, count in enumerate(counts)}
        for trial in range(5 * TRIALS // 4):
            kinds, powers = rng.normal(size=(prompts, 40, 16)), rng.uniform(0, 3, prompts)
            is_narrower = trial >= TRIALS
            samples = {
                0: _outputs(kinds, powers + is_narrower, counts[0], rng),
                1: _outputs(kinds, powers, counts[1], rng),
            }
            verdict = dv.compare(samples, groups=groups, rng=trial).verdict
            for name in (row, "all"):
                if is_narrower:
                    right[name].append(verdict == "less diverse")
                else:
                    wrong[name].append(verdict != "not distinguishable")
    _show_means(wrong, "false", at_most=5)
    _show_means(right, "power")


def intervals() -> None:
    """how often `by_group`'s interval, which `--fail-under` uses too, misses the source's score"""
    misses, too_low = defaultdict(list), defaultdict(list)
    for number, (name, source) in enumerate(sources().items()):
        # A bandwidth taken from each sample would move the score that is to be held.
        kernel = dv.kernels.RBF(40) if source.kernel else None
        for n, size in INTERVAL_SIZES:
            rng = np.random.default_rng([number, n, size])
            fresh = (dv.spectrum(source.draw(rng, size), kernel=kernel) for _ in range(1000))
            truths = np.exp(np.mean([np.log(one.profile(ORDERS)) for one in fresh], axis=0))
            for trial in range(TRIALS):
                order, x = trial % len(ORDERS), source.draw(rng, n)
                options = {"q": ORDERS[order], "kernel": kernel, "sample_size": size, "rng": trial}
                low, high = dv.by_group(x, np.zeros(n), **options).intervals[0]
                for row in (name, f"{size} of {n}", "all"):
                    misses[row].append(not low <= truths[order] <= high)
                    too_low[row].append(high < truths[order])
    _show_means(misses, "missed", at_most=5)
    _show_means(too_low, "wholly under")
