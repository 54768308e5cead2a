"""Lifetimes, of which some may not have ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jbayes.model import Family, Model
from jbayes.section import Row


@dataclass(frozen=True)
class _Weibull(Family):
    time: str
    failed: str | None

    def _failed(self, row: Row) -> Any:
        return 1.0 if self.failed is None else row[self.failed]

    def __call__(self, p: Mapping[str, Any], row: Row) -> Array:
        """The log hazard of a failure plus the log survival, which is exact however far into the tail."""
        shape, log_time = p["shape"], jnp.log(row[self.time])
        log_exposure = shape * (log_time - jnp.log(p["scale"]))
        return jnp.where(self._failed(row) == 1, jnp.log(shape) + log_exposure - log_time, 0) - jnp.exp(log_exposure)

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.select(stated, "shape", "scale")

    def is_possible(self, row: Row) -> Any:
        time, failed = row[self.time], self._failed(row)
        return (time < jnp.inf) & (((failed == 1) & (time > 0)) | ((failed == 0) & (time >= 0)))

    def predictive(self, p: Mapping[str, Any], row: Row) -> dist.Distribution:
        return dist.Weibull(p["scale"], p["shape"])

    def predictive_moments(self, priors: Mapping[str, Any]) -> Any:
        """The mean is scale·Γ(1 + 1/shape), which outgrows every usual prior as the shape falls to zero."""
        return jnp.where(getattr(getattr(priors["shape"], "support", None), "lower_bound", 0) > 0, 2, 0)


def weibull(time: str, failed: str | None = None, *, prior: Any) -> Model:
    """time ~ Weibull(shape, scale), with survival exp(−(time/scale)^shape). Where `failed` is 0 the unit still ran.

    >>> weibull("time", failed="failed", prior={"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)})
    """
    family = _Weibull(time, failed)
    return Model(log_likelihood=family, response=time, prior=prior, family=family)
