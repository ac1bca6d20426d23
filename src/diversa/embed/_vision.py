"""Which of a vision model's outputs stands for an image: the one that its authors use."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from diversa.embed import _models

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
