"""Images decoded to 8 bits a channel, as pixels or through a ``transformers`` vision model.

Cameras and scanners put 8, 10 or 12 bits of data in a 16-bit file, and the file does not say so.
Read as 16 bits, such an image would be black, or keep at most 16 levels. A dataset's images are
judged together, so that a dark one stays darker than the rest.
"""

import io
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, no_autocast, slices, to_numpy
from diversa.embed import _models
from diversa.embed._encoder import BadItem, Encoder

#: From the least depth that holds an image's values to the depth at which to read it.
Judge = Callable[[int], int]

DEPTHS = (8, 10, 12, 16)
# Pillow keeps only the high byte of a 16-bit colour. In the other byte order, it keeps the low one.
_OTHER_ORDER = {";16B": ";16L", ";16L": ";16B"}
_OTHER_ORDER[";16N"] = ";16B" if sys.byteorder == "little" else ";16L"
_GREY_AND_ALPHA = "LA;16B"
RECOMMENDED = "facebook/dinov2-small"
#: Decoding this many takes about a gigabyte.
MOST_PIXELS = 80_000_000
SIDE = 32
_DECODING = (
    "upright by EXIF, first frame, RGB of 8 bits from the least of 8, 10, 12 and 16 that hold "
    "the dataset's values, transparency on white, or on black under a light figure"
)
# A figure whose mean grey is above this would be lost on white.
_LIGHT = 224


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


def with_low_bytes(image: Any, content: bytes, judge: Judge) -> Any:
    """Restore the low bytes that Pillow drops, if an image has 16-bit colours that are all dark.

    The image must be newly opened. Any other is returned as it is.
    """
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
        low = _read_as(opened(content), "RGBA")[..., [1, 1, 1, 3]]
    else:
        low = _read_as(opened(content), layout[:-4] + _OTHER_ORDER[layout[-4:]])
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


def opened(content: bytes) -> Any:
    """Pillow's image, of which only the header is read yet."""
    from PIL import Image

    Image.init()
    # Its other formats are documents and videos, and it hands PostScript to another program. One
    # without a signature would be tried on any bytes.
    pictures = (name for name, media in Image.MIME.items() if media.startswith("image/"))
    formats = [name for name in pictures if name in Image.OPEN and Image.OPEN[name][1]]
    return Image.open(io.BytesIO(content), formats=formats)


def decoded(content: bytes, judge: Judge = alone, mode: str = "RGB") -> Any:
    """An image file's bytes as an upright image, in RGB or in RGBA. Raises BadItem."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of size, which is checked below, and of odd metadata
            image = opened(content)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(with_low_bytes(image, content, judge))
            return as_rgb(image, judge) if mode == "RGB" else _of_bytes(image, judge).convert(mode)
    except Image.DecompressionBombError:
        raise BadItem(f"has over {MOST_PIXELS:,} pixels, which is the limit") from None
    except BadItem:
        raise
    except Exception:  # each decoder has its own ways to fail
        raise BadItem("is damaged, or no image of a known format") from None


def as_rgb(image: Any, judge: Judge = alone) -> Any:
    from PIL import Image, ImageStat

    image = _of_bytes(image, judge)
    if image.has_transparency_data:  # what is hidden under it must not count
        layer = image.convert("RGBA")
        figure = ImageStat.Stat(layer.convert("L"), layer.getchannel("A"))
        ground = "black" if figure.sum[0] > _LIGHT * figure.count[0] else "white"
        image = Image.alpha_composite(Image.new("RGBA", layer.size, ground), layer)
    return image.convert("RGB")


def _of_bytes(image: Any, judge: Judge) -> Any:
    from PIL import Image

    is_deep = image.mode.startswith("I") or image.mode == "F"  # Pillow would clip these at 255
    return Image.fromarray(eight_bits(np.asarray(image), judge)) if is_deep else image


class SharedDepth:
    """One depth for all these image files. They are looked through only if one is in doubt."""

    def __init__(self, contents: Iterable[bytes]) -> None:
        self._contents = contents

    def __call__(self, depth: int) -> int:
        return depth if depth == DEPTHS[-1] else max(depth, self._greatest)

    @cached_property
    def _greatest(self) -> int:
        depths = {0}
        for content in self._contents:
            with suppress(BadItem):  # it is reported when its turn comes
                depths.add(with_depth(content)[1] or 0)
            if DEPTHS[-1] in depths:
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
    def __init__(self, judge: Judge = alone) -> None:
        self._judge = judge
        steps = {"decoding": _DECODING, "resize": f"{SIDE} x {SIDE}, bicubic"}
        self.provenance = {"model": "pixels", "revision": None, "preprocessing": steps}

    def prepare(self, item: bytes) -> Array:
        return np.asarray(decoded(item, self._judge).resize((SIDE, SIDE))).ravel()

    def encode(self, prepared: list[Array]) -> Array:
        return np.stack(prepared)


# AutoModel would drop the layers that these classes put after the backbone.
_CLASSIFIER = re.compile(r"\w+ForImageClassification(WithTeacher)?")
_PROJECTOR = re.compile(r"\w+VisionModelWithProjection")
# What a classifier calls its last layer. Beside an "fc", the "classifier" only pools.
_HEADS = ("fc", "classifier", "cls_classifier", "head")
_CLASS_TOKEN = re.compile(r"cls_token|class_token|class_embedding")
# Saved embeddings record these words, and are compared only with rows that have the same.
_POOLED = "the pooled features, or else the first token"


class Network(NamedTuple):
    model: Any
    #: From a batch of pixels to a row for each image.
    features: Callable[[Any], Any]
    description: str


def load(files: _models.Model) -> Network:
    """The model as it was saved: a classifier, a projector or a plain backbone."""
    library = _models.transformers()
    settings = json.loads((Path(files.folder) / "config.json").read_bytes())
    saved_as = (settings.get("architectures") or [""])[0]
    has_more_layers = _CLASSIFIER.fullmatch(saved_as) or _PROJECTOR.fullmatch(saved_as)
    loader = getattr(library, saved_as) if has_more_layers else library.AutoModel
    model, report = loader.from_pretrained(files.folder, output_loading_info=True, **_models.SAFELY)
    missing = report["missing_keys"]
    if getattr(model.config, "mask_ratio", 0):
        model.config.mask_ratio = 0.0  # a masked autoencoder hides random patches

    if _CLASSIFIER.fullmatch(saved_as):
        _models.check_weights(files.name, missing, unused=("classifier",))
        return Network(model, partial(_input_of_head, model), "the input of the classifier")
    if _PROJECTOR.fullmatch(saved_as):
        _models.check_weights(files.name, missing)
        return Network(model, lambda pixels: model(pixels).image_embeds, "the projected features")
    _models.check_weights(files.name, missing, unused=("pooler",))
    return _backbone(model, is_pooler_trained=not missing)


def _input_of_head(model: Any, pixels: Any) -> Any:
    head = next(getattr(model, name) for name in _HEADS if hasattr(model, name))
    inputs = []
    with head.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        model(pixel_values=pixels)
    return inputs[0].flatten(1)


def _backbone(model: Any, *, is_pooler_trained: bool) -> Network:
    run = getattr(model, "get_image_features", model)  # CLIP and its kin have two towers
    has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in model.named_parameters())

    def features(pixels: Any) -> Any:
        output = run(pixel_values=pixels)
        if hasattr(output, "shape"):
            return output
        if is_pooler_trained and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.ndim > 3:
            return states.flatten(2).mean(2)
        # Without a class token, as in I-JEPA, the first token is only the top left patch.
        return states[:, 0] if has_class_token else states.mean(1)

    description = _POOLED if has_class_token else "the pooled features, or else the mean patch"
    return Network(model, features, description)


class VisionModel(Encoder):
    def __init__(
        self,
        name: str,
        revision: str | None,
        device: Any,
        batch_size: int,
        judge: Judge = alone,
    ) -> None:
        self._judge = judge
        _models.transformers()
        self._files = files = _models.locate(name, revision)
        self._device, self._batch_size = _checks.device(device), batch_size
        self.chunk = batch_size * max(128 // batch_size, 1)
        with _models.loading(files, f"images (try {RECOMMENDED})"):
            self._processor = _processor(files.folder)
            self._network = load(files)
        self._network.model.float().eval().to(self._device)
        steps = {
            "decoding": _DECODING,
            "processor": json.loads(self._processor.to_json_string()),
            "output": self._network.description,
        }
        self.provenance = files.provenance(steps)

    def prepare(self, item: Any) -> Array:
        image = decoded(item, self._judge) if isinstance(item, bytes) else as_rgb(item)
        if max(image.size) > 500 * min(image.size):  # its short side is about to be enlarged
            raise BadItem("is over 500 times as long as it is wide")
        inputs = self._processor(
            np.array(image), input_data_format="channels_last", return_tensors="pt"
        )
        return inputs["pixel_values"]

    def encode(self, prepared: list[Array]) -> Array:
        import torch

        is_one_size = len({pixels.shape for pixels in prepared}) == 1
        rows = []
        with torch.inference_mode(), _models.loading(self._files, "images"):
            for batch in slices(len(prepared), self._batch_size if is_one_size else 1):
                pixels = torch.cat(prepared[batch]).to(self._device)
                with no_autocast(pixels):
                    rows.append(to_numpy(self._network.features(pixels)))
        return np.concatenate(rows)


def _processor(folder: str) -> Any:
    """Pillow's resizing, whether or not torchvision is there, so that machines agree."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(
        folder, use_fast=False, trust_remote_code=False, local_files_only=True
    )
