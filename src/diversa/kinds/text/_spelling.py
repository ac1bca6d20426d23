"""A text without its spelling: its words in lower case, and the marks that carry meaning."""

import re
import unicodedata

from diversa.kinds.text._tokens import SPACED_WORD, UNSPACED, compiled

_WORD = rf"({SPACED_WORD}|[[{UNSPACED}]&&[\p{{L}}\p{{N}}]][\p{{M}}\u200c\u200d]*)"
_ASCII_WORD = re.compile(r"(\w+)")
_ONLY_WORDS = bytes(c if _ASCII_WORD.match(chr(c)) else ord(" ") for c in range(256))
_RAISED = re.compile("[\u2070-\u207f\xb2\xb3\xb9]+")
_LOWERED = re.compile("[\u2080-\u209c]+")
# What a word processor makes of quotes and hyphens, and what it adds unseen.
_TYPED = dict(zip("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2212", "''\"\"----", strict=True))
_TYPOGRAPHY = re.compile(f"[{''.join(_TYPED)}\u200b\ufeff\xad\ufe0f]")

_PROSE = r"[\s[\p{P}--[\-\#%&*/@\\_()\[\]\{\}\u2032]]]"
_SYMBOL = r"(?:\d|\b[b-hj-z\p{Greek}]\b)"
_PUNCTUATION = rf"""(?x)
      (?: (?<=\d) [^\w\s]+ (?=\d)                  # 1.5
        | (?<=\b\w|\d) [-.:] (?=\w\b)              # p-q
        | (?<={_SYMBOL}|\)) (?: !(?!!) | '+(?!\w) )  # 8! and g'
        | (?<!\w|[.!]) [.!] (?=\w)                 # !ok and .5
      ) (*SKIP)(*FAIL)                             # These carry meaning, and stay.
    | (?<=\w) - (?=\p{{L}})                        # top-up
    | (?<=\p{{L}}{{2}}) \s+ -+ \s+ (?=\p{{L}}{{2}})  # a dash - between words
    | (?<=\w|^) (?: (?!(?<=\s|^)[.!]\w) {_PROSE} )++ (?=\w|$)  # all that stands between two words
    | (?<![.;:?!]) [.;:?!]++ (?=\s|$) | ,          # the end of a clause, after any other mark
"""


def folded(text: str) -> str:
    """In lower case, with one form for each character. Powers and indices stay apart."""
    if text.isascii():
        return text.lower()
    text = _LOWERED.sub(r"_\g<0>", _RAISED.sub(r"^\g<0>", text))
    text = _TYPOGRAPHY.sub(lambda mark: _TYPED.get(mark[0], ""), text)
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    """The folded words."""
    text = folded(text)
    if text.isascii():
        return text.encode().translate(_ONLY_WORDS).decode().split()
    words: list[str] = compiled(_WORD).findall(text)
    return words


def marks(text: str) -> list[str]:
    """What stands before each word and after the last, less spaces and prose's marks."""
    return _marked(text)[::2]


def bare_text(text: str) -> str:
    """A text without its case, its spacing and the punctuation of prose.

    Examples
    --------
    >>> bare_text("Where's my  top-up?"), bare_text("Is 8! over -1.5, if (!ok)?")
    ('wheresmytopup', 'is8!over-1.5if(!ok)')
    """
    text = folded(text)
    return "".join(_marked(text)) or "".join(text.split())


def gaps_and_words(text: str) -> list[str]:
    """Gaps and words by turns, with a gap at each end."""
    pieces: list[str] = (_ASCII_WORD if text.isascii() else compiled(_WORD)).split(text)
    return pieces


def _marked(text: str) -> list[str]:
    pieces = gaps_and_words(compiled(_PUNCTUATION).sub(" ", text))
    pieces[::2] = ["".join(gap.split()) for gap in pieces[::2]]
    for i in range(2, len(pieces) - 1, 2):
        if not pieces[i] and pieces[i - 1][-1].isdigit() and pieces[i + 1][0].isdigit():
            pieces[i] = " "  # two numbers, not one
    return pieces
