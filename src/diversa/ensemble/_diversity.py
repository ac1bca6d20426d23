"""The formulas of an ensemble's diversity, for NumPy arrays and for tensors with gradients."""

from diversa._core._arrays import Array, namespace


def mean_and_variance(f: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean of f over members, and its variance on each sample.

    ``f`` is members x samples x outputs. The variance is averaged over the outputs.
    """
    xp = namespace(f)
    # Measured from one member, so that identical members give exactly 0.
    anchor = xp.take(f, xp.argmax(weights)[None], axis=0)
    offsets = f - anchor
    mean = xp.tensordot(weights, offsets, axes=1)
    variances = xp.tensordot(weights, (offsets - mean) ** 2, axes=1)
    return anchor[0] + mean, xp.mean(variances, axis=1)


def likelihood_scale(mean_ratio: Array, tight: bool) -> Array:
    """The factor that turns p / max p into cross-entropy's f. ``mean_ratio`` is E p / max p."""
    return curvature(mean_ratio) ** 0.5 if tight else 0.5**0.5


def curvature(mean_ratio: Array) -> Array:
    """The factor h of the tight cross-entropy form (Masegosa 2020), from x = E p / max p.

    With u = 1 - x it is (ln x + u / x) / u^2. That cancels as u nears 0, where its series,
    1/2 + 2u/3 + 3u^2/4 + ..., takes over.
    """
    xp = namespace(mean_ratio)
    u = 1 - mean_ratio
    series = sum((k - 1) / k * u ** (k - 2) for k in range(2, 14))
    x = xp.where(u < 0.05, 0.5, mean_ratio)
    return xp.where(u < 0.05, series, (xp.log(x) + (1 - x) / x) / (1 - x) ** 2)
