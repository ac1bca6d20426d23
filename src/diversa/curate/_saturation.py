"""What more samples from the same source would add."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array
from diversa._datasets import accepts_datasets, with_tables_read
from diversa._errors import InputError
from diversa._printing import Table, Tabular, data_frame, rounded
from diversa.curate._duplicates import Duplicates, check_threshold, found_among
from diversa.curate._saturation_curve import FEWEST_SAMPLES, halvings
from diversa.curate._saturation_forecast import Forecast, forecast
from diversa.explain._input import bind_on_host
from diversa.kernels._base import Features, Kernel, Similarity
from diversa.kernels._resolve import KernelLike
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum

#: The multiples of the sample's size that tables and JSON give predictions for.
_MULTIPLES = (2, 10)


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
    threshold: float
    kernel: Kernel
    _forecast: Forecast = field(repr=False)
    #: The score that no number of samples can pass.
    _ceiling: float = field(repr=False)

    def predict(self, n: Any) -> Any:
        """The score that more, or fewer, samples of the same source would have.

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
        return _like(n, self._figures(n)[0])

    def interval(self, n: Any) -> tuple[Any, Any]:
        """A 90% interval for the predicted score. It was tested up to ten times the samples.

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
            "threshold": self.threshold,
            **self.kernel._to_dict(),
            "predictions": [
                {"n_samples": size, "vendi": score, "low": low, "high": high}
                for size, score, low, high in self._predictions()
            ],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per size, those that are predicted included.

        The columns are ``n_samples``, ``vendi``, ``low``, ``high`` and ``predicted``.
        """
        sizes = np.append(self.sizes, self.sizes[-1] * np.array(_MULTIPLES))
        figures = dict(zip(("vendi", "low", "high"), self._figures(sizes), strict=True))
        return data_frame({"n_samples": sizes, **figures, "predicted": sizes > self.sizes[-1]})

    def _predictions(self) -> list[tuple[int, float, float, float]]:
        sizes = [int(self.sizes[-1]) * multiple for multiple in _MULTIPLES]
        return list(zip(sizes, *self._figures(sizes).tolist(), strict=True))

    def _sentence(self) -> str:
        size = int(self.sizes[-1])
        gain = self.predict(2 * size) / self.scores[-1] - 1
        change = f"by about {gain:.0%}" if gain >= 0.01 else "by under 1%"
        return (
            f"Twice the samples would raise the score {change}, and about {self.new_share:.0%} of "
            "the next ones would be new."
        )

    def _tables(self) -> list[Table]:
        measured = zip(self.sizes[-4:], self.scores[-4:], strict=True)
        rows = [[f"{size:,}", rounded(score), "measured"] for size, score in measured]
        for size, score, low, high in self._predictions():
            rows.append([f"{size:,}", rounded(score), f"{rounded(low)} to {rounded(high)}"])
        return [Table(self._sentence(), ["samples", "Vendi score", "90% interval"], rows)]

    def _figures(self, n: Any) -> Array:
        """Three rows: the scores at these sizes, and the ends of their intervals."""
        sizes = np.array([_checked_size(size) for size in np.ravel(n).tolist()])
        figures = []
        for size in sizes:
            span = math.log(size / self._forecast.n)
            log = self._forecast.at(span) if span > 0 else self._interpolated(size)
            down, up = self._forecast.reach(span)
            figures.append([log, log - down, log + up])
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
    they are not, and both figures are too high.

    Parameters
    ----------
    samples, kernel
        As for ``vendi``, with at least 32 samples. A default bandwidth is fixed on these.
    threshold
        As for ``duplicates``.
    rng
        The seed of the subsets.

    Returns
    -------
    Saturation
        The score by sample size, with ``predict(n)``, ``interval(n)`` and ``new_share``.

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
    samples = with_tables_read({"samples": samples, "kernel": kernel})["samples"]
    generator, similarity = _checks.generator(rng), _bound(samples, kernel)
    if similarity.n < FEWEST_SAMPLES:
        raise InputError(
            f"there are {similarity.n} samples, too few to show a trend. "
            f"Pass at least {FEWEST_SAMPLES}."
        )
    whole = solve(similarity, Request.auto(1), None, only_qs=True)
    copies = found_among(samples, threshold, kernel)
    return saturation_of(similarity, whole, copies, generator)


def saturation_of(
    similarity: Similarity, whole: Spectrum, copies: Duplicates, rng: np.random.Generator
) -> Saturation:
    levels = halvings(similarity, whole, rng)
    # Sparse features, such as n-grams, gain columns with the samples.
    ceiling = math.inf
    if isinstance(similarity, Features) and not similarity.sparse:
        ceiling = similarity.dim
    return Saturation(
        sizes=np.array([level.size for level in reversed(levels)]),
        scores=np.exp([level.logs.mean() for level in reversed(levels)]),
        new_share=1 - sum(map(len, copies.clusters)) / similarity.n,
        threshold=copies.threshold,
        kernel=similarity.kernel,
        _forecast=forecast(levels),
        _ceiling=ceiling,
    )


@accepts_datasets
def _bound(samples: Any, kernel: KernelLike) -> Similarity:
    return bind_on_host(kernel, samples)


def _checked_size(size: Any) -> float:
    if isinstance(size, bool | str) or _checks.positive(size, "n") < 1:
        raise InputError(f"n is a number of samples, so it must be 1 or more, not {size!r}.")
    return float(size)


def _like(n: Any, values: Array) -> Any:
    return values.reshape(np.shape(n)) if np.ndim(n) else float(values[0])
