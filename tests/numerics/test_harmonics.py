"""A marginal from its short Fourier series."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jbayes.numerics import harmonics

LEVELS = np.array([0.05, 0.5, 0.95])


def series_of(z):
    counts = np.bincount(harmonics.bin_of(jnp.asarray(z)), minlength=harmonics.BINS) / len(z)
    return harmonics.Series(harmonics.coefficients(jnp.asarray(counts)))


@pytest.mark.parametrize("law", [stats.norm(0, 0.28), stats.t(4, 0.05, 0.25), stats.gamma(6, -0.65, 0.11)])
def test_quantiles_of_one_broad_peak(law, float64):
    series = series_of(law.ppf((np.arange(20_000) + 0.5) / 20_000))
    found = harmonics.from_angle(series.angles(jnp.asarray(LEVELS)))
    np.testing.assert_allclose(found, law.ppf(LEVELS), atol=0.01 * law.std())
    assert series.truncation < 1e-3


def test_a_spike_shows_in_the_last_terms(float64):
    assert (
        series_of(np.r_[stats.norm(0, 0.28).ppf(np.linspace(0.001, 0.999, 700)), np.full(300, 0.2)]).truncation > 5e-3
    )
