"""The result object."""

import math
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, converted_like, is_tensor, namespace, scalar
from diversa._core._display import (
    Tabular,
    TextTable,
    count,
    data_frame,
    figure,
    for_json,
    order_for_json,
    span,
)
from diversa._core._errors import EstimateWarning, InputError, Message, PrecisionWarning, warn
from diversa.kernels._base import Kernel
from diversa.spectral._scores import Score, Scores
from diversa.spectral._trend import Trend


@dataclass(frozen=True, eq=False, kw_only=True)
class Spectrum(Tabular):
    """The eigenvalues of a weighted similarity matrix, and the scores that follow from them.

    Get one from ``diversa.spectrum`` or ``diversa.Accumulator.spectrum``.

    Attributes
    ----------
    method
        The solver that ran: ``"covariance"``, ``"dense"``, ``"lanczos"``, ``"sampled"`` or
        ``"nystrom"``. It is ``"pairwise"`` where only order 2 was asked of a large input, and no
        solver was needed.
    exact
        False for an estimate, and for random Fourier features. Lanczos is exact at order 2.
    n_samples
        The number of rows scored.
    kernel
        The kernel, with the bandwidth that was used.
    ceiling
        The highest score that data of this shape could have.

    Examples
    --------
    >>> import diversa as dv
    >>> spectrum = dv.spectrum([[1, 0], [1, 0], [1, 0], [0, 1]])
    >>> spectrum.eigenvalues
    array([0.75, 0.25])
    >>> spectrum.profile([0, 1, 2, "inf"]).round(3)
    array([2.   , 1.755, 1.6  , 1.333])
    """

    method: str
    exact: bool
    n_samples: int
    kernel: Kernel
    ceiling: int
    _scores: Scores = field(repr=False)
    _rtol: float = field(default=math.inf, repr=False)
    #: For tensors in, an empty tensor with the type and device that scores go out in.
    _like: Array = field(default=None, repr=False)

    @property
    def eigenvalues(self) -> Array:
        """The non-zero eigenvalues, descending. An estimate has only the largest, or none."""
        values = self._scores.eigenvalues
        return np.array(values) if self._like is None else self._tensor(values).clone()

    def vendi(self, q: float | str = 1) -> Any:
        """The Vendi score at one order.

        Parameters
        ----------
        q
            The order, from 0 to ``math.inf`` or ``"inf"``.

        Returns
        -------
        float
            The score, or a 0-d tensor for tensor samples.

        Examples
        --------
        >>> import diversa as dv
        >>> round(dv.spectrum(["cat", "cat", "dog"]).vendi(2), 6)
        1.8
        """
        q = _checks.order(q)
        score = score_at(self, q)
        if not score.exact and score.margin > self._rtol:
            warn(
                f"at q={q:g} this estimate is only good to {score.margin:.1%} (95% interval "
                f"{score.low:.6g} to {score.high:.6g}). "
                + Message(
                    "Name the order in qs= to refine it.", "Name the order with --q to refine it."
                ),
                EstimateWarning,
            )
        return self._out(score.value)

    def interval(self, q: float | str = 1) -> tuple[Any, Any]:
        """A 95% interval for the solver's error.

        It says nothing of how the score would vary over other samples. From Nyström or Fourier
        features, it is only a likely range for the exact score.

        Parameters
        ----------
        q
            The order.

        Returns
        -------
        tuple
            The low and the high end. Both are the score where it is exact.

        Examples
        --------
        >>> import diversa as dv
        >>> low, high = dv.spectrum(["cat", "cat", "dog"]).interval()
        >>> low == high
        True
        """
        score = score_at(self, _checks.order(q))
        return self._out(score.low), self._out(score.high)

    def profile(self, qs: Any) -> Array:
        """The scores at several orders.

        Parameters
        ----------
        qs
            The orders.

        Returns
        -------
        array
            A score per order, or a tensor of them for tensor samples.

        Examples
        --------
        >>> import diversa as dv
        >>> dv.spectrum(["cat", "cat", "dog"]).profile([0, 2, "inf"]).round(3)
        array([2. , 1.8, 1.5])
        """
        scores = [self.vendi(q) for q in _checks.orders(qs)]
        return np.array(scores) if self._like is None else namespace(self._like).stack(scores)

    def to_dict(self, qs: Any = (1,)) -> dict[str, Any]:
        """The scores and how they were computed, ready for strict JSON.

        Parameters
        ----------
        qs
            The orders.

        Returns
        -------
        dict
            ``n_samples``, the kernel and its settings, ``method``, ``ceiling``, and ``scores``,
            which has ``q``, ``vendi``, ``exact``, ``low`` and ``high`` for each order.

        Examples
        --------
        >>> import diversa as dv
        >>> dv.spectrum([[1, 0], [1, 0]]).to_dict()["scores"]
        [{'q': 1, 'vendi': 1.0, 'exact': True, 'low': 1.0, 'high': 1.0}]
        """
        scores = [
            {name: for_json(value) for name, value in row.items()} | {"q": order_for_json(row["q"])}
            for row in map(self._row, _checks.orders(qs))
        ]
        return {
            "n_samples": self.n_samples,
            **self.kernel.to_record(),
            "method": self.method,
            "ceiling": self.ceiling,
            "scores": scores,
        }

    def to_frame(self, qs: Any = (1,)) -> Any:
        """The scores as a table. It needs pandas.

        Parameters
        ----------
        qs
            The orders.

        Returns
        -------
        pandas.DataFrame
            A row per order, with ``q``, ``vendi``, ``exact``, ``low`` and ``high``.

        Examples
        --------
        >>> import diversa as dv
        >>> dv.spectrum(["cat", "cat", "dog"]).to_frame([0, 2])["vendi"].round(3).tolist()
        [2.0, 1.8]
        """
        return data_frame([self._row(q) for q in _checks.orders(qs)])

    def _row(self, q: float) -> dict[str, Any]:
        score = score_at(self, q)
        value, low, high = map(scalar, score[:3])
        return {"q": q, "vendi": value, "exact": score.exact, "low": low, "high": high}

    def _tables(self) -> list[TextTable]:
        rows = [
            [f"{q:g}", figure(score.value), "exact" if score.exact else span(*score[1:3])]
            for q, score in supported_scores(self, [0.5, 1, 2, math.inf]).items()
        ]
        caption = f"{count(self.n_samples, 'sample')}, {self.kernel.description()} ({self.method})"
        return [TextTable(caption, ["q", "Vendi score", "interval"], rows)]

    def _out(self, value: Array) -> Any:
        return float(value) if self._like is None else self._tensor(value)

    def _tensor(self, values: Array) -> Array:
        return converted_like(values, self._like)


def supported_scores(spectrum: Spectrum, qs: Iterable[float]) -> dict[float, Score]:
    """The scores at those of these orders that it can give without doubt."""
    supported = {}
    for q in qs:
        with suppress(InputError, PrecisionWarning), warnings.catch_warnings():
            warnings.simplefilter("error", PrecisionWarning)
            *values, exact = score_at(spectrum, q)
            value, low, high = map(scalar, values)
            supported[q] = Score(value, low, high, exact)
    return supported


def is_estimate(spectrum: Spectrum, q: float) -> bool:
    """Whether a solver estimated this score. An approximate kernel is the caller's choice."""
    return spectrum.method in ("nystrom", "sampled") or (spectrum.method == "lanczos" and q != 2)


def warn_of_estimate(spectrum: Spectrum, q: float, remedy: str) -> None:
    """For a caller that returns a bare number, where no estimate was asked for."""
    low, high = map(float, spectrum.interval(q))
    warn(
        f"this score is an estimate, with a 95% interval of {low:.6g} to {high:.6g}. {remedy}",
        EstimateWarning,
    )


def score_at(spectrum: Spectrum, q: float) -> Score:
    score = spectrum._scores.at(q)
    # Round-off must not carry a score out of its range. A tensor would lose its gradient.
    value, low, high = (
        v if is_tensor(v) else min(max(float(v), 1.0), spectrum.ceiling) for v in score[:3]
    )
    if isinstance(spectrum._scores, Trend):  # what it approximates may lie above its own ceiling
        high = score.high
    return Score(value, low, high, score.exact)
