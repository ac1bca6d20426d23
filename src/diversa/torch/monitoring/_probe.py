"""What a layer still knows: the accuracy of a new linear head on its frozen features.

The head has the objective of scikit-learn's ``StandardScaler`` and ``LogisticRegression(C=1)``. It
is fitted every epoch, so it runs on the features' device, and whitens them to need fewer steps.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from diversa._core import _memory
from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError, warn
from diversa.torch._passes import Unpack
from diversa.torch.monitoring import _evaluation
from diversa.torch.monitoring._hooks import WatchedLayer, watched_layers
from diversa.torch.monitoring._pooling import PoolOption
from diversa.torch.monitoring._processes import ALONE, Processes
from diversa.torch.monitoring._scores import WIDEST, nan_as_none

_STEPS = 1000
# On the gradient of the mean loss, with whitened features.
_TOLERANCE = 2e-5


@dataclass(frozen=True)
class Probe:
    """How well a linear classifier does on one layer's features. Get one from ``probe``.

    Attributes
    ----------
    train_accuracy, test_accuracy
        Its accuracy on the data that it was fitted to, and on the held-out data. Both are NaN if
        the features hold NaN.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import probe
    >>> model = torch.nn.Sequential(torch.nn.Identity())
    >>> batches = [(torch.eye(3), torch.tensor([0, 1, 2]))]
    >>> probe(model, "0", batches, batches).to_dict()
    {'train_accuracy': 1.0, 'test_accuracy': 1.0}
    """

    train_accuracy: float
    test_accuracy: float

    def to_dict(self) -> dict[str, float | None]:
        """Both accuracies, ready for strict JSON."""
        return {name: nan_as_none(value) for name, value in asdict(self).items()}


def probe(
    model: nn.Module,
    layer: str | nn.Module,
    train_loader: Any,
    test_loader: Any,
    *,
    pool: PoolOption | None = None,
    unpack: Unpack | None = None,
) -> Probe:
    """Fit a linear classifier to one layer's features, and leave the model as it was.

    The head is logistic regression on standardised features, with an L2 penalty (C = 1), fitted
    to convergence. It has no random part, and never sees the held-out data. The features of both
    loaders are held in memory.

    Parameters
    ----------
    model, pool, unpack
        As for ``Monitor``.
    layer
        A name from ``model.named_modules()``, or the module itself.
    train_loader, test_loader
        Batches of inputs and class labels, to fit the head to and to test it on.

    Returns
    -------
    Probe
        The head's accuracy on each.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import probe
    >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(3, 1))
    >>> batches = [(torch.eye(3), torch.tensor([0, 1, 2]))]
    >>> probe(model, "0", batches, batches)
    Probe(train_accuracy=1.0, test_accuracy=1.0)
    """
    layers = watched_layers(model, [layer], pool)
    if len(layers) > 1:
        raise InputError(
            f"the pattern {layer!r} fits {len(layers):,} layers, and probe takes one. Name one, "
            f"such as {layers[0].name!r}, or pass probe= to a Monitor of them all."
        )
    probes = probe_all(layers, (train_loader, test_loader), unpack, ALONE)
    return probes[layers[0].name]


def probe_all(
    layers: list[WatchedLayer],
    loaders: tuple[Any, Any],
    unpack: Unpack | None,
    processes: Processes,
) -> dict[str, Probe]:
    train, y = _collect(layers, loaders[0], "train_loader", unpack, processes)
    test, y_test = _collect(layers, loaders[1], "test_loader", unpack, processes)
    codes = {label: code for code, label in enumerate(sorted(set(y), key=str))}
    if len(codes) < 2:
        raise InputError(f"train_loader has only the class {y[0]!r}. A probe needs two or more.")
    _memory.require(
        12 * len(codes) * len(y),
        f"a probe of {len(codes):,} classes on {len(y):,} samples",
        "Pass a subset of the samples.",
    )
    if unseen := sum(label not in codes for label in y_test):
        warn(
            f"{unseen:,} of the {len(y_test):,} samples in test_loader have classes that "
            "train_loader lacks. They count as errors.",
            UserWarning,
        )
    truths = [torch.tensor([codes.get(label, -1) for label in labels]) for labels in (y, y_test)]
    return {name: _fit(name, [train[name], test[name]], truths, len(codes)) for name in train}


def _fit(layer: str, features: list[Tensor], truths: list[Tensor], classes: int) -> Probe:
    if not all(x.isfinite().all() for x in features):
        return Probe(math.nan, math.nan)
    with no_autocast(features[0]):
        predict, converged = _fitted_head(features[0], truths[0].to(features[0].device), classes)
        right = [int((predict(x).cpu() == y).sum()) for x, y in zip(features, truths, strict=True)]
    if not converged:
        warn(f"the probe of layer {layer!r} did not converge, and may be too low.", RuntimeWarning)
    return Probe(right[0] / len(truths[0]), right[1] / len(truths[1]))


def _collect(
    layers: list[WatchedLayer], loader: Any, name: str, unpack: Unpack | None, processes: Processes
) -> tuple[dict[str, Tensor], list[Any]]:
    rows: dict[str, list[Tensor]] = {layer.name: [] for layer in layers}
    labels: list[Any] = []

    def take(features: _evaluation.LayerBatch) -> None:
        if features.labels is None:
            raise InputError(
                f"{name} does not give one class per row of layer {features.layer!r}. A probe "
                "needs batches of inputs and labels, which are whole numbers or strings."
            )
        if (width := features.rows.shape[1]) > WIDEST:
            raise InputError(
                f"layer {features.layer!r} has {width:,} features, and the limit is {WIDEST:,}. "
                "Pass pool= to reduce it."
            )
        on_host = processes.joined or features.rows.is_mps  # MPS has no float64
        rows[features.layer].append(features.rows.cpu() if on_host else features.rows)
        if features.layer == layers[0].name:
            labels.extend(features.labels)

    _evaluation.run(layers, loader, unpack, take)
    all_rows: dict[str, list[Tensor]] = {layer: [] for layer in rows}
    all_labels = []
    for process_rows, process_labels in processes.gather((rows, labels)):
        all_labels += process_labels
        for layer, batches in process_rows.items():
            all_rows[layer] += batches
    if not all_labels:
        raise InputError(f"{name} gave no samples. If it is an iterator, pass a new one.")
    return {layer: torch.cat(batches) for layer, batches in all_rows.items()}, all_labels


def _fitted_head(x: Tensor, y: Tensor, classes: int) -> tuple[Callable[[Tensor], Tensor], bool]:
    """Fit the head. Return a function from rows to classes, and whether the fit converged."""
    n = len(x)
    transform, stretch = _whitening(x)
    z = transform(x).T.contiguous()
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
    return lambda rows: (transform(rows) @ weights.T).argmax(1), converged


def _whitening(x: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The map to whitened features and a constant, and how far it stretches each direction."""
    spread, mean = torch.std_mean(x, dim=0, correction=0)
    # What varies by round-off alone is constant.
    scale = torch.where(spread > 4 * torch.finfo(x.dtype).eps * mean.abs(), 1 / spread, 0)
    scale = scale.nan_to_num(posinf=0)
    standard = (x - mean) * scale
    values, vectors = torch.linalg.eigh((standard.T @ standard).double() / len(x))
    # In directions of no variance the penalty alone has curvature, and they are scaled by that.
    stretch = (values.clamp(min=0) + 100 / len(x)).rsqrt()
    matrix = (vectors * stretch).to(x)

    def transform(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(((rows - mean) * scale) @ matrix, (0, 1), value=1.0)

    return transform, stretch
