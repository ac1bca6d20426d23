"""Tanimoto similarities between RDKit molecules or SMILES strings.

>>> get_tanimoto_K(["CCO", "c1ccccc1"]).tolist()
[[1.0, 0.0], [0.0, 1.0]]
"""

from collections.abc import Callable, Sequence
from typing import Any

from diversa._core._arrays import Array
from diversa._core._errors import InputError, needing
from diversa.kernels._resolve import similarity_of


def disable_rdkit_log() -> None:
    """Silence RDKit's messages."""
    _rdkit().rdBase.DisableLog("rdApp.*")


def enable_rdkit_log() -> None:
    """Show RDKit's messages."""
    _rdkit().rdBase.EnableLog("rdApp.*")


def get_mol(smiles_or_mol: Any) -> Any:
    """The molecule of a SMILES string, or None if it is not valid. A molecule passes through."""
    if not isinstance(smiles_or_mol, str):
        return smiles_or_mol
    return _rdkit().Chem.MolFromSmiles(smiles_or_mol) if smiles_or_mol else None


def get_tanimoto_K(mols: Sequence[Any], fp: str | Callable[[Any], Any] = "morgan") -> Array:
    """The matrix for ``"morgan"`` (radius 2, 1,024 bits), ``"rdk"``, or a function to bits."""
    chem = _rdkit().Chem
    morgan = chem.rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024)
    named = {"morgan": morgan.GetFingerprint, "rdk": chem.RDKFingerprint}
    make = named.get(fp) if isinstance(fp, str) else fp
    if make is None:
        raise InputError(f'fp must be "morgan", "rdk" or a function of a molecule, not {fp!r}.')
    molecules = [get_mol(mol) for mol in mols]
    for row, molecule in enumerate(molecules):
        if molecule is None:
            raise InputError(f"row {row} (counting from 0) is not a valid molecule. Remove it.")
    block = similarity_of("tanimoto", list(map(make, molecules)), None).blocks("float64")
    everything = slice(0, len(molecules))
    return block(everything, everything)


def _rdkit() -> Any:
    with needing("rdkit", "pip install rdkit"):
        import rdkit.Chem.rdFingerprintGenerator

    return rdkit
