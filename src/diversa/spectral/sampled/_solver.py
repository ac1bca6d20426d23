"""The sampled solver: estimate, with more effort until the tolerance is met or out of reach."""

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import ITEMSIZE, Precision
from diversa._core._errors import EstimateWarning, argument, message, warn
from diversa.spectral.sampled._design import Design, Effort
from diversa.spectral.sampled._estimate import Estimate, Findings, check_order
from diversa.spectral.sampled._source import Source
from diversa.spectral.sampled._survey import neighborhoods, survey
from diversa.spectral.sampled._variances import Grid, variances

#: Up to so many rows of some weight, there are too few to sample from.
FEWEST_ROWS = 512
#: The margin that passes without a warning, unless a tolerance is named.
TOLERANCE = 0.1
# The usual effort gives about this margin.
_USUAL_MARGIN = 0.05
_LEAST_EFFORT, _MOST_EFFORT = 1 / 16, 8
# Landmarks of less weight are lost in float32's round-off of the heaviest.
_LIGHTEST = 2e-5


def solve(
    source: Source, qs: tuple[float, ...], rtol: float | None, rng: "np.random.Generator"
) -> Estimate:
    check_order(min(qs))
    n = int(np.count_nonzero(source.weights))
    precision: Precision = "float64" if min(qs) < 1 else "float32"
    scale = 1 if rtol is None else np.clip((_USUAL_MARGIN / rtol) ** 2, _LEAST_EFFORT, 1)
    while True:
        estimate = Estimate.of(_findings(source, Effort.of(n, scale), precision, rng))
        margin, worst = max((estimate.at(q).margin, q) for q in qs)
        if margin <= (rtol or TOLERANCE):
            return estimate
        if rtol is None or scale == _MOST_EFFORT:
            warn(_shortfall(worst, margin, rtol), EstimateWarning)
            return estimate
        scale = min(scale * max((margin / rtol) ** 3, 4), _MOST_EFFORT)


def _findings(
    source: Source, effort: Effort, precision: Precision, rng: "np.random.Generator"
) -> Findings:
    design = Design.drawn(source.weights, effort, rng)
    precision = "float64" if design.stands_for.min() < _LIGHTEST else precision
    _memory.require(
        4 * ITEMSIZE[precision] * len(design.landmarks) ** 2,
        f"the sampled solver with {len(design.landmarks):,} landmarks",
        "Raise " + argument("rtol") + message(", as in {--rtol:0.1}, which takes fewer."),
    )
    grid = Grid.of(source.weights, precision, source.epsilon or 0)
    surveyed = survey(source, design)
    design = design.balanced(source.weights, surveyed.of_landmarks, surveyed.sums.controls)
    taken, floors = neighborhoods(design, surveyed.sums.nearest)
    found, left_out = variances(source, design, grid, taken, floors, precision)
    return Findings(source.weights, design, surveyed, grid, found, left_out)


def _shortfall(q: float, margin: float, rtol: float | None) -> str:
    reached = f"the sampled estimate at q={q:g} is only good to {margin:.1%}"
    if rtol is None:
        return reached + message(". To spend more time on it, add {--rtol:0.05}.")
    return reached + message(
        " at best, and {rtol} asks for {asked:.2g}%. Raise {rtol}, or use {--method:lanczos}, "
        "which takes time as the square of the rows.",
        rtol=argument("rtol"),
        asked=100 * rtol,
    )
