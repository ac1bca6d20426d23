"""Hooks that hand over a layer's features and change nothing."""

import itertools
import logging
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from diversa._core._arrays import loaded
from diversa._core._errors import InputError
from diversa.torch.monitoring._layers import lineages, matches
from diversa.torch.monitoring._layout import Layout
from diversa.torch.monitoring._padding import MaskReader, SequenceInfo, nearest
from diversa.torch.monitoring._pooling import Pooled, PoolOption, pooled

Sink = Callable[[Tensor, str], None]


class WatchedLayer(NamedTuple):
    """A layer, and how to pool it."""

    name: str
    #: The modules from the model down to the layer.
    lineage: list[nn.Module]
    layout: Layout
    pool: PoolOption | None


def watched_layers(model: nn.Module, layers: Any, pool: Any) -> list[WatchedLayer]:
    by_name = lineages(model, layers)
    pools = _pool_by_layer(pool, list(by_name))
    return [
        WatchedLayer(name, lineage, Layout(lineage), pools[name])
        for name, lineage in by_name.items()
    ]


def _pool_by_layer(pool: Any, layers: list[str]) -> dict[str, Any]:
    if not isinstance(pool, Mapping):
        return dict.fromkeys(layers, _checked(pool))
    pools = dict.fromkeys(layers)
    for key, function in pool.items():
        names = [name for name in layers if name == key or matches(key, name)]
        if not names:
            raise InputError(f"pool names {key!r}, which is not among the layers {layers}.")
        pools |= dict.fromkeys(names, _checked(function))
    return pools


def _checked(pool: Any) -> Any:
    if pool is not None and not callable(pool) and pool != "tokens":
        raise InputError(
            f'pool must be "tokens", or a function of a layer\'s output and its padding mask, not '
            f"{pool!r}. For the first token: lambda output, mask: output[:, 0]."
        )
    return pool


class LayerHook:
    """Gives ``sink`` the pooled output of each call of a layer, in training or in evaluation mode.

    An output that cannot be pooled is an error. If ``refused`` is given, it gets the reason
    instead.
    """

    _numbers = itertools.count()
    _open: ClassVar["weakref.WeakValueDictionary[int, LayerHook]"] = weakref.WeakValueDictionary()

    def __init__(
        self,
        layer: WatchedLayer,
        sink: Sink,
        *,
        training: bool,
        refused: Callable[[str], None] | None = None,
    ) -> None:
        self.sink = sink
        self._layer = layer
        self._training = training
        self._refused = refused
        # By depth in the lineage, the mask of each module that is running.
        self._masks: list[SequenceInfo] = [None] * len(layer.lineage)
        number = next(self._numbers)
        self._open[number] = self
        # Compiled code can pass on only tensors, so it finds this hook by its number.
        self._token = torch.tensor(number, device="cpu")
        self._handles = [layer.lineage[-1].register_forward_hook(_UncopiedHook(self._take))]
        for depth, module in enumerate(layer.lineage):
            if (reader := MaskReader.of(layer.lineage[depth:], layer.name)) is not None:
                remember = partial(self._remember, depth, reader)
                forget = partial(self._forget, depth)
                self._handles += [
                    module.register_forward_pre_hook(_UncopiedHook(remember), with_kwargs=True),
                    module.register_forward_hook(_UncopiedHook(forget), always_call=True),
                ]

    def close(self) -> None:
        self._open.pop(int(self._token), None)
        for handle in self._handles:
            handle.remove()

    def _remember(self, depth: int, reader: MaskReader, _: Any, args: Any, kwargs: Any) -> None:
        with _outside_dispatch_modes():
            self._masks[depth] = reader.read(args, kwargs)

    def _forget(self, depth: int, *_: Any) -> None:
        self._masks[depth] = None

    def _take(self, module: nn.Module, _: Any, output: Any) -> None:
        layer, compiling = self._layer, torch.compiler.is_compiling()
        if layer.lineage[0].training != self._training or (not compiling and _in_transform()):
            return
        try:
            if getattr(module, "_is_replica", False):
                raise InputError("DataParallel runs it in threads. Use DistributedDataParallel.")
            with _outside_dispatch_modes(), torch.no_grad():
                result = pooled(output, nearest(self._masks), layer.layout, layer.pool)
                if compiling:
                    _hand_over(self._token, *result)
                else:
                    self.sink(*result.finished())
        except InputError as error:
            if self._refused is None:
                raise InputError(f"layer {layer.name!r}: {error}") from None
            self._refused(str(error))


def _outside_dispatch_modes() -> AbstractContextManager[Any]:
    """Keeps a hook's operations from the dispatch modes around it.

    Selective checkpointing stores the results of the forward pass's operations in their order, and
    hands them back in that order in the backward pass. One operation more would shift them all.
    """
    if torch.compiler.is_compiling() or not torch._C._len_torch_dispatch_stack():
        return nullcontext()
    return _disable_current_modes()


def forget_compiled_code() -> None:
    """Make compiled code compile again, since it does not notice new hooks."""
    reset = loaded("torch._dynamo", "reset_code_caches")
    if reset is not None:
        reset()


@torch.library.custom_op("diversa::hand_over", mutates_args=["token"])
def _hand_over(token: Tensor, rows: Tensor, pooling: str, groups: Tensor | None) -> None:
    """Hand rows to a hook from compiled code.

    The compiler keeps this call in its graph, since it claims to change the token. Plain Python
    would split the graph in two, and that changes its random numbers and round-off.
    """
    if (hook := LayerHook._open.get(int(token))) is not None and not _in_transform():
        hook.sink(*Pooled(rows.clone(), pooling, groups).finished())


class _UncopiedHook:
    """A hook that is idle in any copy of the model, such as a moving average or a saved one."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> None:
        if torch.compiler.is_compiling():
            # In a checkpointed block, the compiler splits the graph at any side effect, in case
            # the backward pass needs it repeated. The hook's side effects need no repeating.
            allow = torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer
            allow(self.function, *arguments)
        else:
            self.function(*arguments)

    def __deepcopy__(self, memo: Any) -> Callable[..., None]:
        return _UncopiedHook(lambda *_: None)

    def __reduce__(self) -> Any:
        # Logging at level 0 takes any arguments, does nothing, and loads without diversa.
        return partial, (logging.getLogger("diversa").log, logging.NOTSET)


def _in_transform() -> bool:
    """Whether this call is checkpointing's rerun, or under vmap, where no tensor may be kept."""
    return torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active()
