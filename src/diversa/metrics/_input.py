"""Features as the metrics take them: finite NumPy rows."""

from typing import Any

from diversa._core import _checks
from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import InputError, RowError
from diversa.data.dataset._binding import bind, together


def features(data: Any, name: str, least: int = 1) -> Array:
    """A finite matrix of at least this many rows. A vector is one column."""
    x = to_numpy(_checks.numbers(data, name))
    if not x.ndim or len(x) < least or not x.size:
        raise InputError(f"{name} has shape {x.shape}. Pass at least {least} rows of features.")
    x = x.reshape(len(x), -1)
    try:
        _checks.finite_rows(x)
    except RowError as error:
        raise InputError(f"{name}: {error}") from None
    return x


def pair(real: Any, fake: Any, least: int) -> tuple[Array, Array]:
    """The ``features`` of two sets, which must be equally wide."""
    sets = {"real": bind(real), "fake": bind(fake)}
    with together(sets) as ((real, fake), _):
        a, b = features(real, "real", least), features(fake, "fake", least)
    if a.shape[1] != b.shape[1]:
        raise InputError(
            f"real has {a.shape[1]:,} features, and fake has {b.shape[1]:,}. "
            "Embed both with the same model."
        )
    return a, b
