"""From a layer's output to one row of features per sample, or per token."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError, warn
from diversa.torch._batches import working_type
from diversa.torch.monitoring._layout import Layout
from diversa.torch.monitoring._outputs import features_in
from diversa.torch.monitoring._padding import Packing, Padding, SequenceInfo, sequence_numbers

PoolOption: TypeAlias = Callable[[Any, Tensor | None], Tensor] | Literal["tokens"]

_GUESS = " (a guess)"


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


def pooled(output: Any, sequences: SequenceInfo, layout: Layout, pool: PoolOption | None) -> Pooled:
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
        x = x[None] if layout.is_one_sample(x) else x[:, None]
    if x.ndim > 2:
        return _of_positions(x, sequences, layout, by_token=by_token)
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


def _of_positions(x: Tensor, sequences: SequenceInfo, layout: Layout, *, by_token: bool) -> Pooled:
    """Pool an output of three or more axes, whose further axes are tokens or positions."""
    mask = sequences.mask if isinstance(sequences, Padding) else None
    samples, features, sure = layout.axes(x, mask)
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
