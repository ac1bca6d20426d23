"""The base of all kernels, those that have a name, and those that can stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument, message
from diversa.kernels._matrix import Evaluated
from diversa.kernels._samples import items_of, joinable
from diversa.kernels._similarity import Features, Similarity
from diversa.kinds._base import Kind


class Kernel:
    """The base class of kernels. For one of your own, define ``__call__(self, a, b)``.

    It gets two runs of the samples, and returns their ``len(a)`` x ``len(b)`` matrix of
    similarities, under the rules given for ``Pairwise``. Results show the class's ``name``,
    by default its own in lower case, and those public attributes that are numbers or strings.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import diversa as dv
    >>> @dataclass(frozen=True)
    ... class Cauchy(dv.kernels.Kernel):
    ...     scale: float = 1.0
    ...
    ...     def __call__(self, a, b):
    ...         return 1 / (1 + ((a[:, None] - b) / self.scale) ** 2)
    >>> result = dv.spectrum([0, 0, 100, 100], kernel=Cauchy(2.0)).to_dict()
    >>> result["kernel"], result["kernel_options"], round(result["scores"][0]["vendi"], 4)
    ('cauchy', {'scale': 2.0}, 2.0)
    """

    name: ClassVar[str]
    #: The kind of samples that it is made for. An input that could be read in several ways is read
    #: as this. None takes any samples.
    sample_kind: ClassVar[Kind | None] = None
    #: Whether the samples are a matrix of similarities, which no other sample can join.
    takes_matrix: ClassVar[bool] = False
    #: Whether rounding the samples makes small eigenvalues that the exact samples lack. It does not
    #: where distinct samples have full rank anyway.
    rounding_adds_rank: ClassVar[bool] = False
    #: The name of the kernel that this one approximates.
    approximates: ClassVar[str | None] = None
    #: The similarity from which two samples are near-duplicates, unless the user says.
    duplicate_threshold: ClassVar[float] = 0.99
    #: Whether it reads a text as so many words. A model reads half a sentence as something else.
    counts_words: ClassVar[bool] = False
    #: The kernel to suggest for a stream, where this one cannot take one.
    streaming_substitute: ClassVar[str] = "the cosine kernel"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__call__" not in vars(cls):
            return
        if cls.bound_to is not Kernel.bound_to:
            raise TypeError(
                f"{cls.__name__} extends a built-in kernel, which would never use its __call__. "
                "Subclass Kernel itself."
            )
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        """Check the samples and their weights, and fix whatever depends on them."""
        if not callable(self):
            raise InputError(
                f"{type(self).__name__} does not say how alike samples are. Give it a method "
                "__call__(self, a, b) that returns their len(a) x len(b) matrix."
            )
        return Evaluated(self, self, samples, weights)

    def compares(self, kind: Kind) -> bool:
        """Whether it takes this kind of samples. Images and molecules come as rows of numbers."""
        if self.sample_kind is None:
            return True
        return kind == self.sample_kind if kind.is_string else not self.sample_kind.is_string

    def joinable(self, samples: Any) -> Any:
        """The samples as a list or an array on the host, to be joined with other datasets."""
        return items_of(samples) if self.sample_kind is None else joinable(samples, scalars=True)

    @property
    def is_pairwise(self) -> bool:
        """Whether any few samples can be compared without the rest, once the options are fixed."""
        return not (self.takes_matrix or self.approximates)

    def as_streaming(self) -> "StreamingKernel | None":
        """Itself, if it can sum batches that may be read twice."""
        return None

    def for_stream(self) -> "StreamingKernel":
        """Itself, if it can sum batches that come once. Otherwise the error says why not."""
        raise InputError(
            message(
                "the {name} kernel compares every pair of samples, so it cannot stream. "
                "Use {other}, or score all the samples at once.",
                name=self.name,
                other=self.streaming_substitute,
            )
        )

    def by_shard(self) -> "StreamingKernel":
        """Itself, if it can sum shards that are read apart. Otherwise the error says why not."""
        return self.for_stream()

    def caveat(self, ceiling: int, n_samples: int) -> str | None:
        """A note, where data with this ceiling makes the score say nothing."""
        return None

    def json_options(self) -> dict[str, Any]:
        """The settings that JSON can hold."""
        options = {}
        for name, value in vars(self).items():
            value = value.item() if isinstance(value, np.generic) else value
            if not name.startswith("_") and _is_plain(value):
                options[name] = value
        return options

    def to_record(self) -> dict[str, Any]:
        return {"kernel": self.name, "kernel_options": self.json_options()}

    def description(self) -> str:
        return f"{self.name} kernel"


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


KernelClass = TypeVar("KernelClass", bound=type[Kernel])

#: Each kernel with its default options.
NAMED: dict[str, Kernel] = {}


def register(cls: KernelClass) -> KernelClass:
    """Let ``kernel=`` and ``--kernel`` take this class's name."""
    NAMED[cls.name] = cls()
    return cls


def by_name(name: str, option: str = "kernel") -> Kernel:
    if name.lower() not in NAMED:
        raise InputError(argument(option) + f" must be one of {', '.join(NAMED)}, not {name!r}.")
    return NAMED[name.lower()]


def with_options(
    kernel: Kernel, options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Kernel:
    """The kernel with the options that are not None. One that it lacks is an error.

    ``defaults``, such as the seed, are set only where the kernel has them.
    """
    accepted = kernel.json_options()
    changes = {name: value for name, value in (defaults or {}).items() if name in accepted}
    for name, value in options.items():
        if value is None:
            continue
        if name in accepted:
            changes[name] = value
        else:
            _refuse_unless_default(kernel, name, value)
    return replace(kernel, **changes) if changes else kernel  # type: ignore[type-var]


def _refuse_unless_default(kernel: Kernel, option: str, value: Any) -> None:
    owner = next(other for other in NAMED.values() if option in other.json_options())
    if value != owner.json_options()[option]:
        raise InputError(
            message(
                "the {name} kernel has no {option}. Drop {flag}, or pass {--kernel:{owner}}.",
                name=kernel.name,
                option=option,
                flag=argument(option),
                owner=owner.name,
            )
        )


class StreamingKernel(Kernel, ABC):
    """A row's features rest on that row alone, once the options and any origin are fixed."""

    @abstractmethod
    def batch_features(self, batch: Array, weights: Any, origin: Any = None) -> Features:
        """Check one batch of samples, and give its features."""

    @abstractmethod
    def feature_count(self, width: int) -> int:
        """The side of the summed matrix, for samples of this many columns."""

    def sample_width(self, feature_count: int) -> int | None:
        """The samples' columns, if the side of the summed matrix tells them."""
        return None

    def for_stream(self) -> "StreamingKernel":
        return self

    def as_streaming(self) -> "StreamingKernel | None":
        return self

    @property
    def is_pairwise(self) -> bool:
        return super().is_pairwise and not self.needs_origin

    @property
    def needs_origin(self) -> bool:
        """Whether a first pass over the data must find ``origin_of``."""
        return False

    def origin_of(self, batches: Iterable[tuple[int, Array, Any]]) -> Any:
        """What the features are seen from. A batch is its first row's number, rows and weights."""
        return None


def saved_kernel(header: Mapping[str, Any]) -> StreamingKernel:
    """The kernel of a header that holds its name as "kernel", and its ``json_options()``.

    A damaged header raises KeyError, TypeError or a plain ValueError.
    """
    default = NAMED[header["kernel"]]
    # The first version of the format has no "center", which no saved sum can have.
    saved = {"center": False, **header}
    try:
        return type(default)(**{name: saved[name] for name in default.json_options()}).by_shard()
    except InputError:
        raise ValueError from None
