"""The status of a section's answer, and the warning for those that are not ok."""

from enum import IntEnum

# The largest estimated error that is ok, in posterior sds. It is the standard error of a mean from 400 independent
# draws, which is the least that a sampler's users are advised to accept.
DEFAULT_TOL = 0.05


class Status(IntEnum):
    """Whether a section's answer can be trusted. `Posterior.status` holds the integer, and tables hold the `label`.

    Attributes:
        OK: The estimated error is within `tol`.
        INACCURATE: The estimated error is over `tol`. The numbers are the best that were found.
        IMPROPER: The posterior has no finite mass, so its numbers are NaN.
        INVALID_DATA: A value that the model reads is missing or impossible, so the numbers are NaN.
        INVALID_MODEL: The claim of `linear=` is false, or a Jeffreys prior cannot be derived. This status is seen only
            under a JAX transformation. Elsewhere it is raised as a `ValueError`.

    Example:
        >>> jb.Status(1).label
        'inaccurate'
        >>> jb.Status.OK.advice
        'the estimated error is within tol'
    """

    OK = 0
    INACCURATE = 1
    IMPROPER = 2
    INVALID_DATA = 3
    INVALID_MODEL = 4

    @property
    def label(self) -> str:
        """The name in lower case, as tables give it."""
        return self.name.lower()

    @property
    def advice(self) -> str:
        """What the status means and, where there is a remedy, what to try."""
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
    """The warning that some sections of a fit, or its shared parameters, are not "ok".

    A fit warns once. Its message counts the sections of each status, names the first of each, and gives advice.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=jb.FitWarning):
        ...     jb.fit(jb.models.poisson("cracks", prior={"rate": dist.Gamma(2, 1)}), {"cracks": [3, -1]})
        Traceback (most recent call last):
        jbayes.model.status.FitWarning: 1 of 1 sections are not ok; ...
    """
