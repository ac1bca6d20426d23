"""Images of more than 8 bits a channel, brought to 8.

Cameras and scanners put 8, 10 or 12 bits of data in a 16-bit file, and the file does not say so.
Read as 16 bits, such an image would be black, or keep at most 16 levels. A dataset's images are
judged together, so that a dark one stays darker than the rest.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._locks import importing
from diversa.embed._encoder import BadItem

#: From the least depth that holds an image's values to the depth at which to read it.
Judge = Callable[[int], int]

DEPTHS = (8, 10, 12, 16)
# Pillow keeps only the high byte of a 16-bit colour. In the other byte order, it keeps the low one.
_OTHER_ORDER = {";16B": ";16L", ";16L": ";16B"}
_OTHER_ORDER[";16N"] = ";16B" if sys.byteorder == "little" else ";16L"
_GREY_AND_ALPHA = "LA;16B"


def alone(depth: int) -> int:
    return depth


def eight_bits(levels: Array, judge: Judge = alone) -> Array:
    """Levels as bytes. White is 1 for fractions, and else the top of the depth."""
    lowest, highest = levels.min(), levels.max()
    if levels.dtype.kind == "f" and lowest >= 0 and highest <= 1:
        white = 1
    elif lowest >= 0 and highest < 2**16 and (levels == np.round(levels)).all():
        white = 2 ** judge(next(depth for depth in DEPTHS if highest < 2**depth)) - 1
    else:
        raise BadItem("has pixels beyond 16 bits, or fractions outside 0 to 1")
    return np.round(levels * (255 / white)).astype(np.uint8)


def with_low_bytes(image: Any, reopen: Callable[[], Any], judge: Judge) -> Any:
    """Restore the low bytes that Pillow drops, if an image has 16-bit colours that are all dark.

    The image must be newly opened. Any other is returned as it is.
    """
    with importing:
        from PIL import Image

    layouts = {_layout(tile) for tile in image.tile}
    if image.mode not in ("RGB", "RGBA") or len(layouts) != 1:
        return image
    layout = layouts.pop()
    if layout[-4:] not in _OTHER_ORDER:
        return image
    high = np.asarray(image)
    if high[..., :3].max() >= 2 ** (DEPTHS[-2] - 8):
        judge(DEPTHS[-1])
        return image
    if layout == _GREY_AND_ALPHA:  # it has no other order, but its four bytes can be read as such
        low = _read_as(reopen(), "RGBA")[..., [1, 1, 1, 3]]
    else:
        low = _read_as(reopen(), layout[:-4] + _OTHER_ORDER[layout[-4:]])
    levels = high.astype(np.uint16) * 256 + low
    channels = [eight_bits(levels[..., :3], judge)]
    if image.mode == "RGBA":
        channels.append(eight_bits(levels[..., 3]))
    restored = Image.fromarray(np.dstack(channels))
    restored.info = image.info
    return restored


def _layout(tile: Any) -> str:
    """How a part of the file stores its pixels: Pillow's raw mode."""
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _read_as(image: Any, layout: str) -> Array:
    image.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
        for tile in image.tile
    ]
    return np.asarray(image)
