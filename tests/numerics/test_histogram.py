import numpy as np
import pytest
from scipy import stats

from jbayes.numerics.histogram import weighted_quantiles

LEVELS = np.array([0.01, 0.05, 0.5, 0.95])


@pytest.mark.parametrize(
    "law", [stats.norm(1e6, 1e-3), stats.levy(), stats.lognorm(4), stats.poisson(3), stats.bernoulli(0.3)]
)
def test_weighted_quantiles_match_a_sort(law, float64):
    rng = np.random.default_rng(0)
    values, weights = law.rvs(20_000, random_state=rng).astype(float), rng.exponential(size=20_000)
    expected = np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")
    np.testing.assert_allclose(
        weighted_quantiles(values, weights, LEVELS), expected, rtol=0, atol=0.005 * np.ptp(expected)
    )
