"""The bound and its two corollaries, checked on every run: each epoch, and the final test."""

from collections.abc import Iterator
from typing import Any

from experiments.p2b import cifar, perfect_fit, wine
from experiments.runs import Lab, Result, publish, table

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
    for result in results.values():
        for loss, parts in decompositions(result):
            checked.setdefault(loss, []).append(parts)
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
