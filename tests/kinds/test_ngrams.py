from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from diversa.kinds.text import _ngrams
from diversa.kinds.text._tokens import tokens

# Spaces, controls, joiners, marks, prefixes, Hangul, flags, emoji, and scripts without spaces.
AWKWARD = (
    "ab_1.# \n\r\x00\x1c\x85\xa0\xad\u200b\u200c\u200d\ufeff\ufe0f\u0301\u0338=\u212a\u037e"
    "\u0600\u0d4e\u0915\u094d\u093e\u1100\u1161\u11a8\uac00\uff9e\uff76\u30fc\u4f60\u0e2a\u0e31"
    "\u0e33\U0001f1eb\U0001f1f7\U0001f44d\U0001f3fd\U000e0067\ud800\xdf\u0130"
)
TEXTS = st.text(st.sampled_from(AWKWARD), max_size=8) | st.text(st.characters(), max_size=8)


def columns(texts, order):
    """For each n-gram, the texts that have it and how often. The n-grams' names play no part."""
    found = {}
    for row, words in enumerate(map(tokens, texts)):
        runs = (tuple(words[i : i + order]) for i in range(max(len(words) - order + 1, 1)))
        for ngram, times in Counter(runs).items():
            found.setdefault(ngram, []).append((row, times))
    return sorted(found.values())


def assert_counted(texts, orders):
    for order, counts in zip(orders, _ngrams.counts(texts, orders), strict=True):
        assert counts.has_canonical_format
        by_ngram = counts.tocsc()
        entries = list(zip(by_ngram.indices.tolist(), by_ngram.data.tolist(), strict=True))
        ends = by_ngram.indptr.tolist()
        found = [entries[ends[i] : ends[i + 1]] for i in range(counts.shape[1])]
        assert sorted(found) == columns(texts, order)


@settings(max_examples=300)
@given(st.lists(TEXTS, min_size=1, max_size=5))
@example(["a\x1cb", "a\x1cb\u212a", "\u0301a", "\u0600 ", "\u0600", "\x00", ""])
def test_the_counts_are_those_of_the_patterns_tokens(texts):
    # Each token is also a text, so a token must hash alike whichever way it was found.
    assert_counted([*texts, *(token for text in texts for token in tokens(text))], (1, 2, 4))


def test_every_pair_of_awkward_characters_splits_as_by_the_pattern():
    assert_counted([f"{lead}{a}{b}" for lead in ("", "a") for a in AWKWARD for b in AWKWARD], (1,))


@pytest.mark.parametrize("sorted_at_once", [1, 2**12])
def test_batches_and_long_texts_change_nothing(rng, monkeypatch, sorted_at_once):
    monkeypatch.setattr(_ngrams, "_SORTED_AT_ONCE", sorted_at_once)
    lengths = [*rng.integers(0, 9, 600), 2**18 + 5, *rng.integers(0, 3000, 30)]
    letters = np.array(list("aaabbbcé  ,"))
    assert_counted(["".join(rng.choice(letters, length)) for length in lengths], (2,))
