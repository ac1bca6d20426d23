"""What the names of taxa say: which are species, and which count the same organisms again."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from diversa.data import _cells

# A taxon as sequencing pipelines call it: by number, lineage, hash or sequence.
TAXON = re.compile(r"(?i:z?otu|asv)[_ -]?\d+|.*;.*|[a-z]__.*|[0-9a-f]{32}|[ACGT]{30,}")
TOTAL = re.compile(r"(grand |sub-? ?)?totals?:?|sum|all", re.IGNORECASE)
_UNCLASSIFIED = re.compile(
    r"([a-z]__)?(un|not )(classified|assigned)( reads)?([;|].*)?", re.IGNORECASE
)
# Among words or classes, these would be names like any other.
_NO_TAXON = re.compile(
    r"unknown|unidentified|undetermined|unmapped|no hits?|others?|root|nan"
    rf"|(cannot be assigned|belongs?) to .*|{TOTAL.pattern}|.* (sub)?total",
    re.IGNORECASE,
)
_DOMAINS = {"bacteria", "archaea", "eukaryota", "viruses"}
# From the lowest up. A rank is also written as its first letter.
_RANKS = ("species", "genus", "family", "order", "class", "phylum", "kingdom", "domain")
_RANK = re.compile(
    rf"[URDKPCOFGS]\d*|-|(?i:(sub|super)?({'|'.join(_RANKS)})|no rank|clade|strain|root)"
)


def are_taxa(names: Sequence[str] | None) -> bool:
    names = (names or [])[:1000]
    return 2 * sum(bool(TAXON.fullmatch(name)) for name in names) > len(names)


def are_ranks(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_RANK.fullmatch(cell)) for cell in cells) > len(cells)


def no_taxa(names: Sequence[str], of_organisms: bool) -> set[str]:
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
