"""The kinds that diversa knows, and which of them some samples are."""

from collections.abc import Sequence
from typing import Any

from diversa._core import _checks
from diversa._core._errors import argument
from diversa.kinds._base import Kind
from diversa.kinds._images import IMAGES
from diversa.kinds._molecules import MOLECULES
from diversa.kinds._numbers import ABUNDANCE, MEASUREMENTS, NUMBERS
from diversa.kinds._sequences import SEQUENCES
from diversa.kinds.text._kind import TEXT
from diversa.kinds.text._tokens import first_texts

#: Where samples could be of several kinds, the earlier is taken.
KINDS: list[Kind] = [
    IMAGES,
    SEQUENCES,
    MOLECULES,
    TEXT,
    MEASUREMENTS,
    NUMBERS,
]
#: This many texts tell whether they are a notation, such as SMILES.
TEXTS_LOOKED_AT = 50


def kind_named(name: Any) -> Kind:
    kinds = {kind.name: kind for kind in (*KINDS, ABUNDANCE)}
    return kinds[_checks.one_of(name, argument("kind"), list(kinds))]


def file_kinds(asked: Kind | None = None) -> list[Kind]:
    """Those whose items are files, of the kinds that were asked for."""
    return [kind for kind in KINDS if kind.suffixes and asked in (None, kind)]


def kind_of_texts(texts: Sequence[str]) -> Kind:
    return next((kind for kind in KINDS if kind.is_spelled_by(texts)), TEXT)


def kind_of(samples: Any) -> Kind:
    """The kind of a list or an array."""
    if TEXT.recognizes(samples):
        return kind_of_texts(first_texts(samples, TEXTS_LOOKED_AT))
    return next((kind for kind in KINDS if kind.recognizes(samples)), NUMBERS)
