"""Trace a NumPyro program on rows that have shapes but no values."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from numpyro.distributions import Unit
from numpyro.distributions.distribution import validation_enabled

from jbayes._jax import dependence
from jbayes._jax.graph import Graph
from jbayes.model.translation.program import Program, Refusal, SampleSite, check_latent_sites, explained, latent_shapes

_LENGTHS = 24, 36  # longer than most lags, and whole numbers of most seasons


class SiteSlots(NamedTuple):
    """Where a site's parts are in the graph."""

    value: int
    log_prob: int
    checks: list[int]
    distribution: list[int]  # all that it reads, apart from its value
    support: list[int]


class Trace:
    """The program's graph at one number of rows, from its parameters and columns to its sites."""

    def __init__(self, program: Program, length: int) -> None:
        columns = {n: ShapeDtypeStruct((length, *x.shape[1:]), x.dtype) for n, x in program.columns.items()}
        self.length, self.program = length, replace(program, columns=columns)
        self.weighted: set[str] = set()  # the sites with a mask or a scale
        self.plain: set[str] = set()  # those with neither, whose distribution is of one number a row
        self.factors: set[str] = set()
        self.names: list[str] = []
        with explained(length):
            self.shapes = self._latent_shapes() if program.shapes is None else program.shapes
            p = [ShapeDtypeStruct(shape, float) for shape in self.shapes.values()]
            self.graph, structure = Graph.trace(self._run, p, list(columns.values()), without_rules=True)
        self.program = replace(self.program, shapes=self.shapes)
        self.sites: dict[str, SiteSlots] = dict(
            zip(self.names, jax.tree.unflatten(structure, self.graph.outputs), strict=True)
        )
        self.parameters = dict(zip(self.shapes, self.graph.inputs, strict=False))
        self.columns = dict(zip(columns, self.graph.inputs[len(p) :], strict=True))

    def _latent_shapes(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        jax.eval_shape(lambda rows: found.update(latent_shapes(self.program.sites({}, rows))), self.program.columns)
        return found

    def _run(self, p: list[Array], rows: list[Array]) -> list[tuple[object, ...]]:
        given = dict(zip(self.shapes, p, strict=True)), dict(zip(self.program.columns, rows, strict=True))
        sites = self.program.sites(*given)
        check_latent_sites(self.shapes, latent_shapes(sites))
        self.weighted = {name for name, site in sites.items() if site.is_weighted}
        self.factors = {name for name, site in sites.items() if isinstance(site.layers()[-1], Unit)}
        self.names = list(sites)
        self.plain = {
            name
            for name, site in sites.items()
            if site.distribution.shape() in ((), (1,), (self.length,)) and not site.layers()[-1].event_shape
        } - self.weighted
        # Only the one observed site can be a response, and a site a row makes tracing slow.
        is_alone = len(sites) == len(self.shapes) + 1
        return [_parts(site, is_alone or not site.is_observed) for site in sites.values()]

    @property
    def observed(self) -> list[str]:
        return [name for name in self.sites if name not in self.shapes]

    def part(self, slots: list[int]) -> Graph:
        return dependence.part(self.graph, slots)

    def likelihood_sites(self, stand_ins: Collection[str]) -> dict[str, SiteSlots]:
        return {name: slots for name, slots in self.sites.items() if name not in self.shapes or name in stand_ins}


def optional_columns(program: Program) -> tuple[str, ...]:
    """Those whose empty cells the program itself deals with."""
    with validation_enabled(False):  # NumPyro's test of a support would be taken for the user's test for NaN
        trace = Trace(program, program.length)
    graph = trace.part([site.log_prob for site in trace.likelihood_sites(program.stand_ins).values()])
    return tuple(name for name, slot in trace.columns.items() if dependence.expects_nan(graph, slot))


def _parts(site: SampleSite, with_distribution: bool) -> tuple[object, ...]:
    def arrays(tree: object) -> list[object]:
        return [x for x in jax.tree.leaves(tree) if isinstance(x, Array | np.ndarray | np.number | float | int)]

    value, distribution = jnp.asarray(site.value), []
    if with_distribution:  # one of the user's own class may hold numbers that are not among its leaves
        distribution = [*arrays(site.distribution), replace(site, value=jnp.ones(value.shape, value.dtype)).log_prob()]
    support = [] if site.is_observed else arrays(site.distribution.support)
    return SiteSlots(value, site.log_prob(), site.checks(), distribution, support)  # type: ignore[arg-type]


def trace_program(function: Callable[..., object], shapes: Mapping[str, tuple[int, ...]]) -> list[Trace]:
    """Traces at two lengths, or at the example's alone if the program takes no other."""
    try:
        first = _with_fitting_dtypes(function, shapes, _LENGTHS[0])
        traces = [first, Trace(replace(first.program, shapes=None), _LENGTHS[1])]
        check_latent_sites(first.shapes, traces[1].shapes)
    except ValueError as error:
        length = next(iter(shapes.values()))[0]
        if isinstance(error, Refusal) or not length:
            raise
        traces = [_with_fitting_dtypes(function, shapes, length)]
    if not traces[0].observed:
        raise ValueError("The NumPyro model observes nothing: no sample site has obs=.")
    if not traces[0].shapes:
        raise ValueError("The NumPyro model has no parameters: every sample site is observed.")
    return traces


def _with_fitting_dtypes(function: Callable[..., object], shapes: Mapping[str, tuple[int, ...]], length: int) -> Trace:
    """Each column is a float wherever the program can take that, as it will be in a fit."""

    def attempt(dtypes: Mapping[str, type]) -> Trace:
        columns = {name: ShapeDtypeStruct(shape, dtypes[name]) for name, shape in shapes.items()}
        return Trace(Program(function, columns), length)

    errors = []
    for dtypes in _dtypes(list(shapes)):
        try:
            found = attempt(dtypes)
        except Refusal:
            raise
        except ValueError as error:
            errors.append(error)
            continue
        for name in [name for name in shapes if dtypes[name] is not float]:
            with suppress(ValueError):
                found, dtypes = attempt(dtypes | {name: float}), dtypes | {name: float}
        return found
    raise errors[0]


def _dtypes(names: list[str]) -> Iterator[dict[str, type]]:
    """An index needs integers, and a mask booleans."""
    yield dict.fromkeys(names, float)
    yield dict.fromkeys(names, int)
    for name in names:
        yield {other: bool if other == name else int for other in names}
    yield dict.fromkeys(names, bool)
