"""Texts as a model's answers: what they say without their dress, and how long they are."""

import unicodedata
from itertools import islice

from diversa.kinds.text._tokens import UNSPACED, compiled

_WORD = rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+"
_SENTENCE_END = r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'*]*(?=\s|[^\x00-\x7f])|\n|$"
_LONG_SENTENCE = 25


def plain(text: str) -> str:
    """Without case, spacing, bold type, quotes around it or a final stop. It may be empty."""
    words = unicodedata.normalize("NFC", text).casefold().replace("**", " ").split()
    return " ".join(words).lstrip("\"'`“ ").rstrip("\"'`” .!")


def says_nothing(text: str) -> bool:
    """Its first letter settles that, so a long text is seldom read."""
    return not (any(map(str.isalnum, text)) or plain(text))


def length(text: str) -> int:
    """In words, or in characters of a script without spaces."""
    return len(text.split() if text.isascii() else compiled(_WORD).findall(text))


def opening(text: str, words: int) -> str:
    """The start of the text, of this ``length``."""
    rest = next(islice(compiled(_WORD).finditer(text), words, None), None)
    return text if rest is None else text[: rest.start()].rstrip()


def opening_sentences(text: str, words: int) -> str:
    """The start of the text, up to the end of a sentence that is nearest to this ``length``."""
    start = opening(text, words + _LONG_SENTENCE + 1)
    options = (start[: end.end()].rstrip() for end in compiled(_SENTENCE_END).finditer(start))
    best = min(filter(None, options), key=lambda option: abs(length(option) - words))
    return best if abs(length(best) - words) <= _LONG_SENTENCE else opening(text, words)
