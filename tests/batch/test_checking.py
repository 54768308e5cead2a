"""`Fit.check`, against refits that are worked out in closed form or by brute force."""

import warnings

import jax.numpy as jnp
import matplotlib.figure
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import jbayes as jb
from jbayes.batch import checking
from jbayes.tables import archive
from tests.marks import slow_except

FLAT = jb.priors.Flat(dist.constraints.real)
LEVEL = jb.models.normal("y", sigma=1.0, prior={"mu": dist.Normal(0, 3)})


def table_of(*sections, **columns):
    owner = np.repeat(np.arange(len(sections)), [len(y) for y in sections])
    return pd.DataFrame({"s": owner, "y": np.concatenate(sections).astype(float), **columns})


def fit_quietly(model, table, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jb.FitWarning)
        return jb.fit(model, table, by="s", **settings)


def assert_matches(fit, table, refit):
    """refit(the other rows, the row) gives the log predictive density and the PIT."""
    found = fit.check()
    truth = np.array([refit(table[table.s == table.s[k]].drop(k), table.loc[k]) for k in found.row])
    assert sorted(found.row) == list(table.index)
    np.testing.assert_allclose(found.log_predictive, truth[:, 0], rtol=0, atol=0.1)
    np.testing.assert_allclose(found.pit, truth[:, 1], rtol=0, atol=0.015)
    return found


def on_a_grid(log_prior, log_likelihood, pit):
    """A refit by brute force. Both functions take a row, and give an array like the prior's."""

    def refit(others, row):
        log_posterior = special.log_softmax(log_prior + sum(log_likelihood(other) for other in others.itertuples()))
        return special.logsumexp(log_posterior + log_likelihood(row)), np.sum(np.exp(log_posterior) * pit(row))

    return refit


def level_refit(prior_precision):
    def refit(others, row):
        if not (precision := prior_precision + len(others)):
            return np.nan, np.nan
        new = stats.norm(others.y.sum() / precision, np.sqrt(1 + 1 / precision))
        return new.logpdf(row.y), new.cdf(row.y)

    return refit


@pytest.fixture
def refits(monkeypatch):
    """The sections of the readings that are refitted."""
    seen, refit = [], checking.refit
    monkeypatch.setattr(checking, "refit", lambda *given: seen.extend(given[1]) or refit(*given))
    return seen


METHODS = {
    "conjugate": "conjugate",
    "grid": "quadrature",
    "sobol": jb.Quadrature(rule="sobol"),
    "nuts": "nuts",
    "few draws": jb.NUTS(draws=200, chains=1),
}


@pytest.mark.parametrize(
    ("method", "is_flat"),
    slow_except(
        [*((method, False) for method in METHODS), ("conjugate", True), ("grid", True)],
        ("conjugate", True),
        ("grid", False),
    ),
)
def test_gross_outliers_lone_rows_and_data_far_from_the_prior(method, is_flat):
    table = table_of([0.3, -1, 0.8, 1.5, 0.1], [0.2, -0.4, 60, 1], [2.5], [40, 41, 39.5], [-1, 5])
    model = LEVEL.with_prior({"mu": FLAT}) if is_flat else LEVEL
    found = assert_matches(
        fit_quietly(model, table, method=METHODS[method]), table, level_refit(0 if is_flat else 1 / 9)
    )
    assert not found.outlier[:5].any() and found.outlier[7] and not found.outlier[9]


@pytest.mark.parametrize("method", slow_except(["conjugate", "quadrature"], "conjugate"))
def test_a_diffuse_regression_gives_studentised_residuals(method):
    rng = np.random.default_rng(0)
    table = table_of(*(rng.normal(size=n) for n in (9, 9, 9, 4, 3, 5)))
    table["x"] = 2000 + rng.uniform(0, 20, len(table))
    table.loc[12, "y"], table.loc[20, "x"] = 1e4, 2500  # an outlier, and a row of great leverage
    table.loc[34:37, "x"] = 2010.0  # the last row alone fixes this slope

    def refit(others, row):
        if len(others) < 3 or others.x.nunique() < 2:
            return np.nan, np.nan
        line, n = stats.linregress(others.x, others.y), len(others)
        variance = np.sum((others.y - line.intercept - line.slope * others.x) ** 2) / (n - 2)
        leverage = 1 / n + (row.x - others.x.mean()) ** 2 / (n * others.x.var(ddof=0))
        new = stats.t(n - 2, line.intercept + line.slope * row.x, np.sqrt(variance * (1 + leverage)))
        return new.logpdf(row.y), new.cdf(row.y)

    model = jb.models.linear("y", ["x"], prior=jb.priors.NormalInverseGamma.diffuse())
    found = assert_matches(fit_quietly(model, table, method=method), table, refit)
    assert list(found.row[found.outlier]) == [12]


def test_lifetimes_that_are_censored_or_entered_late(refits):
    table = table_of(
        [7, 11, 12, 9, 14, 6, 10],
        [8, 9, 10, 11, 9, 300],
        failed=[1, 1, 0, 1, 1, 1, 0] + [1] * 5 + [0],
        after=[np.nan, 8, np.nan, np.nan, 2, 0] + [np.nan] * 7,
        entry=[0, 0, 5, 6, 4] + [0] * 8,
    )
    shape, scale = np.geomspace(0.05, 30, 300)[:, None], np.geomspace(1, 300, 400)

    def log_survival(row, time):
        return (row.entry / scale) ** shape - (max(time, row.entry) / scale) ** shape

    def span(row):
        start = row.y if np.isnan(row.after) else row.after
        return np.exp(log_survival(row, start)), np.exp(log_survival(row, row.y)) * row.failed

    def log_likelihood(row):
        if not np.isnan(row.after):
            return np.log(np.subtract(*span(row)) + 1e-300)
        return log_survival(row, row.y) + row.failed * (np.log(shape / row.y) + shape * np.log(row.y / scale))

    prior = {"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.25)}
    fit = jb.fit(jb.models.weibull("y", "failed", prior=prior, after="after", entry="entry"), table, by="s")
    log_prior = 4 * np.log(shape * scale) - 2 * shape - scale / 4
    found = assert_matches(fit, table, on_a_grid(log_prior, log_likelihood, lambda row: 1 - sum(span(row)) / 2))
    assert list(found.row[found.outlier]) == [12]
    assert 1 in refits and refits.count(0) <= 1


COUNTS = {
    "poisson": (lambda q: dist.Poisson(20 * q), lambda q: stats.poisson(20 * q)),
    "binomial": (lambda q: dist.Binomial(20, q), lambda q: stats.binom(20, q)),
    "geometric": (dist.Geometric, lambda q: stats.geom(q, -1)),
    "no cdf": (
        lambda q: dist.BetaBinomial(30 * q, 30 - 30 * q, 20),
        lambda q: stats.betabinom(20, 30 * q, 30 - 30 * q),
    ),
}


@pytest.mark.parametrize("kind", slow_except(COUNTS, "no cdf"))
def test_counts_get_a_mid_pit(kind):
    ours, theirs = COUNTS[kind]
    model = jb.Model(likelihood=lambda p, row: ours(p["q"]), response="y", prior={"q": dist.Beta(2, 3)})
    table, q = table_of([3, 5, 0, 4, 2], [0, 1, 0, 0, 1, 0, 20]), np.linspace(0, 1, 4001)[1:-1]
    refit = on_a_grid(
        stats.beta(2, 3).logpdf(q),
        lambda row: theirs(q).logpmf(row.y),
        lambda row: theirs(q).cdf(row.y) - theirs(q).pmf(row.y) / 2,
    )
    found = assert_matches(jb.fit(model, table, by="s"), table, refit)
    assert list(found.row[found.outlier]) == [11]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_reading_that_bounds_the_posterior(method):
    """Without the greatest reading there is mass where the fit has none, which no reweighting can find."""
    model = jb.Model(likelihood=lambda p, row: dist.Uniform(0, p["top"]), response="y", prior={"top": dist.Gamma(4, 1)})
    table, top = table_of([1, 0.4, 2, 3.5, 1.2]), np.linspace(0.001, 40, 40_000)
    refit = on_a_grid(
        stats.gamma(4).logpdf(top),
        lambda row: stats.uniform(0, top).logpdf(row.y),
        lambda row: np.minimum(row.y / top, 1),
    )
    assert_matches(fit_quietly(model, table, method=method), table, refit)


@pytest.mark.slow
def test_ties_leave_no_posterior_without_the_one_other_reading():
    prior = {"mu": dist.Normal(1, 1), "sigma": dist.Gamma(3, 30)}
    found = jb.fit(jb.models.normal("y", prior=prior), table_of([1, 1, 1, 1.2, 1, 1, 1]), by="s").check()
    assert list(found.row[found.log_predictive.isna()]) == list(found.row[found.pit.isna()]) == [3]


def test_one_unit_of_a_weighted_row_is_left_out():
    table = table_of([0.3, -1, 0.8, 30, 2], [1, 4], count=[3, 1, 0.4, 2, 1, 1, 5])
    fit = jb.fit(LEVEL, table, by="s", weight="count")
    for row in fit.check().itertuples():
        units = (table["count"] - (table.index == row.row)).clip(lower=0) * (table.s == row.s)
        precision = 1 / 9 + units.sum()
        new = stats.norm(units @ table.y / precision, np.sqrt(1 + 1 / precision))
        assert row.log_predictive == pytest.approx(new.logpdf(table.y[row.row]), abs=0.1)
        assert row.pit == pytest.approx(new.cdf(table.y[row.row]), abs=0.015)
    assert "log_likelihood" not in fit.to_arviz(10)
    assert fit.select(1).to_arviz(10).log_likelihood["y"].shape == (1, 10, 6)


def test_a_log_likelihood_has_no_pit_and_a_joint_one_is_refused():
    prior, table = {"mu": dist.Normal(0, 3)}, table_of([0.3, -1, 0.8, 1.5])
    fit = jb.fit(
        jb.Model(log_likelihood=lambda p, row: dist.Normal(p["mu"]).log_prob(row["y"]), prior=prior), table, "s"
    )
    found = assert_matches(fit, table, lambda others, row: (level_refit(1 / 9)(others, row)[0], np.nan))
    assert not found.outlier.any()
    with pytest.raises(ValueError, match="No reading has a PIT"):
        jb.plots.calibration(fit)
    joint = jb.Model(
        log_joint_likelihood=lambda p, data, mask: -jnp.sum(mask * (data["y"] - p["mu"]) ** 2), prior=prior
    )
    with pytest.raises(ValueError, match="log_joint_likelihood"):
        jb.fit(joint, table).check()


def test_rows_are_positions_in_the_table(tmp_path):
    table = pd.DataFrame({"s": list("babcabc"), "y": [1, 2, np.nan, np.inf, 0.5, -1, 1]}, index=range(70, 0, -10))
    more = pd.DataFrame({"s": list("dab"), "y": [0.2, np.nan, 0.7]})
    fit = fit_quietly(LEVEL, table)
    found = fit.check()
    assert list(found.columns) == ["s", "row", "log_predictive", "pit", "outlier"]
    assert list(zip(found.s, found.row, strict=True)) == [("a", 1), ("a", 4), ("b", 0), ("b", 5), ("c", 3), ("c", 6)]
    assert list(found.pit.isna()) == [False] * 4 + [True] * 2

    fit.select("b").save(tmp_path / "fit")
    updated = jb.load(tmp_path / "fit", LEVEL).update(more).update(more[:1]).check()
    assert list(updated.row) == [0, 5, 9, 7, 10]
    assert updated.pit[0] == pytest.approx(
        level_refit(1 / 9)(pd.DataFrame({"y": [-1, 0.7]}), table.iloc[0])[1], abs=1e-3
    )

    fit.save(tmp_path / "fit")
    header, arrays, tables = archive.read(tmp_path / "fit", "fit", 2)
    del header["given"], arrays["origins"]
    archive.write(tmp_path / "old", "fit", 2, archive.Archive(header, arrays, tables))
    old = jb.load(tmp_path / "old", LEVEL).check()
    assert list(old.row) == list(range(6))
    np.testing.assert_allclose(old.pit, found.pit)


def test_other_kinds_of_table():
    found = jb.fit(LEVEL, pl.DataFrame({"y": [1.0, None, 2.0]})).check()
    assert found["row"].to_list() == [0, 2] and found["outlier"].dtype == pl.Boolean
    listed = jb.fit(LEVEL, table_of([1, 2]), by="s", sections=pd.DataFrame({"s": [0, 1]}))
    assert len(listed.check()) == 2 and len(listed.select(1).check()) == 0
    with pytest.raises(ValueError, match="'pit'"):
        jb.fit(LEVEL, table_of([1, 2]).rename(columns={"s": "pit"}), by="pit").check()


def test_refits_are_few_and_come_in_batches(refits, monkeypatch):
    y = np.random.default_rng(0).normal(size=(30, 8))
    y[:3, 0] = 100
    monkeypatch.setattr(checking, "_ROWS_AT_ONCE", 20)
    assert_matches(jb.fit(LEVEL, table_of(*y), by="s"), table_of(*y), level_refit(1 / 9))
    assert set(refits) == {0, 1, 2}


def test_a_number_that_stays_in_doubt_is_withheld(monkeypatch):
    refit = checking.refit
    monkeypatch.setattr(checking, "refit", lambda *given: (found := refit(*given))._replace(errors=found.errors + 2))
    found = jb.fit(LEVEL, table_of([0, 1, 0.5], [0, 1, 500]), by="s").check()
    assert found.log_predictive[:3].notna().all() and np.isnan(found.log_predictive[5])


@pytest.mark.parametrize(
    ("truth", "is_right"),
    [(lambda rng, rate: rng.poisson(rate), True), (lambda rng, rate: 3 * rng.poisson(rate / 3), False)],
)
def test_the_calibration_plot_leaves_its_band_for_a_wrong_model(truth, is_right):
    rng = np.random.default_rng(0)
    table = table_of(*truth(rng, np.tile(rng.gamma(2, size=(200, 1)), 6)))
    fit = jb.fit(jb.models.poisson("y", prior={"rate": dist.Gamma(2, 1)}), table, by="s")
    axes = jb.plots.calibration(fit, axes=matplotlib.figure.Figure().subplots())
    reach = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert reach == pytest.approx(stats.kstwo(len(table)).ppf(0.95), rel=0.01)
    assert (np.abs(axes.lines[0].get_ydata()).max() < reach) == is_right


def test_models_are_weighed_by_leave_one_out():
    table = table_of([0.3, -1, 0.8], [14, 15, 16])
    fits = {"near": jb.fit(LEVEL, table, "s"), "flat": jb.fit(LEVEL.with_prior({"mu": FLAT}), table[::-1], "s")}
    found = jb.weigh_models(fits, [1, 2], criterion="loo")
    truth = [
        [sum(level_refit(precision)(rows.drop(k), rows.loc[k])[0] for k in rows.index) for precision in (1 / 9, 0)]
        for _, rows in table.groupby("s")
    ]
    np.testing.assert_allclose(found.log_predictive, np.ravel(truth), atol=0.01)
    np.testing.assert_allclose(found.probability, special.softmax(truth + np.log([1, 2]), axis=1).ravel(), atol=0.01)
    with pytest.raises(ValueError, match="criterion"):
        jb.weigh_models(fits, criterion="waic")
