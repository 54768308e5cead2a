"""What follows from any engine's law: functions of the parameters, samples and the mode."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model.density import Density
from jbayes.model.space import Parameters, assemble
from jbayes.numerics import linalg, newton
from jbayes.numerics.gradients import tangent_of, with_gradient_of
from jbayes.numerics.histogram import weighted_quantiles
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import take

Summary = tuple[Array, Array, Array]  # mean, sd, quantiles

RESPONSE_NOISE = 2  # dimensions kept for drawing a response


def noise_for(density: Density, count: int, key: Array | None = None) -> Noise:
    return Noise(count, density.space.dimension + density.space.linear_size + RESPONSE_NOISE, key)


def weighted_points(
    density: Density, law: Law, count: int | None = None, key: Array | None = None
) -> tuple[Parameters, Array]:
    """Points and weights that sum to one. A point of no weight is replaced, so that f(p) is finite at all of them."""
    parameters, log_weight = law.points(density, noise_for(density, count or law.point_count, key))
    weight = jax.nn.softmax(jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf))
    live = weight > 1e-30
    heavy = jnp.max(
        jnp.where(weight > 0.5 / len(weight), jnp.arange(len(weight), dtype=jnp.int32), 0)
    )  # argmax is slow
    parameters = {name: jnp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, x[heavy]) for name, x in parameters.items()}
    return parameters, jnp.where(weight <= 1e-30, 0, weight)


def held_points(density: Density, law: Law) -> tuple[Parameters, Array]:
    """The same, but held still under differentiation, so that the weights carry all of the gradient.

    A regression and `linear=` move their points with the data, which would hide the slope of a function that jumps.
    """
    space = density.space
    if not space.linear_shapes and not getattr(law, "is_regression", False):
        return weighted_points(density, law)
    parameters, weight = lax.stop_gradient(weighted_points(density, law))
    coordinates = lax.stop_gradient(host.vmap(space.unconstrain)(parameters))
    live = (weight > 1e-12) & jnp.isfinite(coordinates).all(axis=1)

    def log_density(u: Array, p: Parameters) -> tuple[Parameters, Array]:
        free, log_prior, log_jacobian = space.constrain(u)
        p = p | free
        return p, log_prior + log_jacobian + space.linear_log_prior(p) + density.model.log_likelihood(
            p, density.section
        )

    chosen = jnp.where(live, jnp.arange(len(weight)), jnp.argmax(jnp.where(live, weight, 0)))
    moved, heights = host.vmap(log_density)(*take((coordinates, parameters), chosen))
    shifted = weight * jnp.exp(tangent_of(heights))
    return with_gradient_of((moved, shifted / shifted.sum()), (parameters, weight))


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

    points = host.vmap(space.unconstrain)(parameters)
    start = points[jnp.argmax(host.vmap(log_joint)(points))]
    spread = jnp.sum(weight[:, None] * jnp.abs(points - start), axis=0)
    top = newton.climb(
        log_joint, start, jnp.diag(jnp.minimum(spread, space.widest) / 10), space.widest, 500, precision=None
    ).end
    # A last Newton step of no length, whose derivative is the implicit one.
    slope = jax.jacfwd(log_joint)(top.position)
    step = linalg.product(top.cholesky, linalg.product(top.cholesky.T, jnp.where(jnp.isfinite(slope), slope, 0)))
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
