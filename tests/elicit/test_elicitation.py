"""Elicitation recovers known priors from their own quantiles."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb

LEVELS = [0.05, 0.25, 0.5, 0.9]


def quantiles(distribution, levels=LEVELS):
    return dict(zip(levels, distribution.ppf(levels), strict=True))


@pytest.mark.parametrize(
    ("family", "arguments", "truth"),
    [
        (dist.Normal, {"loc": 2e6, "scale": 0.3}, stats.norm(2e6, 0.3)),
        (dist.StudentT, {"df": 3, "loc": -1, "scale": 2e-4}, stats.t(3, -1, 2e-4)),
        (dist.Gamma, {"concentration": 0.3, "rate": 400}, stats.gamma(0.3, scale=1 / 400)),
        (dist.Gamma, {"concentration": 900, "rate": 0.02}, stats.gamma(900, scale=50)),
        (dist.InverseGamma, {"concentration": 1.5, "rate": 4}, stats.invgamma(1.5, scale=4)),
        (dist.LogNormal, {"loc": -3, "scale": 2}, stats.lognorm(2, scale=np.exp(-3))),
        (dist.Beta, {"concentration1": 0.5, "concentration0": 300}, stats.beta(0.5, 300)),
        (dist.Beta, {"concentration1": 0.4, "concentration0": 0.6}, stats.beta(0.4, 0.6)),
        (dist.Weibull, {"scale": 12, "concentration": 3}, stats.weibull_min(3, scale=12)),
        (dist.Exponential, {"rate": 7}, stats.expon(scale=1 / 7)),
        (dist.HalfNormal, {"scale": 7}, stats.halfnorm(scale=7)),
        (dist.HalfCauchy, {"scale": 7}, stats.halfcauchy(scale=7)),
        (dist.Logistic, {"loc": 1, "scale": 2}, stats.logistic(1, 2)),
        (dist.Cauchy, {"loc": 1, "scale": 2}, stats.cauchy(1, 2)),
        (dist.Gumbel, {"loc": 1, "scale": 2}, stats.gumbel_r(1, 2)),
        (dist.Laplace, {"loc": 1, "scale": 2}, stats.laplace(1, 2)),
    ],
)
def test_a_family_from_its_own_quantiles(family, arguments, truth):
    found = jb.elicit.from_quantiles(quantiles(truth), family)
    assert {name: float(getattr(found.prior, name)) for name in arguments} == pytest.approx(arguments, rel=1e-4)
    assert found.misfit < 1e-4


@pytest.mark.parametrize(
    ("low", "high", "truth"),
    [
        (-np.inf, np.inf, stats.norm(3, 2)),
        (0, np.inf, stats.gamma(4, scale=3)),
        (5, np.inf, stats.gamma(4, 5, 3)),
        (-np.inf, 100, stats.pearson3(-1, 88, 6)),
        (0, 1, stats.beta(2, 5)),
        (-20, 80, stats.beta(2, 5, -20, 100)),
    ],
)
def test_percys_rule(low, high, truth, float64):
    x = truth.ppf(LEVELS)
    for stated in {"mean": truth.mean(), "sd": truth.std()}, {"quantiles": quantiles(truth)}:
        prior = jb.priors.percy(low, high, **stated)
        np.testing.assert_allclose(prior.log_prob(x), truth.logpdf(x), atol=1e-4)
        assert (prior.mean, prior.variance) == pytest.approx(truth.stats(), rel=1e-4)


def test_the_canadian_shrp_prior():
    slope, sigma = stats.t(18, 0.08, np.sqrt(30 / 18 / 500)), stats.gengamma(9, -2, scale=np.sqrt(15))
    for scatter, k in (quantiles(sigma, [0.5, 0.95]), None), (sigma.median(), 20):
        found = jb.elicit.cshrp(quantiles(slope), scatter, k).prior.to_cshrp()
        assert tuple(map(float, found)) == pytest.approx((0.08, 500, 30, 20), rel=1e-4)


def curve(p, age):
    return p["initial"] + p["rate"] * (age / 10) ** p["exponent"]


GUESS = {"initial": dist.Normal(1, 0.1), "rate": dist.Gamma(2, 4), "exponent": dist.Gamma(36, 24), "sigma": None}


def test_a_prior_from_when_a_threshold_is_reached():
    rng = np.random.default_rng(0)
    initial, rate, exponent = rng.normal(1, 0.1, 10**6), rng.gamma(9, 1 / 7, 10**6), rng.gamma(36, 1 / 24, 10**6)
    said = dict(zip(LEVELS, np.quantile(10 * ((2.7 - initial) / rate) ** (1 / exponent), LEVELS), strict=True))
    found = jb.elicit.from_observables(GUESS, {"life": (jb.elicit.crossing(curve, 2.7), said)}, free=["rate"])
    assert (found.prior["rate"].concentration, found.prior["rate"].rate) == pytest.approx((9, 7), rel=0.03)
    assert found.prior["initial"] is GUESS["initial"] and found.misfit < 0.02
    assert list(pd.DataFrame(found.answers).said) == list(said.values())


def test_a_g_prior_from_predictions():
    table = pd.DataFrame({"who": list("ABABABAB"), "age": np.repeat([2.0, 6, 12, 20], 2)})
    table["iri"] = np.where(table.who == "A", 1 + 0.04 * table.age, 0.8 + 0.07 * table.age)
    prior = jb.elicit.from_predictions(table[table.who == "A"], "iri", "age", worth=2, scatter=0.1).prior
    np.testing.assert_allclose(prior.mean, [1, 0.04])
    np.testing.assert_allclose(prior.relative_precision, [[2, 20], [20, 292]])
    assert stats.invgamma(prior.df / 2, scale=prior.sum_squares / 2).median() == pytest.approx(0.01)
    pooled = jb.elicit.from_predictions(table, "iri", "age", scatter={0.1: 0.05, 0.9: 0.2}, expert="who").prior
    np.testing.assert_allclose(pooled.components.mean, [[1, 0.04], [0.8, 0.07]])
    with pytest.raises(ValueError, match="who='A' fit exactly"):
        jb.elicit.from_predictions(table, "iri", "age", expert="who")


def life(threshold, median):
    return jb.elicit.crossing(curve, threshold), {0.05: 0.8 * median, 0.5: median, 0.95: 1.3 * median}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jb.elicit.from_quantiles({0.05: 12, 0.5: 8}), r"0.5 quantile \(8\) must be above the 0.05"),
        (lambda: jb.elicit.from_quantiles({5: 8, 95: 12}), "between 0 and 1"),
        (lambda: jb.elicit.from_quantiles({0.1: -1, 0.9: 2}, dist.Gamma), "must be inside"),
        (lambda: jb.elicit.from_quantiles({0.5: 1}), "as many quantiles"),
        (lambda: jb.elicit.from_quantiles({0.05: 0, 0.94: 1, 0.95: 100}), "contradict"),
        (lambda: jb.priors.percy(0, 1, mean=0.5, sd=0.6), r"sd must be in \(0, 0.5\)"),
        (lambda: jb.elicit.cshrp({0.1: 0, 0.9: 1}, 0.3), "one and k"),
        (lambda: jb.elicit.from_observables(GUESS, {"a": life(2.7, 12), "b": life(3.5, 8)}), "contradict"),
        (lambda: jb.elicit.pool([dist.Gamma(1, 1), jb.priors.Flat()]), "must be proper"),
    ],
)
def test_answers_that_cannot_be_used(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_guess_in_the_wrong_units_still_finds_the_prior():
    said = {"median": (lambda p: p["scale"] * np.log(2) ** 0.5, {0.05: 15_000, 0.5: 30_000, 0.95: 60_000})}
    assert jb.elicit.from_observables({"scale": dist.Gamma(4, 0.25)}, said).misfit < 0.2
