"""How much a set of chains can be trusted. Each takes a row a chain, of which the first `count` columns are filled."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jaxtyping import Float, Int

_BATCHES = 64
_MOST_RANKED = 1024  # draws of each half of a chain. So many fix R-hat to about 0.001, and a sort is dear.


def _filled(series: Array, count: Array) -> Array:
    return jnp.arange(series.shape[-1]) < count


def average(series: Array, count: Array) -> Array:
    return jnp.where(_filled(series, count), series, 0).sum(axis=(-2, -1)) / (count * series.shape[-2])


def _batch_means(series: Array, count: Array, batches: int) -> Array:
    edges, place = jnp.arange(batches + 1) * count // batches, jnp.arange(series.shape[-1])[:, None]
    member = ((place >= edges[:-1]) & (place < edges[1:])).astype(series.dtype)
    return jnp.matmul(jnp.where(_filled(series, count), series, 0), member, precision="highest") / jnp.diff(edges)


def standard_error(series: Float[Array, "... chains draws"], count: Int[Array, ""]) -> Float[Array, "..."]:
    """Of the average, from the scatter of long batches. Chains that disagree widen it."""
    chains, length = series.shape[-2:]
    means = _batch_means(series, count, max(2, min(_BATCHES // chains, length // 25)))
    return jnp.sqrt(means.var(axis=(-2, -1), ddof=1) / (means.shape[-2] * means.shape[-1]))


def r_hat(series: Float[Array, "chains draws"], count: Int[Array, ""]) -> Float[Array, ""]:
    """The rank-normalised split R-hat of Vehtari et al. (2021), on evenly thinned draws where the chains are long.

    It is the larger of that of the draws, which sees chains that differ in location, and that of their distances from
    the median, which sees chains that differ in scale.
    """
    half, place = count // 2, jnp.arange(min(series.shape[-1] // 2, _MOST_RANKED))
    kept = jnp.minimum(half, len(place))
    chosen = jnp.minimum(place, kept - 1) * half // jnp.maximum(kept, 1)
    halves = jnp.concatenate([jnp.take(series, first + chosen, axis=-1) for first in (0, count - half)])
    halves, total = jnp.where(place < kept, halves, jnp.inf), len(halves) * kept
    ordered = jnp.sort(halves.ravel())
    median = (ordered[(total - 1) // 2] + ordered[total // 2]) / 2

    def of_ranks(draws: Array) -> Array:
        scores = jnp.where(place < kept, ndtri((_ranks(draws) - 3 / 8) / (total + 1 / 4)), 0)
        means = scores.sum(axis=1) / kept
        within = average((scores - means[:, None]) ** 2, kept) * kept / (kept - 1)
        return jnp.sqrt((kept - 1) / kept + means.var(ddof=1) / within)

    return jnp.fmax(of_ranks(halves), of_ranks(jnp.abs(halves - median)))


def _ranks(draws: Array) -> Array:
    """From one. Ties, which a chain that stays put makes, share their mean rank."""
    place = jnp.arange(draws.size)
    ordered, origin = lax.sort_key_val(draws.ravel(), place)
    differs = ordered[1:] != ordered[:-1]
    first = lax.cummax(jnp.where(jnp.append(True, differs), place, 0))
    last = lax.cummin(jnp.where(jnp.append(differs, True), place, draws.size), reverse=True)
    return jnp.zeros(draws.size).at[origin].set((first + last) / 2 + 1).reshape(draws.shape)


def effective_size(series: Float[Array, "chains draws"], count: Int[Array, ""]) -> Float[Array, ""]:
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
