"""Whether a section's data are possible, and whether the claim of `linear=` holds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

from jbayes._jax import host
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters, assemble, elements


def row_is_possible(density: Density, row: Row) -> Any:
    model = density.model
    possible = model.family.is_possible(row)
    if model.form.likelihood is not None:
        support: Any = model.observation(density.space.typical, row).support
        if not jax.tree.leaves(support):  # bounds might move with the parameters
            possible &= jnp.all(support(row[str(model.response)]))
    return possible


def is_possible(density: Density) -> Array:
    """False where the data or a section's prior numbers rule out every value of the parameters."""
    model, typical = density.model, density.space.typical
    possible = density.section.valid & density.space.valid & density.section.all(partial(row_is_possible, density))
    if all(jnp.issubdtype(column.dtype, jnp.floating) for column in density.section.rows.values()):
        return possible
    # JAX clamps an index that is out of range, which would credit a row to the wrong element.
    if model.form.log_joint_likelihood:
        return possible & _indexes_in_range(lambda: model.log_likelihood(typical, density.section))
    return possible & density.section.all(lambda row: _indexes_in_range(lambda: model.row_log_likelihood(typical, row)))


def _log_joint(density: Density, others: Parameters, linear: Any) -> Array:
    """Without the other parameters' prior."""
    p = {**others, **assemble(linear, density.space.linear_shapes)}
    return density.space.linear_log_prior(p) + density.model.log_likelihood(p, density.section)


def is_quadratic(density: Density) -> Array:
    """The claim of `linear=`, by third differences along lines across the prior."""
    space = density.space
    centre, spread = (jnp.stack(elements(x, space.linear_shapes)) for x in (space.typical, space.linear_spread))
    steps = _directions(len(centre), 2)[:, :, None] * np.array([-4.4, -1.4, 1.6, 4.6])
    points = centre[:, None] + spread[:, None] * steps.reshape(len(centre), -1)
    heights = host.vmap(partial(_log_joint, density), (None, 1))(space.typical, points).reshape(-1, 4)
    third = jnp.abs(jnp.sum(heights * np.array([1, -3, 3, -1]), axis=1))
    allowed = jnp.finfo(centre.dtype).eps ** 0.5 * (10 + jnp.abs(heights).sum(axis=1))
    return ~jnp.isfinite(heights).any() | (jnp.isfinite(heights).all() & jnp.all(third <= allowed))


def collapse_at(density: Density, u: Array) -> tuple[Array, Array]:
    """Whether the linear parameters' normal matches the log posterior at u, and whether it is singular."""
    point = density.point(u)
    given, steps = point.conditional, _directions(density.space.linear_size, 2)
    steps = 3 * np.concatenate([steps, -steps], axis=1)
    heights = host.vmap(lambda step: _log_joint(density, point.parameters, given.at(step)), 1)(jnp.asarray(steps))
    miss = jnp.abs(given.peak - heights - np.sum(steps**2, axis=0) / 2)
    return jnp.all(miss <= 0.05) | ~jnp.isfinite(point.log_density), given.singular


def _indexes_in_range(function: Callable[[], Array]) -> Array:
    error = checkify.checkify(function, checkify.index_checks)()[0]
    return ~jnp.any(jnp.array([flag.any() for flag in jax.tree.leaves(error) if jnp.result_type(flag) == jnp.bool_]))


def _directions(size: int, count: int) -> np.ndarray:
    """Columns in no special direction."""
    return np.cos(np.outer(np.arange(1, size + 1), 0.6 + 1.9 * np.arange(count)))
