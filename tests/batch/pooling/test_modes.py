"""Precise sections agree and vague ones do not, so the population's sd has a narrow mode and a wide one."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import jbayes as jb

SDS = np.geomspace(1e-4, 1e3, 3000)


def likelihood(p, row):
    return dist.Normal(p["level"], row["error"])


POOLED = jb.Model(
    likelihood=likelihood,
    response="y",
    prior=lambda shared: {"level": dist.Normal(shared["centre"], shared["sd"])},
    shared={"centre": dist.Normal(0, 10), "sd": dist.LogNormal(0, 3)},
)


def two_kinds(is_vague, offset, scatter):
    error, z = np.where(is_vague, 1, 0.002), np.random.default_rng(0).normal(size=len(is_vague))
    y = 2 + np.where(is_vague, offset + scatter * z, 0.004 * z)
    return pd.DataFrame({"section": range(len(y)), "y": y, "error": error})


def posterior_of_the_sd(table):
    """Its mean and sd, with the levels and their centre integrated out by hand."""
    variance, y = table.error.to_numpy()[:, None] ** 2 + SDS**2, table.y.to_numpy()[:, None]
    precision = np.sum(1 / variance, axis=0) + 0.01
    centre = np.sum(y / variance, axis=0) / precision
    deviance = np.sum(np.log(variance) + (y - centre) ** 2 / variance, axis=0) + np.log(precision) + centre**2 / 100
    weight = special.softmax(-(deviance + np.log(SDS) ** 2 / 9) / 2)
    return weight @ SDS, np.sqrt(weight @ (SDS - weight @ SDS) ** 2)


CASES = {
    "narrow, away from the wide one": two_kinds(np.arange(300) % 3 == 0, 2, 3),
    "narrow, by less than a sample's noise": two_kinds(np.arange(2000) % 4 == 0, 0, 6.2),
    "wide, from three outliers": two_kinds(np.arange(2000) % 700 == 5, 0, 500),
    "wide, from every other section": two_kinds(np.arange(2048) % 2 == 1, 0, 6),
}


@pytest.mark.parametrize("case", CASES)
def test_the_heavier_mode_is_found(case):
    mean, sd = posterior_of_the_sd(CASES[case])
    assert (mean < 0.01) == case.startswith("narrow")
    found = jb.fit(POOLED, CASES[case], by="section").shared.summary().set_index("parameter").loc["sd"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.05 * sd)

    for start in (0.003, 3):
        model = jb.Model(likelihood=likelihood, response="y", prior={"level": dist.Normal(0, start)})
        assert jb.empirical_bayes(model, CASES[case], by="section").prior["level"].scale == pytest.approx(mean, abs=sd)
