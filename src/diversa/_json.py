"""Values of results, ready for strict JSON."""

import math
from typing import Any

import numpy as np


def order_for_json(q: float) -> float | str:
    if math.isinf(q):
        return "inf"
    return int(q) if q.is_integer() and q < 2**53 else q


def for_json(value: Any) -> Any:
    """Plain numbers and lists, with infinity and NaN as the strings "inf" and "nan"."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [for_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def label_for_json(label: Any) -> Any:
    """A label that is a number stays one, and any other becomes a string."""
    return for_json(label) if isinstance(label, int | float) else str(label)


def fields_for_json(result: Any) -> dict[str, Any]:
    return {name: for_json(value) for name, value in vars(result).items()}
