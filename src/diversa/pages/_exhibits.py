"""Samples as a page shows them: thumbnails, texts and drawings of molecules."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from diversa import _molecules
from diversa._arrays import Array
from diversa._printing import shortened
from diversa.embed._encoder import BadItem
from diversa.embed._images import decoded

_SIDE, _LONGEST = 160, 280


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


def contents(kind: str | None, values: Mapping[int, Any]) -> dict[int, tuple[str, str]]:
    """By row, an exhibit's kind and content."""
    if kind == "arrays" and values:
        low = min(float(np.min(x)) for x in values.values())
        high = max(float(np.max(x)) for x in values.values())
        return {row: _picture(_image(x, low, high)) for row, x in values.items()}
    makers: dict[str | None, Any] = {"images": _photo, "molecules": _molecule}
    make = makers.get(kind, _text)
    return {row: make(value) for row, value in values.items()}


def is_picture(shape: tuple[int, ...]) -> bool:
    """Grey or in colour, with the channels first or last."""
    if len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3, 4)):
        shape = shape[:2] if shape[2] in (1, 3, 4) else shape[1:]
    return len(shape) == 2 and 4 <= min(shape) <= max(shape) <= 4 * min(shape)


def _text(value: Any) -> tuple[str, str]:
    return "text", shortened(value, _LONGEST) if isinstance(value, str) else ""


def _photo(content: bytes) -> tuple[str, str]:
    try:
        return _picture(decoded(content))
    except BadItem:
        return _text("(a damaged image)")


def _molecule(text: str) -> tuple[str, str]:
    try:
        return "molecule", _uri(_molecules.drawing(text).encode(), "svg+xml")
    except (ValueError, ImportError):  # beside embeddings, it was never parsed
        return _text(text)


def _image(x: Array, low: float, high: float) -> Image.Image:
    if x.ndim == 3:
        x = x if x.shape[2] in (1, 3, 4) else np.moveaxis(x, 0, 2)
        x = x[:, :, 0] if x.shape[2] == 1 else x[:, :, :3]
    return Image.fromarray(np.round((x - low) / (high - low or 1) * 255).astype(np.uint8))


def _picture(image: Image.Image) -> tuple[str, str]:
    small, file = max(image.size) <= 48, io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "PNG" if small else "JPEG", quality=80)
    return "pixels" if small else "photo", _uri(file.getvalue(), "png" if small else "jpeg")


def _uri(content: bytes, form: str) -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"
