"""What the trace of a model takes it to read."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
import pandas as pd
import pytest

import jbayes as jb

TABLE = pd.DataFrame({"note": ["wet", "dry", "wet"], "x": [1.0, 2, 3], "gap": [1, None, 2], "y": [0.5, 2.5, 2]})


def line(p, row):
    return dist.Normal(p["b"] * row["x"], 1)


def scanned(p, data, mask):
    terms = jax.lax.scan(lambda _, row: (None, line(p, row).log_prob(row["y"])), None, data)[1]
    return jnp.where(mask, terms, 0).sum()


FORMS = {"jit": {"likelihood": jax.jit(line), "response": "y"}, "scan": {"log_joint_likelihood": scanned}}


@pytest.mark.parametrize("name", FORMS)
def test_a_transformation_that_is_given_every_column_reads_only_those_it_uses(name):
    fit = jb.fit(jb.Model(**FORMS[name], prior={"b": dist.Normal()}), TABLE)
    assert fit.summary()["mean"][0] == pytest.approx(TABLE.x @ TABLE.y / (1 + TABLE.x @ TABLE.x), abs=1e-3)


def test_a_joint_likelihood_with_a_prior_by_section():
    model = jb.Model(log_joint_likelihood=scanned, prior=lambda s: {"b": dist.Normal(s["centre"], 1)})
    fit = jb.fit(model, TABLE.assign(s=0), by="s", sections=pd.DataFrame({"s": [0], "centre": [3.0]}))
    assert fit.summary()["mean"][0] == pytest.approx((3 + TABLE.x @ TABLE.y) / (1 + TABLE.x @ TABLE.x), abs=1e-3)
