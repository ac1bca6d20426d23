"""Where two texts differ, and how that is shown to people."""

from collections.abc import Callable
from re import Match

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from diversa._core._display import shortened
from diversa.kinds.text._kind import fields_of
from diversa.kinds.text._tokens import UNSPACED, compiled

_WORD = rf"(?:[\w--[{UNSPACED}]]{{1,40}}|\S)"
_PIECE = rf"{_WORD}\s*"
# The words and marks that are shown before and after a difference.
_CONTEXT = 4
_MOST_LISTED, _LONGEST_LISTED = 20, 200


def differing_runs(a: list[str], b: list[str]) -> list[tuple[slice, slice]]:
    """The runs of words that the fewest edits would exchange. One of a pair may be empty."""
    runs, i, j = [], 0, 0
    for same in Levenshtein.editops(a, b, score_hint=32).as_matching_blocks():
        if i < same.a or j < same.b:
            runs.append((slice(i, same.a), slice(j, same.b)))
        i, j = same.a + same.size, same.b + same.size
    return runs


def excerpts(first: str, second: str, width: int) -> tuple[str, str]:
    """Each on a line of about this width, with [what differs]. Both are whole if they fit."""
    one, other = _whole(first), _whole(second)
    if max(len(one), len(other)) <= width:
        old, new = differing_spans(one, other)
        return _bracketed(one, old), _bracketed(other, new)
    if one != other:
        one = _around(first, second, lambda old, _: f"[{shortened(old, width // 2)}]") or one
        other = _around(first, second, lambda _, new: f"[{shortened(new, width // 2)}]") or other
    return shortened(one, width), shortened(other, width)


def differing_spans(first: str, second: str) -> tuple[list[slice], list[slice]]:
    """The characters of each text that stand where the other has other words, or none."""
    a, b = (list(compiled(_WORD).finditer(text)) for text in (first, second))
    runs = _runs([word[0] for word in a], [word[0] for word in b])
    return [_span(a, old) for old, _ in runs], [_span(b, new) for _, new in runs]


def passage_like(item: str, text: str) -> str:
    """The part of a far longer text that is most like an item."""
    item, text = " ".join(item.split()), _whole(text)
    found = fuzz.partial_ratio_alignment(item, text) if len(text) > 1.25 * len(item) else None
    return text[found.dest_start : found.dest_end] if found else text


def marked_differences(text: str, match: str) -> str:
    """As ``wdiff`` marks them: [-the match's words-]{+the text's+}. Spacing is no difference."""

    def marked(old: str, new: str) -> str:
        old, new = (shortened(words, _LONGEST_LISTED) for words in (old, new))
        return (f"[-{old}-]" if old else "") + (f"{{+{new}+}}" if new else "")

    return _around(match, text, marked)


def _whole(text: str) -> str:
    """With the fields that the text itself lacks, such as a system prompt."""
    return " ".join(" ".join(fields_of(text)).split())


def _bracketed(text: str, spans: list[slice]) -> str:
    for span in reversed(spans):
        if text[span]:
            text = f"{text[: span.start]}[{text[span]}]{text[span.stop :]}"
    return text


def _runs(a: list[str], b: list[str]) -> list[tuple[slice, slice]]:
    """Case counts if nothing else does."""
    runs = differing_runs(*([word.casefold() for word in side] for side in (a, b)))
    return runs or differing_runs(a, b)


def _span(words: list[Match[str]], run: slice) -> slice:
    if found := words[run]:
        return slice(found[0].start(), found[-1].end())
    if not words:
        return slice(0, 0)
    place = words[run.start - 1].end() if run.start else words[0].start()
    return slice(place, place)


def _around(first: str, second: str, shown: Callable[[str, str], str]) -> str:
    """The first differences, with a few words around each."""
    a, b = (compiled(_PIECE).findall(_whole(text) + " ") for text in (first, second))
    runs = _runs(*([piece.strip() for piece in side] for side in (a, b)))
    line, done = "", 0
    for old, new in runs[:_MOST_LISTED]:
        after = min(done + _CONTEXT, old.start) if line else 0
        before = max(old.start - _CONTEXT, after)
        line += "".join(a[done:after]) + " … " * (before > after) + "".join(a[before : old.start])
        removed, added = "".join(a[old]), "".join(b[new])
        line += shown(removed.strip(), added.strip()) + " " * (added or removed).endswith(" ")
        done = old.stop
    if len(runs) > _MOST_LISTED:
        return " ".join(line.split()) + f" … and {len(runs) - _MOST_LISTED:,} more"
    rest = "".join(a[done : done + _CONTEXT]) + " …" * (done + _CONTEXT < len(a))
    return " ".join((line + rest).split()) if runs else ""
