"""Texts as a model's answers: what they say without their dress, and how long they are."""

import unicodedata
from itertools import islice

from diversa.kinds.text._tokens import UNSPACED, compiled

_WORD = rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+"


def plain(text: str) -> str:
    """Without case, spacing, bold type, quotes around it or a final stop. It may be empty."""
    words = unicodedata.normalize("NFC", text).casefold().replace("**", " ").split()
    return " ".join(words).lstrip("\"'`“ ").rstrip("\"'`” .!")


def length(text: str) -> int:
    """In words, or in characters of a script without spaces."""
    return len(text.split() if text.isascii() else compiled(_WORD).findall(text))


def opening(text: str, words: int) -> str:
    """The start of the text, of this ``length``."""
    rest = next(islice(compiled(_WORD).finditer(text), words, None), None)
    return text if rest is None else text[: rest.start()].rstrip()
