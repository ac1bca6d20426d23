"""What ``diversa ensemble`` prints."""

import math
from typing import Any

from diversa.cli._output import figure, print_table, say
from diversa.ensemble import Certificate

_LOSSES = {
    "zero_one": "zero-one loss of the vote",
    "cross_entropy": "cross-entropy of the mean probabilities",
    "squared": "squared loss of the mean",
}


def print_report(
    result: dict[str, Any], certificate: Certificate | None, folds: int, kept: int | None
) -> None:
    count = len(result["members"])
    say(
        f"{count:,} member{'s' * (count > 1)} of equal weight, {result['n_samples']:,} samples, "
        f"{_LOSSES[result['loss']]}"
    )
    say()
    _decomposition(result)
    say()
    _members(result)
    if "weights" in result:
        ways = {"pruned": f"pruned to {kept}"}
        rows = [
            [ways.get(name, name.replace("_", " ")), figure(float(loss))]
            for name, loss in result["cross_validation"].items()
        ]
        say()
        print_table([f"{folds}-fold cross-validation", "loss"], rows)
    if certificate is not None:
        say()
        if "weights" in result:
            say("For the weights above:")
        for line in str(certificate).splitlines():
            say(line)


def _decomposition(result: dict[str, Any]) -> None:
    factor = (
        "4 x (member loss - diversity)"
        if result["loss"] == "zero_one"
        else "member loss - diversity"
    )
    best = result["best_member"]
    rows = [
        ("ensemble loss", result["ensemble_loss"], ""),
        ("member loss", result["member_loss"], "the members' mean"),
        ("gain", result["gain"], "member loss - ensemble loss"),
        ("diversity", result["diversity"], "the variance between members"),
        ("bound", result["bound"], factor),
        ("best member", result["member_losses"][best], result["members"][best]),
        ("effective members", result["effective_members"], "by how alike their errors are"),
        ("accuracy", result["averaged_accuracy"], "of the averaged probabilities"),
    ]
    shown = (
        [name, figure(float(value)), words] for name, value, words in rows if value is not None
    )
    print_table(["ensemble", "value", ""], shown)


def _members(result: dict[str, Any]) -> None:
    whole = float(result["ensemble_loss"])
    rows = []
    for i, name in enumerate(result["members"]):
        change = float(result["loss_without"][i]) - whole
        defined = len(result["members"]) > 1 and not math.isnan(change)
        change = change if abs(change) > 1e-12 * whole else 0.0
        effect = "+" * (change > 0) + figure(change) if defined else "-"
        weight = [f"{result['weights'][i]:.4f}"] if "weights" in result else []
        rows.append([name, figure(float(result["member_losses"][i])), effect, *weight])
    print_table(["member", "loss", "change if removed", "weight"][: len(rows[0])], rows)
