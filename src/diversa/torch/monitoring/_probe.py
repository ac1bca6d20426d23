"""What a layer still knows: how well a new linear head does on its frozen features."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from diversa._core import _memory
from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError, warn
from diversa.torch._passes import Unpack
from diversa.torch.monitoring import _evaluation, _heads
from diversa.torch.monitoring._hooks import WatchedLayer, watched_layers
from diversa.torch.monitoring._pooling import PoolOption
from diversa.torch.monitoring._processes import ALONE, Processes
from diversa.torch.monitoring._scores import WIDEST, nan_as_none

#: A row per sample, and a column per label.
Labels: TypeAlias = np.ndarray[Any, Any]
#: From a layer's name and its training and held-out features to its probe.
Fit: TypeAlias = Callable[[str, Tensor, Tensor], "Probe"]

_MEASURES = ("train_accuracy", "test_accuracy", "train_r2", "test_r2")
# With more kinds of label in one of several columns, they are a text's tokens.
_MOST_OF_SEVERAL = 100


@dataclass(frozen=True, repr=False)
class Probe:
    """How well a linear head does on one layer's features. Get one from ``probe``.

    Attributes
    ----------
    train_accuracy, test_accuracy
        For classes: its accuracy on the data that it was fitted to, and on the held-out data. With
        several labels, the mean over them. Otherwise None.
    train_r2, test_r2
        For targets: the share of their variance that it explains, as the mean over targets.
        Otherwise None. All four are NaN if the features hold NaN.
    chance
        The held-out score of a layer that knows nothing: the commonest class's accuracy, or 0.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import probe
    >>> model = torch.nn.Sequential(torch.nn.Identity())
    >>> batches = [(torch.eye(3), torch.tensor([0, 1, 2]))]
    >>> probe(model, "0", batches, batches).to_dict()
    {'train_accuracy': 1.0, 'test_accuracy': 1.0}
    """

    train_accuracy: float | None = None
    test_accuracy: float | None = None
    train_r2: float | None = None
    test_r2: float | None = None
    chance: float = field(default=0.0, compare=False)

    def __repr__(self) -> str:
        return f"Probe({', '.join(f'{name}={value}' for name, value in self._scores().items())})"

    def to_dict(self) -> dict[str, float | None]:
        """The training and the held-out score, ready for strict JSON."""
        return {name: nan_as_none(value) for name, value in self._scores().items()}

    def _scores(self) -> dict[str, float]:
        return {name: value for name in _MEASURES if (value := getattr(self, name)) is not None}


def probe(
    model: nn.Module,
    layer: str | nn.Module,
    train_loader: Any,
    test_loader: Any,
    *,
    pool: PoolOption | None = None,
    unpack: Unpack | None = None,
) -> Probe:
    """Fit a linear head to one layer's features, and leave the model as it was.

    The head is logistic regression (C = 1) for classes and ridge regression (alpha = 1) for
    targets, both on standardised features. It has no random part, and never sees the held-out
    data. The features of both loaders are held in memory.

    Parameters
    ----------
    model, pool, unpack
        As for ``Monitor``.
    layer
        A name from ``model.named_modules()``, or the module itself.
    train_loader, test_loader
        Batches of inputs and labels, to fit the head to and to test it on. A sample has one label
        or a row of several, with up to 100 classes each. Strings, integers and one-hot rows are
        classes. So are whole floats that start at -1, 0 or 1 and fill half of their range, so
        standardise such ratings or counts to regress on them. Other floats are targets.

    Returns
    -------
    Probe
        The head's accuracy on each, or its R squared.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import probe
    >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(3, 1))
    >>> batches = [(torch.eye(3), torch.tensor([0, 1, 2]))]
    >>> probe(model, "0", batches, batches)
    Probe(train_accuracy=1.0, test_accuracy=1.0)
    >>> x = torch.linspace(0, 1, 300).view(100, 3)
    >>> round(probe(model, "0", [(x, x.sum(1))], [(x, x.sum(1))]).test_r2, 3)
    1.0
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
    if y.shape[1] != y_test.shape[1]:
        raise InputError(
            f"a sample has {y.shape[1]:,} labels in train_loader, and {y_test.shape[1]:,} in "
            "test_loader. Give both the same labels."
        )
    head = _classifier if _are_classes(y) and _are_whole(y_test) else _regressor
    fit = head(y, y_test)
    with no_autocast(train[layers[0].name]):
        return {name: fit(name, train[name], test[name]) for name in train}


def _are_whole(y: Labels) -> bool:
    return y.dtype.kind != "f" or bool((y % 1 == 0).all())


def _are_classes(y: Labels) -> bool:
    """Floats are classes if they are numbered as such, since binary losses take their labels so."""
    if y.dtype.kind != "f":
        return True
    values = np.unique(y)
    is_numbered = abs(values[0]) <= 1 and values[-1] - values[0] <= 2 * len(values)
    return _are_whole(y) and is_numbered


def _classifier(y: Labels, y_test: Labels) -> Fit:
    if y.shape[1] > 1 and all(map(_is_one_hot, (y, y_test))):
        y, y_test = y.argmax(1)[:, None], y_test.argmax(1)[:, None]
    columns = [_numbered(*column) for column in zip(y.T, y_test.T, strict=True)]
    most = max(int(train.max()) + 1 for train, _ in columns)
    if most < 2:
        raise InputError(
            f"train_loader has only the class {y[0].tolist()[0]!r}. A probe needs two or more."
        )
    if len(columns) > 1 and most > _MOST_OF_SEVERAL:
        raise InputError(
            f"train_loader has {len(columns):,} labels for a sample, of up to {most:,} classes, so "
            "they look like a text's tokens. Pass unpack= to give labels of the whole sample."
        )
    _memory.require(
        12 * most * len(y),
        f"a probe of {most:,} classes on {len(y):,} samples",
        "Pass a subset of the samples, or floats if the labels are targets.",
    )
    if unseen := int(torch.stack([test < 0 for _, test in columns]).any(0).sum()):
        warn(
            f"{unseen:,} of the {len(y_test):,} samples in test_loader have classes that "
            "train_loader lacks. They count as errors. If the labels are targets, pass floats.",
            UserWarning,
        )
    chance = np.mean([_agreement(train.mode().values, test) for train, test in columns])

    def fit(layer: str, x: Tensor, x_test: Tensor) -> Probe:
        if not (x.isfinite().all() and x_test.isfinite().all()):
            return Probe(math.nan, math.nan, chance=float(chance))
        whitened, stretch = _heads.whitening(x)
        z, z_test = whitened(x), whitened(x_test)
        heads = [_heads.logistic(z, train.to(x.device), stretch) for train, _ in columns]
        if not all(converged for _, converged in heads):
            warn(
                f"the probe of layer {layer!r} did not converge, and may be too low.",
                RuntimeWarning,
            )
        accuracies = [
            [
                _agreement((rows @ weights.T).argmax(1), truth)
                for rows, truth in zip((z, z_test), column, strict=True)
            ]
            for (weights, _), column in zip(heads, columns, strict=True)
        ]
        train, test = np.mean(accuracies, axis=0).tolist()
        return Probe(train, test, chance=float(chance))

    return fit


def _is_one_hot(y: Labels) -> bool:
    return y.dtype.kind in "biuf" and bool((y.sum(1) == 1).all() and (y >= 0).all())


def _numbered(train: Labels, test: Labels) -> tuple[Tensor, Tensor]:
    """Each label's number. A class that training lacks is -1."""
    codes = {label: code for code, label in enumerate(sorted(set(train.tolist()), key=str))}
    first, second = (
        torch.tensor([codes.get(label, -1) for label in y.tolist()]) for y in (train, test)
    )
    return first, second


def _agreement(predicted: Tensor, truth: Tensor) -> float:
    return int((predicted.cpu() == truth).sum()) / len(truth)


def _regressor(y: Labels, y_test: Labels) -> Fit:
    if "U" in (y.dtype.kind, y_test.dtype.kind):
        raise InputError(
            "one loader's labels are strings, and the other's are numbers. Use one kind."
        )
    # A target that is the same throughout has no variance to explain.
    varies = (y != y[0]).any(0) & (y_test != y_test[0]).any(0)
    if not varies.any():
        raise InputError(
            "the targets are the same for all samples of a loader. A probe needs them to vary."
        )
    targets = [torch.tensor(each[:, varies], dtype=torch.float64) for each in (y, y_test)]

    def fit(layer: str, x: Tensor, x_test: Tensor) -> Probe:
        if not (x.isfinite().all() and x_test.isfinite().all()):
            return Probe(train_r2=math.nan, test_r2=math.nan)
        predict = _heads.ridge(x, targets[0].to(x.device))
        errors = (
            (predict(rows).cpu() - truth).square().mean(0) / truth.var(0, correction=0)
            for rows, truth in zip((x, x_test), targets, strict=True)
        )
        train, test = (1 - float(error.mean()) for error in errors)
        return Probe(train_r2=train, test_r2=test)

    return fit


def _collect(
    layers: list[WatchedLayer], loader: Any, name: str, unpack: Unpack | None, processes: Processes
) -> tuple[dict[str, Tensor], Labels]:
    rows: dict[str, list[Tensor]] = {layer.name: [] for layer in layers}
    labels: list[Labels] = []

    def take(features: _evaluation.LayerBatch) -> None:
        y = _as_rows(features.labels, name, features.layer)
        if (width := features.rows.shape[1]) > WIDEST:
            raise InputError(
                f"layer {features.layer!r} has {width:,} features, and the limit is {WIDEST:,}. "
                "Pass pool= to reduce it."
            )
        on_host = processes.joined or features.rows.is_mps  # MPS has no float64
        rows[features.layer].append(features.rows.cpu() if on_host else features.rows)
        if features.layer == layers[0].name:
            labels.append(y)

    _evaluation.run(layers, loader, unpack, take)
    all_rows: dict[str, list[Tensor]] = {layer: [] for layer in rows}
    all_labels = []
    for process_rows, process_labels in processes.gather((rows, labels)):
        all_labels += process_labels
        for layer, batches in process_rows.items():
            all_rows[layer] += batches
    if not sum(map(len, all_labels)):
        raise InputError(f"{name} gave no samples. If it is an iterator, pass a new one.")
    if len({y.shape[1] for y in all_labels}) > 1:
        raise InputError(
            f"the samples of {name} differ in their number of labels, as a text's tokens do. "
            "Pass unpack= to give labels of the whole sample."
        )
    features = {layer: torch.cat(batches) for layer, batches in all_rows.items()}
    return features, np.concatenate(all_labels)


def _as_rows(labels: Any, loader: str, layer: str) -> Labels:
    if isinstance(labels, Tensor):
        labels = labels.detach().cpu()
        labels = labels.double() if labels.is_floating_point() else labels
    try:
        y = np.array(np.asarray(labels).tolist())  # which gives objects their own type
    except (TypeError, ValueError, RuntimeError):
        y = np.array(None)
    if y.ndim not in (1, 2) or y.dtype.kind not in "biufU":
        raise InputError(
            f"{loader} does not give a label or a row of labels for each row of layer {layer!r}. "
            "A probe needs batches of inputs and labels, which are numbers or strings."
        )
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError(f"{loader} has labels that are NaN or infinite. Leave those samples out.")
    return y[:, None] if y.ndim == 1 else y
