import pandas as pd
import pytest
from rdkit import Chem

import diversa as dv

SMILES = ["CCO", "c1ccccc1", "Cc1ccccc1", "CC(=O)Oc1ccccc1C(=O)O", "N#N"]
EXPECTED = (5, pytest.approx(dv.vendi(SMILES, kernel="tanimoto")))


def sdf(smiles):
    return "".join(
        f"{Chem.MolToMolBlock(Chem.MolFromSmiles(s))}>  <size>\n{len(s) // 5}\n\n$$$$\n"
        for s in smiles
    )


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.smi", "".join(f"{s}\t{i}\n" for i, s in enumerate(SMILES)), []),
        ("a.SMI", "# a note\nSMILES Name\n\n" + "".join(f"{s} some name\n" for s in SMILES), []),
        ("a.txt", "\n".join(SMILES), ["--kernel", "tanimoto"]),
        ("a.sdf", sdf(SMILES), []),
        ("a.smi", "".join(f"{s} smiles_{i}\n" for i, s in enumerate(SMILES)), []),
        ("a.csv", "\n".join(SMILES), ["--kernel", "tanimoto"]),
        (
            "a.csv",
            pd.DataFrame(
                {"smiles": SMILES, **{f"log of {k} in mols": 0.5 for k in "abcdefghi"}}
            ).to_csv(),
            [],
        ),
        (
            "a.csv",
            pd.DataFrame({"name": "an odd name", "Smiles": SMILES, "mass": 1.5}).to_csv(),
            [],
        ),
        (
            "a.csv",
            pd.DataFrame({"x": SMILES, "y": "z"}).to_csv(),
            ["--column", "x", "--kernel", "tanimoto"],
        ),
    ],
)
def test_every_form_gives_the_tanimoto_score(cli, tmp_path, name, content, options):
    (path := tmp_path / name).write_text(content)
    assert cli.score(path, *options) == EXPECTED


def test_an_invalid_molecule_is_named_by_its_line(cli, tmp_path):
    (path := tmp_path / "a.smi").write_text("\n".join([*SMILES[:2], "", "C1CC", *SMILES[2:]]))
    assert "a.smi: line 4 holds 'C1CC'" in cli.error("score", path)
    assert cli.score(path, "--skip-bad") == EXPECTED
    first = sdf(SMILES[:2])
    (path := tmp_path / "a.sdf").write_text(first + "broken\n$$$$\n" + sdf(SMILES[2:]))
    assert f"line {first.count(chr(10)) + 1} " in cli.error("score", path)
    (groups,) = cli.json("score", path, "--skip-bad", "--by", "size")["by"]
    assert [group["n_samples"] for group in groups["groups"]] == [2, 2, 1]


def test_the_nci_molecules(cli, shared):
    result = cli.json("score", shared / "nci-5k.smi", "--skip-bad")
    assert result["n_samples"] + result["skipped"]["bad"] == 4999
    assert 0 < result["skipped"]["bad"] < 20


@pytest.mark.parametrize("name", ["bits.csv", "bits.txt"])
def test_a_table_of_bits_stays_numbers(cli, tmp_path, rng, name):
    frame = pd.DataFrame(bits := rng.integers(2, size=(9, 12))).add_prefix("bit")
    if name == "bits.csv":
        frame.assign(compound=list("abcdefghi")).to_csv(tmp_path / name)
    else:
        frame.to_csv(tmp_path / name, sep=" ", header=False, index=False)
    expected = dv.vendi(bits, kernel="tanimoto")
    assert cli.score(tmp_path / name, "--kernel", "tanimoto") == (9, pytest.approx(expected))
