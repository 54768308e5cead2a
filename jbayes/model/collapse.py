"""Integrate out the parameters in which the log posterior is quadratic."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes._jax import host
from jbayes.model.beliefs import Model
from jbayes.model.section import Row, Section
from jbayes.model.space import Parameters, Space, assemble, elements
from jbayes.numerics import least_squares, linalg
from jbayes.numerics.least_squares import Squares

_HALF_LOG_2PI = float(np.log(2 * np.pi) / 2)


class Conditional(NamedTuple):
    """The linear parameters given the others: normal, with this mean and covariance root·rootᵀ."""

    mean: Sequence[Any]
    root: Any  # an array, or lists of scalars
    peak: Any  # the log of the likelihood times their prior, at the mean
    log_volume: Any  # add this to the peak for the log of the integral
    singular: Any

    def at(self, steps: Any) -> list[Any]:
        """The point that is `steps` standard normal units from the mean."""
        if isinstance(self.root, Array):
            return list(jnp.stack(self.mean) + linalg.product(self.root, steps))
        return [m + sum(r * steps[k] for k, r in enumerate(row)) for m, row in zip(self.mean, self.root, strict=True)]

    @property
    def variance(self) -> list[Any]:
        if isinstance(self.root, Array):
            return list(jnp.sum(self.root**2, axis=1))
        return [sum(r * r for r in row) for row in self.root]


def collapse(model: Model, section: Section, space: Space, others: Parameters, prior_weight: Array) -> Conditional:
    origin = elements(space.typical, space.linear_shapes)

    def parameters(offset: Any) -> Parameters:
        return {**others, **assemble([b + offset[k] for k, b in enumerate(origin)], space.linear_shapes)}

    def log_prior(offset: Any) -> Array:
        return prior_weight * space.linear_log_prior(parameters(offset))

    if len(origin) <= least_squares.UNROLL_LIMIT and _has_normal_rows(model, section, space):
        found = _by_least_squares(model, section, space, parameters, log_prior)
    else:
        found = host.kernel(lambda: _by_curvature(model, section, space, parameters, log_prior))
    return found._replace(mean=[b + offset for b, offset in zip(origin, found.mean, strict=True)])


def _has_normal_rows(model: Model, section: Section, space: Space) -> bool:
    if model.form.likelihood is None or section.rows[str(model.response)].ndim > 1:
        return False
    return type(model.observation(space.typical, section.row(0))) is dist.Normal


def _by_least_squares(
    model: Model, section: Section, space: Space, parameters: Callable[..., Any], log_prior: Callable[..., Array]
) -> Conditional:
    """For a normal likelihood. Where rows share their noise, they are summed once for all its values."""
    size = space.linear_size
    zeros = [jnp.zeros(())] * size

    def equation(row: Row) -> tuple[list[Array], Array, Array]:
        def mean_and_sd(offset: list[Array]) -> tuple[Array, Array]:
            normal: Any = model.observation(parameters(offset), row)
            return jnp.sum(normal.loc).astype(float), jnp.sum(normal.scale).astype(float)

        mean, slope, sd = jax.linearize(mean_and_sd, zeros, has_aux=True)
        design = [slope([zero + (j == k) for j, zero in enumerate(zeros)]) for k in range(size)]
        return [*design, row[str(model.response)] - mean], sd**-2, jnp.log(sd)

    staged = section.stage(equation)
    _, common_weight, common_log_sd = staged.shared

    def absorb(total: tuple[Squares, Array], row: Row, real: Array) -> tuple[Squares, Array]:
        terms, weight, log_sd = staged(row)
        if common_weight is not None:
            weight, log_sd = 1.0, 0.0
        return total[0].add(terms, jnp.where(real, weight, 0)), total[1] + jnp.where(real, log_sd, 0)

    data, log_sds = section.fold(absorb, (Squares.empty(size), jnp.zeros(())))
    if common_weight is not None:
        log_sds = section.size * common_log_sd
    prior, prior_peak = _as_squares(log_prior, zeros)
    joint = prior.merge(data, 1.0 if common_weight is None else common_weight)
    peak = prior_peak - joint.residual / 2 - log_sds - section.size * _HALF_LOG_2PI
    log_volume = size * _HALF_LOG_2PI - sum(map(jnp.log, joint.weight)) / 2
    return Conditional(joint.solve(), joint.inverse_root(), peak, log_volume, joint.summary().singular)


def _as_squares(quadratic: Callable[[list[Array]], Array], zeros: list[Array]) -> tuple[Squares, Array]:
    """A concave quadratic as its peak, less half a sum of squares."""

    def slope_and_value(offset: list[Array]) -> tuple[list[Array], tuple[list[Array], Array]]:
        value, slope = jax.value_and_grad(quadratic)(offset)
        return slope, (slope, value)

    _, bend, (slope, peak) = jax.linearize(slope_and_value, zeros, has_aux=True)
    rest = [[-h for h in bend([zero + (j == k) for j, zero in enumerate(zeros)])] + [g] for k, g in enumerate(slope)]
    weights, rows = [], []
    while rest:
        (pivot, *row), *rest = rest
        ratios = [entry / jnp.where(pivot == 0, 1, pivot) for entry in row]
        rest = [[entry - lead * ratio for entry, ratio in zip(other, ratios, strict=True)] for lead, *other in rest]
        peak += pivot * ratios[-1] ** 2 / 2
        weights.append(pivot)
        rows.append(tuple(ratios))
    return Squares(tuple(weights), tuple(rows), jnp.zeros(())), peak


def _by_curvature(
    model: Model, section: Section, space: Space, parameters: Callable[..., Any], log_prior: Callable[..., Array]
) -> Conditional:
    """For any form of likelihood: one Newton step reaches the peak of a quadratic."""

    def log_joint(offset: Array) -> Array:
        return log_prior(offset) + model.log_likelihood(parameters(offset), section, looped=False)

    size = space.linear_size
    curvature, slope = jax.jacfwd(lambda offset: (jax.grad(log_joint)(offset),) * 2, has_aux=True)(jnp.zeros(size))
    lower = linalg.cholesky(-curvature)
    root = linalg.solve_lower(lower, jnp.eye(size)).T
    mean = linalg.product(root, linalg.product(root.T, slope))
    log_volume = size * _HALF_LOG_2PI - linalg.log_determinant(lower)
    return Conditional(list(mean), root, log_joint(mean), log_volume, jnp.any(jnp.diagonal(lower) == 0))
