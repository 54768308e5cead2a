"""Sobol points through a mixture, batch by batch until the error is small enough.

Each point gets an importance weight, which is the posterior density over the mixture's.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jbayes._jax import host, loops
from jbayes.engines.quadrature.mixture import DF, Components, Mixture, loop_for
from jbayes.engines.search import Findings
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.model.status import Status
from jbayes.numerics import linalg, sobol
from jbayes.numerics.histogram import Bins
from jbayes.numerics.sobol import Noise

Tree = TypeVar("Tree")

_TABLE_POINTS = 2**15  # further points are these again, rotated
_MOST_ROTATIONS = 64
GROUP, _MOST_GROUPS = 8, 4  # of components
_FIRST_BATCHES = 4
_ROW_EVALUATIONS_AT_ONCE = 1e7  # a fraction of a second, after which Ctrl-C is heard
_MAX_ROW_EVALUATIONS = 4e9
# A section is given up as inaccurate if, after so many batches, it seems to need over so many times its limit.
# The need goes as the square of the error, so that allows for an estimate that is twice too large.
_BATCHES_TO_JUDGE, _HOPELESS_FACTOR = 32, 4


class Batches:
    """A batch goes through one group of components, so that one kernel serves mixtures of every size."""

    def __init__(self, space: Space, mixture: Mixture, size: int, most_points: int) -> None:
        self.size, self.groups = size, len(mixture.centres) // GROUP
        self.most = -(-most_points // (size * self.groups)) * self.groups
        self._dimension, self._in_table = space.dimension, _TABLE_POINTS // size
        self._noise = Noise(size * min(self.most, self._in_table), space.dimension + space.linear_size)
        linear_rotations = _MOST_ROTATIONS if space.linear_size < 16 else -(-self.most // self._in_table)
        self._rotations = (
            sobol.rotations(_MOST_ROTATIONS, space.dimension),
            sobol.rotations(linear_rotations, max(space.linear_size, 1)),
        )
        self._mixture, self._components, self._group_count = mixture, mixture.prepared(), jnp.asarray(self.groups)
        self._mixture_groups, self._component_groups = _in_groups((mixture, self._components[:3]))

    def weigh(
        self, density: Density, batch: Array | int, count: int | None = None
    ) -> tuple[Float[Array, " points"], Float[Array, "elements points"], Float[Array, "elements points"]]:
        """The log weights of the first `count` of a batch's points, and their values on both scales."""
        count, start, components = count or self.size, batch % self._in_table * self.size, self._components
        tables = self._noise.student(self._dimension, DF), self._noise.normal()[self._dimension :]
        z, steps = lax.optimization_barrier([lax.dynamic_slice_in_dim(x, start, count, axis=1) for x in tables])
        if self.most > self._in_table:
            rotation, linear_rotation = _picked(self._rotations, batch // self._in_table)
            z, steps = linalg.product(rotation, z), linalg.product(linear_rotation, steps) if len(steps) else steps

        def add_group(group: Array, total: Array) -> Array:
            return total + Components._make([*_picked(self._component_groups, group), components.log_scale]).total(u)

        if self.groups == 1:
            u = self._mixture.carry(z)
            proposal = components.total(u)
        else:
            u = _picked(self._mixture_groups, batch % self._group_count).carry(z)
            bound = self.groups if density.section.differentiable else host.longest(self._group_count)
            proposal = loops.fori_loop(0, bound, add_group, jnp.zeros(count))
        nodes = density.nodes(u, steps)
        log_weight = nodes.log_density - jnp.log(proposal) - components.log_scale
        return jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf), nodes.values, nodes.marginal


class PointScales(NamedTuple):
    """What the first few points fix for all the batches, so that their sums can be added.

    The sums are of weights over exp(log_scale), and of z = (value − origin)/unit.
    """

    log_scale: Float[Array, ""]
    origin: Float[Array, " elements"]
    unit: Float[Array, " elements"]
    bins: Bins  # for each element, on its marginal scale

    @classmethod
    def of(cls, log_weight: Array, values: Array, marginal: Array) -> "PointScales":
        top = log_weight.max()
        weight = jnp.exp(log_weight - top)
        own, bins = (host.vmap(Bins.around, (0, None))(x, weight) for x in (values, marginal))
        return cls(top, own.centre, own.core, bins)


class Progress(NamedTuple, Generic[Tree]):
    done: Int[Array, ""]  # batches
    wanted: Int[Array, ""]
    state: Tree


def until_enough(
    density: Density,
    findings: Findings,
    batches: Batches,
    advance: Callable[[Progress[Tree], Array], tuple[Tree, Array]],
    start: Tree,
    tol: Array | float,
    growth: float,
) -> Tree:
    """The last state of advance(progress, goal), which adds batches up to the goal and also gives the error then.

    The count of batches grows by at most `growth` before the error is looked at again.
    """
    rows_a_batch, groups = batches.size * jnp.maximum(density.section.size, 1.0), batches.groups
    limit = jnp.clip(_MAX_ROW_EVALUATIONS / rows_a_batch, _FIRST_BATCHES, batches.most).astype(int)

    def extend(progress: Progress[Tree]) -> Progress[Tree]:
        goal = jnp.minimum(progress.wanted, progress.done + (_ROW_EVALUATIONS_AT_ONCE / rows_a_batch).astype(int) + 1)
        state, error = advance(progress, goal)
        needed = goal * (error / tol) ** 2
        search_failed = findings.status != Status.OK
        can_judge = goal >= min(_BATCHES_TO_JUDGE, batches.most // 2)
        hopeless = search_failed | (can_judge & ~(needed < _HOPELESS_FACTOR * limit))
        more = jnp.minimum(jnp.ceil(jnp.fmin(needed, growth * goal)).astype(int), limit)
        wanted = jnp.where((error <= tol) | hopeless, goal, -(-more // groups) * groups)
        return Progress(goal, jnp.where(goal < progress.wanted, progress.wanted, wanted), state)

    first = jnp.where(findings.status == Status.OK, min(_FIRST_BATCHES, batches.most), groups).astype(int)
    return loop_for(density)(
        lambda progress: progress.done < progress.wanted, extend, Progress(jnp.zeros((), int), first, start)
    ).state


def _picked(parts: Tree, index: Array | int) -> Tree:
    """Behind a barrier, or XLA would look each number up again for every point."""
    return lax.optimization_barrier(jax.tree.map(lambda x: linalg.at(x, index), parts))


def _in_groups(parts: Tree) -> Tree:
    """From a component on each index of the first axis, to a group on each. Unused ones are zero."""

    def grouped(x: Array) -> Array:
        padding = [(0, GROUP * _MOST_GROUPS - len(x))] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(_MOST_GROUPS, GROUP, *x.shape[1:])

    return jax.tree.map(grouped, parts)
