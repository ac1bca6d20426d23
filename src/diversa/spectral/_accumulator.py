"""A spectrum built a batch at a time, and the file that it is saved in.

The file is a NumPy ``.npz`` archive with no pickles in it. ``matrix`` is the float64 sum of
w x x', and ``header`` is a JSON string with ``format``, ``version`` and the other fields.
Version 1 has only the cosine kernel, and no ``width``. A checkpoint also has ``shards``.
"""

import math
import os
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    detached,
    no_autocast,
    to_numpy,
    trusted,
)
from diversa._core._errors import InputError, RowError, as_input_errors
from diversa._core._threads import process_lock
from diversa.data.dataset._binding import Bound, bind, check_comparable
from diversa.data.dataset._samples import Samples
from diversa.embed._encoder import Provenance, check_one_model, is_provenance
from diversa.kernels._base import StreamingKernel, saved_kernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kernels._similarity import feature_noise
from diversa.spectral import _exact, _trend
from diversa.spectral._result import Spectrum
from diversa.spectral._scores import Scores
from diversa.storage._archives import SavedFormat
from diversa.storage._atomic import FilePath

FORMAT = SavedFormat(
    "diversa.accumulator",
    version=2,
    complaint="is not a saved accumulator, or it is truncated or damaged. "
    "Pass a whole file written by Accumulator.save.",
)


@dataclass(frozen=True, eq=False)
class State:
    matrix: Array = None
    weight: float = 0.0
    n_samples: int = 0
    #: The samples of positive weight.
    n_present: int = 0
    #: How many products were added up, which bounds the round-off.
    terms: int = 0
    #: The lowest precision of any product, and the coarsest storage of any batch.
    precision: Precision = "float64"
    epsilon: float = 0.0
    #: The columns of the samples.
    width: int = 0

    def __post_init__(self) -> None:
        if self.weight == math.inf:
            raise InputError("the weights add up to more than float64 holds. Scale them down.")

    def __add__(self, other: "State") -> "State":
        if self.matrix is None or other.matrix is None:
            return other if self.matrix is None else self
        return State(
            self.matrix + other.matrix,
            self.weight + other.weight,
            self.n_samples + other.n_samples,
            self.n_present + other.n_present,
            self.terms + other.terms,
            "float32" if "float32" in (self.precision, other.precision) else "float64",
            max(self.epsilon, other.epsilon),
            self.width,
        )


def save(path: FilePath, state: State, kernel: StreamingKernel, settings: dict[str, Any]) -> None:
    totals = {name: value for name, value in vars(state).items() if name != "matrix"}
    header = {"kernel": kernel.name, **kernel.json_options(), **settings, **totals}
    matrix = np.zeros((0, 0)) if state.matrix is None else state.matrix
    FORMAT.save(path, header, {"matrix": matrix})


def load(path: FilePath) -> tuple[State, StreamingKernel, dict[str, Any]]:
    """The state, its kernel, and the header for the other settings."""
    with FORMAT.open(path) as (header, arrays):
        kernel = saved_kernel(header)
        return _checked(arrays["matrix"], kernel, header), kernel, header


def _checked(matrix: Array, kernel: StreamingKernel, header: dict[str, Any]) -> State:
    width = kernel.sample_width(len(matrix))
    if width is not None:
        header = header | {"width": width}
    elif len(matrix) not in (0, kernel.feature_count(header["width"])):
        raise ValueError
    totals = {field.name: header[field.name] for field in fields(State)[1:]}
    state = State(matrix if matrix.size else None, **totals)
    sound = (
        matrix.dtype == np.float64
        and matrix.shape == (len(matrix), len(matrix))
        and np.isfinite(matrix).all()
        and math.isclose(np.trace(matrix), state.weight, rel_tol=1e-3)
        and 0 <= state.n_present <= state.n_samples
        and state.terms >= 0
        and all(type(n) is int for n in (state.n_samples, state.n_present, state.width))
        and state.precision in EPSILON
        and 0 <= state.epsilon < 1
    )
    if not sound:
        raise ValueError
    return state


# It is held only to add two finished sums. A state never changes, so reading one needs no lock.
_adding = process_lock()


class Accumulator:
    """The spectrum of a stream, in memory that does not grow with the rows.

    It holds a d x d sum, so batches may come in any order, from any thread and from any machine.

    Parameters
    ----------
    kernel
        ``"cosine"`` or a ``Cosine`` without centring, which is exact. Or a
        ``RandomFourier`` with a bandwidth, which approximates RBF.
    dtype
        The precision of its products: float32, float64, or None for each batch's own. Choose
        float64 to ask for orders under 1.

    Examples
    --------
    >>> import diversa as dv
    >>> first, second = dv.Accumulator(), dv.Accumulator()
    >>> first.update([[1, 0, 0], [0, 1, 0]])
    >>> second.update([[0, 0, 1]])
    >>> first.merge(second)
    >>> round(first.spectrum().vendi(), 6)
    3.0
    """

    #: What embedded the rows so far, where a Dataset has said so.
    _model: Provenance | None = None

    def __init__(self, kernel: KernelLike = "cosine", dtype: Any = None) -> None:
        self._kernel = resolve(kernel).for_stream()
        self._precision = _precision(dtype)
        self._state = State()
        self._columns: list[Any] | None = None

    def __repr__(self) -> str:
        return f"Accumulator(kernel={self._kernel}, n_samples={self.n_samples})"

    def __getstate__(self) -> dict[str, Any]:
        with _adding:
            return dict(vars(self))

    @property
    def n_samples(self) -> int:
        """The number of rows seen."""
        return self._state.n_samples

    def update(self, batch: Any, weights: Any = None) -> None:
        """Add rows. A batch that is refused changes nothing, and no gradients are kept.

        Parameters
        ----------
        batch
            A row of numbers per sample. Or a ``Dataset`` or a data frame, which is read a part at
            a time, without its ids and labels.
        weights
            One per row, or with a Dataset the name of a column. They count across batches, and a
            row without one has weight 1.

        Examples
        --------
        >>> import diversa as dv
        >>> accumulator = dv.Accumulator()
        >>> accumulator.update([[1, 0]], weights=[3])
        >>> accumulator.update([[0, 1]])
        >>> accumulator.spectrum().eigenvalues
        array([0.75, 0.25])
        """
        is_empty = hasattr(type(batch), "columns") and not len(batch)
        call = bind(None if is_empty else batch, self._kernel, weights=weights)
        if call.samples is not None:
            self._update_from(call, call.samples)
            return
        weights = call.weights
        x = _checks.numbers(batch, "batch")
        if x.ndim and not x.shape[0]:
            return
        columns = list(map(str, batch.columns)) if hasattr(batch, "columns") else None
        with as_input_errors():
            state = batch_state(self._kernel, x, weights, self._precision)
        with _adding:
            self._add(state, columns, "the batch")

    def merge(self, other: "Accumulator") -> None:
        """Add the rows of another accumulator to this one.

        Parameters
        ----------
        other
            An accumulator with the same kernel and the same columns. It is left unchanged.

        Examples
        --------
        >>> import diversa as dv
        >>> total, part = dv.Accumulator(), dv.Accumulator()
        >>> part.update([[1, 0], [0, 1]])
        >>> total.merge(part)
        >>> total.n_samples
        2
        """
        if not isinstance(other, Accumulator):
            raise InputError(f"only an Accumulator can be merged, not a {type(other).__name__}.")
        if other._kernel != self._kernel:
            raise InputError(
                f"one accumulator has the kernel {self._kernel}, and the other {other._kernel}. "
                "Make both with the same kernel."
            )
        with _adding:
            self._add(other._state, other._columns, "the other accumulator", other._model)

    def spectrum(self) -> Spectrum:
        """The spectrum of all rows so far. More may be added afterwards.

        Returns
        -------
        Spectrum
            Its scores are floats, even if the batches were tensors.

        Examples
        --------
        >>> import diversa as dv
        >>> accumulator = dv.Accumulator()
        >>> accumulator.update([[1, 0], [0, 1]])
        >>> round(accumulator.spectrum().vendi(), 6)
        2.0
        """
        return state_spectrum(self._state, self._kernel)

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the accumulator atomically, for ``load`` to read in this or any later release.

        Parameters
        ----------
        path
            The file, which will be an ``.npz`` archive. No extension is added to the name.

        Examples
        --------
        >>> import tempfile, diversa as dv
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dv.Accumulator().save(f"{folder}/state.npz")
        """
        settings: dict[str, Any] = {"dtype": self._precision}
        if self._model:
            settings["embedding"] = self._model
        save(path, self._state, self._kernel, settings)

    @classmethod
    def load(cls, path: "str | os.PathLike[str]") -> Self:
        """Read what ``save`` wrote. Nothing is unpickled.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Accumulator
            One with the saved kernel and rows, ready for more.

        Examples
        --------
        >>> import tempfile, diversa as dv
        >>> accumulator = dv.Accumulator()
        >>> accumulator.update([[1, 0], [0, 1]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     accumulator.save(f"{folder}/state.npz")
        ...     dv.Accumulator.load(f"{folder}/state.npz").n_samples
        2
        """
        state, kernel, header = load(path)
        try:
            accumulator = cls(kernel, header["dtype"])
        except (KeyError, InputError):
            raise FORMAT.damaged(path) from None
        model = header.get("embedding")
        if model is not None and not is_provenance(model):
            raise FORMAT.damaged(path)
        accumulator._state, accumulator._model = state, model
        return accumulator

    def _update_from(self, call: Bound, samples: Samples) -> None:
        check_comparable(self._kernel, samples.compared_as, samples.kind)
        state = State()
        for rows, weights, first_row in call.batches():
            try:
                state += batch_state(self._kernel, rows, weights, self._precision)
            except RowError as error:
                where = samples.where(first_row + error.row)
                raise InputError(f"{where} " + error.problem) from None
        with _adding:
            columns = samples.use.used if samples.use.named else None
            self._add(state, columns, "the dataset", samples.embedding)

    def _add(
        self, state: State, columns: list[Any] | None, name: str, model: Provenance | None = None
    ) -> None:
        if self._model and model:
            check_one_model([("the data so far", self._model), (name, model)])
        widths = [s.width for s in (state, self._state) if s.matrix is not None]
        if len(set(widths)) > 1:
            raise InputError(
                f"{name} has {widths[0]:,} columns, but earlier rows had {widths[1]:,}. "
                "Give all rows the same features."
            )
        if columns and self._columns and columns != self._columns:
            raise InputError(
                f"{name} names its columns differently from earlier rows, or in another order. "
                "Select the same columns in the same order."
            )
        self._state += state
        self._columns = self._columns or columns
        self._model = self._model or model


def batch_state(
    kernel: StreamingKernel,
    batch: Array,
    weights: Any,
    precision: Precision | None,
    origin: Array = None,
) -> State:
    x = detached(batch)
    n = _checks.rows(x, scalars=True).shape[0]
    weight, present = float(n), n
    if weights is not None:
        weights = _checks.sample_weights(to_numpy(_checks.numbers(weights, "weights")), n, None)
        with np.errstate(over="ignore"):
            weight, present = float(weights.sum()), int(np.count_nonzero(weights))
    weights = weights if present else None
    with no_autocast(x):
        features = kernel.batch_features(x, weights, origin)
        precision = trusted(precision or features.precision, x)
        matrix = to_numpy(_exact.covariance(features, precision))
    with np.errstate(invalid="ignore"):  # State refuses a weight that has overflowed
        matrix *= weight
    terms = _exact.additions(n)
    epsilon = features.epsilon if kernel.rounding_adds_rank else 0.0
    return State(matrix, weight, n, present, terms, precision, epsilon, features.width)


def state_spectrum(state: State, kernel: StreamingKernel) -> Spectrum:
    if not state.weight:
        raise InputError("there are no rows of positive weight to score. Add some first.")
    matrix, ceiling = state.matrix / state.weight, min(len(state.matrix), state.n_present)
    noise = feature_noise(state.epsilon, ceiling)
    scores: Scores = _exact.decompose(matrix, state.precision, ceiling, noise, state.terms)
    if kernel.approximates:
        parts = _trend.from_covariance(matrix, state.precision, state.n_present)
        scores = _trend.approximation(scores, parts, len(matrix), state.n_present)
    return Spectrum(
        method="covariance",
        exact=scores.exact,
        n_samples=state.n_samples,
        kernel=kernel,
        ceiling=ceiling,
        _scores=scores,
    )


def _precision(dtype: Any) -> Precision | None:
    if dtype is None:
        return None
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).removeprefix("torch.")
    if name not in ("float32", "float64"):
        raise InputError(f"dtype must be float32, float64 or None, not {dtype!r}.")
    return "float32" if name == "float32" else "float64"
