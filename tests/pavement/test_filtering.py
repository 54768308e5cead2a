"""Without its heavy tails and its grid, the filter must be the Gaussian process that it describes."""

import jax
import numpy as np
import pytest
from scipy import stats

from jbayes.pavement import filtering


@pytest.mark.usefixtures("float64")
def test_evidence_and_level_match_a_gaussian_process():
    noise, walk, rate, excess, memory = 0.5, 0.3, 0.4, 0.25, 4.0
    off = dict.fromkeys(["noise_spread", "pace_spread", "misreading", "leap"], -40.0)
    logs = np.log([noise, walk / noise, rate, excess / rate, memory - 0.5])
    stated = dict(zip(["noise", "walk", "rate", "excess", "memory"], logs, strict=True))
    dynamics = filtering.Dynamics(**dict.fromkeys(filtering.Dynamics._fields, 0.0) | off | stated)
    t, y = np.array([0, 0.4, 2, 3, 7.5]), np.array([1.0, 1.9, 1.6, 2.9, 4.0])
    lanes = filtering.Lanes(*(x[:, None] for x in (y, np.diff(t, prepend=0), t == 0, 0 * t, 0 * t)))
    log_density, belief = jax.jit(filtering.run)(dynamics, lanes, np.array([1.0, 10, 1, 0]))

    fine = (np.arange(1500) + 0.5) * 0.005
    integral = 0.005 * (fine < t[1:, None])
    level = integral @ (excess**2 * np.exp(-np.abs(fine[:, None] - fine) / memory)) @ integral.T
    level += walk**2 * np.minimum.outer(t[1:], t[1:]) + noise**2
    readings, miss = level + noise**2 * np.eye(4), y[1:] - y[0] - rate * t[1:]
    assert log_density.sum() == pytest.approx(stats.multivariate_normal(cov=readings).logpdf(miss), abs=1e-5)
    assert belief.level[-1, 0] == pytest.approx(
        y[0] + rate * t[-1] + level[-1] @ np.linalg.solve(readings, miss), abs=1e-5
    )
