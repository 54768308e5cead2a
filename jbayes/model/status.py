"""What can be said of an answer."""

from enum import IntEnum

DEFAULT_TOL = 0.05


class Status(IntEnum):
    """The integer in `Posterior.status`. Tables hold the name, in lower case."""

    OK = 0
    INACCURATE = 1
    IMPROPER = 2
    INVALID_DATA = 3
    INVALID_MODEL = 4  # only under a JAX transformation; elsewhere it is raised

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Status.OK: "the estimated error is within tol",
    Status.INACCURATE: "the estimated error is over tol; see the error column, and try firmer priors or linear=",
    Status.IMPROPER: "the posterior has no finite mass; look for tied readings or a flat prior with too few rows",
    Status.INVALID_DATA: "a value that the model reads is missing or impossible",
    Status.INVALID_MODEL: "parameters in linear= must enter a normal mean linearly and have normal or flat priors, so "
    "that the log posterior is quadratic in them; and a Jeffreys prior needs a Fisher information that is a function "
    "of its own parameter times one of the others, and a likelihood whose range does not move with it",
}


class FitWarning(UserWarning):
    """Some sections of a fit are not "ok"."""
