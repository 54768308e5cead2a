"""Mixtures of priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from jbayes._jax.graph import is_traced
from jbayes.numerics.trees import take
from jbayes.priors.improper import is_proper
from jbayes.priors.normal_inverse_gamma import InverseChi, NormalInverseGamma


def mixture(priors: Sequence[Any], weights: Any = None) -> Any:
    """Make a weighted average of proper priors. A mixture of conjugate priors keeps its closed form.

    Args:
        priors: NumPyro distributions, or `NormalInverseGamma` priors, or dicts of distributions with the same names.
            Dicts are mixed name by name.
        weights: A weight for each prior, on any scale. By default they are equal.

    Returns:
        A prior that goes wherever one of `priors` would.

    Example:
        >>> prior = jb.priors.mixture([dist.Beta(1, 9), dist.Beta(5, 5)], weights=[3, 1])
        >>> round(float(prior.mean), 2)
        0.2
    """
    priors = list(priors)
    if not is_traced(weights):
        weights = np.ones(len(priors)) if weights is None else np.asarray(weights, float)
        if weights.shape != (len(priors),) or not np.all((weights >= 0) & (weights < np.inf)) or not weights.sum() > 0:
            raise ValueError(f"A mixture of {len(priors)} priors needs as many weights, none negative, not {weights}.")
    weights = weights / weights.sum()
    if all(isinstance(prior, Mapping) and set(prior) == set(priors[0]) for prior in priors):
        return {name: mixture([prior[name] for prior in priors], weights) for name in priors[0]}
    if all(isinstance(prior, NormalInverseGamma) for prior in priors):
        return RegressionMixture.of(weights, priors)
    if not all(isinstance(prior, dist.Distribution) for prior in priors):
        raise TypeError("A mixture takes distributions, or NormalInverseGamma priors, or dicts with the same names.")
    _check_proper(is_proper(prior) for prior in priors)
    return dist.MixtureGeneral(dist.CategoricalProbs(weights), priors, support=_union([p.support for p in priors]))


def _check_proper(verdicts: Iterable[ArrayLike]) -> None:
    if not all(is_traced(proper) or proper for proper in verdicts):
        raise ValueError("Every prior in a mixture must be proper, since the weights rest on each one's evidence.")


def _union(supports: list[Constraint]) -> Constraint | None:
    """The least interval that holds all the supports, or None where they are one and the same."""
    if all(type(support) is type(supports[0]) and not jax.tree.leaves(support) for support in supports):
        return None
    lows, highs = ([getattr(support, end, None) for support in supports] for end in ("lower_bound", "upper_bound"))
    low = None if any(bound is None for bound in lows) else jnp.min(jnp.array(lows, float))
    high = None if any(bound is None for bound in highs) else jnp.max(jnp.array(highs, float))
    if low is None:
        return constraints.real if high is None else constraints.less_than(high)
    return constraints.greater_than(low) if high is None else constraints.interval(low, high)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RegressionMixture:
    """A mixture of `NormalInverseGamma` priors."""

    weights: Float[Array | np.ndarray, " components"]
    components: NormalInverseGamma  # stacked along a first axis

    @classmethod
    def of(cls, weights: Array | np.ndarray, priors: list[NormalInverseGamma]) -> "RegressionMixture":
        traced = is_traced(priors)
        _check_proper(
            p.mean is not None and (traced or min(p.sum_squares, p.df, *np.linalg.eigvalsh(p.relative_precision)) > 0)
            for p in priors
        )
        if len({len(prior.mean) for prior in priors}) > 1:
            raise ValueError("The priors in a mixture must have the same number of coefficients.")
        return cls(weights, jax.tree.map(lambda *leaves: (jnp if traced else np).stack(leaves), *priors))

    def for_coefficients(self, names: Sequence[str]) -> "RegressionMixture":
        take(self.components, 0).for_coefficients(names)
        return self

    def conditional(self, k: int, sigma: Array, *later: Array) -> dist.Distribution:
        """The prior of coefficient k, given σ and the later ones, whose densities reweight the components."""

        def given(prior: NormalInverseGamma) -> tuple[Array, Array, Array]:
            own = prior.conditional(k, sigma, *later)
            terms = [prior.conditional(k + j, sigma, *later[j:]).log_prob(b) for j, b in enumerate(later, 1)]
            return sum(terms, prior.scatter().log_prob(sigma)), own.loc, sigma / own.root

        log_densities, centres, sds = jax.vmap(given)(self.components)
        return dist.MixtureSameFamily(
            dist.CategoricalLogits(jnp.log(self.weights) + log_densities), dist.Normal(centres, sds)
        )

    def scatter(self) -> dist.Distribution:
        """The marginal prior of σ."""
        parts = InverseChi(self.components.sum_squares, self.components.df)
        return dist.MixtureSameFamily(dist.CategoricalProbs(self.weights), parts)


JointPrior = NormalInverseGamma | RegressionMixture  # on all of a regression's parameters together
