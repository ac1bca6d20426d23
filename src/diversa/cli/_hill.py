"""``diversa hill``."""

import math
import re
from itertools import zip_longest
from typing import Annotated, Any, Literal

import typer

import diversa as dv
from diversa._core import _checks
from diversa._core._display import figure, for_json
from diversa._core._errors import InputError
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions
from diversa.data.dataset._binding import opened_for
from diversa.data.dataset._dataset import view_of
from diversa.measures._effort import Effort, warn_of_unequal_totals
from diversa.measures._estimate import (
    HillEstimate,
    caveats_of,
    estimates_of,
    interval_text,
    table_of,
)
from diversa.measures._hill import Survey, site_names


def hill(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE",
            help="A table of abundances, with a row per site, per taxon, per site and taxon, or "
            "per individual. Or a quoted pattern, with a file for each site.",
        ),
    ],
    files: FileOptions,
    q: _options.Orders = None,
    similarity: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A matrix of similarities between the species, from 0 to 1. If it names the "
            "species, they are matched by name.",
        ),
    ] = None,
    site_weights: Annotated[
        Literal["size", "equal"],
        typer.Option(help="Whether sites count by their size or equally, in alpha and gamma."),
    ] = "size",
    sample_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|smallest|curve|inf",
            help="Estimate each site's diversity in a sample of this many individuals. curve goes "
            "from 1 to twice the site's total, and inf is the asymptote. Separate several "
            "with commas.",
        ),
    ] = None,
    coverage: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE|smallest",
            help="Estimate each site's diversity at this coverage, which is the share of its "
            "individuals that belong to the species seen. Separate several with commas.",
        ),
    ] = None,
    rng: Annotated[int, typer.Option(metavar="SEED", help="The bootstrap's random seed.")] = 0,
    transpose: Annotated[
        bool,
        typer.Option("--transpose", help="Read the rows as species, and the columns as sites."),
    ] = False,
    as_json: _options.Json = False,
) -> None:
    """Print each site's Hill numbers with their intervals, and alpha, beta and gamma."""
    with _output.running():
        qs = _checks.orders(q or [1])
        effort = Effort.of(_sizes(sample_size), None if coverage is None else coverage.split(","))
        if similarity and not effort.is_as_counted:
            raise InputError("--similarity does not go with --sample-size or --coverage. Drop one.")
        data, matrix = files.read(table, kind="abundance", transpose=transpose), None
        if similarity is not None:
            matrix = dv.read(similarity, decimal=files.decimal, encoding=files.encoding)
            matrix = opened_for(matrix, "precomputed")
        parts = [dv.partition(data, q=q, similarity=matrix, site_weights=site_weights) for q in qs]
        survey = Survey.of(data, "table")
        if effort.is_as_counted:
            warn_of_unequal_totals(survey.sites)
        if matrix is None:
            estimates, notes = _estimates(survey, qs, effort, rng)
        else:
            estimates, notes = [], matrix.notes
    _output.notes(data.notes + notes)
    result = {
        "n_sites": len(data),
        "n_species": data.samples.shape[1],
        "site_weights": site_weights,
        "sites": site_names(parts[0]),
        "scores": [_scores(part, estimate) for part, estimate in zip_longest(parts, estimates)],
        "sample_size": _as_given(effort.sizes),
        "coverage": _as_given(effort.coverages),
        "columns": view_of(data).account().facts["columns"],
    }
    if as_json:
        _output.print_json(result)
    else:
        _print(result, estimates, effort, similarity is not None)


def _sizes(text: str | None) -> list[int | str] | None:
    if text is None:
        return None
    if re.fullmatch(r"\d(,\d{3})+", text):
        raise InputError(
            f"--sample-size {text} may be one number or several. Write one without commas, or put "
            "the larger of several first."
        )
    words = map(str.strip, text.split(","))
    return [int(word) if word.isdecimal() and len(word) <= 18 else word for word in words]


def _estimates(
    survey: Survey, qs: tuple[float, ...], effort: Effort, rng: int
) -> tuple[list[HillEstimate], list[str]]:
    """None for abundances that are no counts, unless an option needs them. And the notes."""
    if effort.is_as_counted and (problem := survey.why_no_counts()):
        return [], [f"no intervals or coverage, which need counts: the table has {problem}"]
    estimates = estimates_of(survey, qs, effort, rng)
    return estimates, caveats_of(survey, estimates)


def _scores(part: dv.Partition, estimate: HillEstimate | None) -> dict[str, Any]:
    scores = part.to_dict()
    if estimate is None:
        return scores | {"site_hill": scores["site_alpha"], "estimate": None}
    entries = estimate.to_dict()
    is_one_each = len(estimate.site) == len(part.site_alpha)
    return scores | {"site_hill": entries["value"] if is_one_each else None, "estimate": entries}


def _as_given(levels: Any) -> Any:
    return for_json(list(levels) if levels[1:] else next(iter(levels), None))


def _in_words(effort: Effort) -> str:
    sizes = {"smallest": "the smallest total", "curve": "several sizes", math.inf: "the asymptote"}
    words = [sizes.get(size) or f"{size:,} individuals" for size in effort.sizes]
    words += [
        "the lowest coverage" if share == "smallest" else f"a coverage of {share:g}"
        for share in effort.coverages
    ]
    return " and ".join(words) if len(words) < 3 else "several efforts"


def _print(
    result: dict[str, Any], estimates: list[HillEstimate], effort: Effort, with_similarity: bool
) -> None:
    scores = result["scores"]
    facts = [f"{result['n_species']:,} species"]
    if with_similarity:
        facts.append("with a similarity")
    if not effort.is_as_counted:
        facts.append(f"estimated at {_in_words(effort)}")
    if result["n_sites"] > 1:
        weighted = "by size" if result["site_weights"] == "size" else "equally"
        facts.insert(0, f"{result['n_sites']:,} sites weighted {weighted}")
    elif estimates and effort.is_as_counted:
        (size,), (coverage,) = estimates[0].size, estimates[0].coverage
        facts.append(f"{size:,.0f} individuals, an estimated coverage of {figure(coverage)}")
    _output.say(", ".join(facts))
    _output.say()
    if result["n_sites"] == 1 and effort.is_as_counted:
        _print_orders(scores, estimates)
    elif estimates:
        _output.print_tables([table_of(estimates)])
    else:
        _print_sites(result["sites"], scores)
    if result["n_sites"] > 1:
        _print_partition(scores, effort)


def _print_orders(scores: list[dict[str, Any]], estimates: list[HillEstimate]) -> None:
    columns = {"q": [str(s["q"]) for s in scores]}
    if estimates:
        columns["95% interval"] = [interval_text(one.low[0], one.high[0]) for one in estimates]
    columns["Hill number"] = [figure(s["site_hill"][0]) for s in scores]
    _output.print_table(list(columns), zip(*columns.values(), strict=True))


def _print_sites(sites: list[str], scores: list[dict[str, Any]]) -> None:
    columns = [["empty" if x is None else figure(x) for x in s["site_hill"]] for s in scores]
    headings = ["site", *(f"Hill q={s['q']}" for s in scores)]
    _output.print_table(headings, zip(sites, *columns, strict=True))


def _print_partition(scores: list[dict[str, Any]], effort: Effort) -> None:
    _output.say()
    if not effort.is_as_counted:
        _output.say("Of all individuals, as counted:")
        _output.say()
    parts = ["alpha", "beta", "gamma"]
    _output.print_table(
        ["q", *parts], ([str(s["q"]), *(figure(s[p]) for p in parts)] for s in scores)
    )
