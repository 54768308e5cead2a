"""How much a set of chains can be trusted. Each takes a row a chain, of which the first `count` columns are filled."""

import jax.numpy as jnp
from jax import Array

_BATCHES = 64


def _filled(series: Array, count: Array) -> Array:
    return jnp.arange(series.shape[-1]) < count


def average(series: Array, count: Array) -> Array:
    return jnp.where(_filled(series, count), series, 0).sum(axis=(-2, -1)) / (count * series.shape[-2])


def _batch_means(series: Array, count: Array, batches: int) -> Array:
    edges, place = jnp.arange(batches + 1) * count // batches, jnp.arange(series.shape[-1])[:, None]
    member = ((place >= edges[:-1]) & (place < edges[1:])).astype(series.dtype)
    return jnp.matmul(jnp.where(_filled(series, count), series, 0), member, precision="highest") / jnp.diff(edges)


def standard_error(series: Array, count: Array) -> Array:
    """Of the average, from the scatter of long batches. Chains that disagree widen it."""
    chains, length = series.shape[-2:]
    means = _batch_means(series, count, max(2, min(_BATCHES // chains, length // 25)))
    return jnp.sqrt(means.var(axis=(-2, -1), ddof=1) / (means.shape[-2] * means.shape[-1]))


def split_r_hat(series: Array, count: Array) -> Array:
    centred = series - average(series, count)
    means, squares = _batch_means(jnp.stack([centred, centred**2]), count, 2)
    half = count / 2
    within = jnp.mean(squares - means**2) * half / (half - 1)
    return jnp.sqrt((half - 1) / half + means.var(ddof=1) / within)


def effective_size(series: Array, count: Array) -> Array:
    """Geyer's initial monotone sequence, on autocorrelations that include the variance between chains."""
    chains, length = series.shape
    means = _batch_means(series, count, 1)
    spectrum = jnp.fft.rfft(jnp.where(_filled(series, count), series - means, 0), 2 * length)
    covariance = jnp.fft.irfft(jnp.mean(jnp.abs(spectrum) ** 2, axis=0))[: min(length // 2 * 2, 4096)] / count
    total = covariance[0] + (means.var(ddof=1) if chains > 1 else 0)
    correlation = (1 - (covariance[0] * count / (count - 1) - covariance) / total).at[0].set(1)
    pairs = jnp.minimum.accumulate(jnp.maximum(correlation.reshape(-1, 2).sum(axis=1), 0))
    draws = chains * count
    return draws / jnp.maximum(2 * pairs.sum() - 1, 1 / jnp.log10(draws))
