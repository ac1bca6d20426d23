"""The default text model run directly, against sentence-transformers."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from diversa.embed import _minilm, _models
from diversa.embed._texts import TextModel, text_encoder

TEXTS = [
    "Where is my card?",
    "Where is my pin?",
    "  Ünïcödé, 中文 and 🙂\tin one\nTEXT\x00\x85 ",
    "a [SEP] b [PAD] [MASK]",
    "\u200b",
    "x" * 200,
    "Where is my card?",
    *("word " * (count - 1) + "end" for count in (254, 255, 600)),
]


@pytest.fixture(scope="module")
def files(text_model):
    return _models.locate(text_model, None)


@pytest.mark.parametrize("onednn", {False, _minilm._HAS_ONEDNN})
def test_its_rows_and_their_record_are_those_of_sentence_transformers(files, monkeypatch, onednn):
    monkeypatch.setattr(_minilm, "_HAS_ONEDNN", onednn)
    general = TextModel(files, "cpu", 4)
    expected = general.encode(TEXTS)
    for batch_size in (1, 4):
        direct = text_encoder(files.name, None, "cpu", batch_size)
        assert isinstance(direct, _minilm.MiniLM)
        with torch.autocast("cpu"):
            rows = direct.encode(TEXTS)
        assert rows.dtype == np.float32
        np.testing.assert_allclose(rows, expected, atol=2e-6)
    assert direct.provenance == general.provenance
    assert direct.windowed(TEXTS) == general.windowed(TEXTS) == 2


def test_a_changed_copy_is_not_taken_for_it(files, tmp_path):
    folder = shutil.copytree(files.folder, tmp_path / "copy")
    copy = files._replace(folder=str(folder))
    assert _minilm.is_minilm(copy)
    (folder / "added_tokens.json").write_text('{"banking": 30522}')
    assert not _minilm.is_minilm(copy)
    (folder / "added_tokens.json").unlink()
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    changed = text_encoder(str(folder), None, "cpu", 2)
    assert changed.provenance["preprocessing"]["max_tokens"] == 8


def test_it_spares_the_slow_imports(text_model):
    code = (
        "import sys; from diversa.embed._texts import text_encoder;"
        f"text_encoder({text_model!r}, None, 'cpu', 2).encode(['a']);"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
