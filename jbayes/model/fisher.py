"""Jeffreys' prior from the Fisher information, I = Σ over rows of E[(∂ log f/∂u)²], on the unconstrained scale u.

The score comes from automatic differentiation, and its expectation from quadrature over the response. That is dear, so
a section is first probed: where log I is a straight line in u, as for every location, scale and rate, the line is used.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution, biject_to
from numpyro.distributions.constraints import Constraint
from scipy.special import ndtr

from jbayes._jax import loops
from jbayes.model import weights
from jbayes.model.beliefs import Model
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Priors
from jbayes.model.space import Parameters, Space
from jbayes.numerics.gradients import tangent_of
from jbayes.numerics.trees import take
from jbayes.priors.improper import Unnormalised
from jbayes.priors.jeffreys import Jeffreys
from jbayes.priors.normalising import normalise
from jbayes.priors.spread import centre_and_spread, from_uniform, is_real, moments_of

# Three rules for an expectation over the response. `_nodes` chooses among them.
_NORMAL_SCORES = np.linspace(-5.2, 5.2, 32)
_SINH = np.linspace(-3.2, 3.2, 64)
_LATTICE = np.arange(128)

# A rule that loses more of the response's mass than this would give a wrong number, so the information is then NaN.
_MOST_OVERFLOWED, _MOST_MISSED = 1e-5, 3e-3
# A prior cannot be derived where log √I changes its shape with the other parameters by more than this, beyond rounding,
_MOST_CHANGE_OF_SHAPE = 2e-3
# or where the squared mean of the score, which should be zero, is more than this share of I.
_MOST_BIAS = 0.1


def derive(model: Model, section: Section, priors: Priors, space: Space) -> Priors:
    """The priors, with each `Jeffreys` replaced by its density. `space` treats them as flat."""
    if not any(isinstance(prior, Jeffreys) for prior in priors.values()):
        return priors
    powers = model.family.jeffreys_powers
    priors = {
        name: _Power(powers[name], prior.support)
        if isinstance(prior, Jeffreys)
        and name in powers
        and not jax.tree.leaves(prior.support)
        and not hasattr(prior.support, "upper_bound")
        else prior
        for name, prior in priors.items()
    }
    if not any(isinstance(prior, Jeffreys) for prior in priors.values()):
        return priors
    # The information is probed with the other parameters at their centre, and at two places shifted from it.
    shifts = 0.7 * np.cos(1 + np.outer([0, 1, 2], 2.1 + np.arange(space.dimension))) * [[0], [1], [1]]
    linear = {
        name: space.typical[name] + 0.4 * shifts[:, :1].reshape(-1, *[1] * len(shape))
        for name, shape in space.linear_shapes.items()
    }
    others = jax.vmap(lambda shift: space.constrain(space.centre + shift)[0])(jnp.asarray(shifts.tolist())) | linear
    model, section, others = lax.stop_gradient((model, section, others))
    return {
        name: _Derived(_Information(model, section, name, prior.support), others)
        if isinstance(prior, Jeffreys)
        else prior
        for name, prior in priors.items()
    }


class _Power(Unnormalised):
    """A Jeffreys prior that a ready model knows to be a power of the parameter."""

    def __init__(self, power: float, support: Constraint) -> None:
        self._power, self._support = power, support
        super().__init__()

    def log_prob(self, value: ArrayLike) -> Array:
        return self._power * jnp.log(value) if self._power else jnp.zeros_like(value)


class _Information:
    """A section's Fisher information about one parameter."""

    def __init__(self, model: Model, section: Section, name: str, support: Constraint) -> None:
        self.model, self.section, self.name, self.support = model, section, name, support

    def _response(self, others: Parameters, row: Row) -> Callable[[Array], Distribution]:
        return lambda u: self.model.observation({**others, self.name: biject_to(self.support)(u)}, row)

    def sums(
        self, u: Array, others: Parameters, wanted: Array | bool = True, curved: Array | bool = True
    ) -> Float[Array, " 3"]:
        """I; the part of it that a score linear in the response would not give; and the squared mean of the score."""

        def of_row(row: Row) -> Array:
            return _expectations(self._response(others, row), u, curved)

        section = self.section
        if section.stage(lambda row: jax.tree.leaves(self._response(others, row)(u))).is_constant:
            return _only_if(wanted, lambda: of_row(section.row(0)))
        section = replace(section.without_gradient(), end=jnp.where(wanted, section.end, 0))

        def add(total: Array, row: Row, real: Array) -> Array:
            return total + jnp.where(real, weights.times(self.model.weight, row, of_row(row)), 0)

        return section.fold(add, jnp.zeros(3))


def _only_if(wanted: Array | bool, compute: Callable[[], Array]) -> Array:
    """Three numbers, or zeros. Unlike `cond`, under `vmap` it costs nothing if no lane wants them."""
    return loops.fori_loop(0, jnp.asarray(wanted, int), lambda *_: compute(), jnp.zeros(3))


def _expectations(response: Callable[[Array], Distribution], u: Array, curved: Array | bool) -> Array:
    """One row's terms of `_Information.sums`. A count whose score is not `curved` in it needs no quadrature."""
    at = response(u)
    if at.shape():
        raise ValueError("Cannot derive a Jeffreys prior: the likelihood must be of one number a row.")
    centre = slope = known = jnp.zeros(())
    if at.is_discrete and moments_of(at) is not None:
        # The part of the score that is linear in the response has a known variance, so no lattice need resolve it.
        centre, mean_slope = jax.jvp(lambda u: response(u).mean.astype(float), (u,), (jnp.ones_like(u),))
        slope = jnp.where(at.variance > 0, mean_slope / at.variance, 0)
        known = slope * mean_slope
    else:
        curved = True

    def by_quadrature() -> Array:
        y, log_width = _nodes(at)
        log_pdf, score = jax.jvp(lambda u: response(u).log_prob(y), (u,), (jnp.ones_like(u),))
        usable = at.support(y) & jnp.isfinite(log_pdf + score)  # type: ignore[misc]
        log_weight = jnp.asarray((-(_NORMAL_SCORES**2) / 2).tolist()) if log_width is None else log_pdf + log_width
        weight = jax.nn.softmax(jnp.where(usable, log_weight, -jnp.inf))
        # Responses that overflow, or a rule that misses some of the mass, would give a wrong number.
        if log_width is None:
            lost = jnp.sum(jnp.where(usable, 0, jax.nn.softmax(log_weight))) > _MOST_OVERFLOWED
        else:
            lost = (not at.is_discrete) & (
                jnp.abs(jnp.sum(jnp.where(usable, jnp.exp(log_weight), 0)) - 1) > _MOST_MISSED
            )
        weight = jnp.where(lost, jnp.nan, weight)
        rest = jnp.where(usable, score - slope * (y - centre), 0)
        square = jnp.sum(weight * rest**2)
        return jnp.stack([square, square, jnp.sum(weight * rest) ** 2])

    return _only_if(curved, by_quadrature).at[0].add(known)


def _nodes(at: Distribution) -> tuple[Array, Array | None]:
    """Responses and the log widths of their cells. None for widths means that they are at even normal scores."""
    if at.is_discrete:
        if moments_of(at) is None:
            return jnp.asarray(_LATTICE), jnp.zeros(())
        sd = jnp.sqrt(at.variance)
        stride = jnp.maximum(jnp.floor(sd / 8), 1)
        first = jnp.maximum(jnp.round(at.mean - 40 * stride), 0)
        return first + stride * _LATTICE + jnp.floor(stride / 2), jnp.zeros(())
    if (y := from_uniform(at, jnp.asarray(ndtr(_NORMAL_SCORES).tolist()))) is not None:
        return y, None
    (centre, spread), transform = centre_and_spread(at), biject_to(at.support)
    if hasattr(at, "concentration"):  # a small shape has a long tail on the log scale, which its moments do not show
        centre, spread = transform.inv(at.mean), jnp.maximum(spread, jnp.minimum(0.5 / at.concentration, 20))
    v = centre + spread * np.sinh(_SINH) * 1.5
    return transform(v), transform.log_abs_det_jacobian(v, transform(v)) + jnp.log(
        1.5 * spread * np.cosh(_SINH) * (_SINH[1] - _SINH[0])
    )


class _Derived(Unnormalised):
    """The Jeffreys prior √I. `others` holds three values of each parameter, of which the density uses the first."""

    def __init__(self, information: _Information, others: Parameters) -> None:
        self._support, self._information = information.support, information
        self._others = take(others, 0)
        super().__init__()
        eps, real = float(jnp.finfo(jnp.result_type(float)).eps), is_real(self._support)
        steps = np.array(
            [0.011, 0.37, 2.9, 41.0, eps**-0.3] if real else [0.13, 0.9, 2.3, 0.16 * -np.log(eps), 0.2 * -np.log(eps)]
        )
        probes = jnp.asarray(np.concatenate([-steps[::-1], steps]).tolist())
        total, curved, bias = jax.vmap(jax.vmap(information.sums, (0, None), 1), (None, 0), 1)(probes, others)
        log_roots, rounding = jnp.log(total) / 2, 30 * eps**0.5

        # On a log or logit scale the outer probes may be lost to overflow, and the line is then continued past them.
        found = jnp.isfinite(log_roots[0])
        first, last = jnp.argmax(found), len(probes) - 1 - jnp.argmax(found[::-1])
        self._slope = (log_roots[0, last] - log_roots[0, first]) / (probes[last] - probes[first])
        on_line = jnp.abs(log_roots[0] - log_roots[0, first] - self._slope * (probes - probes[first])) < rounding
        silent = jnp.all(total[0] == 0)  # the rows say nothing of it
        self._straight = silent | (jnp.all(on_line) if real else jnp.all(on_line | ~found) & (found.sum() >= 6))
        self._slope = jnp.where(silent | (jnp.abs(self._slope) * probes[-1] < rounding), 0, self._slope)
        self._curved = jnp.any(curved > rounding * total)
        far = np.inf if real else -0.55 * np.log(eps)
        self._limits = jnp.where(found[0] | real, -far, probes[first]), jnp.where(found[-1] | real, far, probes[last])

        # Its shape must be the same wherever the other parameters stand, and the score must have a mean of zero.
        gap = (log_roots[1:] - log_roots[0])[:, 3:-3]
        spread = jnp.nanmax(gap, axis=1) - jnp.nanmin(gap, axis=1)
        self.derivable = silent | (
            ~jnp.any(spread > _MOST_CHANGE_OF_SHAPE + rounding)
            & ~jnp.any((bias > _MOST_BIAS * total)[:, 3:-3])
            & jnp.isfinite(log_roots[0]).any()
        )

    def _log_root(self, u: Array) -> Array:
        """log √I, continued as a straight line past where rounding would spoil it."""

        def direct(u: Array) -> Array:
            found = self._information.sums(u, self._others, ~self._straight, self._curved)[0]
            return jnp.log(jnp.where(self._straight, 1, found)) / 2

        held = lax.stop_gradient(jnp.clip(u, *self._limits))
        log_root, slope = lax.stop_gradient(jax.jvp(direct, (held,), (jnp.ones_like(held),)))
        slope = jnp.nan_to_num(slope, posinf=0, neginf=0)
        beyond = lax.stop_gradient(u) - held
        return jnp.where(self._straight, self._slope * u, log_root + slope * beyond + tangent_of(slope * u))

    def log_prob(self, value: ArrayLike) -> Array:
        transform = biject_to(self._support)
        u = transform.inv(jnp.asarray(value, float))
        return self._log_root(u) - transform.log_abs_det_jacobian(u, value)

    def log_mass(self) -> Array:
        found = normalise(lambda u: lax.stop_gradient(self._log_root(u)), 1e4 if is_real(self._support) else 80.0)
        return jnp.where(found.proper & ~self._straight, found.log_mass, jnp.nan)
