"""Running a model on the side, so that training goes on as if it had not been."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from diversa._core._errors import InputError
from diversa.embed._models import evaluating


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
