"""Reference answers that share no code with jbayes: SciPy's distributions and brute-force sums."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

SUMMARIES = ["mean", "sd", "q05", "q50", "q95"]
LEVELS = [0.05, 0.5, 0.95]
SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data are not beside the project")


def of_distribution(distribution):
    return [distribution.mean(), distribution.std(), *distribution.ppf(LEVELS)]


def of_cells(edges, mass):
    middles = (edges[1:] + edges[:-1]) / 2
    mean = mass @ middles
    return [mean, np.sqrt(mass @ (middles - mean) ** 2), *np.interp(LEVELS, np.r_[0, mass.cumsum()], edges)]


def of_normal_mixture(mass, means, sds):
    mean = mass @ means
    sd = np.sqrt(mass @ (sds**2 + (means - mean) ** 2))

    def quantile(level):
        return optimize.brentq(lambda x: mass @ special.ndtr((x - means) / sds) - level, mean - 9 * sd, mean + 9 * sd)

    return [mean, sd, *map(quantile, LEVELS)]


def dense_grid(log_density, **edges):
    """Each parameter's summaries by the midpoint rule, on cells with the given edges."""
    middles = np.ix_(*[(x[1:] + x[:-1]) / 2 for x in edges.values()])
    with np.errstate(all="ignore"):
        log_mass = log_density(*middles) + sum(np.ix_(*[np.log(np.diff(x)) for x in edges.values()]))
    mass = special.softmax(log_mass)
    axes = set(range(mass.ndim))
    return {name: of_cells(x, mass.sum(tuple(axes - {k}))) for k, (name, x) in enumerate(edges.items())}


def worst_miss(summary, truth):
    """In posterior sds, as `error` is defined. A moment that does not exist must be reported as not finite."""
    found = pd.DataFrame(summary).set_index("parameter")
    misses = []
    for name, answer in truth.items():
        answer, ours = np.array(answer, float), found.loc[name, SUMMARIES].to_numpy(float)
        spread = (answer[4] - answer[2]) / 3.29
        unit = answer[1] if np.isfinite(answer[1]) else spread
        units = np.array([unit, unit, *[spread if unit > 3 * spread else unit] * 3])
        with np.errstate(invalid="ignore"):
            miss = np.where(np.isfinite(answer), np.abs(ours - answer) / units, np.where(np.isfinite(ours), np.inf, 0))
        misses.append(np.nan_to_num(miss, nan=np.inf).max())
    return max(misses)
