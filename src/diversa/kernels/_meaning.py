"""The kernel that compares what short texts say, and not their words."""

import functools
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from diversa._core._arrays import Array, Precision, cast, take
from diversa._core._errors import InputError, RowError, message
from diversa.embed._encoder import BadItem
from diversa.kernels._base import Kernel, register
from diversa.kernels._similarity import Block, Similarity
from diversa.kinds.text import _tokens
from diversa.kinds.text._answers import plain
from diversa.kinds.text._kind import TEXT

_EMBEDDER = "sentence-transformers/paraphrase-MiniLM-L6-v2"
_EMBEDDER_COMMIT = "c9a2bfebc254878aee8c3aca9e6844d5bbb102d1"
# The different texts in one set. A model reads each pair, so this many take some minutes.
_MOST_TEXTS = 200
# These were chosen on the first halves in experiments/meaning.py. A pair's evidence is the log odds
# of entailment, plus this multiple of its cosine. Each range runs from unlike to the same.
_COSINE_WEIGHT, _EVIDENCE_RANGE, _COSINE_RANGE = 15, (-2, 14), (0.2, 0.85)


@register
@dataclass(frozen=True)
class Meaning(Kernel):
    """For a few short English texts, such as one prompt's answers: do they say the same?

    Paraphrases count as one, and opposite answers as two. Case, spacing, bold type and a final
    stop make no difference. It needs the ``embed`` extra, and fetches two models, of 370 MB in all.

    Each pair's similarity joins the cosine under paraphrase-MiniLM-L6-v2 with the odds that the
    shorter text entails the longer, rather than contradicts it, under nli-deberta-v3-xsmall. The
    latter reads 64 tokens of a pair, so a contradiction after about 25 words is not seen. A set's
    matrix then loses its negative eigenvalues, and is scaled back to a diagonal of ones.

    One set or group may have 200 different texts. A text that the models cannot read is unlike
    all others, and samples that are mostly in such a script are refused.

    Examples
    --------
    >>> import diversa as dv
    >>> answers = ["The meeting was cancelled.", "They called off the meeting."]
    >>> round(dv.vendi(answers, kernel="meaning"), 1)  # doctest: +SKIP
    1.0
    """

    name: ClassVar[str] = "meaning"
    sample_kind = TEXT
    streaming_substitute = "cosine on embeddings"

    @property
    def is_pairwise(self) -> bool:
        return False

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        numbers: dict[str, int] = {}
        rows = [numbers.setdefault(plain(text), len(numbers)) for text in _tokens.texts(samples)]
        return Meanings(self, np.array(rows), weights, _Judge(list(numbers), rows))


class Meanings(Similarity):
    """``data`` numbers each sample's text. Only the pairs within a subset that is used are read."""

    def __init__(self, kernel: Kernel, data: Array, weights: Any, judge: "_Judge") -> None:
        super().__init__(kernel, data, weights)
        self._judge = judge

    @property
    def threaded(self) -> bool:
        return False  # the models run their own threads

    def blocks(self, precision: Precision) -> Block:
        self.check_size()
        texts, places = np.unique(self.data, return_inverse=True)
        matrix = cast(_semidefinite(self._judge.matrix(texts.tolist())), precision)
        return lambda rows, columns: matrix[np.ix_(take(places, rows), take(places, columns))]

    def check_size(self) -> None:
        if (count := len(np.unique(self.data))) > _MOST_TEXTS:
            raise InputError(
                message(
                    "the meaning kernel reads every pair of texts, so it takes {most} different "
                    "ones at a time, not {count:,}. Compare each prompt's answers apart, with "
                    "diversa compare --by or rarity(groups=). For a whole dataset, embed the "
                    "texts and drop {--kernel}.",
                    most=_MOST_TEXTS,
                    count=count,
                )
            )


class _Judge:
    """The similarities of some different texts, each worked out once. ``rows`` number them."""

    def __init__(self, texts: list[str], rows: list[int]) -> None:
        self._texts, self._rows = texts, rows
        self._vectors: dict[int, Array] = {}
        self._known: dict[tuple[int, int], float] = {}

    def matrix(self, some: list[int]) -> Array:
        read = [i for i in some if i in self._readable]
        # The shorter text is the premise, so the order of the samples does not matter.
        read.sort(key=lambda i: (len(self._texts[i]), self._texts[i]))
        if new := [pair for pair in combinations(read, 2) if pair not in self._known]:
            self._known.update(zip(new, self._similarities(new), strict=True))
        half = np.array([[self._known.get((i, j), 0.0) for j in some] for i in some])
        return half + half.T + np.eye(len(some))

    @functools.cached_property
    def _readable(self) -> set[int]:
        """The models would give one vector to all texts of unknown letters, or of emoji."""
        embedder, problems, readable = _embedder(), {}, set()
        for i, text in enumerate(self._texts):
            try:
                (tokens,) = embedder.tokens([embedder.prepare(text)], bare=True)
            except BadItem as problem:
                problems[i] = str(problem).partition(" (")[0]
            else:
                if 3 * tokens.count(embedder.unknown) < len(tokens):
                    readable.add(i)
        if 2 * len(problems) > len(self._texts):
            first = min(problems)
            advice = message("Drop {--kernel}, to compare the texts by their words.")
            raise RowError(self._rows.index(first), f"{problems[first]}. " + advice)
        return readable

    def _similarities(self, pairs: list[tuple[int, int]]) -> Array:
        if new := sorted({i for pair in pairs for i in pair} - self._vectors.keys()):
            vectors = _embedder().encode([self._texts[i] for i in new])
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            self._vectors.update(zip(new, vectors, strict=True))
        cosines = np.array([self._vectors[i] @ self._vectors[j] for i, j in pairs], float)
        values = np.interp(cosines, _COSINE_RANGE, (0, 1))
        if len(related := np.flatnonzero(values)):
            texts = [(self._texts[pairs[k][0]], self._texts[pairs[k][1]]) for k in related]
            odds, is_cut = _entailment().log_odds(texts)
            judged = np.interp(odds + _COSINE_WEIGHT * cosines[related], _EVIDENCE_RANGE, (0, 1))
            # Openings that agree do not make the rest alike, and only the cosine has seen that.
            values[related] = np.where(is_cut, np.minimum(judged, values[related]), judged)
        return values


def _semidefinite(matrix: Array) -> Array:
    """Judgements of pairs need not agree: a may be like b and b like c, yet a unlike c."""
    values, vectors = np.linalg.eigh(matrix)
    features = vectors * np.sqrt(np.maximum(values, 0))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return features @ features.T


@functools.cache
def _embedder() -> Any:
    from diversa.embed._texts import text_encoder

    return text_encoder(_EMBEDDER, _EMBEDDER_COMMIT, None, 32)


@functools.cache
def _entailment() -> Any:
    from diversa.embed._entailment import Entailment

    return Entailment()
