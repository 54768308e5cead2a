"""One section's posterior, whichever engine made it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jbayes._jax import lanes, loops, settings
from jbayes._jax.cache import Static, bounded_jit
from jbayes._jax.graph import Graph, is_traced
from jbayes.engines.contract import LEVELS, Engine, Report
from jbayes.engines.quadrature.grid_law import GridLaw
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.family import AGE, as_age
from jbayes.model.section import Section
from jbayes.model.space import Parameters, assemble
from jbayes.model.status import Status
from jbayes.numerics.gradients import first_order, with_gradient_of
from jbayes.numerics.histogram import weighted_quantiles
from jbayes.posterior import export, functionals, lattice, prediction


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Posterior:
    """What `infer` returns. It is a pytree, and one that `vmap` returned answers for all its sections at once.

    Where the status is "improper" or "invalid_data", every number is NaN.
    """

    model: Model
    section: Section
    law: Any
    report: Report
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
        return self.report.log_evidence.astype(self.dtype)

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
        stated = not is_traced(level)
        places = default_places(np.ravel(level)) if stated else None
        level = jnp.asarray(level, float)

        def of_one(post: Posterior) -> Any:
            if of is None:
                rows = _quantiles(post, level.ravel()) if places is None else post.report.quantiles[:, places]
                found = assemble(rows, dict(self.shapes))
            else:
                found = _quantiles_of(post, of, level.ravel())
            return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0).reshape(level.shape + x.shape[:-1]), found)

        return jax.tree.map(first_order, self._each(of_one))

    def density(self, name: str, x: Any) -> Array:
        """The marginal density of a parameter at x. For a vector parameter, that of each element."""
        check_parameter(name, dict(self.shapes))
        return self._each(lambda post: _marginal_pdf(post, Static(name), jnp.asarray(x, float)))

    def expect(self, f: Callable[[Parameters], Any]) -> Any:
        """The posterior mean of f(p), which may be any pytree."""

        def of_one(post: Posterior) -> Any:
            example = {name: jnp.ones(shape) for name, shape in self.shapes}
            parameters, weight = _held_points(post) if Graph.trace(f, example)[0].may_jump else _points(post)
            return jax.tree.map(
                lambda x: jnp.tensordot(weight, x.astype(float), 1, precision="highest"), jax.vmap(f)(parameters)
            )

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
        return self._each(lambda post, key: _sample(post, key, Static(count)), keys)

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
        found = self._each(lambda post, own: _predict(post, shared | own, jnp.asarray(quantiles, float)), own)
        return {"mean": found[..., 0], "sd": found[..., 1], "quantiles": first_order(found[..., 2:])}

    @property
    def closed_form(self) -> dict[str, Array]:
        """The numbers of an exact posterior, by name."""
        return self._each(lambda post: functionals.closed_terms(post._density(), post.law))

    def as_prior(self) -> Any:
        """An exact posterior, as a prior for the same model."""
        return self.model.family.as_prior(self.model.stated_prior(self.section.attributes), self.section, self.law)

    def to_arviz(self, key: Array, draws: int = 1000) -> Any:
        """Independent draws. The axes of a `vmap` become the dimensions `section`, `section_1` and so on."""
        batch, found = self.report.error.shape, self.sample(key, draws)
        sections = {f"section_{k}" if k else "section": list(range(size)) for k, size in enumerate(batch)}
        return export.to_arviz({name: np.moveaxis(found[name], len(batch), 0) for name, _ in self.shapes}, sections)

    def _density(self) -> Density:
        return self.engine.density(self.model, self.section)

    @settings.standard()
    def _each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def blanked(post: Posterior, *arguments: Any) -> Any:
            failed = post.report.status > Status.INACCURATE
            return jax.tree.map(lambda x: jnp.where(failed, jnp.nan, x).astype(self.dtype), function(post, *arguments))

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


@bounded_jit
def _points(post: Posterior) -> tuple[Parameters, Array]:
    return functionals.weighted_points(post._density(), post.law)


@bounded_jit
def _held_points(post: Posterior) -> tuple[Parameters, Array]:
    return functionals.held_points(post._density(), post.law)


@bounded_jit
def _quantiles(post: Posterior, levels: Array) -> Array:
    def solve(density: Density) -> Array:
        return post.law.quantiles(density, levels)

    density = post._density()
    if not isinstance(post.law, GridLaw):
        return solve(density)
    return with_gradient_of(solve(density), density.frozen(solve, len(post.law.weight)))


def _quantiles_of(post: Posterior, function: Callable[[Parameters], Any], levels: Array) -> Any:
    """The function is often made anew for each call, so it is kept out of what is compiled."""
    (parameters, weight), nodes = _points(post), _lattice(post)

    def floats(p: Parameters) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(x, float), function(p))

    def vector(p: Parameters) -> Array:
        return ravel_pytree(floats(p))[0]

    found = _value_quantiles(
        jax.vmap(vector)(parameters), weight, nodes, nodes and nodes.evaluate(vector), levels, post.tol
    )
    return jax.vmap(ravel_pytree(floats({name: x[0] for name, x in parameters.items()}))[1], 1, -1)(found)


@bounded_jit
def _lattice(post: Posterior) -> Any:
    return lattice.Lattice.of(post._density(), post.law) if lattice.Lattice.suits(post.law) else None


def _nodes_or_points(by_nodes: Callable[[], Array], by_points: Callable[[], Array], tol: Array) -> Array:
    """A branch, not `where`, so that no NaN from the way that is not taken reaches a gradient."""
    found = lax.stop_gradient(by_nodes())
    vouched = lattice.vouches(found, tol).all()
    return loops.cond(
        vouched,
        lambda: with_gradient_of(by_nodes(), found)[..., :-1],
        lambda: lanes.unless_none(~vouched, by_points, found[..., :-1]),
    )


@bounded_jit
def _value_quantiles(columns: Array, weight: Array, nodes: Any, values: Array, levels: Array, tol: Array) -> Array:
    def by_points() -> Array:
        found = jax.vmap(weighted_quantiles, (1, None, None))(columns, weight, levels)
        return jnp.where(jnp.isnan(columns).any(axis=0)[:, None], jnp.nan, found)

    if nodes is None:
        return by_points()
    return _nodes_or_points(lambda: nodes.summarise(values, levels, least_sd=np.inf)[:, 2:], by_points, tol)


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
def _predict(post: Posterior, row: dict[str, Array], levels: Array) -> Array:
    def by_points(density: Density) -> Array:
        return prediction.by_points(density, post.law, levels)(row)

    def solve(density: Density, attempt: Array) -> tuple[Array, Array]:
        by_nodes: Any = prediction.by_nodes
        found = loops.cond(
            attempt == 0, lambda: by_nodes(density, post.law, row, levels)(row), lambda: by_points(density)
        )
        return found[:-1], lattice.vouches(found, post.tol)

    density = post._density()
    if (by_nodes := prediction.by_nodes(density, post.law, row, levels)) is None:
        return by_points(density)[:-1]
    again = _nodes_or_points(lambda: by_nodes(row), lambda: by_points(density)[:-1], post.tol)
    return with_gradient_of(again, density.attempt(solve, post.law.point_count, 2))
