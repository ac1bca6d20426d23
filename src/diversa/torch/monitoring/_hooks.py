"""Finding a model's layers by name, and hooks that hand over their features unchanged."""

import difflib
import fnmatch
import itertools
import logging
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from diversa._core._arrays import loaded
from diversa._core._errors import InputError
from diversa.torch.monitoring._padding import MaskReader, SequenceInfo, nearest
from diversa.torch.monitoring._pooling import Clues, Pooled, PoolOption, pooled

# A list any longer would bury the message.
_LISTED = 60
# What compiling, checkpointing and sharding add to a name.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_CONTAINERS = (nn.ModuleList, nn.ModuleDict)
Sink = Callable[[Tensor, str], None]


class WatchedLayer(NamedTuple):
    """A layer, and how to pool it."""

    name: str
    #: The modules from the model down to the layer.
    lineage: list[nn.Module]
    clues: Clues
    pool: PoolOption | None


def watched_layers(model: nn.Module, layers: Any, pool: Any) -> list[WatchedLayer]:
    by_name = _lineages(model, layers)
    pools = _pool_by_layer(pool, list(by_name))
    return [
        WatchedLayer(name, lineage, Clues(lineage), pools[name])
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


def unwrapped(model: Any) -> nn.Module:
    """The user's own module, from inside the wrappers of compilation and data parallelism."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model is a {type(model).__name__}. Pass a torch.nn.Module.")
    while True:
        if isinstance(model, nn.DataParallel) and len(model.device_ids) > 1:
            raise InputError(
                "model is a DataParallel, which runs copies of its layers in threads. Use "
                "DistributedDataParallel, or one device."
            )
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            module: nn.Module = model
            return module


def _lineages(model: nn.Module, layers: Any) -> dict[str, list[nn.Module]]:
    """For each layer's name, the modules from the unwrapped model down to that layer."""
    wanted = listed(layers)
    if not wanted:
        raise InputError("layers is empty. Name at least one layer of model.named_modules().")
    root = unwrapped(model)
    paths = {name: name for name, _ in root.named_modules(remove_duplicate=False)}
    paths = {_plain(name): name for name in paths} | paths
    # A module that is used twice goes by its first name.
    names = {id(module): name for name, module in reversed(list(root.named_modules()))}
    # The names as seen from outside the wrappers.
    aliases = {name: names[id(m)] for name, m in model.named_modules() if id(m) in names}
    by_name = {}
    for layer in _expanded(wanted, root, paths):
        name = _plain(names[id(layer)]) if id(layer) in names else layer
        path = paths.get(name, aliases.get(name)) if isinstance(name, str) else None
        if path is None:
            known = dict.fromkeys(_plain(path) for path in paths)
            raise _unknown(layer, [name for name in known if name])
        parts = path.split(".") if path else []
        by_name[name] = [root.get_submodule(".".join(parts[:i])) for i in range(len(parts) + 1)]
        _check_callable(name, by_name[name][-1])
    return by_name


def listed(layers: Any) -> list[Any]:
    is_single = isinstance(layers, str | nn.Module) or not isinstance(layers, Iterable)
    return [layers] if is_single else list(layers)


def is_pattern(layer: Any) -> bool:
    return isinstance(layer, str) and any(sign in layer for sign in "*?[")


def matches(pattern: Any, name: str) -> bool:
    """Whether a pattern fits a layer's name.

    A star stays within one part of the name. A pattern that starts with one fits at any depth.
    """
    if not is_pattern(pattern):
        return False
    wanted, parts = pattern.split("."), name.split(".")
    if pattern.startswith("*"):
        parts = parts[-len(wanted) :]
    return len(parts) == len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))


def _expanded(wanted: list[Any], root: nn.Module, paths: dict[str, str]) -> list[Any]:
    """Replace each pattern by the names that it fits. One that fits none stays, to be refused."""
    names = dict.fromkeys(
        _plain(name)
        for name, module in root.named_modules()
        if _plain(name) and not isinstance(module, _CONTAINERS)
    )
    layers = []
    for layer in wanted:
        is_name = not is_pattern(layer) or layer in paths
        fitting = [] if is_name else [name for name in names if matches(layer, name)]
        layers += fitting or [layer]
    return layers


def _plain(name: str) -> str:
    """The name without the parts that wrappers add."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _unknown(layer: Any, names: list[str]) -> InputError:
    what = repr(layer) if isinstance(layer, str | int) else f"that is this {type(layer).__name__}"
    close = difflib.get_close_matches(str(layer), names, 1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    shallow = set(sorted(names, key=lambda name: name.count("."))[:_LISTED])
    known = ", ".join(repr(name) for name in names if name in shallow) or "'', the model itself"
    if len(names) > _LISTED:
        known += f", and {len(names) - _LISTED:,} deeper ones in model.named_modules()"
    return InputError(f"the model has no layer {what}.{guess} Its layers are {known}.")


def _check_callable(name: str, module: nn.Module) -> None:
    if isinstance(module, _CONTAINERS):
        raise InputError(
            f"layer {name!r} is a {type(module).__name__}, which has no output of its own. "
            f"Name one of the layers inside it, or all of them as '{name}.*'."
        )
    if type(module).__module__.startswith("torch.jit"):
        raise InputError(
            f"layer {name!r} is TorchScript, which takes no hooks. Pass the model before scripting."
        )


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
        self._handles = [layer.lineage[-1].register_forward_hook(UncopiedHook(self._take))]
        for depth, module in enumerate(layer.lineage):
            if (reader := MaskReader.of(layer.lineage[depth:], layer.name)) is not None:
                remember = partial(self._remember, depth, reader)
                forget = partial(self._forget, depth)
                self._handles += [
                    module.register_forward_pre_hook(UncopiedHook(remember), with_kwargs=True),
                    module.register_forward_hook(UncopiedHook(forget), always_call=True),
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
        if layer.lineage[0].training != self._training or not is_ordinary_call():
            return
        try:
            if getattr(module, "_is_replica", False):
                raise InputError("DataParallel runs it in threads. Use DistributedDataParallel.")
            with _outside_dispatch_modes(), torch.no_grad():
                result = pooled(output, nearest(self._masks), layer.clues, layer.pool)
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


_CAN_TRACE_HOOKS = torch.__version__ >= "2.8"

# A CUDA graph replays kernels without the Python between them. PyTorch 2.9 can leave an op out.
_OP_OPTIONS: dict[str, Any] = (
    {"tags": [torch.Tag.cudagraph_unsafe]} if torch.__version__ >= "2.9" else {}
)


@torch.library.custom_op("diversa::hand_over", mutates_args=["token"], **_OP_OPTIONS)
def _hand_over(token: Tensor, rows: Tensor, pooling: str, groups: Tensor | None) -> None:
    """Hand rows to a hook from compiled code.

    The compiler keeps this call in its graph, since it claims to change the token. Plain Python
    would split the graph in two, and that changes its random numbers and round-off.
    """
    if (hook := LayerHook._open.get(int(token))) is not None and is_ordinary_call():
        hook.sink(*Pooled(rows.clone(), pooling, groups).finished())


class UncopiedHook:
    """A hook that is idle in any copy of the model, such as a moving average or a saved one."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            self.function(*arguments)
        elif _CAN_TRACE_HOOKS:
            # In a checkpointed block, the compiler splits the graph at any side effect, in case
            # the backward pass needs it repeated. The hook's side effects need no repeating.
            allow = torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer
            allow(self.function, *arguments)
        else:
            self._between_graphs(*arguments)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _between_graphs(self, *arguments: Any) -> None:
        self.function(*arguments)

    def __deepcopy__(self, memo: Any) -> Callable[..., None]:
        return UncopiedHook(lambda *_: None)

    def __reduce__(self) -> Any:
        # Logging at level 0 takes any arguments, does nothing, and loads without diversa.
        return partial, (logging.getLogger("diversa").log, logging.NOTSET)


def is_ordinary_call() -> bool:
    """False where no tensor may be kept: in checkpointing's rerun, vmap or a CUDA graph."""
    if torch.compiler.is_compiling():
        return True
    is_rerun = torch._C._current_graph_task_id() != -1
    is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]
    return not (is_rerun or is_captured or torch._C._are_functorch_transforms_active())
