"""The engine that asks a ready model for its closed form."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jbayes.density import Density
from jbayes.solution import Engine, Hint, Solution
from jbayes.status import Status


@dataclass(frozen=True)
class Conjugate(Engine):
    """The exact posterior of a ready model under its conjugate prior. The error is that of rounding alone."""

    name: ClassVar[str] = "conjugate"

    def work(self, dimension: int) -> int:
        return 4

    def place(self, density: Density, key: Array, hint: Hint) -> None:
        if not density.model.has_closed_form(density.section.attributes):
            raise ValueError(
                "This model has no closed form: that takes a model from jbayes.models with its conjugate prior. "
                'Use method="auto".'
            )

    def is_sound(self, density: Density, placement: None) -> Array:
        return self.build(density, placement, None).report.status == Status.OK

    def build(self, density: Density, placement: None, tol: Any) -> Solution:
        model, section = density.model, density.section
        law, report, _ = model.family.closed_form(model.stated_prior(section.attributes), section)
        return Solution(
            law, report._replace(status=jnp.where(density.is_possible(), report.status, Status.INVALID_DATA))
        )


def heavy_tailed(z: Array) -> tuple[Array, Array]:
    """Stretch normal noise to cover skewed tails. Gives the points and their log density, less a constant."""
    t = 0.8 * z
    return 1.5 * jnp.sinh(t), -z * z / 2 - jnp.log(jnp.cosh(t))
