"""Priors that are moved to bounds, drawn or mixed, as a fit sees them."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, stats

import jbayes as jb
from tests.truth import dense_grid, worst_miss


def test_a_histogram_keeps_each_bins_share(float64):
    edges, weights = [0, 5, 10, 20, 40], np.array([1, 4, 0, 3])
    prior, x = jb.priors.histogram(edges, weights), np.linspace(0, 40, 40001)
    pdf = np.exp(prior.log_prob(x))
    np.testing.assert_allclose(
        np.diff(integrate.cumulative_trapezoid(pdf, x, initial=0)[np.array(edges) * 1000]), weights / 8, atol=1e-6
    )
    assert np.abs(np.diff(pdf)).max() < 1e-3 and prior.mean == pytest.approx(np.trapezoid(x * pdf, x))


def test_a_relative_likelihood_keeps_its_ratios(float64):
    prior = jb.priors.relative_likelihood([0, 2, 4, 8, 15], [0, 1, 3, 2, 0])
    heights = np.exp(prior.log_prob(np.array([2.0, 4, 8, 16])))
    np.testing.assert_allclose(heights / heights[0], [1, 3, 2, 0])
    assert prior.cdf(15.0) == pytest.approx(1)


def test_a_fit_under_such_priors():
    drawn = jb.priors.relative_likelihood([0.5, 1, 2, 4], [0, 3, 1, 0])
    below, between = jb.priors.percy(high=100, mean=88, sd=6), jb.priors.percy(60, 90, mean=70, sd=5)
    model = jb.models.normal("y", prior={"mu": jb.elicit.pool([below, between], [1, 3]), "sigma": drawn})
    y = np.array([84.0, 87.0])

    def log_density(mu, sigma):
        prior = stats.gamma.pdf(100 - mu, 4, scale=3) + 3 * stats.beta.pdf(mu, 7 / 3, 14 / 3, 60, 30)
        return np.log(prior) + np.asarray(drawn.log_prob(sigma)) + sum(stats.norm.logpdf(x, mu, sigma) for x in y)

    truth = dense_grid(log_density, mu=np.linspace(70, 100, 900), sigma=np.linspace(0.5, 4, 700))
    assert worst_miss(jb.fit(model, pd.DataFrame({"y": y})).summary(), truth) < 0.02
    assert jb.models.poisson("y", prior={"rate": jb.priors.percy(0, mean=2, sd=1)}).has_closed_form({})
    assert not jb.models.poisson("y", prior={"rate": dist.LogNormal(0, 1)}).has_closed_form({})
