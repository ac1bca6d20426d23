"""Whether a table that was given no kind holds abundances. Only its first rows are looked at.

Names can prove it. Numbers alone cannot, since counts of words or of clicks look the same.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diversa._core._arrays import Array, densify, is_sparse
from diversa._core._errors import InputError
from diversa.data.dataset._abundances import are_habitat
from diversa.data.dataset._samples import Numbers
from diversa.data.dataset._view import View, for_abundances
from diversa.data.meaning import _taxa
from diversa.data.meaning._taxa import Likelihood, phrase
from diversa.data.tables._table import Table
from diversa.kinds._numbers import ABUNDANCE

_ROWS = 256
_FEATURE = re.compile(r"(pixel|px|dim|dimension|emb|embedding|feat|feature)[ \d]+")
# A genus and an epithet with a Latin ending, or a species by its number.
_SPECIES = re.compile(
    r"[A-Z][a-z]+[ ._][a-z]{2,}(a|us|um|is|i|ens|ans)|(?i:spp?|species|taxon)[ ._]?\d+"
)


def likelihood_of(view: View) -> Likelihood:
    options = view.contents.options
    if options.kind:
        return Likelihood.SURE if options.kind == ABUNDANCE else Likelihood.NONE
    if view.embedded or options.embeddings or options.roles or options.skip_bad:
        return Likelihood.NONE
    try:
        return _of_table(for_abundances(view).contents.table, view)
    except InputError:  # the reader of samples says what is wrong, if anything is
        return Likelihood.NONE


def likelihood_of_numbers(values: Array) -> Likelihood:
    """Counts are mostly small, and thin out towards the largest. Pixels and ratings do not."""
    x = _first_rows(values)
    if x.ndim != 2 or x.dtype.kind not in "iuf" or not x.size:
        return Likelihood.NONE
    are_whole = ((x >= 0) & (x == np.floor(x))).all(axis=0)
    if are_whole.mean() < 0.9 or (x := x[:, are_whole]).max() <= 1:
        return Likelihood.NONE
    has_long_tail = np.median(x[x > 0]) <= x.max() / 3 and np.mean(x <= 1) >= 0.1
    is_telling = x.shape[1] >= 4 and x.size >= 40
    return Likelihood.UNCLEAR if has_long_tail and is_telling else Likelihood.SLIGHT


def _first_rows(values: Array) -> Array:
    x = values[:_ROWS]
    return densify(x[:, np.unique(x.indices)[:10_000]]) if is_sparse(x) else np.asarray(x)


def _of_table(table: Table, view: View) -> Likelihood:
    shard, options = table.first, replace(table.options, labeled=True)
    if shard.has_items or _has_signed_numbers(table):
        return Likelihood.NONE
    by_names, needs_numbers = _taxa.likelihood_of_rows(table, options)
    if by_names and not needs_numbers:
        return by_names
    numbers = Numbers(table, options)
    use, values = numbers.use, _first_rows(next(numbers.batches()).values)
    if not use.named:
        return Likelihood.NONE if use.shape[1:] else likelihood_of_numbers(values)
    if _mostly(_FEATURE, list(map(phrase, use.used))):
        return Likelihood.NONE
    if values.shape[1] == len(use.used):
        values = values[:, ~are_habitat(use.used)]
    if not values.size or (values < 0).any():
        return Likelihood.NONE
    if _taxa.are_taxa(use.used) or (use.used[2:] and _mostly(_SPECIES, use.used)):
        return Likelihood.SURE
    by_numbers = likelihood_of_numbers(values)
    if not by_names and not _taxa.PLACE.fullmatch(phrase(use.label or "")):
        return Likelihood.NONE if _holds_items(view) else by_numbers
    # The rows are taxa or places. The columns may still be their traits.
    if by_numbers == Likelihood.UNCLEAR:
        return by_names or Likelihood.SURE
    return Likelihood.UNCLEAR if by_numbers or np.mean(values == 0) >= 0.3 else Likelihood.NONE


def _holds_items(view: View) -> bool:
    """Numbers beside texts are about those."""
    try:
        return view.kind.has_items
    except InputError:
        return False


def _has_signed_numbers(table: Table) -> bool:
    """It spares embeddings a second reading. A survey has few such columns, like a longitude."""
    shard = table.first
    if shard.arrays is not None:
        return False
    if any(column.kind == "vector" for column in shard.columns[:10]):
        return True
    return sum(str(cell).startswith("-") for row in shard.sample[:1] for cell in row.cells) > 5


def _mostly(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(name)) for name in names) > len(names)
