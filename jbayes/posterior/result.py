"""One section's posterior, whichever engine made it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jbayes._jax import loops, settings
from jbayes._jax.cache import Static, bounded_jit
from jbayes._jax.cliffs import moving_jumps
from jbayes._jax.graph import is_traced
from jbayes._jax.traces import Traced
from jbayes.engines.contract import LEVELS, Engine, Law, Report, raw_key
from jbayes.model import tracing
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.family import AGE, as_age
from jbayes.model.section import Section
from jbayes.model.space import Parameters, assemble
from jbayes.model.status import Status
from jbayes.numerics.gradients import first_order, tangent_of, with_gradient_of, with_unknown_slope
from jbayes.posterior import deriving, export, functionals, prediction
from jbayes.posterior.lattice import Lattice
from jbayes.posterior.summaries import FarPoints, Summaries, Way, are_far, first_good


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Posterior:
    """What `infer` returns. It is a pytree, and one that `vmap` returned answers for all its sections at once.

    Where the status is "improper" or "invalid_data", every number is NaN.
    """

    model: Model
    section: Section
    law: Law
    report: Report
    cliff: Array | None  # zero, with a NaN derivative in the columns that move a jump in the likelihood
    tol: Array
    engine: Engine = field(metadata={"static": True})
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    dtype: Any = field(metadata={"static": True})

    @property
    def mean(self) -> Parameters:
        return self._each(lambda post: assemble(post.report.mean, dict(self.shapes)))

    @property
    def sd(self) -> Parameters:
        return self._each(lambda post: assemble(post.report.sd, dict(self.shapes)))

    @property
    def mode(self) -> Parameters:
        """The joint mode, on the parameters' own scales."""
        return jax.tree.map(first_order, self._each(_mode))

    @property
    def log_evidence(self) -> Array:
        """NaN under an improper prior, and from NUTS."""
        return self._each(lambda post: post.report.log_evidence)

    @property
    def error(self) -> Array:
        """The estimated largest error among the means, sds and 5/50/95% quantiles, in posterior sds."""
        return self.report.error.astype(self.dtype)

    @property
    def status(self) -> Array:
        """An integer; see `Status`."""
        return self.report.status

    @property
    def ok(self) -> Array:
        return self.report.status == Status.OK

    @property
    def method(self) -> str:
        return self.engine.name

    @property
    def diagnostics(self) -> dict[str, Array]:
        """The number of evaluations and, from NUTS, the least ESS, the greatest R-hat and the divergences."""
        return {name: getattr(self.report, name) for name in ("evaluations", "ess", "r_hat", "divergences")}

    def quantile(self, level: Any, of: Callable[[Parameters], Any] | None = None) -> Any:
        """Of each parameter, or of `of(p)`. An array of levels gives a leading axis."""
        check_levels(level)
        places = None if is_traced(level) else default_places(np.ravel(level))
        way, level = _way_to(level), jnp.asarray(level, float)

        def of_one(post: Posterior) -> Any:
            if of is None:
                rows = _quantiles(post, level.ravel(), way) if places is None else post.report.quantiles[:, places]
                found = assemble(rows, dict(self.shapes))
            else:
                found = _quantiles_of(post, of, level.ravel(), way)
            return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0).reshape(level.shape + x.shape[:-1]), found)

        return jax.tree.map(first_order, self._each(of_one))

    def density(self, name: str, x: Any) -> Array:
        """The marginal density of a parameter at x. For a vector parameter, that of each element."""
        check_parameter(name, dict(self.shapes))
        return self._each(lambda post: _marginal_pdf(post, Static(name), jnp.asarray(x, float)))

    def expect(self, f: Callable[[Parameters], Any]) -> Any:
        """The posterior mean of f(p), which may be any pytree. It is NaN where the points cannot settle it."""

        def of_one(post: Posterior) -> Any:
            traced, unravel = _as_vector(post, f)
            return unravel(_expect(post, Static(traced)))

        return self._each(of_one)

    def probability(self, f: Callable[[Parameters], Any]) -> Any:
        """The posterior probability that f(p) is true."""

        def event(p: Parameters) -> Any:
            happens = f(p)
            if any(jnp.result_type(x) != jnp.bool_ for x in jax.tree.leaves(happens)):
                raise TypeError('probability takes a condition, such as lambda p: p["rate"] > 0.1.')
            return happens

        return self.expect(event)

    def sample(self, key: Array, count: int) -> Parameters:
        """Draws of the parameters, along a leading axis."""
        keys = jax.random.split(key, self.report.error.shape) if self.report.error.ndim else key
        return self._each(lambda post, key: _sample(post, raw_key(key), Static(count)), keys)

    def predict(self, row: Mapping[str, Any], quantiles: Any = LEVELS) -> dict[str, Array]:
        """The "mean", "sd" and "quantiles" of the response of one new row.

        After `vmap`, a value is for all the sections, or has their leading axes.
        """
        batch, own, shared = self.report.error.shape, dict[str, Array](), dict[str, Array]()
        for name, value in row.items():
            value, column = jnp.asarray(value), self.section.rows.get(name)
            shape = value.shape if column is None or value.size == 1 else column.shape[len(batch) + 1 :]
            if value.shape not in (shape, batch + shape):
                raise ValueError(f"predict takes one row, so {name!r} needs the shape {shape}, not {value.shape}.")
            name, value = (AGE, as_age(value, 0, jnp)) if name == self.model.family.age_column else (name, value)
            (shared if value.shape == shape else own)[name] = value
        check_levels(quantiles)
        levels, way = jnp.asarray(quantiles, float), _way_to(quantiles)
        found = self._each(lambda post, own: _predict(post, shared | own, levels, way), own)
        return {"mean": found[..., 0], "sd": found[..., 1], "quantiles": first_order(found[..., 2:])}

    @property
    def closed_form(self) -> dict[str, Array]:
        """The numbers of an exact posterior, by name."""
        return self._each(lambda post: functionals.closed_terms(post._density(), post.law))

    def as_prior(self) -> Any:
        """An exact posterior, as a prior for the same model."""
        stated = self.model.stated_prior(self.section.attributes)
        return self.model.family.as_prior(stated, self.section, self.law, self.model.weight)

    def to_arviz(self, key: Array, draws: int = 1000) -> Any:
        """Independent draws. The axes of a `vmap` become the dimensions `section`, `section_1` and so on.

        Each real row's log likelihood comes too, for `arviz.loo`, labelled by its place in the flattened mask.
        """
        batch, found = self.report.error.shape, self.sample(key, draws)
        sections = {f"section_{k}" if k else "section": list(range(size)) for k, size in enumerate(batch)}
        ordered = {name: np.moveaxis(found[name], len(batch), 0) for name, _ in self.shapes}
        return export.to_arviz(ordered, sections, self._pointwise(found))

    def _pointwise(self, draws: Parameters) -> export.Pointwise | None:
        def of_one(post: Posterior, draws: Parameters) -> Array:
            of_row = partial(export.log_likelihoods, post.model, draws)
            return jax.vmap(of_row, axis_size=len(post.section.mask))(post.section.rows)

        counts = np.asarray(self.section.mask & (self.status <= Status.INACCURATE)[..., None])
        weight = self.model.weight
        units = np.ones(counts.sum()) if weight is None else np.asarray(self.section.rows[weight])[counts]
        if self.model.form.log_joint_likelihood or np.any(units % 1):
            return None
        values = np.asarray(self._each(of_one, draws))[counts].T
        return export.Pointwise(self.model.response, values, np.flatnonzero(counts)).for_each_unit(units)

    def _vouched(self, found: Summaries) -> Array:
        return found.vouched(self.tol, self.ok)

    def _density(self) -> Density:
        return self.engine.density(self.model, self.section)

    @settings.standard()
    def _each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def blanked(post: Posterior, *arguments: Any) -> Any:
            failed = post.report.status > Status.INACCURATE
            found = function(post, *arguments)
            found = found if post.cliff is None else jax.tree.map(lambda x: x + post.cliff, found)
            return jax.tree.map(lambda x: jnp.where(failed, jnp.nan, x).astype(self.dtype), found)

        for _ in range(self.report.error.ndim):
            blanked = jax.vmap(blanked)
        return blanked(self, *arguments)

    def __repr__(self) -> str:
        error, status = self.report.error, self.report.status
        if not isinstance(error, Array) or is_traced(error) or error.ndim:
            return f"Posterior(method={self.method!r}, parameters={list(dict(self.shapes))})"
        means = ", ".join(f"{name}={mean}" for name, mean in self.mean.items())
        return (
            f"Posterior(method={self.method!r}, status={Status(int(status)).label!r}, error={error:.2g}, mean: {means})"
        )


def check_parameter(name: str, shapes: Mapping[str, Any]) -> None:
    if name not in shapes:
        raise KeyError(f"There is no parameter {name!r}; the model has {list(shapes)}.")


def check_levels(levels: Any) -> None:
    stated = [np.asarray(x) for x in jax.tree.leaves(levels) if not is_traced(x)]
    if not all(np.all((x > 0) & (x < 1)) for x in stated):
        raise ValueError(f"Quantiles must be between 0 and 1, such as 0.95, not {levels}.")


def default_places(levels: np.ndarray) -> np.ndarray | None:
    """Where each level stands among those that every report has already, or None if one is not there."""
    return np.array([LEVELS.index(level) for level in levels], int) if set(levels) <= set(LEVELS) else None


def _way_to(levels: Any) -> Static[Way]:
    """The points to fall back on. Shapes are fixed inside JAX, so there is only one set."""
    return Static(Way.WIDE_POINTS if not is_traced(levels) and are_far(np.asarray(levels, float)) else Way.POINTS)


def _as_vector(post: Posterior, function: Callable[[Parameters], Any]) -> tuple[Traced, Callable[[Array], Any]]:
    """The trace of the function with its results in one vector, and the way back from such a vector."""
    unravels = []

    def ravel(found: Any) -> Array:
        vector, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.asarray(x, float), found))
        unravels.append(unravel)
        return vector

    return Traced.of(function, tracing.ParameterTypes.of(dict(post.shapes)), finish=ravel), unravels[0]


@bounded_jit
def _expect(post: Posterior, function: Static[Traced]) -> Array:
    density, law, each = post._density(), post.law, jax.vmap(function.value, out_axes=1)
    if (graph := function.value.graph).may_jump:  # a chance may be small
        noise = functionals.noise_for(density, law, Way.WIDE_POINTS)
        parameters, points = functionals.held_points(density, law, noise)
    else:
        parameters, points = functionals.weighted_points(density, law, functionals.noise_for(density, law, Way.POINTS))
    values = each(parameters)
    found = lax.stop_gradient(jax.vmap(points.moments)(values))
    if (far := functionals.far_points(density, law, points.is_wide)) is not None:
        found = FarPoints(far[1], each(far[0])).checked(found)
    mean = jnp.sum(points.weight * values, axis=1)
    if moving_jumps(graph, range(len(graph.inputs))):
        # Points move with a prior's bounds, and differentiation would not see them cross the jump.
        mean += tangent_of(with_unknown_slope(jnp.nansum(density.space.free_values(density.space.centre))))
    return jnp.where(jnp.isnan(post._vouched(found)[:, 0]), jnp.nan, mean)


@bounded_jit
def _quantiles(post: Posterior, levels: Array, fallback: Static[Way]) -> Array:
    by = partial(deriving.parameter_quantiles, post._density(), post.law, levels)
    if fallback.value is Way.POINTS or post.law.has_exact_quantiles:
        return post._vouched(by(Way.NODES))
    return post._vouched(first_good(partial(by, Way.NODES), partial(by, fallback.value), post.tol))


def _quantiles_of(post: Posterior, function: Callable[[Parameters], Any], levels: Array, fallback: Static[Way]) -> Any:
    traced, unravel = _as_vector(post, function)
    return jax.vmap(unravel, 1, -1)(_derived_quantiles(post, Static(traced), levels, fallback))


@bounded_jit
def _derived_quantiles(post: Posterior, function: Static[Traced], levels: Array, fallback: Static[Way]) -> Array:
    density = post._density()

    def by(way: Way) -> Summaries:
        found = deriving.derive(density, post.law, function.value, levels, way, moments=False)
        return Summaries(*(x[:, 2:] for x in found))

    if Lattice.of(density, post.law) is None:
        return post._vouched(by(fallback.value))
    return post._vouched(first_good(partial(by, Way.NODES), partial(by, fallback.value), post.tol))


@bounded_jit
def _mode(post: Posterior) -> Parameters:
    return functionals.mode(post._density(), post.law)


@bounded_jit
def _marginal_pdf(post: Posterior, name: Static[str], x: Array) -> Array:
    return functionals.marginal_pdf(post._density(), post.law, name.value, x)


@bounded_jit
def _sample(post: Posterior, key: Array, count: Static[int]) -> Parameters:
    return functionals.sample(post._density(), post.law, key, count.value)


@bounded_jit
def _predict(post: Posterior, row: dict[str, Array], levels: Array, fallback: Static[Way]) -> Array:
    def by_points(density: Density) -> Summaries:
        return prediction.by_points(density, post.law, levels, fallback.value)(row)

    def solve(density: Density, attempt: Array) -> tuple[Summaries, Array]:
        by_nodes: Any = prediction.by_nodes
        found = loops.cond(
            attempt == 0, lambda: by_nodes(density, post.law, row, levels)(row), lambda: by_points(density)
        )
        return found, ~found.wants(Way.POINTS, post.tol).any()

    density = post._density()
    if (exactly := prediction.exactly(density, post.law, row, levels)) is not None:
        found = exactly(row)
    elif (by_nodes := prediction.by_nodes(density, post.law, row, levels)) is None:
        found = by_points(density)
    else:
        again = first_good(lambda: by_nodes(row), lambda: by_points(density), post.tol)
        found = with_gradient_of(again, density.attempt(solve, post.law.point_count, 2))
    return post._vouched(prediction.where_possible(density, row, found))
