"""The likelihood of a lifetime that may be censored on either side, or have entered observation late."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.family import Family
from jbayes.model import Model
from jbayes.numerics.incomplete import log1mexp
from jbayes.section import Row

Parameters = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Lifetime(Family):
    """Subclasses work in logarithms throughout, so they are exact however far into either tail."""

    time: str
    failed: str | None
    after: str | None
    entry: str | None

    def log_tails(self, p: Parameters, row: Row, log_time: Array) -> tuple[Array, Array]:
        """The logarithms of the chances of failing before the time, and of surviving it."""
        raise NotImplementedError

    def log_hazard(self, p: Parameters, row: Row, log_time: Array) -> Array:
        """Subclasses give either this or `log_pdf`."""
        log_survival = self.log_tails(p, row, log_time)[1]
        return self.log_pdf(p, row, log_time, log_survival) - log_survival

    def log_pdf(self, p: Parameters, row: Row, log_time: Array, log_survival: Array) -> Array:
        return self.log_hazard(p, row, log_time) + log_survival

    def log_exposure(self, p: Parameters, row: Row, log_time: Array) -> Array:
        """The logarithm of the cumulative hazard."""
        below, above = self.log_tails(p, row, log_time)
        return jnp.where(below < -25, below, jnp.log(-above))

    def log_life(self, p: Parameters, row: Row, share: Array) -> Array:
        """The logarithm of the time by which this share has failed."""
        raise NotImplementedError

    @property
    def optional(self) -> tuple[str | None, ...]:
        return self.after, self.entry

    @property
    def is_complete(self) -> bool:
        return self.failed is None and self.after is None and self.entry is None

    def ends(self, row: Row) -> tuple[Any, Any, Any]:
        """Whether the unit failed, the last time that it was seen working, and when it was first seen."""
        time, failed = row[self.time], jnp.ones(()) if self.failed is None else row[self.failed]
        entry = jnp.zeros(()) if self.entry is None else jnp.where(jnp.isnan(row[self.entry]), 0, row[self.entry])
        if self.after is None:
            return failed, time, entry
        return failed, jnp.where(jnp.isnan(row[self.after]) | (failed == 0), time, row[self.after]), entry

    def __call__(self, p: Parameters, row: Row) -> Array:
        time, (failed, after, entry) = row[self.time], self.ends(row)

        def tails(at: Array) -> tuple[Array, Array, Array]:
            log_time = jnp.log(jnp.where(at > 0, at, 1))
            below, above = self.log_tails(p, row, log_time)
            return jnp.where(at > 0, below, -jnp.inf), jnp.where(at > 0, above, 0), log_time

        below, above, log_time = tails(time)
        term = self.log_pdf(p, row, log_time, above)
        if self.after is not None:  # the difference is taken in whichever tail is the smaller
            earlier, within = tails(jnp.maximum(after, entry)), after < time
            late = earlier[1] < below
            larger, smaller = jnp.where(late, earlier[1], below), jnp.where(late, above, earlier[0])
            gap = jnp.where(within & (larger > -jnp.inf), smaller - larger, -1)
            term = jnp.where(within, larger + log1mexp(jnp.maximum(gap, -1e4)), term)
        term = term if self.failed is None else jnp.where(failed == 1, term, above)
        return term if self.entry is None else term - tails(entry)[1]

    def is_possible(self, row: Row) -> Any:
        time, (failed, after, entry) = row[self.time], self.ends(row)
        ordered = (entry >= 0) & (after >= 0) & (after <= time) & (entry <= time) & (time < jnp.inf)
        return ordered & ((failed == 0) | ((failed == 1) & (time > 0) & ((after == time) | (entry < time))))

    def as_model(self, prior: Any) -> Model:
        return Model(log_likelihood=self, response=self.time, prior=prior, family=self)
