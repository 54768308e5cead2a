"""The likelihood of a NumPyro program, in the most useful form that its trace proves to be right."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution

from jbayes._jax import dependence
from jbayes._jax.dependence import Dependence
from jbayes._jax.graph import Graph
from jbayes.model.translation.program import Program, Site, Values, explained
from jbayes.model.translation.survey import Trace

# Python may branch on len(y), or round it, in ways that two nearby lengths do not show.
FEW, _MANY = 4, 1009


def choose_form(program: Program, traces: Sequence[Trace]) -> tuple[dict[str, Callable[..., object] | str], bool]:
    """The arguments that give a `Model` its likelihood, and whether that must see only real rows."""
    first = traces[0]
    proof = _prove(program, traces) if len(traces) > 1 else None
    if proof is not None:
        terms = proof[: len(first.likelihood_sites(program.stand_ins))]
        if any(x.is_lagged for x in proof):
            if not any(term.is_total for term in terms):
                return {"log_joint_likelihood": partial(_lagged, program, tuple(x.axis for x in proof))}, False
        elif _is_the_same_on_one_row(program, first):
            once = tuple(term == Dependence() for term in terms)
            if any(once):
                return {"log_joint_likelihood": partial(_rows_and_factors, program, once)}, False
            if (response := _response(program, first)) is not None:
                return {"likelihood": partial(_distribution, program, response), "response": response}, False
            return {"log_likelihood": partial(_of_a_row, program)}, False
    return {"log_joint_likelihood": partial(_whole, program)}, True


def _graph(program: Program, trace: Trace) -> Graph:
    """The likelihood's terms, then their checks, then the priors."""
    sites = trace.likelihood_sites(program.stand_ins)
    priors = [trace.sites[name].log_prob for name in trace.shapes]
    return trace.part([*(site.log_prob for site in sites), *(x for site in sites for x in site.checks), *priors])


def _prove(program: Program, traces: Sequence[Trace]) -> list[Dependence] | None:
    first = traces[0]

    def against(other: Trace) -> list[Dependence] | None:
        return dependence.follow_rows(_graph(program, first), _graph(program, other), (first.length, other.length))

    proof = against(traces[1])
    try:
        if proof is None or any(against(Trace(program, length)) != proof for length in (FEW, _MANY)):
            return None
    except ValueError:
        return None
    return proof[: -len(first.shapes)]


def _is_the_same_on_one_row(program: Program, trace: Trace) -> bool:
    try:
        alone = Trace(program, 1)
    except ValueError:
        return False
    graph, expected = _graph(program, alone), dependence.arithmetic(_graph(program, trace))
    if dependence.arithmetic(graph) == expected:
        return True
    # `jnp.piecewise` branches on one row, and selects on several.
    mapped = dependence.mapped(replace(graph, inputs=alone.graph.inputs), list(alone.columns.values()))
    return dependence.arithmetic(mapped) == expected


def _response(program: Program, trace: Trace) -> str | None:
    """The column that the one observed site describes, if it is no more than that."""
    name, *others = trace.observed
    site, vector = trace.sites[name], (trace.length,)
    if others or program.stand_ins or name not in trace.plain:
        return None
    read = trace.part(site.distribution).inputs
    for column, slot in trace.columns.items():
        is_vector = trace.graph.types[slot].shape == trace.graph.types[site.value].shape == vector
        if is_vector and site.value in dependence.copies(trace.graph, slot) and slot not in read:
            return column
    return None


def _sum(sites: Sequence[Site]) -> Array:
    return sum((site.total() for site in sites), jnp.zeros(()))


def _distribution(program: Program, response: str, p: Values, row: Values) -> Distribution:
    unread = jnp.ones(1, jax.dtypes.canonicalize_dtype(program.columns[response].dtype))
    rows = {name: unread if name == response else jnp.asarray(row[name])[None] for name in program.columns}
    with explained(1):
        return program.likelihood_sites(p, rows)[0].layers()[-1]


def _of_a_row(program: Program, p: Values, row: Values) -> Array:
    return _whole(program, p, {name: jnp.asarray(row[name])[None] for name in program.columns}, jnp.ones(1, bool))


def _whole(program: Program, p: Values, data: Values, mask: Array) -> Array:
    rows = {name: data[name] for name in program.columns}
    with explained(len(mask)):
        return _sum(program.likelihood_sites(p, rows))


def _rows_and_factors(program: Program, once: tuple[bool, ...], p: Values, data: Values, mask: Array) -> Array:
    """Independent rows, and terms that read no data and so count once."""

    def terms(row: Values) -> tuple[Array, Array]:
        sites = list(zip(program.likelihood_sites(given, row), once, strict=True))
        return _sum([site for site, shared in sites if not shared]), _sum([site for site, shared in sites if shared])

    given, rows = dict(p), {name: jnp.asarray(data[name])[:, None] for name in program.columns}
    with explained(1):
        each, factors = jax.vmap(terms, out_axes=(0, None))(rows)
    return jnp.where(mask, each, 0).sum() + factors


def _lagged(program: Program, axes: tuple[int | None, ...], p: Values, data: Values, mask: Array) -> Array:
    """Padding only adds elements at the end of each term and check, along its axis in `axes`."""
    length, count = max(len(mask), FEW), mask.sum()
    # Real rows come first, as if those that are masked had never been there.
    order = jnp.argsort(~mask, stable=True)[jnp.clip(jnp.arange(length), 0, jnp.maximum(count - 1, 0))]
    rows = {name: jnp.asarray(data[name])[order] for name in program.columns}
    with explained(length):
        sites = program.likelihood_sites(p, rows)
        terms = [site.log_prob() for site in sites]
        terms += [jnp.where(valid, 0.0, -jnp.inf) for site in sites for valid in site.checks()]
    total = jnp.zeros(())
    for term, axis in zip(terms, axes, strict=True):
        if axis is not None:
            place = jax.lax.broadcasted_iota(int, term.shape, axis)
            term = jnp.where(place < term.shape[axis] - (length - count), term, 0)
        total += term.sum()
    return total
