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
from jbayes import ladder
from tests.hard_cases import CASES
from tests.marks import slow_except
from tests.truth import SHARED, SUMMARIES, needs_shared, worst_miss

QUICK = "rare_design", "lost_sign", "cauchy_tails", "two_cliffs", "five_lane_funnel", "tied_readings"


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


def test_a_quick_search_that_meets_a_second_mode_vouches_for_nothing(monkeypatch):
    """A frequency seen at a few times has many aliases, and two climbs often end on light ones."""
    rng = np.random.default_rng(1)
    times = np.sort(rng.uniform(0, 1, (400, 6))) * rng.uniform(2, 14, (400, 1))
    readings = rng.normal(np.sin(rng.lognormal(0, 0.5, (400, 1)) * times), 0.1)
    table = pd.DataFrame({"s": np.repeat(range(400), 6), "t": times.ravel(), "y": readings.ravel()})
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(jnp.sin(p["a"] * row["t"]), p["sigma"]),
        response="y",
        prior={"a": dist.LogNormal(0, 0.5), "sigma": dist.InverseGamma(3, 0.3)},
    )
    a = np.linspace(0.01, 12, 6000)
    squares = np.sum((readings[..., None] - np.sin(times[..., None] * a)) ** 2, axis=1)
    sigma, known = np.geomspace(0.01, 3, 200), np.geomspace(1e-5, 100, 2000)
    of_squares = special.logsumexp(-9 * np.log(sigma) - 0.3 / sigma - known[:, None] / 2 / sigma**2, axis=1)
    weight = special.softmax(np.interp(squares, known, of_squares) - np.log(a) - 2 * np.log(a) ** 2, axis=1)
    sd = np.sqrt(weight @ a**2 - (weight @ a) ** 2)
    monkeypatch.setattr(ladder, "rungs", lambda *_: [jb.Quadrature("quick")] * 2)
    with pytest.warns(jb.FitWarning):
        fit = jb.fit(model, table, by="s")
    ok = fit.diagnostics().status.to_numpy() == "ok"
    assert ok.sum() >= 5 and np.abs(fit.summary().sd.to_numpy()[::2] / sd - 1)[ok].max() < 0.1
