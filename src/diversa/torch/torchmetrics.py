"""The Vendi score as a torchmetrics metric."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from diversa._core import _checks
from diversa._core._arrays import EPSILON, no_autocast, storage_epsilon
from diversa._core._errors import InputError, RowError, needing
from diversa._core._threads import process_lock
from diversa.kernels._cosine import Directions
from diversa.spectral import _exact
from diversa.spectral._accumulator import State, state_spectrum
from diversa.torch._losses import COSINE

with needing("torchmetrics", "pip install torchmetrics"):
    from torchmetrics import Metric
    from torchmetrics.utilities.distributed import gather_all_tensors

__all__ = ["VendiScore"]

# torchmetrics sets the state aside within forward() and caches compute(), so a lock on the sum
# alone would still lose rows.
_state_lock = process_lock()


def _locked(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with _state_lock:
            return method(*args, **kwargs)

    return locked


class VendiScore(Metric):
    """The exact cosine Vendi score of all the rows given to ``update``, in all processes.

    The state is a d x d sum in float64. Rows of zeros count as one more item, and a row with NaN
    makes the score NaN, as does having no rows. Threads may share one.

    Parameters
    ----------
    q
        The order.
    **kwargs
        The options of ``torchmetrics.Metric``.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch.torchmetrics import VendiScore
    >>> metric = VendiScore()
    >>> for batch in torch.eye(6).split(2):
    ...     metric.update(batch)
    >>> metric.compute()
    tensor(6.)
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    matrix: Tensor
    n_samples: Tensor
    n_updates: Tensor
    epsilon: Tensor

    def __init__(self, q: float | str = 1, **kwargs: Any) -> None:
        self.q = _checks.order(q)
        super().__init__(**{"dist_sync_fn": _gather, **kwargs})
        # The width is unknown until the first batch. One zero adds to a matrix of any size.
        self.add_state("matrix", torch.zeros(1, 1, device=_with_float64(self.device)), "sum")
        self.add_state("n_samples", torch.tensor(0), "sum")
        self.add_state("n_updates", torch.tensor(0), "sum")
        self.add_state("epsilon", torch.tensor(EPSILON["float64"]), "max")

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        return _locked(super()._wrap_update(update))

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        return _locked(super()._wrap_compute(compute))

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = ()) -> Any:
        """Move the state, but for a sum that the new device could not hold."""
        device = fn(torch.zeros(1, device=self.device)).device
        if _with_float64(device) != device:
            exclude_state = [*exclude_state, "matrix"]
        return super()._apply(fn, exclude_state)

    def __getstate__(self) -> dict[str, Any]:
        with _state_lock:
            return super().__getstate__()

    def reset(self) -> None:
        """Forget all rows."""
        with _state_lock:
            super().reset()

    def forward(self, embeddings: Tensor) -> Any:
        """Add a batch, and score that batch alone.

        Parameters
        ----------
        embeddings
            As for ``update``.

        Returns
        -------
        torch.Tensor
            The batch's own score. ``compute`` gives the score of all batches.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch.torchmetrics import VendiScore
        >>> metric = VendiScore()
        >>> metric(torch.eye(4)[:2]), metric(torch.eye(4)[2:]), metric.compute()
        (tensor(2.), tensor(2.), tensor(4.))
        """
        with _state_lock:
            self._features(embeddings)  # torchmetrics would lose the state to a refused batch
            return super().forward(embeddings)

    def update(self, embeddings: Tensor) -> None:
        """Add a batch.

        Parameters
        ----------
        embeddings
            A row per sample. Further axes are flattened.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch.torchmetrics import VendiScore
        >>> metric = VendiScore()
        >>> metric.update(torch.eye(3))
        >>> metric.compute()
        tensor(3.)
        """
        if (features := self._features(embeddings)) is None:
            return
        x = features.data
        try:
            with no_autocast(x):
                added = _exact.covariance(features, "float64") * len(x)
        except RowError:
            added = x.new_full((features.dim, features.dim), math.nan, dtype=torch.float64)
        device = _with_float64(self.device)
        self.matrix = self.matrix.to(device) + added.to(device)
        # Not in place: a copy that is being made holds the old tensors.
        self.n_samples = self.n_samples + len(x)
        self.n_updates = self.n_updates + _exact.additions(len(x))
        self.epsilon = self.epsilon.clamp(min=storage_epsilon(x))

    def compute(self) -> Tensor:
        """The score, as a 0-d tensor."""
        n, matrix, score = int(self.n_samples), self.matrix.cpu().double(), math.nan
        if n and matrix.isfinite().all():
            state = State(
                matrix.numpy(), n, n, n, int(self.n_updates), "float64", float(self.epsilon)
            )
            score = state_spectrum(state, COSINE).vendi(self.q)
        return torch.tensor(score, device=self.device)

    def _features(self, embeddings: Tensor) -> Directions | None:
        x = torch.as_tensor(_checks.numbers(embeddings, "embeddings")).detach()
        if x.ndim and not len(x):
            return None
        features = Directions(COSINE, _checks.rows(x), None)
        if len(self.matrix) not in (1, features.dim):
            raise _other_width(features.dim, len(self.matrix))
        return features


def _with_float64(device: torch.device) -> torch.device:
    """The device, or the CPU in place of Apple's MPS, which has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def _gather(local: Tensor, group: Any = None) -> list[Tensor]:
    """Every process's state. One that had no rows holds a single zero, which is expanded."""
    if local.ndim < 2:
        return _from_all(local, group)
    parts = _from_all(local.double(), group)
    largest = max(parts, key=len)
    for part in parts:
        if len(part) not in (1, len(largest)):
            raise _other_width(len(part), len(largest))
    return [part.expand_as(largest) for part in parts]


def _from_all(local: Tensor, group: Any) -> list[Tensor]:
    """Gather a tensor. NCCL sends only from a GPU, so one on the CPU goes there and back."""
    needs_gpu = torch.distributed.get_backend(group) == "nccl" and not local.is_cuda
    parts = gather_all_tensors(local.cuda() if needs_gpu else local, group)
    return [part.to(local.device) for part in parts]


def _other_width(given: int, expected: int) -> InputError:
    # The sum has one more column than the rows, for the rows of zeros.
    return InputError(
        f"some embeddings have {given - 1:,} features, and others {expected - 1:,}. "
        "Give all rows the same features, or reset() the metric between them."
    )
