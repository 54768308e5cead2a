"""Every conjugate family against SciPy, and against quadrature and NUTS."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import jbayes as jb
from jbayes import models, priors
from tests.marks import slow_except
from tests.truth import LEVELS, SUMMARIES, dense_grid, of_distribution, worst_miss

Y, N = np.array([3.0, 0, 5, 2]), np.array([6.0, 2, 9, 4])
T, FAILED, ENTRY = np.array([2.5, 7, 4, 11, 6, 3]), np.array([1, 0, 1, 1, 0, 1]), np.array([0, 1, 0, 4, np.nan, 2])
LOGS = np.log(T)
COUNTS, TIMES = pd.DataFrame({"y": Y, "n": N, "any": Y > 0}), pd.DataFrame({"t": T, "failed": FAILED, "entry": ENTRY})
BETA, GAMMA = {"p": dist.Beta(2, 3)}, {"rate": dist.Gamma(3, 2)}


class Case(NamedTuple):
    model: jb.Model
    table: pd.DataFrame
    prior: Any
    likelihood: Any  # of all the rows
    posterior: Any
    predictive: Any  # for the first row


def normal_mean(model, x, jacobian, predictive):
    precision = 1 / 4 + 6 / 9
    mean, sd = (1 / 4 + x.sum() / 9) / precision, precision**-0.5
    likelihood = lambda mu: stats.norm.pdf(x, mu, 3).prod() * jacobian  # noqa: E731
    model = model("t", sigma=3, prior={"mu": dist.Normal(1, 2)})
    return Case(model, TIMES, stats.norm(1, 2), likelihood, stats.norm(mean, sd), predictive(mean, np.hypot(sd, 3)))


def normal_scatter(name, prior, power):
    rate = 2 + np.sum((T - 5) ** 2) / 2
    before, after = (stats.gengamma(a, 1 / power, scale=b**-power) for a, b in ((3, 2), (6, rate)))
    likelihood = lambda x: stats.norm.pdf(T, 5, x ** (-0.5 / power)).prod()  # noqa: E731
    model = models.normal("t", mu=5, prior={name: prior})
    return Case(model, TIMES, before, likelihood, after, stats.t(12, 5, np.sqrt(rate / 6)))


def waiting(model, successes):
    likelihood = lambda p: stats.nbinom.pmf(Y, successes, p).prod()  # noqa: E731
    a = 2 + 4 * successes
    return Case(model, COUNTS, stats.beta(2, 3), likelihood, stats.beta(a, 13), stats.betanbinom(successes, a, 13))


CASES = {
    "binomial": Case(
        models.binomial("y", "n", BETA),
        COUNTS,
        stats.beta(2, 3),
        lambda p: stats.binom.pmf(Y, N, p).prod(),
        stats.beta(12, 14),
        stats.betabinom(6, 12, 14),
    ),
    "geometric": waiting(models.geometric("y", BETA), 1),
    "negative binomial": waiting(models.negative_binomial("y", 3, BETA), 3),
    "poisson": Case(
        models.poisson("y", "n", prior=GAMMA),
        COUNTS,
        stats.gamma(3, scale=1 / 2),
        lambda r: stats.poisson.pmf(Y, r * N).prod(),
        stats.gamma(13, scale=1 / 23),
        stats.nbinom(13, 23 / 29),
    ),
    "exponential": Case(
        models.exponential("t", "failed", entry="entry", prior=GAMMA),
        TIMES,
        stats.gamma(3, scale=1 / 2),
        lambda r: r**4 * np.exp(-26.5 * r),
        stats.gamma(7, scale=1 / 28.5),
        stats.lomax(7, scale=28.5),
    ),
    "gamma": Case(
        models.gamma("t", shape=2.5, prior=GAMMA),
        TIMES,
        stats.gamma(3, scale=1 / 2),
        lambda r: stats.gamma.pdf(T, 2.5, scale=1 / r).prod(),
        stats.gamma(18, scale=1 / 35.5),
        stats.betaprime(2.5, 18, scale=35.5),
    ),
    "normal mean": normal_mean(models.normal, T, 1, stats.norm),
    "lognormal mean": normal_mean(models.lognormal, LOGS, 1 / T.prod(), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "normal sd": normal_scatter("sigma", priors.InverseChi(4, 6), -0.5),
    "normal variance": normal_scatter("variance", dist.InverseGamma(3, 2), -1),
    "normal precision": normal_scatter("precision", dist.Gamma(3, 2), 1),
}
ENGINES = {"quadrature": (jb.Quadrature("quick", nodes=48), 0.005), "nuts": (jb.NUTS(draws=12000, chains=1), 0.15)}


@pytest.mark.parametrize("name", CASES)
def test_closed_form(name):
    case = CASES[name]
    fit = jb.fit(case.model, case.table)
    assert fit.diagnostics().loc[0, ["method", "status"]].tolist() == ["conjugate", "ok"]
    np.testing.assert_allclose(fit.summary()[SUMMARIES].iloc[0], of_distribution(case.posterior), rtol=1e-9)
    joint = lambda x: case.likelihood(x) * case.prior.pdf(x)  # noqa: E731
    evidence = integrate.quad(joint, *case.posterior.ppf([1e-12, 1 - 1e-12]), epsabs=0)[0]
    assert fit.diagnostics().log_evidence[0] == pytest.approx(np.log(evidence), abs=1e-7)
    np.testing.assert_allclose(fit.predict(case.table)[SUMMARIES].iloc[0], of_distribution(case.predictive), rtol=1e-8)


@pytest.mark.parametrize("method", slow_except(ENGINES, "quadrature"))
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("normal variance", "normal precision")])
def test_the_other_engines_agree(name, method):
    case, (engine, allowed) = CASES[name], ENGINES[method]
    summary = jb.fit(case.model, case.table, method=engine, tol=0.2).summary()
    assert worst_miss(summary, {summary.parameter[0]: of_distribution(case.posterior)}) < allowed


@pytest.mark.slow
@pytest.mark.parametrize(("model", "x"), [(models.normal, T), (models.lognormal, LOGS)])
def test_mean_and_scatter_both_unknown(model, x):
    model = model("t", prior=priors.NormalInverseGamma(2, 0.5, 3, 5))
    mean, squares = (1 + x.sum()) / 6.5, 3 + 6 * x.var() + 3 / 6.5 * (x.mean() - 2) ** 2
    mu, sigma = stats.t(11, mean, np.sqrt(squares / 11 / 6.5)), stats.gengamma(5.5, -2, scale=np.sqrt(squares / 2))
    evidence = stats.multivariate_t(np.full(6, 2), 0.6 * (np.eye(6) + 2), 5).logpdf(x) - (0 if x is T else x.sum())
    for engine, allowed in [("conjugate", 1e-9), *ENGINES.values()]:
        fit = jb.fit(model, TIMES, method=engine, tol=0.2)
        assert worst_miss(fit.summary(), {"mu": of_distribution(mu), "sigma": of_distribution(sigma)}) < 2 * allowed
        assert isinstance(engine, jb.NUTS) or fit.diagnostics().log_evidence[0] == pytest.approx(evidence, abs=allowed)
    expected = of_distribution(stats.t(11, mean, np.sqrt(squares / 11 * 7.5 / 6.5)))
    expected = expected if x is T else [np.inf, np.inf, *np.exp(expected[2:])]
    np.testing.assert_allclose(jb.fit(model, TIMES).predict(TIMES)[SUMMARIES].iloc[0], expected)


def test_large_counts_impossible_ones_and_a_flat_prior():
    table = pd.DataFrame({"s": range(5), "y": [4e6, 3, 0, -1, 2.5], "n": [10, 1e-3, 0, 1, 1]})
    with pytest.warns(jb.FitWarning):
        fit = jb.fit(models.poisson("y", "n", prior={"rate": priors.Flat(dist.constraints.positive)}), table, by="s")
    assert fit.diagnostics().status.tolist() == ["ok", "ok", "improper", "invalid_data", "invalid_data"]
    assert fit.diagnostics().log_evidence.isna().all()
    found = fit.predict(pd.DataFrame({"s": [0, 1, 1, 1], "n": [3, 50, 0, -1]}))[SUMMARIES].to_numpy()
    for row, truth in zip(found, [stats.nbinom(4e6 + 1, 10 / 13), stats.nbinom(4, 1e-3 / 50.001)], strict=False):
        np.testing.assert_allclose(row, of_distribution(truth), atol=1e-3 * truth.std())
    assert (found[2] == 0).all() and np.isnan(found[3]).all()


def test_a_mixture_stays_closed(float64):
    parts, old = [(2, 30), (8, 3), (0.5, 0.5)], np.array([0.6, 0.3, 0.1])
    model = models.binomial("y", "n", {"p": priors.mixture([dist.Beta(*part) for part in parts], old)})
    weights = old * [stats.betabinom.pmf(10, 21, *part) for part in parts]
    weights, after = weights / weights.sum(), [stats.beta(a + 10, b + 11) for a, b in parts]
    post = jb.infer(model, dict(COUNTS))
    assert post.method == "conjugate"
    np.testing.assert_allclose(post.closed_form["weight"], weights)
    np.testing.assert_allclose(weights @ [part.cdf(post.quantile(LEVELS)["p"]) for part in after], LEVELS)
    pdf = lambda p: weights @ [part.pdf(p) for part in after]  # noqa: E731
    assert post.density("p", 0.3) == pytest.approx(pdf(0.3))
    assert post.mode["p"] == pytest.approx(optimize.fminbound(lambda p: -pdf(p), 0.4, 0.7), abs=1e-4)
    assert post.expect(lambda p: p["p"] ** 2) == pytest.approx(weights @ [part.moment(2) for part in after], rel=1e-3)
    below = weights @ [stats.betabinom.cdf(np.arange(41), 40, *part.args) for part in after]
    assert post.predict({"n": 40.0})["quantiles"].tolist() == np.searchsorted(below, LEVELS).tolist()
    first = jb.infer(model, dict(COUNTS), mask=Y > 2)
    second = jb.infer(model.with_prior(first.as_prior()), dict(COUNTS), mask=Y <= 2)
    assert second.sd["p"] == pytest.approx(post.sd["p"])
    assert first.log_evidence + second.log_evidence == pytest.approx(post.log_evidence)


@pytest.mark.slow
def test_a_mixture_of_regression_priors():
    experts = [priors.NormalInverseGamma([0.5], [4], 6, 5), priors.NormalInverseGamma([0.9], [30], 20, 8)]
    model = models.linear("y", "n", priors.mixture(experts, [0.3, 0.7]), intercept=False)

    def log_density(b, sigma):
        def prior(weight, mean, precision, squares, df):
            scatter = stats.gengamma.pdf(sigma, df / 2, -2, scale=np.sqrt(squares / 2))
            return weight * scatter * stats.norm.pdf(b, mean, sigma / np.sqrt(precision))

        total = sum(stats.norm.logpdf(y, b * n, sigma) for y, n in zip(Y, N, strict=True))
        return total + np.log(prior(0.3, 0.5, 4, 6, 5) + prior(0.7, 0.9, 30, 20, 8))

    truth = dense_grid(log_density, n=np.linspace(-1, 2, 900), sigma=np.geomspace(0.2, 20, 900))
    for method in "conjugate", "quadrature":
        assert worst_miss(jb.fit(model, COUNTS, method=method).summary(), truth) < 0.005


def pareto(prior):
    return models.exponential_family("t", a=jnp.log, b=jnp.negative, c=minus_log, d=jnp.log, prior={"index": prior})


def minus_log(x):
    return -jnp.log(x)


def test_a_users_family_finds_its_conjugate_prior(float64):
    post = jb.infer(pareto(dist.Gamma(3, 2)), {"t": T})
    assert {name: float(x) for name, x in post.closed_form.items()} == pytest.approx(
        {"shape": 9, "rate": 2 + LOGS.sum()}
    )
    post = jb.infer(pareto(priors.Jeffreys(dist.constraints.positive)), {"t": T})
    assert post.mean["index"] == pytest.approx(6 / LOGS.sum())
    assert not pareto(dist.InverseGamma(3, 2)).has_closed_form({})


def test_a_natural_prior_times_any_function_stays_closed_under_sampling(float64):
    prior = priors.NaturalConjugate(2, 3, dist.constraints.positive, h=lambda x: 1 / (1 + x**2))
    post = jb.infer(pareto(prior), {"t": T}, method=jb.Quadrature("quick", nodes=48))
    assert jax.tree.map(float, post.closed_form) == pytest.approx({"k1": 2 + LOGS.sum(), "k2": 9})
    assert float(post.as_prior()["index"].k2) == 9

    def integral(k1, k2):
        return integrate.quad(lambda x: np.exp(-k1 * x) * x**k2 / (1 + x**2), 0, np.inf, epsabs=0)[0]

    total = integral(2 + LOGS.sum(), 9)
    assert post.ok and post.mean["index"] == pytest.approx(integral(2 + LOGS.sum(), 10) / total, rel=1e-6)
    assert post.log_evidence == pytest.approx(np.log(total / integral(2, 3)) - LOGS.sum(), abs=1e-6)
