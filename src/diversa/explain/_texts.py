"""The texts behind some samples, and the words that set a part of them apart."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from diversa._core._arrays import Array
from diversa._core._threads import importing
from diversa.data.dataset._binding import Bound
from diversa.data.dataset._originals import originals
from diversa.kinds.text import _tokens
from diversa.kinds.text._kind import TEXT

_KEY_WORDS = 5
_TOPICS = 200
# scikit-learn's stop words lack these verbs, and the starts of contractions such as didn't.
_MORE_STOP_WORDS = {"did", "does", "didn", "doesn", "don", "hasn", "haven", "isn", "wasn", "won"}


def all_texts(sets: Iterable[Bound]) -> list[str] | None:
    """The texts of all these sets in turn, embedded or not. None if one has no texts."""
    texts: list[str] = []
    for call in sets:
        samples, contents = call.data, call.samples
        if contents is not None and contents.kind == TEXT:
            rows = range(len(contents.rows))
            kind, by_row = originals(contents, rows)
            if kind != TEXT or len(by_row) != len(rows):
                return None
            texts += [by_row[row] for row in rows]
        elif contents is None and _tokens.holds_text(samples):
            part = list(np.ravel(samples) if hasattr(samples, "columns") else samples)
            if not all(isinstance(text, str) for text in part):
                return None  # the kernel's error names the row
            texts += part
        else:
            return None
    return texts


def word_counts(texts: list[str]) -> tuple[Array, Array]:
    """A sparse matrix of the texts by their words, in lower case, and the words."""
    with importing:
        from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_words)
    return counter.fit_transform(texts), counter.get_feature_names_out()


def topics(counts: Array, fitted: Array, seed: int) -> Array:
    """Rows of length 1 by latent semantic analysis, with axes from the ``fitted`` rows.

    Plain n-grams would group texts by their commonest words, which say nothing of the subject.
    """
    with importing:
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

    x = TfidfTransformer(sublinear_tf=True).fit_transform(counts).astype("float32")
    x = x[:, np.unique(x[fitted].indices)]
    axes = randomized_svd(x[fitted], min(_TOPICS, len(fitted), x.shape[1]), random_state=seed)[2]
    return normalize(x @ axes.T)


def key_words(counts: Array, words: Array, members: list[Array]) -> list[list[str]]:
    """For each set of rows, words that are common in it and less so outside."""
    with importing:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    stop_words = ENGLISH_STOP_WORDS | _MORE_STOP_WORDS
    has_word, is_stop_word = counts > 0, np.array([word in stop_words for word in words])
    overall, lists = np.ravel(has_word.sum(axis=0)), []
    for rows in members:
        present, holders = np.unique(has_word[rows].indices, return_counts=True)
        share_here = holders / overall[present]
        lifts = share_here * counts.shape[0] / len(rows)
        is_telling = (lifts > 1.2) & (holders >= min(2, len(rows)))
        # A stop word names a subject only if it is mostly found here, as "top" is in "top up".
        is_telling &= ~is_stop_word[present] | (share_here > 0.75)
        order = np.argsort(-holders * np.log(lifts), kind="stable")
        order = order[is_telling[order]]
        # A lone Latin letter is mostly the end of a contraction, such as the t of didn't.
        whole = (word for word in words[present[order]] if len(word) > 1 or not word.isascii())
        lists.append(list(islice(whole, _KEY_WORDS)))
    return lists


def _words(text: str) -> list[str]:
    """A text's words in lower case. One without any gets the empty word, so as to have a row."""
    tokens = _tokens.tokens(text.casefold())
    return [token for token in tokens if token[0].isalnum()] or [""]
