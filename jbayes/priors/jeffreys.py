"""Jeffreys' prior, as it is stated. `model/fisher.py` derives it from the likelihood."""

from numpyro.distributions import constraints

from jbayes.priors.improper import Flat


class Jeffreys(Flat):
    """Jeffreys' prior for one scalar parameter θ, which is proportional to √I(θ).

    The Fisher information I is derived from the model's likelihood. Its factors in the other parameters are left out,
    so a normal's mean and sd get 1 and 1/σ.

    Args:
        constraint: The parameter's range, as a NumPyro constraint.

    Example:
        For a probability it is Beta(½, ½). Here four of seven pumps have failed.

        >>> failures = jb.models.bernoulli("failed", {"p": jb.priors.Jeffreys(dist.constraints.unit_interval)})
        >>> jb.fit(failures, pumps).closed_form()[["a", "b"]]
             a    b
        0  4.5  3.5
    """

    def __init__(self, constraint: constraints.Constraint = constraints.real) -> None:
        super().__init__(constraint)

    @property
    def proper(self) -> bool:
        return False
