import shutil

import pytest

from diversa.embed import _models
from diversa.embed._encoder import describe_model, same_model
from diversa.embed._images import Pixels
from diversa.embed._texts import text_encoder
from diversa.kinds._molecules import Fingerprints

MODEL = {
    "model": "encoder",
    "revision": "sha256:" + "0" * 64,
    "preprocessing": {"max_tokens": 256, "prompt": "", "modules": ["Transformer", "Pooling"]},
    "truncated": 0,
}


def with_steps(**steps):
    return {"preprocessing": MODEL["preprocessing"] | steps}


@pytest.mark.parametrize(
    "change", [{"truncated": 7}, {"model": "its folder, renamed"}, with_steps(modules=["Other"])]
)
def test_the_same_files_used_alike_are_one_model(change):
    assert same_model(MODEL, MODEL | change)


@pytest.mark.parametrize(
    "change",
    [{"revision": "sha256:" + "1" * 64}, with_steps(prompt="query: "), Pixels().provenance],
)
def test_other_files_or_another_prefix_are_another_model_and_read_so(change):
    assert not same_model(MODEL, MODEL | change)
    assert describe_model(MODEL) != describe_model(MODEL | change)


def test_fingerprints_are_one_model_in_every_release_of_rdkit():
    fingerprints = Fingerprints().provenance
    assert same_model(fingerprints, fingerprints | {"revision": "RDKit 2024.03.4"})
    assert not same_model(fingerprints, Pixels().provenance)


def test_a_hub_name_its_cached_folder_and_a_copy_are_one_model(text_model, tmp_path):
    cached = _models.locate(text_model, None).folder
    names = [text_model, "all-MiniLM-L6-v2", cached, shutil.copytree(cached, tmp_path / "copy")]
    made = [text_encoder(str(name), None, "cpu", 2).provenance for name in names]
    assert all(same_model(first, second) for first in made for second in made)
    assert made[2] == made[0]
    (tmp_path / "copy/sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    changed = _models.locate(str(tmp_path / "copy"), None).provenance(made[0]["preprocessing"])
    assert not same_model(made[0], changed)


def test_an_earlier_file_knows_a_cached_folder_by_its_name():
    from_hub = MODEL | {"model": "owner/encoder", "revision": "a" * 40}
    assert same_model(from_hub, MODEL | {"model": "a" * 40})
    assert not same_model(from_hub, MODEL | {"model": "b" * 40})
    assert not same_model(from_hub, from_hub | {"revision": "b" * 40})
