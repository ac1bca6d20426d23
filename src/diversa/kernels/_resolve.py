"""From what a user passes as ``kernel=`` to a kernel."""

from collections.abc import Callable
from typing import Any, TypeAlias

from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError
from diversa.kernels._base import NAMED, Kernel
from diversa.kernels._custom import Function
from diversa.kernels._similarity import Similarity
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import kind_of

KernelLike: TypeAlias = str | Kernel | Callable[[Any, Any], Any] | None


def similarity_of(kernel: KernelLike, samples: Any, weights: Any) -> Similarity:
    """Without a kernel, the samples' kind chooses one."""
    if kernel is None:
        kernel = kind_of(samples).kernel
    with no_autocast(samples):
        return resolve(kernel).bound_to(samples, weights)


def resolve(kernel: KernelLike) -> Kernel:
    if kernel is None:
        return NAMED[NUMBERS.kernel]
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel.lower() in NAMED:
        return NAMED[kernel.lower()]
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        raise InputError(f"kernel is a class. Pass an instance: {kernel.__name__}().")
    if callable(kernel):
        return Function(kernel)
    given = repr(kernel) if isinstance(kernel, str) else f"a {type(kernel).__name__}"
    raise InputError(
        f"kernel must be one of {', '.join(NAMED)}, an object from dv.kernels, or a function of "
        f"two items, not {given}."
    )
