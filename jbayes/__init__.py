"""Thousands to millions of small Bayesian posteriors at once, each with an error estimate and a status."""

from jbayes import models, priors
from jbayes.batch import Fit, fit
from jbayes.comparison import Comparison, compare
from jbayes.conjugate import Conjugate
from jbayes.inference import infer
from jbayes.model import Model
from jbayes.posterior import Posterior
from jbayes.priors import given
from jbayes.quadrature import Quadrature
from jbayes.sampling import NUTS
from jbayes.status import FitWarning, Status

__all__ = [
    "NUTS",
    "Comparison",
    "Conjugate",
    "Fit",
    "FitWarning",
    "Model",
    "Posterior",
    "Quadrature",
    "Status",
    "compare",
    "fit",
    "given",
    "infer",
    "models",
    "priors",
]
