"""The page of one dataset, and the sections that it shares with the pages of results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diversa import plot
from diversa._core._arrays import Array, scalar
from diversa._core._display import count, rounded, shortened, tables_of
from diversa._core._errors import InputError, argument
from diversa.curate._saturation import Saturation, saturation_sentence
from diversa.curate.duplicates._find import check_threshold
from diversa.data.dataset._binding import bind, is_name, notes_on_several
from diversa.explain._groups import Groups
from diversa.explain._pooling import similarity_on_host
from diversa.kernels._resolve import KernelLike
from diversa.kernels._similarity import Similarity
from diversa.kinds.text._kind import TEXT
from diversa.measures._vendi import doubt_of_units
from diversa.pages import _comparison, _copies, _overview
from diversa.pages._actions import actions_for, has_conflicts, spared_sentence
from diversa.pages._gaps import Side
from diversa.pages._originals import Shelf
from diversa.pages._overview import Overview, Subject, overview_of, rarest_first
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import MOST_BARS
from diversa.spectral._result import Spectrum

_RAREST = 12


def of_samples(
    samples: Any,
    name: str | None,
    *,
    kernel: KernelLike = None,
    weights: Any = None,
    groups: Any = None,
    sample_size: Any = None,
    threshold: float | None = None,
    reference: Any = None,
) -> tuple[Page, dict[str, Any]]:
    """The page, and its main figures for JSON."""
    check_threshold(threshold)
    with bind(samples, kernel, weights=weights, groups=groups) as call:
        labels = call.subfolders() if groups is None else call.groups
        subject = Subject(call.data, kernel, call.weights, labels, sample_size, threshold)
        similarity = similarity_on_host(call.kernel, call.values, subject.weights)
    label_column = str(groups) if is_name(groups) else None
    if groups is None and subject.labels is not None:
        label_column = "folder"
    if sample_size and subject.labels is None:
        raise InputError(
            argument("sample_size")
            + " is for groups or comparisons. Add "
            + argument("groups", "--by")
            + ", or drop it."
        )
    contents = call.samples
    title = name or (contents.name if contents else "samples")
    against = None
    if reference is not None:
        reference = bind(reference, kernel, aside=call.columns).data
        sides = Side("the data", subject.samples), Side("the reference", reference)
        against = _comparison.against_reference(*sides, kernel, subject.weights)
    overview = overview_of(subject, similarity)
    actions = actions_for(overview, subject, label_column, against.gaps if against else None)
    sections = _sections(overview, subject, similarity, label_column)
    if against:
        actions, sections = [*against.actions, *actions], [*against.sections, *sections]
    notes = notes_on_several([subject.samples, reference], kernel)
    method = how_scored(overview.spectrum)
    if doubt := doubt_of_units(call, 1, overview.spectrum.vendi()):
        notes.append(doubt)
        method += " It misleads if the columns are measurements: see the notes at the end."
    if contents and contents.are_pixels:
        method += " Images are compared by their pixels, which see colour and layout, not subjects."
    page = Page(title, _finding(overview), method, sections, notes, actions)
    facts = overview.spectrum.to_dict() | (contents.facts() if contents else {})
    facts |= _facts(overview, contents.rows if contents else range(similarity.n))
    return page, facts | ({"comparison": against.comparison.to_dict()} if against else {})


def _facts(overview: Overview, rows: Sequence[int]) -> dict[str, Any]:
    def numbered(samples: Array) -> list[int]:
        return [rows[i] for i in samples]

    clusters = overview.clusters
    return {
        "duplicates": list(map(numbered, overview.duplicates.clusters)),
        "conflicts": list(map(numbered, overview.duplicates.conflicts)),
        "outliers": numbered(overview.outliers),
        "clusters": {
            "shares": clusters.shares.tolist(),
            "exemplars": list(map(numbered, clusters.exemplars)),
            "keywords": clusters.keywords,
        },
        "saturation": overview.saturation.to_dict() if overview.saturation else None,
    }


def _finding(overview: Overview) -> str:
    redundant = overview.duplicates.redundant
    copies = f"{redundant:,} of them" if redundant else "none of them"
    repeat = "repeat" if redundant > 1 else "repeats"
    return f"{diversity_sentence(overview.spectrum)}, and {copies} nearly {repeat} another."


def _sections(
    overview: Overview, subject: Subject, similarity: Similarity, labels: str | None
) -> list[Section]:
    mapped = _overview.rows_to_map(similarity, overview.outliers)
    rarest, copies = rarest_first(overview.rarity)[:_RAREST], overview.duplicates
    rows = [*overview.clusters.exemplars, rarest, *_copies.rows_shown(copies), mapped]
    shelf = Shelf(subject.samples, subject.kernel, rows)
    is_by_words = subject.kernel is None and similarity.kernel.sample_kind == TEXT
    texts = list(map(shelf.text, mapped.tolist())) if is_by_words else None
    points = _overview.positions(similarity, mapped, texts)
    sections = [_clusters(overview, shelf)]
    if points is not None:
        dots = _overview.map_of(
            points, mapped, overview.clusters.labels, overview.outliers, shelf.hint
        )
        sections.append(_map_section(dots, similarity.n))
    sections.append(_outliers(overview, shelf, rarest))
    if overview.saturation:
        sections.append(saturation(overview.saturation))
    sections.append(_copies.duplicates(copies, shelf, spared_sentence(overview)))
    if has_conflicts(overview, labels):
        sections.append(_copies.conflicts(copies, shelf, overview.members))
    if overview.groups:
        sections.append(groups(overview.groups))
    return [*sections, profile(overview.spectrum)]


def _clusters(overview: Overview, shelf: Shelf) -> Section:
    result, galleries = overview.clusters, []
    for cluster, rows in enumerate(result.exemplars):
        if not len(rows):
            continue
        remarks = [", ".join(result.keywords[cluster])] if result.keywords else []
        if overview.members:
            remarks.append(_commonest_label(overview.members, result.labels == cluster))
        title = f"Cluster {cluster}: {result.shares[cluster]:.1%}"
        card = shelf.card(title, rows, " · ".join(filter(None, remarks)))
        galleries.append(card._replace(cluster=cluster))
    text = "Each cluster's share of the data, and its most typical samples. The shares add to 100%."
    return Section("Clusters", text, galleries=galleries)


def _commonest_label(members: dict[Any, Array], is_in_cluster: Array) -> str:
    counts = {label: np.count_nonzero(is_in_cluster[rows]) for label, rows in members.items()}
    label = max(counts, key=counts.__getitem__)
    return f"{counts[label] / is_in_cluster.sum():.0%} have the label “{shortened(str(label), 60)}”"


def _map_section(dots: _overview.Map, size: int) -> Section:
    which = "The samples" if len(dots.dots) == size else f"{len(dots.dots):,} of the samples"
    text = (
        f"{which}, laid out by t-SNE, with their clusters' colours and numbers. Outliers have a "
        "ring. Neighbours are alike, but long distances and areas mean nothing. Point at a dot to "
        "see its sample."
    )
    return Section("Map", text, map=dots)


def _outliers(overview: Overview, shelf: Shelf, rarest: Array) -> Section:
    size = len(overview.outliers)
    text = "No sample stands far apart from the rest. These are the rarest."
    if size:
        text = (
            f"The data has {count(size, 'outlier')}, which may be novel, or junk. "
            f"These are its {len(rarest)} rarest samples."
        )
    text += " A sample is rare if few others are like it, and a typical rarity is the Vendi score."
    if not overview.is_rarity_exact:
        text += " The rarities are approximate."
    remarks = [f"rarity {rounded(overview.rarity[row])}" for row in rarest]
    plots = drawn(
        lambda ax: plot.rarity(overview.rarity[overview.rarity > 0], ax=ax),
        "Histogram of rarity",
        height=2.2,
    )
    return Section("Outliers", text, plots, galleries=[shelf.gallery("", rarest, remarks)])


def saturation(result: Saturation) -> Section:
    text = (
        f"{saturation_sentence(result)} The prediction is for samples as the source gives them, "
        "and is too hopeful for data that was deduplicated or selected."
    )
    plots = drawn(lambda ax: plot.saturation(result, ax=ax), "Vendi score by sample size")
    tables = [table._replace(caption="") for table in tables_of(result)]
    return Section("Saturation", text, plots, tables)


def diversity_sentence(spectrum: Spectrum) -> str:
    size, score = spectrum.n_samples, rounded(scalar(spectrum.vendi()))
    subject = "The one sample is" if size == 1 else f"The {size:,} samples are"
    score = score if spectrum.exact else f"about {score}"
    return f"{subject} as diverse as {score} wholly unlike ones"


def how_scored(spectrum: Spectrum) -> str:
    low, high = (rounded(scalar(end)) for end in spectrum.interval())
    how = "exact" if spectrum.exact else f"an estimate, between {low} and {high}"
    return (
        f"That is the Vendi score at q = 1, under the {spectrum.kernel.description()}. It is {how}."
    )


def profile(spectrum: Spectrum) -> Section:
    def draw(left: Any, right: Any) -> None:
        plot.profile(spectrum, ax=left)
        plot.spectrum(spectrum, ax=right)

    text = (
        "Low orders count rare kinds in full, and high orders only common ones, so a steep profile "
        "means that a few kinds dominate. The scores follow from the eigenvalues. Data of this "
        f"shape could score at most {spectrum.ceiling:,}."
    )
    plots = drawn(draw, "Vendi score by order", "Eigenvalues by rank")
    return Section("Profile and spectrum", text, plots, tables_of(spectrum))


def extremes_sentence(result: Groups) -> str:
    scores = {label: scalar(score) for label, score in result.groups.items()}

    def named(label: Any) -> str:
        return f"“{shortened(str(label), 60)}”, at {rounded(scores[label])}"

    lowest, highest = min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)
    return f"The least diverse group is {named(lowest)}, and the most diverse is {named(highest)}."


def groups(result: Groups) -> Section:
    text, sizes = extremes_sentence(result), result.sizes.values()
    if result.between is not None:
        between = rounded(scalar(result.between))
        text += f" Together the groups are as distinct as {between} unlike ones."
    unscored = len(result.sizes) - len(result.groups)
    if result.sample_size and unscored:
        too_small = count(unscored, "group")
        text += f" Too small to score at {result.sample_size:,} samples: {too_small}."
    elif not result.sample_size and max(sizes) > 1.2 * min(sizes):
        text += " A larger group tends to score higher: a common sample size evens that out."
    height = 0.9 + 0.21 * min(len(result.groups), MOST_BARS + 1)
    plots = drawn(lambda ax: plot.groups(result, ax=ax), "Vendi score by group", height=height)
    return Section("Groups", text, plots, tables_of(result))
