"""Quantiles and densities of weighted points, without the sort that costs XLA 200 ns a point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host, loops
from jbayes._jax.backend import on_cpu
from jbayes.numerics.gradients import tangent_of

_ZOOMS = 4
BINS = 512
_FINE = 16  # bins from one coarse edge to the next, in the search for a quantile
_PER_OCTAVE = 20.0  # bins to each doubling of the distance from the centre, so ±7,000 cores in all


class Bins(NamedTuple):
    """Bins that are even near the centre and widen with the distance from it."""

    centre: Array
    core: Array  # the distance from the centre within which the bins are about even

    @classmethod
    def around(cls, values: Array, weights: Array) -> "Bins":
        values, weights = lax.stop_gradient((jnp.where(weights > 0, values, 0), weights / weights.sum()))
        centre = jnp.sum(weights * values)
        return cls._of(centre, jnp.sum(weights * jnp.abs(values - centre)))

    @classmethod
    def _of(cls, centre: Array, spread: Array) -> "Bins":
        info = jnp.finfo(centre.dtype)
        return cls(centre, jnp.maximum(spread / 2, jnp.maximum(info.eps * jnp.abs(centre), info.tiny**0.5)))

    def locate(self, x: Array) -> Array:
        """The bin of x, plus the fraction of the way through it."""
        z = (x - self.centre) / self.core
        return jnp.clip(BINS / 2 + jnp.sign(z) * jnp.log(1 + jnp.abs(z)) * (_PER_OCTAVE / np.log(2)), 0, BINS - 1e-3)

    def value(self, place: Array) -> Array:
        octaves = (place - BINS / 2) / _PER_OCTAVE
        return self.centre + self.core * jnp.sign(octaves) * (jnp.exp2(jnp.abs(octaves)) - 1)

    def bin_of(self, x: Array) -> Array:
        return jnp.nan_to_num(self.locate(lax.stop_gradient(x))).astype(jnp.int32)

    def fill(self, values: Array, *weights: Array) -> Array:
        """For each set of weights, the weight in each bin."""
        index = self.bin_of(values)
        if not on_cpu() and values.dtype == jnp.float64:
            # A GPU adds in no fixed order. Rounded to the last bit of their total, the weights add exactly in any.
            totals = [lax.stop_gradient(2 * w.sum()) for w in weights]
            weights = tuple(
                lax.optimization_barrier(w + total) - total for w, total in zip(weights, totals, strict=True)
            )
        return jnp.stack([jnp.zeros(BINS).at[index].add(w, mode="promise_in_bounds") for w in weights])


class Histogram(NamedTuple):
    bins: Bins
    below: Array  # the share of the weight below each edge

    @classmethod
    def from_counts(cls, bins: Bins, counts: Array) -> "Histogram":
        below = jnp.concatenate([jnp.zeros(1), jnp.cumsum(counts)])
        return cls(bins, below / below[-1])

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Histogram":
        """The mean of a heavy tail lies far from the bulk. Then the bins zoom in on the median found so far."""

        def fill(bins: Bins) -> Histogram:
            return cls.from_counts(bins, bins.fill(values, weights)[0])

        def zoom(state: tuple[Histogram, Array]) -> tuple[Histogram, Array]:
            histogram, zooms = state
            low, middle, high = histogram.quantiles(outer)
            return lax.stop_gradient(fill(Bins._of(middle, (high - low) / 4))), zooms + 1

        def is_coarse(state: tuple[Histogram, Array]) -> Array:
            histogram, zooms = state
            bin_indexes, _ = histogram.find(outer)
            return (jnp.ptp(bin_indexes) < 3 * _PER_OCTAVE) & (zooms < _ZOOMS)

        outer, first = jnp.array([0.05, 0.5, 0.95]), lax.stop_gradient(fill(Bins.around(values, weights)))
        return loops.while_loop(is_coarse, zoom, (first, jnp.asarray(0)))[0]

    def cdf(self, x: Array) -> Array:
        return jnp.interp(self.bins.locate(x), jnp.arange(BINS + 1.0), self.below)

    def find(self, levels: Array) -> tuple[Array, Array]:
        """The bin of each quantile, and the fraction of its weight that lies below."""
        levels = jnp.clip(levels, 1e-12, 1 - jnp.finfo(self.below.dtype).eps)
        # First among a few coarse edges, and then among the edges between two of those.
        edges = lax.stop_gradient(self.below)[:-1].reshape(-1, _FINE)
        coarse = jnp.sum(edges[1:, 0] < levels[..., None], axis=-1)
        index = coarse * _FINE + jnp.sum(edges[coarse][..., 1:] < levels[..., None], axis=-1)
        low, high = self.below[index], self.below[index + 1]
        return index, (levels - low) / (high - low)

    def quantiles(self, levels: Array) -> Array:
        return self.bins.value(jnp.add(*self.find(levels)))

    def pdf(self, x: Array, points: Array) -> Array:
        """The slope of the CDF, to fourth order, over a window that narrows with the effective number of points."""
        level = self.cdf(x)
        share = jnp.minimum(1.2 * points**-0.25, jnp.maximum(jnp.minimum(level, 1 - level) / 1.5, 20 / points))
        h = jnp.minimum(self.quantiles(level + share) - x, x - self.quantiles(level - share))
        h = jnp.maximum(h, jnp.abs(self.bins.value(self.bins.locate(x) + 0.5) - x))
        near, far = self.cdf(x + h) - self.cdf(x - h), self.cdf(x + 2 * h) - self.cdf(x - 2 * h)
        return jnp.maximum(8 * near - far, 0) / (12 * h)


def weighted_quantiles(
    values: Float[Array, " points"],
    weights: Float[Array, " points"],
    levels: Float[Array, " levels"],
    by_sorting: bool = False,
) -> Float[Array, " levels"]:
    """Quantiles, interpolated between the least and greatest value in each one's bin, so that an atom is found exactly.

    A far tail may lie within one bin, and needs `by_sorting`.
    """
    live_values, live_weights = values, weights / weights.sum()
    values, weights = lax.stop_gradient((live_values, live_weights))
    histogram = Histogram.of(values, weights)
    if by_sorting:
        ordered, shares = lax.sort((values, weights), num_keys=1, is_stable=False)
        below, above = jnp.cumsum(shares), lax.cumsum(shares, reverse=True)  # each is exact in its own tail
        level = levels[:, None]
        found = ordered[jnp.where(level < 0.5, below < level, above - shares > 1 - level).sum(axis=1)]
    else:
        index, fraction = histogram.find(levels)
        owner, blank = histogram.bins.bin_of(values), jnp.full(BINS, jnp.inf, values.dtype)
        low, high = (
            sign * blank.at[owner].min(jnp.where(weights > 0, sign * values, jnp.inf), mode="promise_in_bounds")[index]
            for sign in (1, -1)
        )
        found = low + fraction * (high - low)
    if host.is_tracing():  # no gradient is taken there
        return found
    # The gradient is the implicit one of a smoothed CDF, since a single bin holds too few points for a slope.
    share = jnp.minimum(levels, 1 - levels) / 4
    window = histogram.quantiles(levels + share) - histogram.quantiles(levels - share)
    width = jnp.maximum(window, histogram.bins.core / 1e3) / 4
    steps = jax.nn.sigmoid(jnp.clip((found[:, None] - live_values) / width[:, None], -50, 50))
    pdf = lax.stop_gradient(jnp.sum(weights * steps * (1 - steps), axis=1) / width)
    return found - tangent_of(jnp.sum(live_weights * steps, axis=1) / pdf)
