"""An epoch's record as the flat numbers that experiment trackers take."""

import math

from diversa.io._history import Record

_NAMES = {
    "running": {"vendi": "running"},
    "exact": {"vendi": "exact"} | {k: k for k in ("centered", "batch_mean", "within", "between")},
    "probe": {key: f"probe_{key}" for key in ("train_accuracy", "test_accuracy")},
}


def scalars(record: Record) -> dict[str, float]:
    """Keys are ``diversa/LAYER/NAME``. The share of dead rows is the exact pass's, if one ran."""
    values = {}
    for layer, entry in record["layers"].items():
        for source, names in _NAMES.items():
            for key, name in (names | {"dead": "dead"}).items():
                if key in (found := entry.get(source, {})):
                    value = math.nan if found[key] is None else found[key]
                    values[f"diversa/{layer or 'output'}/{name}"] = value
    return values
