"""Images as pixels, or through a ``transformers`` vision model."""

import io
import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array, slices, to_numpy
from diversa._locks import importing
from diversa.embed import _depth, _models, _vision
from diversa.embed._encoder import BadItem, Encoder

RECOMMENDED = "facebook/dinov2-small"
#: Decoding this many takes about a gigabyte.
MOST_PIXELS = 80_000_000
SIDE = 32
# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_DECODING = (
    "upright by EXIF, first frame, RGB of 8 bits from the least of 8, 10, 12 and 16 that hold "
    "the dataset's values, transparency on white, or on black under a light figure"
)
# A figure whose mean grey is above this would be lost on white.
_LIGHT = 224


def decoded(content: bytes, judge: _depth.Judge = _depth.alone, mode: str = "RGB") -> Any:
    """An image file's bytes as an upright image, in RGB or in RGBA. Raises BadItem."""
    with importing:
        from PIL import Image, ImageOps

    def opened() -> Any:
        formats = [name for name in _FORMATS if name in Image.OPEN]
        return Image.open(io.BytesIO(content), formats=formats)

    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of size, which is checked below, and of odd metadata
            image = opened()
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(_depth.with_low_bytes(image, opened, judge))
            return as_rgb(image, judge) if mode == "RGB" else _of_bytes(image, judge).convert(mode)
    except Image.DecompressionBombError:
        raise BadItem(f"has over {MOST_PIXELS:,} pixels, which is the limit") from None
    except BadItem:
        raise
    except Exception:  # each decoder has its own ways to fail
        raise BadItem("is damaged, or no image of a known format") from None


def as_rgb(image: Any, judge: _depth.Judge = _depth.alone) -> Any:
    with importing:
        from PIL import Image, ImageStat

    image = _of_bytes(image, judge)
    if image.has_transparency_data:  # what is hidden under it must not count
        layer = image.convert("RGBA")
        figure = ImageStat.Stat(layer.convert("L"), layer.getchannel("A"))
        ground = "black" if figure.sum[0] > _LIGHT * figure.count[0] else "white"
        image = Image.alpha_composite(Image.new("RGBA", layer.size, ground), layer)
    return image.convert("RGB")


def _of_bytes(image: Any, judge: _depth.Judge) -> Any:
    with importing:
        from PIL import Image

    is_deep = image.mode.startswith("I") or image.mode == "F"  # Pillow would clip these at 255
    return Image.fromarray(_depth.eight_bits(np.asarray(image), judge)) if is_deep else image


class SharedDepth:
    """One depth for all these image files. They are looked through only if one is in doubt."""

    def __init__(self, contents: Iterable[bytes]) -> None:
        self._contents = contents

    def __call__(self, depth: int) -> int:
        return depth if depth == _depth.DEPTHS[-1] else max(depth, self._greatest)

    @cached_property
    def _greatest(self) -> int:
        depths = {0}
        for content in self._contents:
            with suppress(BadItem):  # it is reported when its turn comes
                depths.add(with_depth(content)[1] or 0)
            if _depth.DEPTHS[-1] in depths:
                break
        return max(depths)


def with_depth(content: bytes) -> tuple[Any, int | None]:
    """The image in RGBA, judged alone, and its depth if its file has more than 8 bits."""
    depths = []

    def noted(depth: int) -> int:
        depths.append(depth)
        return depth

    return decoded(content, noted, "RGBA"), max(depths, default=None)


class Pixels(Encoder):
    def __init__(self, judge: _depth.Judge = _depth.alone) -> None:
        self._judge = judge
        steps = {"decoding": _DECODING, "resize": f"{SIDE} x {SIDE}, bicubic"}
        self.provenance = {"model": "pixels", "revision": None, "preprocessing": steps}

    def prepare(self, item: bytes) -> Array:
        return np.asarray(decoded(item, self._judge).resize((SIDE, SIDE))).ravel()

    def encode(self, prepared: list[Array]) -> Array:
        return np.stack(prepared)


class VisionModel(Encoder):
    def __init__(
        self,
        name: str,
        revision: str | None,
        device: Any,
        batch_size: int,
        judge: _depth.Judge = _depth.alone,
    ) -> None:
        self._judge = judge
        _models.transformers()
        self._files = files = _models.locate(name, revision)
        self._device, self._batch_size = _checks.device(device), batch_size
        self.chunk = batch_size * max(128 // batch_size, 1)
        with _models.loading(files, f"images (try {RECOMMENDED})"):
            self._processor = _processor(files.folder)
            self._network = _vision.load(files)
        self._network.model.float().eval().to(self._device)
        settings = self._processor.to_json_string()
        self.provenance = {
            "model": files.name,
            "revision": files.revision,
            "preprocessing": {
                "decoding": _DECODING,
                "processor": json.loads(settings),
                "output": self._network.description,
            },
        }

    def prepare(self, item: Any) -> Array:
        image = decoded(item, self._judge) if isinstance(item, bytes) else as_rgb(item)
        if max(image.size) > 500 * min(image.size):  # its short side is about to be enlarged
            raise BadItem("is over 500 times as long as it is wide")
        inputs = self._processor(
            np.array(image), input_data_format="channels_last", return_tensors="pt"
        )
        return inputs["pixel_values"]

    def encode(self, prepared: list[Array]) -> Array:
        with importing:
            import torch

        is_one_size = len({pixels.shape for pixels in prepared}) == 1
        rows = []
        with torch.inference_mode(), _models.loading(self._files, "images"):
            for batch in slices(len(prepared), self._batch_size if is_one_size else 1):
                pixels = torch.cat(prepared[batch]).to(self._device)
                rows.append(to_numpy(self._network.features(pixels)))
        return np.concatenate(rows)


def _processor(folder: str) -> Any:
    """Pillow's resizing, whether or not torchvision is there, so that machines agree."""
    with importing:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(
        folder, use_fast=False, trust_remote_code=False, local_files_only=True
    )
