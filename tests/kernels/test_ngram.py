import math
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import diversa as dv
from diversa.kernels._ngram import _bytes_needed
from diversa.kinds.text._tokens import tokens


def matrix(texts, orders, held=list):
    def counts(words, n):
        return Counter(held(tuple(words[i : i + n]) for i in range(max(len(words) - n + 1, 1))))

    def cosine(a, b):
        return sum(a[g] * b[g] for g in a) / math.hypot(*a.values()) / math.hypot(*b.values())

    words = [text.split() for text in texts]
    return [
        [np.mean([cosine(counts(a, n), counts(b, n)) for n in orders]) for b in words]
        for a in words
    ]


@given(
    st.lists(
        st.lists(st.sampled_from("abcdeA"), max_size=7).map(" ".join), min_size=1, max_size=12
    ),
    st.sets(st.integers(1, 5), min_size=1),
    st.sampled_from([0, 1, 2]),
)
def test_it_is_the_mean_cosine_of_the_counts(texts, orders, q):
    expected = dv.vendi(matrix(texts, orders), kernel="precomputed", q=q)
    assert dv.vendi(texts, kernel=dv.kernels.NGram(orders), q=q) == pytest.approx(expected)


@given(
    st.lists(st.lists(st.sampled_from("abcdeA"), max_size=9).map(" ".join), min_size=1, max_size=12)
)
def test_words_counts_each_folded_token_and_pair_once(texts):
    expected = dv.vendi(matrix([text.lower() for text in texts], (1, 2), set), kernel="precomputed")
    assert dv.vendi(texts, kernel=dv.kernels.Words()) == pytest.approx(expected)


def test_words_folds_case_before_it_composes_accents():
    texts = ["Straße CAFE\u0301 ΣΟΦΟΣ", "STRASSE café σοφος"]
    assert (dv.vendi(texts), dv.vendi(texts, kernel="ngram")) == pytest.approx((1, 2))


@pytest.mark.parametrize(("first", "letters", "spaces"), [(0x61, 26, 0.3), (0x4E00, 3000, 0)])
def test_the_memory_guard_is_near_the_peak(rng, first, letters, spaces):
    codes = first + rng.integers(letters, size=(2500, 1000))
    codes[rng.random(codes.shape) < spaces] = ord(" ")
    texts = codes.astype("u4").view("U1000").ravel().tolist()
    needed = _bytes_needed(texts, (1, 2))
    tracemalloc.start()
    with threadpool_limits(1):
        dv.kernels.Words().bound_to(texts, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 * needed < peak < 1.5 * needed


def test_unrelated_texts_stay_unlike_as_they_grow(shared):
    problems = pd.read_json(shared / "gsm8k/train.jsonl", lines=True).question
    documents = [" ".join(problems[70 * i : 70 * i + 70]).split() for i in range(80)]
    short, long = (dv.vendi([" ".join(words[:n]) for words in documents]) for n in (50, 2000))
    assert short == pytest.approx(60, abs=3)
    assert long > 40


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $5.50!!", ["Don", "'", "t", "pay", "$", "5", ".", "50", "!", "!"]),
        ("Don't pay £5_0", ["Don", "'", "t", "pay", "£", "5_0"]),
        ("cafe\u0301 नमस्ते", ["café", "नमस्ते"]),
        ("你好ok ラー สวัส 안녕", ["你", "好", "ok", "ラ", "ー", "ส", "วั", "ส", "안녕"]),
        ("👍🏽👍a❤️🇫🇷🇩🇪👩\u200d💻", ["👍🏽", "👍", "a", "❤️", "🇫🇷", "🇩🇪", "👩\u200d💻"]),
    ],
)
def test_tokens(text, expected):
    assert tokens(text) == expected


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pd.DataFrame])
def test_strings_get_words_by_default(form):
    spectrum = dv.spectrum(form(["yes", "no", "no", "🙂"]))
    assert (spectrum.kernel.name, spectrum.vendi()) == ("words", pytest.approx(dv.hill([1, 2, 1])))


def test_the_reference_value_and_its_estimate(shared):
    texts = pd.read_csv(shared / "banking77/test.csv")["text"]
    assert dv.vendi(texts, kernel="ngram") == pytest.approx(530.67831096, rel=1e-9)
    low, high = dv.spectrum(texts, kernel="ngram", method="lanczos").interval()
    assert low < 530.67831096 < high


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.vendi(["a", None]), "row 1 .* no text"),
        (lambda: dv.vendi(pd.Series([None, "a"])), "row 0 .* no text"),
        (lambda: dv.vendi("one text", kernel="ngram"), "list of strings"),
        (lambda: dv.vendi(np.eye(2), kernel="ngram"), "no text"),
        (lambda: dv.kernels.NGram([]), "one or more"),
        (lambda: dv.kernels.NGram([0]), "whole number from 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dv.InputError, match=message):
        call()
