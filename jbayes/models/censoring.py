"""The likelihood of a lifetime that may be censored on either side, or have entered observation late.

Covariates accelerate it: a unit's life is exp(Σ coefficient·covariate) times that of one whose covariates are all zero.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike

from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import AGE, Family, StatedPrior
from jbayes.model.section import Row
from jbayes.model.sharing import Numbers, Shared
from jbayes.numerics.gradients import tangent_of
from jbayes.numerics.incomplete import log1mexp
from jbayes.numerics.roots import increasing_root
from jbayes.priors.spread import centre_and_spread


class _LogTails(NamedTuple):
    below: Array  # the log chance of failing before the time
    above: Array  # and of surviving it
    log_time: Array


@dataclass(frozen=True, kw_only=True)
class Lifetime(Family):
    """The family of a lifetime model. Subclasses work in logarithms, so they are exact far into either tail."""

    time: str
    failed: str | None
    after: str | None
    entry: str | None
    covariates: tuple[str, ...]

    reserved: ClassVar[tuple[str, ...]]  # the names that its own parameters may have

    def __post_init__(self) -> None:
        for name in self.covariates:
            if not isinstance(name, str):
                raise TypeError(f"covariates= takes the names of columns, not {name!r}.")
            if name in self.reserved:
                raise ValueError(f"A coefficient is named as its covariate, but {name!r} is taken. Rename the column.")
            if name in (self.time, self.failed, self.after):
                raise ValueError(f"{name!r} records what became of a unit, so it cannot also be a covariate.")

    def accelerated(self, log_scale: Array, p: Mapping[str, Array], row: Row) -> Array:
        """The logarithm of this row's time scale, from that where all the covariates are zero."""
        return sum((p[name] * row[name] for name in self.covariates), log_scale)

    @property
    def columns(self) -> dict[str, object]:
        """The columns that the model reads besides `time`, by the arguments that name them."""
        return {"failed": self.failed, "after": self.after, "entry": self.entry, "covariates": self.covariates}

    def log_tails(self, p: Mapping[str, Array], row: Row, log_time: Array) -> tuple[Array, Array]:
        """The logarithms of the chances of failing before the time, and of surviving it."""
        raise NotImplementedError

    def log_hazard(self, p: Mapping[str, Array], row: Row, log_time: Array) -> Array:
        """Subclasses give either this or `log_pdf`."""
        log_survival = self.log_tails(p, row, log_time)[1]
        return self.log_pdf(p, row, log_time, log_survival) - log_survival

    def log_pdf(self, p: Mapping[str, Array], row: Row, log_time: Array, log_survival: Array) -> Array:
        return self.log_hazard(p, row, log_time) + log_survival

    def log_cumulative_hazard(self, p: Mapping[str, Array], row: Row, log_time: Array) -> Array:
        """The logarithm of the cumulative hazard."""
        below, above = self.log_tails(p, row, log_time)
        return jnp.where(below < -25, below, jnp.log(-above))

    def log_life(self, p: Mapping[str, Array], row: Row, share: Array) -> Array:
        """The logarithm of the time by which this share has failed."""
        raise NotImplementedError

    def new_unit(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        """The distribution of a new unit's life."""
        raise NotImplementedError

    def predictive(self, p: Mapping[str, Array], row: Row) -> dist.Distribution:
        new = self.new_unit(p, row)
        return _Survivor(partial(self.log_cumulative_hazard, p, row), row[AGE], new) if AGE in row else new

    @property
    def optional(self) -> tuple[str | None, ...]:
        return (self.entry,) if self.after is None else (self.time, self.failed, self.after, self.entry)

    @property
    def age_column(self) -> str | None:
        return self.entry

    def is_silent(self, columns: Mapping[str, Numbers], response: str) -> Numbers:
        silent = super().is_silent(columns, response)
        return silent if self.after is None else silent & super().is_silent(columns, self.after)

    def outcomes(self, columns: Mapping[str, Numbers]) -> Sequence[Numbers]:
        return self.ends(columns)[1:]

    @property
    def is_complete(self) -> bool:
        """Whether every lifetime is seen whole, with no censoring or late entry."""
        return self.failed is None and self.after is None and self.entry is None

    def ends(self, row: Mapping[str, Any]) -> tuple[Array, Array, Array, Array]:
        """The time, whether the unit had failed by it, when it was last seen working, and when it was first seen."""
        time, failed = row[self.time], jnp.ones(()) if self.failed is None else row[self.failed]
        entry = jnp.zeros(()) if self.entry is None else jnp.where(jnp.isnan(row[self.entry]), 0, row[self.entry])
        if self.after is None:
            return time, failed, time, entry
        after, open_ended = row[self.after], jnp.isnan(time)
        time, failed = jnp.where(open_ended, after, time), jnp.where(open_ended, 0, failed)
        return time, failed, jnp.where(jnp.isnan(after) | (failed == 0), time, after), entry

    def __call__(self, p: Mapping[str, Array], row: Row) -> Array:
        """A row's log likelihood: of a failure at a time or in an interval, or of survival, given its entry."""
        time, failed, after, entry = self.ends(row)

        def tails(at: Array) -> _LogTails:
            log_time = jnp.log(jnp.where(at > 0, at, 1))
            below, above = self.log_tails(p, row, log_time)
            return _LogTails(jnp.where(at > 0, below, -jnp.inf), jnp.where(at > 0, above, 0), log_time)

        below, above, log_time = tails(time)
        term = self.log_pdf(p, row, log_time, above)
        if self.after is not None:  # an interval's chance is a difference, taken in whichever tail is the smaller
            earlier, is_interval = tails(jnp.maximum(after, entry)), after < time
            is_late = earlier.above < below
            larger, smaller = jnp.where(is_late, earlier.above, below), jnp.where(is_late, above, earlier.below)
            gap = jnp.where(is_interval & (larger > -jnp.inf), smaller - larger, -1)
            term = jnp.where(is_interval, larger + log1mexp(jnp.maximum(gap, -1e4)), term)
        term = term if self.failed is None and self.after is None else jnp.where(failed == 1, term, above)
        return term if self.entry is None else term - tails(entry).above

    def is_possible(self, row: Row) -> Array | bool:
        time, failed, after, entry = self.ends(row)
        valid = (entry >= 0) & (after >= 0) & (after <= time) & (entry <= time) & (time < jnp.inf)
        for name in self.covariates:
            valid &= jnp.isfinite(row[name])
        is_running = failed == 0
        has_failed = (failed == 1) & (time > 0) & ((after == time) | (entry < time))
        return valid & (is_running | has_failed)

    def as_model(self, prior: StatedPrior | PriorBySection, shared: Shared) -> Model:
        return Model(log_likelihood=self, response=self.time, prior=prior, shared=shared, family=self)


class _Survivor(dist.Distribution):
    """The whole life of a unit that has lasted to `age`."""

    def __init__(self, log_cumulative_hazard: Callable[[Array], Array], age: Array, new: dist.Distribution) -> None:
        self._log_cumulative_hazard = log_cumulative_hazard
        self._centre, self._spread = lax.stop_gradient(centre_and_spread(new))
        self._age = age
        self._log_age = jnp.log(jnp.where(self._age == 0, 1, self._age))
        self._hazard_so_far = jnp.where(self._age == 0, 0, jnp.exp(log_cumulative_hazard(self._log_age)))
        self._support = dist.constraints.greater_than(self._age)
        super().__init__()

    @property
    def outline(self) -> tuple[Array, Array]:
        """A rough centre and spread of the log of the life left, which shrinks as the hazard so far grows."""
        centre = self._centre - jnp.log1p(self._hazard_so_far)
        return centre, jnp.maximum(self._spread, jnp.minimum(self._hazard_so_far, 1))

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(self._hazard_so_far - jnp.exp(self._log_cumulative_hazard(jnp.log(value))))

    def icdf(self, q: Array) -> Array:
        def residual(log_time: Array) -> Array:
            return self._log_cumulative_hazard(log_time) - jnp.log(self._hazard_so_far - jnp.log1p(-q))

        start = jnp.where(self._hazard_so_far > 1, self._log_age, self._centre)
        root, slope = increasing_root(
            residual, start, 1 / self._spread, 1e-5 * self._spread / (1 + self._hazard_so_far)
        )
        return jnp.maximum(jnp.exp(root - tangent_of(residual(root) / slope)), self._age)
