"""Ready models."""

from jbayes.models.counts import bernoulli, binomial, geometric, negative_binomial, poisson
from jbayes.models.curves import curve
from jbayes.models.lifetimes import exponential, gamma, lognormal, weibull
from jbayes.models.natural_form import exponential_family
from jbayes.models.readings import normal
from jbayes.models.regression import linear

__all__ = [
    "bernoulli",
    "binomial",
    "curve",
    "exponential",
    "exponential_family",
    "gamma",
    "geometric",
    "linear",
    "lognormal",
    "negative_binomial",
    "normal",
    "poisson",
    "weibull",
]
