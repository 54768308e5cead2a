"""NumPyro models in, and ArviZ draws out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from jbayes.model.section import Section
from tests.truth import of_distribution, worst_miss

TABLE = pd.DataFrame({"x": [1.0, 2, 4, 7], "y": [0.4, 0.5, 1.1, 1.6], "lane": [0, 1, 1, 0]})


def line(x, y=None, width=0.5):
    variance = numpyro.sample("variance", dist.InverseGamma(3, 0.2))
    slope = numpyro.sample("slope", dist.Normal(0.1, width * jnp.sqrt(variance)))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("reading", dist.Normal(numpyro.deterministic("mean", slope * x), jnp.sqrt(variance)), obs=y)


def test_a_regression_with_a_dependent_prior():
    fit = jb.fit(jb.Model.from_numpyro(line, linear=["slope"], width=2.0), TABLE)
    exact = jb.fit(jb.models.linear("y", "x", jb.priors.NormalInverseGamma(0.1, 0.25, 0.4, 6), intercept=False), TABLE)
    terms = exact.closed_form().iloc[0]
    truth = {
        "slope": stats.t(10, terms.b0, np.sqrt(terms.M / 10 / terms.m)),
        "variance": stats.invgamma(5, scale=terms.M / 2),
    }
    assert worst_miss(fit.summary(), {name: of_distribution(d) for name, d in truth.items()}) < 0.02
    assert fit.diagnostics().log_evidence[0] == pytest.approx(exact.diagnostics().log_evidence[0], abs=1e-3)
    pd.testing.assert_frame_equal(fit.predict(TABLE[["x"]]), exact.predict(TABLE[["x"]]), atol=2e-3)


def lagged(y):
    pull = numpyro.sample("pull", dist.Uniform(-1, 1))
    numpyro.sample("next", dist.Normal(pull * y[:-1], 1), obs=y[1:])
    numpyro.factor("penalty", -(pull**2))


def by_lane(lane, x, y):
    with numpyro.plate("lanes", 2):
        level = numpyro.sample("level", dist.Normal(0, 1))
    numpyro.sample("first", dist.Normal(level[lane], 1), obs=y)
    numpyro.factor("second", jnp.sum(-x * level[0]))


@pytest.mark.parametrize(("program", "p"), [(lagged, {"pull": 0.4}), (by_lane, {"level": np.array([0.3, -1])})])
def test_padding_is_not_counted(program, p, float64):
    model, columns = (
        jb.Model.from_numpyro(program),
        TABLE[list(program.__code__.co_varnames[: program.__code__.co_argcount])],
    )
    data, mask, _ = jb.pad(columns, None, length=9)
    section = Section.masked({name: jnp.asarray(x[0]) for name, x in data.items()}, jnp.asarray(mask[0]))
    found = model.log_likelihood(jax.tree.map(jnp.asarray, p), section) + sum(
        model.prior[n].log_prob(x).sum() for n, x in p.items()
    )
    assert found == pytest.approx(
        numpyro.infer.util.log_density(program, (), {n: x.to_numpy() for n, x in columns.items()}, p)[0]
    )


def centred(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal()) * (x - x.mean())), obs=y)


def latent(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Normal().expand([len(y)]))), obs=y)


def scaled(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, y.std()))), obs=y)


@pytest.mark.parametrize(
    ("program", "message"), [(centred, "later rows"), (latent, "each row"), (scaled, "on the data")]
)
def test_what_padding_would_change_is_refused(program, message):
    with pytest.raises(ValueError, match=message):
        jb.Model.from_numpyro(program)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_export_to_arviz():
    model, table = jb.models.bernoulli("lane", {"p": dist.Beta(1, 2)}), TABLE.assign(s=["b", "a", "a", "b"])
    data, mask, keys = jb.pad(table, by="s")
    assert list(keys.s) == ["a", "b"] and data["lane"].tolist() == [[1, 1], [0, 0]]
    batch = jax.vmap(lambda rows, mask: jb.infer(model, rows, mask=mask))(data, mask)
    for found, second in (jb.fit(model, table, by="s").to_arviz(500), "b"), (batch.to_arviz(jax.random.key(0), 500), 1):
        draws = found.posterior["p"]
        assert draws.dims == ("chain", "draw", "section") and draws.shape == (1, 500, 2)
        assert stats.kstest(draws.sel(section=second).values[0], stats.beta(1, 4).cdf).pvalue > 0.01
