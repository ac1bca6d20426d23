"""Images. An item is a file's bytes."""

import hashlib
import io
import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.embed._encoder import BadItem, Encoder, Provenance, are_pixels
from diversa.kinds._base import Evidence, Kind, ModelChoice, SearchedRows, image_uri

_THUMBNAIL = 160
# Netpbm's header is text. That of any other image has a zero byte, which text lacks.
_NOT_TEXT = re.compile(rb"P[1-6]\r?\n(#.*\n)*\d+ \d+\s|[^\0]{0,256}\0")


class Images(Kind):
    name = "images"
    # Some of these cannot be decoded. They are pictures all the same, and must not go unmentioned.
    suffixes = (
        *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
        *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
        *(".avif", ".heic", ".heif", ".jxl"),
    )
    # These are known even if they are damaged, or only their start is at hand.
    magic = re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}", re.S
    )

    def is_file(self, content: object) -> bool:
        if super().is_file(content):
            return True
        if not (isinstance(content, bytes) and _NOT_TEXT.match(content)):
            return False
        from diversa.embed._images import opened

        try:
            with warnings.catch_warnings(action="ignore"), opened(content):
                return True
        except Exception:  # each decoder has its own ways to fail
            return False

    def decoded(self, item: bytes) -> Any:
        from diversa.embed._images import decoded

        return decoded(item)

    def encoder(self, items: Iterable[bytes]) -> Encoder:
        from diversa.embed._images import Pixels, SharedDepth

        return Pixels(SharedDepth(items))

    def model_encoder(self, model: ModelChoice, items: Iterable[bytes]) -> Encoder:
        from diversa.embed._images import RECOMMENDED, SharedDepth, VisionModel

        name, revision, device, batch_size = model
        return VisionModel(name or RECOMMENDED, revision, device, batch_size, SharedDepth(items))

    def exhibit(self, item: bytes) -> tuple[str, str]:
        try:
            return picture(self.decoded(item))
        except BadItem:
            return "text", "(a damaged image)"

    def searched(self, values: Array, model: Provenance | None) -> Array:
        """Pixels are all positive and change slowly, so under cosine unlike photos look alike."""
        if not are_pixels(model):
            return values
        return np.concatenate([_edges(values[part]) for part in slices(len(values), 4096)])

    def identity(self, item: bytes) -> bytes:
        return hashlib.sha256(item).digest()

    def evidence(self, rows: SearchedRows) -> Evidence:
        from diversa.kinds._same_picture import SamePicture

        return SamePicture(rows, self.first_identical(rows))


IMAGES = Images()


def picture(image: Any) -> tuple[str, str]:
    """The exhibit of one of Pillow's images."""
    small, file = max(image.size) <= 48, io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "PNG" if small else "JPEG", quality=80)
    return "pixels" if small else "photo", image_uri(file.getvalue(), "png" if small else "jpeg")


def _edges(pixels: Array) -> Array:
    """The differences between neighbouring pixels, at half the size."""
    from diversa.embed._images import SIDE

    n, half = len(pixels), SIDE // 2
    images = pixels.reshape(n, half, 2, half, 2, 3).mean(axis=(2, 4), dtype="float32")
    down, across = (np.diff(images, axis=axis).reshape(n, -1) for axis in (1, 2))
    # A blank image has no edges, and is known by its colour alone.
    angles = images.mean(axis=(1, 2)) * np.float32(np.pi / 255)
    return np.hstack([down, across, np.cos(angles), np.sin(angles)])
