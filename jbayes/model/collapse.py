"""Integrate out the parameters in which the log posterior is quadratic.

These are the *linear* parameters b. Given the others, the log of the likelihood times their prior is
peak − (b − mean)ᵀ H (b − mean) / 2, where H is minus the Hessian. Its integral over k elements has the logarithm
peak + (k log 2π − log |H|) / 2. The work is done in an *offset*: b less the centre of its prior.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jbayes._jax import host
from jbayes.model import weights
from jbayes.model.beliefs import Model
from jbayes.model.section import Row, Section
from jbayes.model.space import Parameters, Scalars, Space, assemble, elements
from jbayes.numerics import least_squares, linalg
from jbayes.numerics.least_squares import Squares

_HALF_LOG_2PI = float(np.log(2 * np.pi) / 2)
_MOST_BY_ROW = 3  # linear elements; tracing second derivatives of more takes seconds

_ParametersAt = Callable[[Scalars], Parameters]  # all the parameters, from the offset
_LogPrior = Callable[[Scalars], Array]  # of the linear parameters, from the offset


class LinearConditional(NamedTuple):
    """The linear parameters given the others: normal, with this mean."""

    mean: Sequence[Array]  # a scalar for each element
    # A square root of the covariance, as lists of scalars; or the Cholesky factor of the precision, as an array.
    root: Any
    peak: Array  # the log of the likelihood times their prior, at the mean
    log_volume: Array | float  # add this to the peak for the log of the integral
    singular: Array | bool  # whether the precision is

    def at(self, steps: Scalars) -> list[Array]:
        """The point that is `steps` standard normal units from the mean."""
        if isinstance(self.root, Array):
            return list(jnp.stack(self.mean) + linalg.solve_transposed(self.root, jnp.asarray(steps)))
        return [m + sum(r * steps[k] for k, r in enumerate(row)) for m, row in zip(self.mean, self.root, strict=True)]

    @property
    def variance(self) -> list[Any]:
        if isinstance(self.root, Array):
            return list(jnp.sum(linalg.solve_lower(self.root, jnp.eye(len(self.root))) ** 2, axis=0))
        return [sum(r * r for r in row) for row in self.root]


def collapse(
    model: Model, section: Section, space: Space, others: Parameters, prior_weight: Array
) -> LinearConditional:
    """The normal of the linear parameters given the `others`. Their log prior is multiplied by `prior_weight`."""
    origin = elements(space.typical, space.linear_shapes)

    def parameters(offset: Scalars) -> Parameters:
        return {**others, **assemble([b + offset[k] for k, b in enumerate(origin)], space.linear_shapes)}

    def log_prior(offset: Scalars) -> Array:
        return prior_weight * space.linear_log_prior(parameters(offset))

    if is_unrolled(model, section, space, len(origin)):
        found = _by_least_squares(model, section, space, parameters, log_prior)
    elif is_by_row(model, space):
        found = _by_hessian_of_each_row(model, section, space, parameters, log_prior)
    else:
        found = host.kernel(lambda: _by_hessian(model, section, space, parameters, log_prior))
    return found._replace(mean=[b + offset for b, offset in zip(origin, found.mean, strict=True)])


def is_unrolled(model: Model, section: Section, space: Space, size: int) -> bool:
    """Whether so many linear elements take scalar least squares. If not, they take a matrix at every node."""
    if size > least_squares.UNROLL_LIMIT or model.form.likelihood is None or section.rows[str(model.response)].ndim > 1:
        return False
    return type(model.observation(space.typical, section.row(0))) in (dist.Normal, dist.LogNormal)


def is_by_row(model: Model, space: Space) -> bool:
    """Whether the Hessian is summed as scalars, row by row.

    An improper prior rules that out, since only the matrix form finds an improper posterior, by its rank.
    """
    return space.linear_size <= _MOST_BY_ROW and space.proper is not False and not model.form.log_joint_likelihood


def _by_least_squares(
    model: Model, section: Section, space: Space, parameters: _ParametersAt, log_prior: _LogPrior
) -> LinearConditional:
    """For a normal or lognormal likelihood. Where rows share their noise, they are summed once for all its values."""
    size = space.linear_size
    zeros, response = [jnp.zeros(())] * size, str(model.response)
    is_lognormal = type(model.observation(space.typical, section.row(0))) is dist.LogNormal

    def equation(row: Row) -> tuple[list[Array], Array, Array]:
        """The row's design and residual, the precision of its noise, and the log of that noise's sd."""

        def mean_and_sd(offset: list[Array]) -> tuple[Array, Array]:
            normal: dist.Normal | dist.LogNormal = model.observation(parameters(offset), row)
            return jnp.sum(normal.loc).astype(float), jnp.sum(normal.scale).astype(float)

        mean, slope, sd = jax.linearize(mean_and_sd, zeros, has_aux=True)
        design = [slope([zero + (j == k) for j, zero in enumerate(zeros)]) for k in range(size)]
        residual = (jnp.log(row[response]) if is_lognormal else row[response]) - mean
        return [*design, residual], sd**-2, jnp.log(sd)

    staged = section.stage(equation)
    _, common_weight, common_log_sd = staged.shared

    def absorb(total: tuple[Squares, Array], row: Row, real: Array) -> tuple[Squares, Array]:
        squares, log_sds = total
        terms, weight, log_sd = staged(row)
        if common_weight is not None:
            weight, log_sd = 1.0, 0.0
        weight, log_sd = (weights.times(model.weight, row, x) for x in (weight, log_sd))
        return squares.add(terms, jnp.where(real, weight, 0)), log_sds + jnp.where(real, log_sd, 0)

    data, log_sds = section.fold(absorb, (Squares.empty(size), jnp.zeros(())))
    count = weights.units(model.weight, section)
    if common_weight is not None:
        log_sds = count * common_log_sd
    if is_lognormal:
        log_sds += weights.total(model.weight, section, lambda row: jnp.log(row[response]))
    prior, prior_peak = _as_squares(*_expansion(log_prior, zeros))
    joint = prior.merge(data, 1.0 if common_weight is None else common_weight)
    peak = prior_peak - joint.residual / 2 - log_sds - count * _HALF_LOG_2PI
    log_volume = size * _HALF_LOG_2PI - sum(map(jnp.log, joint.weight)) / 2
    return LinearConditional(joint.solve(), joint.inverse_root(), peak, log_volume, joint.summary().singular)


def _expansion(quadratic: Callable[[list[Array]], Array], zeros: list[Array]) -> tuple[Array, list[list[Array]]]:
    """Its value at zero, and a row for each element: minus its row of the Hessian, and then its gradient."""

    def gradient_and_value(offset: list[Array]) -> tuple[list[Array], tuple[list[Array], Array]]:
        value, gradient = jax.value_and_grad(quadratic)(offset)
        return gradient, (gradient, value)

    _, hessian_times, (gradient, value) = jax.linearize(gradient_and_value, zeros, has_aux=True)
    units = ([zero + (j == k) for j, zero in enumerate(zeros)] for k in range(len(zeros)))
    return value, [[-h for h in hessian_times(unit)] + [g] for unit, g in zip(units, gradient, strict=True)]


def _as_squares(peak: Array, rest: list[list[Array]]) -> tuple[Squares, Array]:
    """The `_expansion` of a concave quadratic as its peak less half a sum of squares, by Gaussian elimination."""
    pivots, rows = [], []
    while rest:
        (pivot, *row), *rest = rest
        ratios = [entry / jnp.where(pivot == 0, 1, pivot) for entry in row]
        rest = [[entry - lead * ratio for entry, ratio in zip(other, ratios, strict=True)] for lead, *other in rest]
        peak += pivot * ratios[-1] ** 2 / 2
        pivots.append(pivot)
        rows.append(tuple(ratios))
    return Squares(tuple(pivots), tuple(rows), jnp.zeros(())), peak


def _by_hessian_of_each_row(
    model: Model, section: Section, space: Space, parameters: _ParametersAt, log_prior: _LogPrior
) -> LinearConditional:
    """As `_by_hessian`, in scalars. That is a third of the work for a few elements."""
    zeros = [jnp.zeros(())] * space.linear_size

    def of_row(row: Row) -> list[list[Array]]:
        def term(offset: list[Array]) -> Array:
            return weights.times(
                model.weight, row, jnp.sum(model.row_log_likelihood(parameters(offset), row)) + zeros[0]
            )

        return _expansion(term, zeros)[1]

    def add(total: list[list[Array]], row: Row, real: Array) -> list[list[Array]]:
        return jax.tree.map(lambda old, new: old + jnp.where(real, new, 0), total, staged(row))

    staged = section.stage(of_row)
    _, of_prior = _expansion(log_prior, zeros)
    joint, _ = _as_squares(zeros[0], section.fold(add, of_prior))
    mean = joint.solve()
    # The expansion's own peak would be a difference of large numbers, where the data lie far from the prior.
    peak = log_prior(mean) + model.log_likelihood(parameters(mean), section)
    log_volume = len(zeros) * _HALF_LOG_2PI - sum(map(jnp.log, joint.weight)) / 2
    return LinearConditional(mean, joint.inverse_root(), peak, log_volume, False)


def _by_hessian(
    model: Model, section: Section, space: Space, parameters: _ParametersAt, log_prior: _LogPrior
) -> LinearConditional:
    """For any form of likelihood: one Newton step reaches the peak of a quadratic."""

    size = space.linear_size

    def gradient_and_hessian(quadratic: Callable[[Array], Array]) -> tuple[Array, Array]:
        return jax.jacfwd(lambda offset: (jax.grad(quadratic)(offset),) * 2, has_aux=True)(jnp.zeros(size))[::-1]

    def log_likelihood(rows: Section, offset: Array) -> Array:
        return model.log_likelihood(parameters(offset), rows, looped=False)

    def add_rows(total: tuple[Array, Array], rows: Section) -> tuple[Array, Array]:
        return jax.tree.map(jnp.add, total, gradient_and_hessian(partial(log_likelihood, rows)))

    of_prior = gradient_and_hessian(log_prior)
    is_joint = model.form.log_joint_likelihood is not None
    gradient, hessian = add_rows(of_prior, section) if is_joint else section.fold_blocks(add_rows, of_prior)
    lower = linalg.definite_cholesky(-hessian)
    mean = linalg.solve_transposed(lower, linalg.solve_lower(lower, gradient))
    log_volume = size * _HALF_LOG_2PI - linalg.log_determinant(lower)
    peak = log_prior(mean) + log_likelihood(section, mean)
    return LinearConditional(list(mean), lower, peak, log_volume, jnp.any(jnp.diagonal(lower) == 0))
