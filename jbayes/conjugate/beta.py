"""A probability under a beta prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import betaln

from jbayes.conjugate.engine import heavy_tailed
from jbayes.density import Density
from jbayes.numerics import special
from jbayes.numerics.sobol import Noise
from jbayes.section import Row
from jbayes.solution import LEVELS, Report, Solution


class Beta(NamedTuple):
    a: Array
    b: Array

    @property
    def point_count(self) -> int:
        return 4096

    def quantiles(self, density: Density | None, levels: Array) -> Array:
        return jax.nn.sigmoid(special.logit_beta_quantile(self.a, self.b, levels))[None]

    def _log_pdf(self, logit: Array) -> Array:
        return -self.a * jax.nn.softplus(-logit) - self.b * jax.nn.softplus(logit) - betaln(self.a, self.b)

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        return jnp.exp(self._log_pdf(x))

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        z, log_proposal = heavy_tailed(noise.normal()[0])
        logit = jnp.log(self.a / self.b) + z * jnp.sqrt(sum(1 / x + 0.5 / x**2 for x in self))
        return {"p": jax.nn.sigmoid(logit)}, self._log_pdf(logit) - log_proposal

    def mode(self) -> Array:
        interior = (self.a > 1) & (self.b > 1)
        at_end = jnp.where(self.a == self.b, jnp.where(self.a == 1, 0.5, 0), self.a > self.b)
        return jnp.where(interior, (self.a - 1) / jnp.where(interior, self.a + self.b - 2, 1), at_end)[None]

    def predict(self, row: Row, levels: Array) -> tuple[Array, Array, Array]:
        chance = self.a / (self.a + self.b)
        return chance, jnp.sqrt(chance * (1 - chance)), (levels > 1 - chance).astype(float)

    def as_prior(self) -> dict[str, dist.Beta]:
        return {"p": dist.Beta(self.a, self.b)}

    def terms(self) -> dict[str, Array]:
        return self._asdict()


def solve(prior: dist.Beta, successes: Array, trials: Array) -> Solution:
    law = Beta(prior.concentration1 + successes, prior.concentration0 + trials - successes)
    total = law.a + law.b
    mean, sd = law.a / total, jnp.sqrt(law.a * law.b / (total + 1)) / total
    log_evidence = betaln(*law) - betaln(prior.concentration1, prior.concentration0)
    error, zero = jnp.finfo(mean.dtype).eps * mean / sd, jnp.asarray(0)
    return Solution(
        law, Report(mean[None], sd[None], law.quantiles(None, jnp.array(LEVELS)), log_evidence, error, zero, zero)
    )
