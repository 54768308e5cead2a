"""All that a fit gives, where its sections share parameters."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import jbayes as jb
from jbayes.batch.pooling import evidence
from tests.batch.pooling.groups import GROUPS, middles
from tests.truth import LEVELS, SUMMARIES, of_normal_mixture, worst_miss

NORMAL, POISSON = GROUPS["normal"], GROUPS["poisson"]
TABLE = NORMAL.simulate(8, seed=5)


@pytest.fixture(scope="module")
def fit():
    return jb.fit(NORMAL.model, TABLE, by="group")


@pytest.fixture(scope="module")
def truth():
    return NORMAL.solve(TABLE)


def predictive(truth, group):
    """The masses, means and sds of a mixture."""
    mass = truth.joint(group)
    return mass.ravel(), *(x.ravel() for x in np.broadcast_arrays(truth.theta, truth.third))


def test_predictions_for_a_known_section_and_a_new_one(fit, truth):
    found = fit.predict(pd.DataFrame({"group": [99, 2]})).assign(parameter=[99, 2])
    assert worst_miss(found, {group: of_normal_mixture(*predictive(truth, group)) for group in (99, 2)}) < 0.05


def test_a_function_reads_shared_parameters_too(fit, truth):
    found = fit.derive(lambda p: p["mu"] + 2 * p["sigma"]).iloc[3]
    mass, mu, sigma = predictive(truth, 3)
    mean = mass @ (mu + 2 * sigma)
    sd = np.sqrt(mass @ (mu + 2 * sigma - mean) ** 2)
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.05 * sd)


def test_a_draw_is_one_of_the_whole_network():
    alike = TABLE.assign(y=TABLE.y - TABLE.groupby("group").y.transform("mean"))
    draws, truth = jb.fit(NORMAL.model, alike, by="group").draws(3000), NORMAL.solve(alike)
    assert list(draws.columns) == ["group", "draw", "mu", "centre", "spread", "sigma"]
    assert (draws.groupby("draw").spread.nunique() == 1).all()
    # Given the shared parameters, sections are independent.
    first, second = TABLE.group.value_counts().index[-2:]
    means = [NORMAL.cells @ (truth.likelihoods[k] * truth.theta) / truth.evidences[k] for k in (first, second)]
    covariance = np.cov(*(x.ravel() for x in means), aweights=truth.mass.ravel(), bias=True)[0, 1]
    mu = draws.pivot(index="draw", columns="group", values="mu")
    expected = covariance / (truth.own(first)["mu"][1] * truth.own(second)["mu"][1])
    assert expected > 0.25 and mu[first].corr(mu[second]) == pytest.approx(expected, abs=0.06)
    found = pd.DataFrame(
        [["mu", mu[1].mean(), mu[1].std(), *mu[1].quantile(LEVELS)]], columns=["parameter", *SUMMARIES]
    )
    assert worst_miss(found, truth.own(1)) < 0.15


@pytest.mark.slow
def test_the_shared_parameters_have_tables_of_their_own(fit, truth):
    edges = NORMAL.shared["sigma"][0]
    pdf = truth.mass.sum(axis=(0, 1)) / np.diff(edges)
    assert fit.shared.density("sigma", middles(edges)).density.to_numpy() == pytest.approx(pdf, abs=0.08 * pdf.max())
    assert fit.shared.summary([0.25]).q25[2] == pytest.approx(
        np.interp(0.25, np.cumsum(pdf * np.diff(edges)), edges[1:]), rel=0.01
    )
    assert len(fit.shared.correlation()) == 9
    assert fit.shared.draws(2000).sigma.mean() == pytest.approx(truth.shared()["sigma"][0], rel=0.02)
    posterior = fit.to_arviz(50).posterior
    assert posterior["sigma"].shape == (1, 50) and posterior["mu"].shape == (1, 50, 8)


@pytest.mark.slow
def test_the_analyses_take_a_pooled_fit(fit, truth):
    found = jb.influence(fit)
    assert found.prior_sd[0] == pytest.approx(truth.own(99)["mu"][1], rel=0.05)
    assert found.data_mean.to_numpy() == pytest.approx(TABLE.groupby("group").y.mean(), abs=0.05)
    assert np.abs(fit.mode()["mode"] - fit.summary().q50).max() < 0.3
    assert jb.plots.posterior(fit, "mu", 2).lines
    with pytest.raises(ValueError, match="closed form"):
        fit.closed_form()


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [0, 12])
def test_checks_leave_a_reading_out_of_the_shared_parameters_too(outlier):
    table = TABLE.groupby("group").head(2).reset_index(drop=True)
    table.loc[3, "y"] += outlier
    found, whole = jb.fit(NORMAL.model, table, by="group").check(), NORMAL.solve(table)
    for row in found.itertuples():
        others = NORMAL.solve(table.drop(row.row))
        mass, mu, sigma = predictive(others, row.group)
        assert row.log_predictive == pytest.approx(whole.log_evidence - others.log_evidence, abs=0.1)
        assert row.pit == pytest.approx(mass @ stats.norm.cdf(table.y[row.row], mu, sigma), abs=0.015)
    assert found.outlier[3] == bool(outlier)


def test_an_update_equals_a_fit_of_all_the_rows(fit):
    updated = jb.fit(NORMAL.model, TABLE[:-9], by="group").update(TABLE[-9:])
    assert_frame_equal(updated.summary(), fit.summary())
    assert_frame_equal(updated.shared.summary(), fit.shared.summary())


def test_a_saved_fit_opens_whole_and_knows_its_model(fit, tmp_path):
    fit.save(path := tmp_path / "fit.jbayes")
    loaded, new = jb.load(path, NORMAL.model), pd.DataFrame({"group": [99, 2]})
    assert_frame_equal(loaded.shared.diagnostics(), fit.shared.diagnostics())
    assert_frame_equal(loaded.predict(new), fit.predict(new))
    other = NORMAL.model.with_prior(NORMAL.model.prior, shared=NORMAL.model.shared | {"spread": dist.HalfNormal(1)})
    with pytest.raises(ValueError, match="its prior gives other numbers"):
        jb.load(path, other)
    with pytest.raises(ValueError, match="whose sections share"):
        jb.load(path, jb.models.normal("y", sigma=1, prior={"mu": dist.Normal(0, 1)}))


def test_a_bad_section_is_left_out_and_counted(fit):
    with pytest.warns(jb.FitWarning, match="1 invalid_data"):
        found = jb.fit(NORMAL.model, pd.concat([TABLE, pd.DataFrame({"group": [50], "y": np.inf})]), by="group")
    assert found.shared.diagnostics()[["n", "dropped", "status"]].values.tolist() == [[8, 1, "ok"]]
    assert_frame_equal(found.summary()[:8], fit.summary())


@pytest.mark.slow
def test_an_executor_and_a_checkpoint_give_the_same_fit(monkeypatch, tmp_path):
    table = POISSON.simulate(100, seed=0)
    expected = jb.fit(POISSON.model, table, by="group")
    monkeypatch.setattr(evidence, "_WORTH_SHIPPING", 2000)
    with ThreadPoolExecutor(2) as executor:
        found = jb.fit(POISSON.model, table, by="group", executor=executor, checkpoint=tmp_path)
    assert_frame_equal(found.summary(), expected.summary(), rtol=1e-3)
    assert_frame_equal(found.shared.summary(), expected.shared.summary(), rtol=1e-3)


@pytest.mark.slow
def test_weights_and_reliability():
    groups = GROUPS["weibull"]
    table = groups.simulate(7, seed=2).assign(count=lambda x: 1 + x.index % 2)
    fit, truth = (
        jb.fit(groups.model, table, by="group", weight="count"),
        groups.solve(table.loc[table.index.repeat(table["count"])]),
    )
    assert max(truth.misses(fit)) < 0.05
    expected = [np.sum(truth.joint(k) * np.exp(-((10 / truth.theta) ** truth.third))) for k in range(7)]
    assert jb.survival.reliability(fit, 10)["mean"].to_numpy() == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
def test_an_exponential_family_shares_its_prior():
    terms = {"a": lambda y: y, "b": jnp.log, "d": jnp.negative}
    model = jb.models.exponential_family("y", **terms, prior=POISSON.model.prior, shared=POISSON.model.shared)
    table = POISSON.simulate(7, seed=0)
    assert max(POISSON.solve(table).misses(jb.fit(model, table, by="group"))) < 0.05


@pytest.mark.slow
def test_shared_parameters_with_no_posterior_are_not_ok():
    shared = NORMAL.model.shared | {"spread": jb.priors.Flat(dist.constraints.positive)}
    shared["centre"] = jb.priors.Flat(dist.constraints.real)
    with pytest.warns(jb.FitWarning, match="The shared parameters are"):
        fit = jb.fit(NORMAL.model.with_prior(NORMAL.model.prior, shared=shared), TABLE[TABLE.group < 2], by="group")
    assert fit.shared.diagnostics().status[0] != "ok" and (fit.diagnostics().status != "ok").all()


def test_what_cannot_be_pooled_is_refused(fit):
    normal = {"likelihood": lambda p, row: dist.Normal(p["mu"]), "response": "y"}
    with pytest.raises(ValueError, match="both prior= and shared="):
        jb.Model(**normal, prior={"mu": dist.Normal()}, shared={"mu": dist.Normal()})
    with pytest.raises(ValueError, match="cannot be given"):
        jb.Model(**normal, prior={"mu": dist.Normal()}, shared={"m": jb.given("mu", dist.Normal)})
    with pytest.raises(ValueError, match="up to 48 elements"):
        jb.fit(jb.Model(**normal, prior={"mu": dist.Normal()}, shared={"m": dist.Normal(np.zeros(49))}), TABLE, "group")
    with pytest.raises(ValueError, match="takes the method"):
        jb.fit(NORMAL.model, TABLE, by="group", method="nuts")
    with pytest.raises(ValueError, match="shares nothing"):
        jb.infer(NORMAL.model, {"y": jnp.ones(2)})
    with pytest.raises(AttributeError, match="share no parameters"):
        _ = jb.fit(jb.models.normal("y", sigma=1, prior={"mu": dist.Normal()}), TABLE, by="group").shared
    assert "shared:\n    centre ~ Normal(loc=0, scale=3)" in repr(fit.model)
