"""Samples as a page shows them: thumbnails, texts and drawings of molecules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from diversa._arrays import Array
from diversa.kinds._base import Kind
from diversa.kinds.images._kind import picture
from diversa.kinds.text._kind import TEXT


class Exhibit(NamedTuple):
    #: "photo", "pixels", "molecule" or "text".
    kind: str
    #: The text, or a data URI. It is empty for a sample that is only numbers.
    content: str
    caption: str


class Gallery(NamedTuple):
    title: str
    exhibits: Sequence[Exhibit]
    text: str = ""
    #: The number of the cluster whose colour it has.
    cluster: int | None = None


def contents(kind: Kind | None, values: Mapping[int, Any]) -> dict[int, tuple[str, str]]:
    """By row, an exhibit's kind and content. Arrays are shown as pictures, on one scale."""
    if values and all(isinstance(x, np.ndarray) for x in values.values()):
        low = min(float(np.min(x)) for x in values.values())
        high = max(float(np.max(x)) for x in values.values())
        return {row: picture(_image(x, low, high)) for row, x in values.items()}
    return {row: (kind or TEXT).exhibit(value) for row, value in values.items()}


def is_picture(shape: tuple[int, ...]) -> bool:
    """Grey or in colour, with the channels first or last."""
    if len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3, 4)):
        shape = shape[:2] if shape[2] in (1, 3, 4) else shape[1:]
    return len(shape) == 2 and 4 <= min(shape) <= max(shape) <= 4 * min(shape)


def _image(x: Array, low: float, high: float) -> Image.Image:
    if x.ndim == 3:
        x = x if x.shape[2] in (1, 3, 4) else np.moveaxis(x, 0, 2)
        x = x[:, :, 0] if x.shape[2] == 1 else x[:, :, :3]
    return Image.fromarray(np.round((x - low) / (high - low or 1) * 255).astype(np.uint8))
