"""`estimate_shared` and `follow`, against a normal hierarchy's closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import jbayes as jb

SHARED = {"mu": dist.Normal(0, 5), "tau": dist.LogNormal(0, 1), "sigma": dist.LogNormal(0, 1)}
MODEL = jb.Model(
    likelihood=lambda p, row: dist.Normal(p["level"], p["sigma"]),
    response="y",
    shared=SHARED,
    prior={"level": jb.given("mu", "tau", dist.Normal)},
)


def groups(count, rows, sigma):
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(3, 1, (count, 1)), sigma, (count, rows))


def as_table(y):
    return pd.DataFrame({"id": np.repeat(np.arange(len(y)), y.shape[1]), "y": y.ravel()})


def exact(y):
    """The mode of mu and of the logs of tau and sigma, and their sds by the curvature there."""

    def loss(u):
        law = stats.multivariate_normal(
            np.full(y.shape[1], u[0]), np.exp(2 * u[1]) + np.exp(2 * u[2]) * np.eye(y.shape[1])
        )
        return -law.logpdf(y).sum() + np.sum((u / [5, 1, 1]) ** 2) / 2

    mode = optimize.minimize(loss, [3, 0, 0], method="Nelder-Mead", options={"xatol": 1e-6}).x
    hessian = optimize.approx_fprime(mode, lambda u: optimize.approx_fprime(u, loss, 1e-4), 1e-4)
    return mode, np.sqrt(np.diag(np.linalg.inv(hessian)))


@pytest.mark.parametrize(("sigma", "nodes"), [(1.5, 16), (0.4, 64)])
def test_the_mode_and_its_sds_are_the_exact_ones(sigma, nodes):
    y = groups(600, 4, sigma)
    found, (mode, sd) = jb.estimate_shared(MODEL, as_table(y), "id"), exact(y)
    assert found.diagnostics()[["status", "nodes", "n"]].values.tolist() == [["ok", nodes, 600]]
    np.testing.assert_array_less(np.abs(found.position - mode) / sd, 0.05)
    np.testing.assert_allclose(found.summary().sd, sd * np.exp(mode * [0, 1, 1]), rtol=0.04)


@pytest.mark.parametrize("y", [groups(3, 4, 1.5), np.sign(groups(300, 4, 1.5) - 3) + np.arange(300)[:, None] % 2])
def test_the_standard_errors_hold_with_few_sections_or_a_wrong_model(y):
    found = jb.estimate_shared(MODEL, as_table(y), "id")
    assert found.status == jb.Status.OK
    np.testing.assert_allclose(np.linalg.norm(found.cholesky, axis=1), exact(y)[1], rtol=0.03)


def test_a_grid_that_is_too_coarse_says_so():
    with pytest.warns(jb.FitWarning, match="standard errors from their mode"):
        assert jb.estimate_shared(MODEL, as_table(groups(600, 4, 0.1)), "id", nodes=16).status == jb.Status.INACCURATE


def test_a_bad_section_is_left_out_and_counted():
    table = as_table(groups(300, 4, 1.5))
    with pytest.warns(jb.FitWarning, match="1 of 301 sections"):
        found = jb.estimate_shared(MODEL, pd.concat([table, pd.DataFrame({"id": [-1], "y": np.inf})]), "id")
    np.testing.assert_allclose(found.position, jb.estimate_shared(MODEL, table, "id").position, atol=0.005)


def test_following_a_section_gives_its_mean_after_each_row():
    def each_row(p, data, mask):
        return dist.Normal(p["level"], p["sigma"]).log_prob(data["y"]), {"level": jnp.full(len(mask), p["level"])}

    y = groups(300, 4, 1.5)
    estimate, table = jb.estimate_shared(MODEL, as_table(y), "id"), as_table(y).sort_values("y", ignore_index=True)
    mu, tau, sigma = (estimate.mode[name] for name in SHARED)
    seen, total = table.groupby("id").cumcount() + 1, table.groupby("id").y.cumsum()
    expected = (mu / tau**2 + total / sigma**2) / (1 / tau**2 + seen / sigma**2)
    np.testing.assert_allclose(estimate.follow(each_row, table, "id")["level"], expected, atol=0.05 * expected.std())
