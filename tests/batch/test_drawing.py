"""Correlations, draws and the export to ArviZ, against a normal posterior that is known exactly."""

import warnings

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from tests.marks import slow_except

LINE = jb.Model(
    likelihood=lambda p, row: dist.Normal(p["b"][0] + p["b"][1] * row["x"] + p["c"] * row["x"] ** 2, 1.0),
    response="y",
    prior={"c": dist.Normal(0, 1), "b": dist.Normal(np.zeros(2), 1)},
)
LABELS = ["c", "b[0]", "b[1]"]
TABLE = pd.DataFrame(
    {"s": list("abbaabbbc"), "x": [0, 1, 2, 1, -2, 0.5, 1, 3, np.nan], "y": [1, 9, 8, 2, 0, 7, 9, 9, 1]}
)


def exact(section):
    rows = TABLE[TABLE.s == section]
    design = np.column_stack([rows.x**2, np.ones(len(rows)), rows.x])
    covariance = np.linalg.inv(np.eye(3) + design.T @ design)
    return covariance @ design.T @ rows.y, covariance


@pytest.fixture(scope="module", params=slow_except(["auto", jb.Quadrature(rule="sobol")], "auto"))
def fit(request):
    with pytest.warns(jb.FitWarning, match="1 invalid_data"):
        return jb.fit(LINE, TABLE, by="s", method=request.param)


def test_correlation(fit):
    found = fit.correlation()
    assert list(found.columns) == ["s", "parameter", "other", "correlation"]
    for section in "ab":
        matrix = found[found.s == section].pivot(index="parameter", columns="other", values="correlation")
        sd = np.sqrt(np.diag(covariance := exact(section)[1]))
        np.testing.assert_allclose(matrix.loc[LABELS, LABELS], covariance / np.outer(sd, sd), atol=0.02)
    assert found.correlation[found.s == "c"].isna().all()


def test_a_correlation_needs_both_sds():
    table = pd.DataFrame({"s": [0] * 4 + [1] * 9, "x": np.arange(13.0), "y": np.sin(np.arange(13))})
    model = jb.models.linear("y", ["x"], prior=jb.priors.NormalInverseGamma.diffuse())
    found = jb.fit(model, table, by="s").correlation().query("parameter == 'intercept' and other == 'x'").correlation
    x = table.x[4:]
    np.testing.assert_allclose(found, [np.nan, -x.mean() / np.sqrt(np.mean(x**2))], atol=0.01)


def test_draws(fit):
    found = fit.draws(1000)
    assert list(found.columns) == ["s", "draw", *LABELS] and list(found.draw) == list(range(1000)) * 3
    for section in "ab":
        mean, covariance = exact(section)
        standard = np.linalg.solve(np.linalg.cholesky(covariance), (found[found.s == section][LABELS] - mean).T)
        np.testing.assert_allclose(standard.mean(axis=1), 0, atol=0.12)
        np.testing.assert_allclose(np.cov(standard), np.eye(3), atol=0.15)
    assert found[found.s == "c"][LABELS].isna().all(axis=None)
    assert found.equals(fit.draws(1000, seed=0)) and not np.isin(found.c, fit.draws(1000, seed=1).c).any()


def test_limits_and_bad_input():
    model = jb.models.poisson("y", prior={"rate": dist.Gamma(2, 1)})
    fit = jb.fit(model, pd.DataFrame({"s": range(300), "y": 1}), by="s")
    for count, message in (0, "not 0"), (2.5, "not 2.5"), (10**7, "from 1 to"), (10**6, "Use select"):
        with pytest.raises(ValueError, match=message):
            fit.draws(count)
    with pytest.raises(ValueError, match="'rate'"):
        jb.fit(model, pd.DataFrame({"rate": [0], "y": 1}), by="rate").draws()
    empty = jb.fit(model, pd.DataFrame({"s": [0], "y": 1})[:0], by="s")
    assert len(empty.draws()) == len(empty.correlation()) == len(empty.check()) == 0


@pytest.mark.parametrize("source", slow_except(["fit", "infer"], "fit"))
def test_arviz_leaves_one_out(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        arviz = pytest.importorskip("arviz")
    y = np.random.default_rng(0).normal(size=30)
    table = pd.DataFrame({"s": [*np.arange(30) % 3 // 2, 2], "y": [*y, np.inf]})
    model = jb.models.normal("y", sigma=1.0, prior={"mu": dist.Normal(0, 1)})
    size, total = (table[:30].groupby("s").y.transform(how) for how in ("size", "sum"))
    truth = stats.norm((total - y) / size, np.sqrt(1 + 1 / size)).logpdf(y)
    order = np.argsort(table.s[:30].to_numpy(), kind="stable")
    if source == "fit":
        with pytest.warns(jb.FitWarning):
            fit = jb.fit(model, table, by="s")
        exported, rows = fit.to_arviz(), order
        assert not hasattr(fit.to_arviz(log_likelihood=False), "log_likelihood")
    else:
        data, mask, _ = jb.pad(table, "s")
        batch = jax.vmap(lambda y, mask: jb.infer(model, {"y": y}, mask=mask))(data["y"], mask)
        exported, rows = batch.to_arviz(jax.random.key(0)), np.arange(30)
    found = arviz.loo(exported, pointwise=True)
    each = found.elpd_i if hasattr(found, "elpd_i") else found.loo_i
    np.testing.assert_allclose(each, truth[order], atol=0.1)
    np.testing.assert_array_equal(each.row, rows)
