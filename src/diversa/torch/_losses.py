"""Losses that keep a representation diverse."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from diversa._core import _checks
from diversa._core._arrays import no_autocast, precision_of
from diversa._core._errors import InputError, RowError
from diversa.kernels._cosine import Cosine, Directions, FiniteDirections
from diversa.kernels._resolve import KernelLike, resolve, similarity_of
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, solve

#: Dead ReLUs make rows of zeros an ordinary thing in a network.
COSINE = Cosine(zero="together")


class VendiLoss(nn.Module):
    """Minus the logarithm of a batch's Vendi score. Minimising it spreads the rows apart.

    Parameters
    ----------
    q
        The order, above 0.
    kernel
        As for ``diversa.vendi``. The default is cosine, with rows of zeros as one more item.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import VendiLoss
    >>> VendiLoss()(torch.eye(4))
    tensor(-1.3863)
    """

    def __init__(self, q: float | str = 1, *, kernel: KernelLike = None) -> None:
        super().__init__()
        self.q = _checks.order(q)
        if self.q == 0:
            raise InputError("q is 0, where the score is a count and has no gradient. Raise q.")
        self.kernel = COSINE if kernel is None else resolve(kernel)

    def extra_repr(self) -> str:
        return f"q={self.q:g}, kernel={self.kernel}"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, embeddings: Tensor) -> Tensor:
        """The loss of one batch.

        Parameters
        ----------
        embeddings
            A row per sample.

        Returns
        -------
        torch.Tensor
            One number, with gradients. It is NaN if the batch holds NaN.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import VendiLoss
        >>> VendiLoss()(torch.eye(2))  # two distinct rows: -ln 2
        tensor(-0.6931)
        """
        check_batch(embeddings, "embeddings")
        if self.kernel == COSINE:
            # A search for NaN would wait for the device. So the solver gets none, and a term that
            # is otherwise 0 carries it to the loss and to every gradient.
            rows = _checks.rows(embeddings).nan_to_num(0, 0, 0)
            zero_or_nan = (embeddings.detach() * 0).sum()
            loss = self._loss(FiniteDirections(COSINE, rows, None), embeddings)
            return loss + (embeddings * zero_or_nan).sum()
        try:
            return self._loss(similarity_of(self.kernel, embeddings, None), embeddings)
        except RowError as error:
            if embeddings.isfinite().all():
                raise InputError(error.message) from None
            return _undefined(embeddings)

    def _loss(self, similarity: Similarity, embeddings: Tensor) -> Tensor:
        request = Request.exactly(self.q)
        score: Tensor = solve(similarity, request, embeddings, only_qs=True).vendi(self.q)
        return -score.log()


class NeighborLoss(nn.Module):
    """Asks each sample to keep the neighbours that it has in a reference space.

    For each sample, a softmax over its cosines with the rest of the batch says who its
    neighbours are. The loss is the mean of KL(in the reference || in the embeddings).

    Parameters
    ----------
    temperature
        Cosines are divided by it. The lower it is, the fewer neighbours count.
    reference_temperature
        The same for the reference, where that should differ.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import NeighborLoss
    >>> reference = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]])
    >>> float(NeighborLoss()(2 * reference, reference))
    0.0
    """

    def __init__(
        self, temperature: float = 0.1, *, reference_temperature: float | None = None
    ) -> None:
        super().__init__()
        self.temperature = _checks.positive(temperature, "temperature")
        self.reference_temperature = self.temperature
        if reference_temperature is not None:
            self.reference_temperature = _checks.positive(
                reference_temperature, "reference_temperature"
            )

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}, reference_temperature={self.reference_temperature}"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, embeddings: Tensor, reference: Any) -> Tensor:
        """The loss of one batch.

        Parameters
        ----------
        embeddings, reference
            The same samples in the learned space and in the reference space, a row each. The two
            may differ in width.

        Returns
        -------
        torch.Tensor
            One number, with gradients. It is NaN if the embeddings hold NaN.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import NeighborLoss
        >>> reference = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]])
        >>> bool(NeighborLoss()(reference.flip(0), reference) > 1)  # the neighbours have changed
        True
        """
        check_batch(embeddings, "embeddings")
        reference = torch.as_tensor(_checks.numbers(reference, "reference"))
        check_batch(reference, "reference")
        if len(reference) != len(embeddings):
            raise InputError(
                f"embeddings has {len(embeddings):,} rows, but reference has {len(reference):,}. "
                "Pass the reference rows of this batch, in its order."
            )
        with no_autocast(embeddings):
            try:
                learned = _logits(embeddings, self.temperature, embeddings)
            except RowError:
                return _undefined(embeddings)
            try:
                wanted = _logits(reference, self.reference_temperature, embeddings)
            except RowError as error:
                if reference.requires_grad:  # the network made it too
                    return _undefined(embeddings)
                raise InputError(f"reference: {error}") from None
            return neighbor_divergence(learned, wanted)


def neighbor_divergence(learned: Tensor, wanted: Tensor) -> Tensor:
    """The mean KL divergence between two square matrices of logits, without their diagonals."""
    n = len(learned)
    # A mask would make a GPU wait for the size of the result.
    ours, theirs = (
        logits.flatten()[1:].view(n - 1, n + 1)[:, :-1].reshape(n, n - 1).log_softmax(dim=1)
        for logits in (learned, wanted)
    )
    return (theirs.exp() * (theirs - ours)).sum() / n


def _logits(x: Tensor, temperature: float, like: Tensor) -> Tensor:
    directions = Directions(COSINE, _checks.rows(x), None)
    unit: Tensor = directions.rows(slice(0, len(x)), precision_of(like)).to(like.device)
    return (unit / temperature) @ unit.T


def check_batch(x: Any, name: str) -> None:
    if not isinstance(x, Tensor):
        raise InputError(f"{name} is a {type(x).__name__}. Pass a tensor with a row per sample.")
    if x.ndim < 2 or 0 in x.shape:
        raise InputError(
            f"{name} has shape {tuple(x.shape)}. Pass at least one sample, as a row of features."
        )


def _undefined(embeddings: Tensor) -> Tensor:
    """A loss of NaN with gradients of NaN, from which a gradient scaler knows to skip the step."""
    return embeddings.float().sum() * math.nan
