"""Censored lifetimes against SciPy."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb
from benchmarks.workloads import WORKLOADS
from tests.truth import LEVELS, SUMMARIES, dense_grid, worst_miss

nan, wide = np.nan, dist.Gamma(4, 2)
ROWS = pd.DataFrame(
    [
        (3.0, 1, nan, nan),
        (3.0, 0, nan, 0),
        (2.0, 1, 0, 0),
        (5.0, 1, 2.5, nan),
        (4.0, 1, 4.0, 1.5),
        (6.0, 0, 1.0, 2),
        (4.0, 1, 0, 1),
        (0.0, 0, nan, nan),
    ],
    columns=["time", "failed", "after", "entry"],
)
FAMILIES = {
    "weibull": (jb.models.weibull, {"shape": 1.7, "scale": 4.0}, stats.weibull_min(1.7, scale=4)),
    "lognormal": (jb.models.lognormal, {"mu": 1.2, "sigma": 0.6}, stats.lognorm(0.6, scale=np.exp(1.2))),
    "gamma": (jb.models.gamma, {"shape": 2.6, "rate": 0.8}, stats.gamma(2.6, scale=1.25)),
    "exponential": (jb.models.exponential, {"rate": 0.3}, stats.expon(scale=1 / 0.3)),
}


def censored(make, prior):
    return make("time", "failed", after="after", entry="entry", prior=prior)


def by_scipy(life, rows):
    total = []
    for time, failed, after, entry in rows.itertuples(index=False):
        entry = np.nan_to_num(entry)
        within = np.log(life.sf(max(after, entry)) - life.sf(time)) if after < time else life.logpdf(time)
        total.append((within if failed else life.logsf(time)) - life.logsf(entry))
    return np.array(total)


def terms_and_slopes(name, rows):
    make, p, _ = FAMILIES[name]
    model = censored(make, dict.fromkeys(p, wide))
    return jax.jit(jax.vmap(jax.value_and_grad(model.row_log_likelihood), (None, 0)))(
        p, {k: np.array(x, float) for k, x in rows.items()}
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_every_kind_of_row_and_both_far_tails(name, float64):
    far = pd.DataFrame([(1e-30, 1, 0, 0), (4e4, 0, nan, 0), (8e4, 1, 4e4, 0)], columns=ROWS.columns)
    (found, slopes), life = terms_and_slopes(name, pd.concat([ROWS, far])), FAMILIES[name][2]
    x = 0.8 * 4e4  # SciPy's gamma tail underflows here, so its series stands in
    tail = life.logsf(4e4) if name != "gamma" else 1.6 * np.log(x) - x - special.gammaln(2.6) + np.log1p(1.6 / x)
    np.testing.assert_allclose(found, [*by_scipy(life, ROWS), life.logcdf(1e-30), tail, tail], rtol=1e-9)
    assert all(np.isfinite(slope).all() for slope in slopes.values())


def test_a_fit_with_every_kind_of_row_beside_impossible_ones():
    model = censored(jb.models.lognormal, {"mu": dist.Normal(1, 1), "sigma": wide})
    bad = pd.DataFrame(
        [(3, 1, 4, 0), (3, 0, nan, 4), (3, 2, nan, 0), (0, 1, nan, 0), (3, nan, 1, 0)], columns=ROWS.columns
    )
    with pytest.warns(
        jb.FitWarning, match=r"5 invalid_data \(first: s=1, in the row with time=3, failed=1, entry=0, after=4"
    ):
        fit = jb.fit(model, pd.concat([ROWS.assign(s=0), bad.assign(s=bad.index + 1)]), by="s")

    def log_density(mu, sigma):
        rows = by_scipy(stats.lognorm(sigma, scale=np.exp(mu)), ROWS).sum(axis=0)
        return np.nan_to_num(rows, nan=-np.inf) + stats.norm.logpdf(mu, 1) + stats.gamma.logpdf(sigma, 4, scale=0.5)

    truth = dense_grid(log_density, mu=np.linspace(-4, 5, 400), sigma=np.geomspace(0.1, 9, 400))
    assert worst_miss(fit.summary()[:2], truth) < 0.02

    # A survivor may also be written as an interval with no end, whatever its flag.
    open_ended = ROWS.astype(float).assign(s=0)
    open_ended.loc[[1, 5]] = [(nan, nan, 3.0, 0, 0), (nan, 1, 6.0, 2, 0)]
    again = jb.fit(model, pd.concat([open_ended, pd.DataFrame({"s": [0]})]), by="s")
    assert again.diagnostics()[["n", "dropped"]].values.tolist() == [[8, 1]]
    lives = [jb.survival.remaining_life(fit, rows.loc[[1, 5]])["q50"] for rows in (open_ended, ROWS.assign(s=0))]
    assert lives[0].tolist() == lives[1].tolist() and min(lives[0]) > 0
    pd.testing.assert_frame_equal(again.summary(), fit.summary()[:2], rtol=1e-12)


def test_bands_of_a_closed_form():
    fit = jb.fit(jb.models.exponential("time", "failed", prior={"rate": dist.Gamma(2, 3)}), ROWS)
    rate = stats.gamma(7, scale=1 / 30)
    found = jb.survival.reliability(fit, [0, 4])[SUMMARIES].to_numpy()
    mean, square = (30 / 34) ** 7, (30 / 38) ** 7
    expected = [[1, 0, 1, 1, 1], [mean, np.sqrt(square - mean**2), *np.exp(-4 * rate.isf(LEVELS))]]
    np.testing.assert_allclose(found, expected, atol=2e-4)
    np.testing.assert_allclose(jb.survival.hazard(fit, 9).iloc[0], [9, *rate.ppf(LEVELS)], rtol=1e-3)
    np.testing.assert_allclose(jb.survival.life(fit, 0.1).iloc[0], [0.1, *-np.log(0.9) / rate.isf(LEVELS)], rtol=1e-3)


def test_bands_hold_the_truth_as_often_as_they_say():
    table, truth = WORKLOADS["weibull"].simulate(1500, seed=9)
    fit = jb.fit(WORKLOADS["weibull"].model, table, by="section")
    found, chance = jb.survival.reliability(fit, 12), np.exp(-((12 / truth["scale"]) ** truth["shape"]))
    assert [(chance < found[name]).mean() for name in SUMMARIES[2:]] == pytest.approx(LEVELS, abs=0.03)
    assert np.mean((found["mean"] - chance) ** 2) == pytest.approx(np.mean(found.sd**2), rel=0.12)


def test_a_running_units_life_in_closed_form(float64):
    """With no memory, what is left of a life is Lomax at any age."""
    model = jb.models.exponential("time", "failed", entry="entry", prior={"rate": dist.Gamma(2, 3)})
    fit, left = jb.fit(model, ROWS), stats.lomax(7, scale=25.5)
    found = jb.survival.remaining_life(fit, pd.DataFrame({"time": [0, 3, 500, nan, -1]}))[SUMMARIES[2:]].to_numpy()
    np.testing.assert_allclose(found, [left.ppf(LEVELS)] * 3 + [[nan] * 3] * 2, rtol=1e-8)
    whole = fit.predict(pd.DataFrame({"entry": [nan, 40]}))[SUMMARIES].to_numpy() - np.outer([0, 40], [1, 0, 1, 1, 1])
    np.testing.assert_allclose(whole, [[left.mean(), left.std(), *left.ppf(LEVELS)]] * 2, rtol=1e-8)
    inside = jb.infer(model, dict(ROWS)).predict({"entry": 40.0})["quantiles"]
    np.testing.assert_allclose(inside - 40, left.ppf(LEVELS), rtol=1e-8)


def test_a_lognormal_with_a_known_spread_ages():
    model = jb.models.lognormal("time", sigma=0.5, prior={"mu": dist.Normal(1, 1)})
    fit = jb.fit(model, pd.DataFrame({"time": np.exp([1.0, 2.0])}))
    further = jb.survival.remaining_life(fit, pd.DataFrame({"time": [6.0]}))[SUMMARIES[2:]].to_numpy()[0]
    life = stats.lognorm(0.5, scale=np.exp(stats.norm.ppf((np.arange(2000) + 0.5) / 2000, 13 / 9, 1 / 3)))
    assert [1 - np.mean(life.sf(6 + t) / life.sf(6)) for t in further] == pytest.approx(LEVELS, abs=0.004)


def test_remaining_life_against_a_dense_grid():
    rows = pd.DataFrame({"time": [7.0, 11, 12, 4, 9], "failed": [1, 1, 0, 1, 0], "section": 0})
    fit, ages = jb.fit(WORKLOADS["weibull"].model, rows, by="section"), np.array([0.0, 9, 12, 60])
    found = jb.survival.remaining_life(fit, pd.DataFrame({"section": 0, "age": ages}), "age")[SUMMARIES[2:]].to_numpy()
    shape, scale = np.meshgrid(np.linspace(0.05, 10, 300), np.linspace(1, 80, 300))
    life = stats.weibull_min(shape, scale=scale)
    log_weight = sum(life.logpdf(t) if failed else life.logsf(t) for t, failed, _ in rows.to_numpy())
    weight = special.softmax(
        log_weight + stats.gamma.logpdf(shape, 4, scale=0.5) + stats.gamma.logpdf(scale, 4, scale=4)
    )
    for age, further in zip(ages, found, strict=True):
        levels = [np.sum(weight * -np.expm1(life.logsf(age + t) - life.logsf(age))) for t in further]
        assert levels == pytest.approx(LEVELS, abs=0.01)


def test_models_of_other_censoring_are_not_weighed():
    table, model = WORKLOADS["weibull"].simulate(3, seed=9)[0], WORKLOADS["weibull"].model
    fits = {name: jb.fit(model, rows, by="section") for name, rows in [("a", table), ("b", table.assign(failed=1))]}
    with pytest.raises(ValueError, match="other readings"):
        jb.weigh_models(fits)
