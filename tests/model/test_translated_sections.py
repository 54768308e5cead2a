"""A translated model on a section with no rows or too few, and under another prior."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from jbayes._jax import host
from jbayes.model.section import Section

Y = np.array([1.0, 2.5, 0.5, 4.0])
TABLE = pd.DataFrame({"s": 0, "y": Y})
LISTED = pd.DataFrame({"s": [0, 1]})


def log_likelihood(model, p, mask):
    section = Section.masked({"y": jnp.asarray(Y)}, jnp.full(len(Y), mask))
    return host.each(lambda _: model.log_likelihood(jax.tree.map(jnp.asarray, p), section), np.zeros(1))[0]


def with_more(more):
    def program(y):
        b = numpyro.sample("b", dist.Normal())
        more(b, y)
        numpyro.sample("y", dist.Normal(b, 1), obs=y)

    return program


def penalty_in_a_plate(y):
    b = numpyro.sample("b", dist.Normal())
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(b * y.std(), 1), obs=y)
    numpyro.factor("penalty", -(b**2))


def tempered_prior(y):
    with numpyro.handlers.scale(scale=3.0):
        b = numpyro.sample("b", dist.Normal())
    numpyro.sample("y", dist.Normal(b * y[:-1], 1), obs=y[1:])


def centred_prior(y):
    b = numpyro.sample("b", dist.Normal(y.mean(), 0.1))
    numpyro.sample("y", dist.Normal(b, 1), obs=y)


WITHOUT_ROWS = {
    "a factor": (with_more(lambda b, y: numpyro.factor("f", -(b**2))), -4),
    "a factor after a plate": (penalty_in_a_plate, -4),
    "a soft constraint": (with_more(lambda b, y: numpyro.sample("c", dist.Laplace(), obs=b)), stats.laplace.logpdf(2)),
    "a sum and a constant": (with_more(lambda b, y: numpyro.factor("f", jnp.sum(b * y) - b**2)), -4),
    "a term more than rows": (with_more(lambda b, y: numpyro.factor("f", -b * jnp.append(1.0, y))), -2),
    "a factor for each row": (with_more(lambda b, y: [numpyro.factor(str(k), -b) for k in range(len(y))]), 0),
    "a scaled prior": (tempered_prior, 3 * stats.norm.logpdf(2)),
    "a prior that reads the rows": (centred_prior, -np.inf),
}


@pytest.mark.parametrize("name", WITHOUT_ROWS)
def test_what_counts_without_rows(name, float64):
    program, expected = WITHOUT_ROWS[name]
    assert log_likelihood(jb.Model.from_numpyro(program), {"b": 2.0}, False) == pytest.approx(expected)


def test_a_section_with_no_rows_gets_its_prior_and_factors():
    fit = jb.fit(jb.Model.from_numpyro(penalty_in_a_plate), TABLE, by="s", sections=LISTED)
    assert fit.summary()["sd"][1] == pytest.approx(3**-0.5, rel=0.01)


@pytest.mark.slow
def test_a_prior_that_reads_the_rows_needs_some():
    with pytest.warns(jb.FitWarning, match="1 invalid_data"):
        fit = jb.fit(jb.Model.from_numpyro(centred_prior), TABLE, by="s", sections=LISTED)
    assert list(fit.diagnostics().status) == ["ok", "invalid_data"]
    found = jb.influence(jb.fit(jb.Model.from_numpyro(centred_prior), TABLE)).iloc[0]
    assert (found.sd, found.data_sd) == pytest.approx((104**-0.5, 0.5), rel=0.01)
    assert np.isnan(found.prior_weight)


def test_another_prior_replaces_a_sites_own(float64):
    def program(y):
        low = numpyro.sample("low", dist.Normal(y.min(), 1))
        b = numpyro.sample("b", dist.TruncatedNormal(y.max(), 1, low=low))
        numpyro.sample("y", dist.Normal(b, 1), obs=y)

    model, p = jb.Model.from_numpyro(program), {"low": 0.0, "b": 2.0}
    rows, own = stats.norm.logpdf(Y, 2).sum(), stats.truncnorm.logpdf(2, -4, np.inf, 4)
    one = model.with_prior(model.prior | {"low": dist.Normal()})
    both = model.with_prior(lambda s: {"low": dist.Normal(), "b": dist.Normal()})
    assert log_likelihood(one, p, True) == pytest.approx(rows + own)
    assert log_likelihood(both, p, True) == pytest.approx(rows)
    assert log_likelihood(both, p, False) == 0
    restored = both.with_prior(model.prior)
    assert log_likelihood(restored, p, True) == pytest.approx(rows + own + stats.norm.logpdf(0, 0.5))
    with pytest.raises(ValueError, match="stand-in"):
        jb.fit(model.with_prior(lambda s: model.prior), TABLE)


@pytest.mark.slow
def test_a_section_that_is_too_short_fails_alone():
    def program(lane, y):
        b = numpyro.sample("b", dist.Normal())
        with numpyro.plate("steps", len(y) - 2):
            numpyro.sample("y", dist.Normal(b * jnp.array([1.0, 2.0])[lane[2:]] + y[:2].mean(), 1), obs=y[2:])

    model, table = jb.Model.from_numpyro(program), pd.concat([TABLE[:2].assign(s=1), TABLE]).assign(lane=0)
    with pytest.warns(jb.FitWarning, match="invalid_data"):
        fit, short = jb.fit(model, table, by="s"), jb.fit(model, table[:2], by="s")
    assert list(fit.diagnostics().status) == ["ok", "invalid_data"]
    for found in fit, short.update(table[2:].assign(s=1)[2:]):
        assert found.summary()["mean"][0] == pytest.approx((Y[2:] - Y[:2].mean()).sum() / 3, abs=0.005)


@pytest.mark.slow
def test_a_prior_learned_by_family_keeps_the_stand_ins():
    def program(y):
        b, shift = numpyro.sample("b", dist.Normal(y.mean(), 0.1)), numpyro.sample("shift", dist.Normal())
        numpyro.sample("y", dist.Normal(b, 1), obs=y)
        numpyro.sample("first", dist.Normal(shift, 1), obs=y[0])

    table = pd.concat(TABLE.assign(s=k, kind=k % 2, y=Y + k) for k in range(6))
    learned = jb.empirical_bayes(jb.Model.from_numpyro(program), table, "s", family="kind")
    assert learned.fit(table).summary()["sd"][0] == pytest.approx(104**-0.5, rel=0.01)
