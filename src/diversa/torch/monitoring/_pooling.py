"""From a layer's output to one row of features per sample, or per token.

A tensor does not say which of its axes are the samples and the features, so the answer comes from
the modules around the layer. Where they disagree, it is marked as a guess.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError, warn
from diversa.torch._passes import working_type
from diversa.torch.monitoring._padding import Packing, Padding, SequenceInfo, sequence_numbers

# sentence-transformers hands on one dict, to which each module adds. The first of these is the last
# to be added.
_SENTENCES = ("sentence_embedding", "token_embeddings")
# Hugging Face and torchvision put a model's main output first, under one of these names.
_MAIN = (
    *("last_hidden_state", "logits", "prediction_logits", "image_embeds", "text_embeds"),
    *("sample", "out", "output", "features"),
)
# The attribute in which a kind of module states its width, and the axis on which it puts it.
_WIDTHS = (
    ("out_channels", 1),
    ("num_features", 1),
    ("num_channels", 1),
    ("out_features", -1),
    ("nf", -1),  # GPT-2's linear layers
    ("embedding_dim", -1),
    ("normalized_shape", -1),
)
# PyTorch's own sequence modules, which keep one order of axes throughout.
_SEQUENCES = (
    *(nn.RNNBase, nn.MultiheadAttention, nn.Transformer, nn.TransformerEncoder),
    *(nn.TransformerDecoder, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer),
)
_GUESS = " (a guess)"
PoolOption: TypeAlias = Callable[[Any, Tensor | None], Tensor] | Literal["tokens"]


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


class OutputAxes(NamedTuple):
    samples: int
    features: int
    sure: bool


class Clues:
    """What the modules around a layer say about the axes of its output."""

    def __init__(self, lineage: list[nn.Module]) -> None:
        layer = lineage[-1]
        scope = next((module for module in reversed(lineage) if _states_a_width(module)), layer)
        modules = list(scope.modules())
        last = list(layer.modules())[-1]
        end = next(i for i, module in enumerate(modules) if module is last) + 1
        nearest_first = [*reversed(modules[:end]), *modules[end:]]
        #: The widths and axes that the nearest modules state: first those before the layer's end.
        self._widths = [width for width in map(stated_width, nearest_first) if width is not None]
        #: Whether those modules are within the layer, and so surely shape its output.
        self._holds_them = scope is layer
        #: Whether they are all PyTorch's own, so that no code between them moves an axis.
        self._in_order = _is_plain(scope)
        self._tokens_first, self._sure_of_tokens = _token_order(lineage)
        # Settled by the first output, since a later one may fit both ways by chance.
        self._settled: dict[int, OutputAxes] = {}

    def is_one_sample(self, vector: Tensor) -> bool:
        """Whether a vector is one sample's features, and not one number for each sample."""
        return bool(self._widths) and self._widths[0][0] == len(vector) > 1

    def axes(self, x: Tensor, mask: Tensor | None) -> OutputAxes:
        if x.ndim not in self._settled:
            self._settled[x.ndim] = self._find(x, mask)
        return self._settled[x.ndim]

    def _find(self, x: Tensor, mask: Tensor | None) -> OutputAxes:
        features, sure = self._feature_axis(x)
        if x.ndim > 3 or features == 1:
            return OutputAxes(0, features, sure)
        if mask is not None and x.shape[0] != x.shape[1]:
            for samples, shape in enumerate((mask.shape, mask.shape[::-1])):
                if x.shape[:2] == shape:
                    return OutputAxes(samples, -1, True)
        return OutputAxes(int(self._tokens_first), -1, sure and self._sure_of_tokens)

    def _feature_axis(self, x: Tensor) -> tuple[int, bool]:
        """The axis of the features, and whether that is certain."""
        fitting = [axis for width, axis in self._widths if x.shape[axis] == width]
        if fitting and self._in_order:
            return fitting[0], True
        if not self._in_order and (answer := self._moved_axis(x, fitting)) is not None:
            return answer
        stated = {axis for _, axis in self._widths}
        if len(stated) == 1:
            return stated.pop(), True
        return (-1 if x.ndim == 3 else 1), not stated

    def _moved_axis(self, x: Tensor, fitting: list[int]) -> tuple[int, bool] | None:
        """The same where the user's code may have moved the features, or None if no width fits."""
        for width, axis in self._widths:
            fits_here, fits_opposite = x.shape[axis] == width, x.shape[-axis] == width
            if fits_here and fits_opposite and not (axis == 1 and x.ndim > 3):
                is_transposed = x.stride(1) == 1
                return (-axis if is_transposed else axis), False
            if fits_here:
                return axis, self._holds_them or len(set(fitting)) == 1
            if fits_opposite and (self._holds_them or not fitting):
                return -axis, self._holds_them
        return None


def _token_order(lineage: list[nn.Module]) -> tuple[bool, bool]:
    """Whether the tokens come before the samples, and whether that is certain."""
    for module in lineage:
        if isinstance(module, _SEQUENCES):
            return _has_tokens_first(module), True
    if not _has_tokens_first(lineage[0]):
        return False, True
    layer = lineage[-1]
    block = layer if list(layer.children()) else lineage[-2]
    if not any(isinstance(m, _SEQUENCES) and _has_tokens_first(m) for m in block.children()):
        return False, False
    if isinstance(block, nn.Sequential):  # which hands the order on unchanged
        return True, True
    # A block of the user's own tends to put the samples first again before it returns.
    return block is not layer, False


def _has_tokens_first(module: nn.Module) -> bool:
    return any(getattr(part, "batch_first", True) is False for part in module.modules())


def _is_plain(module: nn.Module) -> bool:
    """Whether it is made only of PyTorch's own modules, which move no axes."""
    return all(type(part).__module__.startswith("torch.nn.") for part in module.modules())


def _states_a_width(module: nn.Module) -> bool:
    return any(stated_width(part) is not None for part in module.modules())


def stated_width(module: nn.Module) -> tuple[int, int] | None:
    """The number of features that a module puts out and their axis, if it states them."""
    if isinstance(module, nn.RNNBase):
        return (module.proj_size or module.hidden_size) * (1 + module.bidirectional), -1
    if not hasattr(module, "weight"):  # a block's attribute of such a name may mean its input
        return None
    for attribute, axis in _WIDTHS:
        value = vars(module).get(attribute)
        if isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        if isinstance(value, int):
            return value, axis
    return None


class Pooled(NamedTuple):
    """A layer's rows, before the last step of pooling.

    The size of that step's result depends on the values, which would split a compiled graph. So it
    waits for ``finished``.
    """

    rows: Tensor
    #: What was done, in words.
    pooling: str
    #: For each row, whether to keep it; or the number of the sequence that it is averaged into.
    groups: Tensor | None = None

    def finished(self) -> tuple[Tensor, str]:
        rows, groups = self.rows, self.groups
        if groups is None:
            return rows, self.pooling
        if groups.dtype == torch.bool:
            return rows[groups.to(rows.device)], self.pooling
        sequences = torch.split(rows, groups.cpu().bincount().tolist())
        return torch.stack([sequence.mean(0) for sequence in sequences]), self.pooling


def pooled(output: Any, sequences: SequenceInfo, clues: Clues, pool: PoolOption | None) -> Pooled:
    if callable(pool):
        return _custom(pool, output, sequences.mask if isinstance(sequences, Padding) else None)
    features, by_token = features_in(output), pool == "tokens"
    if isinstance(features, nn.utils.rnn.PackedSequence):
        if by_token:
            return Pooled(_copied(features.data), "a row per token")
        x, lengths = nn.utils.rnn.pad_packed_sequence(features, batch_first=True)
        mask = torch.arange(x.shape[1]) < lengths[:, None]
        return Pooled(_masked_mean(x, mask), "mean over the sequence")
    x = features.detach()
    if x.ndim == 1:
        x = x[None] if clues.is_one_sample(x) else x[:, None]
    if x.ndim > 2:
        return _of_positions(x, sequences, clues, by_token=by_token)
    shape = _token_shape(sequences)
    if shape is None or len(x) == shape[0]:
        return Pooled(_copied(x), "none")
    if len(x) == shape.numel():  # some blocks join the batch's tokens into one axis
        words = "a row per token" if by_token else "mean over the tokens"
        return _of_tokens(x.unflatten(0, shape), sequences, words, by_token=by_token)
    if isinstance(sequences, Padding) and not by_token:
        raise _mask_mismatch(x, shape)
    return Pooled(_copied(x), "none")


def warn_of_guess(layer: str, pooling: str) -> None:
    if is_guess(pooling):
        warn(
            f"the axes of layer {layer!r} can be read in two ways, and its rows were taken as the "
            f"{pooling.replace(_GUESS, '')}. Pass pool= to confirm that or to correct it, such as "
            "lambda output, mask: output.mean(1).",
            UserWarning,
        )


def is_guess(pooling: str) -> bool:
    return _GUESS in pooling


def _of_positions(x: Tensor, sequences: SequenceInfo, clues: Clues, *, by_token: bool) -> Pooled:
    """Pool an output of three or more axes, whose further axes are tokens or positions."""
    mask = sequences.mask if isinstance(sequences, Padding) else None
    samples, features, sure = clues.axes(x, mask)
    axes = [i for i in range(x.ndim) if i not in (samples, features % x.ndim)]
    words = "tokens along" if by_token else "mean over"
    words += f" {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"
    if not sure:
        words += _GUESS
    if x.ndim == 3 and sequences is not None:
        tokens = x.permute(samples, axes[0], features)
        shape = _token_shape(sequences) if mask is None else mask.shape
        if shape is None and isinstance(sequences, Packing):
            shape = tokens.shape[:2]
        if shape == tokens.shape[:2]:
            return _of_tokens(tokens, sequences, words, by_token=by_token)
        if isinstance(sequences, Padding) and sequences.certain:
            raise _mask_mismatch(x, sequences.mask.shape)
    if by_token:
        return Pooled(_copied(x.permute(samples, *axes, features).flatten(0, -2)), words)
    return Pooled(x.mean(axes, dtype=working_type(x)), words)


def _of_tokens(tokens: Tensor, sequences: Any, words: str, *, by_token: bool) -> Pooled:
    """Pool batch x tokens x features, with a mask or positions that fit them."""
    if isinstance(sequences, Padding):
        words += ", without padding"
        if by_token:
            return Pooled(_copied(tokens.flatten(0, 1)), words, sequences.mask.flatten())
        return Pooled(_masked_mean(tokens, sequences.mask), words)
    if by_token:
        return Pooled(_copied(tokens.flatten(0, 1)), words)
    rows = tokens.flatten(0, 1).to(working_type(tokens))
    return Pooled(rows, words + ", by sequence", sequence_numbers(sequences))


def _token_shape(sequences: SequenceInfo) -> torch.Size | None:
    if isinstance(sequences, Padding):
        return sequences.mask.shape if sequences.certain else None
    return None if sequences is None or sequences.positions is None else sequences.positions.shape


def _mask_mismatch(x: Tensor, shape: torch.Size) -> InputError:
    return InputError(
        f"its output has shape {tuple(x.shape)}, which does not fit the padding mask of "
        f"shape {tuple(shape)}. Pass pool=, a function of the two."
    )


def _masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    mask = mask.to(x.device)
    # Padding may hold NaN, which a product with 0 would keep.
    total = torch.where(mask[:, :, None], x.detach(), 0).sum(1, dtype=working_type(x))
    return total / mask.sum(1, keepdim=True).clamp(min=1)


def _custom(pool: Callable[..., Any], output: Any, mask: Tensor | None) -> Pooled:
    rows = pool(output, mask)
    if not isinstance(rows, Tensor) or rows.ndim != 2:
        returned = f"shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
        raise InputError(
            f"pool returned {returned}. It must return a tensor of samples x features."
        )
    return Pooled(_copied(rows), "custom")


def _copied(rows: Tensor) -> Tensor:
    """A copy in the working type, since a later layer may change its input in place."""
    return rows.detach().to(working_type(rows), copy=True)
