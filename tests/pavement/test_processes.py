"""Each process on roads that follow it, against the truth."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jbayes.pavement.model.drift import DRIFT
from tests.pavement.roads import fit


def as_table(readings):
    section, year = np.indices(readings.shape).reshape(2, -1)
    return pd.DataFrame({"section": section, "year": 2000 + year, "iri": readings.ravel(), "built": 1999.5})


@pytest.mark.usefixtures("float64")
def test_without_its_heavy_tails_drift_is_a_gaussian_process():
    noise, walk, rate, excess, memory = 0.5, 0.3, 0.4, 0.25, 4.0
    logs = np.log([noise, walk / noise, rate, excess / rate, memory - 0.5])
    p = dict.fromkeys([*DRIFT.priors, "pace"], 0.0) | {
        "misreading": -40.0,
        "leap": -40.0,
        "noise_weight": 40.0,
        "bend": 1.0,
    }
    p |= dict(zip(["noise", "walk", "rate", "excess", "memory"], logs, strict=True))
    p |= dict.fromkeys(
        ["family_pace", "family_noise", "treatment_pace", "covariates_pace", "covariates_noise"], np.zeros(1)
    )
    t, y = np.array([0, 0.4, 2, 3, 7.5]), np.array([1.0, 1.9, 1.6, 2.9, 4.0])
    unused = "has_end tolerance resolution is_from_new is_carried is_aged family treatment covariate0"
    rows = dict.fromkeys([*unused.split(), "survey_noise", "survey_walk"], 0 * t) | dict.fromkeys(
        ["floor", "span", "unit", "oldest"], 0 * t + 20
    )
    terms, known = jax.jit(DRIFT.follow)(p, rows | {"reading": y, "age": t, "gap": np.diff(t, prepend=0)}, t >= 0)

    fine, variance = (np.arange(1500) + 0.5) * 0.005, noise**2 + 0.05**2
    integral = 0.005 * (fine < t[1:, None])
    level = integral @ (excess**2 * np.exp(-np.abs(fine[:, None] - fine) / memory)) @ integral.T
    level += walk**2 * np.minimum.outer(t[1:], t[1:]) + variance
    readings, miss = level + variance * np.eye(4), y[1:] - y[0] - rate * t[1:]
    assert terms.sum() == pytest.approx(stats.multivariate_normal(cov=readings).logpdf(miss), abs=1e-5)
    assert known["wear"][-1] == pytest.approx(
        y[0] + rate * t[-1] + level[-1] @ np.linalg.solve(readings, miss), abs=1e-5
    )


def test_whole_grades_keep_their_holding_times():
    rng = np.random.default_rng(1)
    grades = (rng.integers(6, 10, (600, 1)) - np.cumsum(rng.poisson(0.08, (600, 10)), axis=1)).clip(1)
    network = fit(as_table(grades), worsens="down")
    assert set(network.sections().status) == {"ok"} and network.processes().process[0] == "stay, then step"
    good = stats.poisson.cdf(grades[:, -1:] - 8, 0.08 * np.arange(11)).mean(0)
    np.testing.assert_allclose(network.outlook([7, 6]).query("band == 'Good'").share, good, atol=0.02)
    assert (network.forecast()[["q05", "q50", "q95"]] % 1 == 0).all().all()
    fair = network.semi_markov([7, 6]).holding.query("stay == 'entered' and band == 'Fair'")
    np.testing.assert_allclose(fair.survival[:15], stats.poisson.cdf(1, 0.08 * fair.years_held[:15]), atol=0.09)


def test_an_index_that_mostly_repeats_gets_wide_bands_and_stays_put():
    rng = np.random.default_rng(2)
    drops = (rng.random((400, 20)) < 0.1) * rng.exponential(0.05, (400, 20))
    index = rng.uniform(0.7, 1, (400, 1)) - np.cumsum(drops, axis=1) + rng.normal(0, 2e-5, drops.shape)
    table = as_table(index)
    later = fit(table[table.year < 2010], worsens="down").forecast(table[table.year >= 2010], threshold=0.7)
    assert 0.03 < (later.iri < later.q05).mean() < 0.08
    np.testing.assert_allclose(later.query("year == 2010").q50, index[:, 9], atol=1e-3)
    assert later.query("year == 2019").chance_past.mean() == pytest.approx(np.mean(index[:, -1] < 0.7), abs=0.04)


def test_cracking_waits_and_then_grows():
    rng, age = np.random.default_rng(3), np.arange(18) + 0.5
    since = (age - 8 * rng.weibull(1.8, (600, 1))).clip(0)
    cracked = 60 * -np.expm1(-((since / rng.lognormal(2.2, 0.4, (600, 1))) ** 1.4))
    table = as_table((cracked * rng.lognormal(0, 0.15, cracked.shape)).round())
    network = fit(table[table.year < 2010], built="built")
    later = network.forecast(table[table.year >= 2010], threshold=20)
    assert network.processes().set_index("process").weight["onset, then growth"] >= 0.5
    assert 0.85 < later.iri.between(later.q05, later.q95).mean() < 0.97
    np.testing.assert_allclose(
        later.groupby("year").chance_past.mean(), (later.iri > 20).groupby(later.year).mean(), atol=0.08
    )
