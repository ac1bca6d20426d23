"""Linear heads with the objectives of scikit-learn's, after its ``StandardScaler``.

They are fitted every epoch, so they run on the features' device.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_STEPS = 1000
# On the gradient of the mean loss, with whitened features.
_TOLERANCE = 2e-5


def ridge(x: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
    """A function from rows to their targets, as ``Ridge(alpha=1)`` fits it."""
    standard = _standardizing(x)
    z = standard(x).double()
    curvature = z.T @ z
    curvature.diagonal().add_(1)
    weights = torch.linalg.solve(curvature, z.T @ (y - y.mean(0)))
    return lambda rows: standard(rows).double() @ weights + y.mean(0)


def logistic(whitened: Tensor, y: Tensor, stretch: Tensor) -> tuple[Tensor, bool]:
    """Each class's weights, as ``LogisticRegression(C=1)`` fits them, and whether they converged.

    It works on the results of ``whitening``, and so needs fewer steps.
    """
    n, classes = len(y), int(y.max()) + 1
    z = whitened.T.contiguous()
    penalty = torch.cat([stretch**2 / n, stretch.new_zeros(1)]).to(z)
    # The mean of z over each class's rows, times its share: all that the loss needs of the labels.
    label_means = z.new_zeros(classes, len(z)).index_add_(0, y, z.T / n)
    weights = torch.zeros_like(label_means)
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=_STEPS,
        tolerance_grad=_TOLERANCE,
        tolerance_change=1e-9,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def loss() -> Tensor:
        p = weights @ z  # the logits, which become the probabilities in place
        top = p.amax(0)
        p -= top
        totals = p.clamp_(min=-60).exp_().sum(0)  # the floor keeps slow subnormal numbers out
        p /= totals * n
        weights.grad = p @ z.T - label_means + penalty * weights
        rest = (weights * (penalty * weights / 2 - label_means)).sum(dtype=torch.float64)
        return (top + totals.log()).mean(dtype=torch.float64) + rest

    optimizer.step(loss)  # type: ignore[no-untyped-call]
    converged = optimizer.state[weights]["func_evals"] < _STEPS
    return weights, converged


def whitening(x: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The map to whitened features and a constant, and how far it stretches each direction."""
    standardized = _standardizing(x)
    standard = standardized(x)
    values, vectors = torch.linalg.eigh((standard.T @ standard).double() / len(x))
    # In directions of no variance the penalty alone has curvature, and they are scaled by that.
    stretch = (values.clamp(min=0) + 100 / len(x)).rsqrt()
    matrix = (vectors * stretch).to(x)

    def transform(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(standardized(rows) @ matrix, (0, 1), value=1.0)

    return transform, stretch


def _standardizing(x: Tensor) -> Callable[[Tensor], Tensor]:
    spread, mean = torch.std_mean(x, dim=0, correction=0)
    # What varies by round-off alone is constant.
    scale = torch.where(spread > 4 * torch.finfo(x.dtype).eps * mean.abs(), 1 / spread, 0)
    scale = scale.nan_to_num(posinf=0)
    return lambda rows: (rows - mean) * scale
