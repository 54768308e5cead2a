"""Functions of the parameters come from nodes only where those are right."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from benchmarks.workloads import WORKLOADS
from jbayes.batch import queries
from jbayes.posterior.summaries import Way
from tests.truth import LEVELS, SUMMARIES


def awkward(p):
    x, rate = p["exponent"], p["rate"]
    smooth = [p["initial"] + rate * 0.5**x, p["sigma"] * x]
    return jnp.stack([*smooth, x > 1.5, jnp.maximum(x, 1.5), jnp.round(x, 1), jnp.sin(20 * x), rate > 0.5, rate**2])


def test_nodes_vouch_for_smooth_functions_and_for_no_wrong_answer():
    fit = jb.fit(WORKLOADS["power"].model, WORKLOADS["power"].simulate(60, seed=3)[0], by="section")
    nodes, points = (
        fit.solved.ask(queries.Derive(awkward, way=way), 4096, (np.array(LEVELS), ()))[0][""]
        for way in (Way.NODES, Way.POINTS)
    )
    sd = points.values[..., 1]
    vouched = (nodes.errors.max(axis=-1) <= 0.05) & (sd > 1e-9)
    assert vouched[:, :2].mean() > 0.8
    assert (np.abs(nodes.values - points.values)[vouched].max(axis=1) < 0.07 * sd[vouched]).all()


def test_a_predicted_lifetime_is_the_mixture_of_the_nodes():
    table = WORKLOADS["weibull"].simulate(1, rows=np.array([12]))[0]
    fit = jb.fit(WORKLOADS["weibull"].model, table, by="section")
    found = fit.predict(pd.DataFrame({"section": [0]}))[SUMMARIES].iloc[0].to_numpy()
    shape, scale = np.meshgrid(np.linspace(0.1, 12, 300), np.linspace(1, 80, 600))
    life, time = stats.weibull_min(shape, scale=scale), table.time.to_numpy()[:, None, None]
    weight = np.exp(np.where(table.failed.to_numpy()[:, None, None], life.logpdf(time), life.logsf(time)).sum(axis=0))
    weight *= stats.gamma.pdf(shape, 4, scale=0.5) * stats.gamma.pdf(scale, 4, scale=4)
    assert [np.average(life.cdf(x), weights=weight) for x in found[2:]] == pytest.approx(LEVELS, abs=2e-4)
    assert np.isinf(found[:2]).all()
