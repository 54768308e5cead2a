"""Priors from what experts say."""

from jbayes.elicit.observables import crossing, from_observables
from jbayes.elicit.parameters import cshrp, from_quantiles
from jbayes.elicit.predictions import from_predictions
from jbayes.elicit.result import Elicited, pool

__all__ = ["Elicited", "crossing", "cshrp", "from_observables", "from_predictions", "from_quantiles", "pool"]
