import pytest

from diversa.embed._encoder import describe_model, same_model
from diversa.embed._images import Pixels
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
