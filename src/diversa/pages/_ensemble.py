"""The page of an ensemble."""

import math
from collections.abc import Sequence

from diversa import ensemble, plot
from diversa._core._display import count, rounded
from diversa._core._errors import InputError
from diversa.ensemble import (
    Certificate,
    CrossValidation,
    Decomposition,
    Predictions,
    SizeCurve,
    losses,
)
from diversa.pages import _predictions
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import MOST_BARS

_TITLE = "ensemble"


def decomposition_page(
    parts: Decomposition,
    name: str = _TITLE,
    *,
    data: Predictions | None = None,
    floor: float | None = None,
    weights: Sequence[float] | None = None,
    validation: CrossValidation | None = None,
    certificate: Certificate | None = None,
    notes: Sequence[str] = (),
) -> Page:
    """The certificate is for ``weights``. With a validation, they were fitted after ``parts``."""
    members = [str(member) for member in parts._names]
    best = parts.member_losses[parts.best_member]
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
    whole, *member_tables = parts._tables(weights)
    gain = (
        "An ensemble gains on its mean member because the members make different mistakes. Its "
        "loss is at most the bound, which falls as their diversity rises."
    )
    if math.isinf(parts.member_loss):
        loss = rounded(parts.ensemble_loss)
        finding = f"The ensemble's loss is {loss}, and its mean member's is infinite."
        gain += (
            " A probability of 0 for the true class makes a loss infinite. A floor prevents that."
        )
    if validation is not None:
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
    if validation is not None:
        sections.append(Section("Did it help?", validation.verdict, tables=validation._tables()))
    if data is not None:
        sections += _predictions.sections(data, parts, floor)
    if certificate is not None:
        text = "" if weights is None else "For the weights above."
        sections.append(Section("Certificate", text, tables=certificate._tables()))
    return Page(name, finding, facts, sections, notes)


def predictions_page(data: Predictions) -> Page:
    if data.y is None:
        raise InputError("a report on predictions needs their labels. Read them with labels=.")
    loss, reason = data.infer_loss()
    parts = ensemble.decompose(
        data.by_member,
        data.y,
        loss=loss,
        classes=data.classes,
        sample_weight=data.sample_weight,
        abstain=data._abstain,
    )
    notes = [*data.notes, f"the loss is taken to be {loss}, since {reason}"]
    return decomposition_page(parts, data=data, notes=notes)


def size_curve_page(curve: SizeCurve) -> Page:
    return Page(_TITLE, *curve._sentences(), [_predictions.size_section(curve)])


def certificate_page(certificate: Certificate) -> Page:
    finding = " ".join(certificate._statement())
    facts = f"A certificate for the {losses.named(certificate.loss).title}."
    return Page(_TITLE, finding, facts, [Section("Certificate", tables=certificate._tables())])


def cross_validation_page(validation: CrossValidation) -> Page:
    finding = validation.verdict
    facts = f"Ways to choose weights, for the {losses.named(validation.loss).title}."
    return Page(_TITLE, finding, facts, [Section("Weights", tables=validation._tables())])
