"""Importance sampling on Sobol points through a fitted mixture, with a histogram for each marginal."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host, loops
from jbayes.engines.contract import LEVELS, Law, Outline, Report, Solution, existing_moments, worst_error
from jbayes.engines.quadrature.batches import Batches, PointScales, Progress, until_enough
from jbayes.engines.quadrature.mixture import DF, Mixture
from jbayes.engines.search import Findings
from jbayes.engines.tally import Tally
from jbayes.model.density import Density
from jbayes.numerics import linalg
from jbayes.numerics.histogram import BINS, Bins, Histogram
from jbayes.numerics.newton import Laplace
from jbayes.numerics.sobol import Noise

BATCH = 2048
_SCALING_POINTS = 256
_GROWTH = 3  # of the count of batches, between looks at the error
_FEW_POINTS = 10  # with fewer in a place, their scatter does not show its error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixtureLaw(Law):
    mixture: Mixture
    tally: Tally

    @property
    def point_count(self) -> int:
        return 2**15 if self.mixture.centres.shape[-2] <= 16 else 2**17

    def outline(self) -> Outline:
        return Outline(*self.mixture.outline)

    def quantiles(self, density: Density, levels: Array) -> tuple[Array, Array]:
        return self.tally.quantiles_and_errors(density, levels, margin=1.0)

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return self.tally.pdf(element, x)

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        dimension, mixture = density.space.dimension, self.mixture.widened() if noise.is_wide else self.mixture
        u = mixture.carry(noise.student(dimension, DF))
        parameters, log_density = density.draws(u, noise.normal()[dimension:])
        return parameters, log_density - mixture.prepared().log_pdf(u)


class _HistogramSums(NamedTuple):
    """For each element: Σw·zᵏ to k = 2, Σw²·zᵏ to k = 4, and histograms of w and w²."""

    first: Float[Array, "3 elements"]
    second: Float[Array, "5 elements"]
    counts: Float[Array, "elements 2 bins"]


def solve(
    density: Density, mixture: Mixture, findings: Findings, most: int, margin: float, tol: Array | float
) -> Solution:
    """Use up to `most` points; the error is `margin` standard errors.

    Where gradients may be taken the loop must be of fixed length, so all are used.
    """
    batches, size = Batches(density.space, mixture, BATCH, most), density.space.size
    first = host.vmap(lambda group: batches.weigh(density, group, _SCALING_POINTS), out_axes=-1)(
        np.arange(batches.groups)
    )
    scales = PointScales.of(*lax.stop_gradient(jax.tree.map(lambda x: x.reshape(*x.shape[:-2], -1), first)))

    def add(batch: Array, sums: _HistogramSums) -> _HistogramSums:
        return jax.tree.map(jnp.add, sums, _sum(scales, *batches.weigh(density, batch)))

    @jax.jit  # so that it is traced once
    def summarise(count: Array, sums: _HistogramSums) -> tuple[Tally, Report]:
        tally, report = _summarise(density, findings, scales, sums, count * BATCH, margin)
        error = report.error + unseen(density, mixture, findings, report, count * BATCH)
        return tally, report._replace(error=lax.stop_gradient(findings.error(error)))

    def advance(
        progress: Progress[tuple[Array, _HistogramSums]], goal: Array
    ) -> tuple[tuple[Array, _HistogramSums], Array]:
        _, earlier_sums = progress.state
        sums = host.kernel(lambda: loops.fori_loop(progress.done, goal, add, earlier_sums), serial=True)
        _, report = summarise(goal, sums)
        return (goal, sums), report.error

    sums = _HistogramSums(jnp.zeros((3, size)), jnp.zeros((5, size)), jnp.zeros((size, 2, BINS)))
    if density.section.differentiable:
        count, sums = jnp.asarray(batches.most), loops.fori_loop(0, batches.most, add, sums)
    else:
        count, sums = until_enough(density, findings, batches, advance, (jnp.zeros((), int), sums), tol, growth=_GROWTH)
    tally, report = summarise(count, sums)
    return Solution(MixtureLaw(mixture, tally), report, Outline(*mixture.outline))


def unseen(density: Density, mixture: Mixture, findings: Findings, report: Report, points: Array) -> Array:
    """The error from modes and tails that so many points hardly visit."""
    components, dimension = mixture.prepared(), density.space.dimension

    def has_few_points(places: Laplace, is_mode: np.ndarray) -> Array:
        log_volumes = host.vmap(linalg.log_determinant)(places.cholesky) + dimension / 2 * np.log(2 * np.pi)
        return points * jnp.exp(components.log_pdf(places.position.T) + log_volumes) < _FEW_POINTS

    missed = findings.missed(has_few_points, density.space, mixture.outline, report.mean, report.sd)
    return missed + findings.beyond(points.astype(float), report.sd, report.quantiles)


def _sum(scales: PointScales, log_weight: Array, values: Array, marginal: Array) -> _HistogramSums:
    weight = lax.optimization_barrier(jnp.exp(log_weight - scales.log_scale))
    z = (values - scales.origin[:, None]) * (1 / scales.unit)[:, None]
    z = lax.optimization_barrier(jnp.where((jnp.abs(z) < jnp.inf) | (weight > 0), z, 0))
    once, twice = weight * z, weight * z * z
    total, square = (jnp.full(len(z), x.sum()) for x in (weight, weight**2))
    products = (weight, once), (once, once), (once, twice), (twice, twice)
    return _HistogramSums(
        jnp.stack([total, once.sum(axis=1), twice.sum(axis=1)]),
        lax.stop_gradient(jnp.stack([square, *(jnp.sum(a * b, axis=1) for a, b in products)])),
        lax.map(lambda of_element: Bins.fill(*of_element, weight, weight**2), (scales.bins, marginal)),
    )


def _summarise(
    density: Density, findings: Findings, scales: PointScales, sums: _HistogramSums, count: Array, margin: float
) -> tuple[Tally, Report]:
    """The summaries, with the delta method's errors for self-normalised importance sampling.

    Below, m is the mean of z, and s0 to s4 are Σw²·zᵏ for weights that sum to one.
    """
    total = sums.first[0, 0]
    _, m, square = sums.first / total
    variance = square - m * m
    s0, s1, s2, s3, s4 = sums.second / total**2
    about_mean = s2 - 2 * m * s1 + m * m * s0
    fourth = s4 - 4 * m * s3 + 6 * m**2 * s2 - 4 * m**3 * s1 + m**4 * s0
    of_variance = fourth - 2 * variance * about_mean + variance**2 * s0

    levels = np.array(LEVELS)
    histograms = host.vmap(Histogram.from_counts)(scales.bins, sums.counts[:, 0])
    bins = host.vmap(lambda histogram: histogram.find(jnp.array(LEVELS))[0])(histograms)
    squares_under = jnp.take_along_axis(jnp.cumsum(sums.counts[:, 1], axis=1), bins, axis=1) / total**2
    of_cdf = (1 - levels) ** 2 * squares_under + levels**2 * (s0[:, None] - squares_under)
    tally = Tally(histograms, 1 / s0[0])
    quantiles, of_quantiles = tally.quantiles(density, jnp.array(LEVELS), margin * jnp.sqrt(of_cdf))

    mean, sd = existing_moments(scales.origin + scales.unit * m, scales.unit * jnp.sqrt(variance), findings.moments)
    log_evidence = scales.log_scale + jnp.log(total / count)
    report = Report(mean, sd, quantiles, log_evidence, total, findings.status, findings.evaluations + count)
    scale = margin * scales.unit
    errors = scale * jnp.sqrt(about_mean), scale * jnp.sqrt(of_variance / variance) / 2, of_quantiles
    error = worst_error(report, errors, density.space.fixed) + 2 * jnp.finfo(total.dtype).eps * jnp.abs(log_evidence)
    return tally, report._replace(error=lax.stop_gradient(error))
