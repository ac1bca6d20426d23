import numpy as np
import pytest
import torch
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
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
