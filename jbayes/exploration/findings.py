"""Put the searches together, and name a section that has no posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.density import Density, Space, checks
from jbayes.exploration import modes, tails
from jbayes.numerics import linalg
from jbayes.numerics.newton import Spot
from jbayes.numerics.trees import take
from jbayes.status import Status


class Findings(NamedTuple):
    modes: Spot  # heaviest first
    status: Array  # INACCURATE where a quick search cannot vouch for what it found
    moments: Array  # for each element, how many of its mean and variance exist
    evaluations: Array
    lightness: Array  # NaN unless the tails were followed; see `Tails` for these three
    sluggish: Any = False
    ridge: Spot | None = None

    @property
    def tails_known(self) -> Array:
        return ~jnp.isnan(self.lightness)

    @property
    def best(self) -> Spot:
        return take(self.modes, 0)

    @property
    def shares(self) -> Array:
        """Laplace's estimate of each mode's share of the mass."""
        return jnp.nan_to_num(jax.nn.softmax(self.modes.log_mass))

    def with_room(self, count: int) -> "Findings":
        """With unused modes up to this count."""
        places = np.arange(count)
        modes = take(self.modes, np.minimum(places, len(self.modes.height) - 1))
        return self._replace(
            modes=modes._replace(log_mass=jnp.where(places < len(self.modes.height), modes.log_mass, -jnp.inf))
        )

    def missed(self, unseen: Array, space: Space, outline: tuple[Array, Array], mean: Array, sd: Array) -> Array:
        """The error from modes that a rule has no points in, given the outline and moments of what it did see."""
        centre, frame = outline
        far = jnp.sum(linalg.solve_lower(frame, (self.modes.position - centre).T) ** 2, axis=0)
        if len(far) > 1:  # a mode that is near on a log scale may be far on its parameter's own
            far = jnp.maximum(far, modes.remoteness(space, self.modes, mean, sd))
        return jnp.sum(jnp.where(unseen & (self.shares > 0), self.shares * (10 + far / 2), 0))

    def beyond(self, points: Array, sd: Array, quantiles: Array) -> Array:
        """The error from tails so heavy that much of an sd lies past the farthest of this many points."""
        heavy = jnp.any(sd > 1.6 * (quantiles[:, -1] - quantiles[:, 0]) / 3.29)
        return jnp.where(self.tails_known, points**-self.lightness / 2, jnp.where(heavy, jnp.inf, 0))

    def error(self, estimate: Array) -> Array:
        return jnp.where(self.status == Status.OK, estimate, jnp.inf)


def unexplored(density: Density, position: Array, frame: Array) -> Findings:
    """For a rule that is told where to look."""
    spot = Spot(position[None], frame[None], jnp.zeros(1), jnp.zeros(1))
    return _judge(density, Findings(spot, jnp.asarray(0), _all_moments(density), jnp.asarray(0), _unknown()))


def explore(density: Density, starts: int, thorough: bool, persist: Any = True) -> Findings:
    """A quick search says INACCURATE at any doubt. A thorough one follows the tails and gives a verdict."""
    if starts == 1:
        found = modes.from_one_start(density, persist)
    else:
        found = modes.from_many_starts(density, starts, 150 if thorough else jnp.where(persist, 150, 25))
    spots = found.spots
    findings = Findings(spots, jnp.asarray(0), _all_moments(density), found.evaluations, _unknown())
    nowhere = ~jnp.isfinite(findings.best.height)
    if thorough:
        seen = tails.follow(density, findings.best)
        improper = seen.improper | _ran_away(density, findings.best)
        status = jnp.where(found.rugged & (starts < modes.MOST_STARTS), Status.INACCURATE, Status.OK)
        status = jnp.where(nowhere, Status.INVALID_DATA, jnp.where(improper, Status.IMPROPER, status))
        findings = Findings(
            spots, status, seen.moments, found.evaluations + seen.evaluations, seen.lightness, seen.sluggish, seen.ridge
        )
    else:
        unsure = (
            nowhere
            | found.unsure
            | found.rugged
            | ~jnp.asarray(density.space.proper)
            | _is_remote(density, findings.best)
        )
        findings = findings._replace(status=jnp.where(unsure, Status.INACCURATE, Status.OK))
    return lax.stop_gradient(_judge(density, findings))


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
        status = jnp.where(checks.is_quadratic(density), status, Status.INVALID_MODEL)
    for prior in space.priors.values():
        status = jnp.where(getattr(prior, "derivable", True), status, Status.INVALID_MODEL)
    return findings._replace(
        status=jnp.where(checks.is_possible(density), status, Status.INVALID_DATA).astype(jnp.int8)
    )


def _is_remote(density: Density, spot: Spot) -> Array:
    """Whether a log or logit coordinate is most of the way from its prior to where rounding takes over."""
    space = density.space
    return jnp.any(
        space.warped & (jnp.abs(spot.position - space.centre) > -0.45 * np.log(jnp.finfo(spot.height.dtype).eps))
    )


def _ran_away(density: Density, spot: Spot) -> Array:
    """Whether the climb ended only because floating point did: by overflow, or by fitting the data to the last bit."""
    space, section = density.space, density.section
    info = jnp.finfo(spot.height.dtype)
    size = jnp.abs(spot.position - space.centre) + linalg.row_norms(spot.frame)
    overflowed = jnp.any(jnp.where(space.warped, size, jnp.log(size / space.spread)) > 0.3 * np.log(info.max))

    def jog(name: str, column: Array) -> Array:
        if not jnp.issubdtype(column.dtype, jnp.floating):
            return column
        signs = np.resize([1.0, -1.0, -1.0], len(column)).reshape(-1, *[1] * (column.ndim - 1))
        measured = (column != jnp.round(column)) | (name == density.model.response)
        return jnp.where(measured, column * (1 + 8 * info.eps * signs), column)

    jogged = Density(density.model, section._replace(rows={n: jog(n, c) for n, c in section.rows.items()}))
    return overflowed | (_is_remote(density, spot) & ~(jnp.abs(jogged(spot.position) - spot.height) < 0.5))
