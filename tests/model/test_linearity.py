"""Parameters that are integrated out: finding them, and many of them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb
from jbayes.batch.fitting import read
from jbayes.batch.workload import FitSettings
from tests import truth

ROWS = pd.DataFrame({"x": [1.0, 2, 4, 7], "k": [0, 1, 1, 0], "y": [1.2, 1.9, 2.4, 4.1]})
UNIT, NOISE = dist.Normal(0, 1), dist.Gamma(3, 10)


def with_mean(mean, noise=lambda p: p["s"], kind=dist.Normal, **priors):
    prior = {"a": UNIT, "b": UNIT, "s": NOISE} | priors
    return jb.Model(likelihood=lambda p, row: kind(mean(p, row), noise(p)), response="y", prior=prior)


def line(p, row):
    return p["a"] + p["b"] * row["x"]


CASES = {
    "a line": (with_mean(line), "ab"),
    "a product": (with_mean(lambda p, row: p["a"] * (row["x"] - p["b"])), "a"),
    "the larger choice": (with_mean(lambda p, row: p["a"] * (p["b"] + p["c"] * row["x"]), c=UNIT), "bc"),
    "a hinge": (with_mean(lambda p, row: p["b"] * jnp.maximum(row["x"] - p["a"], 0)), "b"),
    "a step": (with_mean(lambda p, row: p["a"] + p["b"] + (p["a"] > 5)), "b"),
    "a floor": (with_mean(lambda p, row: jnp.floor(p["a"]) + p["b"]), "b"),
    "a divisor": (with_mean(lambda p, row: p["b"] + row["x"] / p["a"]), "b"),
    "a square": (with_mean(lambda p, row: p["a"] ** 2 + p["b"]), "b"),
    "no gradient": (with_mean(lambda p, row: jax.lax.stop_gradient(p["a"]) + p["b"]), "b"),
    "a choice by the data": (with_mean(lambda p, row: jnp.where(row["x"] > 3, p["a"], p["b"])), "ab"),
    "an index": (with_mean(lambda p, row: p["a"][row["k"]] + p["b"], a=UNIT.expand([2])), "ab"),
    "in the noise": (with_mean(line, lambda p: p["s"] * jnp.exp(p["a"])), "b"),
    "a heavy prior": (with_mean(line, a=dist.Cauchy(0, 1)), "b"),
    "a bounded prior": (with_mean(line, a=dist.TruncatedNormal(0, 1, low=0)), "b"),
    "a parent": (with_mean(line, b=jb.given("a", "s", dist.Normal)), "ab"),
    "the parent of another": (with_mean(line, s=jb.given("a", lambda a: dist.LogNormal(a, 1))), "b"),
    "the parent of a scale": (with_mean(line, b=jb.given("a", lambda a: dist.Normal(0, jnp.exp(a)))), "b"),
    "lognormal": (with_mean(line, kind=dist.LogNormal), "ab"),
    "heavy noise": (with_mean(line, kind=dist.Laplace), ""),
    "a log likelihood": (
        jb.Model(
            log_likelihood=lambda p, row: dist.Normal(line(p, row), p["s"]).log_prob(row["y"]),
            prior={"a": UNIT, "b": UNIT, "s": NOISE},
        ),
        "ab",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_which_parameters_are_proven_linear(name):
    model, names = CASES[name]
    assert read(model, ROWS, None, None, FitSettings("auto", 0.05, 0)).layout.linear.names == tuple(names)


def test_a_rule_that_is_asked_for_keeps_its_dimensions():
    methods = {"auto": 1, jb.Quadrature(): 1, "nuts": 3, jb.NUTS(): 3, jb.Quadrature(nodes=20): 3}
    assert {
        m: read(with_mean(line), ROWS, None, None, FitSettings(m, 0.05, 0)).layout.dimension for m in methods
    } == methods


@pytest.mark.parametrize("name", ["lognormal", "a log likelihood"])
def test_found_parameters_have_the_plain_posterior(name):
    x, y = ROWS.x.to_numpy(), ROWS.y.to_numpy()
    density = (lambda y, m, s: stats.lognorm.logpdf(y, s, 0, np.exp(m))) if name == "lognormal" else stats.norm.logpdf

    def log_joint(a, b, s):
        log_prior = stats.norm.logpdf(a) + stats.norm.logpdf(b) + stats.gamma.logpdf(s, 3, scale=0.1)
        return log_prior + sum(density(y[i], a + b * x[i], s) for i in range(len(x)))

    edges = {"a": np.linspace(-2, 3, 151), "b": np.linspace(-0.4, 1.1, 151), "s": np.linspace(0.005, 1.5, 151)}
    middles = np.ix_(*[(e[1:] + e[:-1]) / 2 for e in edges.values()])
    log_evidence = special.logsumexp(log_joint(*middles)) + sum(np.log(e[1] - e[0]) for e in edges.values())
    fit = jb.fit(CASES[name][0], ROWS)
    assert truth.worst_miss(fit.summary(), truth.dense_grid(log_joint, **edges)) < 0.05
    assert fit.diagnostics().log_evidence[0] == pytest.approx(log_evidence, abs=0.01)


@pytest.mark.slow
def test_random_slopes_for_thirty_groups():
    """In a balanced design the mean slope is that of the groups' least squares, under any variances."""
    rng, x, count = np.random.default_rng(0), np.arange(-14.0, 15, 7), 30
    y = rng.normal(240, 14, (count, 1)) + rng.normal(6, 0.5, (count, 1)) * x + rng.normal(0, 6, (count, 5))
    table = pd.DataFrame({"rat": np.repeat(np.arange(count), 5), "x": np.tile(x, count), "y": y.ravel()})

    def each(mean, precision):
        return dist.Normal(mean, precision**-0.5).expand([count])

    wide, vague = dist.Normal(0, 1000.0), dist.Gamma(0.001, 0.001)
    prior = {"ac": wide, "bc": wide, "ta": vague, "tb": vague, "tc": vague}
    model = jb.Model(
        likelihood=lambda p, r: dist.Normal(p["a"][r["rat"]] + p["b"][r["rat"]] * r["x"], p["tc"] ** -0.5),
        response="y",
        prior=prior | {"a": jb.given("ac", "ta", each), "b": jb.given("bc", "tb", each)},
        linear=["ac", "bc", "a", "b"],
    )
    found = jb.fit(model, table).summary().set_index("parameter")
    assert found["mean"]["bc"] == pytest.approx((y @ x / (x @ x)).mean(), abs=0.005)


def test_too_many_linear_elements_are_refused():
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(p["a"][row["k"]], 1),
        response="y",
        prior={"a": UNIT.expand([513])},
        linear=["a"],
    )
    with pytest.raises(ValueError, match="up to 512 elements"):
        jb.fit(model, ROWS)
