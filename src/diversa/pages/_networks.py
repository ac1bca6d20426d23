"""The pages of the results of ``diversa.torch``, which is not imported here."""

import re
from typing import Any

from diversa import plot
from diversa._printing import Table, count, figure, rounded
from diversa.pages._page import Page, Section, drawn


def profile_page(profile: Any) -> Page:
    scores = {name: layer["standardized"] for name, layer in profile.layers.items()}
    scores = {name: score for name, score in scores.items() if score is not None}
    finding = f"The Vendi scores of {count(len(profile), 'layer')}, by depth."
    if len(scores) > 1:
        lowest = min(scores, key=scores.__getitem__)
        finding = (
            f"Of {len(profile):,} layers, “{lowest or 'the output'}” is the least diverse, with a "
            f"standardized score of {rounded(scores[lowest])}."
        )
    facts = (
        "A shared mean or a few huge features lower the plain Vendi score even where the rows "
        "differ. The standardized score removes both."
    )
    plots = drawn(lambda ax: plot.layers(profile, ax=ax), "Vendi score by depth")
    return Page("layers", finding, facts, [Section("Layers", "", plots, profile._tables())])


def probe_page(probe: Any) -> Page:
    finding = (
        f"A linear probe of the layer gets {probe.test_accuracy:.1%} of held-out labels right."
    )
    facts = "The probe is a logistic regression on the layer's frozen features."
    rows = [["training", figure(probe.train_accuracy)], ["held out", figure(probe.test_accuracy)]]
    table = Table("", ["samples", "accuracy"], rows)
    return Page("probe", finding, facts, [Section("Accuracy", tables=[table])])


def fit_page(fit: Any) -> Page:
    def draw(*axes: Any) -> None:
        plot.decomposition(fit, axes=axes)
        axes[-1].legend(fontsize="small")  # inside, since each panel is narrow here

    finding, *remarks = re.split(r"(?<=\.) ", fit.verdict)
    kept = f"The ensemble that was kept is that of weight {fit.weight:g}, at epoch {fit.epoch}."
    facts = " ".join([*remarks, kept])
    plots = drawn(draw, "Member loss by epoch", "Diversity by epoch", "Ensemble loss by epoch")
    rows = [[f"{weight:g}", figure(loss)] for weight, loss in fit.losses.items()]
    tables = [Table("", ["weight", "validation loss"], rows)] if rows else []
    return Page("ensemble", finding, facts, [Section("Training", "", plots, tables)])
