"""The summaries of a section over the posterior of the shared parameters, and how far they may be off.

That posterior is stood for by a stratified sample or by *sigma points*: its centre, and one point on either side of
it along each of its d axes, as in the unscented transform.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes._jax import host
from jbayes.engines.contract import (
    LEVELS,
    QUANTILE_LEVER,
    Engine,
    Hint,
    Report,
    Solution,
    existing_moments,
    worst_error,
)
from jbayes.engines.pooled.conditional import EFFORTS, Conditioned, GivenShared
from jbayes.engines.pooled.law import (
    PooledLaw,
    given,
    shared_points,
    sigma_weights,
    stratified_error,
    stratified_sample,
)
from jbayes.engines.quadrature.engine import Placement
from jbayes.engines.quadrature.grid import Grid
from jbayes.engines.quadrature.mixture_law import unseen
from jbayes.model.density import Density
from jbayes.model.inspection import Layout
from jbayes.model.status import Status

_MOST_NODES = 2**23  # of all a section's components, which take about 200 bytes each
_FEWEST_COMPONENTS = 64
# Sigma points are exact to second order in the share of a section's sd that the shared parameters cause. What is left
# is about the cube of that share times the skewness of their posterior, which is under this many.
_THIRD_ORDER = 3.0
_EVIDENCE_TOL = 0.1  # nats; a log evidence that may be further off is NaN


@dataclass(frozen=True)
class Pooled(Engine):
    """`count` values of the shared parameters stand for their posterior. None means the sigma points."""

    name: ClassVar[str] = "quadrature"
    suits_accelerator: ClassVar[bool] = True

    rule: Conditioned
    count: int | None
    shared_dimension: int

    def work(self, dimension: int) -> int:
        return (self.count or 2 * self.shared_dimension + 1) * self.rule.work(dimension)

    def compiled_from(self, dimension: int) -> int:
        return 2**17

    def in_lockstep(self, dimension: int) -> bool:
        return self.count is None and self.rule.in_lockstep(dimension)

    def can_mend(self, errors: np.ndarray) -> np.ndarray:
        """More values of the shared parameters are no help where the section's own search was unsure."""
        return np.isfinite(errors) | (self.rule.effort == "searched")

    def place(self, density: Density, key: Array | None, hint: Hint) -> Placement:
        return self.rule.place(density, key, hint)

    def build(self, density: Density, anchor: Placement, tol: Array | float) -> Solution:
        table, findings = shared_points(density), anchor.findings
        if self.count is None:
            values, weight = table.sigma_points, sigma_weights(2 * self.shared_dimension + 1)
        else:
            values, weight = stratified_sample(table, self.count)
        parts: GivenShared = host.vmap(lambda values: self.rule.solve(given(density, values), anchor))(values)
        # A component that has failed is left out, and its weight counts as error.
        is_sound = jnp.isfinite(parts.log_evidence + parts.evidence_error + parts.moments.sd.sum(axis=1))
        lost = jnp.sum(jnp.where(is_sound, 0, weight))
        weight = jnp.where(is_sound, weight, 0) / (1 - lost)
        means, sds, of_means, of_sds, of_cdfs = (jnp.where(is_sound, x.T, 0) for x in parts.moments[:5])

        mean = jnp.sum(weight * means, axis=1)
        squares = (means - mean[:, None]) ** 2 + sds**2
        sd = jnp.sqrt(jnp.sum(weight * squares, axis=1))
        usual_sd = jnp.sum(weight * sds, axis=1)
        shared_share = jnp.sqrt(jnp.maximum(1 - (usual_sd / sd) ** 2, 0)).max()
        of_mean, of_sd = jnp.sum(weight * sds * of_means, axis=1), jnp.sum(weight * sds**2 * of_sds, axis=1) / sd

        law = PooledLaw(parts.law, weight, parts.log_evidence, anchor, self.rule, self.count is None)
        quantiles, of_quantiles = law.quantiles_and_misses(density, jnp.array(LEVELS), jnp.sum(weight * of_cdfs), True)
        # The evidence of this section given all the others is the harmonic mean of its evidences.
        log_inverses = jnp.where(weight > 0, -parts.log_evidence, -jnp.inf)
        inverses = jnp.exp(log_inverses - log_inverses.max())
        log_evidence = -jnp.log(jnp.sum(weight * inverses)) - log_inverses.max()
        inverses /= jnp.sum(weight * inverses)
        if self.count is None:
            # Its points lean on a parabola through those evidences, which holds only while they hardly differ.
            scatter = jnp.sqrt(jnp.sum(weight * (inverses - 1) ** 2))
            of_rule, of_evidence = _THIRD_ORDER * shared_share**3 + shared_share * scatter**2, scatter**3
        else:
            of_mean += stratified_error(weight, means)
            of_sd += stratified_error(weight, squares) / (2 * sd)
            of_rule, of_evidence = jnp.zeros(()), stratified_error(weight, inverses)
        has_evidence = (of_evidence < _EVIDENCE_TOL) & jnp.isfinite(density.space.log_prior_mass())

        mean, sd = existing_moments(mean, sd, findings.moments)
        status = jnp.where(table.report.status > Status.INACCURATE, table.report.status, findings.status)
        status = jnp.where(findings.status > Status.INACCURATE, findings.status, status)
        evaluations = findings.evaluations + self.work(density.space.dimension)
        report = Report(mean, sd, quantiles, jnp.where(has_evidence, log_evidence, jnp.nan), lost, status, evaluations)
        error = (
            worst_error(report, (of_mean, of_sd, of_quantiles), density.space.fixed) + of_rule + QUANTILE_LEVER * lost
        )
        error += shared_share * table.report.error / 2 + self._unseen(density, anchor, report)
        return Solution(law, report._replace(error=findings.error(error)))

    def _unseen(self, density: Density, anchor: Placement, report: Report) -> Array:
        """The error from modes and far places that the anchor's search saw and its rule does not reach."""
        rule, findings = anchor
        if isinstance(rule, Grid):
            return findings.missed(rule.misses, density.space, (rule.centre, rule.cholesky), report.mean, report.sd)
        return unseen(density, rule, findings, report, jnp.asarray(self.rule.work(density.space.dimension)))


def pooled_rungs(layout: Layout, shared_dimension: int, is_near_normal: bool) -> list[Engine]:
    """The ladder for a section of a model with shared parameters, cheapest first."""
    near, wide, searched = map(Conditioned, EFFORTS)
    steps: list[tuple[Conditioned, int | None]] = [(near, 2**11), (wide, 2**11), (near, 2**14)]
    if is_near_normal:
        steps = [(near, None), (near, 2**8), (near, 2**11), (wide, 2**8), (wide, 2**12), (searched, None)]
    steps += [(searched, 2**10), (searched, 2**13)]

    def affordable(rule: Conditioned, count: int | None) -> int | None:
        most = 1 << (_MOST_NODES // rule.work(layout.dimension)).bit_length() - 1
        return count and min(count, max(most, _FEWEST_COMPONENTS))

    wanted = [(rule, affordable(rule, count)) for rule, count in steps if rule == searched or not layout.needs_care]
    return [Pooled(rule, count, shared_dimension) for rule, count in dict.fromkeys(wanted)]
