"""The page of a result. One without an entry here gets a page of its tables."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import singledispatch
from numbers import Real
from typing import Any

from matplotlib.axes import Axes

from diversa import plot
from diversa._core._arrays import loaded, scalar
from diversa._core._display import Tabular, TextTable, count, figure, rounded, tables_of
from diversa._core._errors import InputError
from diversa.curate._saturation import Saturation, saturation_sentence
from diversa.curate.duplicates._result import Duplicates
from diversa.curate.selection._select import Selection
from diversa.data.dataset._dataset import Dataset
from diversa.ensemble import (
    Certificate,
    Combiner,
    CrossValidation,
    Decomposition,
    Predictions,
    SizeCurve,
)
from diversa.explain._clusters import Clusters
from diversa.explain._groups import Groups
from diversa.explain._modes import Modes
from diversa.explain._reweighting import Reweighting
from diversa.explain._verdict import Comparison
from diversa.measures._estimate import HillEstimate
from diversa.measures._hill import Partition
from diversa.metrics import PRDC, PrecisionRecallCurve
from diversa.pages import _comparison, _copies, _dataset, _ensemble, _survey
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import panel
from diversa.spectral._result import Spectrum


def is_result(value: Any) -> bool:
    has_fields = is_dataclass(value) or hasattr(value, "_fields")
    is_ours = type(value).__module__.startswith("diversa.") and not isinstance(value, Dataset)
    return isinstance(value, Tabular) or (is_ours and has_fields)


@singledispatch
def page(result: Any) -> Page:
    for class_name, page_of in _OF_TORCH.items():
        if isinstance(result, loaded("diversa.torch", class_name) or ()):
            return page_of(result)
    name = type(result).__name__
    tables = tables_of(result) if isinstance(result, Tabular) else [_figures(result)]
    if not tables[0].rows:
        raise InputError(f"a {name} has no figures for a report. Report on the data instead.")
    return Page(name, tables[0].caption or name, "", [Section("Figures", tables=tables)])


@page.register
def _of_spectrum(result: Spectrum) -> Page:
    finding = _dataset.diversity_sentence(result) + "."
    return Page("spectrum", finding, _dataset.how_scored(result), [_dataset.profile(result)])


@page.register
def _of_groups(result: Groups) -> Page:
    section = _dataset.groups(result)
    finding = _dataset.extremes_sentence(result)
    facts = f"Vendi scores at q = {result.q:g}, under the {result.kernel.description()}."
    text = section.text.removeprefix(finding).strip()
    return Page("groups", finding, facts, [section._replace(text=text)])


@page.register
def _of_selection(result: Selection) -> Page:
    finding = (
        f"The {count(len(result.indices), 'pick')} make a set as diverse as "
        f"{rounded(result.scores[-1])} wholly unlike samples."
    )
    how = "the best of all candidates" if result.exact else "the best of a pool of candidates"
    facts = f"Each pick was {how}, under the {result.kernel.description()}."
    return _simple("selection", finding, facts, result, plot.selection, "Vendi score by pick")


@page.register
def _of_saturation(result: Saturation) -> Page:
    facts = f"Vendi scores at q = 1, under the {result.kernel.description()}."
    section = _dataset.saturation(result)
    text = section.text.removeprefix(saturation_sentence(result)).strip()
    return Page("saturation", saturation_sentence(result), facts, [section._replace(text=text)])


@page.register
def _of_duplicates(result: Duplicates) -> Page:
    size = len(result.keep) + result.redundant
    match = "one of the other set, or one that is kept" if len(result.leaks) else "one that is kept"
    finding = f"Of {count(size, 'sample')}, {result.redundant:,} nearly repeat {match}."
    facts = f"Near-duplicates have a similarity of {result.threshold:g} or more."
    figures = Section("Rows", tables=tables_of(result))
    return Page("near-duplicates", finding, facts, [*_copies.sections_of(result), figures])


@page.register
def _of_clusters(result: Clusters) -> Page:
    finding = (
        f"The samples fall into {count(len(result.shares), 'cluster')}, and the largest holds "
        f"{max(result.shares):.0%} of them."
    )
    return _simple("clusters", finding, "Each sample is in one cluster.", result)


@page.register
def _of_modes(result: Modes) -> Page:
    finding = f"The largest mode has an eigenvalue of {rounded(result.prevalence[0])}, out of 1."
    facts = "Modes are the main directions. The table names the rows most typical of each."
    return _simple("modes", finding, facts, result, plot.modes, "Eigenvalue by mode")


@page.register
def _of_reweighting(result: Reweighting) -> Page:
    finding = (
        f"Weights take the Vendi score from {rounded(result.original)} to {rounded(result.score)}."
    )
    facts = (
        f"Weighted so, the samples count as {rounded(result.effective_samples)} samples of "
        "equal weight. Outliers get the most weight, so look at those first."
    )
    return _simple("reweighting", finding, facts, result)


@page.register
def _of_partition(result: Partition) -> Page:
    finding = (
        f"The sites have {rounded(result.gamma)} effective species together, and "
        f"{rounded(result.alpha)} each on average."
    )
    facts = (
        f"These are Hill numbers at q = {result.q:g}. Alpha is the diversity of a site, gamma that "
        "of all sites together, and beta the effective number of distinct sites. A site with a low "
        "representativeness holds what the others lack."
    )
    return _simple("sites", finding, facts, result)


@page.register
def _of_prdc(result: PRDC) -> Page:
    finding = (
        f"{result.precision:.0%} of the generated samples look real, and they cover "
        f"{result.recall:.0%} of the real ones."
    )
    facts = (
        "Those are precision and recall. A sample's ball reaches to its k-th nearest neighbour in "
        "its own set."
    )
    meanings = {
        "precision": "the share of generated samples inside a real sample's ball",
        "recall": "the share of real samples inside a generated sample's ball",
        "density": "the mean number of real balls that hold a generated sample, over k",
        "coverage": "the share of real balls that hold a generated sample",
    }
    rows = [[name, figure(result[name]), meaning] for name, meaning in meanings.items()]
    section = Section(
        "Fidelity and variety",
        "An outlier's large ball can raise precision and recall. It affects density and coverage "
        "less.",
        tables=[TextTable("", ["metric", "value", ""], rows)],
    )
    return Page("precision and recall", finding, facts, [section])


@page.register
def _of_curve(curve: PrecisionRecallCurve) -> Page:
    def draw(ax: Axes) -> None:
        panel(ax).plot(curve.recall, curve.precision)
        ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))

    finding = (
        f"The generated samples score {rounded(curve.f1_8)} for looking real, and "
        f"{rounded(curve.f8)} for covering the real ones."
    )
    facts = "Those are the curve's highest F scores. Both are 1 if the distributions are the same."
    rows = [
        ["f1_8", figure(curve.f1_8), "beta = 1/8, which is mostly precision"],
        ["f8", figure(curve.f8), "beta = 8, which is mostly recall"],
    ]
    section = Section(
        "Precision against recall",
        "A curve that stays low shows unrealistic samples. One that ends early shows lost kinds.",
        drawn(draw, "Precision by recall"),
        [TextTable("", ["F score", "value", ""], rows)],
    )
    return Page("precision and recall", finding, facts, [section])


def _of_profile(profile: Any) -> Page:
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
    return Page("layers", finding, facts, [Section("Layers", "", plots, tables_of(profile))])


def _of_probe(probe: Any) -> Page:
    finding = (
        f"A linear probe of the layer gets {probe.test_accuracy:.1%} of held-out labels right."
    )
    facts = "The probe is a logistic regression on the layer's frozen features."
    rows = [["training", figure(probe.train_accuracy)], ["held out", figure(probe.test_accuracy)]]
    table = TextTable("", ["samples", "accuracy"], rows)
    return Page("probe", finding, facts, [Section("Accuracy", tables=[table])])


def _of_fit(fit: Any) -> Page:
    def draw(*axes: Any) -> None:
        plot.decomposition(fit, axes=axes)
        axes[-1].legend(fontsize="small")  # inside, since each panel is narrow here

    finding, *remarks = re.split(r"(?<=\.) ", fit.verdict)
    kept = f"The ensemble that was kept is that of weight {fit.weight:g}, at epoch {fit.epoch}."
    facts = " ".join([*remarks, kept])
    plots = drawn(draw, "Member loss by epoch", "Diversity by epoch", "Ensemble loss by epoch")
    rows = [[f"{weight:g}", figure(loss)] for weight, loss in fit.losses.items()]
    tables = [TextTable("", ["weight", "validation loss"], rows)] if rows else []
    return Page("ensemble", finding, facts, [Section("Training", "", plots, tables)])


# These go by name, since registering their classes would import PyTorch.
_OF_TORCH = {"Profile": _of_profile, "Probe": _of_probe, "Fit": _of_fit}


page.register(Comparison, _comparison.page)
page.register(HillEstimate, _survey.of_estimate)
page.register(Decomposition, _ensemble.decomposition_page)
page.register(Certificate, _ensemble.certificate_page)
page.register(Combiner, _ensemble.combiner_page)
page.register(Predictions, _ensemble.predictions_page)
page.register(SizeCurve, _ensemble.size_curve_page)
page.register(CrossValidation, _ensemble.cross_validation_page)


def _simple(
    title: str,
    finding: str,
    facts: str,
    result: Tabular,
    draw: Callable[..., object] | None = None,
    label: str = "",
) -> Page:
    plots = drawn(lambda ax: draw(result, ax=ax), label) if draw else []
    section = Section(title.capitalize(), plots=plots, tables=tables_of(result))
    return Page(title, finding, facts, [section])


def _figures(result: Any) -> TextTable:
    """The fields that are single numbers."""
    names = [field.name for field in fields(result)] if is_dataclass(result) else result._fields
    values = {name: getattr(result, name) for name in names if not name.startswith("_")}
    rows = [[name, figure(scalar(x))] for name, x in values.items() if isinstance(x, Real)]
    return TextTable("", ["", "value"], rows)
