"""A fit answers for the model as it stood at the call, whatever else the process does."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax
from scipy import stats

import jbayes as jb

TABLE = pd.DataFrame({"x": [1.0, 3, 4], "y": [0.8, 2.1, 3.3]})
PRIOR = {"slope": dist.Normal(0, 2)}


def through_the_origin(mean, sd=0.5):
    return jb.Model(likelihood=lambda p, row: dist.Normal(mean(p["slope"], row["x"]), sd), response="y", prior=PRIOR)


def exact_slope(x, sd=0.5):
    precision = x @ x / sd**2 + 1 / 4
    return stats.norm(x @ TABLE.y / sd**2 / precision, precision**-0.5)


def test_a_changed_setting_reaches_new_fits_and_leaves_old_ones():
    setting = {}
    model = through_the_origin(lambda slope, x: slope * x ** setting["power"])
    fits = {}
    for power in 1.0, 0.5:
        setting["power"] = power
        fits[power] = jb.fit(model, TABLE)

    def scaled(p):
        return p["slope"] * setting["power"]

    for power, fit in fits.items():
        exact = exact_slope(TABLE.x**power)
        within = 0.02 * exact.std()
        assert fit.summary(quantiles=[0.2]).q20[0] == pytest.approx(exact.ppf(0.2), abs=within)
        assert fit.predict(pd.DataFrame({"x": [9.0]}))["mean"][0] == pytest.approx(exact.mean() * 9**power, abs=within)
    for setting["power"] in 2.0, 3.0:
        assert fits[1.0].derive(scaled)["mean"][0] == pytest.approx(
            exact_slope(TABLE.x).mean() * setting["power"], 1e-3
        )


@pytest.mark.parametrize(
    "inside",
    [
        lambda f, p: lax.cond(True, lambda: f(p), lambda: 0.0),
        lambda f, p: lax.fori_loop(0, 2, lambda _, total: total + f(p) / 2, 0.0),
        lambda f, p: lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(p)), (0, 0.0))[1],
        lambda f, p: jax.vmap(lambda share: share * f(p))(jnp.array([0.3, 0.7])).sum(),
        lambda f, p: jax.grad(lambda x: x * f(p))(1.0),
        lambda f, p: jax.checkpoint(lambda: f(p))(),
        lambda f, p: jax.jit(lambda: f(p))(),
        lambda f, p: jax.jit(f)(p),
    ],
    ids=["cond", "fori_loop", "while_loop", "vmap", "grad", "checkpoint", "jit", "argument of jit"],
)
def test_a_value_that_is_first_read_inside_a_transformation(inside):
    def likelihood(p, row):
        return dist.Normal(inside(lambda p: p["slope"] * row["x"], p), 0.5)

    fit, expected = jb.fit(jb.Model(likelihood=likelihood, response="y", prior=PRIOR), TABLE), exact_slope(TABLE.x)
    for found in fit.summary(), fit.derive(lambda p: inside(lambda p: p["slope"], p)), fit.derive(lambda p: p):
        np.testing.assert_allclose(found[["mean", "sd"]].iloc[0], [expected.mean(), expected.std()], atol=0.002)


def test_a_small_table_compiles_nothing(compilations):
    assert jb.fit(through_the_origin(lambda slope, x: slope * jnp.sqrt(x)), TABLE).diagnostics().status[0] == "ok"
    assert not compilations


def test_an_equal_function_compiles_nothing_and_compiling_changes_no_answer(compilations):
    first = jb.fit(through_the_origin(lambda slope, x: slope * x), TABLE, devices=jax.devices())
    assert compilations
    compilations.clear()
    jb.fit(through_the_origin(lambda b, age: b * age), TABLE, devices=jax.devices())
    assert not compilations
    interpreted = jb.fit(through_the_origin(lambda slope, x: slope * x), TABLE)
    pd.testing.assert_frame_equal(first.summary(), interpreted.summary(), rtol=1e-6)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.debug_nans(True),
    ],
)
def test_the_callers_jax_settings_do_not_matter(setting):
    model = through_the_origin(lambda slope, x: slope * x)
    with setting():
        assert jb.fit(model, TABLE).summary()["mean"][0] == pytest.approx(exact_slope(TABLE.x).mean(), 1e-4)


def test_a_model_that_differs_only_away_from_the_posterior_does_not_load(tmp_path):
    jb.fit(through_the_origin(lambda slope, x: slope * x), TABLE).save(tmp_path / "fit")
    with pytest.raises(ValueError, match="likelihood"):
        jb.load(tmp_path / "fit", through_the_origin(lambda slope, x: jnp.abs(slope) * x))


def test_a_column_of_vectors():
    table = TABLE.assign(x=[[1.0, 0], [1, 2], [1, 3]])
    prior = {"b": dist.Normal(0, 2).expand([2])}
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["b"] @ row["x"], 0.5), response="y", prior=prior)
    x = np.array(table.x.tolist())
    expected = np.linalg.solve(x.T @ x / 0.25 + np.eye(2) / 4, x.T @ table.y / 0.25)
    np.testing.assert_allclose(jb.fit(model, table).summary()["mean"], expected, atol=0.003)


def test_a_rung_that_cannot_run_loses_nothing():
    @jax.custom_jvp
    def opaque(slope):
        return slope

    @opaque.defjvp
    def _(*_):
        raise NotImplementedError("no gradient")

    with pytest.warns(jb.FitWarning, match="no gradient"):
        fit = jb.fit(through_the_origin(lambda slope, x: opaque(slope) * x), TABLE, tol=1e-15)
    assert fit.summary()["mean"][0] == pytest.approx(exact_slope(TABLE.x).mean(), 1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_ctrl_c_ends_a_fit_and_its_threads():
    before = set(threading.enumerate())
    table = pd.DataFrame({"s": np.arange(400_000) % 40, "x": 1.0, "y": 1.0})
    model = through_the_origin(lambda slope, x: slope * x)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            jb.fit(model, table, by="s", method=jb.NUTS(draws=60_000), progress=False)  # hours of work
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join(60)
            assert not thread.is_alive()


def fit_counts():
    jb.fit(jb.models.poisson("x", prior={"rate": dist.Gamma(2.0, 1.0)}), TABLE)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_fit_after_a_fork_says_to_spawn():
    fit_counts()
    with warnings.catch_warnings(action="ignore"):
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(fit_counts).get(60)
