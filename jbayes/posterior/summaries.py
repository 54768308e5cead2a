"""The mean, sd and quantiles of a quantity, each with its error, and the order in which ways to them are tried.

An error is in the quantity's own sds, as `tol` is. A far quantile or a small chance is judged in proportion instead.
A *way* is the set of nodes or weighted points that a summary is summed over, and a *chance* is a quantity that lies
between 0 and 1.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jbayes._jax import lanes, loops
from jbayes.engines.contract import FAR_LEVEL, PROPORTION_UNIT, level_error, unless_far
from jbayes.numerics.gradients import with_gradient_of
from jbayes.numerics.histogram import weighted_quantiles

# An estimate is two or three standard errors, so a number within twice `tol` by it is still most likely within `tol`.
_WITHHELD = 2.0
_SMALLEST_CHANCE = 1e-7  # the error of a smaller chance is measured against this, and not against itself
_SUREST_CHANCE = 0.002  # likewise, the least unit for the error in the sd of a chance
_DIVERGENT = 1e3  # a moment of which the far tails hold so many times what the rest does is not worth looking for
# Where the sd is so many mean deviations, the mean rests on millionths of the mass, where floats round and clip.
_MOST_MEAN_DEVIATIONS = 300.0
# A mean is not trusted where fewer than about 50 points make up its mean deviation, and the sd is in doubt too.
_MOST_CONCENTRATION, _MOST_SD_ERROR = 0.02, 0.1


class Way(Enum):
    """Cheapest first. The value is the number of points, where that is not the law's own."""

    NODES = -1
    POINTS = 0
    WIDE_POINTS = 2**15  # half of them are spread far into the tails
    MANY_WIDE_POINTS = 2**18


class Summaries(NamedTuple):
    """Along a last axis: the mean, the sd, and then the quantiles. JAX's arrays or, for a table, NumPy's."""

    values: Any
    errors: Any

    def better_of(self, other: "Summaries", xp: ModuleType = jnp) -> "Summaries":
        """For each number, whichever of the two has the smaller error."""
        mine = self.errors <= xp.where(other.errors >= 0, other.errors, xp.inf)
        return Summaries(xp.where(mine, self.values, other.values), xp.where(mine, self.errors, other.errors))

    def wants(self, way: Way, tol: Array | float) -> Any:
        """Which numbers that way could improve enough. Eight times the points leave a third of the error."""
        return ~(self.errors <= tol) & ((way is not Way.MANY_WIDE_POINTS) | (self.errors < 3 * _WITHHELD * tol))

    def vouched(self, tol: Array | float, is_ok: Array | np.ndarray | bool, xp: ModuleType = jnp) -> Any:
        """The values, with NaN where no way has come near `tol`. A section that is not ok keeps the best found."""
        return xp.where(is_ok & ~(self.errors <= _WITHHELD * tol), xp.nan, self.values)


class FarPoints(NamedTuple):
    """A quantity at a few points far out, each with a rough share of the mass."""

    shares: Float[Array, " points"]
    means: Float[Array, "... points"]
    variances: Array | float = 0.0

    def checked(self, found: Summaries) -> Summaries:
        """With what the tails might add to the moments as error, and with NaN where that is past all bounds."""
        mean, sd = lax.stop_gradient((found.values[..., 0, None], found.values[..., 1, None]))
        distance = jnp.abs(self.means - mean)
        of_mean, of_sd = distance / sd, (distance**2 + self.variances) / sd**2 / 2
        # Where the sd is 0 or unknown, so is the unit; a mean is then measured against itself.
        parts = jnp.where((sd > 0) & (sd < jnp.inf), of_mean, distance / jnp.abs(mean)), of_sd
        added = jnp.stack([jnp.sum(jnp.where((self.shares > 0) & (x >= 0), self.shares * x, 0), -1) for x in parts], -1)
        added = lax.stop_gradient(jnp.where(jnp.isfinite(found.values[..., :2]) & (sd != 0), added, 0))
        values = jnp.where(added > _DIVERGENT, jnp.nan, found.values[..., :2])
        errors = jnp.where(added > _DIVERGENT, 0, found.errors[..., :2] + added)
        return Summaries(
            *(jnp.concatenate([x, rest[..., 2:]], -1) for x, rest in zip((values, errors), found, strict=True))
        )


def bulk_sd(weight: Array, distance: Array, sd: Array) -> Array:
    """The sd or, where a heavy tail has made that over three times as large, a normal's of the same bulk."""
    log_distance = jnp.log(jnp.where(weight > 0, distance, 1) + jnp.finfo(sd.dtype).tiny)
    bulk = 1.9 * jnp.exp(jnp.sum(weight * log_distance, axis=-1))  # a normal's sd is 1.9 geometric mean distances
    return jnp.where(sd > 3 * bulk, bulk, sd)


def with_heavy_tails(errors: Array, weight: Array, squares: Array) -> Array:
    """The errors of a mean and sd, in units that hold where the sd may not exist. `squares` are about the mean."""
    distance = jnp.sqrt(squares)
    sd = jnp.sqrt(jnp.sum(weight * squares, axis=-1))
    inflation = jnp.where(sd > 0, sd / bulk_sd(weight, distance, sd), 1)
    is_unresolved = sd > _MOST_MEAN_DEVIATIONS * jnp.sum(weight * distance, axis=-1)
    return jnp.where(is_unresolved[..., None], jnp.inf, errors * jnp.stack([inflation, jnp.ones_like(sd)], -1))


def are_far(levels: np.ndarray) -> bool:
    return bool(np.any(np.minimum(levels, 1 - levels) < FAR_LEVEL))


def first_good(first: Callable[[], Summaries], second: Callable[[], Summaries], tol: Array) -> Summaries:
    """first() if all its errors are within `tol`, and else second(), inside JAX.

    It is a branch, not `where`, so that no NaN from the way that is not taken reaches a gradient.
    """
    found = lax.stop_gradient(first())
    is_good = ~found.wants(Way.POINTS, tol).any()
    return loops.cond(is_good, lambda: with_gradient_of(first(), found), lambda: lanes.where_needed(~is_good, second))


def moment_errors(mean: Array, sd: Array, errors: Sequence[Array], is_chance: Array) -> Array:
    """The errors of a mean and an sd in the units of `tol`, from `errors` in the quantity's own units."""
    rarer = jnp.maximum(jnp.minimum(mean, 1 - mean), _SMALLEST_CHANCE)
    mean_unit = jnp.where(is_chance, jnp.minimum(jnp.maximum(sd, _SMALLEST_CHANCE), PROPORTION_UNIT * rarer), sd)
    sd_unit = jnp.where(is_chance, jnp.maximum(sd, _SUREST_CHANCE), sd)
    rounding = 8 * jnp.finfo(sd.dtype).eps * jnp.abs(mean)  # a constant has that much spread
    return jnp.stack(
        [jnp.where(e <= rounding, 0, e / u) for e, u in zip(errors, (mean_unit, sd_unit), strict=True)], -1
    )


class Points(NamedTuple):
    """The weights of a law's points, and the summaries of a quantity that is evaluated at them."""

    weight: Float[Array, " points"]  # sums to one
    # How many standard errors of independent points count as the error. Sobol points have under half of one.
    margin: Float[Array, ""]
    is_wide: bool  # whether half of the points are spread far into the tails

    def moments(self, means: Array, variances: Array | float = 0.0) -> Summaries:
        """Of a quantity that has this mean and variance at each point."""
        weight = self.weight
        mean = jnp.sum(weight * means)
        squares = (means - mean) ** 2 + variances
        variance = jnp.sum(weight * squares)
        values = jnp.stack([mean, jnp.sqrt(variance)])
        weight, means, mean, squares, variance = lax.stop_gradient((weight, means, mean, squares, variance))
        sd = jnp.sqrt(variance)
        of_mean = jnp.sqrt(jnp.sum((weight * (means - mean)) ** 2))
        of_sd = jnp.sqrt(jnp.sum((weight * (squares - variance)) ** 2)) / jnp.where(sd > 0, 2 * sd, 1)
        is_chance = jnp.all((means >= 0) & (means <= 1))
        errors = self.margin * moment_errors(mean, sd, (of_mean, of_sd), is_chance)
        errors = jnp.where(is_chance, errors, with_heavy_tails(errors, weight, squares))
        # Where a few points carry the mean, they make the sd large too, and so its unit.
        parts = weight * jnp.abs(means - mean)
        is_carried = (
            ~is_chance & (jnp.sum(parts**2) > _MOST_CONCENTRATION * parts.sum() ** 2) & (errors[1] > _MOST_SD_ERROR)
        )
        # An event that happens at every point or at none may yet have a small chance, which wide points could find.
        is_unseen = is_chance & (means.min() == means.max()) & (means[0] % 1 == 0) & (not self.is_wide)
        return Summaries(values, jnp.where(is_carried | is_unseen, jnp.inf, errors))

    def quantiles(self, values: Float[Array, " points"], levels: Float[Array, " levels"]) -> Summaries:
        found = weighted_quantiles(values, self.weight, levels, by_sorting=self.is_wide)
        values, weight, at = lax.stop_gradient((values, self.weight, found[:, None]))
        tail = jnp.minimum(levels, 1 - levels)
        beyond = jnp.where(jnp.where(levels[:, None] < 0.5, values < at, values > at), weight, 0)
        variance = (1 - 2 * tail) * jnp.sum(beyond**2, axis=1) + tail**2 * jnp.sum(weight**2)
        is_atom = jnp.sum(values == at, axis=1) > 1
        unresolved = jnp.where(is_atom, 0, jnp.abs(tail - beyond.sum(axis=1)))
        errors = level_error(self.margin * jnp.sqrt(variance + unresolved**2), levels)
        return Summaries(found, errors if self.is_wide else jnp.where(is_atom, unless_far(errors, levels), errors))

    def summarise(
        self, values: Float[Array, " points"], levels: Float[Array, " levels"], moments: Summaries | None = None
    ) -> Summaries:
        """`moments` may be given, where they are known better than the values show."""
        parts = self.moments(values) if moments is None else moments, self.quantiles(values, levels)
        found, errors = (jnp.concatenate(both) for both in zip(*parts, strict=True))
        undefined = jnp.isnan(values).any()
        return Summaries(jnp.where(undefined, jnp.nan, found), jnp.where(undefined | ~jnp.isfinite(found), 0, errors))
