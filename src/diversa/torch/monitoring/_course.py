"""What a run's records say about one layer: its task, its scores, its probe and the loss."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from diversa.storage._history import Record, value_at

Entry: TypeAlias = dict[str, Any]

_ROWS = {"exact": "the measured rows", "recent": "the latest training rows"}
# A task is narrow if it needs no more directions than this.
_FEW = 4
# A probe holds if it keeps this share of its best lead over chance. With no earlier probe to
# compare with, it must be this share of the way from chance to a perfect score.
_HELD = 0.9
_GOOD = 0.5
# A probe that never got further than this from chance has nothing to hold.
_INFORMED = 0.1
# The loss is back when this many records in a row have this share of its level at the start, and
# this multiple of its least. One batch's loss is noisy, so one record is not enough.
_IN_A_ROW = 2
_OF_START = 0.9
_OF_LEAST = 2


class Trajectory(NamedTuple):
    """A layer's scores on one source of rows, from the baseline to now."""

    source: str
    past: list[Entry]
    now: Entry

    @property
    def rows(self) -> str:
        return _ROWS[self.source]

    def curve(self, score: str) -> str:
        return f"{self.source}.{score}"

    def peak(self, score: str) -> float:
        return max(_value(scores, score) for scores in [*self.past, self.now])

    def fall(self, score: str) -> float:
        return _ratio(self.peak(score), _value(self.now, score))

    def lapse(self, score: str) -> float:
        """The fall from the usual level, which a change that came early and stayed is not."""
        usual = statistics.median(_value(scores, score) for scores in self.past)
        return _ratio(usual, _value(self.now, score))

    def growth(self, score: str) -> float:
        return _ratio(self.now[score], self.past[0][score])


def _value(scores: Entry, score: str) -> float:
    if score == "relative spread":
        return _ratio(scores["spread"], math.hypot(scores["spread"], scores["offset"]))
    if score == "varying":
        return float(1 - scores["constant"])
    return float(scores[score])


def _ratio(a: float, b: float) -> float:
    return a / b if b else math.inf if a else 1.0


class Course:
    """A layer in a record, and in the records before it."""

    def __init__(self, name: str, record: Record, earlier: Sequence[Record]) -> None:
        self.now: Entry = record["layers"][name]
        self._earlier = [entry for r in earlier if (entry := value_at(r, ("layers", name)))]
        self._entries = [*self._earlier, self.now]
        self._metrics = [r.get("metrics", {}) for r in [*earlier, record]]
        self.trajectories = list(self._trajectories())
        #: The most directions that the task can use.
        self.needs = self._needs()

    @property
    def latest(self) -> dict[str, Entry]:
        """The scores by source. Early rows can hide a collapse in ``running``, so it is last."""
        sources = [source for source in _ROWS if source in self.now] or ["running"]
        return {source: self.now[source] for source in sources}

    @property
    def was(self) -> str | None:
        """The kind of collapse in the record before."""
        return self._earlier[-1].get("collapse") if self._earlier else None

    @property
    def has_baseline(self) -> bool:
        return bool(self.trajectories) and any("baseline" in entry for entry in self._entries)

    @property
    def floor(self) -> float:
        """The fewest effective directions of a healthy layer.

        k classes span k - 1 directions, which a network uses unevenly.
        """
        return math.sqrt(max(self.needs - 1, 0))

    @property
    def is_narrow(self) -> bool:
        return self.needs <= _FEW

    @property
    def scale(self) -> float:
        """The size of the task's numbers, up to 1. A regression on small targets needs small rows.

        A network that gives every input the same answer has a squared error of their variance.
        """
        loss = self.losses[-1] if self.losses and self.is_narrow else 1
        return math.sqrt(loss) if 0 < loss < 1 else 1.0

    @property
    def has_head(self) -> bool:
        """Whether the task is known to need fewer directions than the layer has."""
        return bool(self.needs < self.now["width"])

    @property
    def has_divergence_term(self) -> bool:
        return any(
            re.search(r"(?<![a-z])kld?(?![a-z])", name.lower()) for name in self._metrics[-1]
        )

    @cached_property
    def losses(self) -> list[float]:
        """The training loss in each record that has it: the first metric whose name says so."""
        names = dict.fromkeys(name for metrics in self._metrics for name in metrics)
        training = [name for name in names if re.match("(?!.*(val|test)).*loss", name.lower())]
        name = "loss" if "loss" in training else next(iter(training), "")
        values = (metrics.get(name) for metrics in self._metrics)
        return [value for value in values if isinstance(value, int | float)]

    def relapse(self) -> tuple[float, float] | None:
        """The least and the latest loss, if it is back where it started.

        A falling loss says nothing, since a collapse can lower it.
        """
        losses = self.losses
        before, latest = losses[:-_IN_A_ROW], losses[-_IN_A_ROW:]
        if not before or (least := min(before)) < 0:
            return None
        start = max(before[: before.index(least) + 1])
        is_back = min(latest) > max(_OF_START * start, _OF_LEAST * least)
        return (least, latest[-1]) if is_back else None

    def probe_that_holds(self) -> tuple[str, float] | None:
        """The name and value of the probe's held-out score, if the layer knows what it knew."""
        key = "test_r2" if "test_r2" in self.now.get("probe", ()) else "test_accuracy"
        chance = value_at(self.now, ("task", "chance"))
        score = value_at(self.now, ("probe", key))
        if score is None or chance is None:
            return None
        sound = [value_at(e, ("probe", key)) for e in self._earlier if not e.get("collapse")]
        leads = [each - chance for each in sound if each is not None]
        room = 1 - chance
        least = max(_HELD * max(leads), _INFORMED * room) if leads else _GOOD * room
        return (key, score) if score - chance >= least > 0 else None

    def _needs(self) -> float:
        # The first, since a gradient narrows too when its layer collapses.
        ranks = [
            value_at(entry, ("task", "gradient_rank")) for entry in self._entries if "task" in entry
        ]
        measured = [entry["exact"] for entry in self._entries if "exact" in entry]
        bounds = (
            self.now.get("width"),
            value_at(self.now, ("task", "outputs")),
            ranks[0] if ranks else None,
            measured[-1].get("classes") if measured else None,
        )
        return float(min(filter(None, bounds), default=1))

    def _trajectories(self) -> Iterator[Trajectory]:
        for source in _ROWS:
            now = self.now.get(source, {})
            if now.get("standardized") is None:
                continue
            baselines = [value_at(entry, ("baseline", source)) for entry in self._entries]
            # A score is capped by the rows, so a much larger measurement is no fair peak.
            past = [
                scores
                for scores in filter(None, [*baselines, *(e.get(source) for e in self._earlier)])
                if scores.get("standardized") and scores["n_samples"] <= 2 * now["n_samples"]
            ]
            if past:
                yield Trajectory(source, past, now)
