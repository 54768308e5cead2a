"""One mechanism for every likelihood of the form f(x|θ) = exp{a(x)·b(θ) + n(x)·d(θ) + c(x)}.

n is 1 unless a row has an exposure. A prior ∝ exp{k₁b(θ) + k₂d(θ)} becomes the posterior by adding Σa and Σn to k.
So does a beta, gamma or normal prior whose log density has two terms that span b and d. Whether they do is found
numerically, by least squares at a few values of θ.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.tree_util import PyTreeDef

from jbayes._jax import host
from jbayes._jax.traces import Traced
from jbayes.engines.conjugate import scalars
from jbayes.engines.conjugate.law import EVIDENCE_TOLERANCE, Update
from jbayes.model import weights
from jbayes.model.beliefs import Model, PriorBySection
from jbayes.model.family import Family, Origin, StatedPrior
from jbayes.model.section import Row, Section
from jbayes.model.sharing import Numbers, Prior, Priors, Shared
from jbayes.model.status import Status
from jbayes.priors import Flat, Jeffreys, NaturalConjugate, NormalInverseGamma
from jbayes.priors.natural import ByKernel

ScalarPrior = scalars.Beta | scalars.Gamma | scalars.Normal
# A mixture's weights and its stacked components, or None and a single prior.
ConjugatePrior = tuple[Numbers | None, ScalarPrior | NormalInverseGamma]
_Value = TypeVar("_Value")

_PROBES = np.linspace(-7, 7.1, 48)  # those values of θ, on the logit, log or plain scale
_ROUNDINGS = 4  # units in the last place that computing a term may cost


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """A likelihood of that form. A subclass gives θ's name, the statistics a and n, and the functions b and d."""

    def parameter(self, stated: Priors) -> str | None:
        """The name of θ. None where this prior, or the censoring, takes the model outside the family."""
        raise NotImplementedError

    def statistics(self, name: str, row: Row) -> tuple[Array, Array | float]:
        """A row's a and n."""
        raise NotImplementedError

    def b(self, name: str, theta: Array) -> Array:
        raise NotImplementedError

    def d(self, name: str, theta: Array) -> Array:
        raise NotImplementedError

    def log_likelihood_and_size(self, model: Model, name: str, theta: Array, row: Row) -> tuple[Array, Array]:
        """A row's log likelihood, and the size of the numbers that cancel in it, to which rounding is in proportion."""
        term = jnp.sum(model.row_log_likelihood({name: theta}, row))
        return term, jnp.abs(term) + 1

    def bound(self, stated: StatedPrior, *names: str) -> dict[str, Prior]:
        """`select`, with b and d given to a natural conjugate prior."""
        priors = self.select(stated, *names)
        if (natural := self._natural(stated)) is None:
            return priors
        name, prior = natural
        return {name: prior.bind(lambda theta: self.b(name, theta), lambda theta: self.d(name, theta))}

    def _natural(self, stated: StatedPrior) -> tuple[str, NaturalConjugate] | None:
        """The name of θ and its prior, if that is a `NaturalConjugate`."""
        if not isinstance(stated, Mapping) or (name := self.parameter(stated)) is None:
            return None
        return (name, prior) if isinstance(prior := stated[name], NaturalConjugate) else None

    def _sums(self, name: str, section: Section, weight: str | None) -> tuple[Array, Array]:
        return _totals(weight, section, partial(self.statistics, name))

    def conjugate(self, stated: StatedPrior) -> ConjugatePrior | None:
        if not isinstance(stated, Mapping) or (name := self.parameter(stated)) is None:
            return None
        prior, weights = stated[name], None
        if not isinstance(prior, dist.Distribution) or prior.shape():
            return None
        if isinstance(prior, Flat):
            candidates = scalars.uniform_on(prior.support)
        else:
            weights, found = _components(prior)
            candidates = [] if found is None else [found]
        for law in candidates:
            of_b, of_d, of_information = _coefficients(self, name, jax.tree.structure(law))
            if of_b and of_d and (of_information or not isinstance(prior, Jeffreys)):
                return weights, law.plus(of_information) if isinstance(prior, Jeffreys) else law
        return None

    def log_root_information(self, name: str, theta: Array) -> Array:
        """log √I, for Jeffreys' prior. The score has a mean of zero, so E a/n = −d′/b′, and I ∝ d′b″/b′ − d″."""
        b, d = (jax.grad(partial(term, name)) for term in (self.b, self.d))
        return jnp.log(d(theta) * jax.grad(b)(theta) / b(theta) - jax.grad(d)(theta)) / 2

    def update(self, model: Model, prior: ScalarPrior, section: Section) -> Update:
        (name,) = model.priors(section.attributes)
        of_b, of_d, _ = _coefficients(self, name, jax.tree.structure(prior))
        total, count = self._sums(name, section, model.weight)
        posterior = prior.plus([total * x + count * y for x, y in zip(of_b, of_d, strict=True)])
        # Bayes' rule holds at any θ, so the evidence needs no c(x). At the centre nothing large cancels.
        has_evidence = prior.is_proper()
        proper_prior = jax.tree.map(lambda x, y: jnp.where(has_evidence, x, y), prior, posterior)
        (before,), (after,) = proper_prior.marginals(), posterior.marginals()
        centre, spread = lax.stop_gradient(after.outline())
        terms = partial(self.log_likelihood_and_size, model, name, posterior.values(centre)[0, 0])
        log_likelihood, size = _totals(model.weight, section, section.stage(terms))
        log_prior, log_posterior = before.log_pdf(centre)[0, 0], after.log_pdf(centre)[0, 0]
        log_evidence = log_likelihood + (log_prior - log_posterior)
        status = jnp.where(jnp.isfinite(log_likelihood), Status.OK, Status.INVALID_DATA)
        status = jnp.where(posterior.is_proper() | ~jnp.isfinite(total + count), status, Status.IMPROPER)
        (mean,), (variance,) = posterior.moments()
        eps = jnp.finfo(centre.dtype).eps
        error = 8 * eps * jnp.fmax(abs(centre / spread)[0, 0], abs(mean) * variance**-0.5)
        # The three densities are taken up to `error` sds apart, which tells where the prior is steep.
        steepness = jnp.sqrt(2 * abs(log_prior)) * (spread / before.outline()[1])[0, 0]
        rounding = _ROUNDINGS * eps * (size + abs(log_prior)) + error * (error + steepness)
        is_lost = jnp.isfinite(log_likelihood) & (rounding > EVIDENCE_TOLERANCE)
        stated = model.stated_prior(section.attributes)
        assert isinstance(stated, Mapping)  # `conjugate` takes no other
        mixture_weights, _ = _components(stated[name])
        if mixture_weights is None:
            has_evidence &= ~is_lost
        else:  # a mixture's weights are its components' evidences, so the posterior is as doubtful as they are
            error = jnp.where(is_lost, jnp.maximum(error, rounding), error)
        return Update(posterior, jnp.where(has_evidence, log_evidence, jnp.nan), lax.stop_gradient(error), status)

    def closed_terms(
        self, stated: StatedPrior, section: Section, law: Any, weight: str | None = None
    ) -> dict[str, Array]:
        if (natural := self._natural(stated)) is None:
            return super().closed_terms(stated, section, law)
        name, prior = natural
        posterior = prior.plus(*self._sums(name, section, weight))
        return {"k1": jnp.asarray(posterior.k1), "k2": jnp.asarray(posterior.k2)}

    def as_prior(self, stated: StatedPrior, section: Section, law: Any, weight: str | None = None) -> StatedPrior:
        if (natural := self._natural(stated)) is None:
            return super().as_prior(stated, section, law)
        name, prior = natural
        return {name: prior.plus(*self._sums(name, section, weight))}

    def reference(self, priors: Mapping[str, dist.Distribution]) -> StatedPrior | None:
        """The uniform prior, whose posterior is the normalised likelihood."""
        name = self.parameter(priors)
        return None if name is None else {name: Flat(priors[name].support)}


def _totals(
    weight: str | None, section: Section, terms: Callable[[Row], tuple[Array, Array | float]]
) -> tuple[Array, Array]:
    """Two sums over the units. In float32 they are Kahan's: a plain sum of 10,000 like terms can be out by 1."""
    zero = jnp.zeros(())

    def add(sums: list[tuple[Array, Array]], row: Row, real: Array) -> list[tuple[Array, Array]]:
        own = (jnp.where(real, weights.times(weight, row, term), 0) for term in terms(row))
        return [plus(*old, term) for old, term in zip(sums, own, strict=True)]

    def plus(total: Array, compensation: Array, term: Array) -> tuple[Array, Array]:
        if zero.dtype == jnp.float64:
            return total + term, compensation
        new = total + (term - compensation)
        return new, jnp.where(jnp.isfinite(new), (new - total) - (term - compensation), 0)

    (first, _), (second, _) = section.fold(add, [(zero, zero)] * 2)
    return first, second


def _components(prior: dist.Distribution) -> tuple[Numbers | None, ScalarPrior | None]:
    """A mixture's weights and its stacked components, if they are all of one conjugate kind."""
    if isinstance(prior, dist.MixtureSameFamily):
        weights, found = prior.mixing_distribution.probs, scalars.of_distribution(prior.component_distribution)
        return weights, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, weights.shape), found)
    if isinstance(prior, dist.MixtureGeneral):
        parts = [scalars.of_distribution(part) for part in prior.component_distributions]
        if len(set(map(jax.tree.structure, parts))) > 1:
            return None, None
        return prior.mixing_distribution.probs, jax.tree.map(lambda *leaves: jnp.array(leaves, float), *parts)
    return None, scalars.of_distribution(prior)


@lru_cache(maxsize=256)
def _coefficients(family: ExponentialFamily, name: str, kind: PyTreeDef) -> Any:
    """b, d and log √I in the basis of a kind of prior, up to constants. None for one that is not in its span."""
    law = jax.tree.unflatten(kind, [1.0] * kind.num_leaves)

    def terms(u: Array) -> list[Array]:
        return [term(name, law.values(u)) for term in (family.b, family.d, family.log_root_information)]

    with jax.enable_x64(True):
        found = [np.asarray(values, float) for values in host.each(terms, _PROBES)]
    basis = np.column_stack([*law.basis(_PROBES), np.ones(len(_PROBES))])
    size = np.abs(basis).sum(axis=1)

    def in_basis(values: np.ndarray) -> list[float] | None:
        fitted = np.linalg.lstsq(basis / size[:, None], np.nan_to_num(values, posinf=0, neginf=0) / size)[0]
        scale = np.abs(fitted).max()
        if not np.all(np.abs(basis @ fitted - values) <= 1e-9 * size * scale + 1e-12):
            return None
        return [float(f"{x:.10g}") if abs(x) > 1e-10 * scale else 0.0 for x in fitted[:2]]

    return [in_basis(values) for values in found]


@dataclass(frozen=True)
class _StatedFamily(ExponentialFamily):
    """The user's own family. `functions` are a, b, c and d, in that order."""

    response: str
    exposure: str | None
    functions: tuple[Callable[[Array], Array], ...]
    distribution: Callable[[Array, Row], dist.Distribution] | None
    shared: tuple[str, ...] = ()

    def sharing(self, names: tuple[str, ...]) -> "_StatedFamily":
        return replace(self, shared=names)

    def _own(self, named: Mapping[str, _Value]) -> dict[str, _Value]:
        return {name: named[name] for name in named if name not in self.shared}

    def __call__(self, p: Mapping[str, Array], row: Row) -> Array:
        ((name, theta),) = self._own(p).items()
        a, n = self.statistics(name, row)
        return a * self.b(name, theta) + n * self.d(name, theta) + self.functions[2](row[self.response])

    def log_likelihood_and_size(self, model: Model, name: str, theta: Array, row: Row) -> tuple[Array, Array]:
        a, n = self.statistics(name, row)
        parts = a * self.b(name, theta), n * self.d(name, theta), self.functions[2](row[self.response])
        return jnp.sum(model.row_log_likelihood({name: theta}, row)), jnp.sum(sum(map(jnp.abs, parts)))

    @property
    def origin(self) -> Origin:
        return "exponential_family", {**dict(zip("abcd", self.functions, strict=True)), "exposure": self.exposure}

    def traced(
        self,
        of_a_number: Callable[..., Traced],
        of_a_row: Callable[..., Traced],
        row: Mapping[str, jax.ShapeDtypeStruct],
    ) -> "_StatedFamily":
        theta = jax.ShapeDtypeStruct((), jnp.result_type(float))
        distribution = self.distribution and of_a_row(self.distribution, theta, row)
        return replace(self, functions=tuple(map(of_a_number, self.functions)), distribution=distribution)

    def priors(self, stated: StatedPrior) -> Priors:
        if not isinstance(stated, Mapping) or len(stated := self._own(stated)) != 1:
            raise ValueError(f"An exponential family has one parameter, so its prior is a dict of one, not {stated!r}.")
        ((name, prior),) = stated.items()
        if isinstance(prior, Jeffreys):  # it may have no distribution to derive that from
            return {name: ByKernel(partial(self.log_root_information, name), prior.support)}
        return self.bound(stated, name)

    def parameter(self, stated: Priors) -> str:
        return next(iter(stated))

    def statistics(self, name: str, row: Row) -> tuple[Array, Array | float]:
        return self.functions[0](row[self.response]), 1.0 if self.exposure is None else row[self.exposure]

    def b(self, name: str, theta: Array) -> Array:
        return self.functions[1](theta)

    def d(self, name: str, theta: Array) -> Array:
        return self.functions[3](theta)

    def predictive(self, p: Mapping[str, Array], row: Row) -> dist.Distribution | None:
        return self.distribution and self.distribution(next(iter(self._own(p).values())), row)


def exponential_family(
    response: str,
    *,
    a: Callable[[Array], Array],
    b: Callable[[Array], Array],
    c: Callable[[Array], Array] = jnp.zeros_like,
    d: Callable[[Array], Array],
    prior: StatedPrior | PriorBySection,
    shared: Shared = None,
    exposure: str | None = None,
    distribution: Callable[[Array, Row], dist.Distribution] | None = None,
) -> Model:
    """Model a response by your own family, f(x|θ) = exp{a(x)·b(θ) + c(x) + d(θ)}.

    The four functions take and return one number, and are written with JAX.

    Args:
        response: The column of values x.
        a: The sufficient statistic, as a function of x.
        b: The natural parameter, as a function of θ.
        c: The term in x alone. It is needed only for the evidence, and to mark impossible values with −inf.
        d: The term in θ alone.
        prior: A dict of one prior, whose key names θ. A `NaturalConjugate` keeps its form. A beta, gamma or normal
            prior that is conjugate, or a mixture of them, has a closed form. Any other goes to quadrature.
        shared: Priors of parameters that all sections have in common, as in `Model`.
        exposure: A column that multiplies d(θ).
        distribution: A function `(θ, row) -> distribution` of the response, which predictions need.

    Returns:
        The model, for `fit` or `infer`.

    Example:
        A Pareto density is θ·x^(−θ−1), and a gamma is conjugate to it.

        >>> prior = {"index": dist.Gamma(2, 1)}
        >>> pareto = jb.models.exponential_family("x", a=jnp.log, b=jnp.negative, d=jnp.log, prior=prior)
        >>> jb.fit(pareto, pd.DataFrame({"x": [1.2, 3.0, 1.7]})).closed_form()[["shape", "rate"]].round(1)
           shape  rate
        0    5.0   2.8
    """
    family = _StatedFamily(response, exposure, (a, b, c, d), distribution)
    return Model(log_likelihood=family, response=response, prior=prior, shared=shared, family=family)
