"""Jeffreys' prior against the known ones."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.constraints import positive, real, unit_interval
from scipy import special, stats

import jbayes as jb
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.priors import Flat, Jeffreys
from tests.truth import LEVELS

X = np.array([0.5, 2.0, 3.0])
POSITIVE, UNIT, REAL = np.geomspace(1e-3, 1e3, 7), np.array([1e-4, 0.1, 0.45, 0.9, 0.999]), np.linspace(-4.1, 4, 7)


def logistic_information(b):
    chance = special.expit(np.outer(b, X))
    return np.sum(X**2 * chance * (1 - chance), axis=1)


CASES = {
    "bernoulli": (lambda t, p, x: dist.Bernoulli(t), unit_interval, UNIT, lambda t: (t * (1 - t)) ** -0.5),
    "geometric": (lambda t, p, x: dist.Geometric(t), unit_interval, UNIT, lambda t: (1 - t) ** -0.5 / t),
    "poisson": (lambda t, p, x: dist.Poisson(t * x), positive, POSITIVE, lambda t: t**-0.5),
    "exponential rate": (lambda t, p, x: dist.Exponential(t), positive, POSITIVE, lambda t: 1 / t),
    "weibull scale": (lambda t, p, x: dist.Weibull(t, p), positive, POSITIVE, lambda t: 1 / t),
    "weibull shape": (lambda t, p, x: dist.Weibull(p, t), positive, POSITIVE, lambda t: 1 / t),
    "normal sd": (lambda t, p, x: dist.Normal(p * x, t), positive, POSITIVE, lambda t: 1 / t),
    "student slope": (lambda t, p, x: dist.StudentT(4, t * x, p), real, REAL, np.ones_like),
    "gamma shape": (lambda t, p, x: dist.Gamma(t, p), positive, POSITIVE[2:], lambda t: special.polygamma(1, t) ** 0.5),
    "logistic slope": (
        lambda t, p, x: dist.Bernoulli(logits=t * x),
        real,
        REAL,
        lambda t: logistic_information(t) ** 0.5,
    ),
}


def derived(distribution, support, at):
    model = jb.Model(
        likelihood=lambda p, row: distribution(p["theta"], p["other"], row["x"]),
        response="y",
        prior={"theta": Jeffreys(support), "other": dist.Gamma(4, 2)},
    )

    @jax.jit
    def evaluate(x, at):
        prior = Density(model, Section.masked({"x": x, "y": jnp.ones(3)}, jnp.ones(3, bool))).space.priors["theta"]
        return jax.vmap(prior.log_prob)(at), prior.derivable

    return evaluate(X, at)


@pytest.mark.parametrize("name", CASES)
def test_known_priors(name, float64):
    distribution, support, at, truth = CASES[name]
    found, derivable = derived(distribution, support, at)
    assert derivable and np.ptp(found - np.log(truth(at))) < (3e-3 if name == "gamma shape" else 1e-7)


@pytest.mark.parametrize("distribution", [lambda t, p, x: dist.Beta(t, p), lambda t, p, x: dist.Uniform(0, t)])
def test_what_does_not_factor_or_has_a_moving_range_is_refused(distribution, float64):
    assert not derived(distribution, positive, POSITIVE)[1]


def test_a_log_likelihood_is_refused():
    with pytest.raises(ValueError, match="Jeffreys prior needs likelihood="):
        jb.infer(jb.Model(log_likelihood=lambda p, row: -p["a"] * row["y"], prior={"a": Jeffreys(positive)}), {"y": X})


@pytest.mark.slow
def test_it_is_invariant_and_the_uniform_prior_is_not(float64):
    table, rule = pd.DataFrame({"y": [1, 0, 0, 0, 0]}), jb.Quadrature("quick", nodes=64)
    truth = stats.beta(1.5, 4.5)
    evidence = special.betaln(1.5, 4.5) - special.betaln(0.5, 0.5)
    for method in "conjugate", rule:
        post = jb.infer(jb.models.bernoulli("y", {"p": Jeffreys(unit_interval)}), dict(table), method=method)
        np.testing.assert_allclose(post.quantile(LEVELS)["p"], truth.ppf(LEVELS), rtol=1e-3)
        assert post.log_evidence == pytest.approx(evidence, abs=1e-4)

    def through_the_logit(prior):
        model = jb.Model(likelihood=lambda p, row: dist.Bernoulli(logits=p["z"]), response="y", prior={"z": prior})
        return special.expit(jb.infer(model, dict(table), method=rule).quantile(LEVELS)["z"])

    np.testing.assert_allclose(through_the_logit(Jeffreys(real)), truth.ppf(LEVELS), rtol=1e-3)
    # Uniform on p would give Beta(2, 5).
    np.testing.assert_allclose(through_the_logit(Flat(real)), stats.beta(1, 4).ppf(LEVELS), rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "prior"),
    [
        (jb.models.binomial("y", "n", {"p": Jeffreys(unit_interval)}), (0.5, 0.5)),
        (jb.models.geometric("y", {"p": Jeffreys(unit_interval)}), (0, 0.5)),
        (jb.models.poisson("y", prior={"rate": Jeffreys(positive)}), (0.5, 0)),
        (jb.models.exponential("y", prior={"rate": Jeffreys(positive)}), (0, 0)),
        (jb.models.normal("y", mu=0, prior={"sigma": Jeffreys(positive)}), (0, 0)),
        (jb.models.normal("y", sigma=1, prior={"mu": Jeffreys(real)}), (0, 0)),
    ],
)
def test_an_exponential_family_derives_it_in_closed_form(model, prior):
    assert jax.tree.leaves(model.family.conjugate(model.prior)) == list(prior)
