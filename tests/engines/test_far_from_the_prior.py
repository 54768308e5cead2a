"""Data that contradict the prior, plateaus, jumps and second labellings, with default settings against brute force."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb
from tests.truth import dense_grid, of_normal_mixture, worst_miss

WITHIN = 0.07  # the default tol, and a little for the brute force


def fitted(likelihood, prior, linear=(), **columns):
    fit = jb.fit(jb.Model(likelihood=likelihood, response="y", prior=prior, linear=linear), pd.DataFrame(columns))
    assert fit.diagnostics().status[0] == "ok"
    return fit.summary()


def normal_truth(y):
    """For a mean of prior N(0, 3²) and a lognormal noise. Given the noise, the mean is normal."""
    sigma, count = np.geomspace(1e-3, 1e4, 4000), len(y)
    log_mass = stats.norm(0, 1.2).logpdf(np.log(sigma)) - (count - 1) * np.log(sigma) - count * y.var() / sigma**2 / 2
    log_mass += stats.norm(0, np.sqrt(9 + sigma**2 / count)).logpdf(y.mean())
    variance = 1 / (1 / 9 + count / sigma**2)
    return {"mean": of_normal_mixture(special.softmax(log_mass), variance * y.sum() / sigma**2, np.sqrt(variance))}


@pytest.mark.parametrize("linear", [(), ["mean"]])
def test_a_sweep_of_readings_up_to_twenty_prior_sds_out(linear):
    rng = np.random.default_rng(5)
    readings = [
        rng.normal(rng.uniform(-60, 60), rng.lognormal(-1, 1), rng.choice([1, 2, 4, 12, 30])) for _ in range(80)
    ]
    table = pd.concat(pd.DataFrame({"s": s, "y": y}) for s, y in enumerate(readings))
    prior = {"mean": dist.Normal(0, 3), "sigma": dist.LogNormal(0, 1.2)}
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(p["mean"], p["sigma"]), response="y", prior=prior, linear=linear
    )
    fit = jb.fit(model, table, by="s")
    misses = [worst_miss(summary, normal_truth(readings[s])) for s, summary in fit.summary().groupby("s")]
    assert max(misses) < 0.1


def test_a_line_ten_prior_sds_up():
    x = np.linspace(0, 9, 14)
    y = 98 + 0.8 * x + 0.3 * np.sin(5 * x)
    prior = {"a": dist.Normal(0, 10), "b": dist.Normal(0, 10), "sigma": dist.HalfCauchy(2.5)}
    found = fitted(lambda p, row: dist.Normal(p["a"] + p["b"] * row["x"], p["sigma"]), prior, x=x, y=y)

    design, sigma = np.column_stack([np.ones(14), x]), np.geomspace(0.02, 1e4, 2000)
    scales, axes = np.linalg.eigh(100 * design @ design.T)
    log_mass = stats.norm(0, np.sqrt(scales + sigma[:, None] ** 2)).logpdf(y @ axes).sum(1)
    mass = special.softmax(log_mass + stats.halfcauchy(0, 2.5).logpdf(sigma) + np.log(sigma))
    covariance = np.linalg.inv(np.eye(2) / 100 + design.T @ design / sigma[:, None, None] ** 2)
    means = covariance @ (y @ design) / sigma[:, None] ** 2
    truth = {name: of_normal_mixture(mass, means[:, k], covariance[:, k, k] ** 0.5) for k, name in enumerate("ab")}
    assert worst_miss(found, truth) < WITHIN


def test_a_plateau_that_carries_the_sd():
    x, y = np.array([2.0, 3, 5]), np.array([0.58, -0.04, -0.06])
    prior = {"a": dist.LogNormal(0, 0.5), "k": dist.LogNormal(-1, 2)}
    found = fitted(lambda p, row: dist.Normal(p["a"] * jnp.exp(-p["k"] * row["x"]), 0.1), prior, x=x, y=y)

    def log_density(a, k):
        rows = sum(stats.norm.logpdf(reading, a * np.exp(-k * time), 0.1) for time, reading in zip(x, y, strict=True))
        return rows + stats.lognorm(0.5).logpdf(a) + stats.lognorm(2, scale=np.exp(-1)).logpdf(k)

    truth = dense_grid(log_density, a=np.geomspace(0.03, 60, 400), k=np.geomspace(1e-3, 1e9, 2500))
    assert worst_miss(found, truth) < WITHIN


def test_a_jump_at_each_reading():
    x, y = np.array([6.0, 27, 29]), np.array([-0.4, -0.2, 0.3])
    prior = {"jump": dist.Normal(0, 2), "at": dist.Uniform(0, 30)}
    found = fitted(lambda p, row: dist.Normal(p["jump"] * (row["x"] > p["at"]), 0.5), prior, ["jump"], x=x, y=y)

    def log_density(jump, at):
        rows = sum(stats.norm.logpdf(reading, jump * (time > at), 0.5) for time, reading in zip(x, y, strict=True))
        return rows + stats.norm(0, 2).logpdf(jump)

    assert (
        worst_miss(found, dense_grid(log_density, jump=np.linspace(-12, 12, 3000), at=np.linspace(0, 30, 301))) < WITHIN
    )


def test_both_labellings_of_a_mixture():
    y = np.array([1.2, 0.9, 1.6, 5.6, 1.0, 0.7, 0.7, 1.0, 1.0, 2.1, 1.3, 1.1])

    def mixed(p, row):
        shares, means = jnp.stack([p["w"], 1 - p["w"]]), jnp.stack([p["a"], p["b"]])
        return dist.MixtureSameFamily(dist.Categorical(shares), dist.Normal(means, 0.5))

    found = fitted(mixed, {"a": dist.Normal(-1, 3), "b": dist.Normal(1, 3), "w": dist.Beta(2, 2)}, y=y)

    def log_density(a, b, w):
        rows = sum(np.log(w * stats.norm.pdf(v, a, 0.5) + (1 - w) * stats.norm.pdf(v, b, 0.5)) for v in y)
        return rows + stats.norm(-1, 3).logpdf(a) + stats.norm(1, 3).logpdf(b) + stats.beta(2, 2).logpdf(w)

    means = np.linspace(-8, 10, 260)
    assert worst_miss(found, dense_grid(log_density, a=means, b=means, w=np.linspace(0, 1, 61))) < WITHIN


def test_the_far_tail_of_a_vague_prior_that_carries_the_sd():
    lives = 1000 * stats.weibull_min(3).ppf((np.arange(10) + 0.5) / 10)
    prior = {"shape": dist.LogNormal(0.5, 1), "scale": dist.LogNormal(7, 5)}
    found = fitted(lambda p, row: dist.Weibull(p["scale"], p["shape"]), prior, y=lives)

    def log_density(shape, scale):
        rows = sum(stats.weibull_min.logpdf(life, shape, scale=scale) for life in lives)
        return (
            rows + stats.lognorm(1, scale=np.exp(0.5)).logpdf(shape) + stats.lognorm(5, scale=np.exp(7)).logpdf(scale)
        )

    scales = 1000 * np.exp(0.1 * np.sinh(np.linspace(-5.5, 7.5, 3000)))
    assert worst_miss(found, dense_grid(log_density, shape=np.geomspace(1e-3, 30, 400), scale=scales)) < WITHIN


@pytest.mark.parametrize("readings", [[2.0], [2.0, 2.0, 2.0]])
def test_rounding_down_a_funnel_does_not_decide_whether_there_is_a_posterior(readings):
    """A narrow gamma's log density cancels to noise. One reading leaves finite mass there, and ties do not."""
    prior = {"mean": dist.LogNormal(0.5, 0.5), "cv": dist.HalfNormal(0.3)}
    model = jb.Model(
        likelihood=lambda p, row: dist.Gamma(p["cv"] ** -2, p["cv"] ** -2 / p["mean"]), response="y", prior=prior
    )
    if len(readings) > 1:
        with pytest.warns(jb.FitWarning, match="improper"):
            jb.fit(model, {"y": readings})
        return
    found = fitted(model.form.likelihood, prior, y=readings).set_index("parameter")
    # Given cv, the reading over the mean has a known gamma distribution.
    rng = np.random.default_rng(0)
    cv = np.abs(rng.normal(0, 0.3, 10**6))
    mean = 2 / rng.gamma(cv**-2, cv**2)
    weight = stats.norm(0.5, 0.5).pdf(np.log(mean))
    for name, draws in ("mean", mean), ("cv", cv):
        assert found["mean"][name] == pytest.approx(np.average(draws, weights=weight), abs=WITHIN * found.sd[name])
