"""Files with a number for each member: its weight, or its cost."""

import csv
import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core._errors import InputError
from diversa.data._files import Files
from diversa.data._locations import sources_of
from diversa.data._reading import Options, listing
from diversa.ensemble.files._frames import Frame, read_frame
from diversa.ensemble.inputs._answers import number_in
from diversa.storage._archives import SavedFormat
from diversa.storage._atomic import replacing
from diversa.storage._records import DELIMITERS, inert, save_rows

WEIGHTS_SUFFIXES = (".csv", ".tsv", ".json", ".npy")
COMBINER = SavedFormat(
    "diversa.combiner", 1, "is not a saved combiner, or it is damaged. Fit and save it again."
)
_HEADER = ["member", "weight"]
_SPLITS = re.compile(
    r"oof|cv|val|valid|validation|holdout|dev|train|test|new|sub|submission"
    r"|preds?|predictions?|probas?|probs"
)


class SavedWeights(NamedTuple):
    #: By name, or a bare array's list.
    weights: dict[str, float] | list[float]
    #: The ``loss`` and the name of the ``output``, where the predictions alone would mislead.
    about: dict[str, str]


def save_weights(path: str, weights: dict[str, float], about: dict[str, str]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in DELIMITERS:
        rows = ((inert(name), w, *map(inert, about.values())) for name, w in weights.items())
        return save_rows(path, [[*_HEADER, *about], *rows])
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, np.array(list(weights.values())))
            np.save(file, np.array(list(weights)))  # np.load gives only the first array
            if about:
                np.save(file, np.array(list(about.items())))
        else:
            content = {"weights": weights, **about} if about else weights
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def is_combiner(path: str) -> bool:
    """Whether the file starts as a saved combiner does. Whoever opens it names any fault."""
    with suppress(OSError), open(path, "rb") as file:
        return f'"{COMBINER.name}"'.encode() in file.read(200)
    return False


def load_weights(path: str) -> SavedWeights:
    suffix = Path(path).suffix.lower()
    if suffix not in WEIGHTS_SUFFIXES:
        raise InputError(f"{path}: a file of weights ends in one of {', '.join(WEIGHTS_SUFFIXES)}.")
    try:
        return _parsed(path, suffix)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name.") from None
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, EOFError, RecursionError, csv.Error):
        raise InputError(
            f"{path} is not a file of weights, or it is damaged. It should give each member's "
            "name once, with a number."
        ) from None


def _parsed(path: str, suffix: str) -> SavedWeights:
    """Anything malformed is one of the built-in errors."""
    content = Path(path).read_bytes()
    rows: list[Any]
    about: dict[str, Any] = {}
    if suffix == ".npy":
        file, arrays = io.BytesIO(content), []
        while file.tell() < len(content):
            arrays.append(np.lib.format.read_array(file).tolist())
        values = [float(weight) for weight in arrays[0]]
        if len(arrays) == 1:
            return SavedWeights(values, {})
        rows, about = list(zip(arrays[1], values, strict=True)), dict(*arrays[2:])
    elif suffix == ".json":
        rows = json.loads(content.decode("utf-8-sig"), object_pairs_hook=list)
        if COMBINER.recognizes(saved := dict(rows), path):
            return _of_combiner(saved, path)
        if isinstance(saved.get("weights"), list):
            rows, about = saved.pop("weights"), saved
    else:
        text = io.StringIO(content.decode("utf-8-sig"))
        header, *lines = filter(None, csv.reader(text, delimiter=DELIMITERS[suffix]))
        if header not in (_HEADER, [*_HEADER, "loss", "output"]):
            raise ValueError
        rows = [line[:2] if header[2:] else line for line in lines]
        about = dict(zip(header[2:], lines[0][2:], strict=True))
    weights = {str(name): float(weight) for name, weight in rows}
    if len(weights) < len(rows):
        raise ValueError
    return SavedWeights(weights, about)


def _of_combiner(saved: dict[str, Any], path: str) -> SavedWeights:
    if dict(saved["blend"])["is_pool"]:
        raise InputError(
            f"{path} holds a pool, whose weights are not those of a mean. Open it with "
            "ensemble.load, and call predict."
        )
    return SavedWeights(dict(zip(map(str, saved["members"]), saved["weights"], strict=True)), {})


def by_member(saved: dict[str, float] | list[float], members: list[str], path: str) -> list[float]:
    """Saved weights in the order of ``members``. Other names must have a weight of 0."""
    if isinstance(saved, list):
        return saved
    alike = counterparts(members, saved)
    names = [inert(name) if inert(name) in saved else alike.get(name) for name in members]
    for member, name in zip(members, names, strict=True):
        if name not in saved:
            raise InputError(f"{path} has no weight for member {member!r}. Add one, or drop it.")
    for name, weight in saved.items():
        if weight and name not in names:
            raise InputError(f"{path} gives weight to {name!r}, which is not a member. Add it.")
    return [saved[str(name)] for name in names]


def load_costs(path: str) -> dict[str, float]:
    """From a table with a row per member, or with one row and a column per member."""
    frame = read_frame(Files(sources_of(path)), Options())
    names = [name for name in frame.cells if frame.kind(name) == "text"]
    numbers = [name for name in frame.cells if frame.kind(name) == "number"]
    if not names and all(len(cells) == 1 for cells in frame.cells.values()):
        return {name: _amounts(frame, name)[0] for name in numbers}
    numbers = [name for name in numbers if name.lower() in ("cost", "costs")] or numbers
    if not names or len(numbers) != 1:
        raise InputError(
            f"{path} has the columns {listing(list(frame.cells))}. Give it one with the members' "
            "names, and one named cost."
        )
    members = frame.words(names[0]).tolist()
    if len(set(members)) < len(members):
        raise InputError(f"{path} names a member twice in {names[0]!r}. Give each one cost.")
    return dict(zip(members, _amounts(frame, numbers[0]), strict=True))


def _amounts(frame: Frame, name: str) -> list[float]:
    """A price may have its currency's sign."""
    amounts = [number_in(cell) for cell in frame.answers(name).tolist()]
    return frame.numbers(name).tolist() if np.isnan(amounts).any() else amounts


def counterparts(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Match each name to the same name among the others, or else to the only one that is alike.

    Two names are alike if they differ only in case, punctuation, and words for a split. A name
    without a match is left out.
    """
    names, others = list(names), list(others)
    pairs = {name: name for name in names if name in others}
    cores = {name: _core(name) for name in names if name not in pairs}
    other_cores = {other: _core(other) for other in others if other not in pairs}
    for name, core in cores.items():
        alike = [other for other, other_core in other_cores.items() if other_core == core]
        if core and len(alike) == 1 and list(cores.values()).count(core) == 1:
            pairs[name] = alike[0]
    return pairs


def _core(name: str) -> list[str]:
    """The words of a name, without those for a split."""
    words = re.findall(r"\d+\.\d+|[^\W_]+", name.lower())
    return [word for word in words if not _SPLITS.fullmatch(word)]
