"""The page of an ensemble."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diversa import ensemble, plot
from diversa._core._arrays import Array
from diversa._core._display import TextTable, count, figure, rounded, shortened, tables_of
from diversa._core._errors import InputError
from diversa.ensemble import (
    Certificate,
    Combiner,
    CrossValidation,
    Decomposition,
    Predictions,
    SizeCurve,
    losses,
)
from diversa.ensemble._certificate import statement
from diversa.ensemble._combiner import cheapest_sentence, error_correlations
from diversa.ensemble._decomposition import correlations, member_names, overall_losses
from diversa.ensemble._sizes import finding_and_advice
from diversa.ensemble._validation import BASELINE, in_words
from diversa.ensemble.files._arguments import Arguments, labeled_rows, unpacked
from diversa.ensemble.inputs._task import Probabilities, Task
from diversa.ensemble.inputs._votes import Votes
from diversa.ensemble.weights._combination import (
    Combination,
    reliability_of_ensemble,
    reliability_of_members,
)
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import MOST_BARS
from diversa.plot._ensembles import error_map, reliability

_TITLE = "ensemble"

_DISPUTED = 10
_PAIRS = 4
# Calibration takes at most this many samples, and this many numbers.
_MOST_SAMPLES = 100_000
_MOST_CELLS = 2**25


def decomposition_page(
    parts: Decomposition,
    name: str = _TITLE,
    *,
    data: Predictions | None = None,
    floor: float | None = None,
    weights: Sequence[float] | None = None,
    validation: CrossValidation | None = None,
    certificate: Certificate | None = None,
    combiner: Combiner | None = None,
    notes: Sequence[str] = (),
) -> Page:
    """The certificate is for ``weights``. With a validation, they were fitted after ``parts``.

    With a combiner, the page is that one's, and goes on to the ensemble at equal weights.
    """
    members = [str(member) for member in member_names(parts)]
    best = overall_losses(parts)[parts.best_member]
    finding = (
        f"The ensemble's loss is {rounded(parts.ensemble_loss)}, against "
        f"{rounded(parts.member_loss)} for its mean member and {rounded(best)} for its best."
    )
    facts = (
        f"This is the {losses.named(parts.loss).title} of {count(len(members), 'member')}, on "
        f"{count(len(parts.sample_diversity), 'sample')}. The members' errors are as varied as "
        f"those of {rounded(parts.effective_members)} unlike ones."
    )
    height = 1.2 + 0.21 * min(len(members), MOST_BARS + 1)
    plots = drawn(lambda ax: plot.members(parts, members, ax=ax), "Loss by member", height=height)
    whole, *member_tables = tables_of(parts, weights)
    gain = (
        "An ensemble gains on its mean member because the members make different mistakes. Their "
        "diversity measures that."
    )
    if math.isinf(parts.member_loss):
        loss = rounded(parts.ensemble_loss)
        finding = f"The ensemble's loss is {loss}, and its mean member's is infinite."
        gain += (
            " A probability of 0 for the true class makes a loss infinite. A floor prevents that."
        )
    if validation is not None or combiner is not None:
        gain += " These figures are for equal weights."
    sections = [
        Section("Where the gain comes from", gain, tables=[whole]),
        Section(
            "Members",
            "A member whose removal lowers the loss is a candidate for pruning.",
            plots,
            member_tables,
        ),
    ]
    if combiner is not None:
        lead = combiner_page(combiner)
        finding, facts = lead.finding, lead.facts
        sections = [*lead.sections, sections[0]._replace(title="The loss at equal weights")]
    if validation is not None:
        finding = validation.verdict
        sections.insert(0, Section("Did it help?", tables=tables_of(validation)))
    if data is not None:
        sample, remark = _combination_of_a_sample(unpacked(data), parts.loss)
        if combiner is None and len(members) > 1:
            sections.append(_together_section(correlations(sample), members))
        sections += _sample_sections(data, parts, floor, sample, remark)
    if certificate is not None:
        text = "" if weights is None else "For the weights above."
        sections.append(Section("Certificate", text, tables=tables_of(certificate)))
    return Page(name, finding, facts, sections, notes)


def combiner_page(combiner: Combiner) -> Page:
    scores, choice = combiner.validation.scores, combiner.choice
    rivals = [c for c in ("best_member", BASELINE) if c != choice]
    finding = (
        f"The held-out {combiner.metric} is {figure(scores[choice])} with {in_words(choice)}, "
        f"against {' and '.join(f'{figure(scores[c])} with {in_words(c)}' for c in rivals)}."
    )
    facts = (
        f"These are the {losses.named(combiner.loss).combines} of "
        f"{count(len(combiner.members), 'member')}. Every choice is judged on samples that it was "
        "not fitted on, and a simple one is kept unless another gains on it."
    )
    members, *tables = tables_of(combiner)
    panels = [tables.pop()] if combiner.panels else []
    sections = [Section("What was chosen", combiner.verdict, tables=tables)]
    if panels:
        plots = drawn(lambda ax: plot.costs(combiner, ax=ax), f"{combiner.metric} by cost")
        text = cheapest_sentence(combiner)
        sections.append(Section("What it costs", text, plots, [*panels, members]))
    if (alike := error_correlations(combiner)) is not None and len(combiner.members) > 1:
        sections.append(_together_section(alike, combiner.members))
    if not panels:
        sections.append(Section("Members", tables=[members]))
    if (certificate := combiner.certificate) is not None:
        sections.append(Section("Certificate", tables=tables_of(certificate)))
    return Page(_TITLE, finding, facts, sections)


def _together_section(matrix: Array, names: list[str]) -> Section:
    first, second = np.triu_indices(len(names), 1)
    pairs = matrix[first, second]
    order = np.argsort(-pairs, kind="stable")
    shown = order if len(order) <= 2 * _PAIRS else [*order[:_PAIRS], *order[-_PAIRS:]]
    rows = [[f"{names[first[i]]} and {names[second[i]]}", f"{pairs[i]:.2f}"] for i in shown]
    text = (
        f"Two members' errors have a mean correlation of {pairs.mean():.2f}. Members that err "
        "together add little to each other."
    )
    if len(names) > MOST_BARS:
        text += f" The map has the first {MOST_BARS} members."
    some = matrix[:MOST_BARS, :MOST_BARS]
    plots = drawn(
        lambda ax: error_map(some, names[:MOST_BARS], ax=ax), "Correlation of errors", height=4.2
    )
    table = TextTable("The most and the least alike", ["pair", "correlation"], rows)
    return Section("Which members err together", text, plots, [table])


def predictions_page(data: Predictions) -> Page:
    if data.y is None:
        raise InputError("a report on predictions needs their labels. Read them with labels=.")
    loss, reason = data.infer_loss()
    parts = ensemble.decompose(data, loss=loss)
    notes = [*data.notes, f"the loss is taken to be {loss}, since {reason}"]
    return decomposition_page(parts, data=data, notes=notes)


def size_curve_page(curve: SizeCurve) -> Page:
    return Page(_TITLE, *finding_and_advice(curve), [_curve_section(curve)])


def certificate_page(certificate: Certificate) -> Page:
    finding = statement(certificate)
    facts = f"A certificate for the {losses.named(certificate.loss).title}."
    return Page(_TITLE, finding, facts, [Section("Certificate", tables=tables_of(certificate))])


def cross_validation_page(validation: CrossValidation) -> Page:
    finding = validation.verdict
    facts = f"Ways to choose weights, for the {losses.named(validation.loss).title}."
    return Page(_TITLE, finding, facts, [Section("Weights", tables=tables_of(validation))])


def _sample_sections(
    data: Predictions, parts: Decomposition, floor: float | None, sample: Combination, remark: str
) -> list[Section]:
    """All are for equal weights. ``floor`` is that of the decomposition, if it has one."""
    result = [_calibration_section(sample, data.members, remark)]
    if len(data.members) > 1:
        result.insert(0, _size_section(data, parts, floor))
        result.append(_disputed_section(data, parts.loss))
    return result


def _curve_section(curve: ensemble.SizeCurve, remark: str = "") -> Section:
    text = (
        "The estimates are for further members that are made as these were, such as more trees or "
        "more seeds. They do not hold for members of another kind."
    )
    plots = drawn(lambda ax: plot.size_curve(curve, ax=ax), "Loss by number of members")
    return Section("How many members?", f"{remark} {text}".strip(), plots, tables_of(curve))


def _size_section(data: Predictions, parts: Decomposition, floor: float | None) -> Section:
    if data.sample_weight is not None:
        return Section("How many members?", "That is not estimated with sample weights.")
    if floor is None and np.isinf(parts.member_losses).any():
        floor = 0.01 / max(data.by_member[data.members[0]][:1].size, 10)
    curve = ensemble.size_curve(data, loss=parts.loss, floor=floor)
    smoothed = f" The probabilities are smoothed to a floor of {floor:.2g}." if floor else ""
    return _curve_section(curve, f"{curve}{smoothed}")


def _calibration_section(combination: Combination, names: list[str], remark: str) -> Section:
    whole = reliability_of_ensemble(combination, np.full(len(combination), 1 / len(combination)))
    members = reliability_of_members(combination)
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
    }[combination.kind]
    text += f" At equal weights, the mean gap, or calibration error, is {rounded(whole.error)}."
    if members:
        text += f" The mean member's is {rounded(float(np.mean([m.error for m in members])))}."
    plots = drawn(lambda ax: reliability(whole, members, axes, ax=ax), "Calibration")
    rows = [["the ensemble", figure(whole.error)]]
    rows += [[name, figure(m.error)] for name, m in zip(names, members, strict=False)]
    tables = [TextTable("Calibration error", ["of", "error"], rows)] if members else []
    return Section("Calibration", text + remark, plots, tables)


def _combination_of_a_sample(given: Arguments, loss: str) -> tuple[Combination, str]:
    n, members = len(given.y), list(given.predictions.values())
    width = len(members) if loss == "zero_one" else members[0][:1].size
    size = min(_MOST_SAMPLES, max(_MOST_CELLS // (width * len(members)), 1000))
    given = given.of_rows(np.random.default_rng(0).permutation(n) < size)
    rule, task = given.checked(loss)
    combination = replace(rule.combination(task), counts=task.counts(given.sample_weight))
    return combination, "" if n <= size else f" These are estimates from {size:,} random samples."


def _disputed_section(data: Predictions, loss: str) -> Section:
    places = np.flatnonzero(labeled_rows(data, data.y))
    rule, task = unpacked(data).checked(loss)
    weights = task.members.weights(None)
    by_sample = np.concatenate([rule.disagreement(task.block(at), weights) for at in task.parts()])
    rows = []
    for i in np.argsort(-by_sample, kind="stable")[:_DISPUTED]:
        if by_sample[i] > 1e-12:
            name = f"row {places[i]}" if data.ids is None else _text(data.ids[places[i]])
            truth = _text(data.y[places[i]])
            rows.append([name, truth, figure(by_sample[i]), _spread(task, rule, i)])
    text = (
        "These samples are often hard, unusual or wrongly labelled, so look at them first."
        if rows
        else "The members agree on every sample."
    )
    if rows and rule.combines != "values":
        text += " Each label is followed by the number of members that give it."
    table = TextTable("", ["sample", "truth", "disagreement", "the members say"], rows)
    return Section("Where the members disagree most", text, tables=[table] if rows else [])


def _spread(task: Task, rule: losses.Loss, sample: int) -> str:
    row = slice(sample, sample + 1)
    if rule.combines == "values":
        values = task.block(row).outputs
        return f"{_text(values.min(axis=0))} to {_text(values.max(axis=0))}"
    assert isinstance(task, Votes | Probabilities)
    votes, voting = task.labels(row), task.block(row).voting
    labels, counts = np.unique_counts(votes if voting is None else votes[voting])
    order = np.argsort(-counts, kind="stable")
    shown = [f"{shortened(_text(labels[i]), 20)} ({counts[i]})" for i in order[:4]]
    return ", ".join(shown) + (", …" if len(order) > 4 else "")


def _text(value: Array) -> str:
    cells = np.ravel(value).tolist()
    return shortened(
        ", ".join(
            f"{x:.{10 if x.is_integer() else 4}g}" if isinstance(x, float) else str(x)
            for x in cells
        ),
        60,
    )
