"""Ready models."""

from jbayes.models.lifetimes import weibull
from jbayes.models.regression import linear
from jbayes.models.trials import bernoulli

__all__ = ["bernoulli", "linear", "weibull"]
