"""Simulated networks, each with its model. A section has 3 to 24 rows, and its parameters are drawn from the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr

import jbayes as jb

Truth = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    prior: dict[str, Any]
    model: jb.Model
    observe: Callable[[np.random.Generator, Truth, np.ndarray], dict[str, np.ndarray]]

    def simulate(self, sections: int, seed: int = 0, rows: np.ndarray | None = None) -> tuple[pd.DataFrame, Truth]:
        """A table, and each section's true parameters. Visits are about a year apart."""
        rng = np.random.default_rng(seed)
        rows = rng.integers(3, 25, sections) if rows is None else rows
        section = np.repeat(np.arange(sections), rows)
        visit = np.arange(len(section)) - (np.cumsum(rows) - rows)[section]
        age = rng.uniform(0.5, 4, sections)[section] + visit % 24 + rng.uniform(0, 0.4, len(section))
        truth = self.draw(rng, sections)
        columns = self.observe(rng, {name: x[section] for name, x in truth.items()}, age)
        return pd.DataFrame({"section": section, **columns}), truth

    def draw(self, rng: np.random.Generator, count: int) -> Truth:
        return {name: _SAMPLERS[type(prior)](rng, prior, count) for name, prior in self.prior.items()}


_SAMPLERS = {
    dist.Normal: lambda rng, d, n: rng.normal(d.loc, d.scale, n),
    dist.Gamma: lambda rng, d, n: rng.gamma(d.concentration, 1 / d.rate, n),
    dist.Beta: lambda rng, d, n: rng.beta(d.concentration1, d.concentration0, n),
}


class _Line(Workload):
    def draw(self, rng, count):
        sigma = np.sqrt(LINE_PRIOR.sum_squares / rng.chisquare(LINE_PRIOR.df, count))
        scales = sigma[:, None] / np.sqrt(np.diag(LINE_PRIOR.relative_precision))
        intercept, slope = rng.normal(LINE_PRIOR.mean, scales).T
        return {"intercept": intercept, "age": slope, "sigma": sigma}


def _curve(prior, distribution, response, observe, **options) -> Workload:
    model = jb.Model(likelihood=distribution, response=response, prior=prior, **options)
    return Workload(prior, model, observe)


def _censor(rng, life):
    watched = rng.uniform(4, 25, len(life))
    return {"time": np.minimum(life, watched), "failed": (life <= watched).astype(int)}


def _power(p, age):
    return p["initial"] + p["rate"] * (age / 10) ** p["exponent"]


def _sigmoid(p, age, xp=jnp):
    return 100 - 100 * p["loss"] * xp.exp(-((p["rho"] / age) ** p["beta"]))


def _logistic(p, age, xp=jnp):
    return p["top"] / (1 + xp.exp(-p["speed"] * (age - p["middle"])))


def _lognormal_life(p, row):
    z = (jnp.log(row["time"]) - p["base"] - p["effect"] * row["load"]) / p["sigma"]
    log_density = -(z**2 + np.log(2 * np.pi)) / 2 - jnp.log(p["sigma"] * row["time"])
    return jnp.where(row["failed"] == 1, log_density, log_ndtr(-z))


def _observe_lognormal(rng, p, age):
    load = rng.normal(0, 1, len(age))
    return {"load": load, **_censor(rng, rng.lognormal(p["base"] + p["effect"] * load, p["sigma"]))}


LINE_PRIOR = jb.priors.NormalInverseGamma([1, 0.04], [0.1, 10], sum_squares=0.04, df=4)
_WEIBULL_PRIOR = {"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)}
_LOGNORMAL_PRIOR = {"base": dist.Normal(2.5, 0.5), "effect": dist.Normal(-0.3, 0.3), "sigma": dist.Gamma(5, 10)}

WORKLOADS = {
    "linear": _Line(
        {},
        jb.models.linear("iri", ["age"], prior=LINE_PRIOR),
        lambda rng, p, age: {"age": age, "iri": rng.normal(p["intercept"] + p["age"] * age, p["sigma"])},
    ),
    "weibull": Workload(
        _WEIBULL_PRIOR,
        jb.models.weibull("time", failed="failed", prior=_WEIBULL_PRIOR),
        lambda rng, p, age: _censor(rng, p["scale"] * rng.weibull(p["shape"])),
    ),
    "power": _curve(
        {
            "initial": dist.Normal(1, 0.3),
            "rate": dist.Normal(0.5, 0.3),
            "exponent": dist.Gamma(6, 4),
            "sigma": dist.Gamma(3, 30),
        },
        lambda p, row: dist.Normal(_power(p, row["age"]), p["sigma"]),
        "iri",
        lambda rng, p, age: {"age": age, "iri": rng.normal(_power(p, age), p["sigma"])},
        linear=["initial", "rate"],
    ),
    "sigmoid": _curve(
        {"loss": dist.Beta(6, 2), "rho": dist.Gamma(4, 0.25), "beta": dist.Gamma(6, 4), "sigma": dist.Gamma(3, 1)},
        lambda p, row: dist.StudentT(4, _sigmoid(p, row["age"]), p["sigma"]),
        "pci",
        lambda rng, p, age: {"age": age, "pci": _sigmoid(p, age, np) + p["sigma"] * rng.standard_t(4, len(age))},
    ),
    "logistic": _curve(
        {
            "sigma": dist.Gamma(4, 2),
            "top": dist.Normal(40, 10),
            "middle": dist.Normal(12, 4),
            "speed": dist.Gamma(5, 12),
        },
        lambda p, row: dist.Normal(_logistic(p, row["age"]), p["sigma"]),
        "cracking",
        lambda rng, p, age: {"age": age, "cracking": rng.normal(_logistic(p, age, np), p["sigma"])},
        linear=["top"],
    ),
    "lognormal": Workload(
        _LOGNORMAL_PRIOR,
        jb.Model(log_likelihood=_lognormal_life, prior=_LOGNORMAL_PRIOR),
        _observe_lognormal,
    ),
}
