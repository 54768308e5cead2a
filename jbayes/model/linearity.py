"""Find the parameters that `linear=` could have named, by proof from the model's trace."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jbayes._jax.degrees import degree
from jbayes._jax.graph import Graph
from jbayes.model.beliefs import Model
from jbayes.model.collapse import is_unrolled
from jbayes.model.section import Section
from jbayes.model.space import Parameters, Space
from jbayes.priors import Flat
from jbayes.priors.dependent import parents, resolve
from jbayes.priors.spread import is_real


class LinearPart(NamedTuple):
    """Parameters in which the log posterior is proven to be quadratic. They include any that the model names."""

    names: tuple[str, ...] = ()
    size: int = 0  # their number of elements
    dimension: int = 0  # the number of coordinates that are left
    is_unrolled: bool = False  # see `collapse.is_unrolled`


def find(model: Model, section: Section, space: Space) -> LinearPart:
    """The larger of two greedy choices, since in a·b either factor rules out the other."""
    candidates = [name for name in space.order if _is_normal_or_flat(resolve(space.priors[name], space.typical))]
    if not candidates or not set(space.linear_shapes) <= set(candidates):
        return LinearPart()

    def log_joint(values: list[Array]) -> Array:
        p: Parameters = dict(zip(space.order, values, strict=True))
        log_priors = (jnp.sum(resolve(space.priors[name], p).log_prob(p[name])) for name in candidates)
        return sum(log_priors, model.log_likelihood(p, section, looped=False))

    # A call with a derivative rule of its own stays closed. The collapse would use that rule, which may be anything.
    graph = Graph.trace(log_joint, [space.typical[name] for name in space.order])[0]

    def with_children(name: str) -> set[str]:
        children = (child for child, prior in space.priors.items() if name in parents(prior))
        return {name}.union(*map(with_children, children))

    def grown(order: Iterable[str]) -> set[str]:
        chosen = set[str]()
        for name in order:
            trial = chosen | with_children(name) | set(space.linear_shapes)
            if trial <= set(candidates) and degree(graph, [space.order.index(name) for name in trial]) <= 2:
                chosen = trial
        return chosen

    def size_of(names: Iterable[str]) -> int:
        return sum(math.prod(space.shapes[name]) for name in names)

    chosen = max(grown(candidates), grown(reversed(candidates)), key=size_of)
    size = size_of(chosen)
    left = max(space.dimension + space.linear_size - size, 1) if space.free_shapes else 1
    return LinearPart(
        tuple(n for n in space.priors if n in chosen), size, left, is_unrolled(model, section, space, size)
    )


def _is_normal_or_flat(prior: dist.Distribution) -> bool:
    if type(prior) in (dist.Independent, dist.ExpandedDistribution):
        return _is_normal_or_flat(prior.base_dist)  # type: ignore[attr-defined]
    return type(prior) in (dist.Normal, dist.MultivariateNormal, dist.ImproperUniform, Flat) and is_real(prior.support)
