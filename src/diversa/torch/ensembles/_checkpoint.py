"""The file from which ``Ensemble.fit`` goes on after an interruption.

The checkpoint is a NumPy ``.npz`` archive with no pickles in it. ``header`` is JSON in UTF-8, with
``format``, ``version``, the run's ``settings`` and its ``state``. In the state, whatever JSON
lacks is an object that names its kind, and each tensor is an entry of raw bytes.
"""

import math
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from diversa._core._errors import InputError
from diversa.storage._archives import SavedFormat
from diversa.storage._atomic import writing

FORMAT = SavedFormat(
    "diversa.checkpoint",
    version=1,
    complaint="is not a checkpoint of Ensemble.fit, or it is damaged. It was left as it is. "
    "Name another file to start again.",
    compact=True,
)


class Checkpoint:
    def __init__(self, path: "str | os.PathLike[str] | None", settings: dict[str, Any]) -> None:
        if path is not None and not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be a file's path, not a {type(path).__name__}.")
        self._path = None if path is None else os.path.abspath(os.path.expanduser(path))
        self._settings = settings

    def weights(self) -> list[float]:
        """The diversity weights of the saved run. There are none without a file."""
        if self._path is None or not os.path.exists(self._path):
            return []
        with FORMAT.open(self._path) as (header, _):
            return list(header["settings"]["weight"])

    def save(self, state: dict[str, Any]) -> None:
        if self._path is None:
            return
        arrays: dict[str, Any] = {}
        header = {"settings": self._settings, "state": _encoded(state, arrays, {})}
        with writing(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        FORMAT.save(self._path, header, arrays)

    def load(self) -> dict[str, Any] | None:
        """The saved state, or None if there is no file yet."""
        if self._path is None or not os.path.exists(self._path):
            return None
        with FORMAT.open(self._path) as (header, arrays):
            for name, saved in header["settings"].items():
                if saved != self._settings[name]:
                    raise InputError(
                        f"{self._path} comes from a run with another {name}. Use that run's "
                        "settings to go on with it, or name another file to start again."
                    )
            return dict(_decoded(header["state"], arrays))


def _encoded(value: Any, arrays: dict[str, Any], seen: dict[int, Any]) -> Any:
    """The value as JSON, with its tensors and arrays moved to ``arrays``.

    ``seen`` holds the keys of the tensors so far, so that one that occurs twice is stored once.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        if id(value) not in seen:
            seen[id(value)] = key = f"array_{len(arrays)}"
            arrays[key] = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        dtype = str(value.dtype).removeprefix("torch.")
        return {"tensor": seen[id(value)], "dtype": dtype, "shape": list(value.shape)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, Mapping):
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {"fields": {k: _encoded(v, arrays, seen) for k, v in value.items()}}
        pairs = [[_encoded(x, arrays, seen) for x in pair] for pair in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encoded(item, arrays, seen) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise InputError(
        f"the state of the model, optimiser or scheduler holds a {type(value).__name__}, which "
        "only a pickle could store. Leave it out of their state_dict(), or drop checkpoint=."
    )


def _decoded(value: Any, archive: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item, archive) for item in value]
    match value:
        case {"fields": fields}:
            return {key: _decoded(item, archive) for key, item in fields.items()}
        case {"float": text}:
            return float(text)
        case {"tensor": key, "dtype": name, "shape": shape}:
            raw, dtype = torch.from_numpy(archive[key]), vars(torch)[name]
            flat = raw.view(dtype) if len(raw) else torch.empty(0, dtype=dtype)
            return flat.view(shape)
        case {"array": key}:
            return archive[key]
        case {"tuple": items}:
            return tuple(_decoded(items, archive))
        case {"dict": pairs}:
            return dict(_decoded(pairs, archive))
        case {"counter": pairs}:
            return Counter(dict(_decoded(pairs, archive)))
    return value
