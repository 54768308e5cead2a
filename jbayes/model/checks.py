"""Whether a section's data are possible, and whether the claim of `linear=` holds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jbayes._jax import host, indexes
from jbayes.model import weights
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters, Scalars, assemble, elements
from jbayes.priors.dependent import resolve

_THIRD_DIFFERENCE = np.array([1, -3, 3, -1])  # of four evenly spaced values. It is zero for a quadratic.
# In log density, between the log posterior and the normal that stands for it, a few sds out. In exact arithmetic there
# is none, and this much would change an sd by under a percent.
_MOST_MISMATCH = 0.05


def row_is_possible(density: Density, row: Row) -> Array | bool:
    """False where no parameters could give the row, its weight is invalid, or an index in it is out of range."""
    model, typical = density.model, density.space.typical
    possible = model.family.is_possible(row)
    if model.weight is not None:
        possible &= weights.is_valid(row[model.weight])
    if model.form.likelihood is not None:
        support = model.observation(typical, row).support
        if not jax.tree.leaves(support):  # bounds might move with the parameters
            possible &= jnp.all(support(row[str(model.response)]))
    if model.form.log_joint_likelihood is None:
        possible &= indexes.in_range(model.row_log_likelihood, typical, dict(row))
    return possible


def prediction_is_possible(density: Density, row: Row) -> Array | bool:
    """False where a new row, which needs no response, has an index that is out of range."""

    def numbers(p: Parameters, row: Row) -> list[Array]:
        return _arrays(density.model.observation(p, row))

    return indexes.in_range(numbers, density.space.typical, dict(row))


def is_possible(density: Density) -> Bool[Array, ""]:
    """False where the data or a section's prior numbers rule out every value of the parameters, or index nothing."""
    model, section, typical = density.model, density.section, density.space.typical
    possible = section.valid & density.space.valid & section.all(partial(row_is_possible, density))
    if model.form.log_joint_likelihood is not None:
        in_range = indexes.in_range(
            model.form.log_joint_likelihood, dict(model.with_known_values(typical)), section.rows, section.mask
        )
        possible &= in_range | (section.size == 0)
    if model.form.by_section is not None:

        def prior_numbers(p: Parameters, attributes: Row) -> list[Array]:
            return _arrays([resolve(prior, p) for prior in model.priors(attributes).values()])

        possible &= indexes.in_range(prior_numbers, typical, section.attributes)
    return possible


def _arrays(distributions: object) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(distributions) if isinstance(leaf, Array)]


def _log_joint(density: Density, others: Parameters, linear: Scalars) -> Array:
    """The log likelihood plus the log prior of the linear parameters, whose elements are `linear`."""
    p = {**others, **assemble(linear, density.space.linear_shapes)}
    return density.space.linear_log_prior(p) + density.model.log_likelihood(p, density.section)


def is_quadratic(density: Density) -> Bool[Array, ""]:
    """Whether the claim of `linear=` holds: along lines across the prior, third differences must be only rounding."""
    space = density.space
    centre, spread = (jnp.stack(elements(x, space.linear_shapes)) for x in (space.typical, space.linear_spread))
    steps = _directions(len(centre), 2)[:, :, None] * np.array([-4.4, -1.4, 1.6, 4.6])
    points = centre[:, None] + spread[:, None] * steps.reshape(len(centre), -1)
    log_joints = host.vmap(partial(_log_joint, density), (None, 1))(space.typical, points).reshape(-1, 4)
    third = jnp.abs(jnp.sum(log_joints * _THIRD_DIFFERENCE, axis=1))
    allowed = jnp.finfo(centre.dtype).eps ** 0.5 * (10 + jnp.abs(log_joints).sum(axis=1))
    return ~jnp.isfinite(log_joints).any() | (jnp.isfinite(log_joints).all() & jnp.all(third <= allowed))


def collapse_at(density: Density, u: Float[Array, " dimension"]) -> tuple[Bool[Array, ""], Array | bool]:
    """Whether the linear parameters' normal matches the log posterior at u, and whether it is singular."""
    point = density.point(u)
    normal, steps = point.conditional, _directions(density.space.linear_size, 2)
    steps = 3 * np.concatenate([steps, -steps], axis=1)
    log_joints = host.vmap(lambda step: _log_joint(density, point.parameters, normal.at(step)), 1)(jnp.asarray(steps))
    mismatch = jnp.abs(normal.peak - log_joints - np.sum(steps**2, axis=0) / 2)
    return jnp.all(mismatch <= _MOST_MISMATCH) | ~jnp.isfinite(point.log_density), normal.singular


def _directions(size: int, count: int) -> np.ndarray:
    """`count` fixed vectors, as columns, that lie along no axis or other special direction."""
    return np.cos(np.outer(np.arange(1, size + 1), 0.6 + 1.9 * np.arange(count)))
