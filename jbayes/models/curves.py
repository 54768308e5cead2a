"""The deterioration curves that pavement management systems take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist

from jbayes.model.beliefs import Model
from jbayes.model.family import Family, Origin
from jbayes.model.section import Row
from jbayes.model.sharing import Shared
from jbayes.models.regression import integrable


class Curve(NamedTuple):
    names: tuple[str, ...]
    linear: tuple[str, ...]
    formula: str
    mean: Callable[[Any, Mapping[str, Any], Any, int], Any]  # of the array module, parameters, age and sign


def _line(xp: Any, p: Mapping[str, Any], age: Any, sign: int) -> Any:
    return p["initial"] + sign * p["rate"] * age


def _exponential(xp: Any, p: Mapping[str, Any], age: Any, sign: int) -> Any:
    return p["initial"] * xp.exp(sign * p["growth"] * age)


def _power(xp: Any, p: Mapping[str, Any], age: Any, sign: int) -> Any:
    return p["initial"] + sign * p["change"] * xp.maximum(age / 10, 1e-30) ** p["exponent"]  # 0 has no gradient


def _sigmoid(xp: Any, p: Mapping[str, Any], age: Any, sign: int) -> Any:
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

    def __call__(self, p: Mapping[str, Any], row: Row) -> dist.Normal:
        age = row[self.age]
        if self.covariates:
            age = age * jnp.exp(sum(p[name] * row[name] for name in self.covariates))
        return dist.Normal(CURVES[self.curve].mean(jnp, p, age, self.sign), p["sigma"])

    @property
    def origin(self) -> Origin:
        worsens = "up" if self.sign > 0 else "down"
        return "curve", {"name": self.curve, "age": self.age, "covariates": self.covariates, "worsens": worsens}

    def priors(self, stated: Any) -> Mapping[str, Any]:
        return self.select(stated, *CURVES[self.curve].names, *self.covariates, "sigma")

    def linear(self, stated: Any) -> Sequence[str]:
        return integrable(stated, CURVES[self.curve].linear)

    def is_possible(self, row: Row) -> Any:
        return row[self.age] >= 0


def curve(
    name: str,
    response: str,
    age: str,
    *,
    prior: Any,
    shared: Shared = None,
    covariates: Sequence[str] | str = (),
    worsens: str = "up",
) -> Model:
    """response ~ Normal(curve(age), sigma). The sign ± is + where the measure worsens up, and − where down.

    - "linear": initial ± rate·age
    - "exponential": initial·exp(±growth·age)
    - "power": initial ± change·(age/10)^exponent
    - "sigmoid": initial ± change/(1 + exp((midpoint − age)/width))

    Covariates make a road age faster: age is multiplied by exp(Σ coefficient·covariate), and each coefficient is named
    as its covariate. Centre them, so that the other parameters describe a usual road.

    >>> curve("linear", "iri", "age", prior={"initial": Normal(1, 0.3), "rate": Gamma(2, 40), "sigma": Gamma(3, 30)})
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
