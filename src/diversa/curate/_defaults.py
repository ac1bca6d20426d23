"""What counts as a duplicate when no kernel is named, by the kind of the samples."""

import numpy as np

from diversa._arrays import Array, slices
from diversa.data.dataset._contents import Contents
from diversa.embed._images import SIDE

# Each model has its own scale of similarity. These come from `python -m experiments.copies`.
_THRESHOLDS = {"all-MiniLM-L6-v2": 0.95, "dinov2-small": 0.93, "pixels": 0.95}


def threshold_for(parts: list[Contents | None]) -> float | None:
    """The threshold for the model that made all these sets' rows. None leaves it to the kernel."""
    models = {str(part.embedding["model"]) if part and part.embedding else "" for part in parts}
    return _THRESHOLDS.get(models.pop().rpartition("/")[2]) if len(models) == 1 else None


def edges(pixels: Array) -> Array:
    """The differences between neighbouring pixels, at half the size.

    Pixels are all positive and change slowly, so under cosine unlike photos look alike.
    """
    return np.concatenate([_edges(pixels[part]) for part in slices(len(pixels), 4096)])


def _edges(pixels: Array) -> Array:
    n, half = len(pixels), SIDE // 2
    images = pixels.reshape(n, half, 2, half, 2, 3).mean(axis=(2, 4), dtype="float32")
    down, across = (np.diff(images, axis=axis).reshape(n, -1) for axis in (1, 2))
    # A blank image has no edges, and is known by its colour alone.
    angles = images.mean(axis=(1, 2)) * np.float32(np.pi / 255)
    return np.hstack([down, across, np.cos(angles), np.sin(angles)])
