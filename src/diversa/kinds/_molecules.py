"""Molecules, through RDKit. They are compared by Morgan fingerprints, which compounds can share."""

import functools
import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message, needing
from diversa.embed._encoder import BadItem, Encoder
from diversa.kinds._base import Kind, ModelChoice, image_uri, mostly_match

RADIUS, BITS = 2, 2048
_INSTALL = "pip install rdkit"
# RDKit's time and memory grow as the square of the atoms.
_LONGEST = 10_000
# A name may follow. Asking for a carbon and one more sign rules out "1", "C", "no" and "I do".
_SMILES = re.compile(r"(?=\S*[Cc])(Cl|Br|\[[\w@+-]+\]|[BCNOPSFIbcnops\d()=#/\\%.-]){2,}(\s+\S+)?")


class Molecules(Kind):
    """An item is a SMILES string, a mol block, or one of RDKit's molecules or fingerprints."""

    name = "molecules"
    is_word = is_fingerprinted = is_column_sure = True
    column = re.compile("smiles", re.IGNORECASE)
    kernel = "tanimoto"

    def recognizes(self, samples: Any) -> bool:
        dtype = getattr(samples, "dtype", None)
        are_objects = isinstance(dtype, np.dtype) and dtype.kind == "O" and samples.ndim == 1
        if not (are_objects or isinstance(samples, list | tuple)):
            return False
        return is_from_rdkit(next((item for item in samples if item is not None), None))

    def is_spelled_by(self, texts: Sequence[str]) -> bool:
        if not mostly_match(_SMILES, texts):
            return False
        valid = 0
        for text in texts:
            with suppress(ValueError):
                valid += _parsed(text.partition("\t")[0].partition(" ")[0]).GetNumAtoms() > 0
        return valid > 0.8 * len(texts)

    def encoder(self, items: Iterable[Any]) -> Encoder:
        return Fingerprints()

    def model_encoder(self, model: ModelChoice, items: Iterable[Any]) -> Encoder:
        if model.name or model.revision or model.device:
            raise InputError(
                message(
                    "a model takes text or images, and molecules become fingerprints. Drop the "
                    "model and its options, or read SMILES as text with {--kind:text}."
                )
            )
        return Fingerprints()

    def exhibit(self, item: Any) -> tuple[str, str]:
        try:
            return "molecule", image_uri(_drawing(item).encode(), "svg+xml")
        except (ValueError, ImportError):  # beside embeddings, it was never parsed
            return super().exhibit(item)

    def identity(self, item: Any) -> Hashable:
        """Canonical SMILES, with stereochemistry and isotopes. A fingerprint has only itself."""
        if is_fingerprint_vector(item):
            return frozenset(counts_of(item).items())
        try:
            return smiles_of(_molecule(item))
        except ValueError:  # beside embeddings, it was never parsed
            return str(item)


MOLECULES = Molecules()


class Fingerprints(Encoder):
    def __init__(self) -> None:
        with needing("rdkit", _INSTALL):
            import rdkit

        self.provenance = {
            "model": "Morgan fingerprint",
            "revision": f"RDKit {rdkit.__version__}",
            "preprocessing": {"radius": RADIUS, "bits": BITS, "chirality": False},
        }

    def prepare(self, item: Any) -> Array:
        try:
            return fingerprint(item)
        except ValueError as error:
            raise BadItem(str(error)) from None

    def encode(self, prepared: list[Array]) -> Array:
        return np.stack(prepared)


def is_from_rdkit(item: object) -> bool:
    return type(item).__module__.startswith("rdkit.")


def is_fingerprint_vector(item: object) -> bool:
    return hasattr(item, "GetOnBits") or hasattr(item, "GetNonzeroElements")


def is_sparse_vector(item: object) -> bool:
    """Whether it is a fingerprint that may have counts, or up to 2**64 places."""
    return is_fingerprint_vector(item) and "Sparse" in type(item).__name__


def counts_of(vector: Any) -> dict[int, int]:
    """The places of a fingerprint that are not zero."""
    if hasattr(vector, "GetOnBits"):
        return dict.fromkeys(vector.GetOnBits(), 1)
    return dict(vector.GetNonzeroElements())


def fingerprint(item: Any) -> Array:
    """An item's bits. Raises ValueError with what is wrong with it."""
    if is_sparse_vector(item):
        raise ValueError("is a sparse fingerprint, which is compared only with others of its type")
    if is_fingerprint_vector(item):
        return np.frombuffer(item.ToBitString().encode(), np.uint8) - ord("0")
    return _generator().GetFingerprintAsNumPy(_molecule(item))


def smiles_of(molecule: Any) -> str:
    """With RDKit's extensions for relative stereochemistry, which tell a racemate apart."""
    from rdkit import Chem

    fields = Chem.CXSmilesFields.CX_ENHANCEDSTEREO
    return str(Chem.MolToCXSmiles(molecule, Chem.SmilesWriteParams(), fields))


def _molecule(item: Any) -> Any:
    """Without the hydrogens that are drawn out, as the parsers give it."""
    molecule = _parsed(item) if isinstance(item, str) else item
    if not hasattr(molecule, "GetNumAtoms") or not molecule.GetNumAtoms():
        raise ValueError("holds no molecule")
    if molecule is item and molecule.GetNumAtoms() > molecule.GetNumHeavyAtoms():
        from rdkit import Chem, rdBase

        with rdBase.BlockLogs():
            return Chem.RemoveHs(molecule)
    return molecule


def _drawing(text: str) -> str:
    """An SVG picture of a SMILES string or a mol block. Raises ValueError if it is neither."""
    from rdkit.Chem.Draw import rdMolDraw2D

    canvas = rdMolDraw2D.MolDraw2DSVG(200, 150)
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, _parsed(text))
    canvas.FinishDrawing()
    return str(canvas.GetDrawingText())


@functools.cache
def _generator() -> Any:
    with needing("rdkit", _INSTALL):
        from rdkit.Chem import rdFingerprintGenerator

    return rdFingerprintGenerator.GetMorganGenerator(radius=RADIUS, fpSize=BITS)


def _parsed(text: str) -> Any:
    """The molecule of a SMILES string or a mol block. Raises ValueError with the fault."""
    with needing("rdkit", _INSTALL):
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
