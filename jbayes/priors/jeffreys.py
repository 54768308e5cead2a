"""Jeffreys' prior, as it is stated. `density/fisher.py` derives it from the likelihood."""

from typing import Any

from numpyro.distributions import constraints

from jbayes.priors.improper import Flat


class Jeffreys(Flat):
    """∝ √I(θ), for the Fisher information I of one scalar parameter, less its factors in the other parameters.

    >>> Jeffreys(dist.constraints.positive)
    """

    def __init__(self, constraint: Any = constraints.real) -> None:
        super().__init__(constraint)

    @property
    def proper(self) -> bool:
        return False
