"""The promise: "ok" means within tol, and what has no posterior is named."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import jbayes as jb
from benchmarks.workloads import WORKLOADS
from tests.hard_cases import CASES
from tests.marks import slow_except
from tests.truth import SHARED, SUMMARIES, needs_shared, worst_miss

QUICK = "rare_design", "lost_sign", "tied_readings"


@pytest.mark.parametrize("name", slow_except(CASES, *QUICK))
def test_hard_case(name):
    model, table, truth = CASES[name]()
    if isinstance(truth, str):
        with pytest.warns(jb.FitWarning, match=f"1 {truth}"):
            assert jb.fit(model, table).summary()[SUMMARIES].isna().all(axis=None)
    else:
        assert worst_miss(jb.fit(model, table).summary(), truth) < 0.08
    jax.clear_caches()


@pytest.mark.parametrize("name", ["rare_design", "lost_sign"])
def test_a_fixed_effort_that_is_too_small_says_so(name):
    with pytest.warns(jb.FitWarning, match="inaccurate"):
        jb.fit(*CASES[name]()[:2], method=jb.Quadrature("quick"))


@pytest.mark.parametrize("method", [jb.Quadrature("thorough", rule="sobol"), jb.Quadrature()])
def test_a_variance_that_barely_exists_is_not_vouched_for(method):
    model = jb.Model(log_likelihood=lambda p, row: 0 * row["y"], prior={"m": dist.StudentT(2.1, 0, 1)})
    with pytest.warns(jb.FitWarning, match="inaccurate"):
        jb.fit(model, pd.DataFrame({"y": [1.0]}), method=method)


def test_nuts_does_not_pass_modes_that_it_cannot_move_between():
    with pytest.warns(jb.FitWarning, match="inaccurate"):
        fit = jb.fit(*CASES["lost_sign"]()[:2], method="nuts")
    assert fit.diagnostics().r_hat[0] > 1.5


@needs_shared
@pytest.mark.parametrize("name", ["weibull", "power", "sigmoid"])
def test_workloads_against_reference_answers(name):
    truth = pd.read_csv(SHARED / "workloads" / f"{name}.answers.csv").set_index(["section", "parameter"])
    fit = jb.fit(WORKLOADS[name].model, pd.read_csv(SHARED / "workloads" / f"{name}.data.csv"), by="section")
    found = fit.summary().set_index(["section", "parameter"]).loc[truth.index]
    miss = (found[SUMMARIES] - truth[SUMMARIES]).abs().div(truth.sd, axis=0).max(axis=1).groupby("section").max()
    assert np.mean(miss <= 0.05) >= 0.95 and miss.max() < 0.15
    np.testing.assert_allclose(fit.diagnostics().log_evidence, truth.log_evidence.groupby("section").first(), atol=0.04)


@pytest.mark.slow
def test_far_light_modes_are_counted_or_flagged():
    """A frequency seen at a few times has dozens of aliases. One with a millionth of the mass can double the sd."""
    rng = np.random.default_rng(1)
    times = np.sort(rng.uniform(0, 1, (400, 6))) * rng.uniform(2, 14, (400, 1))
    readings = rng.normal(np.sin(rng.lognormal(0, 0.5, (400, 1)) * times), 0.1)
    table = pd.DataFrame({"s": np.repeat(range(400), 6), "t": times.ravel(), "y": readings.ravel()})
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(jnp.sin(p["a"] * row["t"]), p["sigma"]),
        response="y",
        prior={"a": dist.LogNormal(0, 0.5), "sigma": dist.InverseGamma(3, 0.3)},
    )
    a = np.linspace(0.01, 24, 12000)
    squares = np.sum((readings[..., None] - np.sin(times[..., None] * a)) ** 2, axis=1)
    sigma, known = np.geomspace(0.01, 3, 200), np.geomspace(1e-5, 100, 2000)
    of_squares = special.logsumexp(-9 * np.log(sigma) - 0.3 / sigma - known[:, None] / 2 / sigma**2, axis=1)
    weight = special.softmax(np.interp(squares, known, of_squares) - np.log(a) - 2 * np.log(a) ** 2, axis=1)
    mean = weight @ a
    sd = np.sqrt(weight @ a**2 - mean**2)

    def check(found_mean, found_sd, ok, least):
        miss = np.maximum(np.abs(found_mean - mean), np.abs(found_sd - sd)) / sd
        assert ok.sum() >= least and miss[ok].max() < 0.07

    with pytest.warns(jb.FitWarning):
        fit = jb.fit(model, table, by="s", method="quadrature")
    found = fit.summary()[::2]
    check(found["mean"].to_numpy(), found.sd.to_numpy(), fit.diagnostics().status.to_numpy() == "ok", 380)
    post = jax.jit(jax.vmap(lambda t, y: jb.infer(model, {"t": t, "y": y})))(times, readings)
    check(post.mean["a"], post.sd["a"], np.asarray(post.ok), 1)
