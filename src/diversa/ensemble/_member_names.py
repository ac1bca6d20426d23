"""The same member under two names, such as ``oof_forest`` and ``forest_test``."""

import re
from collections.abc import Iterable

_SPLITS = re.compile(
    r"oof|cv|val|valid|validation|holdout|dev|train|test|new|sub|submission"
    r"|preds?|predictions?|probas?|probs"
)


def counterparts(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Match each name to the same name among the others, or else to the only one that is alike.

    Two names are alike if they differ only in case, punctuation, and words for a split. A name
    without a match is left out.
    """
    names, others = list(names), list(others)
    pairs = {name: name for name in names if name in others}
    cores = {name: _core(name) for name in names if name not in pairs}
    other_cores = {other: _core(other) for other in others if other not in pairs}
    for name, core in cores.items():
        alike = [other for other, other_core in other_cores.items() if other_core == core]
        if core and len(alike) == 1 and list(cores.values()).count(core) == 1:
            pairs[name] = alike[0]
    return pairs


def _core(name: str) -> list[str]:
    """The words of a name, without those for a split."""
    words = re.findall(r"\d+\.\d+|[^\W_]+", name.lower())
    return [word for word in words if not _SPLITS.fullmatch(word)]
