"""Running a user's model on a loader's batches.

A batch must become a call of the model, and labels. A pass on the side must let training go on as
if it had not been.
"""

import copy
import inspect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from diversa._core._errors import InputError
from diversa.embed._models import evaluating

Unpack: TypeAlias = Callable[[Any], tuple[Any, Any]]

_LABEL_KEYS = ("labels", "label", "y", "target", "targets")


def check_loader(loader: Any, name: str) -> None:
    is_one_batch = isinstance(loader, Tensor | Mapping | str) or hasattr(loader, "__array__")
    if is_one_batch or not isinstance(loader, Iterable):
        raise InputError(
            f"{name} is a {type(loader).__name__}. Pass a DataLoader, or a list of batches."
        )


def check_reusable(loader: Any, name: str) -> None:
    check_loader(loader, name)
    if isinstance(loader, Iterator):
        raise InputError(f"{name} is an iterator, which would last one epoch. Pass a DataLoader.")


def unpacked(batch: Any, unpack: Unpack | None) -> tuple[Any, Any]:
    """Split a batch into its inputs and its labels, which are None if it has none."""
    if unpack is not None:
        parts = unpack(batch)
        if not isinstance(parts, tuple | list) or len(parts) != 2:
            raise InputError("unpack must return a pair: the inputs, and the labels or None.")
        return parts[0], parts[1]
    if isinstance(batch, Mapping):
        key = next((key for key in _LABEL_KEYS if key in batch), None)
        inputs = {name: value for name, value in batch.items() if name != key}
        return inputs, None if key is None else batch[key]
    if not isinstance(batch, tuple | list):
        return batch, None
    if len(batch) not in (1, 2):
        raise InputError(
            f"a batch has {len(batch)} parts, so it is not clear which are the inputs and which "
            "the labels. Pass unpack=, such as lambda batch: (batch[0], batch[-1])."
        )
    return batch[0], batch[1] if len(batch) == 2 else None


class InputAdapter:
    """Spreads a tuple or a dict over the model's parameters, and moves tensors to its device."""

    def __init__(self, model: nn.Module) -> None:
        parameters = list(inspect.signature(model.forward).parameters.values())
        kinds = [parameter.kind for parameter in parameters]
        self._names = {parameter.name for parameter in parameters}
        self._any_keyword = inspect.Parameter.VAR_KEYWORD in kinds
        self._takes_one = len(kinds) == 1 and inspect.Parameter.VAR_POSITIONAL not in kinds
        self._required = _name_if_required(parameters[0]) if parameters else None
        #: One of the model's tensors, whose device and type the inputs must have.
        self._like = next(itertools.chain(model.parameters(), model.buffers()), None)

    def arguments(self, inputs: Any, labels: Any = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments of the model's call on these inputs."""
        inputs = self.moved(inputs)
        if isinstance(inputs, Mapping):
            known = {k: v for k, v in inputs.items() if self._any_keyword or k in self._names}
            if getattr(labels, "ndim", 0) == 2 and {"decoder_input_ids", "labels"} <= self._names:
                known["labels"] = self.moved(labels)  # a decoder's input is made from them
            # sentence-transformers takes the whole dict, and any keywords beside it.
            if known and (self._required is None or self._required in known):
                return (), known
        elif type(inputs) in (tuple, list) and not self._takes_one:
            return tuple(inputs), {}
        return (inputs,), {}

    def moved(self, x: Any) -> Any:
        """The inputs as tensors on the model's device, in a precision that it takes."""
        like = self._like
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
            to_single = x.dtype.kind == "f" and like is not None and like.dtype == torch.float32
            x = torch.tensor(x, dtype=torch.float32 if to_single else None)
        if like is None:
            return x
        if isinstance(x, Tensor):
            if x.is_floating_point() and like.is_floating_point() and like.itemsize != 4:
                x = x.to(like.dtype)
            if x.dtype == torch.float64 and like.is_mps:  # which has no float64
                x = x.float()
            return x.to(like.device, non_blocking=like.is_cuda)
        if isinstance(x, Mapping):
            return {key: self.moved(value) for key, value in x.items()}
        if type(x) in (tuple, list):
            return type(x)(map(self.moved, x))
        return x.to(like.device) if hasattr(x, "to") else x


def _name_if_required(parameter: inspect.Parameter) -> str | None:
    is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    return parameter.name if is_positional and parameter.default is parameter.empty else None


def working_type(x: Tensor) -> torch.dtype:
    """The type in which to sum and score ``x``: at least single precision."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def class_labels(labels: Any) -> list[Any] | None:
    """One class per sample, or None for anything else: targets, masks, or a label per token."""
    if isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels):
        return list(labels)
    try:
        y = torch.as_tensor(labels)
    except (TypeError, ValueError, RuntimeError):
        return labels.tolist() if getattr(labels, "ndim", 0) == 1 else None
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim != 1 or (y.is_floating_point() and not (y % 1 == 0).all()):
        return None
    return y.long().tolist()


def check_materialized(model: nn.Module) -> None:
    if any(nn.parameter.is_lazy(p) for p in model.parameters()):
        raise InputError("the model has lazy layers with no weights yet. Run it on a batch first.")


@contextmanager
def undisturbed(model: nn.Module, *loaders: Any) -> Iterator[None]:
    """Run in evaluation mode without gradients, then put back the modes and all random state."""
    check_materialized(model)
    with ExitStack() as stack:
        stack.callback(restore_random, random_state([]), [])
        for generator in _generators(loaders):
            stack.callback(generator.set_state, generator.get_state())
        # Some loaders and samplers count their passes, and seed the next shuffle from that.
        for part in _parts(loader for loader in loaders if isinstance(loader, DataLoader)):
            stack.callback(_set_attributes, part, dict(getattr(part, "__dict__", {})))
        stack.enter_context(evaluating(model))
        # Autocast would hand training the casts that were cached here, without their gradients.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # The fast path of attention skips some layers' hooks, and drops the padding mask.
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        yield


def with_new_workers(loader: Any) -> Any:
    """The loader, or a copy with new workers if its own persist and so keep random state."""
    if issubclass(type(loader), DataLoader) and getattr(loader, "persistent_workers", False):
        loader = copy.copy(loader)
        loader._iterator = None
    return loader


def random_state(loaders: Iterable[Any]) -> dict[str, Any]:
    """The state of every generator that a model or these loaders may draw from."""
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "cpu": torch.get_rng_state(),
        "loaders": [generator.get_state() for generator in _generators(loaders)],
    }
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        state["cuda"] = torch.cuda.get_rng_state_all()
    if torch.backends.mps.is_available():
        state["mps"] = torch.mps.get_rng_state()
    return state


def restore_random(state: dict[str, Any], loaders: Iterable[Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    torch.set_rng_state(state["cpu"])
    for generator, saved in zip(_generators(loaders), state["loaders"], strict=False):
        generator.set_state(saved)
    if "cuda" in state and torch.cuda.is_available():
        for device, saved in enumerate(state["cuda"][: torch.cuda.device_count()]):
            # Setting even the same state makes cuDNN seed the dropout of its RNNs anew.
            if not torch.equal(torch.cuda.get_rng_state(device), saved):
                torch.cuda.set_rng_state(saved, device)
    if "mps" in state and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"])


def _generators(loaders: Iterable[Any]) -> list[torch.Generator]:
    candidates = (getattr(part, "generator", None) for part in _parts(loaders))
    return [generator for generator in candidates if isinstance(generator, torch.Generator)]


def _parts(owners: Iterable[Any]) -> Iterator[Any]:
    """Each loader, and the samplers and loaders within it."""
    for owner in owners:
        yield owner
        inner = (getattr(owner, n, None) for n in ("sampler", "batch_sampler", "base_dataloader"))
        yield from _parts(part for part in inner if part is not None)


def _set_attributes(owner: Any, saved: dict[str, Any]) -> None:
    if saved:
        vars(owner).clear()
        vars(owner).update(saved)
