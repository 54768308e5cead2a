"""Small chances and far quantiles are right in proportion, and what cannot be known is NaN."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb

LIVES = np.array([18.0, 21.5, 8.0])
PRIOR = {"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)}
SHAPE, SCALE = np.ix_(np.geomspace(0.003, 25, 2500), np.geomspace(0.01, 250, 400))
FACTOR = np.log(1.25)


@pytest.fixture(scope="module")
def fit():
    model = jb.models.weibull("life", failed="failed", prior=PRIOR)
    return jb.fit(model, pd.DataFrame({"life": LIVES, "failed": 1}))


@pytest.fixture(scope="module")
def mass():
    """On the grid of SHAPE and SCALE."""
    log_prior = stats.gamma.logpdf(SHAPE, 4, scale=0.5) + stats.gamma.logpdf(SCALE, 4, scale=4) + np.log(SHAPE * SCALE)
    return special.softmax(log_prior + sum(stats.weibull_min.logpdf(life, SHAPE, scale=SCALE) for life in LIVES))


def failed_by(times, mass):
    return np.array([np.sum(mass * stats.weibull_min.cdf(time, SHAPE, scale=SCALE)) for time in times])


def assert_in_proportion(found, expected):
    smaller = [np.minimum(chances, 1 - chances) for chances in map(np.asarray, (found, expected))]
    np.testing.assert_allclose(*np.log(smaller), rtol=0, atol=FACTOR)


def test_small_chances(fit, mass):
    cuts, marginal = np.array([0.22, 0.3, 0.45, 0.7]), mass.sum(1)
    expected = np.interp(cuts, SHAPE.ravel(), marginal.cumsum() - marginal / 2)
    assert expected[0] < 1e-5
    assert_in_proportion(fit.derive(lambda p: p["shape"] < cuts)["mean"], expected)


def test_far_quantiles_of_a_prediction(fit, mass):
    levels = [1e-6, 1e-4, 0.01, 0.9999]
    found = fit.predict(pd.DataFrame({"unit": [1]}), quantiles=levels).iloc[0, -4:].to_numpy(float)
    assert_in_proportion(failed_by(found, mass), levels)


def test_reliabilities_near_one_and_zero(fit, mass):
    times = [0.001, 0.1, 5, 70, 160]
    assert_in_proportion(1 - jb.survival.reliability(fit, times)["mean"], failed_by(times, mass))


def test_a_mean_life_that_diverges_is_no_number():
    """Γ(1 + 1/shape) grows faster near zero than the density falls."""
    model = jb.Model(likelihood=lambda p, row: dist.Weibull(p["scale"], p["shape"]), response="life", prior=PRIOR)
    found = jb.fit(model, pd.DataFrame({"life": LIVES})).predict(pd.DataFrame({"unit": [1]})).iloc[0]
    assert not np.isfinite(found[["mean", "sd"]].to_numpy(float)).any() and np.isfinite(found.q50)


def test_no_forecast_for_an_index_out_of_range():
    prior = {"level": dist.Normal(0, 10).expand([2])}
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["level"][row["lane"]], 0.1), response="y", prior=prior)
    fit = jb.fit(model, pd.DataFrame({"lane": [0, 1], "y": [1.0, 5]}))
    found = fit.predict(pd.DataFrame({"lane": [0, 1, 2, -1]}))["mean"]
    np.testing.assert_allclose(found, [1, 5, np.nan, np.nan], atol=0.01)


def test_a_gradient_that_would_miss_a_cliff_is_nan():
    model = jb.Model(
        likelihood=lambda p, row: dist.Uniform(0, p["top"]), response="y", prior={"top": dist.Gamma(3, 0.5)}
    )
    assert np.isnan(jax.grad(lambda y: jb.infer(model, {"y": y}).log_evidence)(np.array([1.0, 4.0]))[1])


def test_large_counts_under_a_vague_prior_are_proper_in_float32():
    model = jb.Model(
        likelihood=lambda p, row: dist.Poisson(p["rate"]), response="y", prior={"rate": dist.Gamma(1, 1e-6)}
    )
    counts = np.array([[4.0, 2], [310, 290], [3e4, 3.01e4]])
    post = jax.vmap(lambda y: jb.infer(model, {"y": y}))(counts)
    assert not np.any(post.status == jb.Status.IMPROPER)
    np.testing.assert_allclose(post.mean["rate"], (1 + counts.sum(1)) / 2, rtol=0.005)


@pytest.mark.slow
def test_the_gradient_of_a_chance_in_a_bound_is_nan_and_in_the_data_is_right():
    def chance(bound, y):
        prior = {"m": dist.Uniform(0, bound)}
        model = jb.Model(likelihood=lambda p, row: dist.Normal(p["m"], 1), response="y", prior=prior)
        return jb.infer(model, {"y": y * np.ones(1)}).probability(lambda p: p["m"] < 1)

    def exact(y):
        return stats.truncnorm.cdf(1, -y, 2 - y, loc=y)

    in_bound, in_data = jax.grad(chance, (0, 1))(2.0, 1.5)
    assert np.isnan(in_bound)
    assert in_data == pytest.approx((exact(1.501) - exact(1.499)) / 0.002, rel=0.02)
