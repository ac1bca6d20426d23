"""The sections of an ensemble's page that need the predictions themselves."""

from dataclasses import replace
from typing import Any

import numpy as np

from diversa import ensemble, plot
from diversa._core._arrays import Array
from diversa._core._display import TextTable, figure, rounded, shortened
from diversa.ensemble import Decomposition, Predictions, _calibration, losses
from diversa.ensemble._blend import Blend
from diversa.ensemble._panel import Labels, Panel, Probabilities
from diversa.pages._page import Section, drawn
from diversa.plot._ensembles import reliability

_DISPUTED = 10
# Calibration takes at most this many samples, and this many numbers.
_MOST_SAMPLES = 100_000
_MOST_CELLS = 2**25


def sections(data: Predictions, parts: Decomposition, floor: float | None) -> list[Section]:
    """All are for equal weights. ``floor`` is that of the decomposition, if it has one."""
    rule = losses.named(parts.loss).with_vote_rules("smallest", data._abstain)
    given = {"predictions": data.by_member, "loss": parts.loss, "classes": data.classes}
    result = [_calibration_section(data, rule)]
    if len(data.members) > 1:
        result.insert(0, _size_section(data, parts, given, floor))
        result.append(_disputed_section(data, rule))
    return result


def size_section(curve: ensemble.SizeCurve, remark: str = "") -> Section:
    text = (
        "The estimates are for further members that are made as these were, such as more trees or "
        "more seeds. They do not hold for members of another kind."
    )
    plots = drawn(lambda ax: plot.size_curve(curve, ax=ax), "Loss by number of members")
    return Section("How many members?", f"{remark} {text}".strip(), plots, curve._tables())


def _size_section(
    data: Predictions, parts: Decomposition, given: dict[str, Any], floor: float | None
) -> Section:
    if parts.abstention_share is not None or data.sample_weight is not None:
        return Section("How many members?", "That is not estimated with abstentions or weights.")
    if floor is None and np.isinf(parts.member_losses).any():
        floor = 0.01 / max(data.by_member[data.members[0]][:1].size, 10)
    curve = ensemble.size_curve(**given, y=data.y, floor=floor)
    smoothed = f" The probabilities are smoothed to a floor of {floor:.2g}." if floor else ""
    return size_section(curve, f"{curve}{smoothed}")


def _calibration_section(data: Predictions, rule: losses.Loss) -> Section:
    blend, remark = _blend_of_a_sample(data, rule)
    whole = _calibration.of_ensemble(blend, np.full(len(blend), 1 / len(blend)))
    members = _calibration.of_members(blend)
    text, axes = {
        "values": (
            "Samples are binned by their predicted value, against their mean target.",
            ("predicted value", "mean target"),
        ),
        "probabilities": (
            "Samples are binned by the probability of the likeliest class, against how often "
            "that class is right. A line under the diagonal is too sure.",
            ("confidence", "accuracy"),
        ),
        "votes": (
            "Samples are binned by the winner's share of the vote, against how often it is "
            "right. A single member's vote states no confidence.",
            ("share of the vote", "accuracy"),
        ),
    }[blend.kind]
    text += f" At equal weights, the mean gap, or calibration error, is {rounded(whole.error)}."
    if members:
        text += f" The mean member's is {rounded(float(np.mean([m.error for m in members])))}."
    plots = drawn(lambda ax: reliability(whole, members, axes, ax=ax), "Calibration")
    rows = [["the ensemble", figure(whole.error)]]
    rows += [[name, figure(m.error)] for name, m in zip(data.members, members, strict=False)]
    tables = [TextTable("Calibration error", ["of", "error"], rows)] if members else []
    return Section("Calibration", text + remark, plots, tables)


def _blend_of_a_sample(data: Predictions, rule: losses.Loss) -> tuple[Blend, str]:
    n, first = len(data.y), data.by_member[data.members[0]]
    width = first[:1].size if rule.combines != "votes" else len(np.unique(data.y))
    size = min(_MOST_SAMPLES, max(_MOST_CELLS // (width * len(data.members)), 1000))
    rows = np.arange(n) if n <= size else np.random.default_rng(0).choice(n, size, replace=False)
    members = {name: values[rows] for name, values in data.by_member.items()}
    blend = rule.blend(rule.checked(members, data.y[rows], data.classes))
    if data.sample_weight is not None:
        blend = replace(blend, counts=data.sample_weight[rows].astype(float))
    return blend, "" if n <= size else f" These are estimates from {size:,} random samples."


def _disputed_section(data: Predictions, rule: losses.Loss) -> Section:
    panel = rule.checked(data.by_member, data.y, data.classes)
    equal = panel.weights(None)
    by_sample = np.concatenate([rule.disagreement(panel.block(p), equal) for p in panel.parts()])
    rows = []
    for i in np.argsort(-by_sample, kind="stable")[:_DISPUTED]:
        if by_sample[i] > 1e-12:
            name = f"row {i}" if data.ids is None else _text(data.ids[i])
            rows.append([name, _text(data.y[i]), figure(by_sample[i]), _spread(panel, rule, i)])
    text = (
        "These samples are often hard, unusual or wrongly labelled, so look at them first."
        if rows
        else "The members agree on every sample."
    )
    if rows and rule.combines != "values":
        text += " Each label is followed by the number of members that give it."
    table = TextTable("", ["sample", "truth", "disagreement", "the members say"], rows)
    return Section("Where the members disagree most", text, tables=[table] if rows else [])


def _spread(panel: Panel, rule: losses.Loss, sample: int) -> str:
    row = slice(sample, sample + 1)
    if rule.combines == "values":
        values = panel.block(row).outputs
        return f"{_text(values.min(axis=0))} to {_text(values.max(axis=0))}"
    assert isinstance(panel, Labels | Probabilities)
    votes, voting = panel.labels(row), panel.block(row).voting
    labels, counts = np.unique_counts(votes if voting is None else votes[voting])
    order = np.argsort(-counts, kind="stable")
    shown = [f"{shortened(_text(labels[i]), 20)} ({counts[i]})" for i in order[:4]]
    return ", ".join(shown) + (", …" if len(order) > 4 else "")


def _text(value: Array) -> str:
    cells = np.ravel(value).tolist()
    return shortened(", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in cells), 60)
