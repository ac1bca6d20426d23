"""Finding a model's layers by name."""

import difflib
import fnmatch
from collections.abc import Iterable
from typing import Any

from torch import nn

from diversa._core._errors import InputError

# A list any longer would bury the message.
_LISTED = 60
# What compiling, checkpointing and sharding add to a name.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_CONTAINERS = (nn.ModuleList, nn.ModuleDict)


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


def lineages(model: nn.Module, layers: Any) -> dict[str, list[nn.Module]]:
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
