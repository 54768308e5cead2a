"""Priors beyond NumPyro's distributions."""

from jbayes.priors.dependent import given
from jbayes.priors.improper import Flat
from jbayes.priors.normal_inverse_gamma import NormalInverseGamma

__all__ = ["Flat", "NormalInverseGamma", "given"]
