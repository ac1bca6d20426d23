"""The page of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from diversa import plot
from diversa._core._display import tables_of
from diversa.data.dataset._binding import notes_on_several
from diversa.explain._comparison import as_compared, compare
from diversa.explain._verdict import Comparison, losses_table, reference_table, remarks, texts_table
from diversa.kernels._resolve import KernelLike
from diversa.pages import _answers
from diversa.pages._actions import fill
from diversa.pages._copying import CLOSENESS, Copying, copying
from diversa.pages._gaps import Gaps, Side, gaps_between
from diversa.pages._page import Action, Page, Section, drawn

_BY_GROUP = "Group by group"
# The first dataset's samples are set beside those of this many others.
_MOST_OTHERS = 3


class ReferenceParts(NamedTuple):
    """What a reference adds to the page of one dataset."""

    comparison: Comparison
    gaps: Gaps
    sections: list[Section]
    actions: list[Action]


def of_datasets(datasets: Mapping[Any, Any], **options: Any) -> tuple[Page, dict[str, Any]]:
    if options.get("sample_size") == "smallest":  # that is the default here
        del options["sample_size"]
    comparison = compare(datasets, **options)
    options.pop("sample_size", None)
    return with_samples(comparison, datasets, **options), comparison.to_dict()


def with_samples(
    comparison: Comparison,
    datasets: Mapping[Any, Any],
    kernel: KernelLike = None,
    reference: Any = None,
    groups: Any = None,
) -> Page:
    """The page, led by what each side has that the other lacks."""
    calls = as_compared(datasets, reference, kernel, groups)
    if any(texts.empty_share for texts in comparison.texts.values()):
        kernel = comparison.kernel  # which takes their rows of zeros, if they were embedded
    sides = [Side(str(name), calls[name].data) for name in datasets]
    first, others = sides[0], sides[1 : 1 + _MOST_OTHERS]
    copied = Copying([], [])
    if reference is not None:
        others.append(Side("the reference", list(calls.values())[-1].data))
        copied = copying(comparison, sides, others[-1], kernel)
    plain = page(comparison, notes_on_several([*(s.samples for s in sides), reference], kernel))
    if comparison.kernel.takes_matrix:
        return plain
    # The answers to one prompt are not independent, as a gap's test assumes.
    others = [] if comparison.groups else others
    gaps = [gap for other in others for gap in gaps_between(first, other, kernel)]
    steps = [fill(gap, kernel) for gap in gaps if _should_fill(gap, comparison, reference)]
    sections = [*copied.sections, *(gap.section() for gap in gaps), *plain.sections]
    sections.sort(key=lambda section: section.title != _BY_GROUP)
    if comparison.groups:
        sections.insert(1, _answers.side_by_side(comparison, calls))
    return plain._replace(sections=sections, actions=[*copied.actions, *filter(None, steps)])


def _should_fill(gap: Gaps, comparison: Comparison, reference: Any) -> bool:
    """Sets may just differ. Only a reference, or a more diverse set, shows what is missing."""
    if reference is not None and "the reference" in (gap.side.name, gap.other.name):
        return gap.other.name == "the reference"
    verdicts = {(str(c.first), str(c.second)): c.verdict for c in comparison.contrasts}
    return (
        verdicts.get((gap.side.name, gap.other.name)) == "less diverse"
        or verdicts.get((gap.other.name, gap.side.name)) == "more diverse"
    )


def against_reference(
    data: Side, reference: Side, kernel: KernelLike, weights: Any
) -> ReferenceParts:
    comparison = compare({data.name: data.samples}, reference=reference.samples, kernel=kernel)
    lacking, extra = gaps_between(data, reference, kernel, weights)
    verdict = f"{comparison.contrasts[0]} Each row counts once here."
    closeness = _closeness(comparison)
    closeness = closeness._replace(text=f"{verdict[0].upper()}{verdict[1:]} {closeness.text}")
    copied = copying(comparison, [data], reference, kernel)
    sections = [*copied.sections, lacking.section(), extra.section(), closeness]
    return ReferenceParts(comparison, lacking, sections, copied.actions)


def page(comparison: Comparison, notes: Sequence[str] = ()) -> Page:
    scores, curve, *rest = tables_of(comparison)
    ratios = rest[-len(comparison.contrasts) :]
    first, *others = map(str, comparison.contrasts)
    first, *collapses = first.splitlines()
    sections = [
        Section(
            "Profiles",
            "Low orders count rare kinds in full, and high orders only common ones. The bands are "
            "95% intervals over samples of each source.",
            drawn(lambda ax: plot.profile(comparison, ax=ax), "Vendi score by order"),
            [scores],
        ),
        Section(
            "Ratios",
            " ".join([*others, "A difference is clear if the ratio's interval leaves out 1."]),
            tables=ratios,
        ),
    ]
    if comparison.texts:
        text = "Long texts share more words, so where the lengths differ, the longer are cut."
        sections.append(Section("Lengths", text, tables=[texts_table(comparison)]))
    if comparison.fidelity:
        sections.append(_closeness(comparison))
    kernel = comparison.kernel.description()
    if comparison.groups:
        text = "A ratio under 1 means that the first is less diverse there."
        sections.append(Section(_BY_GROUP, text, tables=[losses_table(comparison)]))
        facts = f"Each is scored within {len(comparison.groups):,} groups, under one {kernel}."
    else:
        text = "The score grows with the samples. Curves that still climb may part or cross later."
        plots = drawn(lambda ax: plot.sample_size(comparison, ax=ax), "Vendi score by sample size")
        sections.append(Section("Sample size", text, plots, [curve]))
        facts = f"Each is scored at {comparison.sample_size:,} samples, under one {kernel}."
    facts = " ".join([*collapses, *remarks(comparison), facts])
    return Page(" against ".join(map(str, comparison.scores)), first, facts, sections, notes)


def _closeness(comparison: Comparison) -> Section:
    text = (
        "Noise is diverse too. Precision is the share of samples that look like the reference, "
        "and recall the share of the reference that is covered. A sample counts as a copy if it "
        "is nearer to a row of the reference than any other row of the reference is. Some fresh "
        "samples are that near too, so their share is given beside it."
    )
    return Section(CLOSENESS, text, tables=[reference_table(comparison)])
