"""What every way of turning items into rows has in common, and the one for molecules."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from diversa import _molecules
from diversa._arrays import Array


class BadItem(ValueError):
    """An item cannot be embedded. The message follows its name, as in "is not an image"."""


class Encoder(ABC):
    #: ``model``, ``revision`` and ``preprocessing``: all that decides the rows.
    provenance: dict[str, Any]
    #: How many items are encoded, and saved, at a time.
    chunk = 1024

    def prepare(self, item: Any) -> Any:
        """Decode or check one item, for ``encode``. Raises BadItem."""
        return item

    @abstractmethod
    def encode(self, prepared: list[Any]) -> Array:
        """A row for each prepared item."""

    def truncated(self, prepared: list[Any]) -> int:
        """How many of these the model does not see whole."""
        return 0


class TextEncoder(Encoder):
    def prepare(self, item: str) -> str:
        try:
            item.encode()
        except UnicodeEncodeError:  # JSON can hold one, and no tokenizer takes it
            raise BadItem("has half of a character (a lone surrogate)") from None
        return item


class Fingerprints(Encoder):
    def __init__(self) -> None:
        self.provenance = _molecules.provenance()

    def prepare(self, item: Any) -> Array:
        try:
            return _molecules.fingerprint(item)
        except ValueError as error:
            raise BadItem(str(error)) from None

    def encode(self, prepared: list[Array]) -> Array:
        return np.stack(prepared)
