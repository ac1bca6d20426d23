"""Texts at equal length. Long ones share more words, so a model that writes more would score lower.

In each group, a set's different texts are ranked by length, and each is cut to the shortest length
that another set has at its rank. The sets then have the same lengths, and lose as little as that
allows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from diversa._core._arrays import Array, picked, slices
from diversa.data.dataset._binding import Bound
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds._registry import kind_of
from diversa.kinds.text._answers import length, opening, opening_sentences
from diversa.kinds.text._kind import TEXT

# Whole texts share their endings, such as a question mark, and cut ones do not. On the sources of
# benchmarks/gate.py, that raised the score of texts that lost half their words by 3 to 10%.
_GAIN_BY_CUTTING = 0.1
# A smaller difference in length moves a score less than cutting does.
_LEAST_RATIO = 1.1
_EMBEDDED_AT_ONCE = 32

#: For each set, its different texts in one group, with their lengths.
Group = dict[int, dict[str, int]]


class TextFacts(NamedTuple):
    """A dataset's share of empty texts, and the mean words of the rest, whole and as compared."""

    empty_share: float
    words: float
    compared_words: float

    @classmethod
    def of(cls, whole: list[str], compared: list[str]) -> "TextFacts":
        empty = whole.count("")
        filled, words = max(len(whole) - empty, 1), sum(map(length, whole))
        kept = words if compared is whole else sum(map(length, compared))
        return cls(empty / len(whole), words / filled, kept / filled)

    def allowance(self) -> float:
        """The factor by which cutting the texts may have raised their score."""
        return 1 + _GAIN_BY_CUTTING * (1 - self.compared_words / self.words) if self.words else 1


def texts_in(calls: list[Bound], values: list[Any], kernel: KernelLike) -> list[list[str]]:
    """Each set's texts, even where they were embedded. None at all, unless every set has them."""
    texts = []
    for call, given in zip(calls, values, strict=False):
        if call.samples is not None:
            is_text, items = call.samples.kind == TEXT, call.samples.strings
        else:
            kind = resolve(kernel).sample_kind if kernel else kind_of(given)
            is_text, items = kind == TEXT, given
        if not is_text or items is None:
            return []
        items = resolve(TEXT.kernel).joinable(items)
        if not all(isinstance(text, str) for text in items):
            return []
        texts.append([text if text.strip() else "" for text in items])
    return texts


def at_equal_length(
    calls: list[Bound],
    texts: list[list[str]],
    members: list[dict[Any, Array]] | None,
    kernel: KernelLike,
) -> list[list[str]]:
    """Sets whose lengths differ little, or only by chance, stay as they are."""
    kernel = resolve(kernel or TEXT.kernel)
    if not (texts and _may_cut(calls, kernel)):
        return texts
    members = members or [{None: np.arange(len(some))} for some in texts]
    groups = dict(_groups(texts, members))
    if not _differ(list(groups.values())):
        return texts
    cut, spare = list(map(list, texts)), _spare_words(list(groups.values()))
    start_of = opening if kernel.counts_words else opening_sentences
    for label, group in groups.items():
        stock = np.array([[_shared(some, 1), _shared(some, -1)] for some in group.values()])
        own = zip(group, stock - stock.min(axis=0), strict=True)
        bare = {i: _without_stock(group[i], ends, spare[i]) for i, ends in own}
        lengths = {i: list(map(length, some.values())) for i, some in bare.items()}
        for i, some in bare.items():
            starts = map(start_of, some.values(), _limits(lengths, i))
            shortened = dict(zip(some, starts, strict=True))
            for row in members[i][label]:
                cut[i][row] = shortened.get(texts[i][row], texts[i][row])
    return cut


def samples_of(call: Bound, values: Any, whole: list[str], cut: list[str]) -> Any:
    """The cut texts, or their embeddings where the whole ones were embedded."""
    if (encode := call.encoder()) is None:
        return cut
    values, changed = values.copy(), [i for i, text in enumerate(cut) if text != whole[i]]
    for part in slices(len(changed), _EMBEDDED_AT_ONCE):
        values[changed[part]] = encode(picked(cut, changed[part]))
    return values


def _may_cut(calls: list[Bound], kernel: Kernel) -> bool:
    """Embeddings from a file cannot be made anew, and a user's own kernel may not be for prose."""
    if kernel.sample_kind == TEXT:
        return True
    return all(call.encoder() for call in calls)


def _groups(texts: list[list[str]], members: list[dict[Any, Array]]) -> Iterator[tuple[Any, Group]]:
    """A set with only one answer in a group takes no part there.

    It scores 1 at any length. If a stock "Sorry." cut the others to a word, they would too.
    """
    for label in members[0]:
        sets = (
            picked(some, rows.get(label, [])) for some, rows in zip(texts, members, strict=True)
        )
        lengths = ({text: length(text) for text in some if text} for some in sets)
        if len(group := {i: some for i, some in enumerate(lengths) if len(some) > 1}) > 1:
            yield label, group


def _differ(groups: Sequence[Group]) -> bool:
    """By the test of Kruskal and Wallis, on each length over the usual one in its group."""
    ratios = defaultdict[int, list[float]](list)
    for group in groups:
        usual = float(np.median([words for some in group.values() for words in some.values()]))
        for i, some in group.items():
            ratios[i].extend(words / usual for words in some.values())
    means = [np.mean(np.log(some)) for some in ratios.values()]
    if not (means and np.ptp(means) > np.log(_LEAST_RATIO)):
        return False
    from scipy.stats import kruskal  # which is slow to load

    return bool(kruskal(*ratios.values()).pvalue < 0.05)


def _spare_words(groups: Sequence[Group]) -> dict[int, int]:
    """How many words each set's texts have beyond those of the shortest set, on average."""
    excess = defaultdict(list)
    for group in groups:
        means = {i: np.mean(list(some.values())) for i, some in group.items()}
        for i, mean in means.items():
            excess[i].append(mean - np.mean(list(means.values())))
    least = min(map(np.mean, excess.values()))
    return {i: round(np.mean(some) - least) for i, some in excess.items()}


def _without_stock(texts: dict[str, int], stock: Array, spare: int) -> dict[str, str]:
    """Each text, less the ``stock`` words at its two ends, which all share and another set's lack.

    Cut texts would otherwise say little else. At most ``spare`` words go.
    """
    front = min(stock[0], spare)
    back = min(stock[1], spare - front)
    return {
        text: opening(text[len(opening(text, front)) :], max(words - front - back, 0)) or text
        for text, words in texts.items()
    }


def _shared(texts: Iterable[str], direction: int) -> int:
    """How many words all these texts start with, or in the direction -1 end with."""
    words = [text.split()[::direction] for text in texts]
    return int(Prefix.similarity(min(words), max(words)))


def _limits(lengths: dict[int, list[int]], i: int) -> Array:
    """For each text of this set, the shortest length that another set has at its rank."""
    from scipy.stats import rankdata

    ranks = (rankdata(lengths[i]) - 0.5) / len(lengths[i])
    others = (some for j, some in lengths.items() if j != i)
    return np.min([np.quantile(some, ranks, method="inverted_cdf") for some in others], axis=0)
