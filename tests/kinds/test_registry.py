import io
import re
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.embed._encoder import Encoder
from diversa.kinds import _registry
from diversa.kinds._base import Kind


class Spectra(Encoder):
    def __init__(self):
        self.provenance = {"model": "spectra", "revision": None, "preprocessing": {}}

    def encode(self, prepared):
        return np.abs(np.fft.rfft([Audio().decoded(item) for item in prepared]))


class Audio(Kind):
    name = "audio"
    suffixes = (".wav",)
    magic = re.compile(rb"RIFF....WAVE", re.S)

    def decoded(self, item):
        with wave.open(io.BytesIO(item)) as sound:
            return np.frombuffer(sound.readframes(256), np.int16)

    def encoder(self, items):
        return Spectra()


@pytest.fixture
def sounds(tmp_path):
    (folder := tmp_path / "sounds").mkdir()
    for name, pitch in zip("abcd", (8, 16, 8, 32), strict=True):
        with wave.open(str(folder / f"{name}.wav"), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes((1e4 * np.sin(np.arange(256) * np.pi * pitch / 128)).astype(np.int16))
    _registry.KINDS.append(Audio())
    yield folder
    _registry.KINDS.pop()


def test_a_new_kind_takes_one_class_and_one_line(cli, sounds, tmp_path):
    expected = (4, pytest.approx(dv.hill([2, 1, 1]), rel=1e-3))
    files = sorted(sounds.iterdir())
    pd.DataFrame({"clip": map(str, files)}).to_csv(tmp_path / "paths.csv")
    pd.DataFrame({"clip": map(Path.read_bytes, files)}).to_parquet(tmp_path / "bytes.parquet")
    for source in (sounds, tmp_path / "paths.csv", tmp_path / "bytes.parquet"):
        assert cli.score(source) == cli.score(source, "--kind", "audio") == expected
    assert cli.json("dedup", sounds, "-o", tmp_path / "kept")["kind"] == "audio"
    assert sorted(path.stem for path in (tmp_path / "kept").iterdir()) == ["a", "b", "d"]
    assert "c.wav" in dv.report(dv.read(sounds))._repr_html_()
    embedded = dv.read(sounds).embed(np.stack, path=tmp_path / "waves.npz")
    reopened = dv.read(sounds, embeddings=tmp_path / "waves.npz")
    assert reopened.samples.shape == embedded.samples.shape == (4, 256)


def test_nothing_outside_the_kinds_compares_the_name_of_one():
    names = "|".join(kind.name for kind in _registry.KINDS if kind.name != "text")  # a cell's too
    comparison = re.compile(rf'(==|!=| in) \(?(None, )?"({names})"')
    for path in Path(dv.__file__).parent.rglob("*.py"):
        assert not comparison.search(path.read_text("utf-8")), path


def test_one_changed_letter_makes_another_sequence(rng):
    gene = "".join(rng.choice(list("ACGT"), 900))
    variant = gene[:400] + "CGTA"["ACGT".index(gene[400])] + gene[401:]
    as_rna = gene.replace("T", "U").lower()
    assert dv.duplicates([gene, variant, as_rna]).match.tolist() == [-1, -1, 0]
    assert dv.duplicates([gene, variant], threshold=0.9).redundant == 1


def test_embed_takes_a_function_and_checks_what_it_returns():
    data = dv.read(pd.DataFrame({"text": ["a red fox", "a hen", "an old oak"]}))
    embedded = data.embed(lambda texts: [[len(text), 1] for text in texts], batch_size=2)
    assert embedded.samples.tolist() == [[9, 1], [5, 1], [10, 1]]
    for function in (
        lambda texts: [[1, 2]],
        lambda texts: np.eye(len(texts)),
        lambda t: [1] * len(t),
    ):
        with pytest.raises(dv.InputError, match="Return a row for each item"):
            data.embed(function, batch_size=2)
