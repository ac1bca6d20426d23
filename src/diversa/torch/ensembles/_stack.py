"""Members of one build, run as one network with a leading axis on every tensor."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from diversa._core._errors import InputError
from diversa.torch.ensembles import _dense
from diversa.torch.ensembles._members import named_tensors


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
        by_member = [named_tensors(member) for member in members]
        for name, tensor in named_tensors(stacked).items():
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
        stacked = named_tensors(self.stacked)
        for i, member in enumerate(self._members):
            for name, tensor in named_tensors(member).items():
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
        tensors = (tensor for member in self._members for tensor in named_tensors(member).values())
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
        if is_one_tensor and (dense := _dense.forward(self.stacked, args[0])) is not None:
            return dense
        tensors = named_tensors(self.stacked)
        # Under vmap, autocast leaves some operations with mixed types.
        is_mixed = any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
        # It also fixes the batch size of some layers, such as batch norm, in an export.
        is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)()
        if not self._batchable or is_mixed or is_exporting:
            return self._looped(run, tensors)
        buffers = [(buffer, buffer.clone()) for buffer in self.buffers() if self.training]
        try:
            outputs: Tensor = vmap(run, randomness="different")(tensors)
        except RuntimeError:  # the model branches on its data, say
            for buffer, before in buffers:
                buffer.copy_(before)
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
    for name in named_tensors(stack.stacked):
        keys = [f"{prefix}{i}.{name}" for i in range(len(stack))]
        if all(key in state for key in keys):
            state[f"{prefix}stacked.{name}"] = torch.stack([state.pop(key) for key in keys])
