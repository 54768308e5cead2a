"""What a `Fit` asks of each section's law. All have the signature of `programs.Query`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jbayes._jax import settings
from jbayes._jax.traces import Traced
from jbayes.model import tracing
from jbayes.model.density import Density
from jbayes.model.section import Row
from jbayes.model.space import Parameters, Shapes, elements
from jbayes.posterior import functionals, lattice, prediction


def quantiles(density: Density, law: Any, own: None, levels: Array) -> Array:
    return law.quantiles(density, levels)


def mode(density: Density, law: Any, own: None, shared: None) -> Array:
    return jnp.stack(elements(functionals.mode(density, law), density.space.shapes))


def closed_form(density: Density, law: Any, own: None, shared: None) -> Any:
    terms = functionals.closed_terms(density, law)
    return [{name: value} for name, value in terms.items()]  # a dict would come back sorted


@dataclass(frozen=True)
class MarginalPdf:
    name: str

    def __call__(self, density: Density, law: Any, own: None, x: Array) -> Array:
        x = x.reshape(-1, *[1] * len(density.space.shapes[self.name]))
        return functionals.marginal_pdf(density, law, self.name, x).reshape(len(x), -1)


@dataclass(frozen=True)
class Sample:
    count: int

    def __call__(self, density: Density, law: Any, own: Array, seed: Array) -> Parameters:
        return functionals.sample(density, law, jax.random.fold_in(jax.random.key(seed), own), self.count)


@dataclass(frozen=True)
class Derive:
    """For each named quantity of transform(function(p, *arguments)): mean, sd, quantiles and error, on a last axis.

    Only a lattice has an error; points give zero.
    """

    function: Callable[..., Any]
    transform: Callable[[Array], Array] | None = None
    least_sd: float = 0.0  # the unit of the moments' error is no smaller; infinity says that they are not wanted
    by_points: bool = False

    @classmethod
    def of(cls, function: Callable[[Parameters], Any], shapes: Shapes) -> "Derive":
        """For a function of the user's, which is traced now."""

        def as_arrays(found: Any) -> Any:
            named = found if isinstance(found, dict) else {"": found}
            return {name: jnp.asarray(value, float) for name, value in named.items()}

        with settings.for_tables():
            return cls(Traced.of(function, tracing.Parameters.of(shapes), finish=as_arrays))

    def __call__(self, density: Density, law: Any, own: None, shared: tuple[Array, tuple[Any, ...]]) -> Any:
        levels, arguments = shared

        def quantities(p: Parameters) -> list[dict[str, Array]]:
            found = self.function(p, *arguments)
            named = found if isinstance(found, dict) else {"": found}
            return [{name: jnp.asarray(value, float)} for name, value in named.items()]

        def vector(p: Parameters) -> Array:
            return ravel_pytree(quantities(p))[0]

        nodes = lattice.Lattice.of(density, law) if lattice.Lattice.suits(law) and not self.by_points else None
        if nodes is not None:
            found = nodes.summarise(nodes.evaluate(vector), levels, 0.0, self.transform, self.least_sd)
        else:
            parameters, weight = functionals.weighted_points(density, law)
            values = jax.vmap(vector, out_axes=1)(parameters)
            values = values if self.transform is None else self.transform(values)
            found = lax.map(lambda x: jnp.hstack([*functionals.summarise(x, weight, levels), 0.0]), values)
        return jax.vmap(ravel_pytree(quantities(density.space.typical))[1], 1, -1)(found)


@dataclass(frozen=True)
class Predict:
    """For each new row: the mean, sd, quantiles and error. `own` is the rows and their mask, with padding last."""

    moments: bool = True  # whether they are wanted
    by_points: bool = False

    def __call__(self, density: Density, law: Any, own: tuple[dict[str, Array], Array], levels: Array) -> Array:
        rows, mask = own

        def row(index: Any) -> Row:
            return {name: column[index] for name, column in rows.items()}

        predict = None if self.by_points else prediction.by_nodes(density, law, row(0), levels, self.moments)
        predict = predict or prediction.by_points(density, law, levels)
        blank = jnp.zeros((len(mask), 3 + len(levels)))
        return lax.fori_loop(0, mask.sum(), lambda index, found: found.at[index].set(predict(row(index))), blank)
