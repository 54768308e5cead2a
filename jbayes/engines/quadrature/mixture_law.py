"""Importance sampling on Sobol points through a fitted mixture, batch by batch until the error is small enough."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import host, loops
from jbayes.engines.contract import LEVELS, Law, Outline, Report, Solution, existing_moments, worst_error
from jbayes.engines.quadrature.mixture import DF, Components, Mixture, loop_for
from jbayes.engines.search import Findings
from jbayes.engines.tally import Tally
from jbayes.model.density import Density
from jbayes.numerics import linalg, sobol
from jbayes.numerics.histogram import BINS, Bins, Histogram
from jbayes.numerics.newton import Laplace
from jbayes.numerics.sobol import Noise

BATCH = 2048
_ROW_EVALUATIONS_AT_ONCE = 1e7  # a fraction of a second, after which Ctrl-C is heard
_RULER_POINTS = 256
_FEW_POINTS = 10  # with fewer in a place, their scatter does not show its error
_TABLE_BATCHES = 16
_MOST_BATCHES = 1024
GROUP, _MOST_GROUPS = 8, 4  # of components
_MAX_ROW_EVALUATIONS = 4e9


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


class _Sums(NamedTuple):
    """For each element: Σw·zᵏ to k = 2, Σw²·zᵏ to k = 4, and histograms of w and w²."""

    first: Array
    second: Array
    counts: Array


class _Ruler(NamedTuple):
    """What the first points fix for all: the scale of the weights, the origin and unit of z, and the bins."""

    log_scale: Array
    origin: Array
    unit: Array
    bins: Bins


class _Progress(NamedTuple):
    done: Array  # batches
    wanted: Array
    sums: _Sums


def solve(
    density: Density, mixture: Mixture, findings: Findings, most: int, margin: float, tol: Array | float, rough: bool
) -> Solution:
    """Use up to `most` points; the error is `margin` standard errors. With `rough`, they are weighed in float32.

    Where gradients may be taken the loop must be of fixed length, so all are used.
    """
    space = density.space
    dimension, batches = space.dimension, -(-most // BATCH)
    noise = Noise(BATCH * min(batches, _TABLE_BATCHES), dimension + space.linear_size)
    turns = sobol.rotations(_MOST_BATCHES // _TABLE_BATCHES, dimension)
    linear_turns = sobol.rotations(
        len(turns) if space.linear_size < 16 else -(-batches // _TABLE_BATCHES), max(space.linear_size, 1)
    )
    components, groups = mixture.prepared(), jnp.asarray(len(mixture.centres) // GROUP)
    batches = -(-batches * GROUP // len(mixture.centres)) * (len(mixture.centres) // GROUP)
    # A batch goes through one group of components, so that one kernel serves mixtures of every size.
    carriers, shapes = _in_groups((mixture, components[:3]))

    def weigh(density: Density, batch: Array | int, count: int = BATCH) -> tuple[Array, Array, Array]:
        """The log weights of a batch's points, and their values on both scales."""
        turn, start = batch // _TABLE_BATCHES, batch % _TABLE_BATCHES * BATCH
        tables = noise.student(dimension, DF), noise.normal()[dimension:]
        z, steps = lax.optimization_barrier([lax.dynamic_slice_in_dim(x, start, count, axis=1) for x in tables])
        carrier, turned = _picked(carriers, batch % groups), _picked((turns, linear_turns), turn)
        u = carrier.carry(linalg.product(turned[0], z))
        nodes = density.nodes(u, linalg.product(turned[1], steps) if len(steps) else steps)

        def add_group(group: Array, total: Array) -> Array:
            return total + Components._make([*_picked(shapes, group), components.log_scale]).total(u)

        bound = len(mixture.centres) // GROUP if density.section.differentiable else host.longest(groups)
        proposal = loops.fori_loop(0, bound, add_group, jnp.zeros(count))
        log_weight = nodes.log_density - jnp.log(proposal) - components.log_scale
        return jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf), nodes.values, nodes.marginal

    def add(batch: Array, sums: _Sums) -> _Sums:
        return jax.tree.map(jnp.add, sums, _sum(ruler, *weigh(used, batch)))

    @jax.jit  # so that it is traced once
    def summarise(count: Array, sums: _Sums) -> tuple[Tally, Report]:
        tally, report = _summarise(density, findings, ruler, sums, count * BATCH, margin)

        def has_few_points(places: Laplace, is_mode: np.ndarray) -> Array:
            log_volumes = host.vmap(linalg.log_determinant)(places.cholesky) + dimension / 2 * np.log(2 * np.pi)
            return count * BATCH * jnp.exp(components.log_pdf(places.position.T) + log_volumes) < _FEW_POINTS

        unseen = findings.missed(has_few_points, space, outline, report.mean, report.sd)
        unseen += findings.beyond(count * float(BATCH), report.sd, report.quantiles)
        return tally, report._replace(error=lax.stop_gradient(findings.error(report.error + unseen + rounding)))

    outline = Outline(*mixture.outline)
    size = len(findings.moments)

    def first_points(density: Density) -> tuple[Array, Array, Array]:
        each_group = np.arange(len(mixture.centres) // GROUP)
        found = host.vmap(lambda group: weigh(density, group, _RULER_POINTS), out_axes=-1)(each_group)
        return lax.stop_gradient(jax.tree.map(lambda x: x.reshape(*x.shape[:-2], -1), found))

    used, first = density.rough if rough else density, first_points(density)
    ruler = _measure(*first)
    # Weights that are off by some share can move a 5% point by ten times as many sds, if all err the same way there.
    exact, weighed = (
        jnp.exp(x - ruler.log_scale) for x in (first[0], first[0] if used is density else first_points(used)[0])
    )
    rounding = 10 * jnp.abs(weighed - exact).sum() / exact.sum()
    sums = _Sums(jnp.zeros((3, size)), jnp.zeros((5, size)), jnp.zeros((size, 2, BINS)))
    if density.section.differentiable:
        count = jnp.asarray(batches)
        sums = loops.fori_loop(0, batches, add, sums)
    else:
        each = BATCH * jnp.maximum(density.section.size, 1.0)
        limit = jnp.clip(_MAX_ROW_EVALUATIONS / each, 4, batches).astype(int)

        def extend(progress: _Progress) -> _Progress:
            goal = jnp.minimum(progress.wanted, progress.done + (_ROW_EVALUATIONS_AT_ONCE / each).astype(int) + 1)
            sums = host.kernel(lambda: loops.fori_loop(progress.done, goal, add, progress.sums), serial=True)
            error = summarise(goal, sums)[1].error
            needed = goal * (error / tol) ** 2
            hopeless = (findings.status != 0) | ((goal >= 32) & ~(needed < 4 * limit))
            more = jnp.minimum(jnp.ceil(jnp.fmin(needed, 3 * goal)).astype(int), limit)
            wanted = jnp.where((error <= tol) | hopeless, goal, -(-more // groups) * groups)
            return _Progress(goal, jnp.where(goal < progress.wanted, progress.wanted, wanted), sums)

        start = _Progress(
            jnp.zeros((), int), jnp.where(findings.status == 0, min(4, batches), groups).astype(int), sums
        )
        count, _, sums = loop_for(density)(lambda progress: progress.done < progress.wanted, extend, start)

    tally, report = summarise(count, sums)
    law = MixtureLaw(mixture, tally)
    return Solution(law, report, outline)


def _picked(parts: Any, index: Array | int) -> Any:
    """Behind a barrier, or XLA would look each number up again for every point."""
    return lax.optimization_barrier(jax.tree.map(lambda x: linalg.at(x, index), parts))


def _in_groups(parts: Any) -> Any:
    """From a component on each index of the first axis, to a group on each. Unused ones are zero."""

    def grouped(x: Array) -> Array:
        padding = [(0, GROUP * _MOST_GROUPS - len(x))] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(_MOST_GROUPS, GROUP, *x.shape[1:])

    return jax.tree.map(grouped, parts)


def _measure(log_weight: Array, values: Array, marginal: Array) -> _Ruler:
    top = log_weight.max()
    weight = jnp.exp(log_weight - top)
    own, bins = (host.vmap(Bins.around, (0, None))(x, weight) for x in (values, marginal))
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
    histograms = host.vmap(Histogram.from_counts)(ruler.bins, sums.counts[:, 0])
    bins = host.vmap(lambda histogram: histogram.find(jnp.array(LEVELS))[0])(histograms)
    squares_under = jnp.take_along_axis(jnp.cumsum(sums.counts[:, 1], axis=1), bins, axis=1) / total**2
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
