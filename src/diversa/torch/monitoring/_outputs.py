"""Which of the tensors that a layer returns holds its features."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from diversa._core._errors import InputError

# sentence-transformers hands on one dict, to which each module adds. The first of these is the last
# to be added.
_SENTENCES = ("sentence_embedding", "token_embeddings")
# Hugging Face and torchvision put a model's main output first, under one of these names.
_MAIN = (
    *("last_hidden_state", "logits", "prediction_logits", "image_embeds", "text_embeds"),
    *("sample", "out", "output", "features"),
)


def features_in(output: Any) -> Any:
    """The tensor or ``PackedSequence`` within a layer's output that holds its features."""
    if isinstance(output, nn.utils.rnn.PackedSequence):
        return output
    if isinstance(output, Tensor) and output.ndim and not output.is_complex():
        return output
    if isinstance(output, Mapping):
        names = [name for name, part in output.items() if _may_be_features(part)]
        if names:
            return features_in(output[_chosen(names)])
    elif isinstance(output, tuple | list):
        for part in output:
            if _may_be_features(part):
                return features_in(part)
    raise InputError(
        f"its output is a {type(output).__name__} with no tensor of real features in it. "
        "Pass pool=, a function of the output and the padding mask."
    )


def _may_be_features(part: Any) -> bool:
    """False for a loss, which has no axes, and for ids and masks, which are whole numbers."""
    if isinstance(part, Tensor):
        return part.ndim > 0 and part.is_floating_point()
    return isinstance(part, Mapping | tuple | list)


def _chosen(names: list[Any]) -> Any:
    for name in _SENTENCES:
        if name in names:
            return name
    if len(names) == 1 or names[0] in _MAIN:
        return names[0]
    raise InputError(
        f"its output has {', '.join(map(repr, names))}, and it is not clear which is meant. Pass "
        f"pool=, such as lambda output, mask: output[{names[0]!r}]."
    )
