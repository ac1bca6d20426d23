"""From what a user passes as ``kernel=`` to a kernel."""

from collections.abc import Callable
from typing import Any, TypeAlias

from diversa._errors import InputError
from diversa.kernels._base import Kernel
from diversa.kernels._cosine import Cosine
from diversa.kernels._distance import RBF, Laplacian
from diversa.kernels._function import Function
from diversa.kernels._precomputed import Precomputed

KernelLike: TypeAlias = str | Kernel | Callable[[Any, Any], Any] | None

NAMED: dict[str, Kernel] = {k.name: k for k in (Cosine(), RBF(), Laplacian(), Precomputed())}


def resolve(kernel: KernelLike) -> Kernel:
    if kernel is None:
        return NAMED["cosine"]
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel.lower() in NAMED:
        return NAMED[kernel.lower()]
    if isinstance(kernel, type) and issubclass(kernel, Kernel):
        raise InputError(f"kernel is a class. Pass an instance: {kernel.__name__}().")
    if callable(kernel):
        return Function(kernel)
    found = repr(kernel) if isinstance(kernel, str) else f"a {type(kernel).__name__}"
    raise InputError(
        f"kernel must be one of {', '.join(NAMED)}, an object from dv.kernels, or a function of "
        f"two items, not {found}."
    )
