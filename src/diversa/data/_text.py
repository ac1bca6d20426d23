"""A file's bytes as text. No byte is ever replaced: one that does not decode is an error."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import IO

from diversa._core._errors import InputError, message

LONGEST_LINE = 2**26
MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
_ASCII = bytes(set(range(1, 128)) - {27})  # UTF-16 has zeros, and ISO 2022 has escapes
_FIRST_BLOCK, _SAMPLE = 2**16, 2**14


class Decoded:
    """``encoding`` is the user's, or is None for as long as all that was read is ASCII."""

    def __init__(
        self, opener: Callable[[], AbstractContextManager[IO[bytes]]], encoding: str | None
    ) -> None:
        self._opener, self._told = opener, encoding
        self.encoding: str | None = None

    @property
    def is_guessed(self) -> bool:
        return not (self._told or self.encoding is None or self.encoding.startswith("utf"))

    def sniffed(self, head: bytes) -> str:
        """The file's first bytes, to tell its format by. It may well be no text."""
        if not self._told and _is_ascii(head):
            return head.decode("ascii")
        return head.decode(self._encoding_of(head), "ignore").lstrip(MARK)

    @cached_property
    def first_lines(self) -> list[str]:
        """Enough of those that are not blank to judge the file by."""
        lines: list[str] = []
        for block in self.blocks():
            lines += [line for line in split_lines(block) if line.strip()]
            if len(lines) >= 12:
                break
        return lines[:200]

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, and without its end."""
        return enumerate((line for block in self.blocks() for line in split_lines(block)), 1)

    def blocks(self, size: int = _FIRST_BLOCK, *, verbatim: bool = False) -> Iterator[str]:
        """Whole lines. Unless ``verbatim``, each ends in a line feed, whatever the file has."""
        ends = io.IncrementalNewlineDecoder(None, translate=not verbatim)
        unfinished: list[str] = []
        for piece in map(ends.decode, self.pieces(size)):
            cut = max(piece.rfind("\n"), piece.rfind("\r")) + 1
            if cut:
                yield "".join([*unfinished, piece[:cut]])
                unfinished = []
            unfinished.append(piece[cut:])
            if sum(map(len, unfinished)) > LONGEST_LINE:
                raise InputError(f"it has a line of over {LONGEST_LINE:,} characters. Split it.")
        if last := "".join([*unfinished, ends.decode("", final=True)]):
            yield last if verbatim or last.endswith("\n") else last + "\n"

    def pieces(self, size: int = _FIRST_BLOCK) -> Iterator[str]:
        """The text, cut anywhere. The first piece is small, since many readers want no more."""
        decoder, position = None, 0
        with self._opener() as file:
            while True:
                raw = file.read(size if position else min(size, _FIRST_BLOCK))
                if decoder is None and (self._told or not _is_ascii(raw)):
                    raw += file.read(_SAMPLE)
                    self.encoding = self.encoding or self._encoding_of(raw)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    yield decoder.decode(raw, final=not raw) if decoder else raw.decode("ascii")
                except UnicodeDecodeError as error:
                    raise self._undecodable(error, position) from None
                if not raw:
                    return
                position += len(raw)

    def _encoding_of(self, raw: bytes) -> str:
        """The name of a codec that leaves a byte-order mark in the text, for writers to copy."""
        name = codecs.lookup(self._told or _detected(raw)).name.removesuffix("-sig")
        if name in ("utf-16", "utf-32"):
            name += "-be" if raw.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        return "utf-8" if name == "ascii" and not self._told else name

    def _undecodable(self, error: UnicodeDecodeError, position: int) -> InputError:
        with self._opener() as file:
            line = 1 + error.object[: error.start].count(b"\n")
            for start in range(0, position, _FIRST_BLOCK):
                line += file.read(min(_FIRST_BLOCK, position - start)).count(b"\n")
        return InputError(
            f"line {line} has the byte {error.object[error.start]:#04x}, which is not "
            + message("{name}. Correct it, or name the file's {--encoding}.", name=self.encoding)
        )


def split_lines(block: str) -> list[str]:
    """Files that were joined carry a byte-order mark at each joint."""
    return block.replace(f"\n{MARK}", "\n").lstrip(MARK).split("\n")[:-1]


def _is_ascii(raw: bytes) -> bool:
    return raw.isascii() and b"\0" not in raw and b"\x1b" not in raw


def _detected(raw: bytes) -> str:
    import chardet

    plain = len(raw) - len(raw.lstrip(_ASCII))
    start = max(plain - 100, 0) // 4 * 4  # so that no wide character is cut
    guesses = chardet.detect_all(raw[start:][:_SAMPLE], ignore_threshold=True, prefer_superset=True)
    # A few accented letters fit many encodings, of which Windows-1252 is by far the most common.
    western = sum(guess["confidence"] for guess in guesses if guess["encoding"] == "Windows-1252")
    is_sure = guesses[0]["confidence"] >= min(max(4 * western, 0.03), 0.2)
    return (guesses[0]["encoding"] or "utf-8") if is_sure else "cp1252"
