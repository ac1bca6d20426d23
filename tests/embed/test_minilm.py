"""The default text model on ONNX Runtime, against sentence-transformers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diversa as dv
from diversa._core._errors import MissingPackage
from diversa.embed import _minilm, _models, _texts
from diversa.embed._encoder import same_model
from diversa.embed._minilm import NAME, MiniLM
from diversa.embed._texts import TextModel, text_encoder
from diversa.storage import _embeddings

CASES = Path(__file__).parents[1] / "kinds" / "cases"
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
def original(text_model):
    return _models.locate(text_model, None)


@pytest.fixture(scope="module")
def general(original):
    return TextModel(original, "cpu", 4)


def linked(source, folder):
    """A copy of a model that takes no room. Unlink a file before changing it."""

    def link(path, copy):
        Path(copy).unlink(missing_ok=True)
        os.symlink(Path(path).resolve(), copy)

    return shutil.copytree(source, folder, copy_function=link, dirs_exist_ok=True)


@pytest.fixture
def hub(original, onnx_folder, tmp_path, monkeypatch):
    """The folder that a stand-in for the hub gives for the default model, with both its weights."""
    folder = linked(original.folder, tmp_path / "hub" / original.commit)
    linked(onnx_folder / "onnx", folder / "onnx")

    def download(name, **_):
        assert name == NAME
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return folder


def uninstall(monkeypatch, *packages):
    for package in packages:
        monkeypatch.setitem(sys.modules, package, None)


@pytest.mark.parametrize("batch_size", [1, 32])
def test_its_rows_are_those_of_sentence_transformers(general, onnx_folder, batch_size):
    direct = text_encoder(str(onnx_folder), None, "cpu", batch_size)
    rows = direct.encode(TEXTS)
    assert (type(direct), rows.dtype) == (MiniLM, np.float32)
    np.testing.assert_allclose(rows, general.encode(TEXTS), atol=2e-6)
    assert direct.windowed(TEXTS) == general.windowed(TEXTS) == 2


@pytest.mark.parametrize("name", [NAME, "all-MiniLM-L6-v2"])
def test_a_run_that_was_stopped_on_pytorch_has_the_key_to_go_on(hub, original, name):
    (hub / "data_config.json").write_text("[]")  # a download may have such extras
    earlier = TextModel(original._replace(folder=str(hub)), "cpu", 2).provenance
    (hub / "model.safetensors").unlink()
    assert json.dumps(text_encoder(name, None, "cpu", 2).provenance) == json.dumps(earlier)


def test_any_copy_is_the_model_of_earlier_files(onnx_folder, tmp_path, cli):
    (folder := tmp_path / "renamed").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (folder / Path(name).name).symlink_to((onnx_folder / name).resolve())
    saved = CASES / "same-opening-cut.npz"
    for name in (_minilm.COPY, str(folder)):
        made = text_encoder(name, None, None, 2).provenance
        assert made["model"] == NAME  # which sets the threshold for duplicates
        assert same_model(made, _embeddings.provenance(str(saved)))
    new = tmp_path / "new.npz"
    cli.json("embed", CASES / "same-opening.jsonl", "--embed", folder, "-o", new)
    assert cli.score(saved, new)[0] == 6


def test_the_default_imports_no_pytorch_and_leaves_no_telemetry(hub, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    code = (
        "import sys, huggingface_hub, diversa as dv;"
        f"huggingface_hub.snapshot_download = lambda *_, **__: {str(hub)!r};"
        f"dv.vendi(dv.read({str(CASES / 'same-opening.jsonl')!r}).embed(device='cpu'));"
        "assert not {'torch', 'transformers', 'sentence_transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not list(home.rglob("onnxruntime")) + list(home.rglob("Microsoft"))


def test_without_its_onnx_file_it_runs_on_pytorch_or_says_how(hub, monkeypatch):
    shutil.rmtree(hub / "onnx")
    assert isinstance(text_encoder(NAME, None, "cpu", 2), TextModel)
    uninstall(monkeypatch, "sentence_transformers")
    with pytest.raises(dv.InputError, match="without onnx/model.onnx.*install sentence-transf"):
        text_encoder(NAME, None, "cpu", 2)


def test_without_onnx_runtime_it_runs_on_pytorch_or_names_the_light_install(hub, monkeypatch):
    uninstall(monkeypatch, "onnxruntime")
    assert isinstance(text_encoder(NAME, None, "cpu", 2), TextModel)
    uninstall(monkeypatch, "sentence_transformers")
    with pytest.raises(MissingPackage, match="pip install onnxruntime tokenizers huggingface_hub$"):
        text_encoder(NAME, None, None, 2)
    with pytest.raises(MissingPackage, match="pip install sentence-transformers$"):
        text_encoder("intfloat/e5-small-v2", None, None, 2)


def test_a_gpu_is_left_to_pytorch(hub, onnx_folder, monkeypatch):
    import torch

    monkeypatch.setattr(_texts, "TextModel", lambda *_: "on PyTorch")
    monkeypatch.setattr(_texts, "_GPU_DRIVERS", [hub])
    monkeypatch.setattr(_texts._checks, "device", lambda _: torch.device("cuda"))
    assert (
        text_encoder(NAME, None, "cuda:1", 2) == text_encoder(NAME, None, None, 2) == "on PyTorch"
    )
    assert isinstance(text_encoder(NAME, None, torch.device("cpu"), 2), MiniLM)
    with pytest.raises(dv.InputError, match="only an ONNX file.*Drop device="):
        text_encoder(str(onnx_folder), None, "cuda", 2)
    uninstall(monkeypatch, "sentence_transformers")
    assert isinstance(text_encoder(NAME, None, None, 2), MiniLM)


def test_a_changed_copy_is_not_run_from_its_stale_onnx_file(hub):
    assert isinstance(text_encoder(str(hub), None, "cpu", 2), MiniLM)
    (hub / "sentence_bert_config.json").unlink()
    (hub / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    assert text_encoder(str(hub), None, "cpu", 2).provenance["preprocessing"]["max_tokens"] == 8


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "added_tokens.json"])
def test_other_weights_or_words_are_noticed(hub, name):
    (hub / name).unlink(missing_ok=True)
    (hub / name).write_text("{}")
    with pytest.raises(dv.InputError, match=f"has a changed {name}"):
        MiniLM(str(hub), None, 2)


def test_an_unknown_onnx_file_is_not_opened_whatever_it_links_to(onnx_folder, tmp_path):
    graph = linked(onnx_folder, tmp_path / "model") / "onnx/model.onnx"
    (blob := tmp_path / "blobs" / _models.sha256(graph)).parent.mkdir()
    blob.write_bytes(b"another graph")
    graph.unlink()
    graph.symlink_to(blob)
    with pytest.raises(dv.InputError, match="unknown or damaged ONNX file, which is never run"):
        text_encoder(str(tmp_path / "model"), None, "cpu", 2)
