"""A table with a row per taxon: a column of names, a column of counts, and perhaps a site.

Without counts, a row is one individual. With several columns of counts, each of those is a site.
The names say which rows are species, and which count the same organisms again.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, concatenated, first_true
from diversa._core._display import count
from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._reading import Options, Use, listing, naming
from diversa.data.meaning._number_columns import not_data
from diversa.data.meaning._numbers import NumberPass
from diversa.data.tables._shard import Column, matching
from diversa.data.tables._table import Table

# A taxon as sequencing pipelines call it: by number, lineage, hash or sequence.
_PLAINLY_TAXON = re.compile(r"(?i:z?otu|asv)[_ -]?\d+|[a-z]__.*")
TAXON = re.compile(rf"{_PLAINLY_TAXON.pattern}|.*;.*|[0-9a-f]{{32}}|[ACGT]{{30,}}")
_TOTAL = re.compile(r"(grand |sub-? ?)?totals?:?|sum|all", re.IGNORECASE)
_UNCLASSIFIED = re.compile(
    r"([a-z]__)?(un|not )(classified|assigned)( reads)?([;|].*)?", re.IGNORECASE
)
# Among words or classes, these would be names like any other.
_NO_TAXON = re.compile(
    r"unknown|unidentified|undetermined|unmapped|no hits?|others?|root|nan"
    rf"|(cannot be assigned|belongs?) to .*|{_TOTAL.pattern}|.* (sub)?total",
    re.IGNORECASE,
)
_DOMAINS = {"bacteria", "archaea", "eukaryota", "viruses"}
# From the lowest up. A rank is also written as its first letter.
_RANKS = ("species", "genus", "family", "order", "class", "phylum", "kingdom", "domain")
_RANK_CELL = re.compile(
    rf"[URDKPCOFGS]\d*|-|(?i:(sub|super)?({'|'.join(_RANKS)})|no rank|clade|strain|root)"
)


# These patterns match a whole heading, as `phrase` spells it.
_SUFFIX = r"( ?(id|name|code|no|number))?"
PLACE = re.compile(
    r"(site|(sub)?plot|quadrat|transect|station|location|locality|trap|stand|community)" + _SUFFIX
)
_SITE = re.compile(rf"{PLACE.pattern}|(sample|file){_SUFFIX}")
_UNIT = re.compile(r"(z?otu|asv)( ?id)?|feature ?id")
# The best first.
_SPECIES = (
    re.compile(r"(scientific|latin|species|tax|taxon|clade) ?name"),
    re.compile(r"species|taxon|taxa|spp?"),
    re.compile(r"(species|spp?) ?(code|id)|common ?name"),
)
ABOUT_SPECIES = re.compile(
    r".*(species|tax(on|a)|otu|asv|genus|scientific|feature|clade|representative).*"
)
_LINEAGE = re.compile(r"(.* )?(lineage|taxonomy)")
_TAXON_ID = re.compile(r"(.* )?tax(on|onomy)? ?id")
_RANK = re.compile(r"(tax(on|onomy|onomic)? ?)?rank( code)?|tax(on|onomy|onomic) (lvl|level)")
_COUNT = re.compile(
    r"((n|no|num|number|read|individual|rel|relative|percent) (of )?)?"
    r"(counts?|abundance|freq|frequency|reads|individuals|cover|biomass|density|quantity)"
)
# Where the columns may be sites, N may be the north.
_AMOUNT = re.compile(r"n|no|num|number|value|total")
_SHARE = re.compile(r"(.* )?(%|percent(age)?|pct|frac(tion)?|share|proportion|rel(ative)?)( .*)?")


class Community(NamedTuple):
    #: Sites x species.
    counts: Array
    sites: list[str] | None
    species: list[str] | None
    use: Use
    #: Whether each site is a row of the table.
    sites_are_rows: bool = False


class Likelihood(IntEnum):
    """That a table holds abundances. The levels lead to silence, a note, a question, a survey."""

    NONE, SLIGHT, UNCLEAR, SURE = range(4)


def phrase(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
    return " ".join(re.findall(r"[^\W_]+|%", spaced.lower()))


def are_taxa(names: Sequence[str] | None) -> bool:
    names = (names or [])[:1000]
    return 2 * sum(bool(TAXON.fullmatch(name)) for name in names) > len(names)


def _are_ranks(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_RANK_CELL.fullmatch(cell)) for cell in cells) > len(cells)


def _no_taxa(names: Sequence[str], of_organisms: bool) -> set[str]:
    """The names of what was not identified, and of totals."""
    found = {name for name in names if not name or _UNCLASSIFIED.fullmatch(name)}
    if of_organisms:
        found |= {n for n in names if _NO_TAXON.fullmatch(n) or _cells.kind(n) == "missing"}
    return found


def ranks_in(totals: Mapping[str, float], has_ids: bool) -> dict[str, str] | None:
    """Each name's rank, if the names and their counts show that some taxa contain others.

    ``has_ids`` says that they are a taxonomy's own, so that "Viruses" is the whole domain.
    """
    names = list(totals)
    for separator in "|;":
        below: dict[str, float] = defaultdict(float)
        for name in names:
            below[name.rpartition(separator)[0]] += totals[name]
        parents = below.keys() & totals.keys()
        ends = {name: name.rpartition(separator)[2].strip() for name in names} if parents else {}
        has_prefixes = any(end[1:3] == "__" for end in ends.values())
        # A short lineage may also be of organisms that could not be told further.
        is_whole = separator == "|" or parents == below.keys() - {""}
        is_summed = is_whole and all(totals[name] >= 0.99 * below[name] for name in parents)
        if has_prefixes and (is_summed or separator == "|"):
            return {name: end.partition("__")[0] for name, end in ends.items()}
        if parents and is_summed:
            return {name: "" if name in parents else "species" for name in names}
    if has_ids and any(name.lower() in _DOMAINS for name in names):
        return {name: "domain" if name.lower() in _DOMAINS else "species" for name in names}
    return None


def lowest_rank(ranks: set[str]) -> set[str]:
    """The spellings of species among these, or else of the lowest main rank."""
    spellings = ({r for r in ranks if r.lower() in (rank, rank[0])} for rank in _RANKS)
    return next(filter(None, spellings), ranks)


def check_counts(counts: Array, table: Table) -> None:
    """``counts`` has a row for each of the table's, and may be sparse."""
    cells = counts.tocoo() if hasattr(counts, "tocoo") else None
    values = counts.ravel() if cells is None else cells.data
    is_sound = (values >= 0) & (values < np.inf)
    if not is_sound.all():
        at = first_true(~is_sound)
        row = at // counts.shape[1] if cells is None else int(cells.row[at])
        raise InputError(
            f"{table.where(row)} has a negative or non-finite abundance. Use counts of 0 or more."
        )


def of_taxon_rows(table: Table, options: Options) -> Community | None:
    """None if no column names the rows as taxa."""
    headings = _headings_of(table, options)
    if headings is None or headings.name is None:
        return None
    rows = _TaxonRows(table, options, headings, headings.name)
    return None if rows.are_sites() else rows.community()


def likelihood_of_rows(table: Table, options: Options) -> tuple[Likelihood, bool]:
    """That the rows list taxa, and whether that rests on its numbers looking like counts."""
    headings = _headings_of(table, options)
    if headings is None or (name := headings.name) is None:
        return Likelihood.NONE, False
    if any(column.kind == "text" for column in headings.chosen):  # those are the samples
        return Likelihood.NONE, False
    are_counted = bool(_headed(headings.numbers, _COUNT, _AMOUNT))
    are_otus = phrase(name.name).startswith(("otu", "asv"))
    is_report = bool(headings.numbers and (headings.ranks or headings.ids or are_otus))
    are_plain = all(map(_PLAINLY_TAXON.fullmatch, _words(name.cells)[:5]))
    if not (is_report or are_plain or _headed([name], _UNIT, *_SPECIES)):
        if are_counted and (
            headings.sites or headings.are_organisms(name) or _is_crossed(headings)
        ):
            return Likelihood.UNCLEAR, False
        if are_counted:
            return Likelihood.SLIGHT, False
        return Likelihood.UNCLEAR if headings.are_organisms(name) else Likelihood.NONE, True
    best = Likelihood.UNCLEAR if any(map(_is_prose, headings.others)) else Likelihood.SURE
    if are_counted or is_report or (headings.sites and not headings.numbers):
        return best, False
    if _has_repeats(name):  # a row is an individual, and its numbers are its measurements
        return Likelihood.UNCLEAR if headings.sites else Likelihood.NONE, False
    return best, True


def _is_crossed(headings: "_Headings") -> bool:
    """Whether two columns of labels both repeat, as sites and species do."""
    labels = [c for c in (headings.name, *headings.others) if c and c.kind == "text"]
    return len(labels) == 2 and all(_has_repeats(c) and not _is_prose(c) for c in labels)


def _is_prose(column: Column) -> bool:
    words = [len(cell.split()) for cell in _words(column.cells) if not TAXON.fullmatch(cell)]
    return sum(words) > 5 * len(column.cells)


def _headings_of(table: Table, options: Options) -> "_Headings | None":
    shard = table.first
    if shard.arrays is not None or shard.kind or any(c.kind == "vector" for c in shard.columns):
        return None
    if are_taxa(shard.names) and not options.transpose:
        return None
    with naming(shard.reading.name):
        return _Headings(table, options)


def _headed(columns: Iterable[Column], *patterns: re.Pattern[str]) -> list[Column]:
    return [c for c in columns if any(pattern.fullmatch(phrase(c.name)) for pattern in patterns)]


def _words(cells: Sequence[object]) -> list[str]:
    return list(map(_cells.word, cells))


class _Headings:
    """What the columns may be, by their names and their first cells."""

    def __init__(self, table: Table, options: Options) -> None:
        shard = table.first
        excluded = matching(shard.columns, options.exclude, "exclude")
        columns = [c for c in shard.columns if c not in excluded]
        self.chosen = [
            c for c in matching(shard.columns, options.columns, "column") if c in columns
        ]
        index = {c: "index" for c in columns if c.shown in shard.index}
        rest = [c for c in columns if c not in index]
        #: Why each column holds no counts.
        self.reasons = index | not_data(rest, shard.named, True, len(rest) == len(shard.columns))
        self.reasons |= dict.fromkeys(excluded, "excluded")

        texts = [c for c in columns if c.kind == "text"]
        ranks = _headed(texts, _RANK) if shard.named or not texts[1:] else texts
        self.ranks = [c for c in ranks if _are_ranks(_words(c.cells))][:1]
        self.ids = _headed(columns, _TAXON_ID)
        # A column of counts that is called Plot 1 is no list of sites.
        self.sites = [c for c in _headed(columns, _SITE) if c in self.reasons or _has_repeats(c)]
        described = {*self.reasons, *self.ids, *self.sites}
        self.numbers = [c for c in columns if c not in described]

        texts = [c for c in texts if c not in self.ranks]
        codes = [c for c in columns if c.kind == "missing" or (c.kind == "number" and c.integers)]
        if self.numbers[1:] and not _headed(self.numbers, _COUNT, _AMOUNT):
            codes = [c for c in codes if c is columns[0]]  # further on, "species" counts them
        codes = [c for c in codes if c.kind != "missing" or self.sites]
        self.name = self._of_taxa(texts, texts + codes, options.transpose)
        self.numbers = [c for c in self.numbers if c is not self.name]
        if self.name and not self.numbers:  # counts that look like ids, totals or words
            self.numbers = [c for c in _headed(rest, _COUNT, _AMOUNT) if not _counts_rows(c)]
        unknown = [c for c in texts if c not in (*self.ids, *self.sites) and not _is_time(c)]
        self.name = self.name or self._of_any_kind(unknown, shard.named)
        self.sites = [c for c in self.sites if c is not self.name and c.kind != "missing"]
        known = {self.name, *self.ids, *self.ranks, *self.numbers}
        #: Those that might tell the sites apart.
        self.others = [c for c in columns if c not in known and c.kind != "missing"]
        self.genus = [c for c in texts if phrase(c.name) == "genus" and c is not self.name]

    @staticmethod
    def _of_taxa(texts: list[Column], labels: list[Column], are_rows: bool) -> Column | None:
        """Ids of OTUs come before their species, which may repeat or be unknown."""
        first = texts[:1]
        are_rows = are_rows or bool(_headed(texts, _LINEAGE))
        found = _headed(labels, _UNIT)
        found += [c for c in first if are_taxa(_words(c.cells))]
        found += [c for c in first if are_rows and not (_has_repeats(c) or _headed([c], _SITE))]
        found += [c for pattern in _SPECIES for c in _headed(labels, pattern)]
        found += _headed(first, ABOUT_SPECIES)
        return found[0] if found else None

    def _of_any_kind(self, texts: list[Column], named: bool) -> Column | None:
        """Under any other heading, it takes a table that is plainly a list."""
        chosen = [c for c in texts if c in self.chosen]
        amounts = [c for c in self.numbers if not _headed([c], _SHARE)] or self.numbers
        is_counted = bool(_headed(amounts, _COUNT)) and any(map(_has_repeats, self.sites))
        # A list of words under a heading that says nothing may have lost its first to that.
        is_listed = not amounts and (self.sites or not named)
        is_list = len(amounts) == 1 or is_counted or is_listed or self.ranks or self.ids
        if not texts or not (chosen or is_list):
            return None
        found = chosen or _headed(texts, ABOUT_SPECIES, _LINEAGE)
        found += [c for c in texts if phrase(c.name) == "name"]
        return (found or [c for c in texts if not _has_repeats(c)] or texts[::-1])[0]

    def are_organisms(self, name: Column) -> bool:
        is_so_headed = _headed([name], ABOUT_SPECIES, *_SPECIES) and phrase(name.name) != "feature"
        return bool(is_so_headed or self.ranks or self.ids or are_taxa(_words(name.cells)))


def _has_repeats(column: Column) -> bool:
    return len(set(_words(column.cells))) < len(column.cells)


def _counts_rows(column: Column) -> bool:
    return column.integers == list(range(1, len(column.cells) + 1))


def _numbered(keys: Iterable[str]) -> tuple[list[str], Array]:
    """The distinct keys in their order, and each key's place among those."""
    places: dict[str, int] = {}
    codes = np.fromiter((places.setdefault(key, len(places)) for key in keys), np.int64)
    return list(places), codes


def _pairs(first: Array, second: Array) -> int:
    """How many distinct ones two arrays of codes make."""
    return len(np.unique(first * (second.max(initial=0) + 1) + second))


class _TaxonRows:
    def __init__(self, table: Table, options: Options, headings: _Headings, name: Column) -> None:
        self._table, self._options, self._headings, self._name = table, options, headings, name
        self._chosen = [
            c
            for c in headings.chosen
            if c.kind == "number" and c not in (name, *headings.sites) and not _is_time(c)
        ]
        self._notes: list[str] = []
        table.load([c.shown for c in (name, *headings.genus, *headings.sites, *headings.ranks)])
        self._check_files()
        self._names, self._taxon = _numbered(self._full_names())

    def _cells(self, column: Column) -> list[str]:
        return _words(self._table.cells(column.shown))

    def _error(self, text: str) -> InputError:
        return InputError(f"{self._table.files.name}: " + text)

    def _check_files(self) -> None:
        first = self._table.first
        needed = {c.name for c in (self._name, *self._headings.sites, *self._headings.ranks)}
        may_differ = first.named and self._options.columns
        for reading in self._table.readings:
            names = set(reading.anatomy.names or first.names)
            if not (needed <= names if may_differ else names == set(first.names)):
                raise InputError(
                    f"{reading.name}: its columns differ from those of {first.reading.name}. "
                    "Give all files the same columns."
                )

    def _full_names(self) -> list[str]:
        """Beside a genus, a species may be only its epithet, which other genera use too."""
        names = self._cells(self._name)
        if not self._headings.genus or phrase(self._name.name) != "species":
            return names
        pairs = zip(self._cells(self._headings.genus[0]), names, strict=True)
        return [
            f"{g} {name}" if re.fullmatch(r"[a-z][a-z.-]+", name) else name for g, name in pairs
        ]

    @property
    def _names_repeat(self) -> bool:
        return len(self._names) < len(self._taxon)

    def are_sites(self) -> bool:
        """Whether the taxon only describes a site, as a host does beside its parasites' counts."""
        headings = self._headings
        numbers = self._chosen or headings.numbers
        if not numbers or _headed(numbers, _COUNT, _AMOUNT) or self._name in headings.chosen:
            return False
        if are_taxa([c.name for c in numbers]) or (self._chosen[1:] and self._names_repeat):
            return True
        sites = headings.sites
        return bool(sites) and len(set(self._joined(sites))) == len(self._taxon)

    def _joined(self, columns: list[Column]) -> Iterable[str]:
        return map(" ".join, zip(*map(self._cells, columns), strict=True))

    @cached_property
    def _site_columns(self) -> list[Column]:
        headings = self._headings
        chosen = [c for c in headings.chosen if c in headings.others and c not in self._chosen]
        if chosen or headings.sites or _pairs(self._files[1], self._taxon) == len(self._taxon):
            return chosen or headings.sites
        # A family or a trait goes with its taxon, and a tag with its row. A site does neither.
        self._table.load([c.shown for c in headings.others])
        codes = {c: _numbered(self._cells(c))[1] for c in headings.others}
        varying = [
            column
            for column, code in codes.items()
            if _pairs(self._taxon, code) > len(self._names) and code.max() + 1 < len(code)
        ]
        if varying[1:] or any(c.position > self._name.position for c in varying):
            raise self._error(
                f"names repeat in the column {self._name.shown!r}, and it is unclear whether the "
                f"rows are of several sites, told apart by: {listing([c.shown for c in varying])}. "
                + message("Name the sites' column with {--column}, or for one site, leave those ")
                + message("out with {--exclude}.")
            )
        return varying

    @cached_property
    def _sites(self) -> tuple[list[str], Array]:
        """Their names, and each row's. Without a column of them, each file is one."""
        return _numbered(self._joined(self._site_columns)) if self._site_columns else self._files

    @cached_property
    def _files(self) -> tuple[list[str], Array]:
        size = len(self._taxon)
        if len(self._table.files.paths) == 1:
            return [], np.zeros(size, np.int64)
        return _numbered(self._table.place(row)[0].name for row in range(size))

    def _count_columns(self) -> list[Column]:
        numbers = self._headings.numbers
        is_long = bool(self._site_columns) or self._names_repeat
        if is_long and self._chosen[1:]:
            raise self._error(message("one column holds its counts. Pass only that to {--column}."))
        if self._chosen:
            return self._chosen
        if not numbers and not (is_long or self._name in self._headings.chosen):
            raise self._error(
                "it has no counts, and no name repeats. If each row is one individual, pass "
                + message("{--column} {name!r}.", name=self._name.shown)
            )
        if not numbers:
            return []
        named = _headed(numbers, _COUNT, _AMOUNT) if is_long else _headed(numbers, _COUNT)
        plain = [c for c in named if not _headed([c], _SHARE)] or named
        if is_long and len(plain) == 1:
            return plain
        if not named and self._name in self._headings.chosen:
            return []
        if len(numbers) == 1 and _pairs(self._sites[1], self._taxon) == len(self._taxon):
            return numbers
        shared = self._behind_shares(numbers)
        if len(shared) == 1 or (shared and not is_long):
            return shared
        is_report = self._headings.ranks and (
            not self._table.first.named or _headed(numbers, re.compile(".* reads"))
        )
        if not (is_long or named or is_report):
            return numbers
        other = "If each row is one individual, pass {--column} {name!r}."
        if named or not is_long:
            other = "If each is a site, name them all."
        names = listing([c.shown for c in numbers])
        raise self._error(
            f"it has a row per taxon, and its counts may be in: {names}"
            + message(". Say which with {--column}. " + other, name=self._name.shown)
        )

    def _behind_shares(self, numbers: list[Column]) -> list[Column]:
        """A report gives its counts once more as percentages, and its other numbers not."""
        whole = [c for c in numbers if c.integers is not None]
        shares = [c for c in numbers if c.integers is None]
        shares = _headed(shares, _SHARE) if self._table.first.named else shares[:1]
        if not (whole and shares):
            return []
        values, site = self._values([*shares, *whole], by_name=True), self._sites[1]
        found = []
        for share in shares:
            fitting = [c for c in whole if _is_share(values[share], values[c], site)]
            if not fitting:
                return []
            # Rounding can hide the difference between a count and its larger part.
            found.append(max(fitting, key=lambda c: values[c].sum()))
        return list(dict.fromkeys(found))

    def _values(self, columns: list[Column], *, by_name: bool) -> dict[Column, Array]:
        every, wanted = self._table.first.columns, set(columns)
        options = replace(self._options, columns=tuple(c.shown for c in columns))
        if not by_name:
            others = (c.shown for c in every if c not in wanted and c.kind != "missing")
            options = replace(options, columns=(), exclude=(*options.exclude, *others))
        run = NumberPass(self._table, options)
        values = concatenated([batch.values for batch in run.batches(whole=True)])
        used = set(run.uses[self._table.first.reading.shard].used)
        return dict(zip((c for c in every if c.shown in used), values.T, strict=True))

    def _counted(self, values: Array) -> Array:
        """Which rows are species. The others are noted."""
        names, taxon, headings = self._names, self._taxon, self._headings
        aside = _no_taxa(names, headings.are_organisms(self._name))
        is_kept = np.array([name not in aside for name in names])[taxon]
        if self._site_columns:
            sites, site = self._sites
            is_kept &= np.array([not _TOTAL.fullmatch(name) for name in sites])[site]
        self._note(~is_kept, "no taxon")
        sums = zip(names, np.bincount(taxon, values.sum(axis=1)).tolist(), strict=True)
        totals = {name: total for name, total in sums if name not in aside}
        if headings.ranks:
            ranks, rank = _numbered(self._cells(headings.ranks[0]))
        elif by_name := ranks_in(totals, bool(headings.ids)):
            ranks, rank = [by_name.get(name, "") for name in names], taxon
        else:
            return is_kept
        lowest = lowest_rank({ranks[i] for i in np.unique(rank[is_kept])})
        is_lowest = np.array([name in lowest for name in ranks])[rank]
        self._note(is_kept & ~is_lowest, f"not of the rank {listing(sorted(lowest))}")
        return is_kept & is_lowest

    def _note(self, is_left_out: Array, why: str) -> None:
        if size := int(is_left_out.sum()):
            names = [self._names[i] or "(no name)" for i in np.unique(self._taxon[is_left_out])]
            ends = list(dict.fromkeys(name.rpartition("|")[2] for name in names))
            self._notes.append(f"left out {count(size, 'row')} as {why}: {listing(ends)}")

    def community(self) -> Community:
        columns = self._count_columns()
        values = np.ones((len(self._taxon), 1))
        if columns:
            # Choosing all sites by name would hide one whose first rows are empty.
            are_all = len(columns) > 1 and columns == self._headings.numbers
            read = self._values(columns, by_name=not are_all)
            columns, values = list(read), np.array(list(read.values())).T
        check_counts(values, self._table)
        is_kept = self._counted(values)
        if not is_kept.any():
            raise self._error(f"it has no species: {self._notes[0]}. Check the file.")
        taxa, taxon = np.unique(self._taxon[is_kept], return_inverse=True)
        if columns[1:]:
            sites, counts = [c.shown for c in columns], values[is_kept].T
        else:
            sites, counts = self._tally(values[:, 0], taxon, is_kept)
            sites = sites or [c.shown for c in columns]
        species = [self._names[i] for i in taxa]
        self._note_spellings(sites)
        if self._headings.are_organisms(self._name):
            self._note_spellings(species)
        return Community(counts, sites, species, self._use(columns))

    def _note_spellings(self, names: list[str]) -> None:
        """They are not merged, since codes may differ in no more than that."""
        seen: dict[str, str] = {}
        for name in names:
            other = seen.setdefault(" ".join(name.lower().split()).rstrip("."), name)
            if other != name:
                self._notes.append(f"{other!r} and {name!r} count as two. If one, spell them alike")
                return

    def _tally(self, values: Array, taxon: Array, is_kept: Array) -> tuple[list[str], Array]:
        from scipy.sparse import csr_array

        names, site = self._sites
        for column in self._site_columns:
            is_blank = is_kept & (np.array(self._cells(column), object) == "")
            if is_blank.any():
                raise InputError(
                    f"{self._table.where(first_true(is_blank))} has no {column.shown!r}. "
                    + message("Fill it in, or leave the column out with {--exclude}.")
                )
        shape = max(len(names), 1), taxon.max() + 1
        counts = csr_array((values[is_kept], (site[is_kept], taxon)), shape=shape)
        if counts.nnz < len(taxon):
            self._notes.append("rows of the same site and taxon are added up")
        if not names:
            return [], counts.toarray()
        real = [i for i, name in enumerate(names) if name.strip() and not _TOTAL.fullmatch(name)]
        return [names[i] for i in real], counts[real]

    def _use(self, counts: list[Column]) -> Use:
        headings, sites = self._headings, self._site_columns
        how = f"the rows are read as species, named in {self._name.shown}"
        if not counts:
            how = f"each row is read as one individual, named in {self._name.shown}"
        if sites:
            how += f", at the sites in {listing([c.shown for c in sites])}"
        elif self._sites[0] and not counts[1:]:
            how += ", and each file as a site"
        used = counts or [self._name]
        taken = {*used, self._name, *sites, *headings.ranks}
        left_out = {
            c.shown: headings.reasons.get(c, "not the counts")
            for c in self._table.first.columns
            if c not in taken and (c.name or c.kind != "missing")
        }
        return Use([c.shown for c in used], left_out, notes=[how, *self._notes])


def _is_time(column: Column) -> bool:
    return phrase(column.name) in ("year", "month", "date")


def _is_share(shares: Array, counts: Array, site: Array) -> bool:
    """Whether they are in proportion within each site, but for the shares' rounding."""
    digits = next((d for d in range(2, 6) if np.allclose(shares, shares.round(d), 0, 1e-9)), 6)
    scale = np.bincount(site, shares * counts) / np.maximum(np.bincount(site, counts**2), 1)
    return bool(np.allclose(shares, scale[site] * counts, 0, 10.0**-digits))
