"""The page of a result. One without an entry here gets a page of its tables."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import singledispatch
from numbers import Real
from typing import Any

from diversa import plot
from diversa._arrays import loaded, scalar
from diversa._errors import InputError
from diversa._printing import Table, Tabular, count, figure, rounded
from diversa.curate._duplicates import Duplicates
from diversa.curate._saturation import Saturation
from diversa.curate._selection import Selection
from diversa.data.dataset._dataset import Dataset
from diversa.ensemble import Certificate, CrossValidation, Decomposition, Predictions, SizeCurve
from diversa.explain._clusters import Clusters
from diversa.explain._comparison import Comparison
from diversa.explain._groups import Groups
from diversa.explain._modes import Modes
from diversa.explain._reweighting import Reweighting
from diversa.measures._hill import Partition
from diversa.metrics import PRDC, PrecisionRecallCurve
from diversa.pages import _comparison, _dataset, _ensemble, _generators, _networks
from diversa.pages._page import Page, Section, drawn
from diversa.spectral._result import Spectrum

# These go by name, since registering their classes would import PyTorch.
_OF_TORCH = {
    "Profile": _networks.profile_page,
    "Probe": _networks.probe_page,
    "Fit": _networks.fit_page,
}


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
    tables = result._tables() if isinstance(result, Tabular) else [_figures(result)]
    if not tables[0].rows:
        raise InputError(f"a {name} has no figures for a report. Report on the data instead.")
    return Page(name, tables[0].caption or name, "", [Section("Figures", tables=tables)])


@page.register
def _of_comparison(result: Comparison) -> Page:
    return _comparison.page(result, ())


@page.register
def _of_spectrum(result: Spectrum) -> Page:
    finding = _dataset.diversity_sentence(result) + "."
    return Page("spectrum", finding, _dataset.how_scored(result), [_dataset.profile(result)])


@page.register
def _of_groups(result: Groups) -> Page:
    section = _dataset.groups(result)
    finding = _dataset.extremes_sentence(result)
    facts = f"Vendi scores at q = {result.q:g}, under the {result.kernel._describe()}."
    text = section.text.removeprefix(finding).strip()
    return Page("groups", finding, facts, [section._replace(text=text)])


@page.register
def _of_selection(result: Selection) -> Page:
    finding = (
        f"The {count(len(result.indices), 'pick')} make a set as diverse as "
        f"{rounded(result.scores[-1])} wholly unlike samples."
    )
    how = "the best of all candidates" if result.exact else "the best of a pool of candidates"
    facts = f"Each pick was {how}, under the {result.kernel._describe()}."
    return _simple("selection", finding, facts, result, plot.selection, "Vendi score by pick")


@page.register
def _of_saturation(result: Saturation) -> Page:
    facts = f"Vendi scores at q = 1, under the {result.kernel._describe()}."
    section = _dataset.saturation(result)
    text = section.text.removeprefix(result._sentence()).strip()
    return Page("saturation", result._sentence(), facts, [section._replace(text=text)])


@page.register
def _of_duplicates(result: Duplicates) -> Page:
    size = len(result.keep) + result.redundant
    finding = f"Of {count(size, 'sample')}, {result.redundant:,} nearly repeat one that is kept."
    facts = f"Near-duplicates have a similarity of {result.threshold:g} or more."
    return _simple("near-duplicates", finding, facts, result)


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


page.register(Decomposition, _ensemble.decomposition_page)
page.register(Certificate, _ensemble.certificate_page)
page.register(Predictions, _ensemble.predictions_page)
page.register(SizeCurve, _ensemble.size_curve_page)
page.register(CrossValidation, _ensemble.cross_validation_page)
page.register(PRDC, _generators.prdc_page)
page.register(PrecisionRecallCurve, _generators.curve_page)


def _simple(
    title: str,
    finding: str,
    facts: str,
    result: Tabular,
    draw: Callable[..., object] | None = None,
    label: str = "",
) -> Page:
    plots = drawn(lambda ax: draw(result, ax=ax), label) if draw else []
    section = Section(title.capitalize(), plots=plots, tables=result._tables())
    return Page(title, finding, facts, [section])


def _figures(result: Any) -> Table:
    """The fields that are single numbers."""
    names = [field.name for field in fields(result)] if is_dataclass(result) else result._fields
    values = {name: getattr(result, name) for name in names if not name.startswith("_")}
    rows = [[name, figure(scalar(x))] for name, x in values.items() if isinstance(x, Real)]
    return Table("", ["", "value"], rows)
