"""What made some rows: a ``model``, its ``revision`` and the ``preprocessing``."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from diversa._errors import InputError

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
    return _identity(first) == _identity(second)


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
        notes.append(f"embedded {windowed:,} of {size:,} texts in windows of {limit:,} tokens")
    if prompt := provenance["preprocessing"].get("prompt"):
        notes.append(f"put {prompt!r} before each text, as this model expects")
    return notes


def _identity(provenance: Provenance) -> tuple[Any, ...]:
    # The same files are the same model, whatever their folder is called.
    revision = str(provenance["revision"])
    model = revision if _FILES_REVISION.fullmatch(revision) else provenance["model"]
    return model, *(provenance["preprocessing"].get(name) for name in _CHOICES)
