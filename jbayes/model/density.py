"""The log density that engines explore, sum and sample.

It is a function of the unconstrained coordinates `u`, with any linear parameters integrated out. A *node* is a point
of a quadrature rule, and `steps` are standard normal numbers that move the linear parameters from their mean there.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from jbayes._jax import host, lanes
from jbayes._jax.fusion import flatten, stack
from jbayes._jax.staging import Staged
from jbayes.model import fisher
from jbayes.model.beliefs import Model
from jbayes.model.collapse import LinearConditional, collapse, is_by_row, is_unrolled
from jbayes.model.section import Section
from jbayes.model.space import Parameters, Scalars, Space, assemble, elements
from jbayes.numerics import least_squares
from jbayes.numerics.gradients import through_live_nodes, with_gradient_of

_NUMBERS_AT_ONCE = 2**18
_NODES_AT_ONCE = 2**15

_Result = TypeVar("_Result")


class Point(NamedTuple):
    """The density and the parameters at one point."""

    log_density: Array  # of the coordinates, with the linear parameters integrated out
    log_joint: Array  # of all the parameters on their own scales, with the linear ones at their mean
    parameters: Parameters
    conditional: LinearConditional


class Nodes(NamedTuple):
    """The density and the parameters' elements at many points."""

    log_density: Float[Array, " points"]
    values: Float[Array, "elements points"]
    marginal: Float[Array, "elements points"]  # the values on their marginal scales
    variance: Float[Array, "elements points"]  # of an element that is integrated out and not drawn; else zero


class Density:
    """The unnormalised posterior of one section. Where it is not a finite number, it is zero.

    Args:
        plain: Whether the coordinates are the parameters themselves, and not unconstrained ones.
        looped: Whether rows are summed in a loop. If not, it is the rows that are vectorised.
    """

    def __init__(self, model: Model, section: Section, plain: bool = False, looped: bool = True) -> None:
        self.model, self.section, self.looped = model, section, looped
        stated, linear = model.priors(section.attributes), model.linear(section.attributes)
        self.space = space = Space(stated, linear)
        priors, noise = fisher.derive(model, section, stated, space), _noise_parameters(model, section, space)
        is_noise_last = not noise or list(space.free_shapes)[-len(noise) :] == noise
        if plain or priors is not stated or not is_noise_last:
            self.space = Space(priors, linear, plain, last=noise)
        self._remember_traces()

    def _of(self, section: Section) -> "Density":
        density = copy.copy(self)
        density.section = section
        density._remember_traces()
        return density

    def _remember_traces(self) -> None:
        self._point, self._log_density = jax.jit(self._evaluate), jax.jit(self._kernel)

    @property
    def _batch(self) -> int | None:
        """How many points to evaluate at once, where each takes memory for a matrix, or for each of many rows."""
        size, is_joint = self.space.linear_size, self.model.form.log_joint_likelihood is not None
        rows = len(self.section.mask) if is_joint or (size and not self._is_unrolled) else 0
        numbers = max(rows * (max(size, 1) if is_joint else 1), size**2)
        # The interpreter slices the points of a kernel itself, but would hold a matrix for each.
        is_sliced = host.is_tracing() and size <= least_squares.UNROLL_LIMIT
        return max(1, _NUMBERS_AT_ONCE // numbers) if numbers > 64 and not is_sliced else None

    @property
    def _is_unrolled(self) -> bool:
        model, space = self.model, self.space
        return is_unrolled(model, self.section, space, space.linear_size) or is_by_row(model, space)

    def frozen(self, function: Callable[["Density"], _Result], nodes: int) -> _Result:
        """function(density), with no gradient, for work that holds about so many nodes.

        A reverse gradient needs loops over every row of the padding. This gives a caller's `vmap` what the driver
        gives a table: loops that stop at the last real row, on chunks that fit the cache.
        """
        if not self.section.differentiable:
            return function(self)
        return self.attempt(lambda density, _: (function(density), True), nodes, 1)

    def attempt(
        self, function: Callable[["Density", Array], tuple[_Result, Array | bool]], nodes: int, attempts: int
    ) -> _Result:
        """As `frozen`, for function(density, attempt), which gives a result and whether that is good enough."""

        density = self._of(self.section.without_gradient())
        return lanes.in_blocks(partial(function, density), self.section.end, max(_NODES_AT_ONCE // nodes, 1), attempts)

    def __call__(self, u: Float[Array, " dimension"], prior_weight: Array | float = 1.0) -> Float[Array, ""]:
        """The log density at u. Every search calls this, so that they all share one compiled kernel."""
        return self._log_density(list(jnp.append(u, prior_weight)))

    def _kernel(self, u_and_weight: list[Array]) -> Array:
        """The coordinates and the prior's weight are separate scalars, so that each is contiguous across points."""
        return host.kernel(lambda: self.point(u_and_weight[:-1], u_and_weight[-1]).log_density)

    def point(self, u: Scalars, prior_weight: Array | float = 1.0) -> Point:
        """`u` is an array or a list. In a tensor grid a list lets `vmap` skip the axes that a term does not need.

        The log prior of the coordinates is multiplied by `prior_weight`.
        """
        return self._point(list(u) if len(u) <= 8 else u, jnp.asarray(prior_weight, jnp.result_type(float)))

    def _evaluate(self, u: Scalars, prior_weight: Array) -> Point:
        space = self.space
        parameters, log_prior, log_jacobian = space.constrain(u)
        if space.linear_shapes:
            conditional = collapse(self.model, self.section, space, parameters, prior_weight)
            parameters |= assemble(conditional.mean, space.linear_shapes)
        else:
            log_likelihood = self.model.log_likelihood(parameters, self.section, self.looped, space.proper is False)
            conditional = LinearConditional([], [], log_likelihood, 0.0, False)
        log_density = prior_weight * (log_prior + log_jacobian) + conditional.peak + conditional.log_volume
        return Point(_finite(log_density), _finite(log_prior + conditional.peak), parameters, conditional)

    def node(self, u: Array, steps: Array | None = None) -> Nodes:
        """As `nodes`, at one point and with no gradient."""
        return _stack(self._node(u, steps))

    def draws(self, points: Float[Array, "dimension points"], steps: Array) -> tuple[Parameters, Array]:
        """The parameters at each column of `points`, along their first axis, and the log densities."""
        nodes = self.nodes(points, steps[: self.space.linear_size])
        parameters = assemble(nodes.values, self.space.shapes)
        return {name: jnp.moveaxis(value, -1, 0) for name, value in parameters.items()}, nodes.log_density

    def _node(self, u: Scalars, steps: Array | None = None) -> Nodes:
        """As `node`, but with lists of scalars in place of arrays of elements, which `_stack` then joins."""
        space, point = self.space, self.point(u)
        variance = {name: jnp.zeros(shape) for name, shape in space.shapes.items()}
        if steps is None:
            parameters = point.parameters
            variance |= assemble(point.conditional.variance, space.linear_shapes)
        else:
            parameters = point.parameters | assemble(point.conditional.at(steps), space.linear_shapes)
        lists: Any = elements(parameters, space.shapes), space.on_marginal_scale(u, parameters)
        return Nodes(point.log_density, *lists, elements(variance, space.shapes))  # type: ignore[call-arg]

    def nodes(self, points: Float[Array, "dimension points"], steps: Array | None = None) -> Nodes:
        """Evaluate at each column of `points`. With `steps` of normal noise, the linear parameters are drawn."""
        found = self.frozen(lambda density: density._nodes(points, steps), points.shape[1])
        return self._differentiable(found, points, partial(self._nodes, steps=steps))

    def _nodes(self, points: Array, steps: Array | None = None) -> Nodes:
        if self._batch:
            columns = points.T, None if steps is None else steps.T
            return _stack(lax.map(lambda column: self._node(*column), columns, batch_size=self._batch))
        return _stack(host.vmap(self._node, 1)(points, steps))

    def on_tensor(self, axes: Sequence[Array], function: Callable[[Scalars], PyTree]) -> PyTree:
        """function(u), along a first axis, on a grid whose k-th coordinate varies along only the first k + 1 axes."""
        if self._batch:
            return lax.map(function, flat_nodes(axes).T, batch_size=self._batch)
        evaluate: Callable[..., PyTree] = lambda *u: function(u)  # noqa: E731
        for depth in reversed(range(len(axes))):
            evaluate = host.vmap(evaluate, [0 if k >= depth else None for k in range(len(axes))])
        return jax.tree.map(lambda x: flatten(x).reshape(axes[-1].size, *x.shape[len(axes) :]), evaluate(*axes))

    def tensor_nodes(self, axes: Sequence[Array]) -> Nodes:
        found = self.frozen(lambda density: _stack(density.on_tensor(axes, density._node)), axes[-1].size)
        return self._differentiable(found, flat_nodes(axes), self._nodes)

    def _differentiable(self, found: Nodes, points: Array, evaluate: Callable[[Array], Nodes]) -> Nodes:
        if not self.section.differentiable:
            return found
        return through_live_nodes(found, found.log_density, points, evaluate)


def _noise_parameters(model: Model, section: Section, space: Space) -> list[str]:
    """The parameters that the likelihood's location does not read. On a grid's last axes, they share its values."""
    if model.form.likelihood is None or space.dimension not in (2, 3):
        return []
    row = section.row(0)

    def location(name: str, value: Array) -> Array:
        return getattr(model.observation({**space.typical, name: value}, row), "loc", value)

    return [
        name for name in space.free_shapes if Staged(partial(location, name), space.typical[name]).shared is not None
    ]


def flat_nodes(axes: Sequence[Array]) -> Float[Array, "dimension nodes"]:
    """A tensor grid's nodes, as columns."""
    shape = axes[-1].shape
    return stack(jnp.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape).ravel() for x in axes)


def _finite(log_density: Array) -> Array:
    """With minus infinity in place of NaN and of plus infinity.

    The gradient does not read the value, so a gradient in the prior alone need not compute the likelihood.
    """
    return with_gradient_of(log_density, jnp.where(log_density < jnp.inf, log_density, -jnp.inf))


def _stack(nodes: Nodes) -> Nodes:
    return Nodes(nodes.log_density, *(stack(rows) for rows in nodes[1:]))
