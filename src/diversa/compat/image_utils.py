"""Scores of Pillow images.

``resize`` is the side of the square that each image is resized to. With None, all must have one
size. ``model`` is a PyTorch module that is on ``device`` already, and ``transform`` is a function
from an image to its tensor. By default that has channels first, and values from 0 to 1.

>>> from PIL import Image
>>> print(round(pixel_vendi_score([Image.new("RGB", (8, 8), c) for c in ("red", "blue")]), 6))
2.0
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, slices, to_numpy
from diversa._core._errors import InputError, warn
from diversa.compat import vendi
from diversa.embed import _images, _models
from diversa.kernels import Cosine
from diversa.kernels._resolve import similarity_of


def get_pixel_vectors(images: Sequence[Any], resize: int | None = 32) -> Array:
    """A row of pixels per image. Mixed modes, palettes and transparency become RGB first."""
    if not len(images):
        raise InputError("images is empty. Pass at least one.")
    modes = {image.mode for image in images}
    if len(modes) > 1 or modes & {"P", "PA"} or any(map(_is_see_through, images)):
        images = [_images.as_rgb(image) for image in images]
    if resize:
        images = [image.resize((resize, resize)) for image in images]
    elif len({image.size for image in images}) > 1:
        raise InputError("the images differ in size. Pass resize=, such as 32.")
    return np.stack([np.asarray(image).ravel() for image in images])


def pixel_vendi_score(images: Sequence[Any], resize: int | None = 32) -> float:
    """The cosine Vendi score of the pixels. Black images count together as one item."""
    return vendi._exact(
        similarity_of(Cosine(zero="together"), get_pixel_vectors(images, resize), None)
    )


def get_embeddings(
    images: Sequence[Any],
    model: Any = None,
    transform: Callable[[Any], Any] | None = None,
    batch_size: int = 64,
    device: Any = "cpu",
) -> Array:
    """The model's output on each transformed image. Without a model, that of DINOv2-small."""
    images = list(images)
    if not images:
        raise InputError("images is empty. Pass at least one.")
    parts = [images[part] for part in slices(len(images), batch_size)]
    if model is None:
        warn(
            f"vendi-score's default, Inception, needs torchvision. {_images.RECOMMENDED} is used "
            "instead, so the scores differ. For Inception's, pass model= and transform=.",
            UserWarning,
        )
        encoder = _images.VisionModel(_images.RECOMMENDED, None, device, batch_size)
        rows = [encoder.encode([encoder.prepare(image) for image in part]) for part in parts]
        return np.concatenate(rows)
    device, rows = _checks.device(device), []
    import torch

    with _models.evaluating(model):
        for part in parts:
            pixels = torch.stack([(transform or _to_tensor)(image) for image in part])
            output = model(pixels.to(device))
            output = output[0] if isinstance(output, list | tuple) else output
            rows.append(to_numpy(output).reshape(len(part), -1))
    return np.concatenate(rows)


def embedding_vendi_score(
    images: Sequence[Any],
    batch_size: int = 64,
    device: Any = "cpu",
    model: Any = None,
    transform: Callable[[Any], Any] | None = None,
) -> float:
    """The cosine Vendi score of ``get_embeddings``."""
    return vendi.score_X(get_embeddings(images, model, transform, batch_size, device))


def _is_see_through(image: Any) -> bool:
    return image.mode in ("RGBA", "LA") and image.getchannel("A").getextrema()[0] < 255


def _to_tensor(image: Any) -> Any:
    """Channels first, with bytes scaled to lie from 0 to 1."""
    import torch

    pixels = torch.tensor(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
