"""The k-mer kernel, for DNA, RNA and protein sequences."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import Array, first_true
from diversa._core._errors import InputError, Message, RowError
from diversa.kernels._base import Kernel, register
from diversa.kernels._ngram import UnitRows, unit_rows
from diversa.kernels._similarity import Features
from diversa.kinds._base import Kind
from diversa.kinds._sequences import SEQUENCES, letters
from diversa.kinds.text import _tokens


class _Alphabet(NamedTuple):
    letters: bytes
    ambiguous: bytes
    default_k: int
    #: The longest k-mer whose number fits in 63 bits.
    largest_k: int


_ALPHABETS = {
    "nucleotide": _Alphabet(b"ACGT", b"NRYSWKMBDHVX*", 8, 31),
    "protein": _Alphabet(b"ACDEFGHIKLMNPQRSTVWYUO", b"BZJX*", 3, 14),
}
_BASES = b"ACGTUN"
_COMPLEMENT = bytes.maketrans(b"ACGTRYKMBVDH", b"TGCAYRMKVBHD")
# The letters of the bases make up under a third of a typical protein.
_NUCLEOTIDE_SHARE = 0.75
# A protein of this length is all but never spelt with those letters alone.
_TELLING_LENGTH = 50
# Up to this many possible k-mers, each has a column, which spares sorting them all.
_DIRECT_COLUMNS = 2**22


@register
@dataclass(frozen=True)
class KMer(Kernel):
    """The cosine between two sequences' counts of k-mers: their runs of k letters.

    Case, gaps (``-`` and ``.``) and white space are ignored, and among nucleotides U is T. A k-mer
    with an ambiguous letter (N or another IUPAC code; B, Z, J, X or ``*`` in a protein) is not
    counted. A sequence left with no k-mer, such as one shorter than k, is like its copies and
    unlike all else. A strand and its reverse complement are different sequences. Under
    ``kernel="canonical"``, the default for sequences, they are one if they are DNA.

    Parameters
    ----------
    k
        By default 8 for nucleotides and 3 for proteins, whatever the sequences' number or length.
        Unrelated sequences look alike once their length nears the number of possible k-mers, so
        whole genomes need a larger k, such as 21.
    alphabet
        ``"nucleotide"`` or ``"protein"``. By default the sequences are nucleotides if three
        quarters of their letters are A, C, G, T, U or N. ``Spectrum.kernel`` shows both choices.

    Examples
    --------
    >>> import diversa as dv
    >>> spectrum = dv.spectrum(["ACGTACGTAC", "acgu-acguac"], kernel="kmer")
    >>> spectrum.kernel, round(spectrum.vendi(), 6)
    (KMer(k=8, alphabet='nucleotide'), 1.0)
    """

    k: int | None = None
    alphabet: Literal["nucleotide", "protein"] | None = None
    name: ClassVar[str] = "kmer"
    sample_kind = SEQUENCES
    # One changed letter costs k of the k-mers: far more similarity than a little noise does.
    duplicate_threshold = 0.9

    def __post_init__(self) -> None:
        if self.k is not None:
            object.__setattr__(self, "k", _checks.whole(self.k, "k"))
        if self.alphabet is not None:
            _checks.one_of(self.alphabet, "alphabet", list(_ALPHABETS))
        largest = _ALPHABETS[self.alphabet or "nucleotide"].largest_k
        if self.k is not None and self.k > largest:
            raise InputError(f"k is {self.k}. Pass at most {largest} for these sequences.")

    def bound_to(self, samples: Any, weights: Any) -> Features:
        texts = _tokens.texts(samples)
        _memory.require(
            48 * sum(map(len, texts)),
            f"counting the k-mers of {len(texts):,} sequences",
            "Score a random sample.",
        )
        sequences = list(map(letters, texts))
        name = self.alphabet or _alphabet_of(sequences)
        alphabet = _ALPHABETS[name]
        joins_strands = name == "nucleotide" and self._joins_strands(sequences)
        if b"U" not in alphabet.letters:
            sequences = [sequence.replace(b"U", b"T") for sequence in sequences]
        _check_letters(sequences, name)
        k = self.k or alphabet.default_k
        kernel = CanonicalKMer(k, name) if joins_strands else KMer(k, name)
        counts = _counts(sequences, alphabet.letters, k, joins_strands=joins_strands)
        return UnitRows(kernel, unit_rows(counts, 1), weights)

    def compares(self, kind: Kind) -> bool:
        return kind.is_string

    def description(self) -> str:
        return f"{self.name} kernel with k = {self.k}" if self.k else f"{self.name} kernel"

    def _joins_strands(self, sequences: list[bytes]) -> bool:
        return False


@register
class CanonicalKMer(KMer):
    """``KMer``, but in DNA a k-mer and its reverse complement count as one.

    A read comes from either strand by chance. RNA, which has more U than T, and proteins have one
    strand, and get ``KMer`` itself.
    """

    name: ClassVar[str] = "canonical"

    def _joins_strands(self, sequences: list[bytes]) -> bool:
        if self.alphabet:  # it was fixed on other samples, and must mean the same on these
            return True
        return sum(one.count(b"U") - one.count(b"T") for one in sequences) <= 0


def _alphabet_of(sequences: list[bytes]) -> Literal["nucleotide", "protein"]:
    lengths = np.array([len(sequence) for sequence in sequences])
    others = np.array([len(sequence.translate(None, _BASES)) for sequence in sequences])
    if others.sum() <= (1 - _NUCLEOTIDE_SHARE) * lengths.sum():
        return "nucleotide"
    only_bases = (others == 0) & (lengths >= _TELLING_LENGTH)
    if only_bases.any():
        raise RowError(
            first_true(only_bases),
            "looks like DNA or RNA, and most of the rest like protein. Score the two apart"
            + Message(', or pass KMer(alphabet="protein").', "."),
        )
    return "protein"


def _check_letters(sequences: list[bytes], name: str) -> None:
    known = _ALPHABETS[name].letters + _ALPHABETS[name].ambiguous
    for row, sequence in enumerate(sequences):
        unknown = sequence.translate(None, known)
        if unknown:
            raise RowError(
                row,
                f"holds {chr(unknown[0])!r}, which is no letter of a {name} sequence. Pass "
                "sequences of one kind, without their names.",
            )


def _counts(sequences: list[bytes], letters: bytes, k: int, *, joins_strands: bool) -> Array:
    """A sparse array of sequences x k-mers, in which every row has an entry."""
    from scipy.sparse import csr_array, hstack

    codes, is_counted = _numbered(sequences, letters, k)
    starts = np.cumsum([0] + [len(sequence) + 1 for sequence in sequences[:-1]])
    sizes = np.add.reduceat(is_counted, starts, dtype=np.int64)
    codes, width = codes[is_counted], len(letters) ** k
    if joins_strands:
        if width < len(codes):  # a table is then quicker
            codes = _canonical(np.arange(width, dtype=codes.dtype), k)[codes]
        else:
            codes = _canonical(codes, k)
    if width > _DIRECT_COLUMNS:
        present, codes = np.unique(codes, return_inverse=True)
        width = len(present)
    index_type = np.int32 if len(codes) < 2**31 else np.int64
    ends = np.append(0, np.cumsum(sizes)).astype(index_type)
    counts = csr_array(
        (np.ones(len(codes), np.int32), codes.astype(index_type, copy=False), ends),
        shape=(len(sequences), width),
    )
    counts.sum_duplicates()
    without = np.flatnonzero(sizes == 0)
    if not len(without):
        return counts
    numbers: dict[bytes, int] = {}
    words = [sequences[row] for row in without]
    if joins_strands:
        words = [min(word, word.translate(_COMPLEMENT)[::-1]) for word in words]
    columns = [numbers.setdefault(word, len(numbers)) for word in words]
    wholes = csr_array(
        (np.ones(len(without), np.int32), (without, columns)), shape=(len(sequences), len(numbers))
    )
    return hstack([counts, wholes], format="csr")


def _canonical(codes: Array, k: int) -> Array:
    """The lesser of each k-mer's number and its reverse complement's. A, C, G and T are 0 to 3."""
    opposite = np.zeros_like(codes)
    for place in range(k):
        opposite = 4 * opposite + 3 - (codes >> 2 * place & 3)
    return np.minimum(codes, opposite)


def _numbered(sequences: list[bytes], letters: bytes, k: int) -> tuple[Array, Array]:
    """At each place in the joined sequences: the k-mer as a number, and whether it counts.

    An ambiguous letter follows each sequence, so that no k-mer spans two.
    """
    base = len(letters)
    digit_of = np.full(256, base, np.int8)
    digit_of[list(letters)] = range(base)
    digits = digit_of[np.frombuffer(b"*".join(sequences) + b"*" * k, np.uint8)]
    places = len(digits) - k + 1
    codes: Array = np.zeros(places, np.int32 if base**k < 2**31 else np.int64)
    is_counted = np.ones(places, bool)
    for offset in range(k):
        shifted = digits[offset : offset + places]
        codes *= base
        codes += shifted
        is_counted &= shifted != base
    return codes, is_counted
