"""What the deterioration processes have in common: a section's pace, the effects on it, and its clock."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

import jbayes as jb
from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.model.wear import Numbers, Range

Named = Mapping[str, Array]
Values = Mapping[str, np.ndarray]

# Prior sds of log ratios. They draw a small family, or a rare treatment, towards the others.
EFFECT_SDS = {"family": 0.35, "treatment": 0.25, "covariates": 0.3}
LEVELS = 8  # of the readings, which hold equal shares of them
_PACED = ("rate", "excess", "hazard")
_YOUNGEST, _REFERENCE_AGE = 2.0, 10.0  # years


class EffectCounts(NamedTuple):
    """How many effects of each kind a model has room for."""

    family: int
    treatment: int
    covariates: int


class Process(ABC):
    """One way in which roads worsen. A history is a section of its model, and has one parameter: its own log `pace`.

    Readings are counted from the measure's best value, in units of its usual change.
    """

    name: str
    # The mean and sd of each shared parameter, on an unbounded scale.
    priors: Mapping[str, tuple[float, float | np.ndarray]]
    shares_survey_shifts = False  # whether a survey's bias is taken out of the readings, and put back as error

    @abstractmethod
    def suits(self, visits: Visits, measure: Measure) -> bool:
        """Whether it could have given such readings."""

    def extent(self, measure: Measure) -> "Range[np.ndarray]":
        return Range.of(measure, max(0.3 * (measure.middle - measure.best) / measure.step, 1))

    @abstractmethod
    def follow(self, p: Named, rows: Named, mask: Array) -> tuple[Array, dict[str, Array]]:
        """Each reading's log density given the earlier ones, and the numbers that a forecast from it needs."""

    @abstractmethod
    def quantiles(
        self, shared: Values, known: Values, measure: Measure, years: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """The quantiles of a reading so many years on, at these normal scores along a first axis.

        `known` has the posterior means of what `follow` gave, and the `doubt`: an sd of the log pace, besides its own.
        """

    def faster(self, known: Values, factor: np.ndarray) -> Values:
        """For roads whose pace is so many times as high. A name such as "wear*rate" is that of a product."""
        powers = {name: sum(part in _PACED for part in name.split("*")) for name in known}
        return {name: values * factor ** powers[name] if powers[name] else values for name, values in known.items()}

    def follow_with_pace(self, p: Named, rows: Named, mask: Array) -> tuple[Array, dict[str, Array]]:
        terms, known = self.follow(p, rows, mask)
        return terms, known | {"own": p["pace"] + 0 * terms, "own*own": p["pace"] ** 2 + 0 * terms}

    def log_likelihood(self, p: Named, rows: Named, mask: Array) -> Array:
        return jnp.sum(self.follow(p, rows, mask)[0], where=mask)

    @cache  # noqa: B019  (there are three processes, and they last as long as the program)
    def model(self, slots: EffectCounts) -> jb.Model:
        shared = {name: dist.Normal(*numbers) for name, numbers in self.priors.items()}
        for kind, size in slots._asdict().items():
            shared[f"{kind}_pace"] = dist.Normal(0.0, EFFECT_SDS[kind]).expand([size])
            if kind != "treatment":
                shared[f"{kind}_noise"] = dist.Normal(0.0, EFFECT_SDS[kind]).expand([size])
        prior = {"pace": jb.given("pace_spread", lambda log_sd: dist.Normal(0.0, jnp.exp(log_sd)))}
        return jb.Model(log_joint_likelihood=self.log_likelihood, shared=shared, prior=prior)


def usual_pace(p: Named, rows: Named) -> Array:
    """The log pace of the usual road that is like each row's."""
    effects = p["family_pace"][rows["family"].astype(int)] + p["treatment_pace"][rows["treatment"].astype(int)]
    return p["rate"] + effects + _of_covariates(p["covariates_pace"], rows)


def noise_effect(p: Named, rows: Named) -> Array:
    return p["family_noise"][rows["family"].astype(int)] + _of_covariates(p["covariates_noise"], rows)


def _of_covariates(effects: Array, rows: Named) -> Array:
    return effects @ jnp.stack([rows[f"covariate{k}"] for k in range(len(effects))])


@dataclass(frozen=True)
class Clock(Generic[Numbers]):
    """A rate in proportion to age^speeding, up to the oldest age that the readings show, and steady from there."""

    age: Numbers
    oldest: Numbers
    speeding: Numbers

    def worth(self, xp: ModuleType, years: Numbers) -> Numbers:
        """The integral of the rate over so many more years, in years at the reference age."""
        young, power = xp.clip(self.oldest - self.age, 0, years), 1 + self.speeding
        start, end = _scaled(self.age), _scaled(self.age + young)
        steady = (years - young) * _scaled(self.oldest) ** self.speeding
        return _REFERENCE_AGE * (end**power - start**power) / power + steady


def years_of(clock: Clock[np.ndarray], worth: np.ndarray) -> np.ndarray:
    """The inverse of `Clock.worth`."""
    young = np.minimum(worth, clock.worth(np, np.maximum(clock.oldest - clock.age, 0)))
    start, power = _scaled(clock.age), 1 + clock.speeding
    end = (start**power + power * young / _REFERENCE_AGE) ** (1 / power)
    return _REFERENCE_AGE * (end - start) + (worth - young) / _scaled(clock.oldest) ** clock.speeding


def _scaled(age: Numbers) -> Numbers:
    return (age + _YOUNGEST) / _REFERENCE_AGE


def as_gamma(known: Values, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and squared coefficient of variation of a gamma law whose log has the moments of this hazard's."""
    log_variance = np.log(known[f"{name}*{name}"] / known[name] ** 2)
    dispersion = np.maximum(np.sqrt(1 + 2 * (log_variance + known["doubt"] ** 2)) - 1, 1e-6)
    return known[name] * np.exp((dispersion + dispersion**2 / 6 - log_variance) / 2), dispersion


def speeding(xp: ModuleType, unbounded: Numbers) -> Numbers:
    """From −0.5 to 1.5, and zero at zero."""
    return 0.5 + xp.tanh(unbounded - np.arctanh(0.5))
