import jax
import numpy as np
import pytest
from scipy import special as reference
from scipy import stats

from jbayes.numerics import special

LEVELS = np.array([1e-6, 0.025, 0.3, 0.5, 0.95, 1 - 1e-6])
SHAPES = np.geomspace(0.05, 1e6, 60)
pytestmark = pytest.mark.usefixtures("float64")


def test_gamma():
    found = jax.vmap(special.log_gamma_quantile, (0, None))(SHAPES, LEVELS)
    miss = (found - np.log(stats.gamma.ppf(LEVELS, SHAPES[:, None]))) * np.sqrt(SHAPES[:, None])
    assert np.abs(miss[:, 1:-1]).max() < 1e-6 and np.abs(miss).max() < 1e-4


def test_beta():
    a, b = np.exp(np.random.default_rng(0).uniform(np.log(0.1), np.log(1e6), (2, 300)))
    logit = jax.vmap(special.logit_beta_quantile, (0, 0, None))(a, b, LEVELS)
    a, b = a[:, None], b[:, None]
    level = np.where(
        logit < 0, stats.beta.cdf(reference.expit(logit), a, b), stats.beta.sf(reference.expit(-logit), b, a)
    )
    np.testing.assert_allclose(level, np.broadcast_to(LEVELS, level.shape), rtol=1e-4, atol=1e-7)


def test_student():
    df = np.repeat(np.geomspace(0.5, 1e7, 40), 2)
    found = jax.vmap(special.student_quantile, (0, None))(df, LEVELS)
    np.testing.assert_allclose(found, stats.t.ppf(LEVELS, df[:, None]), rtol=1e-9, atol=1e-12)


def test_derivative_in_the_shape():
    slope = jax.grad(lambda df: special.student_quantile(df, np.array([0.9]))[0])(4.0)
    assert slope == pytest.approx((stats.t.ppf(0.9, 4.001) - stats.t.ppf(0.9, 3.999)) / 0.002, rel=1e-5)


def test_gamma_ratio():
    np.testing.assert_allclose(
        special.log_gamma_ratio(SHAPES[:35]), np.log(reference.poch(SHAPES[:35], 0.5) / SHAPES[:35] ** 0.5), atol=1e-11
    )
