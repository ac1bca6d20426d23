"""Checks at the door: what users pass becomes arrays that the inside can trust."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any

import numpy as np

from diversa._core._arrays import (
    Array,
    Joined,
    cast,
    first_true,
    has_device,
    is_sparse,
    is_tensor,
    move_like,
    namespace,
    stacked,
    take,
    to_numpy,
)
from diversa._core._errors import InputError, Message, RowError, argument, message_of, needing

NOT_FINITE = "holds NaN or infinity. Remove the row, or fill in its values."
SAMPLES = Message("samples", "the input")
NO_ROWS = SAMPLES + " has no rows. Pass at least one sample."


@contextmanager
def about(name: str) -> Iterator[None]:
    """Put an input's name before whatever is found wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(name + ": " + message_of(error)) from None


def order(q: Any) -> float:
    """The order of a score as a float, which may be infinite."""
    try:
        value = float(q)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not value >= 0:
        raise InputError(f'q must be one number from 0 to infinity, or "inf", not {q!r}.')
    return value


def orders(qs: Any) -> tuple[float, ...]:
    """One order or several, as a tuple."""
    several = isinstance(qs, Iterable) and not isinstance(qs, str) and getattr(qs, "ndim", 1) > 0
    values = tuple(order(q) for q in (qs if several else [qs]))
    if not values:
        raise InputError("qs is empty. Pass at least one order, for example qs=(1,).")
    return values


def positive(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(name + f" must be a finite number above 0, not {value!r}.")
    return number


def whole(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(name + f" must be a whole number from {least}, not {value!r}.")
    return int(value)


def generator(rng: Any) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(
            argument("rng") + f" must be a seed of 0 or more, or a NumPy Generator, not {rng!r}."
        ) from None


def one_of(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(name + f" must be one of {', '.join(choices)}, not {value!r}.")
    return value


def device(name: Any) -> Any:
    """The PyTorch device of this name. None stands for a GPU if there is one."""
    with needing("torch", "pip install torch"):
        import torch

    if not name:
        gpus = {"cuda": torch.cuda, "mps": torch.backends.mps}
        name = next((gpu for gpu, backend in gpus.items() if backend.is_available()), "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError):
        raise InputError(f"the device {str(name)!r} is not available. Use cpu.") from None


def solver_device(name: Any) -> str | None:
    """Where rows are to be moved for scoring. None leaves them to NumPy, which needs no PyTorch."""
    if name is None or str(name) == "cpu":
        return None
    device(name)
    return str(name)


def numbers(data: Any, name: str) -> Array:
    """``data`` as a real array, CSR array or tensor. An array is never copied."""
    if isinstance(data, list | tuple) and data and all(map(is_tensor, data)):
        _same_shapes(data, name)
        data = namespace(data[0]).stack(list(data))
    if is_tensor(data):
        return _real_tensor(data, name)
    if has_device(data) or isinstance(data, Joined):
        return data
    array = _canonical_csr(data) if is_sparse(data) else _dense(data, name)
    if array.dtype.kind not in "biuf":
        held = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind)
        raise InputError(
            name + f" holds {held or f'values of type {array.dtype}'}, not real numbers. "
            "Convert it to real numbers first." + _function_hint(name)
        )
    return array


def rows(data: Any, *, scalars: bool = False) -> Array:
    """Samples as an array with a row each. ``scalars`` lets a vector stand for one column."""
    x = numbers(data, SAMPLES)
    if x.ndim == 0:
        raise InputError(SAMPLES + " is a single number. Pass an array with one row per sample.")
    if x.shape[0] == 0:
        raise InputError(NO_ROWS)
    if x.ndim == 1:
        if not scalars:
            raise InputError(
                SAMPLES + f" is a single vector of {x.shape[0]:,} numbers, and cosine needs a row "
                "of features per sample. Pass a 2-d array, or compare single numbers with the "
                "rbf kernel."
            )
        return x[:, None]
    if 0 in x.shape:
        raise InputError(SAMPLES + " has no columns. Pass at least one feature per sample.")
    return x


def finite_rows(x: Array, first_row: int = 0) -> None:
    """Name the first row that holds NaN or infinity."""
    if not x.shape[0]:
        return
    if is_sparse(x):
        bad = ~np.isfinite(x.data)
        if bad.any():
            row = int(np.searchsorted(x.indptr, first_true(bad), side="right")) - 1
            raise RowError(first_row + row, NOT_FINITE)
        return
    xp = namespace(x)

    def finite(part: slice) -> Array:
        return xp.all(xp.isfinite(take(x, part)), axis=tuple(range(1, x.ndim)))

    good = stacked(finite, x.shape[0], max(1, 2**22 // math.prod(x.shape[1:])))
    if not xp.all(good):
        raise RowError(first_row + first_true(~good), NOT_FINITE)


def amounts(data: Any, name: str, fix: str = "Use counts or proportions") -> Array:
    """Finite, non-negative float64 numbers of any shape: weights or abundances."""
    x = numbers(data, name)
    x = cast(to_numpy(x) if is_sparse(x) else x, "float64")
    values = to_numpy(x)
    good = (values >= 0) & (values < math.inf)
    if not good.all():
        at = tuple(int(i) for i in np.unravel_index(first_true(~good), good.shape))
        fault = "negative" if values[at] < 0 else "not finite"
        raise InputError(
            name + f"{list(at)} is {values[at]:g}, which is {fault}. {fix}: finite, and 0 or more."
        )
    return x


def sample_weights(data: Any, n: int, like: Array) -> Array:
    """One weight per sample, as given, on the samples' device."""
    w = amounts(data, argument("weights"))
    if tuple(w.shape) != (n,):
        raise InputError(
            argument("weights") + f" has shape {tuple(w.shape)}, but there are {n:,} samples. "
            "Pass one weight per sample."
        )
    if is_tensor(w) and w.requires_grad and not is_tensor(like):
        raise InputError(
            "weights needs gradients, but samples is not a tensor. Make samples a tensor too."
        )
    return move_like(w, like)


def proportions(x: Array, name: str) -> Array:
    """Non-negative ``x`` scaled to sum to 1."""
    xp = namespace(x)
    if 0 in x.shape or not xp.max(x) > 0:
        raise InputError(name + " has no entry above 0. At least one must be positive.")
    x = x / xp.max(x)  # so that the sum cannot overflow
    return x / xp.sum(x)


def _real_tensor(x: Array, name: str) -> Array:
    if x.is_complex():
        raise InputError(name + " holds complex numbers. Convert it to real numbers first.")
    if str(x.layout) != "torch.strided":
        raise InputError(name + " is a sparse tensor. Pass a SciPy sparse array, or .to_dense().")
    if x.is_meta:
        raise InputError(name + " is a meta tensor, which holds no values. Pass a real one.")
    # Apple's MPS has no float64. The move keeps gradients, and the score is moved back.
    return x.cpu() if x.device.type == "mps" else x


def _canonical_csr(x: Array) -> Array:
    from scipy.sparse import csr_array

    if x.ndim == 1:
        return x.toarray()
    x = csr_array(x)
    if not x.has_canonical_format:
        x = x.copy()  # SciPy would otherwise sort the caller's arrays in place
        x.sum_duplicates()
    return x


def _dense(data: Any, name: str) -> Array:
    if type(data) is np.ndarray and data.dtype != object:
        return data
    if isinstance(data, str | bytes | Mapping | Set) or not hasattr(data, "__len__"):
        if isinstance(data, int | float | np.number):
            return np.asarray(data)
        raise InputError(
            name + f" is a {type(data).__name__}. Load it into an array or a list first, or open "
            "a file with dv.read."
        )
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        row = int(np.nonzero(np.ma.getmaskarray(data))[0][0])
        raise InputError(name + f" has masked values, first in row {row}. Remove or fill them.")
    if hasattr(data, "select_dtypes"):
        return _from_frame(data.infer_objects(), name)
    polars_types = data.dtypes if hasattr(data, "collect_schema") else ()
    if any(dtype.is_temporal() for dtype in polars_types):
        raise InputError(
            name + " has columns of dates or times. Pass only the columns that are data."
        )
    try:
        array = np.asarray(data)
        if array.dtype == object:
            data = array.tolist()
            array = np.asarray(data)  # a column of lists becomes a matrix
    except ValueError as error:
        _same_shapes(data, name)
        raise InputError(name + " is ragged. Give every row the same shape.") from error
    if array.dtype == object and array.ndim:
        for index, value in np.ndenumerate(array):
            if value is None:
                raise InputError(name + f" has None in row {index[0]}. Remove or fill it.")
    return array


def _from_frame(frame: Any, name: str) -> Array:
    kinds = [getattr(dtype, "kind", "O") for dtype in frame.dtypes]
    if kinds == ["O"]:
        return _dense(frame.iloc[:, 0], name)
    others = [str(c) for c, kind in zip(frame.columns, kinds, strict=True) if kind not in "biuf"]
    if others and len(frame):
        raise InputError(
            name + f" has columns that are not numbers: {', '.join(others[:8])}. "
            "Pass only the columns that are data." + _function_hint(name)
        )
    array = frame.to_numpy()
    # Nullable and mixed columns come as objects.
    return frame.to_numpy("float64", na_value=np.nan) if array.dtype == object else array


def _same_shapes(items: Any, name: str) -> None:
    def shape_of(item: Any) -> tuple[int, ...]:
        if isinstance(item, list | tuple):
            return (len(item),)
        return tuple(getattr(item, "shape", ()))

    shapes = [shape_of(item) for item in items]
    for row, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise InputError(
                name + f" is ragged: row {row} has shape {shape}, but row 0 has {shapes[0]}. "
                "Give every row the same length."
            )


def _function_hint(name: str) -> str:
    """Advice for samples that are not numbers. The command cannot take a function."""
    hint = Message(" Or pass kernel=, a function that compares two items.", "")
    return hint if name == SAMPLES else ""
