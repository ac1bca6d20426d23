"""``diversa hill``."""

import math
from typing import Annotated, Any, Literal

import typer

import diversa as dv
from diversa._core import _checks
from diversa._core._display import figure
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions
from diversa.data.dataset._binding import opened_for
from diversa.data.dataset._dataset import view_of
from diversa.measures._hill import site_names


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
            metavar="N|smallest",
            help="Estimate each site's diversity in a sample of this many individuals.",
        ),
    ] = None,
    coverage: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE|smallest",
            help="Estimate each site's diversity at this coverage, which is the share of its "
            "individuals that belong to the species seen.",
        ),
    ] = None,
    transpose: Annotated[
        bool,
        typer.Option("--transpose", help="Read the rows as species, and the columns as sites."),
    ] = False,
    as_json: _options.Json = False,
) -> None:
    """Print the Hill numbers of an abundance table, with its alpha, beta and gamma."""
    with _output.running():
        qs = _checks.orders(q or [1])
        effort: dict[str, Any] = {
            "sample_size": _options.sample_size(sample_size),
            "coverage": _coverage(coverage),
        }
        data, matrix = files.read(table, kind="abundance", transpose=transpose), None
        if similarity is not None:
            matrix = dv.read(similarity, decimal=files.decimal, encoding=files.encoding)
            matrix = opened_for(matrix, "precomputed")
        parts = [dv.partition(data, q=q, similarity=matrix, site_weights=site_weights) for q in qs]
        by_site = [dv.hill(data, q=q, similarity=matrix, **effort) for q in qs]
        notes = data.notes if matrix is None else data.notes + matrix.notes
    _output.notes(notes)
    result = {
        "n_sites": len(data),
        "n_species": data.samples.shape[1],
        "site_weights": site_weights,
        "sites": site_names(parts[0]),
        "scores": [
            part.to_dict() | {"site_hill": [None if math.isnan(x) else x for x in numbers.tolist()]}
            for part, numbers in zip(parts, by_site, strict=True)
        ],
        **effort,
        "columns": view_of(data).account().facts["columns"],
    }
    if as_json:
        _output.print_json(result)
    else:
        _print(result, similarity is not None)


def _coverage(text: str | None) -> float | str | None:
    return text if text in (None, "smallest") else _checks.positive(text, "--coverage")


def _effort(result: dict[str, Any]) -> str | None:
    size, coverage = result["sample_size"], result["coverage"]
    if size:
        return "the smallest total" if size == "smallest" else f"{size:,} individuals"
    if coverage:
        return "the lowest coverage" if coverage == "smallest" else f"a coverage of {coverage:g}"
    return None


def _print(result: dict[str, Any], with_similarity: bool) -> None:
    scores = result["scores"]
    facts = [f"{result['n_species']:,} species"]
    if with_similarity:
        facts.append("with a similarity")
    if effort := _effort(result):
        facts.append(f"estimated at {effort}")
    if result["n_sites"] == 1:
        _output.say(", ".join(facts))
        _output.say()
        _output.print_table(
            ["q", "Hill number"], ([str(s["q"]), figure(s["site_hill"][0])] for s in scores)
        )
        return
    weighted = "by size" if result["site_weights"] == "size" else "equally"
    _output.say(", ".join([f"{result['n_sites']:,} sites weighted {weighted}", *facts]))
    _output.say()
    _output.print_table(
        ["site", *(f"Hill q={s['q']}" for s in scores)],
        (
            [site, *(_figure(s["site_hill"][i]) for s in scores)]
            for i, site in enumerate(result["sites"])
        ),
    )
    _output.say()
    if effort:
        _output.say("Of all individuals, as counted:")
        _output.say()
    parts = ["alpha", "beta", "gamma"]
    _output.print_table(
        ["q", *parts], ([str(s["q"]), *(figure(s[p]) for p in parts)] for s in scores)
    )


def _figure(value: float | None) -> str:
    return "empty" if value is None else figure(value)
