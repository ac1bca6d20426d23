"""Members' weights in a file, in the format that its name asks for."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from diversa._core._errors import InputError
from diversa.ensemble._delimited import DELIMITERS, delimited
from diversa.ensemble._member_names import counterparts
from diversa.storage._atomic import replacing
from diversa.storage._records import inert

SUFFIXES = (".csv", ".tsv", ".json", ".npy")
_HEADER = ["member", "weight"]


def save_weights(path: str, weights: dict[str, float]) -> None:
    suffix = Path(path).suffix.lower()
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, np.array(list(weights.values())))
        elif suffix == ".json":
            file.write(json.dumps(weights, indent=1).encode() + b"\n")
        else:
            rows = [(inert(name), weight) for name, weight in weights.items()]
            file.write(delimited([_HEADER, *rows], suffix))


def load_weights(path: str, members: list[str]) -> Any:
    """The saved weights, in the order of ``members``. Other names must have a weight of 0."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: a file of weights ends in one of {', '.join(SUFFIXES)}.")
    try:
        if suffix == ".npy":
            return np.load(path, allow_pickle=False)
        saved = _named_weights(Path(path).read_bytes().decode("utf-8-sig"), suffix)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name.") from None
    except (ValueError, TypeError, EOFError, csv.Error):
        raise InputError(
            f"{path} is not a file of weights, or it is damaged. It should give each member's "
            "name once, with a number."
        ) from None
    alike = counterparts(members, saved)
    names = [inert(name) if inert(name) in saved else alike.get(name) for name in members]
    for member, name in zip(members, names, strict=True):
        if name not in saved:
            raise InputError(f"{path} has no weight for member {member!r}. Add one, or drop it.")
    for name, weight in saved.items():
        if weight and name not in names:
            raise InputError(f"{path} gives weight to {name!r}, which is not a member. Add it.")
    return [saved[str(name)] for name in names]


def _named_weights(text: str, suffix: str) -> dict[str, float]:
    """The weights by name. A wrong header or a repeated name is a ValueError."""
    if suffix == ".json":
        rows = json.loads(text, object_pairs_hook=list)
    else:
        header, *rows = filter(None, csv.reader(io.StringIO(text), delimiter=DELIMITERS[suffix]))
        if header != _HEADER:
            raise ValueError
    weights = {name: float(weight) for name, weight in rows}
    if len(weights) < len(rows):
        raise ValueError
    return weights
