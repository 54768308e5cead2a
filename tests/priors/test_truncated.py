"""Distributions that are truncated far out in a tail, against SciPy."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb
from jbayes._jax import host
from jbayes.priors.truncated import with_exact_tails

LEVELS = np.array([1e-4, 0.3, 0.9, 0.9999])
BOUNDS = [(50, None), (None, -45), (9, 12), (-11, -10.5), (-1, 2), (-3, None), (None, 0.5), (20, np.inf), (-np.inf, 1)]


def assert_agrees(truncated, x, log_density):
    def methods(k):
        exact, value = with_exact_tails(truncated()), jax.numpy.asarray(x)[k]
        return exact.log_prob(value), exact.cdf(value), exact.icdf(jax.numpy.asarray(LEVELS)[k])

    np.testing.assert_allclose(host.each(methods, np.arange(len(x))), [log_density, LEVELS, x], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("low", "high"), BOUNDS)
def test_a_normal(low, high, float64):
    truth = stats.truncnorm(-np.inf if low is None else low, np.inf if high is None else high, 3, 2)
    low, high = (None if z is None else 3.0 + 2 * z for z in (low, high))
    x = truth.ppf(LEVELS)
    assert_agrees(lambda: dist.TruncatedNormal(3.0, 2.0, low=low, high=high), x, truth.logpdf(x))


@pytest.mark.parametrize(("base", "truth"), [(dist.Laplace, stats.laplace), (dist.Logistic, stats.logistic)])
def test_an_exponential_tail(base, truth, float64):
    far = stats.expon(2000, 2)
    x = far.ppf(LEVELS)
    assert_agrees(lambda: dist.TruncatedDistribution(base(0.0, 2.0), low=2000.0), x, far.logpdf(x))
    mass = truth.cdf(2) - truth.cdf(-1)
    x = truth.ppf(truth.cdf(-1) + mass * LEVELS)
    assert_agrees(lambda: dist.TruncatedDistribution(base(), low=-1.0, high=2.0), x, truth.logpdf(x) - np.log(mass))


def test_a_prior_fifty_sds_out():
    prior = {"b": dist.TruncatedNormal(0, 1, low=50).expand([1])}
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["b"][0], 1), response="y", prior=prior)
    fit, truth = jb.fit(model, pd.DataFrame({"y": [52.0]})), stats.truncnorm(24 * 2**0.5, np.inf, 26, 2**-0.5)
    assert fit.summary().q50[0] == pytest.approx(truth.median(), abs=0.02 * truth.std())
    evidence = stats.norm.logpdf(52, 0, 2**0.5) + stats.norm.logsf(24 * 2**0.5) - stats.norm.logsf(50)
    assert fit.diagnostics().log_evidence[0] == pytest.approx(evidence, abs=0.01)


def far_below_its_range(y):
    loc = numpyro.sample("loc", dist.Normal(0, 10))
    numpyro.sample("y", dist.TruncatedNormal(loc, 1, low=7.5, high=20), obs=y)


@pytest.mark.slow
def test_a_likelihood_whose_mode_is_far_outside_its_range():
    y, loc = 7.5 + stats.expon.ppf(np.linspace(0.05, 0.95, 10), scale=0.1), np.linspace(-40, 10, 2001)
    rows = stats.truncnorm.logpdf(y[:, None], 7.5 - loc, 20 - loc, loc).sum(axis=0)
    expected = special.softmax(rows + stats.norm.logpdf(loc, 0, 10)) @ loc
    fit = jb.fit(jb.Model.from_numpyro(far_below_its_range), pd.DataFrame({"y": y}))
    assert fit.summary()["mean"][0] == pytest.approx(expected, abs=0.05)
