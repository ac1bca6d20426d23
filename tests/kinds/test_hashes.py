import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from diversa.kinds.text._alignment import Passage
from diversa.kinds.text._hashes import Words
from diversa.kinds.text._spelling import folded, marks, words_of

TRICKY = (
    "aAbß_1 .\n\u0301\u200d\u200b\xad中カー한\u1100\u1161ก\u0e34é²ﬁİ😀\ud800\u2019Σς\uff76\uff9e"
)
TEXTS = st.lists(st.text(st.sampled_from(TRICKY) | st.characters(), max_size=12), min_size=1)


def classes(values):
    firsts = {}
    return [firsts.setdefault(value, i) for i, value in enumerate(values)]


@given(TEXTS)
@settings(max_examples=300)
@example(["e\u0301 é É", "", "top up", "TOP-UP", "\u0301", "x" * 300_000, "X" * 300_000])
def test_hashes_are_equal_where_the_words_of_the_regular_expression_are(texts):
    words, expected = Words(texts), list(map(words_of, texts))
    assert np.diff(words.firsts).tolist() == list(map(len, expected))
    assert classes(words.ids().tolist()) == classes([word for own in expected for word in own])
    assert classes(words.letters().tolist()) == classes(map("".join, expected))


@given(st.text(st.sampled_from(TRICKY + "-!'(),:?2x  "), max_size=30))
@settings(max_examples=300)
def test_the_marks_of_a_gap_depend_only_on_the_words_around_it(text):
    passage, whole = Passage(text, None), marks(folded(text))
    assert len(passage.gaps) == len(whole) == len(passage.words) + 1
    assert [passage.marks(i, i + 1)[0] for i in range(len(whole))] == whole
