"""A file's bytes as text. No byte is ever replaced: one that does not decode is an error."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import chain
from typing import IO

from diversa._core._errors import InputError, message

LONGEST_LINE = 2**26
MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
_FIRST_BLOCK, _COPIED_BLOCK = 2**16, 2**18
# Below this confidence, the detector often takes Windows-1252 for something else.
_SURE = 0.1


class Decoded:
    """``encoding`` is the user's, or is None for as long as all that was read is ASCII."""

    def __init__(
        self, opener: Callable[[], AbstractContextManager[IO[bytes]]], encoding: str | None
    ) -> None:
        self._opener, self._told = opener, encoding
        self.encoding: str | None = None
        self._has_mixed_ends = False

    @property
    def is_guessed(self) -> bool:
        return not (self._told or self.encoding is None or self.encoding.startswith("utf"))

    def sniffed(self, head: bytes) -> str:
        """The file's first bytes, to tell its format by. It may well be no text."""
        return head.decode(self._announced(head) or "utf-8", "replace").lstrip(MARK)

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

    def blocks(self, size: int = _FIRST_BLOCK) -> Iterator[str]:
        """Whole lines. Each ends in a line feed, whatever the file has."""
        ends = io.IncrementalNewlineDecoder(None, translate=True)
        unfinished, length = list[str](), 0
        for piece in map(ends.decode, self.pieces(size)):
            self._has_mixed_ends |= isinstance(ends.newlines, tuple) and "\r" in ends.newlines
            if cut := piece.rfind("\n") + 1:
                yield "".join([*unfinished, piece[:cut]])
                unfinished, length = [], 0
            unfinished.append(piece[cut:])
            if (length := length + len(piece) - cut) > LONGEST_LINE:
                raise InputError(f"it has a line of over {LONGEST_LINE:,} characters. Split it.")
        if last := "".join([*unfinished, ends.decode("", final=True)]):
            yield last if last.endswith("\n") else last + "\n"

    def ends_in_stray_return(self, number: int) -> bool:
        """Whether a line that has been read ends in a bare carriage return, unlike others."""
        return self._has_mixed_ends and number in self._bare_returns

    @cached_property
    def _bare_returns(self) -> set[int]:
        lines = Decoded(self._opener, self._told).utf8_lines(self.encoding)
        return {number for number, line in enumerate(lines, 1) if line.endswith(b"\r")}

    def utf8_lines(self, encoding: str | None) -> Iterator[bytes]:
        """Each line with its own end, to be copied. ``encoding`` is what an earlier pass found."""
        # A BytesIO finds line feeds several times as fast as splitlines.
        return chain.from_iterable(
            block.splitlines(keepends=True) if b"\r" in block else io.BytesIO(block)
            for block in _whole_lines(self._utf8_pieces(encoding))
        )

    def _utf8_pieces(self, encoding: str | None) -> Iterator[bytes]:
        if encoding in (None, "utf-8"):
            with self._opener() as file:
                yield from iter(partial(file.read, _COPIED_BLOCK), b"")
        else:
            yield from map(str.encode, Decoded(self._opener, encoding).pieces(_COPIED_BLOCK))

    def pieces(self, size: int = _FIRST_BLOCK) -> Iterator[str]:
        """The text, cut anywhere. The first piece is small, since many readers want no more."""
        with self._opener() as file:
            raw = file.read(min(size, _FIRST_BLOCK))
            encoding = self.encoding = self.encoding or self._announced(raw)
            decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
            while True:
                try:
                    text = decoder.decode(raw, final=not raw)
                except UnicodeDecodeError as error:
                    position = file.tell() - len(error.object) + error.start
                    raw = error.object + file.read(_FIRST_BLOCK) + file.readline(_FIRST_BLOCK)
                    # A file that has had a line of UTF-8 is a damaged one, and no other encoding.
                    if encoding or not raw[: error.start].rpartition(b"\n")[0].isascii():
                        raise self._undecodable(position, encoding or "utf-8") from None
                    if not (encoding := _legacy_encoding(raw)):
                        raise self._undecodable(position, "utf-8") from None
                    self.encoding, decoder = encoding, codecs.getincrementaldecoder(encoding)()
                    continue
                if not (encoding or text.isascii()):
                    encoding = self.encoding = "utf-8"
                yield text
                if not raw:
                    return
                raw = file.read(size)

    def _announced(self, head: bytes) -> str | None:
        """The user's encoding, or one that may pass for UTF-8: UTF-16, UTF-32 or ISO 2022.

        Its codec leaves a byte-order mark in the text, for writers to copy.
        """
        if self._told:
            name = codecs.lookup(self._told).name.removesuffix("-sig")
        else:
            has_mark = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            name = _detected(head)[0] if has_mark or b"\0" in head or b"\x1b$" in head else ""
            if not name.startswith(("utf-16", "utf-32", "iso2022")):
                return None
        if name in ("utf-16", "utf-32"):
            name += "-be" if head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        return name

    def _undecodable(self, position: int, encoding: str) -> InputError:
        with self._opener() as file:
            starts = range(0, position, _FIRST_BLOCK)
            ends = sum(file.read(min(_FIRST_BLOCK, position - i)).count(b"\n") for i in starts)
            byte = file.read(1)[0]
        return InputError(
            f"line {ends + 1} has the byte {byte:#04x}, which is not {encoding}. Correct it, or "
            + message("name the file's encoding, as in {--encoding:cp1252} for Windows.")
        )


def split_lines(block: str) -> list[str]:
    """Files that were joined carry a byte-order mark at each joint."""
    return block.replace(f"\n{MARK}", "\n").lstrip(MARK).split("\n")[:-1]


def _whole_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    for piece in pieces:
        # A carriage return at the very end may have its line feed in the next piece.
        if cut := piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1:
            yield b"".join([*unfinished, memoryview(piece)[:cut]])
            unfinished = []
        unfinished.append(piece[cut:])
    yield b"".join(unfinished)


def _legacy_encoding(raw: bytes) -> str | None:
    """The encoding of bytes that are not UTF-8. None if the user has to say."""
    sample = b"\n".join(line for line in raw.splitlines() if not line.isascii())
    name, confidence = _detected(sample)
    foreign = set(sample.decode(name, "replace")) - set(sample.decode("cp1252", "replace"))
    if confidence >= _SURE and foreign:
        return name if len(foreign) > 1 else None  # one letter fits too many encodings
    return "cp1252" if len(foreign) <= 1 else None


def _detected(raw: bytes) -> tuple[str, float]:
    import chardet

    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    guess = chardet.detect(raw, encoding_era=eras, prefer_superset=True)
    return codecs.lookup(guess["encoding"] or "utf-8").name, guess["confidence"]
