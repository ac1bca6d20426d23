"""An image is a copy if no small patch of it differs from the other's by more than saving explains.

The worst patch decides, since two pages or two charts differ in few of their pixels.
"""

import io
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter
from scipy.optimize import least_squares

from diversa._core import _progress
from diversa._core._arrays import Array
from diversa.embed._encoder import BadItem
from diversa.embed._images import DEPTHS, opened, with_depth
from diversa.kinds._base import ALMOST, Confirmation, SearchedRows

_THRESHOLD = 0.95
# The kernel proposes pairs from this cosine between their edges, or between a model's rows.
_BY_EDGES, _BY_MODEL = 0.9, 0.7
#: Enough to read a page.
_SIDE = 768
# A copy is compared at its own size, unless it is this many times smaller than the other.
_MOST_SHRUNK = 4
# A channel, a patch's side in pixels, and the weight of its mean difference. JPEG and resizing keep
# the means of large patches, and JPEG blurs colour.
_PATCHES = ((0, 3, 1), (0, 8, 3), (1, 3, 1), (2, 9, 1), (3, 9, 1))
# Noise reaches every edge. A difference that spares more than this share of them is an edit.
_SPARED = 0.75
_CHANNELS = np.array(
    [[0.299, 0.587, 0.114, 0], [0, 0, 0, 1], [-0.169, -0.331, 0.5, 0], [0.5, -0.419, -0.081, 0]],
    np.float32,
)
# The share of the range of brightness by which a copy's worst patch may differ: between lossless
# files, and further if they were resized, and for each unit of a JPEG's mean quantization step.
_LOSSLESS, _RESIZED, _PER_STEP = 0.08, 0.055, 0.0015
# Other lossy formats do not tell their quality, and get the step of JPEG's usual one.
_LOSSY, _USUAL_STEP = ("WEBP", "AVIF", "JPEG2000"), 30
_LEAST_RANGE = 32
# A crop takes at most this share from each side.
_MOST_CROPPED = 0.2
# A box is given up if it leaves this share of the picture's deviation unexplained.
_MISFIT = 0.2
_LARGEST_HELD, _DECODED_HELD = 2**18, 128


class _Picture(NamedTuple):
    #: With its colours multiplied by their opacity, so that what is hidden does not count.
    image: Any
    size: tuple[int, int]
    depth: int
    #: How coarsely its file was compressed.
    step: float


class SamePicture(Confirmation):
    def __init__(self, rows: SearchedRows, firsts: Array) -> None:
        super().__init__(firsts, _THRESHOLD)
        self._rows = rows
        self._files: dict[int, bytes] = {}
        #: What was known of the images whose files are held at a smaller size.
        self._originals: dict[int, tuple[tuple[int, int], int, float]] = {}
        self._picture = lru_cache(_DECODED_HELD)(self._decoded)

    def proposed_from(self, least: float) -> float:
        return _BY_MODEL if self._rows.is_embedded else _BY_EDGES

    def similarities(self, pairs: Array, least: float) -> list[float]:
        similarities: list[float] = []
        for row, other in pairs.T.tolist():
            _progress.report("Confirming copies", len(similarities), pairs.shape[1])
            similarities.append(self._similarity(row, other))
        return similarities

    def expect(self, rows: Sequence[int]) -> None:
        for row, content in self._rows.items([row for row in rows if row not in self._files]):
            self._files[row] = content
            if len(content) > _LARGEST_HELD and (picture := self._decoded(row)):
                picture.image.convert("RGBA").save(file := io.BytesIO(), "PNG", compress_level=1)
                self._files[row], self._originals[row] = file.getvalue(), picture[1:]

    def _similarity(self, row: int, other: int) -> float:
        a, b = self._picture(row), self._picture(other)
        if a is None or b is None or a.depth != b.depth:
            return 0.0
        if a.size == b.size and a.image.tobytes() == b.image.tobytes():
            return 1.0
        allowed = _LOSSLESS + _RESIZED * (a.size != b.size) + _PER_STEP * max(a.step, b.step)
        excess = _worst_patch(a.image, b.image) / allowed
        if excess > 1 and (self._rows.is_embedded or a.size != b.size):
            for whole, part in ((a.image, b.image), (b.image, a.image)):
                if box := _crop_of(whole, part):
                    excess = min(excess, _worst_patch(whole, part, box) / allowed)
        return float(np.clip(1 - (1 - _THRESHOLD) * excess, 0, ALMOST))

    def _decoded(self, row: int) -> _Picture | None:
        try:
            image, depth = with_depth(self._files[row])
        except BadItem:  # beside embeddings, it was never decoded
            return None
        step = _step(self._files[row])
        size, image = image.size, image.convert("RGBa")
        image.thumbnail((_SIDE, _SIDE), reducing_gap=None)
        return _Picture(image, *self._originals.get(row, (size, depth or DEPTHS[-1], step)))


def _step(content: bytes) -> float:
    with warnings.catch_warnings(action="ignore"), opened(content) as image:
        if tables := getattr(image, "quantization", None):
            return float(np.mean(tables[min(tables)]))
        return _USUAL_STEP if image.format in _LOSSY else 0


def _worst_patch(a: Any, b: Any, box: tuple[float, ...] | None = None) -> float:
    """As a share of the range of brightness. A ``box`` stands for that part of the first image."""
    box = box or (0, 0, *a.size)
    sides = zip((round(box[2] - box[0]), round(box[3] - box[1])), b.size, strict=True)
    size = tuple(max(min(pair), max(pair) // _MOST_SHRUNK, 1) for pair in sides)
    x, y = (_channels(image) for image in (a.resize(size, box=box), b.resize(size)))
    difference = x - y
    worst = max(
        weight * np.abs(uniform_filter(difference[channel], side)).max()
        for channel, side, weight in _PATCHES
    )
    on_edges = difference[0, :, 1:][np.abs(np.diff(x[0])) > _LEAST_RANGE]
    if np.count_nonzero(np.abs(on_edges) < 0.5) > _SPARED * len(on_edges):
        worst = max(worst, np.abs(difference[:2]).max())
    brightness = max(np.ptp(x[:2], axis=(1, 2)).max(), np.ptp(y[:2], axis=(1, 2)).max())
    return float(worst / max(brightness, _LEAST_RANGE))


def _channels(image: Any) -> Array:
    """Brightness, opacity, and two of colour."""
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(-1, 4).astype(np.float32)
    return (_CHANNELS @ pixels.T).reshape(4, image.height, image.width)


def _crop_of(whole: Any, part: Any) -> tuple[float, ...] | None:
    """The box in ``whole`` that is most like ``part``, from coarse to fine. None if none is."""
    source, target = (Image.fromarray(_channels(image)[0]) for image in (whole, part))

    def box(cuts: Array) -> Any:
        return tuple((np.array([0, 0, 1, 1]) + cuts * [1, 1, -1, -1]) * np.tile(whole.size, 2))

    def residuals(cuts: Array, wanted: Array) -> Array:
        return (np.asarray(source.resize(wanted.shape, box=box(cuts))) - wanted).ravel()

    cuts = np.full(4, _MOST_CROPPED / 4)
    for side in (12, 48):
        wanted = np.asarray(target.resize((side, side)), float)
        fit = least_squares(
            residuals, cuts, bounds=(0, _MOST_CROPPED), diff_step=0.02, max_nfev=10, args=(wanted,)
        )
        if fit.fun.std() > _MISFIT * wanted.std():
            return None
        cuts = fit.x
    return tuple(box(cuts))
