"""NumPyro models in, and ArviZ draws out."""

import inspect

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.distribution import validation_enabled
from numpyro.infer.util import log_density
from scipy import special, stats

import jbayes as jb
from jbayes._jax import host
from jbayes.model.section import Section
from jbayes.model.translation.program import inside
from jbayes.priors.dependent import resolve
from tests.model.numpyro_programs import CASES, section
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


def form_of(model):
    if model.form.log_joint_likelihood:
        return "whole" if model.family.is_unpadded else "padded"
    return "predicts" if model.form.likelihood else "by row"


def log_densities(model, program, rows, holes):
    """Ours and NumPyro's at two points. Ours is shown masked rows too, wherever it claims to allow them."""
    count = len(next(iter(rows.values())))
    mask = np.ones(count, bool) if model.family.is_unpadded else np.insert(np.ones(count, bool), holes, False)
    shown = {name: x[np.where(mask, np.cumsum(mask) - 1, 0)] for name, x in rows.items()}

    def both(phase):
        p, ours = {}, 0.0
        for name, stated in model.prior.items():
            prior = resolve(stated, p)
            p[name] = inside(prior, prior.shape(), phase + len(p))
            ours += prior.log_prob(p[name]).sum()
        ours += model.log_likelihood(p, Section.masked(jax.tree.map(jnp.asarray, shown), jnp.asarray(mask)), False)
        with validation_enabled(False):
            return ours, log_density(program, (), jax.tree.map(jnp.asarray, rows), p)[0]

    try:
        return host.each(both, np.array([0.7, 4.0]))
    except host.Unsupported:
        return jax.jit(jax.vmap(both))(np.array([0.7, 4.0]))


def check(program, form, lengths):
    names = list(inspect.signature(getattr(program, "fn", program)).parameters)
    example = {name: section(0, 5)[name] for name in names} if "X" in names else None
    if form not in ("predicts", "by row", "padded", "whole"):
        with pytest.raises(ValueError, match=form):
            jb.Model.from_numpyro(program)
        return
    model = jb.Model.from_numpyro(program, example=example)
    for length in lengths:
        ours, theirs = log_densities(
            model, program, {n: section(length, length)[n] for n in names}, [1, length, length]
        )
        assert np.isfinite(theirs).all()
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    assert form_of(model) == form


@pytest.mark.parametrize(("program", "form"), CASES, ids=[getattr(f, "fn", f).__name__ for f, _ in CASES])
def test_a_program_has_numpyros_density_or_is_refused(program, form, float64):
    check(program, form, (3, 7, 12))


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
