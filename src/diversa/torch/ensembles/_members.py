"""Making an ensemble's members, and deciding whether they can run as one."""

import ast
import inspect
import random
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from diversa._core import _checks
from diversa._core._errors import InputError, warn
from diversa.torch._isolation import random_state, restore_random

# Beyond this many parameters the products are nearly all the work, and batching gains nothing.
_SMALL = 100_000
_BATCHABLE = (nn.Linear, nn.BatchNorm1d, nn.LayerNorm, nn.PReLU)


def built(factory: Callable[[], nn.Module], count: Any, seed: Any) -> list[nn.Module]:
    """Call the factory once per member, each time under a seed of its own.

    The seeds are spawned, so ensembles with the seeds 0 and 1 share no member.
    """
    if count is None:
        raise InputError("n_members is missing. With a factory, say how many members to make.")
    count = _checks.whole(count, "n_members")
    seed = int(torch.randint(2**62, ())) if seed is None else _checks.whole(seed, "seed", 0)
    before, members = random_state([]), []
    try:
        for stream in np.random.SeedSequence(seed).spawn(count):
            member_seed = int(stream.generate_state(1)[0])
            random.seed(member_seed)
            np.random.seed(member_seed)  # noqa: NPY002
            torch.manual_seed(member_seed)
            members.append(factory())
    finally:
        restore_random(before, [])
    members = checked(members)
    first, last = (list(member.parameters()) for member in (members[0], members[-1]))
    has_weights = bool(first) and not any(map(nn.parameter.is_lazy, first))
    if count > 1 and has_weights and _same(first, last):
        warn(
            "the factory gave every member the same weights, so they may never differ. Build a "
            "new model in each call, and set no seed there.",
            UserWarning,
        )
    return members


def checked(models: Iterable[Any]) -> list[nn.Module]:
    members = list(models)
    if not members:
        raise InputError("members is empty. Pass at least one model.")
    for i, member in enumerate(members):
        if not isinstance(member, nn.Module):
            raise InputError(f"member {i} is a {type(member).__name__}. Pass a torch.nn.Module.")
    if len(set(map(id, members))) < len(members):
        raise InputError("the same model is given twice. Build a new one for each member.")
    return members


def why_not_stackable(members: list[nn.Module]) -> str | None:
    """Why the members cannot run as one network on stacked tensors, or None if they can."""
    tensors = [tensor for member in members for tensor in named_tensors(member).values()]
    if any(map(nn.parameter.is_lazy, tensors)):
        return "they have lazy layers"
    if len(set(map(id, tensors))) < len(tensors):
        return "they share or tie weights"
    if any(_sets_attributes(code) for code in _user_methods(members[0]) if code is not None):
        return "their code sets attributes as it runs, which one shared network would lose"
    first = _configuration(members[0])
    if not all(_same(first, _configuration(member)) for member in members[1:]):
        return "they differ in more than their weights"
    return None


def has_source(member: nn.Module) -> bool:
    """Whether all its code can be read, which ``why_not_stackable`` depends on."""
    return None not in _user_methods(member)


def gains_from_batching(members: list[nn.Module]) -> bool:
    """Whether they are small dense networks. On a CPU, convolutions are slower batched."""
    weighted = [m for m in members[0].modules() if list(m.parameters(recurse=False))]
    size = sum(p.numel() for p in members[0].parameters())
    return len(members) > 2 and size <= _SMALL and all(type(m) in _BATCHABLE for m in weighted)


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(parameters) | dict(module.named_buffers(remove_duplicate=False))


def _user_methods(member: nn.Module) -> Iterator[ast.AST | None]:
    """The source of each method that is not PyTorch's, or None where Python has not kept it."""
    classes = {base for module in member.modules() for base in type(module).__mro__}
    for owner in classes:
        if owner.__module__.startswith("torch."):
            continue
        for name, method in vars(owner).items():
            if inspect.isfunction(method) and name != "__init__":
                yield _parsed(method)


def _parsed(function: Callable[..., Any]) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return None


def _sets_attributes(code: ast.AST) -> bool:
    """Whether the code sets attributes, or uses activation checkpointing.

    Checkpointing would run the shared network again after the members' tensors have left it.
    """
    for node in ast.walk(code):
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Attribute(attr="checkpoint"):
                return True
            case ast.Name(id="setattr" | "checkpoint"):
                return True
    return False


def _configuration(member: nn.Module) -> list[Any]:
    """Everything about a member but its tensors' values, such as dropout rates and hooks."""
    skipped = ("_parameters", "_buffers", "_modules")
    modules = [
        (name, type(module), {k: v for k, v in vars(module).items() if k not in skipped})
        for name, module in member.named_modules(remove_duplicate=False)
    ]
    tensors = named_tensors(member).items()
    return [modules, [(name, t.shape, t.dtype, t.device, t.requires_grad) for name, t in tensors]]


def _same(a: Any, b: Any) -> bool:
    """Whether two values are equal, where they may be or hold tensors and arrays."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Tensor):
        return a.device == b.device and a.equal(b)
    return bool(np.array_equal(a, b)) if isinstance(a, np.ndarray) else (a == b) is True
