"""What more samples from the same source would add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, rounded
from diversa._core._errors import InputError, warn
from diversa.curate._drift import Drift, drift_of
from diversa.curate._forecast import FULL_HALVINGS, Forecast, forecast_of, random_halvings
from diversa.curate.duplicates._find import check_threshold, found_among
from diversa.curate.duplicates._result import Duplicates
from diversa.data.dataset._binding import bind
from diversa.explain._pooling import similarity_on_host
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum

FEWEST_SAMPLES = 2 * 2**FULL_HALVINGS
#: The multiples of the sample's size that tables and JSON give predictions for.
_MULTIPLES = (2, 10)
#: A curve is flat if twice the samples would raise the score by less than this share.
_FLAT = 0.05
#: A source has not run dry while this share of its samples is new.
MOSTLY_NEW = 0.5


@dataclass(frozen=True, eq=False)
class Saturation(Tabular):
    """The Vendi score of order 1 by the number of samples, up to theirs and beyond.

    Attributes
    ----------
    sizes, scores
        Sizes that double up to the number of samples, and the geometric mean of the scores of
        random subsets of each size.
    new_share
        The share of the samples that have no duplicate among the others. It estimates the chance
        that the next sample is new.
    drifts
        Whether the samples change along their order, so that the intervals are widened.
    threshold
        The similarity from which two samples count as duplicates.
    kernel
        The kernel, with the bandwidth that was used.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.saturation(["red fox", "blue whale"] * 20)
    >>> int(curve.sizes[-1]), round(curve.predict(400), 1), curve.new_share
    (40, 2.0, 0.0)
    """

    sizes: Array
    scores: Array
    new_share: float
    drifts: bool
    threshold: float
    kernel: Kernel
    _forecast: Forecast = field(repr=False)
    #: The score that no number of samples can pass.
    _ceiling: float = field(repr=False)
    _drift: Drift | None = field(repr=False)

    def predict(self, n: Any) -> Any:
        """The score that more, or fewer, samples of the same source would have.

        If the samples drift, that holds only if they were merely sorted, and it warns. A source
        that goes on changing may score anywhere in ``interval``.

        Parameters
        ----------
        n
            A number of samples, or several.

        Returns
        -------
        float or array
            The score at each.

        Examples
        --------
        >>> import diversa as dv
        >>> dv.saturation(["red fox", "blue whale"] * 20).predict([80, 400]).round(1)
        array([2., 2.])
        """
        scores = self._figures(n)[0]
        if self.drifts and np.any(np.asarray(n) > self.sizes[-1]):
            warn(
                "the samples drift along their order, so this score holds only if they were merely "
                "sorted. If so, shuffle them. If their source changes as it goes, use interval(n).",
                UserWarning,
            )
        return _like(n, scores)

    def interval(self, n: Any) -> tuple[Any, Any]:
        """A 90% interval for the predicted score. It was tested up to ten times the samples.

        If the samples drift, it is widened to hold for a source that goes on changing too.

        Parameters
        ----------
        n
            A number of samples, or several.

        Returns
        -------
        tuple
            The low and the high end, as floats or as arrays.

        Examples
        --------
        >>> import diversa as dv
        >>> low, high = dv.saturation(["red fox", "blue whale"] * 20).interval(400)
        >>> low < 2 < high
        True
        """
        _, low, high = self._figures(n)
        return _like(n, low), _like(n, high)

    def to_dict(self) -> dict[str, Any]:
        """The fields, and ``predictions`` for 2 and 10 times the samples, ready for strict JSON."""
        return {
            "sizes": self.sizes.tolist(),
            "scores": self.scores.tolist(),
            "new_share": self.new_share,
            "drifts": self.drifts,
            "threshold": self.threshold,
            **self.kernel.to_record(),
            "predictions": [
                {"n_samples": size, "vendi": score, "low": low, "high": high}
                for size, score, low, high in forecasts(self)
            ],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per size, those that are predicted included.

        The columns are ``n_samples``, ``vendi``, ``low``, ``high`` and ``predicted``.
        """
        sizes = np.append(self.sizes, self.sizes[-1] * np.array(_MULTIPLES))
        figures = dict(zip(("vendi", "low", "high"), self._figures(sizes), strict=True))
        return data_frame({"n_samples": sizes, **figures, "predicted": sizes > self.sizes[-1]})

    def _tables(self) -> list[TextTable]:
        measured = zip(self.sizes[-4:], self.scores[-4:], strict=True)
        rows = [[f"{size:,}", rounded(score), "measured"] for size, score in measured]
        for size, score, low, high in forecasts(self):
            rows.append([f"{size:,}", rounded(score), f"{rounded(low)} to {rounded(high)}"])
        interval = "interval, widened for drift" if self.drifts else "90% interval"
        return [TextTable(saturation_sentence(self), ["samples", "Vendi score", interval], rows)]

    def _figures(self, n: Any) -> Array:
        """Three rows: the scores at these sizes, and the ends of their intervals."""
        sizes = np.array([_checked_size(size) for size in np.ravel(n).tolist()])
        figures = []
        for size in sizes:
            span = math.log(size / self._forecast.n)
            log = self._forecast.at(span) if span > 0 else self._interpolated(size)
            down, up = self._forecast.reach(span)
            ends = log - down, log + up
            if self._drift and span > 0:
                ends = self._drift.widened(*ends, span)
            figures.append([log, *ends])
        scores = np.exp(np.reshape(figures, (-1, 3)).T)
        return np.clip(scores, 1, np.minimum(sizes, self._ceiling))

    def _interpolated(self, size: float) -> float:
        logs = np.log([np.append(1, self.sizes), np.append(1, self.scores)])
        return float(np.interp(math.log(size), *logs))


def saturation(
    samples: Any,
    *,
    kernel: KernelLike = None,
    threshold: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Saturation:
    """Predict the Vendi score of more samples from the same source, and how many would be new.

    It takes the samples to be independent draws, as they came. After deduplication or selection
    they are not, and both figures are too high. If the samples change along their order, the
    result says so in ``drifts``, and its intervals are widened. Shuffle samples that were merely
    sorted.

    Parameters
    ----------
    samples, kernel
        As for ``vendi``, with at least 32 samples. A default bandwidth is fixed on these.
    threshold
        As for ``duplicates``.
    rng
        The seed of the subsets, and of the test for drift.

    Returns
    -------
    Saturation
        The score by sample size, with ``predict(n)``, ``interval(n)``, ``new_share`` and
        ``drifts``.

    References
    ----------
    Good (1953) for the share of new samples.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.saturation(["red fox", "blue whale", "a hen", "one owl"] * 100)
    >>> round(curve.predict(4000), 1), curve.new_share
    (4.0, 0.0)
    """
    check_threshold(threshold)
    generator, call = _checks.generator(rng), bind(samples, kernel)
    with call:
        similarity = similarity_on_host(call.kernel, call.values)
    if similarity.n < FEWEST_SAMPLES:
        raise InputError(
            f"there are {similarity.n} samples, too few to show a trend. "
            f"Pass at least {FEWEST_SAMPLES}."
        )
    whole = solve(similarity, Request.auto(1), None, only_qs=True)
    copies = found_among(call, threshold)
    return saturation_of(similarity, whole, copies, generator)


def saturation_of(
    similarity: Similarity, whole: Spectrum, copies: Duplicates, rng: np.random.Generator
) -> Saturation:
    levels = random_halvings(similarity, whole, rng)
    drift = drift_of(similarity, whole, levels, rng)
    # Sparse features, such as n-grams, gain columns with the samples.
    ceiling = math.inf
    if isinstance(similarity, Features) and not similarity.sparse:
        ceiling = similarity.dim
    return Saturation(
        sizes=np.array([level.size for level in reversed(levels)]),
        scores=np.exp([level.logs.mean() for level in reversed(levels)]),
        new_share=1 - sum(map(len, copies.clusters)) / similarity.n,
        drifts=drift is not None,
        threshold=copies.threshold,
        kernel=similarity.kernel,
        _forecast=forecast_of(levels),
        _ceiling=ceiling,
        _drift=drift,
    )


def forecasts(
    result: Saturation, multiples: Sequence[float] = _MULTIPLES
) -> list[tuple[int, float, float, float]]:
    """For each multiple of the samples: the size, its score and the ends of its interval."""
    sizes = [round(int(result.sizes[-1]) * multiple) for multiple in multiples]
    return list(zip(sizes, *result._figures(sizes).tolist(), strict=True))


def is_flat(result: Saturation) -> bool:
    return bool(forecasts(result)[0][1] < (1 + _FLAT) * result.scores[-1])


def saturation_sentence(result: Saturation) -> str:
    gain = forecasts(result)[0][1] / result.scores[-1] - 1
    change = f"by about {gain:.0%}" if gain >= 0.01 else "by under 1%"
    if result.drifts:
        text = (
            "The samples drift along their order, so the intervals are widened for a source that "
            "goes on changing. If they were only sorted and are a fair sample, shuffle them: twice "
            f"as many would then raise the score {change}. Of those here, {result.new_share:.0%} "
            "repeat no other."
        )
    else:
        text = (
            f"Twice the samples would raise the score {change}, and about {result.new_share:.0%} "
            "of the next ones would be new."
        )
    if is_flat(result) and result.new_share >= MOSTLY_NEW:
        text += (
            " A flat score is no reason to stop while samples are new, since this kernel can tell "
            "only so many kinds apart."
        )
    return text


def _checked_size(size: Any) -> float:
    if isinstance(size, bool | str) or _checks.positive(size, "n") < 1:
        raise InputError(f"n is a number of samples, so it must be 1 or more, not {size!r}.")
    return float(size)


def _like(n: Any, values: Array) -> Any:
    return values.reshape(np.shape(n)) if np.ndim(n) else float(values[0])
