"""The quick way through a mixture: batches of Sobol points in float32, summed into a short series for each marginal.

All its sums are of smooth functions, so they converge faster than those of independent points would. The scatter
between batches measures by how much. To keep that scatter in a fixed space, batches are added in turn to a few
separate sums, which are called *slots*.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host, loops
from jbayes._jax.precision import in_single
from jbayes._jax.reductions import total
from jbayes.engines.contract import (
    LEVELS,
    QUANTILE_LEVER,
    Outline,
    Report,
    Solution,
    existing_moments,
    from_marginal_scale,
    level_error,
    marginal_levels,
    unless_far,
    worst_error,
)
from jbayes.engines.quadrature.batches import Batches, PointScales, Progress, until_enough
from jbayes.engines.quadrature.mixture import Mixture
from jbayes.engines.quadrature.mixture_law import MixtureLaw, unseen
from jbayes.engines.search import Findings
from jbayes.model.density import Density
from jbayes.numerics import harmonics, linalg
from jbayes.numerics.harmonics import Series

BATCH = 1024
_SCALING_POINTS = 128
_SLOTS = 8
_FEWEST_BATCHES = 4  # with fewer, the error is infinite
_GROWTH = 1.5  # of the count of batches, between looks at the error
_SCALE = 9.0  # of a series, in the cores of the bins: 3.6 sds of a normal
# Standard errors, by the scatter between slots. The error is the worst of a dozen or more, each of which has its own.
_MARGIN = 2.2
# Standard errors of independent points, since a few slots may agree by chance. Like sections get the same points and so
# the same error: at half this, one in seven of some models was past `tol`.
_LEAST_MARGIN = 1.0


class _SeriesSums(NamedTuple):
    """By slot, where there are slots, and then by element."""

    weight: Array
    moments: Array  # Σw·z and Σw·z²
    coefficients: Array
    square_weight: Array
    square_fourth: Array  # Σw²·z⁴


class Marginals(NamedTuple):
    """A series for each element on its marginal scale, and what each slot's would differ by."""

    centre: Float[Array, " elements"]
    scale: Float[Array, " elements"]
    coefficients: Float[Array, "elements terms"]
    deviations: Float[Array, "elements slots terms"]
    effective_count: Float[Array, ""]

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array, Array]:
        """The quantiles, how far each may be off, and the errors of the CDF there."""

        def of_element(coefficients: Array, deviations: Array, levels: Array) -> tuple[Array, Array, Array]:
            series = Series(coefficients)
            angles = series.angles(levels)
            cdf, pdf, steps = series.at(angles)
            by_slot = jnp.sum(deviations[..., None] * steps, axis=1)
            independent = jnp.sqrt(levels * (1 - levels) / self.effective_count)
            cdf_error = jnp.maximum(_MARGIN * _root_sum_square(by_slot), _LEAST_MARGIN * independent)
            cdf_error += series.truncation + jnp.abs(cdf - levels)
            z = harmonics.from_angle(angles)
            return z, cdf_error / (jnp.maximum(pdf, 0) * harmonics.angle_of(z)[1]), cdf_error

        z, miss, cdf_error = host.vmap(of_element)(
            self.coefficients, self.deviations, marginal_levels(density.space, levels)
        )
        scale = self.scale[:, None]
        return *from_marginal_scale(density.space, self.centre[:, None] + scale * z, scale * miss), cdf_error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SeriesLaw(MixtureLaw):
    tally: Marginals  # type: ignore[assignment]

    @property
    def point_count(self) -> int:
        return 2**13

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array]:
        found, _, cdf_error = self.tally.quantiles(density, levels)
        return found, unless_far(level_error(cdf_error, levels), levels)

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        scale = self.tally.scale[element]
        angle, slope = harmonics.angle_of((x - self.tally.centre[element]) / scale)
        return jnp.maximum(Series(self.tally.coefficients[element]).at(angle)[1], 0) * slope / scale


_State = tuple[_SeriesSums, Marginals, Report]  # of the loop over batches


def solve(density: Density, mixture: Mixture, findings: Findings, most: int, tol: Array | float) -> Solution:
    """Use up to `most` points. There is no gradient."""
    batches, size = Batches(density.space, mixture, BATCH, most), density.space.size
    first = in_single(lambda: batches.weigh(density, 0, _SCALING_POINTS))
    scales = PointScales.of(*first)
    exact, rounded = (jnp.exp(x - scales.log_scale) for x in (batches.weigh(density, 0, _SCALING_POINTS)[0], first[0]))
    rounding = QUANTILE_LEVER * jnp.abs(rounded - exact).sum() / exact.sum()

    def add(batch: Array, sums: _SeriesSums) -> _SeriesSums:
        new, slot = in_single(lambda: _sum(scales, *batches.weigh(density, batch))), batch % _SLOTS
        return jax.tree.map(lambda x, y: lax.dynamic_update_index_in_dim(x, linalg.at(x, slot) + y, slot, 0), sums, new)

    def advance(progress: Progress[_State], goal: Array) -> tuple[_State, Array]:
        earlier_sums, _, _ = progress.state
        sums = host.kernel(lambda: loops.fori_loop(progress.done, goal, add, earlier_sums), serial=True)
        marginals, report = summarise(goal, sums)
        return (sums, marginals, report), report.error

    @jax.jit  # so that it is traced once
    def summarise(count: Array, sums: _SeriesSums) -> tuple[Marginals, Report]:
        marginals, report = _summarise(density, findings, scales, sums, count)
        error = report.error + rounding + unseen(density, mixture, findings, report, count * BATCH)
        return marginals, report._replace(error=findings.error(jnp.where(count < _FEWEST_BATCHES, jnp.inf, error)))

    shapes = (), (size, 2), (size, 2 * harmonics.ORDER), (), (size,)
    blank = _SeriesSums(*(jnp.zeros((_SLOTS, *shape)) for shape in shapes))
    no_marginals, no_report = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarise, jnp.zeros((), int), blank))
    start: _State = blank, no_marginals, no_report
    _, marginals, report = until_enough(density, findings, batches, advance, start, tol, growth=_GROWTH)
    return Solution(SeriesLaw(mixture, marginals), report, Outline(*mixture.outline))


def _root_sum_square(by_slot: Array) -> Array:
    return jnp.sqrt(jnp.sum(by_slot**2, axis=0))


def _sum(scales: PointScales, log_weight: Array, values: Array, marginal: Array) -> _SeriesSums:
    weight = lax.optimization_barrier(jnp.exp(log_weight - scales.log_scale))
    z = jnp.where(weight > 0, (values - scales.origin[:, None]) * (1 / scales.unit)[:, None], 0)
    once = lax.optimization_barrier(weight * z)
    twice = lax.optimization_barrier(once * z)
    bins = harmonics.bin_of((marginal - scales.bins.centre[:, None]) * (1 / (_SCALE * scales.bins.core))[:, None])
    bins = lax.optimization_barrier(bins + harmonics.BINS * np.arange(len(z), dtype=np.int32)[:, None])
    counts = (
        jnp.zeros(len(z) * harmonics.BINS)
        .at[bins.ravel()]
        .add(jnp.tile(weight, len(z)), mode="promise_in_bounds", wrap_negative_indices=False)
    )
    moments = jnp.stack([total(once), total(twice)], axis=1)
    return _SeriesSums(
        total(weight),
        moments,
        harmonics.coefficients(counts.reshape(len(z), -1)),
        total(weight, weight),
        total(twice, twice),
    )


def _summarise(
    density: Density, findings: Findings, scales: PointScales, sums: _SeriesSums, count: Array
) -> tuple[Marginals, Report]:
    mass, slots = sums.weight.sum(), jnp.minimum(count, _SLOTS)

    def pooled(by_slot: Array) -> tuple[Array, Array]:
        """The average, and deviations whose squares sum to its variance."""
        average, weight = by_slot.sum(axis=0) / mass, sums.weight.reshape(-1, *[1] * (by_slot.ndim - 1))
        return average, (by_slot - average * weight) * (jnp.sqrt(slots / (slots - 1)) / mass)

    moments, deviations = pooled(sums.moments)
    shift, variance = moments[:, 0], moments[:, 1] - moments[:, 0] ** 2
    of_variance = _MARGIN * _root_sum_square(deviations[..., 1] - 2 * shift * deviations[..., 0])
    of_variance = jnp.maximum(of_variance, _LEAST_MARGIN * jnp.sqrt(sums.square_fourth.sum(axis=0)) / mass)
    of_mean = _MARGIN * _root_sum_square(deviations[..., 0])

    coefficients, by_slot = pooled(sums.coefficients)
    effective_count = mass**2 / sums.square_weight.sum()
    marginals = Marginals(
        scales.bins.centre, _SCALE * scales.bins.core, coefficients, by_slot.swapaxes(0, 1), effective_count
    )
    quantiles, of_quantiles, _ = marginals.quantiles(density, jnp.array(LEVELS))

    mean, sd = existing_moments(scales.origin + scales.unit * shift, scales.unit * jnp.sqrt(variance), findings.moments)
    log_evidence = scales.log_scale + jnp.log(mass / (count * BATCH))
    report = Report(mean, sd, quantiles, log_evidence, mass, findings.status, findings.evaluations + count * BATCH)
    errors = scales.unit * of_mean, scales.unit * of_variance / (2 * jnp.sqrt(variance)), of_quantiles
    # A value that float32 cannot tell from its neighbours has lost its spread.
    lost = np.finfo(np.float32).eps * jnp.abs(scales.origin)
    return marginals, report._replace(error=worst_error(report, (errors[0] + lost, *errors[1:]), density.space.fixed))
