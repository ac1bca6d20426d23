"""What lets one code path serve NumPy arrays, SciPy sparse arrays and PyTorch tensors.

Neither PyTorch nor ``scipy.sparse`` is imported here: whoever holds such an object has done so.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = Any
Precision: TypeAlias = Literal["float32", "float64"]

EPSILON: dict[Precision, float] = {"float32": 2.0**-23, "float64": 2.0**-52}
ITEMSIZE: dict[Precision, int] = {"float32": 4, "float64": 8}


def is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def needs_gradient(x: Array) -> bool:
    return is_tensor(x) and x.requires_grad and bool(sys.modules["torch"].is_grad_enabled())


def on_host(x: Array) -> bool:
    return not is_tensor(x) or x.device.type == "cpu"


def namespace(x: Array) -> Any:
    """The array API namespace for ``x``. Sparse arrays multiply into NumPy's."""
    if not is_tensor(x):
        return np
    import array_api_compat

    return array_api_compat.array_namespace(x)


def cast(x: Array, precision: Precision) -> Array:
    """``x`` in this precision, copied only if it is in another."""
    if is_tensor(x):
        return x.to(getattr(sys.modules["torch"], precision))
    return x.astype(precision, copy=False)


def to_numpy(x: Array) -> Array:
    """A dense NumPy view or copy of ``x``, without gradients."""
    if is_tensor(x):
        x = x.detach().cpu()
        return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy()
    return x.toarray() if is_sparse(x) else np.asarray(x)


def densify(x: Array) -> Array:
    return x.toarray() if is_sparse(x) else x


def move_like(x: Array, like: Array) -> Array:
    """``x`` in the array library of ``like``, and on its device."""
    if not is_tensor(like):
        return to_numpy(x)
    if not is_tensor(x):
        x = sys.modules["torch"].from_numpy(np.array(x, order="C"))
    return x.to(like.device)


def scalar(x: Array) -> float:
    return float(x.detach() if is_tensor(x) else x)


def storage_epsilon(x: Array) -> float:
    """The relative spacing of the numbers that ``x`` is stored in. Integers are exact."""
    xp = namespace(x)
    floating = x.is_floating_point() if is_tensor(x) else x.dtype.kind == "f"
    return max(float(xp.finfo(x.dtype).eps) if floating else 0.0, EPSILON["float64"])


def precision_of(x: Array) -> Precision:
    """The precision to multiply ``x`` in: its own, at least float32, and float64 for integers."""
    return "float32" if storage_epsilon(x) > EPSILON["float64"] else "float64"


def safe_sqrt(x: Array) -> Array:
    """The square root of weights. Its slope at 0 is infinite, so gradients are taken just above."""
    return namespace(x).sqrt(x + 1e-20 * (x == 0).double() if needs_gradient(x) else x)


def first_true(mask: Array) -> int:
    return int(np.argmax(to_numpy(mask)))


def slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def no_autocast(x: object) -> AbstractContextManager[Any]:
    """Autocast would build the Gram matrix in half precision unasked."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        return nullcontext()
    context: AbstractContextManager[Any] = torch.autocast(x.device.type, enabled=False)
    return context


def squared_lengths(x: Array) -> Array:
    return x.multiply(x).sum(axis=1) if is_sparse(x) else namespace(x).vecdot(x, x)
