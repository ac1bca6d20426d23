"""Images as pixels, or through a ``transformers`` vision model."""

import io
import json
import warnings
from typing import Any

import numpy as np

from diversa._arrays import Array, slices, to_numpy
from diversa._errors import InputError
from diversa.embed import _models
from diversa.embed._encoder import BadItem, Encoder

RECOMMENDED = "facebook/dinov2-small"
#: Decoding this many takes about a gigabyte.
MOST_PIXELS = 80_000_000
SIDE = 32
# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_DECODING = "upright by EXIF, first frame, RGB of 8 bits, transparency on white"


def decoded(content: bytes) -> Any:
    from PIL import Image, ImageOps

    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of size, which is checked below, and of odd metadata
            image = Image.open(
                io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN]
            )
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return as_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise BadItem(f"has over {MOST_PIXELS:,} pixels, which is the limit") from None
    except BadItem:
        raise
    except Exception:  # each decoder has its own ways to fail
        raise BadItem("is damaged, or no image of a known format") from None


def as_rgb(image: Any) -> Any:
    from PIL import Image

    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise BadItem("has pixels beyond 16 bits, or fractions outside 0 to 1")
        image = Image.fromarray(np.round(255 * levels).astype(np.uint8))
    if image.has_transparency_data:  # what is hidden under it must not count
        layer = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
    return image.convert("RGB")


class Pixels(Encoder):
    def __init__(self) -> None:
        steps = {"decoding": _DECODING, "resize": f"{SIDE} x {SIDE}, bicubic"}
        self.provenance = {"model": "pixels", "revision": None, "preprocessing": steps}

    def prepare(self, item: bytes) -> Array:
        return np.asarray(decoded(item).resize((SIDE, SIDE))).ravel()

    def encode(self, prepared: list[Array]) -> Array:
        return np.stack(prepared)


class VisionModel(Encoder):
    def __init__(self, name: str, revision: str | None, device: Any, batch_size: int) -> None:
        library = _models.transformers()
        self._files = files = _models.locate(name, revision)
        self._device, self._batch_size = _models.device(device), batch_size
        self.chunk = batch_size * max(128 // batch_size, 1)
        safely = {"trust_remote_code": False, "local_files_only": True}
        with _models.loading(files, f"images (try {RECOMMENDED})"):
            self._processor = _processor(files.folder, safely)
            model, report = library.AutoModel.from_pretrained(
                files.folder, use_safetensors=True, output_loading_info=True, **safely
            )
        # Missing weights are drawn at random. A classifier's checkpoint often lacks the pooler's.
        if lacking := [key for key in report["missing_keys"] if "pooler" not in key]:
            raise InputError(f"--embed {name} lacks some of its weights, such as {min(lacking)}.")
        self._pooled = not report["missing_keys"]
        if getattr(model.config, "mask_ratio", 0):
            model.config.mask_ratio = 0.0  # a masked autoencoder hides random patches
        self._model = model.float().eval().to(self._device)
        settings = self._processor.to_json_string()
        self.provenance = {
            "model": files.name,
            "revision": files.revision,
            "preprocessing": {
                "decoding": _DECODING,
                "processor": json.loads(settings),
                "output": "the pooled features, or else the first token",
            },
        }

    def prepare(self, item: Any) -> Array:
        image = decoded(item) if isinstance(item, bytes) else as_rgb(item)
        if max(image.size) > 500 * min(image.size):  # its short side is about to be enlarged
            raise BadItem("is over 500 times as long as it is wide")
        found = self._processor(
            np.array(image), input_data_format="channels_last", return_tensors="pt"
        )
        return found["pixel_values"]

    def encode(self, prepared: list[Array]) -> Array:
        import torch

        even = len({x.shape for x in prepared}) == 1
        parts = slices(len(prepared), self._batch_size if even else 1)
        with torch.inference_mode(), _models.loading(self._files, "images"):
            return np.concatenate([to_numpy(self._features(torch.cat(prepared[p]))) for p in parts])

    def _features(self, pixels: Any) -> Any:
        run = getattr(self._model, "get_image_features", self._model)  # CLIP and its kin
        output = run(pixel_values=pixels.to(self._device))
        if hasattr(output, "shape"):
            return output
        if self._pooled and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.flatten(2).mean(2)


def _processor(folder: str, safely: dict[str, Any]) -> Any:
    """Pillow's resizing, whether or not torchvision is there, so that machines agree."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(folder, use_fast=False, **safely)
