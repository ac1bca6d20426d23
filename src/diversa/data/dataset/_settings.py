"""What the user said about reading a dataset, and what a call wants of it."""

from dataclasses import dataclass, replace

from diversa.data._reading import Options
from diversa.kinds._base import Kind


@dataclass(frozen=True)
class Settings:
    """The arguments of ``read``, checked."""

    options: Options
    kind: Kind | None = None
    roles: tuple[str, ...] = ()
    embeddings: str | None = None
    skip_bad: bool = False
    transpose: bool = False


@dataclass(frozen=True)
class Purpose:
    """What a call wants of a dataset. It settles what the files leave open."""

    #: The columns that its arguments name, which are therefore not samples.
    columns: frozenset[str] = frozenset()
    #: The column or the file of weights.
    weights: str | None = None
    #: The kind of samples that its kernel is made for, unless that is numbers.
    kind: Kind | None = None
    #: Whether the table is a matrix of similarities, with names for its rows and columns.
    is_matrix: bool = False
    #: Whether it takes every column of text, where it would otherwise have to ask for one.
    every_text: bool = False

    def __or__(self, other: "Purpose") -> "Purpose":
        return Purpose(
            self.columns | other.columns,
            other.weights or self.weights,
            other.kind or self.kind,
            other.is_matrix or self.is_matrix,
            other.every_text or self.every_text,
        )

    def applied_to(self, options: Options) -> Options:
        return replace(
            options,
            weights=self.weights,
            beside=tuple(sorted(self.columns)),
            labeled=self.is_matrix,
            every_text=self.every_text,
        )
