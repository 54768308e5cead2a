"""A section's posterior as a mixture, over values of the shared parameters, of its posteriors given each."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jbayes._jax import host
from jbayes._jax.fusion import constant
from jbayes.engines.contract import Outline
from jbayes.engines.pooled.conditional import CloudLaw, Conditioned
from jbayes.engines.pooled.tabulated import spread_points
from jbayes.engines.quadrature.engine import Placement
from jbayes.engines.quadrature.grid_law import GridLaw
from jbayes.engines.quadrature.mixture import DF
from jbayes.engines.quadrature.smooth_law import QUANTILE_WIDTH, SmoothLaw
from jbayes.model.density import Density
from jbayes.model.sharing import SharedPoints, Values
from jbayes.model.space import Parameters, assemble
from jbayes.numerics.kernels import Kernels
from jbayes.numerics.sobol import Noise
from jbayes.numerics.strata import thinned
from jbayes.numerics.trees import take

_STANDARD_ERRORS = 2.0  # in the error. Gaps between neighbours overstate a stratified sample's, so two are enough.


def shared_points(density: Density) -> SharedPoints:
    known = density.model.known
    assert known is not None and known.points is not None
    return known.points


def given(density: Density, values: Values) -> Density:
    return Density(density.model.given(values), density.section)


def stratified_sample(table: SharedPoints, count: int) -> tuple[Values, Array]:
    """`count` values of the shared parameters, and their weights."""
    places, log_weight = take((table.strata, table.log_strata_weight), thinned(len(table.strata), count))
    return take(table.values, places), jax.nn.softmax(log_weight)


def stratified_error(weight: Array, terms: Array) -> Array:
    """Of a weighted mean of terms, on a last axis, over a stratified sample: from the gaps between neighbours."""
    parts = weight * (terms - jnp.sum(weight * terms, axis=-1, keepdims=True))
    return _STANDARD_ERRORS * jnp.sqrt(jnp.sum((parts[..., ::2] - parts[..., 1::2]) ** 2, axis=-1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PooledLaw(SmoothLaw):
    components: GridLaw | CloudLaw  # along a first axis
    weight: Float[Array, " components"]
    log_evidences: Float[Array, " components"]
    anchor: Placement
    rule: Conditioned
    on_sigma_points: bool = field(metadata={"static": True})

    @property
    def point_count(self) -> int:
        return 8192

    @property
    def most_points(self) -> int:
        return 2**15

    def outline(self) -> Outline:
        best = self.anchor.findings.best
        return Outline(best.position, best.cholesky)

    def kernels(self, density: Density, rows: list[int], width: float) -> Kernels:
        def of_component(law: GridLaw | CloudLaw, share: Array) -> Kernels:
            own = law.kernels(density, rows, width)
            # One of no weight may hold anything.
            filled = (jnp.where(share > 0, jnp.broadcast_to(x, own.centre.shape), 1) for x in own[1:])
            return Kernels(jnp.where(share > 0, share * own.weight, 0), *filled)

        weight, *rest = host.vmap(of_component)(self.components, self.weight)
        return Kernels(weight.ravel(), *(jnp.swapaxes(x, 0, 1).reshape(len(rows), -1) for x in rest))

    def cdf_error(self, density: Density, rows: list[int], x: Array) -> Array | float:
        if self.on_sigma_points:
            return 0.0
        below = host.vmap(lambda law: law.kernels(density, rows, QUANTILE_WIDTH).cdf(x)[0], out_axes=-1)(
            self.components
        )
        return stratified_error(self.weight, jnp.where(self.weight > 0, below, 0))

    def points(self, density: Density, noise: Noise) -> tuple[Parameters, Array]:
        """Each has shared values of its own. It is weighted as a draw from the section's posterior given those."""
        table, dimension = shared_points(density), density.space.dimension
        places, log_weight = spread_points(table, noise)
        shared, steps = take(table.values, places), noise.normal()[dimension:][: density.space.linear_size]
        if self.on_sigma_points:
            u, log_proposal = self._propose(take(self.components, 0), noise, dimension)
            log_evidence = self._log_evidence_at(table.standard[places])
        else:
            u, log_proposal, log_evidence = self._propose_each(density, shared, noise)

        def evaluate(values: Values, u: Array, steps: Array) -> tuple[Array, Array]:
            own = given(density, values)
            node = own.node(u, steps)
            return node.values, node.log_density - jnp.nan_to_num(own.space.log_prior_mass())

        values, log_density = host.vmap(evaluate, (0, 1, 1), -1)(shared, u, steps)
        own = {name: jnp.moveaxis(x, -1, 0) for name, x in assemble(values, density.space.shapes).items()}
        return own | shared, log_weight + log_density - log_proposal - log_evidence

    def log_evidence_given(self, density: Density, shared: Values) -> tuple[Array, Array]:
        """At each of these shared values, and its error."""
        found = host.vmap(lambda values: self.rule.solve(given(density, values), self.anchor))(shared)
        return found.log_evidence, found.evidence_error

    def points_given(self, density: Density, shared: Values, noise: Noise) -> tuple[Parameters, Array]:
        """The noise's points, dealt out among these shared values, by value and point. A value's weights sum to 1."""
        space, count = density.space, len(next(iter(shared.values())))
        is_cloud = isinstance(self.components, CloudLaw)
        standard = noise.student(space.dimension, DF) if is_cloud else noise.uniform()[: space.dimension]

        def one(values: Values, standard: Array, steps: Array) -> tuple[Parameters, Array]:
            own = given(density, values)
            if isinstance(law := self.rule.solve(own, self.anchor).law, GridLaw):
                u, log_proposal = law.propose(standard, False)
            else:
                u = law.mixture.carry(standard)
                log_proposal = law.mixture.prepared().log_pdf(u)
            parameters, log_density = own.draws(u, steps)
            repeated = {name: jnp.broadcast_to(x, (u.shape[1], *x.shape)) for name, x in values.items()}
            return parameters | repeated, jax.nn.softmax(log_density - log_proposal)

        dealt = (x.reshape(len(x), count, -1) for x in (standard, noise.normal()[space.dimension :]))
        return host.vmap(one, (0, 1, 1))(shared, *dealt)

    @staticmethod
    def _propose(law: GridLaw | CloudLaw, noise: Noise, dimension: int) -> tuple[Array, Array]:
        if isinstance(law, GridLaw):
            return law.propose(noise.uniform(), noise.is_wide)
        mixture = law.mixture.widened() if noise.is_wide else law.mixture
        u = mixture.carry(noise.student(dimension, DF))
        return u, mixture.prepared().log_pdf(u)

    def _propose_each(self, density: Density, shared: Values, noise: Noise) -> tuple[Array, Array, Array]:
        """For each value of the shared parameters: a point, its log proposal density, and the log evidence."""

        def one(values: Values, uniform: Array) -> tuple[Array, Array, Array]:
            found = self.rule.solve(given(density, values), self.anchor)
            if isinstance(found.law, CloudLaw):
                return uniform, uniform[0], found.log_evidence
            u, log_proposal = found.law.propose(uniform[:, None], noise.is_wide)
            return u[:, 0], log_proposal[0], found.log_evidence

        u, log_proposal, log_evidence = host.vmap(one)(shared, noise.uniform().T)
        if isinstance(self.components, CloudLaw):
            return *self._propose(take(self.components, 0), noise, density.space.dimension), log_evidence
        return u.T, log_proposal, log_evidence

    def _log_evidence_at(self, standard: Array) -> Array:
        """The log evidence at standardised shared values, by parabolas through the sigma points."""
        middle, (up, down) = self.log_evidences[0], self.log_evidences[1:].reshape(2, -1)
        steps = standard / np.sqrt(len(up))
        return middle + jnp.sum(steps * (up - down) / 2 + steps**2 * ((up + down) / 2 - middle), axis=1)


def sigma_weights(count: int) -> Array:
    """Equal weights for the sigma points, but none for the centre, which is only there to compare the others with."""
    return constant(np.append(0, np.full(count - 1, 1 / (count - 1))))
