"""What every way of turning items into rows has in common, and the one for a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array, to_numpy
from diversa._errors import InputError


class BadItem(ValueError):
    """An item cannot be embedded. The message follows its name, as in "is not an image"."""


class Encoder(ABC):
    #: ``model``, ``revision`` and ``preprocessing``: all that decides the rows.
    provenance: dict[str, Any]
    #: How many items are encoded, and saved, at a time.
    chunk = 1024
    #: Whether the provenance tells it from any other, so that a stopped run's parts may be used.
    can_resume = True

    def prepare(self, item: Any) -> Any:
        """Decode or check one item, for ``encode``. Raises BadItem."""
        return item

    @abstractmethod
    def encode(self, prepared: list[Any]) -> Array:
        """A row for each prepared item."""

    def windowed(self, prepared: list[Any]) -> int:
        """How many of these are too long for the model to take at once."""
        return 0


class FunctionEncoder(Encoder):
    """``function`` takes a list of items, each of which has been through ``decoded``."""

    can_resume = False

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        decoded: Callable[[Any], Any],
        revision: str | None,
        batch_size: int,
    ) -> None:
        self._function, self._decoded, self.chunk = function, decoded, batch_size
        self._name = getattr(function, "__qualname__", type(function).__qualname__)
        self._width: int | None = None
        self.provenance = {"model": self._name, "revision": revision, "preprocessing": {}}

    def prepare(self, item: Any) -> Any:
        return self._decoded(item)

    def encode(self, prepared: list[Any]) -> Array:
        rows = to_numpy(_checks.numbers(self._function(prepared), f"the result of {self._name}"))
        self._width = self._width or (rows.shape[-1] if rows.ndim == 2 else None)
        if rows.shape != (len(prepared), self._width):
            raise InputError(
                f"{self._name} returned shape {rows.shape} for {len(prepared):,} items. Return a "
                "row for each item, with the same number of columns every time."
            )
        return np.array(rows)  # the function may use its buffer again
