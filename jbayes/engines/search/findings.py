"""Put the searches together, and name a section that has no posterior."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes._jax import loops
from jbayes.engines.search import modes, outposts, tails
from jbayes.model import checks
from jbayes.model.density import Density
from jbayes.model.space import Space
from jbayes.model.status import Status
from jbayes.numerics import linalg
from jbayes.numerics.newton import Laplace
from jbayes.numerics.trees import take

_ANY = 1000
_FEW_STEPS, _MOST_STEPS = 25, 150  # of a climb
_QUANTILE_LEVER = 10  # sds that a normal's 5% point moves for each unit of misplaced mass


class Findings(NamedTuple):
    modes: Laplace  # heaviest first
    outposts: Laplace
    status: Array  # INACCURATE where a quick search cannot vouch for what it found
    moments: Array  # for each element, how many of its mean and variance exist
    evaluations: Array
    tail_exponent: Array  # NaN unless the tails were followed; see `Tails` for these three
    sluggish: Any = False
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
        """With unused modes and outposts, up to the numbers that a search from so many starts gives."""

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
        mean: Array,
        sd: Array,
    ) -> Array:
        """The error from modes and outposts that a rule has no points in, given the outline and moments that it saw.

        unseen(places, whether each is a mode) says which those are.
        """
        places = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.modes, self.outposts)
        is_mode = np.arange(len(places.log_mass)) < len(self.modes.log_mass)
        shares = jnp.exp(places.log_mass - jax.nn.logsumexp(self.modes.log_mass))
        centre, cholesky = outline
        far = jnp.sum(linalg.solve_lower(cholesky, (places.position - centre).T) ** 2, axis=0)
        # What is near on a log scale may be far on its parameter's own.
        far = jnp.maximum(jnp.where(is_mode, far, 0), outposts.remoteness(space, places.position, mean, sd))
        return jnp.sum(jnp.where(unseen(places, is_mode) & (shares > 0), shares * (_QUANTILE_LEVER + far / 2), 0))

    def beyond(self, points: Array, sd: Array, quantiles: Array) -> Array:
        """The error from tails so heavy that much of an sd lies past the farthest of this many points."""
        heavy = jnp.any(sd > 1.6 * (quantiles[:, -1] - quantiles[:, 0]) / 3.29)
        return jnp.where(self.tails_known, points**-self.tail_exponent / 2, jnp.where(heavy, jnp.inf, 0))

    def error(self, estimate: Array) -> Array:
        return jnp.where(self.status == Status.OK, estimate, jnp.inf)


def unexplored(density: Density, position: Array, cholesky: Array) -> Findings:
    """For a rule that is told where to look."""
    mode = Laplace(position[None], cholesky[None], jnp.zeros(1), jnp.zeros(1))
    none, zero = mode._replace(log_mass=jnp.full(1, -jnp.inf, float)), jnp.asarray(0)
    return _judge(density, Findings(mode, none, zero, _all_moments(density), zero, _unknown()))


def explore(
    density: Density, starts: int, thorough: bool, persist: Array | bool = True, most_peaks: int = _ANY
) -> Findings:
    """A quick search says INACCURATE at any doubt. A thorough one follows the tails and gives a verdict."""
    if starts == 1:
        found = modes.from_one_start(density, follows_up=density.space.dimension > 2)
    else:
        found = modes.from_many_starts(density, starts, jnp.where(persist | thorough, _MOST_STEPS, _FEW_STEPS))
    findings = Findings(
        found.modes, found.outposts, jnp.asarray(0), _all_moments(density), found.evaluations, _unknown()
    )
    best = findings.best
    nowhere = ~jnp.isfinite(best.log_density)
    if thorough:
        seen = tails.follow(density, best)
        improper = seen.improper | _ran_away(density, best)
        status = jnp.where(found.rugged & (starts < modes.MOST_STARTS), Status.INACCURATE, Status.OK)
        status = jnp.where(nowhere, Status.INVALID_DATA, jnp.where(improper, Status.IMPROPER, status))
        evaluations = found.evaluations + seen.evaluations
        findings = Findings(
            found.modes, seen.outposts, status, seen.moments, evaluations, seen.exponent, seen.sluggish, seen.ridge
        )
    else:
        unsure = nowhere | found.unsure | (found.peaks > most_peaks) | found.rugged | ~jnp.asarray(density.space.proper)
        unsure |= _is_remote(density, best) | tails.may_reach_far(density.space, best)
        findings = findings._replace(status=jnp.where(unsure, Status.INACCURATE, Status.OK))
    return lax.stop_gradient(_judge(density, findings))


def glance(density: Density, starts: int, most_peaks: int = _ANY) -> Findings:
    """A quick search from one start and, only where that leaves doubt, one from several."""

    def again() -> Findings:
        found = explore(density, starts, False, True, most_peaks)
        return found._replace(evaluations=found.evaluations + first.evaluations)

    first = explore(density, 1, False).with_room(starts)
    return loops.cond(first.status == Status.INACCURATE, again, lambda: first)


def _unknown() -> Array:
    return jnp.full((), jnp.nan, float)


def _all_moments(density: Density) -> Array:
    return jnp.full(density.space.size, 2, jnp.int8)


def _judge(density: Density, findings: Findings) -> Findings:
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
    return jnp.any(
        space.warped & (jnp.abs(mode.position - space.centre) > -0.45 * np.log(jnp.finfo(mode.log_density.dtype).eps))
    )


def _ran_away(density: Density, mode: Laplace) -> Array:
    """Whether the climb ended only because floating point did: by overflow, or by fitting the data to the last bit."""
    space, section = density.space, density.section
    info = jnp.finfo(mode.log_density.dtype)
    size = jnp.abs(mode.position - space.centre) + linalg.row_norms(mode.cholesky)
    overflowed = jnp.any(jnp.where(space.warped, size, jnp.log(size / space.spread)) > 0.3 * np.log(info.max))

    def jog(name: str, column: Array) -> Array:
        if not jnp.issubdtype(column.dtype, jnp.floating):
            return column
        signs = np.resize([1.0, -1.0, -1.0], len(column)).reshape(-1, *[1] * (column.ndim - 1))
        measured = (column != jnp.round(column)) | (name == density.model.response)
        return jnp.where(measured, column * (1 + 8 * info.eps * signs), column)

    jogged = Density(density.model, replace(section, rows={n: jog(n, c) for n, c in section.rows.items()}))
    change = jnp.abs(jogged(mode.position) - mode.log_density)  # it is endless where the data must be whole numbers
    return overflowed | (_is_remote(density, mode) & (change > 0.5) & (change < jnp.inf))
