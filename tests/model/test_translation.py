"""NumPyro models in, and ArviZ draws out."""

import inspect
from functools import partial

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.distributions.distribution import validation_enabled
from numpyro.infer.util import log_density
from scipy import special, stats

import jbayes as jb
from jbayes._jax import host
from jbayes.model.section import Section
from jbayes.model.translation.program import inside
from jbayes.priors.dependent import resolve
from tests.model.numpyro_programs import CASES, autoscaled_priors, looped_autoregression, missing_readings, section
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


def regression_on(mean):
    def program(x, y):
        numpyro.sample("y", dist.Normal(mean(numpyro.sample("b", dist.Normal()), x, y), 2), obs=y)

    return program


def factor_of(term):
    def program(x, y):
        numpyro.factor("term", term(numpyro.sample("b", dist.Normal()), x, y))

    return program


NEAR_MISSES = {
    "reversed": (regression_on(lambda b, x, y: b * x[::-1]), "whole"),
    "rolled": (regression_on(lambda b, x, y: b * jnp.roll(x, 1)), "whole"),
    "sorted": (regression_on(lambda b, x, y: b * jnp.sort(x)), "whole"),
    "first row": (regression_on(lambda b, x, y: b * (x - x[0])), "whole"),
    "next row": (regression_on(lambda b, x, y: b * jnp.append(x[1:], 0)), "whole"),
    "later rows": (regression_on(lambda b, x, y: b * jax.lax.cumsum(x, reverse=True)), "whole"),
    "row by value": (regression_on(lambda b, x, y: b * x[(x > 2).astype(int)]), "whole"),
    "rank": (regression_on(lambda b, x, y: b * jnp.searchsorted(x, y)), "whole"),
    "NumPy positions": (regression_on(lambda b, x, y: b * np.arange(len(x))), "whole"),
    "reshaped": (regression_on(lambda b, x, y: b * jnp.stack([x, x**2]).reshape(-1, 2)[:, 0]), "whole"),
    "share of a sum": (regression_on(lambda b, x, y: b * x / x.sum()), "whole"),
    "branch on many": (regression_on(lambda b, x, y: b * x if len(x) < 100 else b), "whole"),
    "branch on one": (regression_on(lambda b, x, y: b * x if len(x) > 1 else b * y), "whole"),
    "filled by column": (regression_on(lambda b, x, y: jnp.ones((len(x), 2)).at[:, 0].set(b * x).sum(1)), "predicts"),
    "piecewise": (regression_on(lambda b, x, y: jnp.piecewise(b * x, [x > 2], [jnp.sin, jnp.cos])), "predicts"),
    "filled by row": (regression_on(lambda b, x, y: (b * x).at[0].set(0)), "whole"),
    "reads its response": (regression_on(lambda b, x, y: b * (y > 50)), "by row"),
    "loop within a row": (
        regression_on(lambda b, x, y: jax.lax.fori_loop(0, 3, lambda _, z: jnp.sin(b * z), x)),
        "predicts",
    ),
    "loop across rows": (regression_on(lambda b, x, y: jax.lax.fori_loop(0, 2, lambda _, z: z[::-1] * b, x)), "whole"),
    "inner product": (factor_of(lambda b, x, y: -(x @ y) * b / 2), "by row"),
    "squared sum": (factor_of(lambda b, x, y: -(jnp.sum(y - b) ** 2)), "whole"),
    "sum and a constant": (factor_of(lambda b, x, y: jnp.sum(b * y) - b**2), "whole"),
    "sum short of a row": (factor_of(lambda b, x, y: jnp.full(len(y) - 1, b).sum()), "whole"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_only_what_keeps_rows_apart_is_proved(name, float64):
    check(*NEAR_MISSES[name], (6,))


def outliers_by_hand(y):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.factor("y", jnp.logaddexp(dist.Normal(mu, 1).log_prob(y), dist.Uniform(0, 1).log_prob(y)))


def shift_by_hand(y):
    numpyro.factor("y", dist.Exponential(1.0).log_prob(y - numpyro.sample("mu", dist.Normal())))


@pytest.mark.parametrize(
    ("program", "truth"),
    [
        (outliers_by_hand, lambda y, mu: np.log(stats.norm.pdf(y, mu) + stats.uniform.pdf(y))),
        (shift_by_hand, stats.expon.logpdf),
    ],
)
def test_an_inner_distribution_has_no_density_outside_its_support(program, truth, float64):
    model, y, mu = jb.Model.from_numpyro(program), TABLE.y.to_numpy(), np.array([0.0, 0.45])
    rows = Section.masked({"y": jnp.asarray(y)}, jnp.ones(len(y), bool))
    found = host.each(lambda mu: model.log_likelihood({"mu": mu}, rows), mu)
    np.testing.assert_allclose(found, truth(y[:, None], mu).sum(axis=0))
    assert model.family.optional == ()


def moments(log_density, *axes):
    """The mean and sd along each axis of a dense grid, and the log evidence."""
    points = np.meshgrid(*axes)
    heights = log_density(*points)
    weights = special.softmax(heights)
    means = [np.sum(weights * x) for x in points]
    sds = [np.sum(weights * (x - mean) ** 2) ** 0.5 for x, mean in zip(points, means, strict=True)]
    return np.array(means), np.array(sds), special.logsumexp(heights) + sum(np.log(x[1] - x[0]) for x in axes)


def assert_fits(program, columns, log_density, *axes, lengths=(5, 9)):
    parts = [pd.DataFrame({name: section(k, k)[name] for name in columns}) for k in lengths]
    model = cloudpickle.loads(cloudpickle.dumps(jb.Model.from_numpyro(program)))
    fit = jb.fit(model, pd.concat(part.assign(s=k) for k, part in enumerate(parts)), by="s")
    found = fit.summary()[["mean", "sd"]].to_numpy().reshape(len(parts), -1, 2)
    for part, summary, evidence in zip(parts, found, fit.diagnostics().log_evidence, strict=True):
        means, sds, log_evidence = moments(partial(log_density, *part.to_numpy().T), *axes)
        assert np.all(np.abs(summary.T - [means, sds]) < 0.03 * sds)
        assert evidence == pytest.approx(log_evidence, abs=0.02)


def normal_rows(values, means, sd):
    return sum(stats.norm.logpdf(value, mean, sd) for value, mean in zip(values, means, strict=True))


def test_a_column_mean_is_that_of_the_section():
    def program(x, trials, hits=None):
        logits = numpyro.sample("b", dist.Normal(0, 2)) * (x - x.mean())
        numpyro.sample("hits", dist.Binomial(trials, logits=logits), obs=hits)

    def truth(x, trials, hits, b):
        chances = special.expit(np.outer(b, x - x.mean()))
        return stats.norm.logpdf(b, 0, 2) + stats.binom.logpmf(hits, trials, chances).sum(axis=1)

    assert_fits(program, ["x", "trials", "hits"], truth, np.linspace(-4, 4, 2001))


def test_rows_keep_their_positions():
    def truth(x, y, b):
        return stats.norm.logpdf(b) + normal_rows(y, np.outer(np.where(np.arange(len(x)) < 3, x, 1), b), 2)

    program = regression_on(lambda b, x, y: b * jnp.where(jnp.arange(len(x)) < 3, x, 1))
    assert_fits(program, ["x", "y"], truth, np.linspace(-6, 6, 2001), lengths=(2, 5, 9))


def test_a_clipped_response_with_gaps_and_a_factor():
    def program(gappy):
        mu, seen = numpyro.sample("mu", dist.Normal(0, 3)), ~jnp.isnan(gappy)
        numpyro.factor("penalty", -(mu**2))
        with numpyro.handlers.mask(mask=seen):
            numpyro.sample("y", dist.Normal(mu, 1), obs=jnp.clip(jnp.where(seen, gappy, 0), -1, 2))

    def truth(y, mu):
        y = np.clip(y[~np.isnan(y)], -1, 2)
        return stats.norm.logpdf(mu, 0, 3) - mu**2 + normal_rows(y, [mu] * len(y), 1)

    assert_fits(program, ["gappy"], truth, np.linspace(-6, 6, 2001))


def lag_in_a_plate(y):
    phi = numpyro.sample("phi", dist.Uniform(-1, 1))
    with numpyro.plate("steps", len(y) - 1):
        numpyro.sample("y", dist.Normal(phi * y[:-1], 3), obs=y[1:])


def lag_by_scan(y):
    phi = numpyro.sample("phi", dist.Uniform(-1, 1))
    scan(lambda last, new: (numpyro.sample("y", dist.Normal(phi * last, 3), obs=new), None), y[0], y[1:])


@pytest.mark.parametrize("program", [lag_in_a_plate, lag_by_scan, looped_autoregression])
def test_an_autoregression(program):
    def truth(y, phi):
        return np.full(phi.shape, np.log(0.5)) + normal_rows(y[1:], np.outer(y[:-1], phi), 3)

    assert_fits(program, ["y"], truth, np.linspace(-0.9995, 0.9995, 2000), lengths=(1, 6))


def test_priors_that_read_the_data():
    def truth(y, mu, sigma):
        prior = stats.norm.logpdf(mu, y.mean(), 2.5 * y.std()) + stats.expon.logpdf(sigma, scale=y.std())
        return prior + normal_rows(y, [mu] * len(y), sigma)

    assert_fits(autoscaled_priors, ["y"], truth, np.linspace(-25, 25, 500), np.linspace(0.05, 30, 600), lengths=(6, 9))


def test_a_matrix_column(float64):
    def program(X, y=None):
        numpyro.sample("y", dist.Normal(X @ numpyro.sample("b", dist.Normal(0, 1).expand([2])), 1), obs=y)

    X, y = section(1, 8)["X"][:, :2], section(1, 8)["y"]
    model = jb.Model.from_numpyro(program, example={"X": X[:2], "y": y[:2]}, linear=["b"])
    expected = np.linalg.solve(X.T @ X + np.eye(2), X.T @ y)
    np.testing.assert_allclose(jb.infer(model, {"X": X, "y": y}).mean["b"], expected, atol=1e-4)
    with pytest.raises(ValueError, match="example="):
        jb.Model.from_numpyro(program)


def test_a_program_that_is_run_whole_refuses_a_mask():
    model = jb.Model.from_numpyro(regression_on(lambda b, x, y: b * (x - x.mean())))
    with pytest.raises(ValueError, match="mask"):
        jb.infer(model, {"x": np.ones(3), "y": np.ones(3)}, mask=np.array([True, True, False]))


def test_only_a_column_that_is_tested_or_masked_may_be_empty():
    assert jb.Model.from_numpyro(missing_readings).family.optional == ("gappy",)
    assert jb.Model.from_numpyro(regression_on(lambda b, x, y: b * jnp.where(x > 0, x, 0))).family.optional == ()


def test_fit_notices_a_branch_that_no_trace_took():
    model = jb.Model.from_numpyro(regression_on(lambda b, x, y: b * x if len(x) != 3 else -b * x))
    with pytest.raises(ValueError, match="section of 3 rows"):
        jb.fit(model, TABLE[:3])


def test_another_prior_is_no_mismatch():
    model = jb.Model.from_numpyro(regression_on(lambda b, x, y: b * x)).with_prior({"b": dist.Normal(1, 0.1)})
    expected = (100 + TABLE.x @ TABLE.y / 4) / (100 + TABLE.x @ TABLE.x / 4)
    assert jb.fit(model, TABLE).summary()["mean"][0] == pytest.approx(expected, abs=1e-3)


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
