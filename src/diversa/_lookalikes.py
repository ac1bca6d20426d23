"""Texts that are molecules or biological sequences, and so are poorly compared by their words."""

import re
from collections.abc import Sequence

_PATTERNS = {
    "sequences": re.compile(r"[ACGTUN]{12,}|[acgtun]{12,}|[A-Z]{25,}"),
    # A name may follow. Asking for a carbon and one more sign rules out "1", "C", "no" and "I do".
    "molecules": re.compile(
        r"(?=\S*[Cc])(Cl|Br|\[[\w@+-]+\]|[BCNOPSFIbcnops\d()=#/\\%.-]){2,}(\s+\S+)?"
    ),
}


def mostly_match(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    """Whether over 80% of the texts do, judged by their first 1,000 characters."""
    return sum(bool(pattern.fullmatch(text[:1000])) for text in texts) > 0.8 * len(texts)


def likely_kind(texts: Sequence[str]) -> str | None:
    """What the texts look like: "sequences", "molecules", or None for ordinary text."""
    return next((kind for kind, pattern in _PATTERNS.items() if mostly_match(pattern, texts)), None)
