import jax
import numpy as np
import numpyro.distributions as dist

import jbayes as jb

PRIOR = {"scale": dist.LogNormal(10, 1.5), "stress": dist.Normal(0, 0.25)}
WEIBULL = jb.models.weibull("hours", "failed", shape=2, covariates=["stress"], prior=PRIOR)


def test_a_ready_model():
    assert repr(WEIBULL).splitlines() == [
        "Model",
        "  likelihood: weibull(failed='failed', covariates=['stress'], shape=2)",
        "  response: 'hours'",
        "  prior:",
        "    scale ~ LogNormal(loc=10, scale=1.5)",
        "    stress ~ Normal(loc=0, scale=0.25)",
    ]
    prior = jb.priors.NormalInverseGamma([1, 0.04], [0.1, 10], 2, 4)
    shown = "NormalInverseGamma(mean=[1, 0.04], relative_precision=[[0.1, 0], [0, 10]], sum_squares=2, df=4)"
    assert shown in repr(jb.models.linear("y", ["x"], prior))


def test_a_model_of_ones_own():
    def roughness(p, row):
        return dist.Normal(p["a"], p["s"])

    prior = {
        "s": dist.TruncatedNormal(1, 2, low=0),
        "a": jb.given("s", dist.Normal),
        "b": dist.Normal(np.arange(500.0), 1),
        "c": jb.priors.mixture([dist.Beta(1, 2), dist.Beta(3, 4)], [1, 3]),
    }
    text = repr(jb.Model(likelihood=roughness, response="iri", prior=prior, linear="a"))
    parts = (
        "likelihood: roughness",
        "linear: ['a']",
        "given('s', Normal)",
        "scale=2), low=0",
        "..., 497",
        "[0.25, 0.75]",
    )
    assert [part for part in parts if part not in text] == []
    assert "by section, from roughness" in repr(jb.Model(log_likelihood=roughness, prior=roughness))


def test_leaves_that_are_no_numbers():
    shown = [repr(jax.tree.map(change, WEIBULL)) for change in (np.negative, lambda _: None, lambda _: object())]
    jax.eval_shape(lambda model: shown.append(repr(model)), WEIBULL)
    assert all("['scale', 'stress'], with numbers that cannot be shown" in text for text in shown)
