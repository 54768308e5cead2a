"""The log density that engines explore, sum and sample."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import checkify

from jbayes.density import fisher
from jbayes.density.collapse import Conditional, collapse
from jbayes.density.space import Parameters, Space, assemble, elements
from jbayes.model import Model
from jbayes.numerics.fusion import flatten, stack
from jbayes.numerics.gradients import through_live_nodes
from jbayes.numerics.staging import Staged
from jbayes.section import Row, Section

_ROWS_AT_ONCE = 2**18


class Point(NamedTuple):
    log_density: Array  # of the coordinates, with the linear parameters integrated out
    log_joint: Array  # of all the parameters on their own scales, with the linear ones at their mean
    parameters: Parameters
    conditional: Conditional


class Nodes(NamedTuple):
    """Many points, along the last axis. All but the log density have a row for each element of the parameters."""

    log_density: Array
    values: Array
    marginal: Array  # the values on their marginal scales
    variance: Array  # of an element that is integrated out and not drawn; else zero


class Density:
    """The unnormalised posterior of one section. Where it is not a finite number, it is zero."""

    def __init__(self, model: Model, section: Section, plain: bool = False, looped: bool = True) -> None:
        self.model, self.section, self.looped = model, section, looped
        stated, settings = model.priors(section.attributes), (model.linear(section.attributes), plain)
        self.space = space = Space(stated, settings[0])
        priors, noise = fisher.derive(model, section, stated, space), _noise_parameters(model, section, space)
        if plain or priors is not stated or (noise and list(space.free_shapes)[-len(noise) :] != noise):
            self.space = Space(priors, *settings, last=noise)
        self._point = jax.jit(self._evaluate)  # so that the user's function is traced once

    @property
    def holds_all_rows(self) -> bool:
        """Whether a point takes memory for every row, and the rows are many. Points are then evaluated in batches."""
        form = self.model.form
        return len(self.section.mask) > 64 and bool(form.log_joint_likelihood or (form.log_likelihood and form.linear))

    def __call__(self, u: Any) -> Array:
        return self.point(u).log_density

    def point(self, u: Any) -> Point:
        """`u` is an array or a list. In a tensor grid a list lets `vmap` skip the axes that a term does not need."""
        return self._point(list(u) if len(u) <= 8 else u)

    def _evaluate(self, u: Any) -> Point:
        space = self.space
        parameters, log_prior, log_jacobian = space.constrain(u)
        if space.linear_shapes:
            given = collapse(self.model, self.section, space, parameters)
            parameters |= assemble(given.mean, space.linear_shapes)
        else:
            log_likelihood = self.model.log_likelihood(parameters, self.section, self.looped, space.proper is False)
            given = Conditional([], [], log_likelihood, 0.0, False)
        log_joint = log_prior + given.peak
        return Point(_finite(log_joint + given.log_volume + log_jacobian), _finite(log_joint), parameters, given)

    def draws(self, points: Array, steps: Array) -> tuple[Parameters, Array]:
        """The parameters at each column of `points`, along their first axis, and the log densities."""
        nodes = self.nodes(points, steps[: self.space.linear_size])
        parameters = assemble(nodes.values, self.space.shapes)
        return {name: jnp.moveaxis(value, -1, 0) for name, value in parameters.items()}, nodes.log_density

    def _node(self, u: Any, steps: Array | None = None) -> Nodes:
        """Lists in place of rows."""
        space, point = self.space, self.point(u)
        variance = {name: jnp.zeros(shape) for name, shape in space.shapes.items()}
        if steps is None:
            parameters = point.parameters
            variance |= assemble(point.conditional.variance, space.linear_shapes)
        else:
            parameters = point.parameters | assemble(point.conditional.at(steps), space.linear_shapes)
        lists: Any = elements(parameters, space.shapes), space.on_marginal_scale(u, parameters)
        return Nodes(point.log_density, *lists, elements(variance, space.shapes))  # type: ignore[call-arg]

    def nodes(self, points: Array, steps: Array | None = None) -> Nodes:
        """Evaluate at each column of `points`. With `steps` of normal noise, the linear parameters are drawn."""
        evaluate = partial(self._nodes, steps=steps)
        return self._differentiable(evaluate(points), points, evaluate)

    def _nodes(self, points: Array, steps: Array | None = None) -> Nodes:
        if self.holds_all_rows:
            batch = max(1, _ROWS_AT_ONCE // len(self.section.mask))
            columns = points.T, None if steps is None else steps.T
            return _stack(lax.map(lambda column: self._node(*column), columns, batch_size=batch))
        return _stack(jax.vmap(self._node, 1)(points, steps))

    def on_tensor(self, axes: Sequence[Array], function: Callable[[Any], Any]) -> Any:
        """function(u), along a first axis, on a grid whose k-th coordinate varies along only the first k + 1 axes."""
        if self.holds_all_rows:
            return lax.map(function, flat_nodes(axes).T, batch_size=max(1, _ROWS_AT_ONCE // len(self.section.mask)))
        evaluate: Any = lambda *u: function(u)  # noqa: E731
        for depth in reversed(range(len(axes))):
            evaluate = jax.vmap(evaluate, [0 if k >= depth else None for k in range(len(axes))])
        return jax.tree.map(lambda x: flatten(x).reshape(axes[-1].size, *x.shape[len(axes) :]), evaluate(*axes))

    def tensor_nodes(self, axes: Sequence[Array]) -> Nodes:
        return self._differentiable(_stack(self.on_tensor(axes, self._node)), flat_nodes(axes), self._nodes)

    def _differentiable(self, found: Nodes, points: Array, evaluate: Any) -> Nodes:
        if self.section.extent is not None:  # a table is never differentiated
            return found
        return through_live_nodes(found, found.log_density, points, evaluate)

    def is_possible(self) -> Array:
        """False where the data or a section's prior numbers rule out every value of the parameters."""
        model, typical = self.model, self.space.typical

        def row_is_possible(row: Row) -> Any:
            possible = model.family.is_possible(row)
            if model.form.likelihood is not None:
                support: Any = model.observation(typical, row).support
                if not jax.tree.leaves(support):  # bounds might move with the parameters
                    possible &= jnp.all(support(row[str(model.response)]))
            return possible

        possible = self.section.valid & self.space.valid & self.section.all(row_is_possible)
        if all(jnp.issubdtype(column.dtype, jnp.floating) for column in self.section.rows.values()):
            return possible
        # JAX clamps an index that is out of range, which would credit a row to the wrong element.
        if model.form.log_joint_likelihood:
            return possible & _indexes_in_range(lambda: model.log_likelihood(typical, self.section))
        return possible & self.section.all(
            lambda row: _indexes_in_range(lambda: model.row_log_likelihood(typical, row))
        )

    def _log_joint(self, others: Parameters, linear: Any) -> Array:
        """Without the other parameters' prior."""
        p = {**others, **assemble(linear, self.space.linear_shapes)}
        return self.space.linear_log_prior(p) + self.model.log_likelihood(p, self.section)

    def is_quadratic(self) -> Array:
        """The claim of `linear=`, by third differences along lines across the prior."""
        space = self.space
        centre, spread = (jnp.stack(elements(x, space.linear_shapes)) for x in (space.typical, space.linear_spread))
        steps = _directions(len(centre), 2)[:, :, None] * np.array([-4.4, -1.4, 1.6, 4.6])
        points = centre[:, None] + spread[:, None] * steps.reshape(len(centre), -1)
        heights = jax.vmap(self._log_joint, (None, 1))(space.typical, points).reshape(-1, 4)
        third = jnp.abs(jnp.sum(heights * np.array([1, -3, 3, -1]), axis=1))
        allowed = jnp.finfo(centre.dtype).eps ** 0.5 * (10 + jnp.abs(heights).sum(axis=1))
        return ~jnp.isfinite(heights).any() | (jnp.isfinite(heights).all() & jnp.all(third <= allowed))

    def collapse_at(self, u: Array) -> tuple[Array, Array]:
        """Whether the linear parameters' normal matches the log posterior at u, and whether it is singular."""
        point = self.point(u)
        given, steps = point.conditional, _directions(self.space.linear_size, 2)
        steps = 3 * np.concatenate([steps, -steps], axis=1)
        heights = jax.vmap(lambda step: self._log_joint(point.parameters, given.at(step)), 1)(jnp.asarray(steps))
        miss = jnp.abs(given.peak - heights - np.sum(steps**2, axis=0) / 2)
        return jnp.all(miss <= 0.05) | ~jnp.isfinite(point.log_density), given.singular


def _noise_parameters(model: Model, section: Section, space: Space) -> list[str]:
    """Those that the likelihood's location does not read. On a grid's last axes, they share its evaluations."""
    if model.form.likelihood is None or space.dimension not in (2, 3):
        return []
    row = section.row(0)

    def location(name: str, value: Array) -> Any:
        return getattr(model.observation({**space.typical, name: value}, row), "loc", value)

    return [
        name for name in space.free_shapes if Staged(partial(location, name), space.typical[name]).shared is not None
    ]


def _indexes_in_range(function: Callable[[], Array]) -> Array:
    error = checkify.checkify(function, checkify.index_checks)()[0]
    return ~jnp.any(jnp.array([flag.any() for flag in jax.tree.leaves(error) if jnp.result_type(flag) == jnp.bool_]))


def _directions(size: int, count: int) -> np.ndarray:
    """Columns in no special direction."""
    return np.cos(np.outer(np.arange(1, size + 1), 0.6 + 1.9 * np.arange(count)))


def flat_nodes(axes: Sequence[Array]) -> Array:
    """A tensor grid's nodes, as columns."""
    shape = axes[-1].shape
    return stack(jnp.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape).ravel() for x in axes)


def _finite(log_density: Array) -> Array:
    return jnp.where(log_density < jnp.inf, log_density, -jnp.inf)


def _stack(nodes: Nodes) -> Nodes:
    return Nodes(nodes.log_density, *(stack(rows) for rows in nodes[1:]))
