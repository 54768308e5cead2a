"""One section's posterior, whichever engine made it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, Int, PyTree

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
from jbayes.model.space import Parameters, Shapes, assemble
from jbayes.model.status import Status
from jbayes.numerics.gradients import first_order, tangent_of, with_gradient_of, with_unknown_slope
from jbayes.posterior import deriving, export, functionals, prediction
from jbayes.posterior.lattice import Lattice
from jbayes.posterior.summaries import FarPoints, Summaries, Way, are_far, first_good

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree

Levels = ArrayLike | Sequence[float]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Posterior:
    """The posterior of one section, as `infer` returns it.

    It is a pytree. One that `vmap` returned answers for all its sections at once, with their axes first. Where the
    status is "improper" or "invalid_data", every summary is NaN and `error` is infinite.

    Example:
        >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
        >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
        >>> print(f"{posterior.mean['p']:.2f} ± {posterior.sd['p']:.2f}")
        0.33 ± 0.18
    """

    model: Model
    section: Section
    law: Law
    report: Report
    cliff: Array | None  # zero, with a NaN derivative in the columns that move a jump in the likelihood
    tol: Array
    engine: Engine = field(metadata={"static": True})
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    dtype: DTypeLike = field(metadata={"static": True})  # of the results

    @property
    def mean(self) -> Parameters:
        """The posterior mean of each parameter, by name."""
        return self._each(lambda post: assemble(post.report.mean, dict(self.shapes)))

    @property
    def sd(self) -> Parameters:
        """The posterior standard deviation of each parameter, by name."""
        return self._each(lambda post: assemble(post.report.sd, dict(self.shapes)))

    @property
    def mode(self) -> Parameters:
        """The joint mode on the parameters' own scales, by name."""
        return jax.tree.map(first_order, self._each(_mode))

    @property
    def log_evidence(self) -> Float[Array, "*sections"]:
        """The log marginal likelihood. It is NaN under an improper prior, and from NUTS."""
        return self._each(lambda post: post.report.log_evidence)

    @property
    def error(self) -> Float[Array, "*sections"]:
        """The estimated largest error among the means, sds and 5/50/95% quantiles, in posterior sds."""
        return self.report.error.astype(self.dtype)

    @property
    def status(self) -> Int[Array, "*sections"]:
        """The `Status`, as an integer array."""
        return self.report.status

    @property
    def ok(self) -> Bool[Array, "*sections"]:
        """Whether the status is "ok", so that the estimated error is within `tol`."""
        return self.report.status == Status.OK

    @property
    def method(self) -> str:
        """The name of the engine that was run: "conjugate", "quadrature" or "nuts"."""
        return self.engine.name

    @property
    def diagnostics(self) -> dict[str, Array]:
        """The number of "evaluations" and, from NUTS, the least "ess", the greatest "r_hat" and the "divergences"."""
        return {name: getattr(self.report, name) for name in ("evaluations", "ess", "r_hat", "divergences")}

    def quantile(self, level: Levels, of: Callable[[Parameters], PyTree] | None = None) -> PyTree:
        """Compute quantiles of each parameter, or of a function of the parameters.

        Args:
            level: A number between 0 and 1, or an array of them.
            of: A function of the dict of parameters, which may give any pytree.

        Returns:
            A dict by parameter, or a pytree like that of `of(p)`. An array of levels gives a leading axis.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> print(f"{posterior.quantile(0.5)['p']:.2f}")
            0.31
        """
        check_levels(level)
        places = None if is_traced(level) else default_places(np.ravel(level))
        way, levels = _way_to(level), jnp.asarray(level, float)

        def of_one(post: Posterior) -> PyTree:
            if of is None:
                rows = _quantiles(post, levels.ravel(), way) if places is None else post.report.quantiles[:, places]
                found = assemble(rows, dict(self.shapes))
            else:
                found = _quantiles_of(post, of, levels.ravel(), way)
            return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0).reshape(levels.shape + x.shape[:-1]), found)

        return jax.tree.map(first_order, self._each(of_one))

    def density(self, name: str, x: ArrayLike | Sequence[float]) -> Array:
        """Evaluate the marginal density of one parameter.

        Outside closed forms it is zero in the far tails, so take no logarithm there.

        Args:
            name: The parameter.
            x: The values at which to evaluate it. Their last axes are broadcast against the parameter's shape.

        Returns:
            The density at each value. For a vector parameter, it is that of each element.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> print(f"{posterior.density('p', 0.25):.2f}")
            2.11
        """
        check_parameter(name, dict(self.shapes))
        return self._each(lambda post: _marginal_pdf(post, Static(name), jnp.asarray(x, float)))

    def expect(self, f: Callable[[Parameters], PyTree]) -> PyTree:
        """Compute the posterior mean of a function of the parameters.

        Args:
            f: A function of the dict of parameters, which may give any pytree.

        Returns:
            A pytree like that of `f(p)`. In a section that is "ok", a mean is NaN if it cannot be found to about `tol`.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> both_fail = posterior.expect(lambda p: p["p"] ** 2)
            >>> print(f"{both_fail:.2f}")
            0.14
        """

        def of_one(post: Posterior) -> PyTree:
            traced, unravel = _as_vector(post, f)
            return unravel(_expect(post, Static(traced)))

        return self._each(of_one)

    def probability(self, f: Callable[[Parameters], PyTree]) -> PyTree:
        """Compute the posterior probability of a condition on the parameters.

        Args:
            f: A function of the dict of parameters that gives a boolean, or any pytree of booleans.

        Returns:
            A pytree like that of `f(p)`, with the probability that each is true. It may be NaN, as in `expect`.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> over_half = posterior.probability(lambda p: p["p"] > 0.5)
            >>> print(f"{over_half:.1f}")
            0.2
        """

        def event(p: Parameters) -> PyTree:
            happens = f(p)
            if any(jnp.result_type(x) != jnp.bool_ for x in jax.tree.leaves(happens)):
                raise TypeError('probability takes a condition, such as lambda p: p["rate"] > 0.1.')
            return happens

        return self.expect(event)

    def sample(self, key: Array, count: int) -> Parameters:
        """Draw the parameters from the posterior.

        Args:
            key: A random key. After `vmap`, it is split among the sections.
            count: The number of draws.

        Returns:
            A dict by parameter, with the draws along a leading axis.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> posterior.sample(jax.random.key(0), 100)["p"].shape
            (100,)
        """
        keys = jax.random.split(key, self.report.error.shape) if self.report.error.ndim else key
        return self._each(lambda post, key: _sample(post, raw_key(key), Static(count)), keys)

    def predict(self, row: Mapping[str, ArrayLike | Sequence[float]], quantiles: Levels = LEVELS) -> dict[str, Array]:
        """Summarise the predictive distribution of one new row's response.

        Args:
            row: The row's value in each column that the likelihood reads, apart from the response. After `vmap`, a
                value is either for all the sections or has their leading axes.
            quantiles: The levels of the quantiles, between 0 and 1.

        Returns:
            A dict of the "mean", the "sd" and the "quantiles". The levels are along the last axis of the quantiles.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> print(f"{posterior.predict({})['mean']:.2f}")
            0.33
        """
        batch, own, shared = self.report.error.shape, dict[str, Array](), dict[str, Array]()
        for name, value in row.items():
            value, column = jnp.asarray(value), self.section.rows.get(name)
            shape = value.shape if column is None or value.size == 1 else column.shape[len(batch) + 1 :]
            if value.shape not in (shape, batch + shape):
                raise ValueError(f"predict takes one row, so {name!r} needs the shape {shape}, not {value.shape}.")
            if name == self.model.family.age_column:
                name, value = AGE, as_age(value, 0, jnp)
            (shared if value.shape == shape else own)[name] = value
        check_levels(quantiles)
        levels, way = jnp.asarray(quantiles, float), _way_to(quantiles)
        found = self._each(lambda post, own: _predict(post, shared | own, levels, way), own)
        return {"mean": found[..., 0], "sd": found[..., 1], "quantiles": first_order(found[..., 2:])}

    @property
    def closed_form(self) -> dict[str, Array]:
        """The numbers of a posterior that has its prior's own form, by name. Others raise a `ValueError`."""
        return self._each(lambda post: functionals.closed_terms(post._density(), post.law))

    def as_prior(self) -> Any:
        """State an exact posterior as a prior, for later rows of the same model.

        A posterior that does not have its prior's own form raises a `ValueError`.

        Returns:
            A prior in the form in which the model's was stated, for `Model.with_prior`.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> beta = posterior.as_prior()["p"]
            >>> print(f"{beta.concentration1:.1f} {beta.concentration0:.1f}")
            2.0 4.0
        """
        stated = self.model.stated_prior(self.section.attributes)
        return self.model.family.as_prior(stated, self.section, self.law, self.model.weight)

    def to_arviz(self, key: Array, draws: int = 1000) -> "InferenceData | DataTree":
        """Give independent draws to ArviZ, which must be installed.

        The axes of a `vmap` become the dimensions `section`, `section_1` and so on. Each real row's log likelihood
        comes too, for `arviz.loo`, labelled by the row's place in the flattened mask. It is left out for a
        `log_joint_likelihood`, and for weights that are not whole.

        Args:
            key: A random key.
            draws: The number of draws, which form one chain.

        Returns:
            An `InferenceData` from ArviZ 0.x, or a `DataTree` from ArviZ 1.x.

        Example:
            >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
            >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
            >>> posterior.to_arviz(jax.random.key(0), 100).posterior["p"].shape
            (1, 100)
        """
        batch, found = self.report.error.shape, self.sample(key, draws)
        sections = {f"section_{k}" if k else "section": list(range(size)) for k, size in enumerate(batch)}
        ordered = {name: np.moveaxis(np.asarray(found[name]), len(batch), 0) for name, _ in self.shapes}
        return export.to_arviz(ordered, sections, self._pointwise(found))

    def _pointwise(self, draws: Parameters) -> export.Pointwise | None:
        def of_one(post: Posterior, draws: Parameters) -> Array:
            of_row = partial(export.log_likelihoods, post.model, draws)
            return jax.vmap(of_row, axis_size=len(post.section.mask))(post.section.rows)

        is_counted = np.asarray(self.section.mask & (self.status <= Status.INACCURATE)[..., None])
        weight = self.model.weight
        units = np.ones(is_counted.sum()) if weight is None else np.asarray(self.section.rows[weight])[is_counted]
        if self.model.form.log_joint_likelihood or np.any(units % 1):
            return None
        values = np.asarray(self._each(of_one, draws))[is_counted].T
        return export.Pointwise(self.model.response, values, np.flatnonzero(is_counted)).for_each_unit(units)

    def _vouched(self, found: Summaries) -> Array:
        return found.vouched(self.tol, self.ok)

    def _density(self) -> Density:
        return self.engine.density(self.model, self.section)

    @settings.standard()
    def _each(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """function(posterior, *arguments) for each section, in the results' dtype and with NaN where it failed."""

        def blanked(post: Posterior, *arguments: PyTree) -> PyTree:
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


def check_parameter(name: str, shapes: Shapes) -> None:
    if name not in shapes:
        raise KeyError(f"There is no parameter {name!r}; the model has {list(shapes)}.")


def check_levels(levels: object) -> None:
    stated = [np.asarray(x) for x in jax.tree.leaves(levels) if not is_traced(x)]
    if not all(np.all((x > 0) & (x < 1)) for x in stated):
        raise ValueError(f"Quantiles must be between 0 and 1, such as 0.95, not {levels}.")


def default_places(levels: np.ndarray) -> np.ndarray | None:
    """Where each level stands among those that every report has already, or None if one is not there."""
    return np.array([LEVELS.index(level) for level in levels], int) if set(levels) <= set(LEVELS) else None


def _way_to(levels: Levels) -> Static[Way]:
    """The points to fall back on. Shapes are fixed inside JAX, so there is only one set."""
    return Static(Way.WIDE_POINTS if not is_traced(levels) and are_far(np.asarray(levels, float)) else Way.POINTS)


def _as_vector(post: Posterior, function: Callable[[Parameters], PyTree]) -> tuple[Traced, Callable[[Array], PyTree]]:
    """The trace of the function with its results in one vector, and the way back from such a vector."""
    unravels = []

    def ravel(found: PyTree) -> Array:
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
        far_parameters, shares = far
        found = FarPoints(shares, each(far_parameters)).checked(found)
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


def _quantiles_of(
    post: Posterior, function: Callable[[Parameters], PyTree], levels: Array, fallback: Static[Way]
) -> PyTree:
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
