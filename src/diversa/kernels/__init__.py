"""Kernels say how alike two samples are, from 0 for unlike to 1 for identical."""

from diversa.kernels._base import Kernel
from diversa.kernels._cosine import Cosine
from diversa.kernels._custom import (
    Pairwise,
    Precomputed,  # noqa: F401
)
from diversa.kernels._distance import RBF, Laplacian
from diversa.kernels._fourier import RandomFourier
from diversa.kernels._kmer import KMer
from diversa.kernels._meaning import Meaning
from diversa.kernels._ngram import NGram, Words
from diversa.kernels._standardized import Standardized  # noqa: F401
from diversa.kernels._tanimoto import Tanimoto

__all__ = [
    "RBF",
    "Cosine",
    "KMer",
    "Kernel",
    "Laplacian",
    "Meaning",
    "NGram",
    "Pairwise",
    "RandomFourier",
    "Tanimoto",
    "Words",
]
