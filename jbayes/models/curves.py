"""The deterioration curves that pavement management systems take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Family, Origin, StatedPrior
from jbayes.model.section import Row
from jbayes.model.sharing import Numbers, Priors, Shared
from jbayes.models.regression import integrable


class Curve(NamedTuple):
    """A named curve. `mean` takes NumPy or `jax.numpy`, the parameters, the age, and the sign that ± stands for."""

    names: tuple[str, ...]  # of its parameters
    linear: tuple[str, ...]  # those that it is linear in
    formula: str
    mean: Callable[[ModuleType, Mapping[str, Any], Any, int], Any]  # it gives arrays of the kind that it is given


def _line(xp: ModuleType, p: Mapping[str, Numbers], age: Numbers, sign: int) -> Numbers:
    return p["initial"] + sign * p["rate"] * age


def _exponential(xp: ModuleType, p: Mapping[str, Numbers], age: Numbers, sign: int) -> Numbers:
    return p["initial"] * xp.exp(sign * p["growth"] * age)


def _power(xp: ModuleType, p: Mapping[str, Numbers], age: Numbers, sign: int) -> Numbers:
    return p["initial"] + sign * p["change"] * xp.maximum(age / 10, 1e-30) ** p["exponent"]  # 0 has no gradient


def _sigmoid(xp: ModuleType, p: Mapping[str, Numbers], age: Numbers, sign: int) -> Numbers:
    return p["initial"] + sign * p["change"] * (1 + xp.tanh((age - p["midpoint"]) / p["width"] / 2)) / 2


CURVES = {
    "linear": Curve(("initial", "rate"), ("initial", "rate"), "initial ± rate * age", _line),
    "exponential": Curve(("initial", "growth"), ("initial",), "initial * exp(±growth * age)", _exponential),
    "power": Curve(
        ("initial", "change", "exponent"), ("initial", "change"), "initial ± change * (age / 10) ^ exponent", _power
    ),
    "sigmoid": Curve(
        ("initial", "change", "midpoint", "width"),
        ("initial", "change"),
        "initial ± change / (1 + exp((midpoint - age) / width))",
        _sigmoid,
    ),
}


@dataclass(frozen=True)
class _Deterioration(Family):
    curve: str
    age: str
    covariates: tuple[str, ...]
    sign: int

    def __call__(self, p: Mapping[str, Array], row: Row) -> dist.Normal:
        age = row[self.age]
        if self.covariates:
            age = age * jnp.exp(sum(p[name] * row[name] for name in self.covariates))
        return dist.Normal(CURVES[self.curve].mean(jnp, p, age, self.sign), p["sigma"])

    @property
    def origin(self) -> Origin:
        worsens = "up" if self.sign > 0 else "down"
        return "curve", {"name": self.curve, "age": self.age, "covariates": self.covariates, "worsens": worsens}

    def priors(self, stated: StatedPrior) -> Priors:
        return self.select(stated, *CURVES[self.curve].names, *self.covariates, "sigma")

    def linear(self, stated: StatedPrior) -> Sequence[str]:
        return integrable(stated, CURVES[self.curve].linear)

    def is_possible(self, row: Row) -> Array | bool:
        return row[self.age] >= 0


def curve(
    name: str,
    response: str,
    age: str,
    *,
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    covariates: Sequence[str] | str = (),
    worsens: str = "up",
) -> Model:
    """Model readings as Normal(curve(age), sigma), for one of the curves that pavement management systems take.

    - "linear" is initial ± rate·age.
    - "exponential" is initial·exp(±growth·age).
    - "power" is initial ± change·(age/10)^exponent.
    - "sigmoid" is initial ± change/(1 + exp((midpoint − age)/width)).

    Args:
        name: The name of the curve.
        response: The column of readings.
        age: The column of ages, which must not be negative.
        prior: A dict with a prior for each of the curve's parameters, each covariate's coefficient and `sigma`.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        covariates: Columns that make a road age faster. Age is multiplied by exp(Σ coefficient·covariate), and each
            coefficient is named as its covariate. Centre them, so that the other parameters describe a usual road.
        worsens: "up" if the measure rises as the road worsens, which makes ± a plus, or "down" if it falls.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        >>> prior = {"initial": dist.Normal(1, 0.3), "rate": dist.Normal(0.05, 0.03), "sigma": dist.Gamma(6, 60)}
        >>> line = jb.models.curve("linear", "iri", "age", prior=prior)
        >>> summary = jb.fit(line, surveys, by="section").summary()
        >>> summary.query("parameter == 'initial'")["mean"].round(1).tolist()
        [0.9, 0.8]
    """
    if name not in CURVES:
        raise ValueError(f"The curve must be one of {list(CURVES)}, not {name!r}.")
    if worsens not in ("up", "down"):
        raise ValueError(f"worsens must be 'up' or 'down', not {worsens!r}.")
    covariates = (covariates,) if isinstance(covariates, str) else tuple(covariates)
    names = (*CURVES[name].names, *covariates, "sigma")
    if len(set(names)) < len(names):
        raise ValueError(f"Each parameter needs a different name, not {list(names)}. Rename the covariate.")
    family = _Deterioration(name, age, covariates, 1 if worsens == "up" else -1)
    return Model(likelihood=family, response=response, prior=prior, shared=shared, family=family)
