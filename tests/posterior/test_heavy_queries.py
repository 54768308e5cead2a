"""Quantities with tails so heavy that their moments do not exist, and far quantiles of counts."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb

pytestmark = pytest.mark.slow
NEW = pd.DataFrame({"x": [0]})


def fitted(response, prior, readings):
    model = jb.Model(likelihood=lambda p, row: response(p["a"]), response="y", prior={"a": prior})
    return jb.fit(model, pd.DataFrame({"y": readings}))


@pytest.mark.parametrize(
    ("response", "prior", "readings", "quantity", "truth"),
    [
        (dist.Poisson, dist.Gamma(0.5, 0.1), [0, 0], lambda a: 1 / a, stats.invgamma(0.5, scale=2.1)),
        (lambda a: dist.Binomial(50, a), dist.Beta(0.5, 0.5), [50], lambda a: a / (1 - a), stats.betaprime(50.5, 0.5)),
        (
            lambda a: dist.Normal(a.sum(), 1),
            dist.Normal().expand([4]),
            [2],
            lambda a: (a[0] - a[1]) / (a[2] - a[3]),
            stats.cauchy(),
        ),
    ],
    ids=["reciprocal", "odds", "ratio"],
)
def test_a_quantity_with_no_mean_keeps_its_quantiles(response, prior, readings, quantity, truth):
    found = fitted(response, prior, readings).derive(lambda p: quantity(p["a"])).iloc[0]
    assert not np.isfinite(found[["mean", "sd"]].to_numpy(float)).any()
    np.testing.assert_allclose(truth.cdf(found[["q05", "q50", "q95"]].to_numpy(float)), [0.05, 0.5, 0.95], atol=0.01)


def test_a_variance_that_barely_diverges():
    """The prediction is a Lomax of shape 2."""
    found = fitted(dist.Exponential, dist.Gamma(1, 1), [2.0]).predict(NEW).iloc[0]
    assert not np.isfinite(found.sd)
    assert found["mean"] == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize(
    ("prior", "readings", "truth"),
    [
        (dist.Gamma(0.5, 0.1), [0, 0], stats.nbinom(0.5, 2.1 / 3.1)),
        (dist.Gamma(2, 0.001), [5000], stats.nbinom(5002, 1.001 / 2.001)),
    ],
)
def test_far_quantiles_of_a_count(prior, readings, truth):
    low, high = fitted(dist.Poisson, prior, readings).predict(NEW, [1e-6, 1 - 1e-6]).iloc[0, -2:]
    assert max(truth.cdf(low - 1), truth.sf(high)) < 1.25e-6
    assert min(truth.cdf(low), truth.sf(high - 1)) > 0.8e-6
