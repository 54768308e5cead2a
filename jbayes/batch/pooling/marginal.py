"""Sums over each section's own parameters on a fixed grid, as compiled programs that have a gradient.

The grid is even in the sds of the section's prior, so it moves smoothly with the shared parameters. That suits
sections with a few rows each, whose posteriors are not far narrower than their priors.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from threading import Event
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro.distributions import biject_to

from jbayes._jax.traces import Traced
from jbayes.batch import programs, scheduling
from jbayes.batch.dataset import Chunk, Dataset
from jbayes.model.beliefs import Model
from jbayes.model.section import Section
from jbayes.model.space import Space, as_vector, assemble
from jbayes.priors.dependent import resolve
from jbayes.priors.spread import centre_and_spread

Result = TypeVar("Result")

_SHORTEST = 16  # rows, to which a section is padded at least


class PriorGrid(NamedTuple):
    scores: Float[np.ndarray, "nodes dimension"]  # in the prior's sds
    log_volume: Float[np.ndarray, ""]  # of a cell

    @classmethod
    def of(cls, nodes: int, dimension: int, stretch: float = 1.0, shift: float = 0.0) -> "PriorGrid":
        """More nodes reach further as well as lying closer: 16 reach 3.75 sds, and 64 reach 7.9."""
        spacing = stretch * 2 / np.sqrt(nodes)
        axis = spacing * (np.arange(nodes) - (nodes - 1) / 2 + shift)
        return cls(np.array(list(product(axis, repeat=dimension))), np.array(dimension * np.log(spacing)))


class Scores(NamedTuple):
    """A row a section. Gradients are in the shared parameters' coordinates."""

    log_evidence: Float[np.ndarray, " sections"]
    gradient: Float[np.ndarray, "sections dimension"]
    log_prior: Float[np.ndarray, " sections"]  # of the shared parameters, and so alike in every row
    prior_gradient: Float[np.ndarray, "sections dimension"]


def capacities(counts: np.ndarray) -> np.ndarray:
    """The padded length for each count of rows. Every distinct one is a program to compile, so there are few."""
    steps = _SHORTEST * 4 ** np.arange(11)
    return steps[np.searchsorted(steps, counts)]


def _node(model: Model, section: Section, scores: Array) -> tuple[dict[str, Array], Array]:
    """A section's own parameters at so many sds of their priors, and the log prior density of those scores."""
    space = Space(model.priors(section.attributes))
    parameters: dict[str, Array] = {}
    log_prior = jnp.log(space.valid * 1.0)
    for name, score in assemble(scores, space.free_shapes).items():
        prior = resolve(space.priors[name], parameters)
        (centre, spread), transform = centre_and_spread(prior), biject_to(prior.support)
        coordinate = centre + spread * score
        parameters[name] = value = transform(coordinate)
        log_prior += space.log_prior_of(name, prior, value) + jnp.sum(jnp.log(spread))
        log_prior += jnp.sum(transform.log_abs_det_jacobian(coordinate, value))
    return parameters, log_prior


def scores(engine: None, model: Model, section: Section, own: None, shared: tuple[Array, PriorGrid]) -> Scores:
    (position, grid), space = shared, Space(model.shared)
    section = replace(section, differentiable=True)

    def log_evidence(position: Array) -> Array:
        given = model.given(space.constrain(position)[0])

        def log_joint(scores: Array) -> Array:
            parameters, log_prior = _node(given, section, scores)
            return log_prior + given.log_likelihood(parameters, section)

        total = jax.nn.logsumexp(jax.vmap(log_joint)(jnp.asarray(grid.scores))) + grid.log_volume
        return jnp.where(section.valid, total, jnp.nan)

    def log_prior(position: Array) -> Array:
        return sum(space.constrain(position)[1:], jnp.zeros(()))

    return Scores(*jax.value_and_grad(log_evidence)(position), *jax.value_and_grad(log_prior)(position))


@jax.jit
def shared_space(model: Model) -> tuple[Array, Array]:
    """The centre and spread of the shared parameters' prior, in their coordinates."""
    space = Space(model.shared)
    return space.centre, space.spread


@jax.jit
def shared_values(model: Model, positions: Array) -> Array:
    """All their elements, for each row of coordinates."""
    space = Space(model.shared)
    return jax.vmap(lambda position: as_vector(space.constrain(position)[0], model.form.shared))(positions)


@dataclass(frozen=True)
class Follow:
    """The posterior means of a function's values after each of a section's rows."""

    function: Traced

    def __call__(self, engine: None, model: Model, section: Section, own: None, grid: PriorGrid) -> dict[str, Array]:
        def at(scores: Array) -> tuple[Array, Mapping[str, Array]]:
            parameters, log_prior = _node(model, section, scores)
            terms, values = self.function(model.with_known_values(parameters), section.rows, section.mask)
            return log_prior + jnp.cumsum(terms), values

        log_weight, values = jax.vmap(at)(jnp.asarray(grid.scores))
        weight = jax.nn.softmax(log_weight, axis=0)
        return {name: jnp.einsum("nr,nr...->r...", weight, value) for name, value in values.items()}


@dataclass(frozen=True)
class Blocks:
    """Some sections in chunks, cut once for all the programs that are run over them."""

    jobs: list[scheduling.Job]
    chunks: dict[int, Chunk]  # by the id of the job
    count: int

    @classmethod
    def of(cls, dataset: Dataset, nodes: int) -> "Blocks":
        counts = dataset.rows.counts
        # A gradient keeps the nodes of every row.
        demand = scheduling.Demand(nodes * _SHORTEST, False, suits_accelerator=False, in_lockstep=True, compiled_from=0)
        jobs = list(scheduling.cut(counts, capacities(counts), demand, None))
        return cls(jobs, {id(job): dataset.chunk(job.members, job.capacity) for job in jobs}, len(counts))

    def run(self, task: Callable[..., Result], model: Model, shared: object) -> Result:
        structure = jax.tree.structure(model)
        kinds = {(job.capacity, job.device.platform == "cpu") for job in self.jobs}
        compiled = {size: programs.compiled(task, None, True, size, structure, on_cpu) for size, on_cpu in kinds}

        def prepare(job: scheduling.Job) -> Callable[[Event], Result]:
            return lambda stop: compiled[job.capacity](model, self.chunks[id(job)], None, shared)

        return scheduling.run(self.jobs, prepare, self.count, scheduling.progress_bar(0, "", False))
