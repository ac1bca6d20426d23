import pytest

import diversa as dv

Chem = pytest.importorskip("rdkit.Chem")


@pytest.mark.parametrize("threshold", [None, 1])
def test_compounds_that_share_a_fingerprint_are_kept(cases, threshold):
    data = dv.read(cases / "chain-lengths.smi")
    assert dv.duplicates(data, threshold=threshold).redundant == 0
    assert dv.duplicates(data, kernel="tanimoto").redundant == 2


@pytest.mark.parametrize("form", [str, Chem.MolFromSmiles])
def test_a_copy_is_the_same_compound_with_the_same_stereochemistry(form):
    smiles = ["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "C/C=C/C", "C/C=C\\C", "C1CCCCC1"]
    smiles += ["C1CCCCCCC1", "c1ccccc1", "C1=CC=CC=C1", "OC(=O)[C@@H](N)C"]
    molecules = list(map(form, smiles))
    keys = [Chem.MolToInchi(Chem.MolFromSmiles(text)) for text in smiles]
    expected = [keys.index(key) if keys.index(key) < i else -1 for i, key in enumerate(keys)]
    assert dv.duplicates(molecules).match.tolist() == expected
    assert dv.duplicates(molecules[:7], against=molecules[7:]).redundant == 2


def test_hydrogens_that_are_drawn_out_make_no_other_molecule():
    aspirin = Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O")
    assert dv.vendi([aspirin, Chem.AddHs(aspirin)]) == pytest.approx(1)
    assert dv.duplicates([aspirin, Chem.AddHs(aspirin)]).redundant == 1


def test_a_lower_threshold_asks_for_analogues(cases):
    assert dv.duplicates(dv.read(cases / "chain-lengths.smi"), threshold=0.9).redundant == 2
