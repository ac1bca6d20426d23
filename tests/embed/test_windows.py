from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.embed._windows import MULTILINGUAL, TextEncoder

CASES = Path(__file__).parents[1] / "kinds" / "cases"


class Letters(TextEncoder):
    """A token is a letter, and a row counts them."""

    limit = 20

    def tokens(self, texts, *, bare=False):
        return [[ord(letter) - ord("a") for letter in text if letter.isalpha()] for text in texts]

    def embed(self, texts, tokens):
        self.seen = texts
        return np.array([np.bincount(ids, minlength=26) for ids in tokens], float)


@pytest.mark.parametrize("spaces", [0, 1, 9])
def test_the_windows_hold_the_whole_text_and_none_is_too_long(rng, spaces):
    text, encoder = "".join(rng.choice([*"abcdefghij", *" " * spaces], 700)), Letters()
    (row,) = encoder.encode([text])
    assert "".join(encoder.seen) == text
    assert max(map(len, encoder.tokens(encoder.seen))) <= 20
    counts = np.bincount(encoder.tokens([text])[0], minlength=26)
    assert row / row.sum() == pytest.approx(counts / counts.sum())


def test_a_text_that_fits_is_tokenized_once(monkeypatch):
    encoder, seen, texts = Letters(), [], ["short", "long" * 9, "short", "brief", "long" * 9]
    tokens = encoder.tokens
    monkeypatch.setattr(encoder, "tokens", lambda some: seen.extend(some) or tokens(some))
    encoder.encode(texts)
    assert encoder.windowed(texts) == Letters().windowed(texts) == 2
    assert [seen.count(text) for text in texts] == [1] * 5


def test_the_end_of_a_long_text_counts(text_model):
    rows = dv.read(CASES / "same-opening.jsonl").embed(text_model).samples
    assert np.linalg.norm(rows, axis=1) == pytest.approx(1, abs=1e-5)
    assert (rows @ rows.T)[np.triu_indices(3, 1)].max() < 0.8


def test_saved_embeddings_of_cut_texts_open_say_so_and_drop_nothing(cli):
    texts, saved = CASES / "same-opening.jsonl", CASES / "same-opening-cut.npz"
    result = cli.run("dedup", texts, "--embeddings", saved)
    assert "3 of 3 texts were truncated at 256 tokens" in result.stderr
    assert result.stdout.startswith("would drop 0 of 3")
    assert "3 of 3 texts were truncated" in cli.run("score", saved).stderr
    assert "openings of texts" in cli.error("dedup", saved)


@pytest.mark.parametrize("text", ["แมวนอนอยู่บนโซฟา", "Где моя новая карта?", "我的银行卡丢了怎么办"])
def test_a_script_that_the_model_cannot_read_is_refused(cli, text_model, tmp_path, text):
    (path := tmp_path / "a.txt").write_text(f"Where is my card?\n{text}\n", "utf-8")
    error = cli.error("score", path, "--embed", text_model)
    assert "line 2 is in a script" in error
    assert f"--embed {MULTILINGUAL}" in error


def test_accents_emoji_and_a_foreign_word_are_no_other_script(text_model):
    texts = ["Où est ma carte ?", "😀 🙂", "The city of Москва is large and cold", "π r² of a disc"]
    assert len(dv.read(pd.DataFrame({"text": texts})).embed(text_model)) == 4
