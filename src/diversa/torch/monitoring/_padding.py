"""Finding out, from the arguments of a module, which tokens belong to which sample."""

import inspect
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError

# By the name of a mask, whether its non-zero entries are the real tokens, as in Hugging Face's
# masks, or the padding, as in PyTorch's.
_DECODER = {"decoder_attention_mask": True, "tgt_key_padding_mask": False}
_ENCODER = {"attention_mask": True, "src_key_padding_mask": False, "key_padding_mask": False}
# These names go with either convention, and with masks that are not about padding.
_LOOSE = dict.fromkeys(("padding_mask", "pad_mask", "mask"))
# Arguments that say that sequences are packed end to end, but that are not read here.
_BOUNDARIES = ("cu_seq_lens_q", "cu_seqlens", "seq_idx")
# sentence-transformers passes one dict under these names, with the mask in it.
_BUNDLES = ("input", "features")
_NOT_TEXT = re.compile("vision|visual|image|audio|projector")
_IGNORED_LABEL = -100


class Padding(NamedTuple):
    #: batch x tokens, true for the real tokens.
    mask: Tensor
    #: Whether the argument's name says that it is a padding mask, and which way round.
    certain: bool
    #: Whether it was worked out from a decoder's labels or tokens, for lack of a mask.
    inferred: bool = False


class Packing(NamedTuple):
    #: batch x tokens, counting up within each sequence. None if only other arguments say where
    #: the sequences start.
    positions: Tensor | None


SequenceInfo = Padding | Packing | None


def nearest(by_depth: Sequence[SequenceInfo]) -> SequenceInfo:
    """The padding or packing that holds for a layer, from that of each module above it."""
    masks = [each for each in by_depth if isinstance(each, Padding)]
    stated = [mask for mask in masks if not mask.inferred]
    if masks:
        return stated[-1] if stated else masks[0]  # only the outermost module has the labels
    # Given no positions, a model makes up its own for the modules within it.
    found = [each for each in by_depth if each is not None]
    return found[0] if found else None  # PyTorch 2.8 cannot compile next() with a default


class MaskReader(NamedTuple):
    """Finds the padding or the packing among the arguments of one module's call."""

    positional: list[str]
    names: dict[str, bool | None]
    is_decoder: bool
    pad_token: int | None

    @classmethod
    def of(cls, lineage: list[nn.Module], layer: str) -> "MaskReader | None":
        """The reader for ``lineage[0]``, which leads down to a layer. None if it takes no mask."""
        module, kinds = lineage[0], _parameters(lineage[0])
        if "input_ids" in kinds and _leaves_the_text(lineage):
            return None
        names: dict[str, bool | None] = {**_ENCODER}
        is_decoder = bool(_DECODER.keys() & kinds.keys()) and not _is_in_encoder(layer)
        if is_decoder:
            names = {**_DECODER}
        elif not isinstance(module, nn.TransformerEncoder):  # whose "mask" is the causal one
            names |= _LOOSE
        takes_any = inspect.Parameter.VAR_KEYWORD in kinds.values()
        if not takes_any and not kinds.keys() & {*names, "position_ids", "features"}:
            return None
        positional = [
            name for name, kind in kinds.items() if kind < inspect.Parameter.VAR_POSITIONAL
        ]
        pad_token = getattr(getattr(module, "config", None), "pad_token_id", None)
        return cls(positional, names, is_decoder, pad_token)

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SequenceInfo:
        given = dict(zip(self.positional, args, strict=False)) | kwargs
        for name in _BUNDLES:
            if isinstance(given.get(name), Mapping):
                given = {**given[name], **given}
        if given.get("query") is not given.get("key") or given.get("key_value_states") is not None:
            return None  # in cross-attention, the mask belongs to the other sequence
        for name, marks_real in self.names.items():
            if _is_per_token(given.get(name)):
                if marks_real is None:
                    return Padding(_real_tokens(given[name]), False)
                return Padding((given[name] != 0) == marks_real, True)
        if self.is_decoder:
            return self._decoders_padding(given)
        if _is_per_token(given.get("position_ids")):
            return Packing(given["position_ids"])
        return Packing(None) if any(given.get(name) is not None for name in _BOUNDARIES) else None

    def _decoders_padding(self, given: dict[str, Any]) -> Padding | None:
        """Infer the padding from labels or tokens, since collators give a decoder no mask."""
        if _is_per_token(given.get("labels")):
            real = given["labels"] != _IGNORED_LABEL
            if self.pad_token is not None:
                real = real & (given["labels"] != self.pad_token)
        elif _is_per_token(given.get("decoder_input_ids")) and self.pad_token is not None:
            real = given["decoder_input_ids"] != self.pad_token
        else:
            return None
        # Only what comes last is padding. T5 starts with that token, and labels may skip a prompt.
        real = real.flip(1).cumsum(1).flip(1) > 0
        is_first = torch.arange(real.shape[1], device=real.device) == 0
        return Padding(real | is_first, True, inferred=True)


def sequence_numbers(packing: Packing) -> Tensor:
    """For each token, the number of its sequence. One starts wherever the positions do not rise."""
    if packing.positions is None:
        raise InputError(
            "its sequences are packed end to end, and no position_ids say where each starts. Let "
            "the collator return them, or pass pool=, a function that gives a row per sample."
        )
    positions = packing.positions
    starts = torch.ones_like(positions, dtype=torch.bool)
    starts[:, 1:] = positions[:, 1:] <= positions[:, :-1]
    return starts.flatten().cumsum(0) - 1


def _parameters(module: nn.Module) -> dict[str, Any]:
    try:
        parameters = inspect.signature(module.forward).parameters
    except (TypeError, ValueError):
        return {}
    return {name: parameter.kind for name, parameter in parameters.items()}


def _is_per_token(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 2 and x.numel() > 0


def _is_in_encoder(layer: str) -> bool:
    """Whether "encoder" comes first in the name. BART's decoder has ``encoder_attn`` layers."""
    side = re.search("encoder|decoder", layer)
    return side is not None and side[0] == "encoder"


def _leaves_the_text(lineage: list[nn.Module]) -> bool:
    """Whether the way down goes into a part for images or sound, which the text's mask misses."""
    for parent, child in itertools.pairwise(lineage):
        name = next(name for name, module in parent._modules.items() if module is child)
        takes = _parameters(child).keys()
        if "input_ids" not in takes and ("pixel_values" in takes or _NOT_TEXT.search(name)):
            return True
    return False


def _real_tokens(mask: Tensor) -> Tensor:
    """The real tokens, from a mask of unknown convention. If it cannot be padding, all are."""
    marks = mask != 0
    changes = (marks[:, 1:] != marks[:, :-1]).sum(1)
    # An unbroken row is all real tokens. Without one, a 1 among numbers marks a real token, and
    # booleans are taken to have the padding last.
    kind = marks[:, 0].index_select(0, changes.argmin()[None])
    if mask.dtype != torch.bool:
        kind = torch.where((changes > 0).all(), (mask == 1).any(), kind)
    real = marks == kind
    is_padding = (changes <= 1).all() & real.any(1).all()
    if marks.shape[0] == marks.shape[1]:
        is_padding &= (real != torch.ones_like(real).tril()).any()  # a causal mask
    return real | ~is_padding
