"""What follows from any engine's law: functions of the parameters, predictions, samples and the mode."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from jbayes.density import Density
from jbayes.density.space import Parameters, assemble
from jbayes.numerics import linalg, newton
from jbayes.numerics.histogram import weighted_quantiles
from jbayes.numerics.sobol import Noise
from jbayes.priors.spread import from_uniform
from jbayes.priors.validity import has_valid_arguments
from jbayes.section import Row
from jbayes.solution import Law

Summary = tuple[Array, Array, Array]  # mean, sd, quantiles

_RESPONSE_NOISE = 2  # dimensions kept for drawing a response
_RANDOM_RESPONSES = 8  # at each point, for a distribution that Sobol points cannot be sent through


def _noise(density: Density, count: int, key: Array | None = None) -> Noise:
    return Noise(count, density.space.dimension + density.space.linear_size + _RESPONSE_NOISE, key)


def weighted_points(
    density: Density, law: Law, count: int | None = None, key: Array | None = None
) -> tuple[Parameters, Array]:
    """Points and weights that sum to one. A point of no weight is replaced, so that f(p) is finite at all of them."""
    parameters, log_weight = law.points(density, _noise(density, count or law.point_count, key))
    weight = jax.nn.softmax(jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf))
    live, best = weight > 1e-30, jnp.argmax(weight)
    parameters = {name: jnp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, x[best]) for name, x in parameters.items()}
    return parameters, jnp.where(weight <= 1e-30, 0, weight)


def sample(density: Density, law: Law, key: Array, count: int) -> Parameters:
    """Systematic resampling from a pool of fresh points, so large that hardly any is taken twice."""
    pool_key, offset_key, order_key = jax.random.split(key, 3)
    parameters, weight = weighted_points(density, law, 1 << max(12, (12 * count).bit_length()), pool_key)
    marks = (jnp.arange(count) + jax.random.uniform(offset_key)) / count
    chosen = jax.random.permutation(order_key, jnp.searchsorted(jnp.cumsum(weight), marks))
    return {name: x[chosen] for name, x in parameters.items()}


def summarise(values: Array, weight: Array, levels: Array, moments: tuple[Array, Array] | None = None) -> Summary:
    """Of weighted values. `moments` may give the mean and variance that each value was drawn with.

    Where a few far points carry a moment, the tail is too heavy for it to exist or to be known, and it is NaN.
    """
    quantiles = weighted_quantiles(values, weight, jnp.concatenate([levels, jnp.array([0.05, 0.5, 0.95])]))
    low, median, high = quantiles[-3:]
    means, variances = moments or (values, 0.0)
    weight = weight.reshape(len(means), -1).sum(axis=1)
    mean = jnp.sum(weight * means)
    first, second = weight * jnp.abs(means - median), weight * ((means - mean) ** 2 + variances)
    sd = jnp.sqrt(second.sum())
    wide = (high > low) & (sd > 0.4 * (high - low))
    no_mean, no_sd = (wide & (jnp.sum((part / part.sum()) ** 2) > 0.02) for part in (first, second))
    defined = ~jnp.isnan(jnp.sum(values))
    summary = jnp.where(no_mean, jnp.nan, mean), jnp.where(no_sd, jnp.nan, sd), quantiles[:-3]
    return jax.tree.map(lambda x: jnp.where(defined, x, jnp.nan), summary)


def predictor(density: Density, law: Any, levels: Array) -> Callable[[Row], Summary]:
    """A function that summarises the response of a new row."""
    model = density.model
    parameters, weight = weighted_points(density, law)
    uniforms = _noise(density, len(weight)).uniform()[-_RESPONSE_NOISE:]
    keys = jax.random.split(jax.random.key(0), len(weight))
    existing = model.family.predictive_moments(density.space.priors)

    def predict(row: Row) -> Summary:
        if hasattr(law, "predict") and (exact := law.predict(density, row, levels)) is not None:
            return exact

        def at_point(p: Parameters, uniform: Array, key: Array) -> tuple[Array, tuple[Array, Array] | None]:
            response = model.observation(p, row)
            if response.shape() not in ((), (1,)):
                raise ValueError(f"predict needs one response a row, but the likelihood has shape {response.shape()}.")
            drawn = jnp.where(has_valid_arguments(response), jnp.ravel(_draw(response, uniform, key)), jnp.nan)
            if isinstance(response, dist.CategoricalProbs | dist.CategoricalLogits):  # NumPyro gives NaN for its mean
                return drawn, None
            try:
                return drawn, (jnp.sum(response.mean).astype(float), jnp.sum(response.variance).astype(float))
            except NotImplementedError:
                return drawn, None

        drawn, moments = jax.vmap(at_point, (0, 1, 0))(parameters, uniforms, keys)
        repeats = drawn.shape[1]
        mean, sd, quantiles = summarise(drawn.ravel(), jnp.repeat(weight / repeats, repeats), levels, moments)
        if model.observation(density.space.typical, row).is_discrete:
            quantiles = jnp.round(quantiles)
        return jnp.where(existing >= 1, mean, jnp.inf), jnp.where(existing >= 2, sd, jnp.inf), quantiles

    return predict


def _draw(response: Any, uniform: Array, key: Array) -> Array:
    """Responses from Sobol points where there is a formula for that, and else several at random."""
    u, v = uniform
    if isinstance(response, dist.StudentT):  # Bailey's polar method
        radius = jnp.sqrt(response.df * jnp.expm1(-2 * jnp.log(u) / response.df))
        return response.loc + response.scale * radius * jnp.cos(jnp.pi * v)
    if isinstance(response, dist.BernoulliProbs | dist.BernoulliLogits):
        return (u < response.probs).astype(float)
    if (drawn := from_uniform(response, u)) is not None:
        return drawn
    if isinstance(response, dist.BinomialProbs | dist.BinomialLogits):  # its sampler needs a count of integer type
        response = dist.BinomialProbs(response.probs, jnp.asarray(response.total_count, int))
    return response.sample(key, (_RANDOM_RESPONSES,)).astype(float)


def mode(density: Density, law: Any) -> Parameters:
    """The peak of the joint density on the parameters' own scales, climbed to from the best of many points."""
    space = density.space
    if hasattr(law, "mode") and (exact := law.mode()) is not None:
        return assemble(exact, space.shapes)
    parameters, weight = lax.stop_gradient(weighted_points(density, law, 1024))
    if space.plain:
        density = Density(density.model, density.section)
        space = density.space

    def log_joint(u: Array) -> Array:
        return density.point(u).log_joint

    points = jax.vmap(space.unconstrain)(parameters)
    start = points[jnp.argmax(jax.vmap(log_joint)(points))]
    spread = jnp.sum(weight[:, None] * jnp.abs(points - start), axis=0)
    top = newton.climb(
        log_joint, start, jnp.diag(jnp.minimum(spread, space.widest) / 10), space.widest, 500, exact=True
    ).end
    # A last Newton step of no length, whose derivative is the implicit one.
    slope = jax.jacfwd(log_joint)(top.position)
    step = linalg.product(top.frame, linalg.product(top.frame.T, jnp.where(jnp.isfinite(slope), slope, 0)))
    found = density.point(top.position + (step - lax.stop_gradient(step))).parameters
    return {name: found[name] for name in space.shapes}


def closed_terms(density: Density, law: Any) -> dict[str, Array]:
    model, section = density.model, density.section
    return model.family.closed_terms(model.stated_prior(section.attributes), section, law)


def marginal_pdf(density: Density, law: Law, name: str, x: Array) -> Array:
    """The density of each element of a parameter at x, whose last axes match the parameter's shape."""
    space = density.space
    shape = space.shapes[name]
    x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, shape))
    scaled, slope = jax.jvp(lambda x: space.to_marginal_scale(name, x), (x,), (jnp.ones_like(x),))
    index = [k for k, owner in enumerate(space.owners) if owner == name]
    columns = jnp.nan_to_num(scaled).reshape(-1, len(index))
    pdf = jnp.stack([law.marginal_pdf(density, element, columns[:, k]) for k, element in enumerate(index)], axis=1)
    inside = jnp.isfinite(scaled) & jnp.isfinite(slope)
    return jnp.where(inside, pdf.reshape(x.shape) * jnp.abs(slope), jnp.where(jnp.isnan(x), jnp.nan, 0))
