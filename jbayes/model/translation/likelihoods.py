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
from jbayes.model.translation.no_rows import NoRows
from jbayes.model.translation.program import Program, Refusal, Values, explained
from jbayes.model.translation.survey import Trace

# Python may branch on len(y), or round it, in ways that two nearby lengths do not show.
FEW, _MANY = 4, 1009

_Terms = Callable[[Values, Values, Array], Array]  # from parameters, rows and mask to those of `Program.terms`


def choose_form(program: Program, traces: Sequence[Trace]) -> tuple[dict[str, Callable[..., object] | str], bool]:
    """The arguments that give a `Model` its likelihood, and whether that must see only real rows."""
    first = traces[0]
    proof = _prove(program, traces) if len(traces) > 1 else None

    def joint(with_rows: _Terms) -> dict[str, Callable[..., object] | str]:
        return {"log_joint_likelihood": partial(_joint, program, with_rows, NoRows.of(program, traces, proof))}

    if proof is not None:
        terms = dict(zip(first.likelihood_sites(program.stand_ins), proof, strict=False))
        if any(x.is_lagged for x in proof):
            if not any(term.is_total for term in terms.values()):
                return joint(partial(_lagged, program, tuple(x.axis for x in proof))), False
        elif _is_the_same_on_one_row(program, first):
            once = frozenset(name for name, term in terms.items() if term == Dependence())
            if once or program.stand_ins:
                return joint(partial(_rows_and_factors, program, once)), False
            if (response := _response(program, first)) is not None:
                return {"likelihood": partial(_distribution, program, response), "response": response}, False
            return {"log_likelihood": partial(_of_a_row, program)}, False
    return joint(partial(_whole, program)), True


def _graph(program: Program, trace: Trace) -> Graph:
    """The likelihood's terms, then their checks, then the priors."""
    sites = trace.likelihood_sites(program.stand_ins).values()
    priors = [trace.sites[name].log_prob for name in trace.shapes]
    return trace.part([*(site.log_prob for site in sites), *(x for site in sites for x in site.checks), *priors])


def _prove(program: Program, traces: Sequence[Trace]) -> list[Dependence] | None:
    """How each term and check of the likelihood depends on the rows, or None if the traces do not all agree."""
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
    if others or name not in trace.plain:
        return None
    read = trace.part(site.distribution).inputs
    for column, slot in trace.columns.items():
        is_vector = trace.graph.types[slot].shape == trace.graph.types[site.value].shape == vector
        if is_vector and site.value in dependence.copies(trace.graph, slot) and slot not in read:
            return column
    return None


def _distribution(program: Program, response: str, p: Values, row: Values) -> Distribution:
    unread = program.blank_rows(1)[response]
    rows = {name: unread if name == response else jnp.asarray(row[name])[None] for name in program.columns}
    with explained(1):
        (site,) = program.likelihood_sites(p, rows).values()
    return site.layers()[-1]


def _totals(program: Program, p: Values, rows: Values, length: int) -> dict[str, Array]:
    with explained(length):
        return {name: site.total() for name, site in program.likelihood_sites(p, rows).items()}


def _of_a_row(program: Program, p: Values, row: Values) -> Array:
    rows = {name: jnp.asarray(row[name])[None] for name in program.columns}
    return sum(_totals(program, p, rows, 1).values(), jnp.zeros(()))


def _joint(program: Program, with_rows: _Terms, no_rows: NoRows, p: Values, data: Values, mask: Array) -> Array:
    """The terms of `Program.terms`, for a section that may have no rows."""
    has_rows, given = mask.any(), {name: jnp.asarray(p[name]) for name in program.shapes or {}}

    def only_if(used: Array) -> Values:
        """The side that is not used may be NaN, which would reach a reverse gradient."""
        return {name: jnp.where(used, x, jax.lax.stop_gradient(x)) for name, x in given.items()}

    rows = {name: jnp.asarray(data[name]) for name in program.columns}
    return jnp.where(has_rows, with_rows(only_if(has_rows), rows, mask), no_rows.terms(program, only_if(~has_rows)))


def _whole(program: Program, p: Values, rows: Values, mask: Array) -> Array:
    """The program on all of a section's real rows. On a number of rows that it cannot take, the likelihood is zero."""
    try:
        return program.terms(_totals(program, p, rows, len(mask)).items())
    except Refusal:
        raise
    except ValueError:
        # If it fails at a length that it is known to take, the fault is in the columns, and is raised.
        resized = {name: jnp.resize(x, (program.length, *jnp.shape(x)[1:])) for name, x in rows.items()}
        jax.eval_shape(lambda: _totals(program, p, resized, program.length))
        return jnp.full(1 + len(program.stand_ins), -jnp.inf)


def _rows_and_factors(program: Program, once: frozenset[str], p: Values, rows: Values, mask: Array) -> Array:
    """Independent rows, and sites that read no data and so count once."""

    def totals(row: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        found = _totals(program, p, row, 1)
        return {n: x for n, x in found.items() if n not in once}, {n: x for n, x in found.items() if n in once}

    each, shared = jax.vmap(totals, out_axes=(0, None))({name: jnp.asarray(x)[:, None] for name, x in rows.items()})
    return program.terms([*shared.items(), *((name, jnp.where(mask, x, 0).sum()) for name, x in each.items())])


def _lagged(program: Program, axes: tuple[int | None, ...], p: Values, data: Values, mask: Array) -> Array:
    """Rows that look back. Padding only adds elements at the end of each term and check, along its axis in `axes`."""
    length, count = max(len(mask), FEW), mask.sum()
    # Real rows come first, as if those that are masked had never been there.
    order = jnp.argsort(~mask, stable=True)[jnp.clip(jnp.arange(length), 0, jnp.maximum(count - 1, 0))]
    rows = {name: jnp.asarray(column)[order] for name, column in data.items()}
    with explained(length):
        sites = program.likelihood_sites(p, rows).items()
        terms = [(name, site.log_prob()) for name, site in sites]
        terms += [(name, jnp.where(valid, 0.0, -jnp.inf)) for name, site in sites for valid in site.checks()]

    def total(term: Array, axis: int | None) -> Array:
        if axis is None:
            return term.sum()
        place = jax.lax.broadcasted_iota(int, term.shape, axis)
        return jnp.where(place < term.shape[axis] - (length - count), term, 0).sum()

    return program.terms((name, total(term, axis)) for (name, term), axis in zip(terms, axes, strict=True))
