"""Kernels whose features can be summed a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.kernels._base import Kernel
from diversa.kernels._registry import NAMED
from diversa.kernels._similarity import Features


class StreamingKernel(Kernel, ABC):
    """A row's features rest on that row alone, once the options and any origin are fixed."""

    #: Whether rounding the samples makes small eigenvalues that the exact samples lack.
    _rounding_adds_rank: ClassVar[bool] = False

    @abstractmethod
    def _batch_features(self, batch: Array, weights: Any, origin: Any = None) -> Features:
        """Check one batch of samples, and give its features."""

    @abstractmethod
    def _feature_count(self, width: int) -> int:
        """The side of the summed matrix, for samples of this many columns."""

    def _sample_width(self, feature_count: int) -> int | None:
        """The samples' columns, if the side of the summed matrix tells them."""
        return None

    def _streaming(self) -> "StreamingKernel":
        return self

    def _as_streaming(self) -> "StreamingKernel | None":
        return self

    @property
    def _needs_origin(self) -> bool:
        """Whether a first pass over the data must find ``_origin``."""
        return False

    def _origin(self, batches: Iterable[tuple[int, Array, Any]]) -> Any:
        """What the features are seen from. A batch is its first row's number, rows and weights."""
        return None


def saved_kernel(header: Mapping[str, Any]) -> StreamingKernel:
    """The kernel of a header that holds its name as "kernel", and its ``_options()``.

    A damaged header raises KeyError, TypeError or a plain ValueError.
    """
    default = NAMED[header["kernel"]]
    # The first version of the format has no "center", which no saved sum can have.
    saved = {"center": False, **header}
    try:
        return type(default)(**{name: saved[name] for name in default._options()})._by_shard()
    except InputError:
        raise ValueError from None
