"""From a layer's output to one row of features per sample."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from diversa._errors import InputError
from diversa.torch._padding import Padding

Pool: TypeAlias = Callable[[Any, Tensor | None], Tensor]

# The attribute in which a kind of module states its width, and the axis on which it puts it.
_WIDTHS = (
    ("out_channels", 1),
    ("num_features", 1),
    ("num_channels", 1),
    ("out_features", -1),
    ("embedding_dim", -1),
    ("normalized_shape", -1),
)


class Layout(NamedTuple):
    """What the model says about the axes of one layer's output."""

    #: The widths and axes of the modules up to the layer's end, the latest first.
    widths: tuple[tuple[int, int], ...]
    tokens_first: bool

    @classmethod
    def of(cls, lineage: list[nn.Module]) -> "Layout":
        modules, last = list(lineage[0].modules()), list(lineage[-1].modules())[-1]
        earlier = modules[: next(i for i, m in enumerate(modules) if m is last) + 1][::-1]
        widths = dict.fromkeys(width for module in earlier if (width := _width(module)))
        # Only PyTorch's own sequence modules say so, and they keep that order throughout.
        blocks = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.Transformer)
        stacks = (nn.TransformerEncoder, nn.TransformerDecoder, nn.RNNBase, nn.MultiheadAttention)
        inside = [m for m in lineage if isinstance(m, blocks + stacks)]
        scope = (inside[0] if inside else lineage[-1]).modules()
        return cls(tuple(widths), any(getattr(m, "batch_first", True) is False for m in scope))

    def feature_axis(self, shape: torch.Size) -> int:
        for width, axis in self.widths:
            for candidate in (axis, -axis):
                if shape[candidate] == width:
                    return candidate
        return -1 if len(shape) == 3 else 1


def mean_pool(output: Any, padding: Padding | None, layout: Layout) -> tuple[Tensor, str]:
    """The mean over tokens or positions without the padding, and that said in words."""
    output, mask = _first_tensor(output), None if padding is None else padding.mask
    if isinstance(output, nn.utils.rnn.PackedSequence):
        output, lengths = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)
        mask = (torch.arange(output.shape[1]) < lengths[:, None]).to(output.device)
        layout = Layout((), False)
    x, precision = output.detach(), working_type(output)
    if x.ndim <= 2:
        return (x[:, None] if x.ndim == 1 else x).to(precision, copy=True), "none"
    tokens_first = x.ndim == 3 and _tokens_come_first(x, mask, layout)
    axis = -1 if tokens_first else layout.feature_axis(x.shape)
    axes = [i for i in range(x.ndim) if i not in (int(tokens_first), axis % x.ndim)]
    words = f"mean over {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"
    fits = mask is not None and mask.shape == (x.shape[int(tokens_first)], x.shape[axes[0]])
    if x.ndim > 3 or mask is None or not (fits or padding is None or padding.certain):
        return x.mean(axes, dtype=precision), words
    x = x.transpose(0, 1) if tokens_first else x.movedim(axis, -1)
    if not fits:
        raise InputError(
            f"its output has shape {tuple(output.shape)}, which does not fit the padding mask of "
            f"shape {tuple(mask.shape)}. Pass pool=, a function of the output and the mask."
        )
    # Padding may hold NaN, which a product with 0 would keep.
    total = torch.where(mask[:, :, None].to(x.device), x, 0).sum(1, dtype=precision)
    return total / mask.sum(1, keepdim=True).clamp(min=1).to(x.device), words + ", without padding"


def own_pool(pool: Pool, output: Any, padding: Padding | None) -> tuple[Tensor, str]:
    rows = pool(output, None if padding is None else padding.mask)
    if not isinstance(rows, Tensor) or rows.ndim != 2:
        found = f"shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
        raise InputError(f"pool returned {found}. It must return a tensor of samples x features.")
    return rows.detach().to(working_type(rows), copy=True), "custom"


def working_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _tokens_come_first(x: Tensor, mask: Tensor | None, layout: Layout) -> bool:
    if mask is not None and x.shape[0] != x.shape[1]:
        if x.shape[:2] == mask.shape:
            return False
        if x.shape[:2] == mask.shape[::-1]:
            return True
    return layout.tokens_first


def _first_tensor(output: Any) -> Any:
    if isinstance(output, nn.utils.rnn.PackedSequence):
        return output
    if isinstance(output, Tensor) and output.ndim and not output.is_complex():
        return output
    parts = list(output.values()) if isinstance(output, Mapping) else output
    for part in parts if isinstance(parts, tuple | list) else ():
        if part is not None and getattr(part, "ndim", 1) > 0:  # a loss may come before the output
            return _first_tensor(part)
    raise InputError(
        f"its output is a {type(output).__name__} with no tensor of real features in it. "
        "Pass pool=, a function of the output and the padding mask."
    )


def _width(module: nn.Module) -> tuple[int, int] | None:
    if isinstance(module, nn.RNNBase):
        return (module.proj_size or module.hidden_size) * (1 + module.bidirectional), -1
    for attribute, axis in _WIDTHS:
        value = vars(module).get(attribute)
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        if isinstance(value, int):
            return value, axis
    return None
