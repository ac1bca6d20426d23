"""What every way of turning items into rows has in common, and the record of what made them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, to_numpy
from diversa._core._display import count
from diversa._core._errors import InputError

Provenance: TypeAlias = Mapping[str, Any]

# A hub model's commit, or the digest of a folder.
_FILES_REVISION = re.compile(r"[0-9a-f]{40}|sha256:[0-9a-f]+")
# The choices that diversa makes. The other entries follow from the model's files or from the
# input, and each version of a library words them in its own way.
_CHOICES = ("prompt", "output", "resize", "radius", "bits", "chirality")


def is_provenance(value: Any) -> bool:
    """Whether a value from a file has the keys of a provenance."""
    has_names = isinstance(value, dict) and {"model", "revision"} <= value.keys()
    return has_names and isinstance(value.get("preprocessing"), dict)


def are_pixels(provenance: Provenance | None) -> bool:
    return provenance is not None and provenance["model"] == "pixels"


def is_fingerprint(provenance: Provenance | None) -> bool:
    return provenance is not None and "bits" in provenance["preprocessing"]


def same_model(first: Provenance, second: Provenance) -> bool:
    """Whether both made rows in the same way, so that their rows may be compared."""
    steps, others = first["preprocessing"], second["preprocessing"]
    are_used_alike = all(steps.get(name) == others.get(name) for name in _CHOICES)
    return are_used_alike and not _identities(first).isdisjoint(_identities(second))


def check_one_model(models: Sequence[tuple[str, Provenance]]) -> None:
    """Refuse rows from two models. Each has its own space, so they would all look unlike."""
    for name, model in models[1:]:
        first_name, first = models[0]
        if not same_model(first, model):
            raise InputError(
                f"{first_name} was embedded with {describe_model(first)}, and {name} with "
                f"{describe_model(model)}, so their rows cannot be compared. "
                "Embed both with one model."
            )


def describe_model(provenance: Provenance) -> str:
    """A name for a message, with enough in it to tell apart two that are not the same."""
    details = []
    if provenance["revision"]:
        details.append(f"revision {str(provenance['revision'])[:20]}")
    for name in ("prompt", "output"):
        if value := provenance["preprocessing"].get(name):
            details.append(f"{name} {value!r}")
    name = str(provenance["model"])
    return f"{name} ({', '.join(details)})" if details else name


def preprocessing_notes(provenance: Provenance, size: int) -> list[str]:
    """What was done to ``size`` items that the user did not ask for."""
    notes, limit = [], provenance["preprocessing"].get("max_tokens")
    if limit and (cut := provenance.get("truncated")):
        notes.append(
            f"{cut:,} of {size:,} texts were truncated at {limit:,} tokens when they were "
            "embedded. Embed them again to take in their whole length"
        )
    if limit and (windowed := provenance.get("windowed")):
        notes.append(f"embedded {count(windowed, 'long text')} in windows of {limit:,} tokens")
    if prompt := provenance["preprocessing"].get("prompt"):
        notes.append(f"put {prompt!r} before each text, as this model expects")
    return notes


def _identities(provenance: Provenance) -> set[str]:
    """The same files are the same model, whatever their folder is called."""
    # In earlier files, a folder of the hub's cache has its commit as its name.
    names = [str(provenance.get(key)) for key in ("model", "revision", "digest")]
    return set(filter(_FILES_REVISION.fullmatch, names)) or {names[0]}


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
