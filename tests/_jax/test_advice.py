import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import errors

import jbayes as jb

ROWS, PRIOR = {"y": [1, 0]}, {"a": dist.Gamma(2, 1)}


@pytest.mark.parametrize(
    ("mistake", "kind", "remedy"),
    [
        (lambda x: np.exp(x), errors.TracerArrayConversionError, "jnp.exp for np.exp"),
        (lambda x: math.log(x), errors.ConcretizationTypeError, "jnp.log for math.log"),
        (lambda x: float(x), errors.ConcretizationTypeError, "leave out float"),
        (lambda x: x if x > 0 else 1.0, errors.TracerBoolConversionError, "jnp.where"),
        (lambda x: max(x, 1.0), errors.TracerBoolConversionError, "jnp.maximum"),
        (lambda x: [1.0, 2.0][x.astype(int)], errors.TracerIntegerConversionError, r"jnp.asarray\(values\)"),
        (lambda x: jnp.ones(2)[jnp.arange(2) > x].sum(), errors.NonConcreteBooleanIndexError, "keeps the shape"),
    ],
)
def test_every_function_of_the_users(mistake, kind, remedy):
    ready = jb.models.poisson("y", prior={"rate": dist.Gamma(2, 1)})
    given = PRIOR | {"b": jb.given("a", lambda a: dist.Normal(mistake(a)))}
    by_section = ready.with_prior(lambda s: {"rate": dist.Gamma(mistake(s["c"]))})
    for attempt in [
        lambda: jb.fit(jb.Model(likelihood=lambda p, r: dist.Normal(mistake(p["a"])), response="y", prior=PRIOR), ROWS),
        lambda: jb.infer(jb.Model(log_likelihood=lambda p, r: p["a"] * mistake(r["y"]), prior=PRIOR), ROWS),
        lambda: jb.fit(jb.Model(log_likelihood=lambda p, r: p["b"] * r["y"], prior=given), ROWS),
        lambda: jb.fit(by_section, ROWS, sections={"c": [1.5]}),
        lambda: jb.fit(ready, ROWS).derive(lambda p: mistake(p["rate"])),
    ]:
        with pytest.raises(kind, match=remedy) as caught:
            attempt()
        assert f"at line {mistake.__code__.co_firstlineno} of test_advice.py: (lambda x" in str(caught.value)
