"""Molecules as Morgan fingerprints, through RDKit."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import needing
from diversa._locks import importing

RADIUS, BITS = 2, 2048
# RDKit's time and memory grow as the square of the atoms.
_LONGEST = 10_000


def is_from_rdkit(item: object) -> bool:
    return type(item).__module__.startswith("rdkit.")


def fingerprint(item: Any) -> Array:
    """The bits of a SMILES string, a mol block, a molecule or a bit vector.

    Raises ValueError with what is wrong with it.
    """
    if hasattr(item, "ToBitString"):
        return np.frombuffer(item.ToBitString().encode(), np.uint8) - ord("0")
    generator, molecule = _generator(), _parsed(item) if isinstance(item, str) else item
    if not hasattr(molecule, "GetNumAtoms") or not molecule.GetNumAtoms():
        raise ValueError("holds no molecule")
    return generator.GetFingerprintAsNumPy(molecule)


def drawing(text: str) -> str:
    """An SVG picture of a SMILES string or a mol block. Raises ValueError if it is neither."""
    with importing:
        from rdkit.Chem.Draw import rdMolDraw2D

    canvas = rdMolDraw2D.MolDraw2DSVG(200, 150)
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, _parsed(text))
    canvas.FinishDrawing()
    return str(canvas.GetDrawingText())


def provenance() -> dict[str, Any]:
    """How the fingerprints are made, in the form that saved embeddings record."""
    with needing("rdkit", "pip install rdkit"):
        import rdkit

    return {
        "model": "Morgan fingerprint",
        "revision": f"RDKit {rdkit.__version__}",
        "preprocessing": {"radius": RADIUS, "bits": BITS, "chirality": False},
    }


@functools.cache
def _generator() -> Any:
    with needing("rdkit", "pip install rdkit"):
        from rdkit.Chem import rdFingerprintGenerator

    return rdFingerprintGenerator.GetMorganGenerator(radius=RADIUS, fpSize=BITS)


def _parsed(text: str) -> Any:
    """The molecule of a SMILES string or a mol block. Raises ValueError with the fault."""
    with importing:
        from rdkit import Chem, rdBase

    is_block = "\nM  END" in text
    parse: Any = Chem.MolFromMolBlock if is_block else Chem.MolFromSmiles
    text = text if is_block else text.strip()
    fault = f"holds {text[:60]!r}, which is not valid SMILES"
    if is_block:
        fault = "is not a valid molecule"
    if len(text) > _LONGEST * (100 if is_block else 1):
        raise ValueError(f"is too long: the limit is {_LONGEST:,} characters of SMILES, or 1 MB")
    # RDKit takes what follows a space as a name, and so would read "I like cats" as iodine.
    if not is_block and (not text.isascii() or len(text.partition(" |")[0].split()) > 1):
        raise ValueError(fault)
    with rdBase.BlockLogs():
        if (molecule := parse(text)) is not None:
            return molecule
        unchecked = parse(text, sanitize=False)
        problems = ()
        with suppress(RuntimeError):
            problems = () if unchecked is None else Chem.DetectChemistryProblems(unchecked)
    raise ValueError(fault + (f" ({problems[0].Message().strip()})" if problems else ""))
