"""What lets one code path serve NumPy arrays, SciPy sparse arrays and PyTorch tensors.

Neither PyTorch nor ``scipy.sparse`` is imported here: whoever holds such an object has done so.
Arrays of ``array-api-strict`` take the tensors' path. They refuse whatever is not in the array API
or mixes devices, which proves that path to be device-neutral.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from diversa._core import _threads
from diversa._core._errors import InputError, message

Array: TypeAlias = Any
#: A run of rows, or their numbers.
Rows: TypeAlias = Any
Precision: TypeAlias = Literal["float32", "float64"]

EPSILON: dict[Precision, float] = {"float32": 2.0**-23, "float64": 2.0**-52}
ITEMSIZE: dict[Precision, int] = {"float32": 4, "float64": 8}


def loaded(module: str, name: str) -> Any:
    """A library's class or function, or None if no thread has yet imported it that far."""
    return getattr(sys.modules.get(module), name, None)


def is_tensor(x: object) -> bool:
    if type(x) is np.ndarray:  # a small call asks this dozens of times
        return False
    tensor = loaded("torch", "Tensor")
    return tensor is not None and isinstance(x, tensor)


def has_device(x: object) -> bool:
    """Whether ``x`` may live elsewhere, so that looking at its values makes the host wait."""
    if type(x) is np.ndarray:
        return False
    return is_tensor(x) or type(x).__module__.startswith("array_api_strict")


def is_sparse(x: object) -> bool:
    if type(x) is np.ndarray:
        return False
    issparse = loaded("scipy.sparse", "issparse")
    return issparse is not None and bool(issparse(x))


def needs_gradient(x: Array) -> bool:
    return is_tensor(x) and x.requires_grad and bool(sys.modules["torch"].is_grad_enabled())


def on_host(x: Array) -> bool:
    return not is_tensor(x) or x.device.type == "cpu"


def namespace(x: Array) -> Any:
    """The array API namespace for ``x``. Sparse arrays multiply into NumPy's."""
    if not has_device(x):
        return np
    import array_api_compat

    return array_api_compat.array_namespace(x)


def cast(x: Array, precision: Precision) -> Array:
    """``x`` in this precision, copied only if it is in another."""
    if is_tensor(x):
        return x.to(getattr(sys.modules["torch"], precision))
    if has_device(x):
        return namespace(x).astype(x, getattr(namespace(x), precision), copy=False)
    return x.astype(precision, copy=False)


def take(x: Array, rows: Rows, axis: int = 0) -> Array:
    """These rows of ``x``, or with ``axis=1`` these columns."""
    if not has_device(x):
        return x[:, rows] if axis else x[rows]
    if not isinstance(rows, slice):
        return namespace(x).take(x, move_like(rows, x), axis=axis)
    within = slice(*rows.indices(x.shape[axis]))
    return x[:, within] if axis else x[within, ...]


def picked(values: Any, indices: Any) -> Any:
    """These rows of an array, or these items of a sequence."""
    if hasattr(values, "shape"):
        return values[np.asarray(indices, int)]
    return [values[i] for i in indices]


def to_numpy(x: Array) -> Array:
    """A dense NumPy view or copy of ``x``, without gradients."""
    if is_tensor(x):
        x = x.detach().cpu()
        return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy()
    if has_device(x):
        return np.from_dlpack(x.to_device(namespace(x).Device("CPU_DEVICE"))).copy()
    return x.toarray() if is_sparse(x) else np.asarray(x)


def densify(x: Array) -> Array:
    return x.toarray() if is_sparse(x) else x


def move_like(x: Array, like: Array) -> Array:
    """``x`` in the array library of ``like``, and on its device."""
    if not has_device(like):
        return to_numpy(x)
    if not is_tensor(like):
        return namespace(like).asarray(x, device=like.device)
    if not is_tensor(x):
        x = sys.modules["torch"].from_numpy(np.array(x, order="C"))
    if like.is_mps and x.is_floating_point() and x.itemsize == 8:  # Apple's MPS has no float64
        x = x.float()
    return x.to(like.device)


def as_type_of(x: Array, like: Array) -> Array:
    """The same, and in its type."""
    return namespace(like).astype(move_like(x, like), like.dtype)


def converted_like(x: Array, like: Array) -> Array:
    """``x`` as a tensor of the type and the device of ``like``.

    These are two steps, since Apple's MPS has no float64. As one, its backward pass would convert
    the gradient to float64 on that device.
    """
    return x.to(like.dtype).to(like.device) if is_tensor(x) else like.new_tensor(x)


def on_device(x: Any, device: str | None) -> Any:
    """An array as a tensor on this device. With none, it stays as it is."""
    if device is None:
        return x
    if is_tensor(x):
        return x.to(device)
    if not isinstance(x, np.ndarray):
        raise InputError(
            message("n-grams and sparse rows are scored on the CPU only. Drop {--device}.")
        )
    import torch

    native = x.dtype.newbyteorder("=")
    known = native.itemsize <= 8 and (native.kind != "u" or native.itemsize == 1)
    return torch.from_numpy(np.array(x, native if known else np.float64, order="C")).to(device)


def detached(x: Array) -> Array:
    return x.detach() if is_tensor(x) else x


def scalar(x: Array) -> float:
    return float(detached(x))


def storage_epsilon(x: Array) -> float:
    """The relative spacing of the numbers that ``x`` is stored in. Integers are exact."""
    xp = namespace(x)
    floating = xp.isdtype(x.dtype, "real floating") if has_device(x) else x.dtype.kind == "f"
    return max(float(xp.finfo(x.dtype).eps) if floating else 0.0, EPSILON["float64"])


def precision_of(x: Array) -> Precision:
    """The precision to multiply ``x`` in: its own, at least float32, and float64 for integers."""
    return "float32" if storage_epsilon(x) > EPSILON["float64"] else "float64"


def trusted(precision: Precision, x: Array) -> Precision:
    """The precision that gives products of ``x`` at least these digits.

    PyTorch may be set to multiply float32 as TF32 or bfloat16. That setting is the caller's, is
    shared by all threads and also rules the backward pass, so it is sidestepped, not changed.
    """
    if precision == "float64" or not is_tensor(x):
        return precision
    torch = sys.modules["torch"]
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    setting = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    full = (setting or torch.get_float32_matmul_precision()) in ("none", "ieee", "highest")
    return "float32" if full else "float64"


def safe_sqrt(x: Array) -> Array:
    """The square root of weights. Its slope at 0 is infinite, so gradients are taken just above."""
    return namespace(x).sqrt(x + 1e-20 * (x == 0).double() if needs_gradient(x) else x)


def first_true(mask: Array) -> int:
    return int(np.argmax(to_numpy(mask)))


def slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def no_autocast(x: Any) -> AbstractContextManager[Any]:
    """Autocast would build the Gram matrix in half precision unasked."""
    if not is_tensor(x):
        return nullcontext()
    torch = sys.modules["torch"]
    context: AbstractContextManager[Any] = torch.autocast(x.device.type, enabled=False)
    return context


def stacked(part: Callable[[slice], Array], n: int, size: int, *, threaded: bool = False) -> Array:
    """The parts for all n rows as one array. For NumPy, they are never held twice."""
    first, *rest = slices(n, size)
    top = part(first)
    if not rest:
        return top
    if has_device(top):
        return namespace(top).concat([top, *map(part, rest)])
    whole = np.empty((n, *top.shape[1:]), top.dtype)
    whole[first] = top

    def fill(rows: slice) -> None:
        whole[rows] = part(rows)

    _threads.for_each(fill, rest, threaded=threaded)
    return whole


def concatenated(parts: list[Array]) -> Array:
    """NumPy and sparse arrays, one under another."""
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


class Joined:
    """Two NumPy matrices, one under the other, without a copy. It gives runs or lists of rows."""

    ndim = 2

    def __init__(self, top: Array, bottom: Array) -> None:
        self._top, self._bottom = top, bottom
        self.shape = (len(top) + len(bottom), top.shape[1])
        self.dtype = np.result_type(top, bottom)

    def __getitem__(self, rows: Rows) -> Array:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        is_below = rows >= len(self._top)
        if not is_below.any():
            return self._top[rows].astype(self.dtype, copy=False)
        if is_below.all():
            return self._bottom[rows - len(self._top)].astype(self.dtype, copy=False)
        part = np.empty((len(rows), self.shape[1]), self.dtype)
        part[is_below], part[~is_below] = self[rows[is_below]], self[rows[~is_below]]
        return part


def diagonal_of(x: Array) -> Array:
    return x.diagonal() if is_sparse(x) else namespace(x).linalg.diagonal(x)


def squared_lengths(x: Array) -> Array:
    return x.multiply(x).sum(axis=1) if is_sparse(x) else namespace(x).vecdot(x, x)


def pieces(values: Array, bounds: Array) -> list[Array]:
    """The runs of these values from each bound to the next."""
    return [values[start:stop] for start, stop in pairwise(bounds.tolist())]


def spread(starts: Array, sizes: Array) -> Array:
    """Runs of numbers that count up from these starts, end to end."""
    return np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)


def runs_of(values: Array) -> tuple[Array, Array]:
    """Where each run of equal values starts, and its length."""
    is_bound = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_bound[1:-1])
    bounds = np.flatnonzero(is_bound)
    return bounds[:-1], np.diff(bounds)


def first_equal(*columns: Array) -> Array:
    """For each row of these columns, the first that has the same values."""
    order = np.lexsort(columns)
    is_start = np.arange(len(order)) == 0
    for column in (column[order] for column in columns):
        is_start[1:] |= column[1:] != column[:-1]
    firsts = np.empty(len(order), int)
    firsts[order] = order[is_start][np.cumsum(is_start) - 1]
    return firsts
