"""Texts at equal length. Long ones share more words, so a model that writes more would score lower.

Each set's texts are ranked by length, and each is cut to the shortest length that another set has
at its rank. The sets then have one distribution of lengths, and lose as little as that allows.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.explain._resampling import FEWEST_SAMPLES
from diversa.kinds.text._answers import length, opening

# Whole texts share their endings, such as a question mark, and cut ones do not. On the sources of
# benchmarks/gate.py, that raised the score of texts that lost half their words by 3 to 10%.
_GAIN_BY_CUTTING = 0.1


class TextFacts(NamedTuple):
    """A dataset's share of empty texts, and the mean words of the rest, whole and as compared."""

    empty_share: float
    words: float
    compared_words: float

    @classmethod
    def of(cls, whole: Sequence[str], compared: Sequence[str]) -> "TextFacts":
        lengths = _lengths(whole)
        filled = max(np.count_nonzero(lengths), 1)
        kept = lengths if compared is whole else _lengths(compared)
        return cls(
            *map(float, (np.mean(lengths == 0), lengths.sum() / filled, kept.sum() / filled))
        )

    def allowance(self) -> float:
        """The factor by which cutting the texts may have raised their score."""
        return 1 + _GAIN_BY_CUTTING * (1 - self.compared_words / self.words) if self.words else 1


def at_equal_length(
    sets: list[list[str]], members: list[dict[Any, Array]] | None, shortest: int
) -> list[list[str]]:
    """Sets whose lengths differ only by chance stay as they are. ``shortest`` limits a cut."""
    lengths = list(map(_lengths, sets))
    telling = {
        i: rows for i, rows in enumerate(_telling(sets, lengths)) if len(rows) >= FEWEST_SAMPLES
    }
    if len(telling) < 2 or not _differ(lengths, telling, members):
        return sets
    ranked = {i: np.sort(lengths[i][rows]) for i, rows in telling.items()}
    stock = {i: _stock_opening(sets[i]) for i in telling}
    cut = list(sets)
    for i, own in ranked.items():
        places = [np.searchsorted(own, lengths[i], side) for side in ("left", "right")]
        ranks = np.mean(places, axis=0) / len(own)
        others = [np.quantile(ranked[j], ranks, method="inverted_cdf") for j in ranked if j != i]
        limits = np.maximum(np.min(others, axis=0), shortest)
        # A preamble that only this set has goes first, or its cut texts would say nothing else.
        skips = np.clip(lengths[i] - limits, 0, stock[i] - min(stock.values()))
        cut[i] = [
            opening(text[len(opening(text, skip)) :], limit) if words > limit else text
            for text, words, skip, limit in zip(sets[i], lengths[i], skips, limits, strict=True)
        ]
    return cut


def _lengths(texts: Sequence[str]) -> Array:
    return np.fromiter(map(length, texts), int, len(texts))


def _telling(sets: list[list[str]], lengths: list[Array]) -> list[Array]:
    """The rows that set the lengths, which are not those of empty or much repeated texts.

    A repeat is one at any length. If a stock "Sorry." cut the other set's texts to a word, they
    would look as collapsed as it is.
    """
    counts = list(map(Counter, sets))
    usual = min(median_low(count.values()) for count in counts)
    return [
        np.flatnonzero((np.array([count[text] for text in texts]) <= usual) & (words > 0))
        for texts, count, words in zip(sets, counts, lengths, strict=True)
    ]


def _differ(
    lengths: list[Array], telling: dict[int, Array], members: list[dict[Any, Array]] | None
) -> bool:
    """By the test of Kruskal and Wallis. Prompts ask for unlike lengths, which is allowed for."""
    from scipy.stats import kruskal

    logs = [np.full(len(words), np.nan) for words in lengths]
    for i, rows in telling.items():
        logs[i][rows] = np.log(lengths[i][rows])
    for label in {label for groups in members or () for label in groups}:
        parts = [(x, of[label]) for x, of in zip(logs, members or (), strict=True) if label in of]
        pooled = np.concatenate([x[rows] for x, rows in parts])
        center = 0 if np.isnan(pooled).all() else np.nanmedian(pooled)
        for x, rows in parts:
            x[rows] -= center
    samples = [logs[i][rows] for i, rows in telling.items()]
    return bool(np.ptp(np.concatenate(samples)) and kruskal(*samples).pvalue < 0.05)


def _stock_opening(texts: list[str]) -> int:
    """How many whole words all these texts start with."""
    filled = sorted(filter(None, texts))
    words = zip(filled[0].split(), filled[-1].split(), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], words))
