"""What follows from any engine's law: functions of the parameters, samples and the mode.

A *law* is a posterior as an engine computed it. It turns *noise*, which is a set of Sobol points, into weighted points.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model.density import Density
from jbayes.model.space import Parameters, assemble
from jbayes.numerics import linalg, newton
from jbayes.numerics.gradients import tangent_of, with_gradient_of
from jbayes.numerics.sobol import Noise
from jbayes.numerics.trees import take
from jbayes.posterior.summaries import Points, Way

RESPONSE_NOISE = 2  # dimensions kept for drawing a response
_FAR_RADII = 12.0 * 1.5 ** np.arange(5)  # sds
_LEAST_WEIGHT = 1e-30  # a point with no more than this counts as having none


def noise_for(density: Density, law: Law, way: Way, with_response: bool = False) -> Noise:
    """As many Sobol points as that way takes, with dimensions for the parameters and for a response."""
    space = density.space
    own, size = space.dimension * law.has_own_rule, space.dimension + space.linear_size
    if way.value <= 0:
        return Noise(law.point_count, size + RESPONSE_NOISE + 1)
    is_sampled = law.independent_count() is not None
    count = law.point_count if is_sampled else min(max(way.value, law.point_count), law.most_points)
    return Noise(count, size + RESPONSE_NOISE + 1, wide_rows=(own, size + with_response))


def weighted_points(density: Density, law: Law, noise: Noise) -> tuple[Parameters, Points]:
    """The parameters at the law's points, along their first axis, and the points' weights.

    A point of no weight is replaced by a heavy one, so that f(p) is finite at all of them.
    """
    parameters, log_weight = law.points(density, noise)
    weight = jax.nn.softmax(jnp.where(jnp.isfinite(log_weight), log_weight + noise.log_weight(), -jnp.inf))
    live = weight > _LEAST_WEIGHT
    # A point of over half the mean weight will do, and argmax is slow.
    heavy = jnp.max(jnp.where(weight > 0.5 / len(weight), jnp.arange(len(weight), dtype=jnp.int32), 0))
    parameters = {name: jnp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, x[heavy]) for name, x in parameters.items()}
    limit = law.independent_count()
    margin = jnp.ones(()) if limit is None else 2 * lax.stop_gradient(lax.rsqrt(limit * jnp.sum(weight**2)))
    return parameters, Points(jnp.where(weight <= _LEAST_WEIGHT, 0, weight), margin, noise.is_wide)


def tilt(
    log_weight: Float[Array, " points"], log_factor: Float[Array, " points"]
) -> tuple[Float[Array, ""], Float[Array, " points"]]:
    """The logarithm of a factor's weighted mean, and each point's share of it."""
    log_terms = jnp.where(log_weight > -jnp.inf, log_weight + log_factor, -jnp.inf)
    top = log_terms.max()
    terms = jnp.exp(log_terms - top)
    return top + jnp.log(terms.sum()), terms / terms.sum()


def far_points(density: Density, law: Law, is_wide: bool = False) -> tuple[Parameters, Array] | None:
    """A few points far out along each coordinate, and roughly the share of the mass that each stands for.

    Wide points reach all but the farthest, where a moment that converges has nothing left.
    """
    if (outline := law.outline()) is None:
        return None
    centre, cholesky = lax.stop_gradient(outline)
    directions = linalg.product(cholesky, cholesky.T) / linalg.row_norms(cholesky)
    radii = np.outer([-1, 1], _FAR_RADII[-1:] if is_wide else _FAR_RADII).ravel()
    u = centre[:, None] + jnp.hstack([0 * centre[:, None], (directions[:, :, None] * radii).reshape(len(centre), -1)])
    parameters, log_density = density.frozen(
        lambda own: own.draws(u, jnp.zeros((own.space.linear_size, u.shape[1]))), 64
    )
    shares = jnp.exp(log_density[1:] - log_density[0]) * np.tile(np.abs(radii) / 6, len(centre))
    return lax.stop_gradient((take(parameters, slice(1, None)), shares))


def held_points(density: Density, law: Law, noise: Noise) -> tuple[Parameters, Points]:
    """As `weighted_points`, but held still under differentiation, so that the weights carry all of the gradient.

    A regression and `linear=` move their points with the data, which would hide the slope of a function that jumps.
    """
    space = density.space
    if not space.linear_shapes and not law.moves_its_points:
        return weighted_points(density, law, noise)
    parameters, points = weighted_points(density, law, noise)
    parameters, weight = lax.stop_gradient((parameters, points.weight))
    coordinates = lax.stop_gradient(host.vmap(space.unconstrain)(parameters))
    live = (weight > 1e-12) & jnp.isfinite(coordinates).all(axis=1)

    def log_density(u: Array, p: Parameters) -> tuple[Parameters, Array]:
        free, log_prior, log_jacobian = space.constrain(u)
        p = p | free
        log_all_priors = log_prior + log_jacobian + space.linear_log_prior(p)
        return p, log_all_priors + density.model.log_likelihood(p, density.section)

    chosen = jnp.where(live, jnp.arange(len(weight)), jnp.argmax(jnp.where(live, weight, 0)))
    moved, log_densities = host.vmap(log_density)(*take((coordinates, parameters), chosen))
    shifted = weight * jnp.exp(tangent_of(log_densities))
    parameters, weight = with_gradient_of((moved, shifted / shifted.sum()), (parameters, weight))
    return parameters, points._replace(weight=weight)


def pool_size(count: int) -> int:
    """How many weighted points so many draws are picked from."""
    return 1 << max(10, (12 * count).bit_length())


def sample(density: Density, law: Law, key: Array, count: int) -> Parameters:
    """Systematic resampling from a pool of fresh points, so large that hardly any is taken twice."""

    def draw_lots() -> tuple[Array, Array, Array]:
        pool_key, offset_key, order_key = jax.random.split(key, 3)
        return pool_key, jax.random.uniform(offset_key), jax.random.permutation(order_key, count)

    pool_key, offset, order = host.kernel(draw_lots)
    noise = replace(noise_for(density, law, Way.POINTS), count=pool_size(count), key=pool_key)
    parameters, points = weighted_points(density, law, noise)
    chosen = jnp.searchsorted(jnp.cumsum(points.weight), (order + offset) / count)
    return {name: x[chosen] for name, x in parameters.items()}


def mode(density: Density, law: Law) -> Parameters:
    """The peak of the joint density on the parameters' own scales, by Newton steps from the best of many points."""
    space = density.space
    if (exact := law.mode()) is not None:
        return assemble(exact, space.shapes)
    unconstrained = Density(density.model, density.section) if space.plain else density

    def log_joint(u: Array) -> Array:
        return unconstrained.point(u).log_joint

    def best_point() -> tuple[Array, Array]:
        """And the mean distance from it along each coordinate."""
        parameters, found = weighted_points(density, law, replace(noise_for(density, law, Way.POINTS), count=1024))
        parameters, weight = lax.stop_gradient((parameters, found.weight))
        points = host.vmap(unconstrained.space.unconstrain)(parameters)
        best = points[jnp.argmax(host.vmap(log_joint)(points))]
        return best, jnp.sum(weight[:, None] * jnp.abs(points - best), axis=0)

    (start, spread), widest = host.sweep(best_point), unconstrained.space.widest
    top = newton.climb(log_joint, start, jnp.diag(jnp.minimum(spread, widest) / 10), widest, 500, precision=None).end
    # A last Newton step of no length, whose derivative is the implicit one.
    gradient = jax.jacfwd(log_joint)(top.position)
    step = linalg.product(top.cholesky, linalg.product(top.cholesky.T, jnp.where(jnp.isfinite(gradient), gradient, 0)))
    at_top = unconstrained.point(top.position + (step - lax.stop_gradient(step))).parameters
    return {name: at_top[name] for name in space.shapes}


def closed_terms(density: Density, law: Law) -> dict[str, Array]:
    model, section = density.model, density.section
    return model.family.closed_terms(model.stated_prior(section.attributes), section, law, model.weight)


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
