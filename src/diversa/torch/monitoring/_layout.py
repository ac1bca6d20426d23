"""Which axes of a layer's output are the samples and the features.

A tensor does not say, so the answer comes from the modules around the layer. Where they
disagree, it is marked as a guess.
"""

from typing import NamedTuple

from torch import Tensor, nn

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


class Axes(NamedTuple):
    samples: int
    features: int
    sure: bool


class Layout:
    """What the modules around a layer say about the axes of its output."""

    def __init__(self, lineage: list[nn.Module]) -> None:
        layer = lineage[-1]
        scope = next((module for module in reversed(lineage) if _states_a_width(module)), layer)
        modules = list(scope.modules())
        last = list(layer.modules())[-1]
        end = next(i for i, module in enumerate(modules) if module is last) + 1
        nearest_first = [*reversed(modules[:end]), *modules[end:]]
        #: The widths and axes that the nearest modules state: first those before the layer's end.
        self._widths = [width for width in map(_width, nearest_first) if width is not None]
        #: Whether those modules are within the layer, and so surely shape its output.
        self._holds_them = scope is layer
        #: Whether they are all PyTorch's own, so that no code between them moves an axis.
        self._in_order = _is_plain(scope)
        self._tokens_first, self._sure_of_tokens = _token_order(lineage)
        # Settled by the first output, since a later one may fit both ways by chance.
        self._settled: dict[int, Axes] = {}

    def is_one_sample(self, vector: Tensor) -> bool:
        """Whether a vector is one sample's features, and not one number for each sample."""
        return bool(self._widths) and self._widths[0][0] == len(vector) > 1

    def axes(self, x: Tensor, mask: Tensor | None) -> Axes:
        if x.ndim not in self._settled:
            self._settled[x.ndim] = self._find(x, mask)
        return self._settled[x.ndim]

    def _find(self, x: Tensor, mask: Tensor | None) -> Axes:
        features, sure = self._feature_axis(x)
        if x.ndim > 3 or features == 1:
            return Axes(0, features, sure)
        if mask is not None and x.shape[0] != x.shape[1]:
            for samples, shape in enumerate((mask.shape, mask.shape[::-1])):
                if x.shape[:2] == shape:
                    return Axes(samples, -1, True)
        return Axes(int(self._tokens_first), -1, sure and self._sure_of_tokens)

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
    return any(_width(part) is not None for part in module.modules())


def _width(module: nn.Module) -> tuple[int, int] | None:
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
