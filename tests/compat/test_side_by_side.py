"""Beside vendi-score 0.0.3: the same where it is right, and right where it is wrong."""

import importlib
import inspect
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from PIL import Image
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity

import diversa as dv
from diversa.compat import image_utils, molecule_utils, text_utils, vendi

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*token_pattern")

SENTENCES = [
    "the cat sat on the mat today",
    "the dog sat on the mat",
    "a bird flew over the big red barn",
    "the cat sat on the mat today",
    "why did the Cat cross the road",
]
SMILES = ["CCO", "c1ccccc1", "Cc1ccccc1", "CC(=O)Oc1ccccc1C(=O)O"]


@pytest.fixture(scope="module")
def peer():
    """Its text and image modules import packages that only their data loaders need."""
    import transformers.models.auto.modeling_auto
    import transformers.models.auto.tokenization_auto  # noqa: F401

    absent = ["datasets", "torchvision", "torchvision.models", "torchvision.transforms"]
    absent = [
        name for name in (*absent, "torchvision.transforms.functional") if name not in sys.modules
    ]
    sys.modules.update({name: mock.MagicMock() for name in absent})
    try:
        for name in ("vendi", "text_utils", "image_utils", "molecule_utils"):
            importlib.import_module(f"vendi_score.{name}")
    finally:
        for name in absent:
            del sys.modules[name]
    return sys.modules["vendi_score"]


@pytest.fixture
def pictures(rng):
    return [Image.fromarray(rng.integers(256, size=(20, 20, 3), dtype=np.uint8)) for _ in range(5)]


@pytest.mark.parametrize("ours", [vendi, text_utils, image_utils, molecule_utils])
def test_every_function_but_the_loaders_has_the_peers_signature(peer, ours):
    theirs = getattr(peer, ours.__name__.rpartition(".")[2])
    apart = ("get_cifar", "get_mn", "add_", "load_", "plot_", "get_inception", "inception_")

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, str(p.default)) for p in found]

    for name, function in inspect.getmembers(theirs, inspect.isfunction):
        if function.__module__ == theirs.__name__ and not name.startswith(apart):
            assert parameters(getattr(ours, name)) == parameters(function)


@pytest.mark.parametrize("q", [0.5, 1, 2, "inf"])
def test_matrices_features_and_functions(peer, rng, q):
    x, p = rng.normal(size=(9, 12)), rng.dirichlet(np.ones(9))
    matrix = cosine_similarity(x)
    for name, arguments in (
        ("score_K", (matrix, q, p)),
        ("score_K", (x @ x.T, q, None, True)),
        ("score_X", (x, 1, p)),
        ("score_X", (x / np.linalg.norm(x, axis=1)[:, None], 1, None, False)),
        ("score_dual", (x.T, q)),
        ("score", (x, np.dot, q, p, True)),
        ("score", ([0, 0.5, 3], lambda a, b: np.exp(-abs(a - b)), q)),
        ("entropy_q", (p, q)),
        ("weight_K", (matrix, p)),
        ("weight_K", (matrix,)),
        ("normalize_K", (x @ x.T,)),
        ("intdiv_K", (matrix, 2, p)),
    ):
        np.testing.assert_allclose(
            getattr(vendi, name)(*arguments), getattr(peer.vendi, name)(*arguments), 1e-6
        )


def test_where_the_peer_is_wrong_on_numbers(peer, rng, oracle):
    x, low = rng.normal(size=(30, 12)), rng.normal(size=(30, 3)) @ rng.normal(size=(3, 20))
    matrix, counts = cosine_similarity(x), rng.integers(1, 5, size=30)
    for name, arguments, right in (
        ("score_X", (x, 2), oracle(x, 2)),
        ("score_dual", (low, 0), 3),
        ("score_K", (sparse.csr_matrix(matrix),), oracle(x)),
        ("score_K", (matrix, 1, counts), oracle(x, weights=counts)),
    ):
        assert getattr(vendi, name)(*arguments) == pytest.approx(right)
        assert getattr(peer.vendi, name)(*arguments) != pytest.approx(right, rel=0.01)
    assert vendi.score_K(matrix, np.inf) == pytest.approx(oracle(x, np.inf))
    expected = peer.vendi.intdiv_K(matrix, 2)
    assert vendi.intdiv_X(x, 2) == pytest.approx(expected)
    assert vendi.intdiv(x, lambda a, b: cosine_similarity([a], [b]).item(), 2) == pytest.approx(
        expected
    )
    for call in (lambda: vendi.score_K(x @ x.T), lambda: vendi.score_X(x, normalize=False)):
        with pytest.raises(dv.InputError, match="ormaliz"):
            call()


def test_it_never_estimates(monkeypatch, oracle, rng):
    monkeypatch.setattr("diversa.spectral._choice.EXACT_SIDE", 100)
    x = sparse.csr_array(rng.random((300, 400)) * (rng.random((300, 400)) < 0.05))
    assert not dv.spectrum(x).exact
    assert vendi.score_X(x) == pytest.approx(oracle(x.toarray()), rel=1e-9)


def test_texts(peer):
    split, theirs = str.split, peer.text_utils
    for name, arguments in (
        ("single_ngram_diversity", (SENTENCES, 2, split)),
        ("ngram_diversity", (SENTENCES, [1, 2, 3], split)),
        ("self_bleu", (SENTENCES, split)),
        ("pairwise_bleu", (SENTENCES, split)),
        ("bleu", ([s.split() for s in SENTENCES[:3]], [s.split() for s in SENTENCES[3:]])),
    ):
        assert getattr(text_utils, name)(*arguments) == pytest.approx(
            getattr(theirs, name)(*arguments)
        )
    # The peer's own function fails on SciPy 1.14 and later, so these are its steps.
    counts = [theirs.get_ngrams(SENTENCES, n, split) for n in (1, 2, 3, 4)]
    expected = peer.vendi.score_K(np.mean([cosine_similarity(c) for c in counts], axis=0))
    assert text_utils.ngram_vendi_score(SENTENCES, tokenizer=split) == pytest.approx(expected)
    assert (text_utils.get_ngrams(SENTENCES, 2, split) != counts[1]).nnz == 0


@pytest.mark.filterwarnings("ignore:NLTK's sentence splitter")
def test_where_the_peer_is_wrong_on_texts(peer):
    assert text_utils.ngram_vendi_score(["yes", "yes", "can't"]) == pytest.approx(dv.hill([2, 1]))
    hyp, ref = SENTENCES[:2]
    right = sentence_bleu(
        [ref.split()], hyp.split(), smoothing_function=SmoothingFunction().method1
    )
    assert text_utils.bleu([hyp], [ref]) == pytest.approx(right)
    assert peer.text_utils.bleu([hyp], [ref], str.split) != pytest.approx(right, rel=0.01)


def test_text_embeddings(peer, text_model):
    from transformers import AutoModel, AutoTokenizer

    pair = AutoModel.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    expected = peer.text_utils.embedding_vendi_score(SENTENCES, *pair)
    assert text_utils.embedding_vendi_score(SENTENCES, model_path=text_model) == pytest.approx(
        expected, rel=1e-5
    )
    pair[0].train()  # with dropout on, and a last batch of one
    assert text_utils.embedding_vendi_score(SENTENCES, *pair, batch_size=4) == pytest.approx(
        expected, rel=1e-5
    )


def test_images(peer, pictures, oracle):
    theirs = peer.image_utils
    np.testing.assert_equal(
        image_utils.get_pixel_vectors(pictures), theirs.get_pixel_vectors(pictures)
    )
    assert image_utils.pixel_vendi_score(pictures) == pytest.approx(
        theirs.pixel_vendi_score(pictures)
    )
    small = [np.array(picture.resize((4, 4))) for picture in pictures]
    assert image_utils.pixel_vendi_score(pictures, 4) == pytest.approx(oracle(small))
    grey = pictures[0].convert("L")
    assert image_utils.pixel_vendi_score(
        [grey, grey.convert("RGB"), grey.convert("P")]
    ) == pytest.approx(1)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1200, 8))
    expected = theirs.embedding_vendi_score(pictures, model=model, transform=image_utils._to_tensor)
    assert image_utils.embedding_vendi_score(pictures, 4, model=model) == pytest.approx(
        expected, rel=1e-5
    )


def test_the_default_image_model_is_named(pictures, vision_model):
    with pytest.warns(UserWarning, match=vision_model):
        assert image_utils.get_embeddings(pictures[:1]).shape == (1, 384)


@pytest.mark.parametrize("kind", ["morgan", "rdk"])
def test_molecules(peer, kind):
    from rdkit import Chem

    molecules = [molecule_utils.get_mol(smiles) for smiles in SMILES]
    expected = peer.molecule_utils.get_tanimoto_K(molecules, kind)
    np.testing.assert_allclose(molecule_utils.get_tanimoto_K(molecules, kind), expected)
    if kind == "rdk":
        np.testing.assert_allclose(
            molecule_utils.get_tanimoto_K(molecules, Chem.RDKFingerprint), expected
        )
    assert molecule_utils.get_mol("C1CC") is molecule_utils.get_mol("") is None


def test_the_tokenizer_of_scikit_learn_keeps_words_of_two_characters():
    assert text_utils.sklearn_tokenizer()("a red fox") == ["red", "fox"]
