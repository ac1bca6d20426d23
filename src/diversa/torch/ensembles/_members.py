"""An ensemble's members: making them, and running those of one build as one network.

That network has a leading axis on every tensor. An ``nn.Sequential`` of dense layers runs without
``vmap``. Its activations are members x features x batch. In that order a layer of all members is
one product, and one batch norm, with no copy.
"""

import ast
import copy
import inspect
import math
import random
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from diversa._core import _checks
from diversa._core._errors import InputError, warn
from diversa.torch._passes import random_state, restore_random

# Beyond this many parameters the products are nearly all the work, and batching gains nothing.
_SMALL = 100_000
_BATCHABLE = (nn.Linear, nn.BatchNorm1d, nn.LayerNorm, nn.PReLU)
_ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)
# Dropout's probability is rounded to this many levels, so that 16 random bits decide a unit.
_LEVELS = 2**16
# Only CUDA's allocator has a class of error for this. The CPU's, MPS and cuBLAS have their words.
_OUT_OF_MEMORY = re.compile("out of memory|not enough memory|can't allocate memory|ALLOC_FAILED")


def built(factory: Callable[[], nn.Module], count: Any, seed: Any) -> list[nn.Module]:
    """Call the factory once per member, each time under a seed of its own.

    The seeds are spawned, so ensembles with the seeds 0 and 1 share no member.
    """
    if count is None:
        raise InputError("n_members is missing. With a factory, say how many members to make.")
    count = _checks.whole(count, "n_members")
    seed = int(torch.randint(2**62, ())) if seed is None else _checks.whole(seed, "seed", 0)
    members = []
    with _generators_kept():
        for stream in np.random.SeedSequence(seed).spawn(count):
            member_seed = int(stream.generate_state(1)[0])
            random.seed(member_seed)
            np.random.seed(member_seed)  # noqa: NPY002
            torch.manual_seed(member_seed)
            members.append(factory())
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


@contextmanager
def _generators_kept() -> Iterator[None]:
    """Put back every generator. Until CUDA starts it has none, and only the seeds that wait."""
    before, waiting = random_state([]), copy.copy(torch.cuda._lazy_seed_tracker)
    try:
        yield
    finally:
        restore_random(before, [])
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            vars(torch.cuda._lazy_seed_tracker).update(vars(waiting))
        elif "cuda" not in before:  # it has just started, so seed it as its start would have
            torch.cuda.seed_all()
            for set_seed, _ in filter(None, waiting.get_calls()):
                set_seed()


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
    tensors = [tensor for member in members for tensor in _named_tensors(member).values()]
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


def _named_tensors(module: nn.Module) -> dict[str, Tensor]:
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
    tensors = _named_tensors(member).items()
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


class Stack(nn.Module):
    """The stacked tensors are the parameters, so that an optimiser's step is batched too.

    Its state dict is that of a ``ModuleList`` of the members, so either loads the other's.
    """

    def __init__(self, stacked: nn.Module, members: list[nn.Module], batchable: bool) -> None:
        super().__init__()
        self.stacked = stacked
        self._members = members  # a plain list, which hides them from parameters()
        self._batchable = batchable
        #: The fingerprint of the members when they were last handed out, to detect edits.
        self._lent: list[Any] | None = None
        self.register_state_dict_post_hook(_unstack)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_restack)  # type: ignore[no-untyped-call]

    @classmethod
    def of(cls, members: list[nn.Module]) -> "Stack":
        stacked = copy.deepcopy(members[0])
        by_member = [_named_tensors(member) for member in members]
        for name, tensor in _named_tensors(stacked).items():
            tensor.data = torch.stack([tensors[name].detach() for tensors in by_member])
        stack = cls(stacked, members, batchable=True)
        stack.views()
        stack._lent = None
        return stack

    def parts(self) -> tuple[nn.Module, list[nn.Module], bool]:
        """The arguments that make this stack again. Pickles of an ensemble store them."""
        self._check_unedited()
        return self.stacked, self._members, self._batchable

    def __len__(self) -> int:
        return len(self._members)

    def views(self) -> list[nn.Module]:
        """The members as ordinary modules, whose tensors are slices of the stacked ones."""
        self._check_unedited()
        stacked = _named_tensors(self.stacked)
        for i, member in enumerate(self._members):
            for name, tensor in _named_tensors(member).items():
                owner, _, attribute = name.rpartition(".")
                view = stacked[name].detach()[i]
                if isinstance(tensor, nn.Parameter):
                    view = nn.Parameter(view, stacked[name].requires_grad)
                setattr(member.get_submodule(owner), attribute, view)
            for module, shared in zip(member.modules(), self.stacked.modules(), strict=True):
                module.training = shared.training
        self._lent = self._fingerprint()
        return list(self._members)

    def __getstate__(self) -> dict[str, Any]:
        self._check_unedited()
        return dict(super().__getstate__())  # type: ignore[no-untyped-call]

    def _fingerprint(self) -> list[Any]:
        modules = [id(module) for member in self._members for module in member.modules()]
        tensors = (tensor for member in self._members for tensor in _named_tensors(member).values())
        return [modules, [(tensor.data_ptr(), tensor.requires_grad) for tensor in tensors]]

    def _check_unedited(self) -> None:
        if self._lent is not None and self._lent != self._fingerprint():
            raise InputError(
                "a member's layers or tensors were replaced, frozen or moved, which a vectorised "
                "ensemble cannot follow. Do that in the factory, or to a copy.deepcopy of the "
                "member, or pass vectorize=False."
            )
        self._lent = None

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        self._check_unedited()

        def run(tensors: dict[str, Tensor]) -> Tensor:
            return prediction(
                functional_call(self.stacked, tensors, args, kwargs, tie_weights=False)
            )

        is_one_tensor = len(args) == 1 and isinstance(args[0], Tensor) and not kwargs
        if is_one_tensor and (dense := _dense_forward(self.stacked, args[0])) is not None:
            return dense
        tensors = _named_tensors(self.stacked)
        # Under vmap, autocast leaves some operations with mixed types.
        is_mixed = any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
        # It also fixes the batch size of some layers, such as batch norm, in an export.
        is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)()
        if not self._batchable or is_mixed or is_exporting:
            return self._looped(run, tensors)
        buffers = [(buffer, buffer.clone()) for buffer in self.buffers() if self.training]
        try:
            outputs: Tensor = vmap(run, randomness="different")(tensors)
        except RuntimeError as error:  # the model branches on its data, say
            for buffer, before in buffers:
                buffer.copy_(before)
            if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise  # a smaller batch is the cure, and a loop would stay for good
        else:
            return outputs
        outputs = self._looped(run, tensors)  # if the input is at fault, this raises too
        self._batchable = False
        return outputs

    def _looped(self, run: Any, tensors: dict[str, Tensor]) -> Tensor:
        def part(tensor: Tensor, i: int) -> Tensor:
            # Plain slices of a buffer would share a version counter, and trip autograd's check.
            return tensor[i] if tensor.requires_grad or not self.training else tensor[i].data

        members = range(len(self))
        return torch.stack([run({k: part(t, i) for k, t in tensors.items()}) for i in members])


def prediction(output: Any) -> Tensor:
    """The tensor in a member's output: the output itself, or its ``logits``."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    if not isinstance(output, Tensor):
        raise InputError(
            f"a member returned a {type(output).__name__}. Wrap it so that it returns one tensor."
        )
    return output


def _unstack(stack: Stack, state: dict[str, Any], prefix: str, _: Any) -> None:
    """Rewrite a state dict that is being saved to have an entry per member."""
    start = f"{prefix}stacked."
    stacked = {
        key.removeprefix(start): state.pop(key) for key in list(state) if key.startswith(start)
    }
    for i in range(len(stack)):
        state.update({f"{prefix}{i}.{name}": tensor[i] for name, tensor in stacked.items()})


def _restack(stack: Stack, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Stack the members' entries of a state dict that is being loaded."""
    for name in _named_tensors(stack.stacked):
        keys = [f"{prefix}{i}.{name}" for i in range(len(stack))]
        if all(key in state for key in keys):
            state[f"{prefix}stacked.{name}"] = torch.stack([state.pop(key) for key in keys])


def _dense_forward(stacked: nn.Module, x: Tensor) -> Tensor | None:
    """The outputs as members x batch x outputs, or None for any other network or input."""
    layers = list(_leaves(stacked))
    if layers and type(layers[0]) is nn.Flatten:
        x = layers.pop(0)(x)
    if x.ndim != 2 or not layers or type(layers[0]) is not nn.Linear:
        return None
    if not all(map(_is_known, layers)) or any(map(_is_hooked, stacked.modules())):
        return None
    x = x.T.expand(len(layers[0].weight), -1, -1)
    for before, layer in zip([None, *layers], layers, strict=False):
        if isinstance(layer, nn.Linear):
            bias: Tensor | None = layer.bias
            x = layer.weight @ x if bias is None else bias[:, :, None].baddbmm(layer.weight, x)
        elif isinstance(layer, nn.BatchNorm1d):
            x = _normalized(layer, x)
        elif isinstance(layer, nn.Dropout) and _takes_fast_mask(layer, x):
            x = x * _dropout_mask(x, layer.p)
        elif isinstance(layer, nn.ReLU) and isinstance(before, nn.Linear):
            x = x.relu_()  # a product's gradient does not need its result
        else:
            x = layer(x)
    return x.transpose(1, 2).contiguous()


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _leaves(child)
    else:
        yield module


def _is_known(layer: nn.Module) -> bool:
    if type(layer) is nn.BatchNorm1d:
        return layer.momentum is not None and layer.track_running_stats
    return type(layer) in (nn.Linear, nn.Dropout, *_ELEMENTWISE)


def _is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def _normalized(layer: nn.BatchNorm1d, x: Tensor) -> Tensor:
    tensors = layer.running_mean, layer.running_var, layer.weight, layer.bias
    mean, variance, weight, bias = (None if t is None else t.view(-1) for t in tensors)
    flat, momentum = x.reshape(1, -1, x.shape[2]), layer.momentum or 0.0
    y = nn.functional.batch_norm(
        flat, mean, variance, weight, bias, layer.training, momentum, layer.eps
    )
    if layer.training and layer.num_batches_tracked is not None:
        layer.num_batches_tracked += 1
    return y.view_as(x)


def _takes_fast_mask(layer: nn.Dropout, x: Tensor) -> bool:
    return layer.training and x.is_cpu and 0.01 <= layer.p <= 0.99


def _dropout_mask(x: Tensor, p: float) -> Tensor:
    """A scaled dropout mask, with four units decided by each 64-bit draw.

    PyTorch's own draws take most of a step on a CPU. The scale matches the rounded p.
    """
    kept = round((1 - p) * _LEVELS)
    draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64, device="cpu")
    draws.random_(-(2**63), None)
    levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
    # 1 for the lowest levels and 0 for the rest. Arithmetic is faster than a comparison and a cast.
    mask = levels.float().sub_(kept - _LEVELS // 2).clamp_(-1, 0)
    return mask.mul_(-_LEVELS / kept).to(x.dtype)
