"""The bound and its two corollaries, checked on every run: each epoch, and the final test."""

from collections.abc import Iterator
from typing import Any

from matplotlib import pyplot

from diversa import plot
from experiments.p2b import cifar, perfect_fit, wine
from experiments.runs import Lab, Result, publish, save, table

ROUND_OFF = 1e-9


def decompositions(result: Result) -> Iterator[tuple[str, dict[str, Any]]]:
    own = "squared" if "squared" in result["test"] else "cross-entropy"
    for form, parts in result["test"].items():
        yield form.removeprefix("tight "), parts
    for record in result["history"]:
        for parts in (record["train"], record["validation"]):
            yield own, parts
            if "vote" in parts:
                yield "vote", parts["vote"]


def main(lab: Lab) -> None:
    results = lab.results(run for part in (wine, cifar, perfect_fit) for run in part.runs(lab.size))
    checked: dict[str, list[dict[str, Any]]] = {}
    tested: dict[str, list[dict[str, Any]]] = {}
    for result in results.values():
        for loss, parts in decompositions(result):
            checked.setdefault(loss, []).append(parts)
        for form, parts in result["test"].items():
            tested.setdefault(form, []).append(parts)
    lines = []
    for loss, cases in checked.items():
        bound = sum(p["ensemble_loss"] <= p["bound"] + ROUND_OFF for p in cases)
        gap = sum(p["diversity"] <= p["gap"] + ROUND_OFF for p in cases)
        promised = [p["bound"] < min(p["member_losses"]) for p in cases]
        beats = [p["ensemble_loss"] < min(p["member_losses"]) for p in cases]
        kept = sum(a and b for a, b in zip(promised, beats, strict=True))
        lines.append(
            [loss, *(f"{n:,}" for n in (len(cases), bound, gap, sum(promised), kept, sum(beats)))]
        )
    headings = ["Loss", "Cases", "Bound holds", "Gap holds", "Condition met", "and beats the best"]
    publish(lab, "theorems", [table("The theorems", [*headings, "Beats it at all"], lines)])
    save(_picture(tested), lab.out / "theorems.png")


def _picture(tested: dict[str, list[dict[str, Any]]]) -> Any:
    figure, (bound, gap, best) = pyplot.subplots(1, 3, figsize=(13.6, 3.9), layout="constrained")
    plot.gap(tested, ax=gap)
    for cases in tested.values():
        bound.plot(
            [p["bound"] for p in cases], [p["ensemble_loss"] for p in cases], "o", ms=4, alpha=0.7
        )
        margins = (
            [min(p["member_losses"]) - p[key] for p in cases] for key in ("bound", "ensemble_loss")
        )
        best.plot(*margins, "o", ms=4, alpha=0.7)
    bound.set(xscale="log", yscale="log")
    bound.axline((1, 1), (2, 2), color="0.4", linestyle=":")
    bound.set(title="The bound: none lies above the line", xlabel="bound", ylabel="ensemble loss")
    gap.set_title("The gap: none lies below the line")
    best.set_xscale("symlog", linthresh=0.1)
    best.set_yscale("symlog", linthresh=0.1)
    best.axhline(0, color="0.4", linestyle=":")
    best.axvline(0, color="0.4", linestyle=":")
    best.set(
        title="Beats the best: none lies at the lower right", xlabel="best member's loss - bound"
    )
    best.set_ylabel("best member's loss - ensemble loss")
    for ax in (bound, best):
        ax.spines[["top", "right"]].set_visible(False)
    return figure
