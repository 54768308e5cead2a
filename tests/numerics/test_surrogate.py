"""A polynomial through a few values of a log likelihood has its peak where the likelihood does."""

import numpy as np
import pytest

from jbayes.numerics.surrogate import Surrogate


def of_eight_groups(points):
    """Normal means with unit noise, in the population's mean and the logarithm of its sd."""
    variance = 1 + np.exp(2 * points[:, 1])
    return -4 * np.log(variance) - 4 * (1.3 + points[:, 0] ** 2) / variance


@pytest.mark.parametrize("seed", range(10))
def test_it_has_no_false_peak_far_from_its_points(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal([0, -0.5], [0.5, 0.7], (128, 2))
    polynomial = Surrogate.fit(points, of_eight_groups(points))
    anywhere = rng.uniform([-8, -8], [8, 6], (20_000, 2))
    assert polynomial(anywhere).max() < of_eight_groups(anywhere).max() + 2
    near = rng.normal([0, -0.5], [0.3, 0.4], (100, 2))
    assert polynomial(near) == pytest.approx(of_eight_groups(near), abs=0.4)
