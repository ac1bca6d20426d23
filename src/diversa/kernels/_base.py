"""The base of all kernels. A kernel is a choice of similarity, which it binds to samples."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from diversa._errors import InputError
from diversa._messages import message
from diversa.kernels._evaluated import Evaluated
from diversa.kernels._samples import items_of, joinable
from diversa.kernels._similarity import Features, Similarity
from diversa.kinds._base import Kind

if TYPE_CHECKING:
    from diversa.kernels._streaming import StreamingKernel

__all__ = ["Features", "Kernel", "Similarity"]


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
    _kind: ClassVar[Kind | None] = None
    #: Whether the samples are a matrix of similarities, which no other sample can join.
    _takes_matrix: ClassVar[bool] = False
    #: The name of the kernel that this one approximates.
    _approximates: ClassVar[str | None] = None
    #: The similarity from which two samples are near-duplicates, unless the user says.
    _duplicate_threshold: ClassVar[float] = 0.99
    #: The kernel to suggest for a stream, where this one cannot take one.
    _streaming_substitute: ClassVar[str] = "the cosine kernel"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__call__" not in vars(cls):
            return
        if cls._bind is not Kernel._bind:
            raise TypeError(
                f"{cls.__name__} extends a built-in kernel, which would never use its __call__. "
                "Subclass Kernel itself."
            )
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def _bind(self, samples: Any, weights: Any) -> Similarity:
        """Check the samples and their weights, and fix whatever depends on them."""
        if not callable(self):
            raise InputError(
                f"{type(self).__name__} does not say how alike samples are. Give it a method "
                "__call__(self, a, b) that returns their len(a) x len(b) matrix."
            )
        return Evaluated(self, self, samples, weights)

    def _compares(self, kind: Kind) -> bool:
        """Whether it takes this kind of samples. Images and molecules come as rows of numbers."""
        if self._kind is None:
            return True
        return kind == self._kind if kind.is_string else not self._kind.is_string

    def _joinable(self, samples: Any) -> Any:
        """The samples as a list or an array on the host, to be joined with other datasets."""
        return items_of(samples) if self._kind is None else joinable(samples, scalars=True)

    def _as_streaming(self) -> "StreamingKernel | None":
        """Itself, if it can sum batches that may be read twice."""
        return None

    def _streaming(self) -> "StreamingKernel":
        """Itself, if it can sum batches that come once. Otherwise the error says why not."""
        raise InputError(
            message(
                "the {name} kernel compares every pair of samples, so it cannot stream. "
                "Use {other}, or score all the samples at once.",
                name=self.name,
                other=self._streaming_substitute,
            )
        )

    def _by_shard(self) -> "StreamingKernel":
        """Itself, if it can sum shards that are read apart. Otherwise the error says why not."""
        return self._streaming()

    def _caveat(self, ceiling: int, n_samples: int) -> str | None:
        """A note, where data with this ceiling makes the score say nothing."""
        return None

    def _options(self) -> dict[str, Any]:
        """The settings that JSON can hold."""
        options = {}
        for name, value in vars(self).items():
            value = value.item() if isinstance(value, np.generic) else value
            if not name.startswith("_") and _is_plain(value):
                options[name] = value
        return options

    def _to_dict(self) -> dict[str, Any]:
        return {"kernel": self.name, "kernel_options": self._options()}

    def _describe(self) -> str:
        return f"{self.name} kernel"


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)
