"""The summaries of a new row's response.

`exactly`, `by_nodes` and `by_points` each do the work that rows share, and return a function of a row.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model import checks
from jbayes.model.density import Density
from jbayes.model.family import AGE
from jbayes.model.section import Row
from jbayes.model.space import Parameters
from jbayes.posterior import functionals, responses
from jbayes.posterior.lattice import Lattice
from jbayes.posterior.summaries import FarPoints, Summaries, Way
from jbayes.priors.spread import moments_of
from jbayes.priors.validity import has_valid_arguments

Predictor = Callable[[Row], Summaries]

_WITH_CDF = dist.Weibull, dist.LogNormal, dist.Exponential, dist.Logistic, dist.Gumbel, dist.HalfNormal


def exactly(density: Density, law: Law, row: Row, levels: Float[Array, " levels"]) -> Predictor | None:
    """A predictor in closed form for rows like this one, or None if there is none.

    There is none for a unit that has already aged, unless its lifetime is memoryless.
    """

    def predict(row: Row) -> Summaries | None:
        if (found := law.predict(density, row, levels)) is None:
            return None
        mean, sd, quantiles = found
        values = jnp.hstack([mean + row.get(AGE, 0), sd, quantiles + row.get(AGE, 0)])
        return Summaries(values, jnp.zeros_like(values))

    has_aged = AGE in row and not density.model.family.is_memoryless
    return None if has_aged or not law.can_predict(density, row) else predict  # type: ignore[return-value]


def by_nodes(
    density: Density, law: Law, row: Row, levels: Float[Array, " levels"], moments: bool = True
) -> Predictor | None:
    """A predictor on a `Lattice` for rows like this one, or None if the law or the response allows none."""
    model = density.model
    example = model.observation(density.space.typical, row)
    is_normal = type(example) is dist.Normal
    can_mix = (type(example) in _WITH_CDF or AGE in row) and not density.space.linear_shapes
    if example.shape() not in ((), (1,)) or not (is_normal or can_mix) or (lattice := Lattice.of(density, law)) is None:
        return None
    existing = moments * model.family.predictive_moments({**model.shared, **density.space.priors})

    def normal(row: Row) -> Summaries:
        def mean_and_variance(p: Parameters) -> Array:
            response: dist.Normal = model.observation(p, row)
            return jnp.hstack([response.loc, jnp.where(response.scale > 0, response.variance, jnp.nan)])

        found = lattice.evaluate(mean_and_variance)
        # Noise that moves with the linear parameters would not be normal, but `linear=` has ruled that out.
        return jax.tree.map(lambda x: x[0], lattice.summarise(found[:, :1], levels, found[0, 1:]))

    def mixed(row: Row) -> Summaries:
        return lattice.mix(lambda p: model.observation(p, row), existing, levels)

    return _with_tails(density, law, normal if is_normal else mixed)


def by_points(density: Density, law: Law, levels: Float[Array, " levels"], way: Way, moments: bool = True) -> Predictor:
    """A predictor that draws responses at the law's weighted points. It takes any distribution of one number."""
    model = density.model
    noise = functionals.noise_for(density, law, way, with_response=True)
    parameters, points = functionals.weighted_points(density, law, noise)
    uniforms = noise.uniform()[-functionals.RESPONSE_NOISE - 1 : -1]
    existing = moments * model.family.predictive_moments({**model.shared, **density.space.priors})

    def predict(row: Row) -> Summaries:
        def at_point(p: Parameters, uniform: Array, index: Array) -> tuple[Array, Array, tuple[Array, Array] | None]:
            response = model.observation(p, row)
            if response.shape() not in ((), (1,)):
                raise ValueError(f"predict needs one response a row, but the likelihood has shape {response.shape()}.")
            drawn, shares = responses.draw(response, uniform, index, noise.is_wide)
            return jnp.where(has_valid_arguments(response), drawn, jnp.nan), shares, moments_of(response)

        indexes = jnp.arange(noise.count, dtype=jnp.uint32)
        drawn, shares, own = host.vmap(at_point, (0, 1, 0))(parameters, uniforms, indexes)
        weight = (points.weight[:, None] * shares).ravel()
        each = points._replace(weight=weight / weight.sum())
        values, errors = each.summarise(drawn.ravel(), levels, None if own is None else points.moments(*own))
        if model.observation(density.space.typical, row).is_discrete:
            values = jnp.concatenate([values[:2], jnp.round(values[2:])])
        exists = existing > jnp.concatenate([jnp.arange(2), jnp.full(len(levels), -1)])
        return Summaries(jnp.where(exists, values, jnp.inf), jnp.where(exists, errors, 0))

    return _with_tails(density, law, predict, noise.is_wide)


def where_possible(density: Density, row: Row, found: Summaries) -> Summaries:
    """NaN for a row whose index is out of range. No other way would mend that, so it has no error."""
    if (possible := checks.prediction_is_possible(density, row)) is True:
        return found
    return Summaries(jnp.where(possible, found.values, jnp.nan), jnp.where(possible, found.errors, 0))


def _with_tails(density: Density, law: Law, predict: Predictor, is_wide: bool = False) -> Predictor:
    """The predictor, with what the far tails might add to the moments counted as error."""
    far = functionals.far_points(density, law, is_wide)

    def checked(row: Row) -> Summaries:
        found = predict(row)
        if far is None or moments_of(density.model.observation(density.space.typical, row)) is None:
            return found
        parameters, shares = far
        moments = host.vmap(lambda p: moments_of(density.model.observation(p, row)))(parameters)
        assert moments is not None
        return FarPoints(shares, *moments).checked(found)

    return checked
