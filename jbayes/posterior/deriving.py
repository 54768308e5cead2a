"""The summaries of a function of the parameters."""

from collections.abc import Callable
from functools import partial

from jax import Array
from jaxtyping import Float

from jbayes._jax import host
from jbayes.engines.contract import Law
from jbayes.model.density import Density
from jbayes.model.space import Parameters, as_vector
from jbayes.posterior import functionals
from jbayes.posterior.lattice import Lattice
from jbayes.posterior.summaries import FarPoints, Summaries, Way

Vector = Callable[[Parameters], Array]
Transform = Callable[[Array], Array]


def derive(
    density: Density,
    law: Law,
    function: Vector,
    levels: Float[Array, " levels"],
    way: Way,
    transform: Transform | None = None,
    moments: bool = True,
) -> Summaries:
    """A row for each element of transform(function(p)). With no nodes, the first way is by points.

    Args:
        transform: an increasing function. Nodes do best where `function` is nearly straight in the parameters.
        moments: whether they are wanted. If not, they have no error.
    """

    def quantity(p: Parameters) -> Array:
        return function(p) if transform is None else transform(function(p))

    if way is Way.NODES and (lattice := Lattice.of(density, law)) is not None:
        found = lattice.summarise(lattice.evaluate(function), levels, 0.0, transform)
    else:
        parameters, points = functionals.weighted_points(density, law, functionals.noise_for(density, law, way))
        found = host.vmap(lambda values: points.summarise(values, levels))(host.vmap(quantity, out_axes=1)(parameters))
    if not moments:
        return found._replace(errors=found.errors.at[:, :2].set(0))
    if (far := functionals.far_points(density, law, is_wide=way.value > 0)) is not None:
        far_parameters, shares = far
        return FarPoints(shares, host.vmap(quantity, out_axes=1)(far_parameters)).checked(found)
    return found


def parameter_quantiles(density: Density, law: Law, levels: Float[Array, " levels"], way: Way) -> Summaries:
    """The quantiles alone, with a row for each element. By `Way.NODES` they are the law's own."""
    if way is Way.NODES:
        return Summaries(*law.quantiles(density, levels))

    vector = partial(as_vector, names=density.space.shapes)
    return Summaries(*(x[:, 2:] for x in derive(density, law, vector, levels, way, moments=False)))
