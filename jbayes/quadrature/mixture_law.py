"""Importance sampling on Sobol points through a fitted mixture, batch by batch until the error is small enough."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density
from jbayes.exploration import Findings
from jbayes.numerics import linalg, loops, sobol
from jbayes.numerics.histogram import BINS, Bins, Histogram
from jbayes.numerics.sobol import Noise
from jbayes.quadrature.mixture import DF, Mixture, loop_for
from jbayes.solution import LEVELS, Outline, Report, Solution, existing_moments, worst_error
from jbayes.tally import Tally

BATCH = 2048
_TABLE_BATCHES = 16
_MAX_ROW_EVALUATIONS = 4e9


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixtureLaw:
    mixture: Mixture
    tally: Tally
    point_count: int = field(metadata={"static": True})

    def quantiles(self, density: Density, levels: Array) -> Array:
        return self.tally.quantiles(density, levels)[0]

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return self.tally.pdf(element, x)

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        dimension = density.space.dimension
        u = self.mixture.carry(noise.student(dimension, DF))
        parameters, log_density = density.draws(u, noise.normal()[dimension:])
        return parameters, log_density - self.mixture.log_pdf(u)


class _Sums(NamedTuple):
    """For each element: Σw·zᵏ to k = 2, Σw²·zᵏ to k = 4, and histograms of w and w²."""

    first: Array
    second: Array
    counts: Array


class _Ruler(NamedTuple):
    """What the first batch fixes for all: the scale of the weights, the origin and unit of z, and the bins."""

    log_scale: Array
    origin: Array
    unit: Array
    bins: Bins


def solve(density: Density, mixture: Mixture, findings: Findings, most: int, margin: float, tol: Any) -> Solution:
    """Use up to `most` points; the error is `margin` standard errors.

    Where gradients may be taken the loop must be of fixed length, so all are used.
    """
    space = density.space
    dimension, batches = space.dimension, -(-most // BATCH)
    noise = Noise(BATCH * min(batches, _TABLE_BATCHES), dimension + space.linear_size)
    table, steps = noise.student(dimension, DF), noise.normal()[dimension:]
    turns = sobol.rotations(-(-batches // _TABLE_BATCHES), dimension)
    linear_turns = sobol.rotations(len(turns), max(space.linear_size, 1))

    def add(batch: Array, ruler: _Ruler, sums: _Sums) -> tuple[_Ruler, _Sums]:
        z, step = (lax.dynamic_slice_in_dim(x, batch % _TABLE_BATCHES * BATCH, BATCH, axis=1) for x in (table, steps))
        u = mixture.carry(linalg.product(turns[batch // _TABLE_BATCHES], z))
        nodes = density.nodes(u, linalg.product(linear_turns[batch // _TABLE_BATCHES], step) if len(step) else step)
        log_weight = nodes.log_density - mixture.log_pdf(u)
        log_weight, values = jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf), nodes.values
        measured = lax.stop_gradient((log_weight, values, nodes.marginal))
        ruler = loops.cond(batch == 0, lambda: _measure(*measured), lambda: ruler)
        return ruler, jax.tree.map(jnp.add, sums, _sum(ruler, log_weight, values, nodes.marginal))

    def summarise(count: Array, ruler: _Ruler, sums: _Sums) -> tuple[Tally, Report]:
        tally, report = _summarise(density, findings, ruler, sums, count * BATCH, margin)
        unseen = findings.missed(count * BATCH * shares_of_points < 10, space, outline, report.mean, report.sd)
        unseen += findings.beyond(count * float(BATCH), report.sd, report.quantiles)
        return tally, report._replace(error=lax.stop_gradient(findings.error(report.error + unseen)))

    outline, modes = Outline(*mixture.outline), findings.modes
    volumes = jax.vmap(linalg.log_determinant)(modes.frame) + dimension / 2 * np.log(2 * np.pi)
    shares_of_points = jnp.exp(mixture.log_pdf(modes.position.T) + volumes)
    size = len(findings.moments)
    ruler = _Ruler(jnp.zeros(()), jnp.zeros(size), jnp.ones(size), Bins(jnp.zeros(size), jnp.ones(size)))
    sums = _Sums(jnp.zeros((3, size)), jnp.zeros((5, size)), jnp.zeros((size, 2, BINS)))
    if density.section.extent is None:
        count = jnp.asarray(batches)
        ruler, sums = loops.fori_loop(0, batches, lambda batch, state: add(batch, *state), (ruler, sums))
    else:
        limit = jnp.clip(_MAX_ROW_EVALUATIONS / BATCH / jnp.maximum(density.section.size, 1), 4, batches).astype(int)

        def review(wanted: Array, ruler: _Ruler, sums: _Sums) -> Array:
            error = summarise(wanted, ruler, sums)[1].error
            needed = wanted * (error / tol) ** 2
            hopeless = (findings.status != 0) | ((wanted >= 32) & ~(needed < 4 * limit))
            more = jnp.minimum(jnp.ceil(jnp.fmin(needed, 3 * wanted)).astype(int), limit)
            return jnp.where((error <= tol) | hopeless, wanted, more)

        def extend(state: tuple[Any, ...]) -> tuple[Any, ...]:
            done, wanted, rest = state[0], state[1], add(state[0], *state[2:])
            return done + 1, loops.cond(done + 1 == wanted, lambda: review(wanted, *rest), lambda: wanted), *rest

        state = jnp.zeros((), int), jnp.where(findings.status == 0, min(4, batches), 1).astype(int), ruler, sums
        count, _, ruler, sums = loop_for(density)(lambda state: state[0] < state[1], extend, state)

    tally, report = summarise(count, ruler, sums)
    law = MixtureLaw(mixture, tally, 32768 if len(mixture.centres) <= 16 else 131072)
    return Solution(law, report, outline)


def _measure(log_weight: Array, values: Array, marginal: Array) -> _Ruler:
    top = log_weight.max()
    weight = jnp.exp(log_weight - top)
    own, bins = (jax.vmap(Bins.around, (0, None))(x, weight) for x in (values, marginal))
    return _Ruler(top, own.centre, own.core, bins)


def _sum(ruler: _Ruler, log_weight: Array, values: Array, marginal: Array) -> _Sums:
    weight = lax.optimization_barrier(jnp.exp(log_weight - ruler.log_scale))
    z = (values - ruler.origin[:, None]) * (1 / ruler.unit)[:, None]
    z = lax.optimization_barrier(jnp.where((jnp.abs(z) < jnp.inf) | (weight > 0), z, 0))
    once, twice = weight * z, weight * z * z
    total, square = (jnp.full(len(z), x.sum()) for x in (weight, weight**2))
    products = (weight, once), (once, once), (once, twice), (twice, twice)
    return _Sums(
        jnp.stack([total, once.sum(axis=1), twice.sum(axis=1)]),
        lax.stop_gradient(jnp.stack([square, *(jnp.sum(a * b, axis=1) for a, b in products)])),
        lax.map(lambda pair: pair[0].fill(pair[1], weight, weight**2), (ruler.bins, marginal)),
    )


def _summarise(
    density: Density, findings: Findings, ruler: _Ruler, sums: _Sums, count: Array, margin: float
) -> tuple[Tally, Report]:
    total = sums.first[0, 0]
    _, m, square = sums.first / total
    variance = square - m * m
    s0, s1, s2, s3, s4 = sums.second / total**2
    about_mean = s2 - 2 * m * s1 + m * m * s0
    fourth = s4 - 4 * m * s3 + 6 * m**2 * s2 - 4 * m**3 * s1 + m**4 * s0
    of_variance = fourth - 2 * variance * about_mean + variance**2 * s0

    levels = np.array(LEVELS)
    histograms = jax.vmap(Histogram.from_counts)(ruler.bins, sums.counts[:, 0])
    under = histograms.below[:, None, :-1] < levels[:, None]
    squares_under = jnp.sum(jnp.where(under, sums.counts[:, 1, None], 0), axis=-1) / total**2
    of_cdf = (1 - levels) ** 2 * squares_under + levels**2 * (s0[:, None] - squares_under)
    tally = Tally(histograms, 1 / s0[0])
    quantiles, of_quantiles = tally.quantiles(density, jnp.array(LEVELS), margin * jnp.sqrt(of_cdf))

    mean, sd = existing_moments(ruler.origin + ruler.unit * m, ruler.unit * jnp.sqrt(variance), findings.moments)
    log_evidence = ruler.log_scale + jnp.log(total / count)
    report = Report(mean, sd, quantiles, log_evidence, total, findings.status, findings.evaluations + count)
    scale = margin * ruler.unit
    errors = scale * jnp.sqrt(about_mean), scale * jnp.sqrt(of_variance / variance) / 2, of_quantiles
    error = worst_error(report, errors, density.space.fixed) + 2 * jnp.finfo(total.dtype).eps * jnp.abs(log_evidence)
    return tally, report._replace(error=lax.stop_gradient(error))
