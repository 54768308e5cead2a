"""Combine the search for modes with the check of the tails, and give the section a status."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jbayes._jax import loops
from jbayes.engines.contract import QUANTILE_LEVER, SDS_IN_90_PERCENT
from jbayes.engines.search import modes, outposts, tails
from jbayes.model import checks
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.model.status import Status
from jbayes.numerics import linalg
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import take

_ANY_NUMBER_OF_PEAKS = 1000
_FEW_STEPS, _MOST_STEPS = 25, 150  # of a climb
# A tail is heavy where the sd is over this many times that of a normal with the same quantiles. A Student t with three
# degrees of freedom has 1.2, so at this ratio most of the variance lies where points seldom fall.
_HEAVY_TAIL = 1.6
# A log or logit coordinate is remote once it is this share of log(1/eps) from its prior's centre: 16 in float64. At a
# half, a variance is lost in rounding beside one of the prior's size.
_REMOTE_SHARE = 0.45
# A mode has overflowed once its distance from the prior, in e-folds, is this share of the log of the largest float.
# Likelihoods take squares and cubes, which would stop a climb at a half or a third.
_OVERFLOW_SHARE = 0.3
# The data are fitted to the last bit where moving them by so many eps changes the log density by so many nats, which is
# as much as a move of one sd. Measured noise is never so small, so only rounding can have ended that climb.
_PERTURBATION, _SENSITIVE_CHANGE = 8, 0.5


class Findings(NamedTuple):
    """What a search has learned of one section's posterior."""

    modes: Laplace  # heaviest first
    outposts: Laplace
    status: Int[Array, ""]  # INACCURATE where a quick search cannot vouch for what it found
    moments: Int[Array, " elements"]  # for each element, how many of its mean and variance exist
    evaluations: Int[Array, ""]
    tail_exponent: Float[Array, ""]  # NaN unless the tails were followed; `Tails` describes these three
    sluggish: Bool[Array, ""] | bool = False
    ridge: Laplace | None = None

    @property
    def tails_known(self) -> Array:
        return ~jnp.isnan(self.tail_exponent)

    @property
    def best(self) -> Laplace:
        return take(self.modes, 0)

    @property
    def shares(self) -> Array:
        """Laplace's estimate of each mode's share of the mass."""
        return jnp.nan_to_num(jax.nn.softmax(self.modes.log_mass))

    def with_room(self, starts: int) -> "Findings":
        """The same findings, padded with massless modes and outposts to the shapes that so many starts give."""

        def padded(places: Laplace, count: int) -> Laplace:
            used = len(places.log_mass)
            more = take(places, np.minimum(np.arange(count), used - 1))
            return more._replace(log_mass=jnp.where(np.arange(count) < used, more.log_mass, -jnp.inf))

        return self._replace(
            modes=padded(self.modes, modes.count_kept(starts)),
            outposts=padded(self.outposts, 2 * self.modes.position.shape[-1]),
        )

    def missed(
        self,
        unseen: Callable[[Laplace, np.ndarray], Array],
        space: Space,
        outline: tuple[Array, Array],
        mean: Float[Array, " elements"],
        sd: Float[Array, " elements"],
    ) -> Array:
        """The error from modes and outposts that a rule has no points in, given the outline and moments that it saw.

        unseen(places, whether each is a mode) says which those are.
        """
        places = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.modes, self.outposts)
        is_mode = np.arange(len(places.log_mass)) < len(self.modes.log_mass)
        shares = jnp.exp(places.log_mass - jax.nn.logsumexp(self.modes.log_mass))
        centre, cholesky = outline
        squared_distance = jnp.sum(linalg.solve_lower(cholesky, (places.position - centre).T) ** 2, axis=0)
        # What is near on a log scale may be far on its parameter's own.
        squared_distance = jnp.maximum(
            jnp.where(is_mode, squared_distance, 0), outposts.remoteness(space, places.position, mean, sd)
        )
        return jnp.sum(
            jnp.where(unseen(places, is_mode) & (shares > 0), shares * (QUANTILE_LEVER + squared_distance / 2), 0)
        )

    def beyond(self, points: Array, sd: Array, quantiles: Array) -> Array:
        """The error from tails so heavy that much of an sd lies past the farthest of this many points."""
        heavy = jnp.any(sd > _HEAVY_TAIL * (quantiles[:, -1] - quantiles[:, 0]) / SDS_IN_90_PERCENT)
        return jnp.where(self.tails_known, points**-self.tail_exponent / 2, jnp.where(heavy, jnp.inf, 0))

    def error(self, estimate: Array) -> Array:
        """A rule's own estimate of its error, or infinity where the search did not end with the status OK."""
        return jnp.where(self.status == Status.OK, estimate, jnp.inf)


def unexplored(density: Density, position: Array, cholesky: Array) -> Findings:
    """Findings without a search, for a rule that is told where to look."""
    mode = Laplace(position[None], cholesky[None], jnp.zeros(1), jnp.zeros(1))
    none, zero = mode._replace(log_mass=jnp.full(1, -jnp.inf, float)), jnp.asarray(0)
    return _with_model_checks(density, Findings(mode, none, zero, _all_moments(density), zero, _unknown_exponent()))


def explore(
    density: Density, starts: int, thorough: bool, persist: Array | bool = True, most_peaks: int = _ANY_NUMBER_OF_PEAKS
) -> Findings:
    """Search for the modes. A quick search says INACCURATE at any doubt, and a thorough one also follows the tails.

    Args:
        density: the posterior to search.
        starts: how many climbs to start.
        thorough: whether to follow the tails, which shows an improper posterior and moments that do not exist.
        persist: whether the climbs of a quick search from several starts get as many steps as a thorough one's.
        most_peaks: a quick search that finds more than so many is unsure.
    """
    if starts == 1:
        found = modes.from_one_start(density, follows_up=density.space.dimension > 2)
    else:
        found = modes.from_many_starts(density, starts, jnp.where(persist | thorough, _MOST_STEPS, _FEW_STEPS))
    findings = Findings(
        found.modes, found.outposts, jnp.asarray(0), _all_moments(density), found.evaluations, _unknown_exponent()
    )
    best = findings.best
    no_density = ~jnp.isfinite(best.log_density)
    if thorough:
        followed = tails.follow(density, best)
        improper = followed.improper | _ran_away(density, best)
        status = jnp.where(found.rugged & (starts < modes.MOST_STARTS), Status.INACCURATE, Status.OK)
        status = jnp.where(no_density, Status.INVALID_DATA, jnp.where(improper, Status.IMPROPER, status))
        evaluations = found.evaluations + followed.evaluations
        findings = Findings(
            found.modes,
            followed.outposts,
            status,
            followed.moments,
            evaluations,
            followed.exponent,
            followed.sluggish,
            followed.ridge,
        )
    else:
        unsure = (
            no_density | found.unsure | (found.peaks > most_peaks) | found.rugged | ~jnp.asarray(density.space.proper)
        )
        unsure |= _is_remote(density, best) | tails.may_reach_far(density.space, best)
        findings = findings._replace(status=jnp.where(unsure, Status.INACCURATE, Status.OK))
    return lax.stop_gradient(_with_model_checks(density, findings))


def quick_search(density: Density, starts: int, most_peaks: int = _ANY_NUMBER_OF_PEAKS) -> Findings:
    """A quick search from one start and, only where that leaves doubt, one from several."""

    def again() -> Findings:
        found = explore(density, starts, False, True, most_peaks)
        return found._replace(evaluations=found.evaluations + first.evaluations)

    first = explore(density, 1, False).with_room(starts)
    return loops.cond(first.status == Status.INACCURATE, again, lambda: first)


def _unknown_exponent() -> Array:
    return jnp.full((), jnp.nan, float)


def _all_moments(density: Density) -> Array:
    return jnp.full(density.space.size, 2, jnp.int8)


def _with_model_checks(density: Density, findings: Findings) -> Findings:
    """Worsen the status where the data are impossible, a `linear=` claim is false, or a prior cannot be derived."""
    space, status = density.space, findings.status
    if space.linear_shapes:
        matches, singular = checks.collapse_at(density, findings.best.position)
        status = jnp.where(matches, status, jnp.maximum(status, Status.INACCURATE))
        status = jnp.where(singular & ~jnp.asarray(space.proper), Status.IMPROPER, status)
    if space.linear_shapes and not density.model.form.linear_is_proven:
        status = jnp.where(checks.is_quadratic(density), status, Status.INVALID_MODEL)
    for prior in space.priors.values():
        status = jnp.where(getattr(prior, "derivable", True), status, Status.INVALID_MODEL)
    return findings._replace(
        status=jnp.where(checks.is_possible(density), status, Status.INVALID_DATA).astype(jnp.int8)
    )


def _is_remote(density: Density, mode: Laplace) -> Array:
    """Whether a log or logit coordinate is most of the way from its prior to where rounding takes over."""
    space = density.space
    limit = -_REMOTE_SHARE * np.log(jnp.finfo(mode.log_density.dtype).eps)
    return jnp.any(space.warped & (jnp.abs(mode.position - space.centre) > limit))


def _ran_away(density: Density, mode: Laplace) -> Array:
    """Whether the climb ended only because floating point did: by overflow, or by fitting the data to the last bit."""
    space, section = density.space, density.section
    info = jnp.finfo(mode.log_density.dtype)
    distance = jnp.abs(mode.position - space.centre) + linalg.row_norms(mode.cholesky)
    e_folds = jnp.where(space.warped, distance, jnp.log(distance / space.spread))
    overflowed = jnp.any(e_folds > _OVERFLOW_SHARE * np.log(info.max))

    def perturb(name: str, column: Array) -> Array:
        if not jnp.issubdtype(column.dtype, jnp.floating):
            return column
        signs = np.resize([1.0, -1.0, -1.0], len(column)).reshape(-1, *[1] * (column.ndim - 1))
        measured = (column != jnp.round(column)) | (name == density.model.response)
        return jnp.where(measured, column * (1 + _PERTURBATION * info.eps * signs), column)

    perturbed = Density(density.model, replace(section, rows={n: perturb(n, c) for n, c in section.rows.items()}))
    change = jnp.abs(perturbed(mode.position) - mode.log_density)  # it is infinite where the data must be whole numbers
    return overflowed | (_is_remote(density, mode) & (change > _SENSITIVE_CHANGE) & (change < jnp.inf))
