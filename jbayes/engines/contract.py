"""What every engine returns, and the one definition of its error.

An engine first finds a *placement*, which says where to look, such as a grid or the starts of chains. From that it
builds a *law*, which is the computed posterior, and a `Report` of summaries. A *rule* is a set of nodes with weights.
An element's *marginal scale* is the one on which its quantiles and density are computed, such as its logarithm. A
*miss* is how far a quantile may be off, in the units of the quantile itself.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Row, Section
from jbayes.model.space import Space, elements
from jbayes.model.status import Status
from jbayes.numerics.sobol import Noise

if TYPE_CHECKING:
    from jbayes.engines.conjugate.law import Exact
    from jbayes.engines.quadrature.grid import Grid
    from jbayes.engines.search import Findings

LEVELS = (0.05, 0.5, 0.95)
SDS_IN_90_PERCENT = 3.29  # the width of a normal's central 90% interval
QUANTILE_LEVER = 10  # sds that a normal's 5% point moves for each unit of misplaced mass
# An sd over this many times that of a normal with the same quantiles is no unit for those: it comes from a far tail,
# and would make any quantile seem accurate.
_HEAVY_SD_RATIO = 3

FAR_LEVEL = 0.01  # a quantile further into a tail than this is judged in proportion
# A tail's chance is then measured in this many times itself, so that the default `tol` allows it 8%. That is one
# standard error, and three of them keep it within a factor of 1.25.
PROPORTION_UNIT = 1.6


class LawNodes(NamedTuple):
    """The parameters on a grid, by probe and node. A probe is a step of the linear parameters, given the node."""

    grid: "Grid"
    weight: Float[Array, " nodes"]
    points: dict[str, Array]
    moving_points: dict[str, Array]  # the same, as far as a gradient goes


class Law:
    """A computed posterior, as a pytree. Elements are in the order of the model's parameters.

    Every law has the first four members. The others are short cuts, and by default say that there is none.
    """

    @property
    def point_count(self) -> int:
        """How many points give a function of the parameters to the default accuracy."""
        raise NotImplementedError

    def quantiles(
        self, density: Density, levels: Float[Array, " levels"]
    ) -> tuple[Float[Array, "elements levels"], Float[Array, "elements levels"]]:
        """The quantiles, and their errors as `level_error` gives them."""
        raise NotImplementedError

    def marginal_pdf(self, density: Density, element: int, x: Array) -> Array:
        """The density of one element, on its marginal scale."""
        raise NotImplementedError

    def points(self, density: Density, noise: Noise) -> tuple[dict[str, Array], Array]:
        """Points that are spread like the posterior, along the first axis, and their log weights.

        They use one dimension of the noise for each coordinate and each linear element. With wide noise, a law that
        maps the first dimensions by a rule of its own sends half the points far into its tails.
        """
        raise NotImplementedError

    has_own_rule: ClassVar[bool] = True  # if not, its points come from the normal noise alone
    has_exact_quantiles: ClassVar[bool] = False

    @property
    def moves_its_points(self) -> bool:
        """Whether they move with the data, as those of linear parameters always do."""
        return False

    @property
    def most_points(self) -> int:
        """The most points that are worth asking for, since more would only repeat these."""
        return 2**30

    def independent_count(self) -> Array | None:
        """How many independent draws all its points are worth, where there is a limit to that."""
        return None

    def outline(self) -> "Outline | None":
        return None

    def nodes(self, density: Density, probes: Callable[[int], np.ndarray]) -> LawNodes | None:
        """The parameters on its grid, if any. probes(size) has a row for each standard normal step of that size."""
        return None

    def mode(self) -> Array | None:
        return None

    def can_predict(self, density: Density, row: Row) -> bool:
        return False

    def predict(self, density: Density, row: Row, levels: Array) -> tuple[Array, Array, Array] | None:
        """The exact mean, sd and quantiles of a new response."""
        return None

    def prior_weight(self, density: Density) -> Array:
        """The exact weight of the prior in each element's mean, or NaN."""
        return jnp.full(density.space.size, jnp.nan)

    def closed_form(self) -> "Exact":
        """Itself, if it has the prior's own form."""
        raise ValueError("Only a posterior from the conjugate engine has a closed form.")


def level_error(cdf_error: Array, levels: Array) -> Array:
    """What an error in the CDF does to a quantile: in the sds of a normal or, far into a tail, in proportion."""
    tail = jnp.minimum(levels, 1 - levels)
    normal_pdf = 1 / (0.687 * (tail**-0.86 + (1 - tail) ** -0.86))  # that of Tukey's lambda distribution is near enough
    return cdf_error / jnp.where(tail < FAR_LEVEL, PROPORTION_UNIT * tail, normal_pdf)


def unless_far(errors: Array, levels: Array) -> Array:
    """The errors, made infinite beyond `FAR_LEVEL`. A rule that is fitted to the bulk cannot speak for a far tail."""
    return jnp.where(jnp.minimum(levels, 1 - levels) < FAR_LEVEL, jnp.inf, errors)


class Report(NamedTuple):
    """JAX arrays for one section or, in a fit, NumPy arrays with a row a section."""

    mean: Float[Any, "*sections elements"]
    sd: Float[Any, "*sections elements"]
    quantiles: Float[Any, "*sections elements levels"]  # at LEVELS
    log_evidence: Any
    error: Any  # the largest numerical error in those, in posterior sds
    status: Any
    evaluations: Any  # of the density
    ess: Any = jnp.nan  # these three are NaN except from NUTS
    r_hat: Any = jnp.nan
    divergences: Any = jnp.nan


class Outline(NamedTuple):
    """Where the posterior lies in the coordinates, for the next engine on the ladder. NaN where unknown."""

    centre: Float[Array, " dimension"]
    cholesky: Float[Array, "dimension dimension"]


class Hint(NamedTuple):
    """What the ladder knows of a section when it comes to an engine."""

    outline: Outline | None = None  # both from the last engine, for one that takes hints
    findings: "Findings | None" = None


class Solution(NamedTuple):
    law: Law
    report: Report
    outline: Outline | None = None


class Engine:
    """Two pure steps. The first is small enough to keep for every section, and the second can be run again from it."""

    name: ClassVar[str]
    takes_hints: ClassVar[bool] = False
    is_random: ClassVar[bool] = False
    suits_accelerator: ClassVar[bool] = False  # whether a large table is faster on one

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def density(self, model: Model, section: Section) -> Density:
        return Density(model, section)

    def place(self, density: Density, key: Array | None, hint: Hint) -> Any:
        """Decide where to look. No gradient flows through this."""
        raise NotImplementedError

    def build(self, density: Density, placement: Any, tol: Array | float) -> Solution:
        """Compute the law and the report from a placement. Gradients flow through this."""
        raise NotImplementedError

    def settle(self, density: Density, key: Array | None, tol: Array | float) -> tuple[Any, Solution | None]:
        """For `infer`: the placement and, where that is faster without a gradient, the solution too."""
        return self.place(density, key, Hint()), None

    def exhausts(self, placements: Any) -> np.ndarray | Array | bool:
        """Which sections no later engine could do better on, given this one's placements as NumPy arrays."""
        return False

    def can_mend(self, errors: np.ndarray) -> np.ndarray:
        """Which sections this engine should try, given their errors so far."""
        return np.ones(len(errors), bool)

    def is_sound(self, density: Density, placement: Any) -> Array:
        """Whether there is a posterior to build, and so to differentiate."""
        return placement.findings.status <= Status.INACCURATE

    def work(self, dimension: int) -> int:
        """Roughly how many evaluations a section holds at once, which sizes chunks."""
        raise NotImplementedError

    def compiled_from(self, dimension: int) -> int:
        """How many sections, on a CPU, repay the seconds that compiling it whole takes."""
        return 2**14

    def in_lockstep(self, dimension: int) -> bool:
        """Whether all sections take the same time to build, so that `vmap` keeps none waiting."""
        return True

    def loops_over_rows(self) -> bool:
        """Whether it loops over a section's real rows alone, so that padding costs nothing."""
        return True


def worst_error(
    report: Report, errors: tuple[ArrayLike, ArrayLike, Array | np.ndarray], fixed: ArrayLike, xp: ModuleType = jnp
) -> Any:
    """The largest of the errors in the means, sds and quantiles, in posterior sds. With NumPy, of a batch of reports.

    For quantiles the unit is (q95 − q05)/3.29 where the sd does not exist or is over three times that.
    Elements that are `fixed` have no error.
    """
    of_mean, of_sd, of_quantiles = errors
    spread = (report.quantiles[..., -1] - report.quantiles[..., 0]) / SDS_IN_90_PERCENT
    unit = xp.where(xp.isfinite(report.sd), report.sd, spread)
    of_moments = xp.maximum(xp.where(xp.isfinite(report.mean), of_mean, 0), xp.where(report.sd == xp.inf, 0, of_sd))
    worst = xp.maximum(
        of_moments / unit, of_quantiles.max(axis=-1) / xp.where(unit > _HEAVY_SD_RATIO * spread, spread, unit)
    )
    return xp.where(fixed, 0, xp.where(worst >= 0, worst, xp.inf)).max(axis=-1)


def existing_moments(
    mean: Float[Array, " elements"], sd: Float[Array, " elements"], moments: Int[Array, " elements"]
) -> tuple[Float[Array, " elements"], Float[Array, " elements"]]:
    """The mean, or NaN where it does not exist, and the sd, or inf. `moments` counts how many of the two exist.

    An sd that merely overflowed is NaN, and so fails the error test.
    """
    return jnp.where(moments >= 1, mean, jnp.nan), jnp.where(moments < 2, jnp.inf, jnp.where(sd < jnp.inf, sd, jnp.nan))


def quantiles_from_marginal_scale(
    space: Space, solve: Callable[[Array], tuple[Array, Array]], levels: Array
) -> tuple[Array, Array]:
    """Quantiles and their errors, from solve(levels) on the marginal scales. There, `levels` has a row an element."""
    return from_marginal_scale(space, *solve(marginal_levels(space, levels)))


def marginal_levels(space: Space, levels: Float[Array, " levels"]) -> Float[Array, "elements levels"]:
    """Each element's levels on its marginal scale, which for some runs the other way."""
    return jnp.where(space.reversed[:, None], 1 - levels, levels)


def from_marginal_scale(
    space: Space, centre: Float[Array, "elements levels"], miss: Float[Array, "elements levels"]
) -> tuple[Float[Array, "elements levels"], Float[Array, "elements levels"]]:
    """Quantiles and their misses on the elements' own scales, from those on the marginal scales."""
    points = space.from_marginal_scale(jnp.concatenate([centre, centre - miss, centre + miss], axis=1))
    values, low, high = jnp.split(points, 3, axis=1)
    if space.fixed is not False:
        values = jnp.where(space.fixed[:, None], jnp.stack(elements(space.typical, space.shapes))[:, None], values)
    return values, jnp.abs(high - low) / 2


def conclude(report: Report, tol: Array | float) -> Report:
    """Settle the status: a fault that an engine found stands and blanks the numbers, and else the error decides."""
    failed = report.status > Status.INACCURATE
    error = jnp.where(failed | jnp.isnan(report.error), jnp.inf, report.error)
    status = jnp.where(failed, report.status, jnp.where(error <= tol, Status.OK, Status.INACCURATE))
    blank = {name: jnp.where(failed, jnp.nan, getattr(report, name)) for name in Report._fields[:4]}
    return report._replace(**blank, error=error, status=status.astype(jnp.int32))


def raw_key(key: Array) -> Array:
    """Two words, from a key of any kind. Unlike a typed key they are an array that NumPy can hold."""
    return key if key.shape == (2,) and key.dtype == jnp.uint32 else jax.random.bits(key, (2,), jnp.uint32)
