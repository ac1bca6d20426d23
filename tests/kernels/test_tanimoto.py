import numpy as np
import pytest
import torch
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors
from scipy import sparse
from scipy.spatial.distance import cdist

import diversa as dv

SMILES = ["CCO", "OCC", "c1ccccc1", "Cc1ccccc1", "CC(=O)Oc1ccccc1C(=O)O", "[Na+].[Cl-]"]


@pytest.mark.parametrize(
    "form", [np.array, np.uint8, sparse.csr_array, torch.tensor, lambda x: x * 1e30]
)
@pytest.mark.parametrize("q", [0, 1, 2])
def test_on_bits_it_is_jaccards_and_empty_rows_are_alike(rng, form, q):
    bits = rng.random((40, 600)) < 0.6
    bits[[3, 7]] = False
    expected = dv.vendi(1 - cdist(bits, bits, "jaccard"), kernel="precomputed", q=q)
    assert float(dv.vendi(form(bits), kernel="tanimoto", q=q)) == pytest.approx(expected)


def test_molecules_get_rdkits_similarity_of_morgan_fingerprints():
    molecules = [Chem.MolFromSmiles(smiles) for smiles in SMILES]
    bits = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprints(
        molecules
    )
    expected = dv.vendi(
        [DataStructs.BulkTanimotoSimilarity(b, bits) for b in bits], kernel="precomputed"
    )
    scores = dv.vendi(SMILES, kernel="tanimoto"), dv.vendi(molecules), dv.vendi(bits)
    assert scores == pytest.approx([expected] * 3)


def test_tensors_give_gradients():
    x = torch.rand(5, 4, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: dv.vendi(x, kernel="tanimoto"), x)


@pytest.mark.parametrize("bad", ["C1CC", "I like cats", "", None, "C(C)(C)(C)(C)C"])
def test_an_invalid_molecule_is_named(bad, capfd):
    with pytest.raises(dv.InputError, match="row 1 "):
        dv.vendi(["CCO", bad], kernel="tanimoto")
    assert not capfd.readouterr().err


MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2)
CHAINS = [Chem.MolFromSmiles(smiles) for smiles in [*SMILES, "CCCCCCCCO", "CCCCCCCCCCCCO"]]


@pytest.mark.parametrize(
    "make",
    [
        MORGAN.GetCountFingerprint,
        MORGAN.GetSparseCountFingerprint,
        MORGAN.GetSparseFingerprint,
        rdFingerprintGenerator.GetMorganGenerator(fpSize=16).GetCountFingerprint,
        rdMolDescriptors.GetMACCSKeysFingerprint,
    ],
)
def test_every_type_of_fingerprint_gets_rdkits_similarity(make):
    vectors = list(map(make, CHAINS))
    matrix = [[DataStructs.TanimotoSimilarity(a, b) for a in vectors] for b in vectors]
    assert dv.vendi(vectors) == pytest.approx(dv.vendi(matrix, kernel="precomputed"))
    assert dv.rarity(vectors) == pytest.approx(dv.rarity(matrix, kernel="precomputed"))


def test_count_fingerprints_are_copies_only_with_the_same_counts():
    vectors = list(map(MORGAN.GetSparseCountFingerprint, CHAINS))
    assert dv.duplicates(vectors).match.tolist() == [-1, 0, -1, -1, -1, -1, -1, -1]
    assert dv.duplicates(vectors[:2], against=vectors[:0:-1]).redundant == 2


@pytest.mark.parametrize("other", [MORGAN.GetSparseCountFingerprint, MORGAN.GetFingerprint])
@pytest.mark.parametrize("order", [1, -1])
def test_fingerprints_of_two_types_are_refused(other, order):
    with pytest.raises(dv.InputError, match="row 1 .* fingerprint"):
        dv.vendi([MORGAN.GetCountFingerprint(CHAINS[0]), other(CHAINS[0])][::order])


def test_the_search_for_copies_reaches_exactly_as_far_as_the_threshold():
    # Of all pairs with one Tanimoto, those of equal size have the least cosine.
    bits = np.array([np.arange(105) < 100, np.arange(105) >= 5], float)
    points, radius = dv.kernels.Tanimoto().bound_to(bits, None).vicinity(95 / 105)
    assert radius == pytest.approx(np.linalg.norm(np.subtract(*points(slice(0, 2)))), rel=1e-3)
