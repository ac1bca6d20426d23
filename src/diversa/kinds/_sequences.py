"""DNA, RNA and protein sequences. One changed letter makes another sequence."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from diversa._core._errors import InputError
from diversa.embed._encoder import Encoder
from diversa.kinds._base import Evidence, Kind, ModelChoice, SearchedRows, mostly_match
from diversa.kinds.text._kind import TEXT

_LETTERS = re.compile(r"[ACGTUN]{12,}|[acgtun]{12,}|[A-Z]{25,}")
_GAPS = b"-. \t\r\n"


def letters(sequence: str) -> bytes:
    """In upper case, without gaps and white space."""
    return sequence.encode("ascii", "replace").upper().translate(None, _GAPS)


class Sequences(Kind):
    name = "sequences"
    is_string = True
    column = re.compile(r"seq(uence)?$", re.IGNORECASE)
    kernel = "canonical"

    def is_spelled_by(self, texts: Sequence[str]) -> bool:
        return mostly_match(_LETTERS, texts)

    def model_encoder(self, model: ModelChoice, items: Iterable[Any]) -> Encoder:
        if model.name is None:
            raise InputError(
                f"no model is the default for {self}. Name one that was trained on them."
            )
        return TEXT.model_encoder(model, items)

    def identity(self, item: str) -> bytes:
        """A reverse complement is no copy: in primers and transcripts, the strand matters."""
        sequence = letters(item)
        is_rna = not sequence.translate(None, b"ACGUN")  # in a protein, U and T are two residues
        return sequence.replace(b"U", b"T") if is_rna else sequence

    def evidence(self, rows: SearchedRows) -> Evidence:
        # By the letters alone, since a model may give two spellings different rows.
        seen: dict[bytes, int] = {}
        items = sorted(rows.items(range(rows.n)))
        return Evidence(np.array([seen.setdefault(self.identity(item), i) for i, item in items]))


SEQUENCES = Sequences()
