"""Priors beyond NumPyro's distributions."""

from jbayes.priors.dependent import given
from jbayes.priors.improper import Flat
from jbayes.priors.jeffreys import Jeffreys
from jbayes.priors.matching import percy
from jbayes.priors.mixtures import mixture
from jbayes.priors.natural import NaturalConjugate
from jbayes.priors.normal_inverse_gamma import InverseChi, NormalInverseGamma
from jbayes.priors.sketched import histogram, relative_likelihood

__all__ = [
    "Flat",
    "InverseChi",
    "Jeffreys",
    "NaturalConjugate",
    "NormalInverseGamma",
    "given",
    "histogram",
    "mixture",
    "percy",
    "relative_likelihood",
]
