"""Rows of numbers: embeddings, measurements in their own units, and counts of species."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from diversa._core._arrays import Array, densify, is_sparse
from diversa.embed._encoder import Provenance
from diversa.kinds._base import Evidence, Kind, SearchedRows

#: Each model has its own scale of similarity. These were chosen on planted copies.
MODEL_THRESHOLDS = {"all-MiniLM-L6-v2": 0.95, "dinov2-small": 0.93}
#: For the embeddings of any other model.
THRESHOLD = 0.99
_LOOKED_AT = 256
# In fewer dimensions, rows that have nothing to do with each other meet by chance.
_NARROWEST = 16
# Up to this cosine between unrelated rows, the thresholds hold as they are.
_USUAL_OFFSET = 0.5


class _NumericKind(Kind):
    """A row's item is what its table has beside the numbers: words, flags and labels."""

    has_items = False

    def evidence(self, rows: SearchedRows) -> Evidence:
        # Another set may lack those columns, and a leak is one whatever its label.
        return Evidence(rows.same_values() if rows.n_others else self.first_identical(rows))


class Embeddings(_NumericKind):
    """Any array. It is taken for embeddings only if it looks like them."""

    name = "numbers"

    def evidence(self, rows: SearchedRows) -> Evidence:
        if rows.model and rows.model.get("windowed"):
            return Evidence(rows.same_values())
        threshold = threshold_for(rows.values, rows.model)
        return super().evidence(rows) if threshold is None else Evidence(None, threshold)


class Measurements(_NumericKind):
    """Named columns, each in its own unit."""

    name = "measurements"
    kernel = "standardized"

    def kernel_for(self, n_columns: int) -> str:
        return "rbf" if n_columns == 1 else self.kernel  # one number has no direction


class Abundance(_NumericKind):
    """Counts of species, which ``hill`` and ``partition`` take."""

    name = "abundance"


NUMBERS, MEASUREMENTS, ABUNDANCE = Embeddings(), Measurements(), Abundance()


def kind_of_columns(names: Sequence[str]) -> Kind:
    """Columns that are only numbered, as dim_0 and dim_1 are, hold the parts of a vector."""
    series = Counter(re.sub(r"\d[\d.]*", "#", name) for name in names)
    are_numbered = all("#" in stem and size >= min(len(names), 8) for stem, size in series.items())
    return NUMBERS if are_numbered and len(names) != 1 else MEASUREMENTS


def model_threshold(model: Provenance | None) -> float:
    return MODEL_THRESHOLDS.get(str(model["model"]).rpartition("/")[2] if model else "", THRESHOLD)


def threshold_for(values: Array, model: Provenance | None) -> float | None:
    """The default, or None if a small angle is no sign of a copy. Only a few rows are looked at."""
    if model and model.get("windowed"):
        return None  # the means of long texts are alike by their topic
    if not (model or are_embeddings(values)):
        return None
    return _above_offset(model_threshold(model), _some_rows(values))


def looked_at(n: int) -> slice:
    """The few of n rows that show what all are like."""
    return slice(0, n, -(-n // _LOOKED_AT))


def _some_rows(x: Array) -> Array:
    """Evenly spread, flat, and in float64."""
    some = x[looked_at(x.shape[0])]
    some = densify(some[:, np.unique(some.indices)]) if is_sparse(some) else some
    return np.nan_to_num(np.asarray(some, float).reshape(len(some), -1), posinf=0, neginf=0)


def are_embeddings(values: Array) -> bool:
    """Whether the columns are many, of like size and in no order, and hold more than a few values.

    Only then is a small angle between two rows a sign that they are one thing. Measurements have a
    few large columns, spectra and pixels resemble their neighbours, and counts are whole.
    """
    x = _some_rows(values)
    if x.shape[1] < _NARROWEST or (x == np.round(x)).all():
        return False
    x = x / np.abs(x).max()
    squares = np.sort(np.square(x).sum(axis=0))
    largest_tenth = squares[-len(squares) // 10 :].sum() / squares.sum()
    with_neighbour = (x[:, 1:] * x[:, :-1]).sum() / squares.sum()
    return bool(largest_tenth < 0.8 and with_neighbour < 0.78)


def _above_offset(threshold: float, x: Array) -> float:
    """Where even unrelated rows are alike, as behind one long prompt, a copy must be more so."""
    x = x / (np.abs(x).max(axis=1, keepdims=True) + 1e-300)
    unit = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300)
    unrelated = float(np.quantile(unit @ unit.T, 0.1))
    if not _USUAL_OFFSET < unrelated < THRESHOLD:  # above it, all rows are copies of one
        return threshold
    return round(1 - (1 - threshold) * (1 - unrelated) / (1 - _USUAL_OFFSET), 4)
