"""The words of many texts at once, as hashes. All the work per character is NumPy's.

NumPy lets go of the interpreter, so batches of texts run on several threads.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa.kinds.text._spelling import folded
from diversa.kinds.text._tokens import COMBINING, UNSPACED, compiled

ODD = np.uint64(0x9E3779B97F4A7C15)
_INVERSE, _ZERO = np.uint64(pow(int(ODD), -1, 2**64)), np.uint64(0)
#: The arrays of this many characters stay in the cache, and threads seldom wait for each other.
BATCH = 2**17
_BYTES_PER_CHARACTER = 64

# What a character is to a word. In a script without spaces, each letter is a word.
_GAP, _LETTER, _ALONE, _COMBINING = range(4)
_PATTERNS = {
    _ALONE: rf"[[{UNSPACED}]&&[\p{{L}}\p{{N}}]]",
    _LETTER: r"[\p{L}\p{N}_]",
    _COMBINING: COMBINING,
}
# Flags for a character that cannot be folded alone, and for one that has not been met yet.
_IN_CONTEXT, _UNKNOWN = 4, 8
_COMPOSING = r"[\p{M}\u1100-\u11ff]"
#: For each character, a hash of its folded form, with its role and flags in the lowest byte. A gap
#: has no hash. It fills as characters are met, since all of Unicode would take seconds.
_CHARACTERS = np.full(0x110000, _UNKNOWN, np.uint64)


def batches(texts: Sequence[str]) -> Iterator[slice]:
    """Runs of texts that are best hashed together."""
    start, size = 0, 0
    for stop, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= BATCH or stop == len(texts):
            yield slice(start, stop)
            start, size = stop, 0


class Words:
    """The folded words of some texts. Places count in the folded texts, joined by one character."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._codes = _code_points("\n".join(texts))
        values, roles = _characters(self._codes)
        ends = _ends(texts)
        if roles.max(initial=0) >= _IN_CONTEXT:
            texts, places = list(texts), np.flatnonzero(roles >= _IN_CONTEXT)
            for i in np.unique(np.searchsorted(ends, places, "right")).tolist():
                texts[i] = folded(texts[i])
            self._codes = _code_points("\n".join(texts))
            values, roles = _characters(self._codes)
            ends, roles = _ends(texts), roles % _IN_CONTEXT
            values &= ~np.uint64(_IN_CONTEXT)
        self.starts, self.stops = _bounds(roles, values)
        #: The number of the first word of each text, and then that of all words.
        self.firsts = np.append(0, np.searchsorted(self.starts, ends))
        self._sums, self._inverses = polynomial_sums(values, self.stops)

    def ids(self) -> Array:
        """32 bits for each word, which are never all 0."""
        return (mixed(self._sums * self._inverses.take(self.starts)) >> 32).astype(np.uint32) | 1

    def start_with_digits(self) -> Array:
        return self._codes.take(self.starts) - ord("0") < 10

    def letters(self) -> Array:
        """For each text, a hash of its words' letters that knows nothing of the gaps."""
        before = np.append(0, np.cumsum(self.stops - self.starts))
        closed_up = self._sums * self._inverses.take(self.starts - before[:-1])
        sums = np.append(_ZERO, np.cumsum(closed_up))[self.firsts]
        return mixed(np.diff(sums) * self._inverses[before[self.firsts[:-1]]])


def polynomial_sums(values: Array, stops: Array) -> tuple[Array, Array]:
    """A sum for each run of ``values``, which are 0 between runs and are overwritten; and inverses.

    A run's hash (Karp and Rabin) is its sum, moved back by the inverse at the place of its start.
    """
    size = max(len(values) + 1, 2 * BATCH)
    powers, inverses = (_kept_powers if size == 2 * BATCH else _powers)(size)
    values *= powers[: len(values)]
    return np.diff(np.cumsum(values).take(stops - 1), prepend=_ZERO), inverses


def mixed(values: Array) -> Array:
    """Whole numbers as 64 bits each, of which the high ones depend on all."""
    values = values.astype(np.uint64)
    values *= ODD
    values ^= values >> np.uint64(32)
    values *= ODD
    return values


def _ends(texts: Sequence[str]) -> Array:
    return np.cumsum(np.fromiter(map(len, texts), int, len(texts)) + 1)


def _powers(size: int) -> tuple[Array, Array]:
    return np.cumprod(np.full(size, ODD)), np.cumprod(np.full(size, _INVERSE))


_kept_powers = cache(_powers)


def _code_points(text: str) -> Array:
    job = f"reading the words of a text of {len(text):,} characters"
    _memory.require(_BYTES_PER_CHARACTER * len(text), job, "Split it.")
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _characters(codes: Array) -> tuple[Array, Array]:
    """Each one's entry in the table, and its role with its flags."""
    values = _CHARACTERS.take(codes, mode="wrap")
    roles = values.astype(np.uint8)
    if roles.max(initial=0) < _UNKNOWN:
        return values, roles
    for code in np.unique(codes[roles == _UNKNOWN]).tolist():
        _CHARACTERS[code] = _entry(chr(code))
    return _characters(codes)


def _entry(character: str) -> int:
    form, flag = folded(character), 0
    if len(form) != 1 or compiled(_COMPOSING).match(form):
        form, flag = character, _IN_CONTEXT
    role = next((role for role, rule in _PATTERNS.items() if compiled(rule).match(form)), _GAP)
    return flag | (role and role | int(mixed(np.array([ord(form)]))[0]) >> 8 << 8)


def _bounds(roles: Array, values: Array) -> tuple[Array, Array]:
    """Where each word starts and stops. A mark that belongs to no word loses its value."""
    in_word = np.zeros(len(roles) + 2, bool)
    if roles.max(initial=0) <= _LETTER:
        in_word[1:-1] = roles.view(bool)
        edges = np.flatnonzero(in_word[1:] != in_word[:-1])
        return edges[::2].copy(), edges[1::2].copy()
    # A combining mark is what the character before it is.
    latest = np.maximum.accumulate(np.where(roles == _COMBINING, 0, np.arange(1, len(roles) + 1)))
    bases = np.append(np.uint8(_GAP), roles)[np.append(0, latest)]
    in_word[1:-1] = bases[1:] != _GAP
    values *= in_word[1:-1]
    is_start = (roles == _ALONE) | ((roles == _LETTER) & (bases[:-1] != _LETTER))
    is_last = in_word[1:-1] & (np.append(is_start[1:], True) | ~in_word[2:])
    return np.flatnonzero(is_start), np.flatnonzero(is_last) + 1
