"""From a Krylov space to a score with an interval.

A score is a function of S = sum f(eigenvalue). The leading Ritz values that have converged are
counted as eigenvalues. The rest of S is the mean of z'f(A)z over the random probes z, which
leaves two errors, and the interval covers both:

- Quadrature. z'f(A)z is itself approximated. The derivatives of f alternate in sign, so the
  Gauss rule and the Gauss-Radau rule with a node at 0 err on opposite sides (Golub and Meurant).
  Near order 1 they close in on it slowly but steadily, and their last step tells roughly where
  they will meet.
- Sampling. The probes also estimate the traces of I, A and A^2, which are known. Regressing on
  those removes most of the noise, and what is left gives a standard error.

Neither sees eigenvalues that drown in the round-off of the largest, as they do when one weight
dwarfs the rest. The trace tells their mass, and the interval adds the most that it could give.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import EPSILON, Array, Precision
from diversa._core._errors import InputError, message
from diversa.spectral._krylov import Krylov, Stage
from diversa.spectral._operators import Operator
from diversa.spectral._scores import Score, cutoff

# Below this order, eigenvalues too close to zero for any polynomial to resolve carry the score.
LOWEST_ORDER = 0.25
# Above this order the largest eigenvalue does, and its residual joins the interval.
_EDGE_ORDER = 8
# A Ritz value has converged when its residual is under this share of it.
_CONVERGED = 0.01
# Two-sided 98%: the probes' values are skewed, and refinement stops on a lucky spread.
_QUANTILE = 0.99
# From this many steps on, the rules' meeting point is extrapolated.
_STEADY_STEPS = 4
# If the Gauss rule made the share s of the last step's progress, it makes between 0.55 s and
# s + 0.08 of the rest. The range is empirical, and leans low because that rule slows down first.
_LEAST_PACE, _MOST_GAIN = 0.55, 0.08
# Round-off in the operator, relative to the score.
_ROUND_OFF: dict[Precision, float] = {"float32": 5e-5, "float64": 1e-9}
# Mass that is missing from the trace by less than this is no sign of further eigenvalues.
_TRACE_ROUND_OFF = 1e-13


class Rule(NamedTuple):
    """z'f(A)z is about ``f(nodes) @ weights``, with a column of weights per probe."""

    nodes: Array
    weights: Array


class Errors(NamedTuple):
    """An estimate of S lies within ``quadrature + sampling`` of ``middle``."""

    middle: float
    quadrature: float
    sampling: float
    #: The two rules' values, between which it lies without any extrapolation.
    bracket: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Estimate:
    rules: tuple[Rule, Rule]
    #: The rules of the step before, where there is a trend to follow.
    earlier_rules: tuple[Rule, Rule] | None
    residuals: Array
    counted: int
    size: int
    squares: float | None
    precision: Precision
    zero: float
    #: The most mass that eigenvalues too small to be resolved may have.
    drowned: float
    #: An interval rests on extrapolation only as far as it must to come within this.
    rtol: float
    exact: ClassVar[bool] = False

    @classmethod
    def of(
        cls, krylov: Krylov, operator: Operator, zero: float, qs: tuple[float, ...], rtol: float
    ) -> "Estimate":
        """``zero`` is the level under which an eigenvalue is round-off, relative to the top."""
        is_steady = krylov.steps >= _STEADY_STEPS and not krylov.has_narrowed
        is_steady = is_steady and any(map(_is_near_one, qs))
        stages = [krylov.stage, krylov.previous] if is_steady else [krylov.stage]
        solved = _threads.for_each(
            lambda stage: _rules(stage, krylov.start, operator), stages, threaded=True
        )
        (rules, residuals), earlier = solved[0], solved[1][0] if is_steady else None
        values = rules[0].nodes
        zero *= values[0]
        counted = _count(values, residuals, krylov.start.shape[1], zero, operator.size)
        squares = None if operator.squares is None else operator.squares / operator.trace**2
        drowned = _drowned(krylov, operator, rules[1].nodes[:counted], values[0])
        size, precision = operator.size, operator.precision
        return cls(
            rules, earlier, residuals, counted, size, squares, precision, zero, drowned, rtol
        )

    @property
    def eigenvalues(self) -> Array:
        return self.rules[1].nodes[: self.counted]

    @property
    def negative_mass(self) -> float:
        nodes, weights = self.rules[0]
        return float(np.maximum(-nodes, 0) @ np.maximum(weights.mean(axis=1), 1))

    def at(self, q: float) -> Score:
        if q == 2 and self.squares is not None:
            return Score.known(1 / self.squares)
        if q == 2 or q < LOWEST_ORDER or (q < 1 and self.precision == "float32"):
            raise _not_prepared(q)
        if q > 1e6:
            value = low = high = 1 / self.rules[1].nodes[0]
        else:
            low, value, high = self._interval(q)
        if q > _EDGE_ORDER:
            low /= 1 + self.residuals[0] / self.rules[0].nodes[0]
        slack = 1 + _ROUND_OFF[self.precision] + (math.log(self.size) / q if q > 1e6 else 0)
        return Score(value, low / slack, high * slack, False)

    def _interval(self, q: float) -> tuple[float, float, float]:
        middle, quadrature, sampling, bracket = self._errors(q)
        noise = sampling + self.drowned_sum(q)
        ends = (middle - quadrature - noise, middle, middle + quadrature + noise)
        low, value, high = sorted(self._score(total, q) for total in ends)
        safe = [self._score(total, q) for total in (min(bracket) - noise, max(bracket) + noise)]
        allowed = 0.98 * self.rtol - 2 * _ROUND_OFF[self.precision]
        low = min(low, max(min(safe), value * (1 - allowed)))
        high = max(high, min(max(safe), value * (1 + allowed)))
        return low, value, high

    def lacks_probes(self, q: float) -> bool:
        """Whether more probes would help this order more than further steps."""
        if q > _EDGE_ORDER:
            return False
        errors = self._errors(q)
        return errors.sampling > 2 * errors.quadrature

    def drowned_sum(self, q: float) -> float:
        """The most that unresolved eigenvalues add to S, which is when they are all equal."""
        if not self.drowned:
            return 0.0
        # Under order 1, those below the cut-off count as zero, as in the exact solvers.
        each = max(self.drowned / self.size, self.zero if q < 1 else 0)
        return self.drowned / each * abs(float(self._integrand(np.array(each), q, zero=0)))

    def _errors(self, q: float) -> Errors:
        (gauss, gauss_error), (radau, radau_error) = (self._sum(rule, q) for rule in self.rules)
        near, far = self._meeting_range(q)
        gap = radau - gauss
        middle, reach = gauss + gap * (near + far) / 2, abs(gap) * (far - near) / 2
        return Errors(middle, reach, max(gauss_error, radau_error), (gauss, radau))

    def _meeting_range(self, q: float) -> tuple[float, float]:
        """Where S lies, as shares of the way from the Gauss rule to the Gauss-Radau rule."""
        if self.earlier_rules is None or not _is_near_one(q):
            return 0.0, 1.0
        gauss, radau, earlier_gauss, earlier_radau = (
            self._integrand(rule.nodes, q, self.zero) @ rule.weights.mean(axis=1)
            for rule in (*self.rules, *self.earlier_rules)
        )
        fall, rise = earlier_gauss - gauss, radau - earlier_radau
        if not (fall > 0 and rise > 0):  # only round-off is left to move them
            return 0.0, 1.0
        share = float(fall / (fall + rise))
        return _LEAST_PACE * share, min(share + _MOST_GAIN, 1.0)

    def _integrand(self, nodes: Array, q: float, zero: float) -> Array:
        """x (1 - (x/top)^(q-1)) / (q - 1), which is continuous at q = 1; or x (x/top)^(q-1).

        A linear term changes nothing, since the trace is known. Far above order 1 it would
        drown the power, so it is left out there.
        """
        real = nodes > (zero if q < 1 else 0)
        logs = np.log(np.where(real, nodes / self.rules[1].nodes[0], 1))
        if q >= 1.5:
            return np.where(real, nodes * np.exp((q - 1) * np.minimum(logs, 0)), 0)
        return -nodes * (logs if q == 1 else np.expm1((q - 1) * logs) / (q - 1))

    def _score(self, total: float, q: float) -> float:
        """The score for which the integrand sums to ``total``, kept within its range."""
        top = self.rules[1].nodes[0]
        if q == 1:
            log = total
        elif q >= 1.5:
            log = math.log(max(total, top)) / (1 - q)
        else:
            log = math.log1p(max((1 - q) * total, -1 + 1e-12)) / (1 - q)
        return math.exp(min(max(log - math.log(top), 0), math.log(self.size)))

    def _sum(self, rule: Rule, q: float) -> tuple[float, float]:
        """The sum of the integrand by one rule, and its margin for sampling."""
        k, f = self.counted, self._integrand(rule.nodes, q, self.zero)
        top, rest, weights = rule.nodes[:k], rule.nodes[k:], rule.weights[k:]
        epsilon, leaked = EPSILON[self.precision], self.residuals[:k] ** 2
        # Per known trace: what each probe saw of it, its true value, and the doubt in that.
        controls = [
            (-rule.weights[:k].sum(axis=0), -k, 1e-3 + float(np.sum(leaked / top**2))),
            (rest @ weights, 1 - top.sum(), 4 * epsilon + float(np.sum(leaked / top))),
        ]
        if self.squares is not None:
            doubt = 4 * epsilon * self.squares + float(leaked.sum())
            controls.append((rest**2 @ weights, self.squares - top @ top, doubt))
        seen, known, doubts = (np.array(column) for column in zip(*controls, strict=True))
        mean, margin = _regress(f[k:] @ weights, seen.T, known, doubts)
        return float(f[:k].sum()) + mean, margin


def _is_near_one(q: float) -> bool:
    return 0.9 <= q <= 1.1


def _not_prepared(q: float) -> InputError:
    remedy: str = f"Compute it again with {q:g} in qs=."
    if q < LOWEST_ORDER:
        remedy = f"Orders under {LOWEST_ORDER} cannot be estimated: " + message(
            "compute it exactly, with {--method:dense} or {--method:covariance}."
        )
    return InputError(f"this spectrum is an estimate that was not prepared for q={q:g}. " + remedy)


def _rules(stage: Stage, start: Array, operator: Operator) -> tuple[tuple[Rule, Rule], Array]:
    """The Gauss and Gauss-Radau rules, and the residuals of the Ritz values."""
    values, vectors = np.linalg.eigh(stage.projection / operator.trace)
    values, vectors = values[::-1], vectors[:, ::-1].copy()
    probes = vectors[: len(start)].T @ start
    leaks = (stage.coupling / operator.trace) @ vectors[-stage.coupling.shape[1] :]
    floor = EPSILON[operator.precision] * values[0] / 4
    rules = Rule(values, probes**2), _radau(values, probes, leaks, floor)
    return rules, np.linalg.norm(leaks, axis=0)


def _radau(values: Array, probes: Array, leaks: Array, floor: float) -> Rule:
    """The rule of the smallest semidefinite matrix that extends the projection by one block.

    That matrix is L L' with L = [sqrt(values); leaks / sqrt(values)]. Its other nodes are 0.
    """
    roots = np.sqrt(np.maximum(values, floor))
    scaled = leaks / roots
    nodes, vectors = np.linalg.eigh(np.diag(np.maximum(values, 0)) + scaled.T @ scaled)
    weights = (vectors.T @ (np.sqrt(np.maximum(values, 0))[:, None] * probes)) ** 2
    return Rule(nodes[::-1], (weights / np.maximum(nodes, floor * 1e-6)[:, None])[::-1])


def _count(values: Array, residuals: Array, width: int, zero: float, size: int) -> int:
    """How many leading Ritz values are eigenvalues, with none missing between them."""
    converged = (residuals <= _CONVERGED * values) & (values > zero)
    count = len(values) if converged.all() else int(np.argmin(converged))
    if len(values) >= size:
        return count
    # A block finds an eigenvalue at most as often as it is wide. So a tight cluster of nearly
    # that many may be larger than it looks, and is left to the probes, which see all its mass.
    crowd = 3 * width // 4
    crowded = values[crowd:] >= 0.95 * values[: max(len(values) - crowd, 0)]
    return min(count, int(np.argmax(crowded))) if crowded.any() else count


def _drowned(krylov: Krylov, operator: Operator, counted: Array, top: float) -> float:
    """The most mass that may lie in eigenvalues at the level of round-off."""
    rest = 1 - float(counted.sum())
    if rest <= _TRACE_ROUND_OFF:
        return 0.0
    near_cutoff = operator.size * cutoff("float64", operator.size, top)
    if rest < 100 * near_cutoff:
        return min(rest, near_cutoff)
    if krylov.has_narrowed:
        return min(rest, operator.size * 4 * EPSILON[operator.precision] * top)
    return 0.0


def _regress(y: Array, seen: Array, known: Array, doubts: Array) -> tuple[float, float]:
    """The mean of y, corrected by controls whose true means are known up to ``doubts``.

    A doubt acts as a ridge penalty, so a control that barely varies is not extrapolated.
    """
    from scipy.special import stdtrit

    count, freedom = len(y), len(y) - 1 - len(known)
    spread = math.sqrt(count * freedom)
    design = np.vstack([(seen - seen.mean(axis=0)) / spread, np.diag(doubts)])
    target = np.append((y - y.mean()) / spread, np.zeros(len(known)))
    scales = np.linalg.norm(design, axis=0)
    inverse = np.linalg.pinv(design / scales, rcond=1e-10)
    slopes = inverse @ target
    shift = (known - seen.mean(axis=0)) / scales
    variance = np.sum((target - (design / scales) @ slopes) ** 2)
    leverage = np.sum((shift @ inverse) ** 2) / freedom  # the slopes are estimates too
    margin = stdtrit(freedom, _QUANTILE) * math.sqrt(variance * (1 + leverage))
    return float(y.mean() + shift @ slopes), float(margin)
