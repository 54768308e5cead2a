"""Empirical Bayes recovers the priors that networks were drawn from, and knows when it cannot."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import jbayes as jb
from benchmarks.workloads import LINE_PRIOR, WORKLOADS


@pytest.mark.slow
def test_the_linear_workload():
    start = jb.models.linear("iri", "age", jb.priors.NormalInverseGamma([0, 0], 1, 1, 2))
    found = jb.empirical_bayes(start, WORKLOADS["linear"].simulate(10_000, seed=8)[0], by="section").prior
    np.testing.assert_allclose(found.mean, LINE_PRIOR.mean, rtol=0.03)
    np.testing.assert_allclose(np.diag(found.relative_precision), [0.1, 10], rtol=0.06)
    assert abs(found.relative_precision[0, 1]) < 0.04
    assert (found.sum_squares, found.df) == pytest.approx((0.04, 4), rel=0.06)


@pytest.mark.slow
def test_the_power_workload():
    power = WORKLOADS["power"]
    start = {
        "initial": dist.Normal(0, 1),
        "rate": dist.Normal(1, 1),
        "exponent": dist.Gamma(2, 2),
        "sigma": dist.Gamma(2, 5),
    }
    found = jb.empirical_bayes(power.model.with_prior(start), power.simulate(10_000, seed=8)[0], by="section").prior
    for name, truth in power.prior.items():
        sd = float(truth.variance) ** 0.5
        assert (found[name].mean, found[name].variance ** 0.5) == pytest.approx(
            (float(truth.mean), float(sd)), abs=0.04 * sd
        )


def test_a_prior_that_needs_quadrature():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"s": np.arange(2000), "y": rng.poisson(20 * rng.lognormal(-1, 0.5, 2000))})
    found = jb.empirical_bayes(jb.models.poisson("y", 20, prior={"rate": dist.LogNormal(1, 2)}), table, by="s").prior
    assert (found["rate"].loc, found["rate"].scale) == pytest.approx((-1, 0.5), abs=0.035)


def test_families():
    rng = np.random.default_rng(0)
    kind = rng.permutation(np.repeat(["asphalt", "concrete", "rare"], [2000, 1000, 2]))
    rate = np.where(kind == "concrete", rng.gamma(9, 1, len(kind)), rng.gamma(2, 1, len(kind)))
    table = pd.DataFrame(
        {"s": np.arange(len(kind))[::-1], "kind": kind, "y": np.where(kind == "rare", 30, rng.poisson(10 * rate))}
    )
    model = jb.models.poisson("y", 10, prior={"rate": dist.Gamma(1, 1)})
    learned = jb.empirical_bayes(model, table, by="s", family="kind")
    for name in "asphalt", "concrete":
        y = table.y[table.kind == name]
        cost = lambda x, y=y: -stats.nbinom.logpmf(y, np.exp(x[0]), 1 / (1 + 10 * np.exp(-x[1]))).sum()  # noqa: E731
        prior = learned.by_family[name]["rate"]
        assert (prior.concentration, prior.rate) == pytest.approx(np.exp(optimize.minimize(cost, [1, 0]).x), rel=0.04)
    # Two equal sections alone would give a prior with no spread.
    assert learned.by_family["rare"]["rate"].variance > 0.3 * learned.prior["rate"].variance

    new = pd.DataFrame({"s": [1, 2], "kind": ["concrete", "unseen"], "y": 5})
    expected = [
        (p["rate"].concentration + 5) / (p["rate"].rate + 10) for p in (learned.by_family["concrete"], learned.prior)
    ]
    np.testing.assert_allclose(learned.fit(new).summary()["mean"], expected, rtol=0.02)
    with pytest.raises(ValueError, match="several values for s=1"):
        learned.fit(new.assign(s=1))


def test_an_improper_start_is_refused():
    with pytest.raises(ValueError, match="must be proper"):
        jb.empirical_bayes(jb.models.linear("iri", "age"), WORKLOADS["linear"].simulate(50)[0], by="section")


def schools(prior):
    """Rubin (1981)."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    table = pd.DataFrame({"school": range(8), "y": effects, "error": errors})
    return jb.empirical_bayes(jb.models.normal("y", sigma="error", prior={"mu": prior}), table, by="school"), table


def under_flat_priors(table):
    """Each group's mean and sd under flat priors on the population's, by a sum over its sd."""
    spread, y, error = np.geomspace(1e-4, 1e3, 3000)[:, None], table.y.to_numpy(), table.error.to_numpy()
    precision = 1 / (spread**2 + error**2)
    centre = np.average(np.broadcast_to(y, precision.shape), axis=1, weights=precision, keepdims=True)
    mass = spread[:, 0] * stats.norm.pdf(y, centre, precision**-0.5).prod(axis=1) / np.sqrt(precision.sum(axis=1))
    pull, mass = error**2 * precision, mass / mass.sum()
    means, variances = y + (centre - y) * pull, error**2 * (1 - pull) + pull**2 / precision.sum(axis=1, keepdims=True)
    return np.column_stack([mass @ means, np.sqrt(mass @ (variances + (means - mass @ means) ** 2))])


@pytest.mark.slow
def test_a_narrow_prior_and_a_wide_one_both_count():
    """Precise groups agree and vague ones do not, so the population's sd has two modes of like mass."""
    y, error = [0.01, -0.01, 0.005, 0, -0.015, 0.01, 56, -56, 57, -55], [0.01] * 6 + [12.5] * 4
    table = pd.DataFrame({"group": range(10), "y": y, "error": error})
    model = jb.models.normal("y", sigma="error", prior={"mu": dist.Normal(0, 1)})
    found, truth = jb.empirical_bayes(model, table, by="group").fit(table).summary(), under_flat_priors(table)
    assert np.abs((found[["mean", "sd"]].to_numpy() - truth) / truth[:, 1:]).max() < 0.1


@pytest.mark.slow
def test_the_eight_schools_do_not_depend_on_the_start(tmp_path):
    (near, table), (far, _) = schools(dist.Normal(0, 1)), schools(dist.Normal(60, 100))
    fit = near.fit(table)
    found, other = (x.summary()[["mean", "sd"]].to_numpy() for x in (fit, far.fit(table)))
    assert found == pytest.approx(other, abs=0.3)

    assert found == pytest.approx(under_flat_priors(table), abs=0.3)
    fit.save(tmp_path / "schools")
    assert jb.load(tmp_path / "schools", near.model).summary().equals(fit.summary())


@pytest.mark.slow
def test_intervals_hold_with_eight_groups():
    rng, held = np.random.default_rng(0), []
    for _ in range(25):
        truth = rng.normal(3, 1, 8)
        table = pd.DataFrame({"group": range(8), "y": rng.normal(truth, 1)})
        model = jb.models.normal("y", sigma=1, prior={"mu": dist.Normal(0, 2)})
        found = jb.empirical_bayes(model, table, by="group").fit(table).summary()
        held.append((found.q05 < truth) & (truth < found.q95))
    assert np.mean(held) == pytest.approx(0.9, abs=0.06)


@pytest.mark.slow
def test_a_few_lines_cost_few_evidences():
    """Their df has a tail too heavy for an sd, which must not be chased."""
    table = WORKLOADS["linear"].simulate(8, seed=3)[0]
    learned = jb.empirical_bayes(WORKLOADS["linear"].model, table, by="section")
    report = learned.model.shared_points.report
    assert report.status == jb.Status.OK and report.evaluations < 8 * 100_000
