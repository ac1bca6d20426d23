"""``diversa select``."""

import os
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from diversa import _checks
from diversa._arrays import Array, concatenated, densify, slices
from diversa._errors import InputError
from diversa._tables import Table, count, figure, shortened
from diversa.cli import _loading, _options, _originals, _output, _samples
from diversa.cli._bundles import Files, Kernels, Raw
from diversa.cli._samples import Samples
from diversa.explain import _selection
from diversa.explain._input import bind_on_host, members_of
from diversa.explain._overview import rarest_of
from diversa.explain._rules import Rules
from diversa.explain._selection import Selection
from diversa.io._atomic import check_distinct
from diversa.io._picks import check_output, write_picks
from diversa.kernels._base import Kernel, Similarity

_RAREST = 5


def select(
    inputs: _options.Inputs,
    k: Annotated[int, typer.Option("--k", "-k", help="How many to pick.", show_default=False)],
    kernels: Kernels,
    raw: Raw,
    files: Files,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the picks here, in the input's format. For images, a new folder.",
        ),
    ] = None,
    quality: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE", help="Each row's quality. Its mean times the score is raised."
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|FILE", help="Each row's group. They get equal shares."),
    ] = None,
    quota: Annotated[
        int | None, typer.Option(metavar="N", help="The most that one group may have.")
    ] = None,
    chosen: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="What is in the set already: a column of 0 and 1, or a file like the input.",
        ),
    ] = None,
    method: Annotated[
        str, typer.Option(help="exact, pooled (approximate, for thousands of picks) or auto.")
    ] = "auto",
    as_json: _options.Json = False,
) -> None:
    """Pick the K rows that raise the Vendi score most, and write them with all their columns."""
    with _output.running(), ExitStack() as stack:
        _checks.whole(k, "-k")
        _checks.one_of(method, "--method", _selection.METHODS)
        if quota is not None and not by:
            raise InputError("--quota needs --by. Name the groups, or drop the quota.")
        beside = (quality, by, chosen)
        source = stack.enter_context(_loading.opened(inputs, files, raw, kernels, beside=beside))
        if output:
            check_distinct(output, [name for name in (*beside, raw.embeddings) if name])
            check_output(source.dataset, output)
        samples, earlier = source.samples(), None
        if chosen and os.path.exists(chosen):
            if raw.embeddings or source.options.labeled:
                raise InputError(
                    f"--chosen {chosen} cannot be compared here. Use a column of 0 and 1."
                )
            with _loading.opened([chosen], files, raw, kernels, beside=beside) as other:
                earlier = other.samples()
                bind_on_host(source.kernel(samples), earlier.values)  # names its bad rows
        pool = _pool(samples, earlier, source.kernel(samples), chosen)
        found = _selection.selection(
            pool.similarity, _rules(pool, samples, k, quality, by, quota), method
        )
        rarest = [] if quality else rarest_of(pool.similarity, found.indices, _RAREST).tolist()
        notes, facts = _samples.described(samples, [])
        places = map(samples.beside.place, found.indices.tolist())
        picks = [(reading.shard, reading, place) for reading, place in places]
        notes += write_picks(source.dataset, source.options, picks, output) if output else []
        shown = _shown(source, samples, rarest)
    if not quality:
        notes.append(
            "without --quality, diversity alone favours outliers and junk. Check the rarest picks"
        )
    _output.notes(notes)
    if as_json:
        rows = {"indices": found.indices.tolist(), "rarest": rarest}
        rows = {key: [samples.beside.rows[i] for i in own] for key, own in rows.items()}
        about = {"n_samples": len(samples.beside.rows), "output": output}
        _output.print_json(about | found.to_dict() | rows | facts)
    else:
        _print(found, samples, output, shown)


class _Pool(NamedTuple):
    """The input's samples, and after them any chosen ones from another file."""

    similarity: Similarity
    chosen: Array
    barred: Array


def _pool(samples: Samples, earlier: Samples | None, kernel: Kernel, chosen: str | None) -> _Pool:
    n, none = len(samples.beside.rows), np.empty(0, int)
    if earlier is None:
        flags = samples.beside.flags("--chosen", chosen) if chosen else none
        return _Pool(bind_on_host(kernel, samples.values), np.flatnonzero(flags), none)
    own, more = samples.values, _loading.values_like(earlier, samples)
    if (
        isinstance(own, list) != isinstance(more, list)
        or np.shape(own[:1])[1:] != np.shape(more[:1])[1:]
    ):
        raise InputError(f"--chosen {chosen} holds other data than the input. Pass rows like its.")
    kernel = bind_on_host(kernel, own).kernel if hasattr(kernel, "bandwidth") else kernel
    whole = bind_on_host(kernel, own + more if isinstance(own, list) else concatenated([own, more]))
    # One that is also in the input stands for that row, so that its quality and group count.
    added, block = np.arange(n, whole.n), whole.blocks("float64")
    rows = added.copy()
    for part in slices(len(added), max(1, 2**23 // n)):
        alike = densify(block(added[part], slice(0, n))) >= 1 - whole.sameness
        rows[part] = np.where(alike.any(axis=1), alike.argmax(axis=1), added[part])
    repeats = np.setdiff1d(np.arange(len(rows)), np.unique(rows, return_index=True)[1])
    rows[repeats] = added[repeats]
    return _Pool(whole, rows, np.setdiff1d(added, rows))


def _rules(
    pool: _Pool, samples: Samples, k: int, quality: str | None, by: str | None, quota: int | None
) -> Rules:
    n, values = len(samples.beside.rows), None
    if quality:
        values = samples.beside.amounts("--quality", quality)
        values = np.append(values, np.full(pool.similarity.n - n, values.mean()))
    members = members_of(samples.beside.labels("--by", by), n) if by else None
    return Rules(pool.similarity.n, k, values, members, quota, pool.chosen, pool.barred)


def _shown(source: _loading.Input, samples: Samples, rows: list[int]) -> list[list[str]]:
    is_words = rows and samples.facts.get("kind") in ("text", "molecules")
    values: dict[int, Any] = _originals.values(source, samples, rows)[1] if is_words else {}
    return [[_originals.name(samples, row), shortened(values.get(row) or "", 70)] for row in rows]


def _print(found: Selection, samples: Samples, output: str | None, rarest: list[list[str]]) -> None:
    how = "exact greedy" if found.exact else "approximate greedy (pooled)"
    total = count(len(samples.beside.rows), "sample")
    _output.say(f"picked {len(found.indices):,} of {total}, {found.kernel._describe()}: {how}")
    _output.say(f"the set's Vendi score is {figure(found.scores[-1])}")
    tables = [Table("", ["rarest picks", ""], rarest)] * bool(rarest)
    if output:
        _output.say(f"wrote them to {output}, in the order of picking")
    else:
        picks = zip(found.indices.tolist(), found.scores, strict=True)
        rows = [[_originals.name(samples, row), figure(score)] for row, score in picks]
        tables.insert(0, Table("", ["pick", "Vendi score"], rows))
    if tables:
        _output.say()
    _output.print_tables(tables)
