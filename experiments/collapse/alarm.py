"""The monitor's rule and its rivals, played back over each run's records."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diversa.torch.monitoring._collapse import judge
from experiments.collapse.suite import DESIGN, HELD_OUT, Trial, trials
from experiments.collapse.truth import onset
from experiments.runs import Lab, Result, publish, table

#: The first check at which it goes off in a run, if any.
Alarm = Callable[[Result], int | None]
MOST_FALSE = 0.1


class Rates(NamedTuple):
    collapsed: int
    in_time: int
    at_all: int
    healthy: int
    false: int

    def cells(self) -> list[str]:
        return [
            _share(self.in_time, self.collapsed),
            _share(self.at_all, self.collapsed),
            _share(self.false, self.healthy),
        ]


def verdicts(result: Result, *, loader: bool = False) -> list[str]:
    earlier: list[dict[str, Any]] = []
    said = []
    for record in result["records"]:
        ((name, entry),) = record["layers"].items()
        kept = {key: value for key, value in entry.items() if loader or key != "exact"}
        replayed = record | {"layers": {name: kept}}
        kept |= judge(name, replayed, earlier)
        earlier.append(replayed)
        said.append(kept["verdict"])
    return said


def monitor(result: Result, *, loader: bool = False) -> int | None:
    said = verdicts(result, loader=loader)
    return said.index("collapsed") + 1 if "collapsed" in said else None


def under_peak(statistic: str, share: float, result: Result) -> int | None:
    """It falls under this share of its peak, the untrained model's value included."""
    values = np.array([check[statistic] for check in result["checks"]])
    low = np.flatnonzero(values < share * np.maximum.accumulate(values))
    return int(low[0]) if len(low) else None


def under_level(statistic: str, level: float, result: Result) -> int | None:
    checks = enumerate(result["checks"][1:], 1)
    return next((i for i, check in checks if check[statistic] < level), None)


def rates(alarm: Alarm, results: dict[Trial, Result]) -> Rates:
    delays, false_alarms = [], []
    for trial, result in results.items():
        start, first = onset(trial, results), alarm(result)
        if start is None:
            false_alarms.append(first is not None)
        else:
            delays.append(np.inf if first is None else (first - start) / trial.checks)
    in_time, at_all = (sum(delay <= most for delay in delays) for most in (0.1, 1))
    return Rates(len(delays), in_time, at_all, len(false_alarms), sum(false_alarms))


def tuned(statistic: str, design: dict[Trial, Result]) -> tuple[str, Alarm]:
    """The threshold that catches the most in time, among those with few enough false alarms."""
    shares, levels = np.geomspace(0.01, 0.95, 60), np.geomspace(1e-4, 100, 180)
    options = {f"under {x:.2g} of its peak": partial(under_peak, statistic, x) for x in shares}
    options |= {f"under {x:.2g}": partial(under_level, statistic, x) for x in levels}

    def merit(name: str) -> tuple[Any, ...]:
        counts = rates(options[name], design)
        is_quiet = counts.false <= MOST_FALSE * counts.healthy
        return is_quiet, counts.in_time, counts.at_all, -counts.false

    best = max(options, key=merit)
    return f"{statistic} {best}", options[best]


def main(lab: Lab) -> None:
    design, held_out = (
        lab.results(trials(families, quick=lab.size == "quick")) for families in (DESIGN, HELD_OUT)
    )
    alarms = {"the monitor, no loader": monitor, "with a loader": partial(monitor, loader=True)}
    alarms |= dict(tuned(statistic, design) for statistic in ("RankMe", "deviation"))
    headings = ["Caught in time", "Caught at all", "False alarms"]
    tables = [
        table(
            title,
            ["Alarm", *headings],
            [[name, *rates(alarm, half).cells()] for name, alarm in alarms.items()],
        )
        for title, half in (("Held-out families", held_out), ("Design families", design))
    ]
    everything = design | held_out
    families = [
        [family.name, *rates(monitor, _of_family(family.name, everything)).cells()]
        for family in DESIGN + HELD_OUT
    ]
    runs = [_row(trial, everything) for trial in everything]
    tables += [
        table("The monitor with no loader, by family", ["Family", *headings], families),
        table("Every run", ["Run", "Fact", "Collapse starts", "Alarm", "Last verdict"], runs),
    ]
    publish(lab, "alarm", tables)


def _of_family(name: str, results: dict[Trial, Result]) -> dict[Trial, Result]:
    return {trial: result for trial, result in results.items() if trial.family == name}


def _row(trial: Trial, results: dict[Trial, Result]) -> list[str]:
    result = results[trial]
    times = (onset(trial, results), monitor(result))
    return [
        f"{trial.family}, {trial.variant}, {trial.dataset}, seed {trial.seed}",
        f"{result['checks'][0]['fact']:.2f} to {result['checks'][-1]['fact']:.2f}",
        *("" if check is None else f"{check / trial.checks:.0%}" for check in times),
        verdicts(result)[-1],
    ]


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / whole:.0%})" if whole else ""
