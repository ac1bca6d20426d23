"""A pass over a loader in evaluation mode: the features of some layers, and their scores."""

import math
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from diversa._core._errors import InputError
from diversa._core._labels import group_rows
from diversa.explain._groups import split
from diversa.spectral._result import Spectrum
from diversa.torch import _isolation
from diversa.torch._batches import InputAdapter, Unpack, check_loader, class_labels, unpacked
from diversa.torch.monitoring import _processes
from diversa.torch.monitoring._hooks import LayerHook, WatchedLayer
from diversa.torch.monitoring._pooling import warn_of_guess
from diversa.torch.monitoring._processes import Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum, exact_spectrum, nan_as_none
from diversa.torch.monitoring._variation import FeatureMoments, StoredRows, variation

NO_SAMPLES = "the loader gave no samples. If it is an iterator, pass a new one."


class LayerBatch(NamedTuple):
    """One layer's output on one batch."""

    layer: str
    rows: Tensor
    pooling: str
    #: One class per row, if the batch has such labels.
    labels: list[Any] | None


def run(
    layers: list[WatchedLayer],
    loader: Any,
    unpack: Unpack | None,
    take: Callable[[LayerBatch], None],
) -> None:
    """Pass the loader through the model, and give ``take`` each layer's features on each batch."""
    outputs: dict[str, list[tuple[Tensor, str]]] = {layer.name: [] for layer in layers}

    def keep(name: str, rows: Tensor, pooling: str) -> None:
        outputs[name].append((rows, pooling))

    with ExitStack() as stack:
        for layer in layers:
            stack.callback(LayerHook(layer, partial(keep, layer.name), training=False).close)
        batches = stack.enter_context(closing(calls(layers[0].lineage[0], loader, unpack)))
        for number, call in enumerate(batches):
            for layer in layers:
                if call.counts:
                    features = _features(layer, outputs[layer.name], call.classes)
                    take(features)
                    if number == 0:
                        warn_of_guess(layer.name, features.pooling)
                outputs[layer.name].clear()


class Call(NamedTuple):
    """One call of the model, on one batch."""

    #: One class per sample, if the batch has such labels.
    classes: list[Any] | None
    #: False for a batch that was run only to keep step with the other processes.
    counts: bool


def calls(model: nn.Module, loader: Any, unpack: Unpack | None) -> Generator[Call, None, None]:
    """Run the model on each batch, so that its hooks fire. Closing this restores its state."""
    check_loader(loader, "the loader")
    adapter = InputAdapter(model)
    with ExitStack() as stack:
        stack.enter_context(_isolation.undisturbed(model, loader))
        stack.callback(_processes.reshard, model)
        if any(map(_is_compiled, model.modules())):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for batch, counts in _processes.in_step(model, _isolation.with_new_workers(loader)):
            inputs, labels = unpacked(batch, unpack)
            args, kwargs = adapter.arguments(inputs, labels)
            model(*args, **kwargs)
            yield Call(None if labels is None else class_labels(labels), counts)


def _features(
    layer: WatchedLayer, outputs: list[tuple[Tensor, str]], labels: list[Any] | None
) -> LayerBatch:
    if len(outputs) != 1:
        raise InputError(
            f"layer {layer.name!r} ran {len(outputs)} times in one evaluation-mode call of the "
            "model. Name a layer that runs once, such as the block that holds it."
        )
    rows, pooling = outputs[0]
    if labels is not None and len(labels) != len(rows):
        if layer.pool is None:
            raise InputError(
                f"layer {layer.name!r} gave {len(rows):,} rows (pooling: {pooling}) for a batch of "
                f"{len(labels):,} labels. Pass pool=, a function from its output and the padding "
                "mask to a row per sample."
            )
        labels = None  # the user's pooling makes other things the items, such as tokens
    return LayerBatch(layer.name, rows, pooling, labels)


def _is_compiled(module: torch.nn.Module) -> bool:
    return (
        module._compiled_call_impl is not None
        or "_orig_mod" in module._modules
        or hasattr(module.forward, "_torchdynamo_orig_callable")
    )


# With more distinct labels than this, they are ids or targets, and each would cost memory.
MOST_CLASSES = 10_000
# This many bytes of rows wait to be sorted by class.
_UNSORTED = 2**20


class _ProcessStatistics(NamedTuple):
    """What one process has seen."""

    rows: RunningSpectrum
    moments: FeatureMoments
    classes: dict[Any, RunningSpectrum] | None
    batch_scores: float
    n_batches: int
    batch_size: int
    pooling: str


class LayerStatistics:
    def __init__(self) -> None:
        self.pooling = ""
        self.width = 0
        self._plain = RunningSpectrum()
        self._classes: dict[Any, RunningSpectrum] | None = {}
        self._labelled: list[tuple[Tensor, list[Any]]] = []
        self._labelled_size = 0
        self._n_batches = 0
        self._batch_scores = 0.0  # their sum
        self._batch_size = 0
        self._stored = StoredRows()

    def close(self) -> None:
        self._stored.close()

    def add(self, features: LayerBatch) -> None:
        rows, self.pooling = features.rows.cpu(), features.pooling
        if not len(rows):
            return
        try:
            self._plain.add(rows)
        except InputError as error:
            raise InputError(f"layer {features.layer!r}: {error}") from None
        self._stored.add(rows)
        self._n_batches += 1
        self._batch_scores += exact_spectrum(rows).vendi() if rows.isfinite().all() else math.nan
        self._batch_size = max(self._batch_size, len(rows))
        if features.labels is None:
            self._classes = None
        elif self._classes is not None:
            self._labelled.append((rows, features.labels))
            self._labelled_size += rows.nbytes
            if self._labelled_size > _UNSORTED:
                self._sort()

    def finish(self, processes: Processes) -> tuple[Spectrum, dict[str, Any]]:
        self._sort()
        shares = processes.gather(self._share())
        plain = RunningSpectrum.merged(share.rows for share in shares)
        if not plain.n_samples:
            raise InputError(NO_SAMPLES)
        self.width, self.pooling = plain.width, max(share.pooling for share in shares)
        spectrum = plain.spectrum()
        n_batches = sum(share.n_batches for share in shares)
        moments = sum((share.moments for share in shares), FeatureMoments())
        summary = plain.summary(spectrum) | variation(self._stored, moments, processes)
        summary["batch_mean"] = nan_as_none(sum(share.batch_scores for share in shares) / n_batches)
        summary["batch_size"] = max(share.batch_size for share in shares)
        classes = [share.classes for share in shares if share.classes is not None]
        if len(classes) == len(shares):
            summary |= _split(spectrum.vendi(), classes)
        return spectrum, summary

    def _share(self) -> _ProcessStatistics:
        return _ProcessStatistics(
            rows=self._plain,
            moments=self._stored.moments,
            classes=self._classes,
            batch_scores=self._batch_scores,
            n_batches=self._n_batches,
            batch_size=self._batch_size,
            pooling=self.pooling,
        )

    def _sort(self) -> None:
        """Hand the waiting rows to their classes. A batch at a time would be slow."""
        waiting = self._labelled
        self._labelled, self._labelled_size = [], 0
        if waiting and self._classes is not None:
            rows = torch.cat([batch for batch, _ in waiting])
            labels = [label for _, batch_labels in waiting for label in batch_labels]
            for label, indices in group_rows(labels).items():
                self._classes.setdefault(label, RunningSpectrum(fold_after=0)).add(rows[indices])
            if len(self._classes) > MOST_CLASSES:
                self._classes = None


def _split(total: float, parts: list[dict[Any, RunningSpectrum]]) -> dict[str, Any]:
    """Split the total score into within and between classes, from each process's classes."""
    labels = dict.fromkeys(label for part in parts for label in part)
    scores, sizes = [], []
    for label in labels:
        members = RunningSpectrum.merged(part[label] for part in parts if label in part)
        scores.append(members.spectrum().vendi())
        sizes.append(members.n_samples)
    shares = np.array(sizes) / sum(sizes)
    within, between = split(total, scores, list(shares))
    classes = float(np.exp(-shares @ np.log(shares)))
    return {"within": nan_as_none(within), "between": nan_as_none(between), "classes": classes}
