"""The engine that asks a ready model for its closed form."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.engines.conjugate.law import Exact
from jbayes.engines.contract import LEVELS, Engine, Hint, Report, Solution
from jbayes.model import checks
from jbayes.model.density import Density
from jbayes.model.status import Status


@dataclass(frozen=True)
class Conjugate(Engine):
    """The exact posterior of a ready model under its conjugate prior.

    The error is that of rounding alone. `method="auto"` chooses this engine wherever there is a closed form. Passing it
    as the `method` makes a model that has none raise `ValueError`.

    Example:
        A Gamma(2, 1) prior on a Poisson rate, with 10 events in 3 rows, gives a Gamma(12, 4) posterior.

        >>> faults = jb.models.poisson("count", prior={"rate": dist.Gamma(2, 1)})
        >>> exact = jb.fit(faults, pd.DataFrame({"count": [3, 5, 2]}), method=jb.Conjugate())
        >>> exact.summary()["mean"].round(2).tolist()
        [3.0]
    """

    name: ClassVar[str] = "conjugate"

    def work(self, dimension: int) -> int:
        return 4

    def compiled_from(self, dimension: int) -> int:
        return 2**16

    def place(self, density: Density, key: Array | None, hint: Hint) -> None:
        if not density.model.has_closed_form(density.section.attributes):
            raise ValueError(
                "This model has no closed form: that takes a model from jbayes.models with its conjugate prior. "
                'Use method="auto".'
            )

    def is_sound(self, density: Density, placement: None) -> Array:
        *_, status = _update(density)
        return status == Status.OK

    def build(self, density: Density, placement: None, tol: Array | float) -> Solution:
        law, log_evidence, error, status = _update(density)
        quantiles = law.quantiles(None, jnp.array(LEVELS))[0]
        return Solution(law, Report(*law.moments(), quantiles, log_evidence, error, status, jnp.asarray(0)))


def _update(density: Density) -> tuple[Exact, Array, Array, Array]:
    """Each component of the prior is updated alone, and its weight is multiplied by its evidence."""
    model, section = density.model, density.section
    weights, priors = model.family.conjugate(model.stated_prior(section.attributes))
    if weights is None:
        posterior, log_evidence, error, status = model.family.update(model, priors, section)
        law = Exact(jnp.ones(1), jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], posterior))
    else:
        posteriors, log_joint, errors, statuses = jax.vmap(lambda prior: model.family.update(model, prior, section))(
            priors
        )
        log_joint += jnp.log(weights)
        law, log_evidence = Exact(jax.nn.softmax(log_joint), posteriors), jax.nn.logsumexp(log_joint)
        error, status = errors.max() + 4 * jnp.finfo(log_joint.dtype).eps * jnp.abs(log_evidence), statuses.max()
    return law, log_evidence, error, jnp.where(checks.is_possible(density), status, Status.INVALID_DATA)
