"""What a `Fit` asks of each section's law. All have the signature of `programs.Query`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes import functionals
from jbayes.density import Density
from jbayes.density.space import elements
from jbayes.posterior import exact


def quantiles(density: Density, law: Any, own: None, levels: Array) -> Array:
    return law.quantiles(density, levels)


def mode(density: Density, law: Any, own: None, shared: None) -> Array:
    return jnp.stack(elements(functionals.mode(density, law), density.space.shapes))


def closed_form(density: Density, law: Any, own: None, shared: None) -> Any:
    return [{name: value} for name, value in exact(law).terms().items()]  # a dict would come back sorted


@dataclass(frozen=True)
class Derive:
    function: Callable[..., Any]

    def __call__(self, density: Density, law: Any, own: None, levels: Array) -> Any:
        """For each named quantity, the mean, sd and quantiles along a last axis."""
        parameters, weight = functionals.weighted_points(density, law)

        def quantities(p: Any) -> list[dict[str, Array]]:
            found = self.function(p)
            named = found if isinstance(found, dict) else {"": found}
            return [{name: jnp.asarray(value, float)} for name, value in named.items()]

        def summarise(values: Array) -> Array:
            summary = jax.vmap(functionals.summarise, (1, None, None))(values.reshape(len(weight), -1), weight, levels)
            return jnp.column_stack(summary).reshape(*values.shape[1:], -1)

        return jax.tree.map(summarise, jax.vmap(quantities)(parameters))


def predict(density: Density, law: Any, own: tuple[dict[str, Array], Array], levels: Array) -> Array:
    """For each new row, the mean, sd and quantiles. `own` is the rows and their mask, with padding last."""
    rows, mask = own
    predictor = functionals.predictor(density, law, levels)

    def fill(index: Array, found: Array) -> Array:
        return found.at[index].set(jnp.hstack(predictor({name: column[index] for name, column in rows.items()})))

    return lax.fori_loop(0, mask.sum(), fill, jnp.zeros((len(mask), 2 + len(levels))))
