"""Every layer's scores, from one pass."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from diversa._core._display import Tabular, TextTable, data_frame, rounded
from diversa._core._errors import InputError
from diversa.torch._passes import Unpack
from diversa.torch.monitoring import _evaluation
from diversa.torch.monitoring._hooks import (
    LayerHook,
    WatchedLayer,
    is_pattern,
    listed,
    matches,
    watched_layers,
)
from diversa.torch.monitoring._pooling import PoolOption, is_guess, warn_of_guess
from diversa.torch.monitoring._scores import StoredRows, all_scores, check_width

_SCORES = ("vendi", "centered", "standardized")


@dataclass(frozen=True)
class Profile(Tabular):
    """A model's scores by depth. ``diversa.plot.layers`` draws them.

    Attributes
    ----------
    layers
        By name, in the order in which they ran: a layer's ``width`` and ``pooling``, and its
        scores under the keys that a monitor's record has.
    skipped
        By name, why a layer that a pattern fitted has no scores.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import profile
    >>> result = profile(torch.nn.Sequential(torch.nn.Identity()), [torch.eye(4)])
    >>> round(result.layers["0"]["vendi"], 3), result.skipped
    (4.0, {})
    """

    layers: dict[str, dict[str, Any]]
    skipped: dict[str, str]

    def __len__(self) -> int:
        return len(self.layers)

    def __str__(self) -> str:
        table = self._tables()[0]
        rows = [table.headings, *table.rows]
        first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows]
        if self.skipped:
            lines.append(f"Skipped: {', '.join(self.skipped)}. The result's .skipped says why.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The scores, ready for strict JSON. A score is None if the layer's rows hold NaN."""
        rows = [{"layer": name, **scores} for name, scores in self.layers.items()]
        return {"layers": rows, "skipped": dict(self.skipped)}

    def to_frame(self) -> Any:
        """A pandas frame with a row per ``layer``."""
        rows = self.to_dict()["layers"]
        return data_frame({key: [_or_nan(row[key]) for row in rows] for key in rows[0]})

    def _tables(self) -> list[TextTable]:
        rows = [
            [name, f"{scores['width']:,}", f"{scores['n_samples']:,}"]
            + [rounded(_or_nan(scores[key])) for key in _SCORES]
            for name, scores in self.layers.items()
        ]
        tables = [TextTable("Vendi scores by depth", ["layer", "width", "rows", *_SCORES], rows)]
        if self.skipped:
            tables.append(TextTable("Skipped", ["layer", ""], list(self.skipped.items())))
        return tables


def profile(
    model: nn.Module,
    loader: Any,
    layers: str | nn.Module | Iterable[str | nn.Module] = "*",
    *,
    pool: PoolOption | Mapping[str, PoolOption] | None = None,
    unpack: Unpack | None = None,
) -> Profile:
    """Score a model's layers in one pass over a loader, and leave the model as it was.

    The rows wait in temporary files, and the layers are scored one after another. So the memory
    does not grow with the samples.

    Parameters
    ----------
    model
        The module to look into.
    loader
        Batches, as for ``Monitor.measure``.
    layers
        Names, modules, or patterns such as ``"blocks.*"``. By default, all. Where a pattern fits a
        layer that cannot be scored, it is skipped. A named one is an error.
    pool, unpack
        As for ``Monitor``. With ``pool="tokens"``, each token or position is a row. The files
        then take 4 bytes for each feature of each token, so name only the layers that you need.

    Returns
    -------
    Profile
        Each layer's cosine Vendi score: plain, centered and standardized.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import profile
    >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Threshold(0.5, 0.25))
    >>> print(profile(model, [torch.eye(4)]))
    layer  width  rows  vendi  centered  standardized
    0          4     4   4.00      3.00          3.00
    1          4     4   2.83      3.00          3.00
    """
    wanted = listed(layers)
    watched = watched_layers(model, wanted, pool)
    patterns = [layer for layer in wanted if is_pattern(layer)]
    optional = {
        layer.name
        for layer in watched
        if layer.name not in wanted and any(matches(pattern, layer.name) for pattern in patterns)
    }
    with closing(_LayerCollector(optional)) as collector:
        collector.collect(watched, loader, unpack)
        return collector.scored()


class _LayerCollector:
    """Collects each layer's rows, in the order in which the layers ran, and why any is skipped."""

    def __init__(self, optional: set[str]) -> None:
        self._optional = optional
        self._rows: dict[str, StoredRows] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        self._skipped: dict[str, str] = {}
        self._batch: dict[str, list[tuple[Tensor, str]]] = {}

    def close(self) -> None:
        for rows in self._rows.values():
            rows.close()

    def collect(self, layers: list[WatchedLayer], loader: Any, unpack: Unpack | None) -> None:
        with ExitStack() as stack:
            for layer in layers:
                keep, skip = partial(self._keep, layer.name), partial(self._skip, layer.name)
                refused = skip if layer.name in self._optional else None
                stack.callback(LayerHook(layer, keep, training=False, refused=refused).close)
            calls = _evaluation.calls(layers[0].lineage[0], loader, unpack)
            for call in stack.enter_context(closing(calls)):
                batch, self._batch = self._batch, {}
                if call.counts:
                    self._add(batch, layers)

    def scored(self) -> Profile:
        if not self._rows and self._skipped:
            name, reason = next(iter(self._skipped.items()))
            raise InputError(f"no layer could be scored. Layer {name!r}: {reason}")
        if not self._rows:
            raise InputError(_evaluation.NO_SAMPLES)
        if guessed := [name for name in self._rows if is_guess(self._entries[name]["pooling"])]:
            warn_of_guess(guessed[0], self._entries[guessed[0]]["pooling"])
        layers = {
            name: self._entries[name] | all_scores(rows, rows.moments)
            for name, rows in self._rows.items()
        }
        return Profile(layers, self._skipped)

    def _keep(self, name: str, rows: Tensor, pooling: str) -> None:
        if name not in self._skipped:
            self._batch.setdefault(name, []).append((rows.cpu(), pooling))

    def _add(self, batch: dict[str, list[tuple[Tensor, str]]], layers: list[WatchedLayer]) -> None:
        for layer in layers:
            if (runs := len(batch.get(layer.name, ()))) != 1:
                self._skip(layer.name, f"it ran {runs} times in one call of the model, not once.")
        by_sample = {layer.name for layer in layers if layer.pool is None} - self._skipped.keys()
        sizes = Counter(len(batch[name][0][0]) for name in by_sample)
        samples = max(sizes, key=lambda size: (sizes[size], size), default=0)
        for name, outputs in batch.items():
            rows, pooling = outputs[0]
            if name in by_sample & self._optional and len(rows) == 1 < samples:
                self._skip(name, "it gives one row for a whole batch, as embedded positions do.")
            if name not in self._skipped and len(rows):
                self._store(name, rows, pooling)

    def _store(self, name: str, rows: Tensor, pooling: str) -> None:
        entry = self._entries.setdefault(name, {"width": rows.shape[1], "pooling": pooling})
        try:
            check_width(rows.shape[1], entry["width"])
        except InputError as error:
            self._skip(name, str(error))
            return
        if name not in self._rows:
            self._rows[name] = StoredRows()
        self._rows[name].add(rows)

    def _skip(self, name: str, reason: str) -> None:
        if name not in self._optional:
            raise InputError(f"layer {name!r}: {reason}")
        self._skipped.setdefault(name, reason)
        if name in self._rows:
            self._rows.pop(name).close()


def _or_nan(value: Any) -> Any:
    return math.nan if value is None else value
