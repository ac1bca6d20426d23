"""Which columns hold the numbers. The choice is made on the first rows, and always reported."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise

from diversa._core._errors import InputError, argument, message
from diversa.data import _cells
from diversa.data._names import role
from diversa.data._reading import Options, Use, listing
from diversa.data.formats._content import Arrays
from diversa.data.tables._records import leaves
from diversa.data.tables._shard import Column, Shard, matching

# In a table of abundances: columns that describe a site, sum its species, or hold the only counts.
_SITE_NAMES = {"year", "month", "date", "quadrat", "transect", "station", "numotus"}
_TOTAL_NAMES = {"total", "totals", "grand total", "sum", "all"}
_COUNT_NAMES = {"count", "counts", "freq", "frequency", "abundance", "proportion"}
# Fewer rows or columns than this may form a pattern by chance.
_PATTERN = 8


@dataclass
class Plan:
    use: Use
    #: One column of vectors, or any number of plain ones.
    used: list[Column]
    weights: Column | None
    #: Columns left out as empty, where a number further down must not pass unseen.
    watched: list[Column]

    @property
    def is_vector(self) -> bool:
        return self.used[0].kind == "vector"


def plan_of(shard: Shard, options: Options) -> Plan:
    if options not in shard.plans:
        shard.plans[options] = _plan(shard, options)
    plan: Plan = shard.plans[options]
    return plan


def _plan(shard: Shard, options: Options) -> Plan:
    columns = shard.columns
    reasons = {c: "beside the data" for c in columns if c.name in options.beside}
    reasons |= dict.fromkeys(matching(columns, options.exclude, "exclude"), "excluded")
    weights = matching(columns, [options.weights], "weights")[0] if options.weights else None
    if weights:
        reasons[weights] = "weights"
    if options.columns:
        wanted = set(matching(columns, options.columns, "column"))
        reasons = {c: "not chosen" for c in columns if c not in wanted} | reasons
    else:
        reasons = {c: "index" for c in columns if c.shown in shard.index} | reasons
        reasons = {c: "label" for c in columns if c.name in shard.reading.partition_keys} | reasons
        rest = [c for c in columns if c not in reasons]
        _refuse_listed_vectors(rest)
        reasons |= not_data(rest, shard.named, options.labeled, len(rest) == len(columns))
    used = [c for c in columns if c not in reasons]
    _check(used, columns, reasons)
    label = _row_names(columns, reasons) if options.labeled else None
    names, is_vector = [c.shown for c in used], used[0].kind == "vector"
    worth_naming = (c for c in columns if c in reasons and (c.name or c.kind != "missing"))
    use = Use(
        names,
        {column.shown: reasons[column] for column in worth_naming},
        named=shard.named and not is_vector,
        columns=[] if is_vector else names,
        label=label.shown if label else None,
        notes=[] if options.columns or options.labeled else _on_whole_numbers(used),
    )
    return Plan(use, used, weights, [c for c in columns if reasons.get(c) == "empty"])


def array_of(arrays: Arrays, options: Options) -> Use:
    """The one array of samples among those in a file. One without a name is not in ``used``."""
    everything = listing([f"{name} {array.shape}" for name, array in arrays.items()])
    if options.weights and options.weights not in arrays:
        why = "and an array has no named columns"
        why = why if "" in arrays else f"nor one of its arrays: {everything}"
        raise InputError(argument("weights") + f" {options.weights} is no file, {why}.")
    if "" in arrays and (options.columns or options.exclude):
        raise InputError(
            message("it is one array, with no named columns. Drop {--column} and {--exclude}.")
        )
    names = [name for name in arrays if name not in (options.weights, *options.beside)]
    names = [name for name in names if not any(fnmatchcase(name, p) for p in options.exclude)]
    if options.columns:
        names = [n for n in names if any(n == p or fnmatchcase(n, p) for p in options.columns)]
    elif len(names) > 1:
        numeric = [n for n in names if arrays[n].dtype.kind in "biuf" and arrays[n].shape]
        names = [name for name in numeric if math.prod(arrays[name].shape[1:]) > 1] or numeric
    if len(names) != 1:
        raise InputError(
            message("choose one of its arrays with {--column}. ")
            + f"It holds: {everything or 'none'}."
        )
    array, others = arrays[names[0]], [name for name in arrays if name not in names]
    use = Use(shape=array.shape[1:])
    if array.columns:
        use.used, use.named, use.label = array.columns, True, others[0]
    elif names[0]:
        use.used = names
        use.left_out = {
            name: "weights" if name == options.weights else f"shape {arrays[name].shape}"
            for name in others
        }
    if len(use.shape) > 1:
        shape, size = " x ".join(map(str, use.shape)), math.prod(use.shape)
        use.notes.append(f"each {shape} sample is flattened to {size:,} numbers")
    return use


def _refuse_listed_vectors(columns: list[Column]) -> None:
    for column in (column for column in columns if column.kind == "text"):
        inside = (leaf for cell in column.cells[:20] for leaf in leaves(cell, column.name))
        for path, value in inside:
            if path != column.name and _cells.kind(value) == "vector" and not role(path):
                raise InputError(
                    f"a record holds several vectors under {column.name!r}. "
                    + message("To take each as a sample, pass {--column} {path}.", path=path)
                )


def not_data(columns: list[Column], named: bool, labeled: bool, leading: bool) -> dict[Column, str]:
    """The reason to leave out each column that is not data.

    ``leading`` says that no index stands before these, so that the first may be one.
    """
    has_x = any(c.name.lower() == "x" for c in columns)
    reasons = {c: why for c in columns if (why := _alone(c, has_x, labeled))}
    left = [c for c in columns if c not in reasons]
    if any(c.kind == "vector" for c in left):
        return reasons | {c: "beside the vectors" for c in left if c.kind != "vector"}
    numbers = [c for c in left if c.kind == "number"]
    if labeled and len(numbers) == 2 and numbers[1].name.lower() in _COUNT_NAMES:
        reasons[numbers[0]] = "label"
    stem, size = Counter(c.stem for c in numbers).most_common(1)[0] if numbers else (None, 0)
    series = stem is not None and named and size >= (_PATTERN if stem else 2)
    if series and size >= 0.6 * len(numbers) and not labeled:
        strays = [c for c in numbers if c.stem is None and _cells.kind(c.name) == "text"]
        reasons |= dict.fromkeys(strays, "not one of the numbered columns")
    first = next((c for c in columns if c.kind != "missing"), None) if leading else None
    for c in numbers:
        may_count = c is first or (named and not labeled)
        if may_count and (c.stem is None or not named) and _numbers_rows(c, numbers, named):
            reasons[c] = "id"
    if numbers:
        reasons |= {c: "true or false" for c in left if c.kind == "flag"}
    return reasons


def _alone(column: Column, has_x: bool, labeled: bool) -> str | None:
    """The reason to leave a column out that needs no look at the others."""
    name = column.name.lower()
    if column.kind in ("missing", "text"):
        return "text" if column.kind == "text" else "empty"
    if column.kind == "vector":  # fractions are no token ids, masks or labels, whatever their name
        fractional = any(re.search(r"\.\d*[1-9]", str(cell)) for cell in column.cells[:20])
        return None if fractional else role(column.name) or ("mask" if "mask" in name else None)
    if labeled and (name in _SITE_NAMES or name in _TOTAL_NAMES):
        return "total" if name in _TOTAL_NAMES else "id"
    return "label" if name == "y" and not has_x else role(column.name)


def _row_names(columns: list[Column], reasons: dict[Column, str]) -> Column | None:
    """The ids of taxa, whose lineages repeat, or the first column of text, or else of ids."""
    for column in columns:
        if column in reasons and re.fullmatch(r"#?(otu|asv|feature)[ _.]?(id)?", column.name, re.I):
            return column
    nameable = [c for c in columns if reasons.get(c) in ("text", "id", "label", "index")]
    return min(nameable, key=lambda c: c.kind != "text") if nameable else None


def _numbers_rows(column: Column, numbers: list[Column], named: bool) -> bool:
    """Whether a column counts the rows or, having no name, gives each its own integer."""
    values = column.integers
    if values is None or len(values) < 3 or len(numbers) < 2:
        return False
    alone = all(c is column or c.integers is None for c in numbers)
    if all(b - a == 1 for a, b in pairwise(values)):
        return alone or len(values) >= _PATTERN
    distinct = len(set(values)) == len(values) >= _PATTERN
    return alone and distinct and not named


def _check(used: list[Column], columns: list[Column], reasons: dict[Column, str]) -> None:
    if not used:
        found = listing([f"{c.shown} ({reasons[c]})" for c in columns])
        raise InputError(
            f"it has no column of numbers to use. Left out: {found}. "
            + message("To use one of those all the same, pass {--column}.")
        )
    vectors = [c.name for c in used if c.kind == "vector"]
    if vectors and len(used) > 1:
        raise InputError(
            message("a column of vectors must be used alone. Choose one with {--column}: ")
            + f"{listing(vectors)}."
        )


def _on_whole_numbers(used: list[Column]) -> list[str]:
    whole = [c.shown for c in used if c.integers is not None]
    if not 0 < len(whole) <= min(3, len(used) / 3):
        return []
    advice = message("If that is a label or an id, leave it out with {--exclude}")
    return [f"used as data, though whole numbers only: {listing(whole)}. " + advice]
