"""Lifetimes with covariates, and a Weibull of known shape, against SciPy."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jbayes as jb
from tests.marks import slow_except
from tests.models.test_lifetimes import FAMILIES, ROWS, by_scipy
from tests.truth import LEVELS, SUMMARIES, dense_grid, of_distribution, worst_miss

STRETCHED = {  # the laws in FAMILIES, with their time scales multiplied
    "weibull": lambda factor: stats.weibull_min(1.7, scale=4 * factor),
    "lognormal": lambda factor: stats.lognorm(0.6, scale=np.exp(1.2) * factor),
    "gamma": lambda factor: stats.gamma(2.6, scale=1.25 * factor),
    "exponential": lambda factor: stats.expon(scale=factor / 0.3),
}
UNITS = pd.DataFrame(
    {
        "time": [9.0, 14, 15, 4, 6.5, 8, 1.5, 2.2, 3],
        "failed": [1, 1, 0, 1, 1, 0, 1, 1, 1],
        "stress": np.repeat([-1.0, 0, 1], 3),
    }
)
EFFECT = stats.norm(0.5, 0.25)  # the data say that stress shortens life
ONE_SCALE = {  # the arguments, the parameter that is left, and the law of a life given that and a factor
    "weibull": ({"shape": 2.0}, "scale", lambda scale, factor: stats.weibull_min(2, scale=scale * factor)),
    "gamma": ({"shape": 3.0}, "rate", lambda rate, factor: stats.gamma(3, scale=factor / rate)),
    "exponential": ({}, "rate", lambda rate, factor: stats.expon(scale=factor / rate)),
    "lognormal": ({"sigma": 0.5}, "mu", lambda mu, factor: stats.lognorm(0.5, scale=np.exp(mu) * factor)),
}


def one_scale(name):
    arguments, parameter, _ = ONE_SCALE[name]
    prior = {parameter: dist.LogNormal(0, 1), "stress": dist.Normal(0.5, 0.25)}
    return getattr(jb.models, name)("time", "failed", covariates="stress", prior=prior, **arguments)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_kind_of_row(name, float64):
    make, p, _ = FAMILIES[name]
    p, x = p | {"heat": -0.4, "load": 0.25}, np.linspace(-1, 2, len(ROWS))
    prior = dict.fromkeys(p, dist.Gamma(4, 2))
    model = make("time", "failed", after="after", entry="entry", covariates=["heat", "load"], prior=prior)
    rows = {name: np.array(column, float) for name, column in ROWS.assign(heat=x, load=x**2).items()}
    found = jax.jit(jax.vmap(model.row_log_likelihood, (None, 0)))(p, rows)
    laws = map(STRETCHED[name], np.exp(-0.4 * x + 0.25 * x**2))
    np.testing.assert_allclose(found, [by_scipy(law, ROWS[k : k + 1])[0] for k, law in enumerate(laws)], 1e-9, 1e-12)


@pytest.mark.parametrize("name", slow_except(ONE_SCALE, "weibull"))
def test_the_posterior_and_all_that_follows(name):
    _, parameter, law = ONE_SCALE[name]
    fit = jb.fit(one_scale(name), UNITS)

    def log_density(theta, effect):
        total = stats.lognorm(1).logpdf(theta) + EFFECT.logpdf(effect)
        for time, failed, stress in UNITS.itertuples(index=False):
            life = law(theta, np.exp(effect * stress))
            total = total + (life.logpdf(time) if failed else life.logsf(time))
        return total

    edges = {parameter: np.geomspace(0.005, 60, 500), "stress": np.linspace(-1.5, 1.7, 121)}
    assert worst_miss(fit.summary(), dense_grid(log_density, **edges)) < 0.05

    theta, effect = np.ix_(*[(x[1:] + x[:-1]) / 2 for x in edges.values()])
    mass = special.softmax(log_density(theta, effect) + np.log(np.diff(edges[parameter]))[:, None])
    life, at = law(theta, np.exp(effect * 1.5)), {"stress": 1.5}

    def assert_quantiles(table, values):
        order = np.argsort(values, axis=None)
        expected = np.interp(LEVELS, np.cumsum(mass.ravel()[order]), values.ravel()[order])
        np.testing.assert_allclose(table[SUMMARIES[2:]].to_numpy()[0], expected, atol=0.015 * np.ptp(expected))

    def further(age):
        def gap(time, level):
            return np.sum(mass * np.exp(life.logsf(age + time) - life.logsf(age))) - (1 - level)

        return [optimize.brentq(gap, 0, 500, level, xtol=1e-4) for level in LEVELS]

    with np.errstate(all="ignore"):
        assert_quantiles(jb.survival.reliability(fit, 4, at=at), life.sf(4))
        assert_quantiles(jb.survival.hazard(fit, 4, at=at), np.nan_to_num(np.exp(life.logpdf(4) - life.logsf(4))))
        assert_quantiles(jb.survival.life(fit, 0.1, at=at), life.ppf(0.1))
        new = pd.DataFrame({"stress": [1.5], "time": 0.5})
        np.testing.assert_allclose(fit.predict(new)[SUMMARIES[2:]].iloc[0], further(0), 0.02)
        np.testing.assert_allclose(jb.survival.remaining_life(fit, new)[SUMMARIES[2:]].iloc[0], further(0.5), 0.02)


def test_a_complete_lognormal_is_a_regression_of_the_logarithms():
    fit = jb.fit(
        jb.models.lognormal("time", covariates=["stress"], prior=jb.priors.NormalInverseGamma.diffuse()), UNITS
    )
    line = stats.linregress(UNITS.stress, np.log(UNITS.time))
    truth = {"mu": stats.t(7, line.intercept, line.intercept_stderr), "stress": stats.t(7, line.slope, line.stderr)}
    assert worst_miss(fit.summary(), {name: of_distribution(law) for name, law in truth.items()}) < 1e-6
    median = fit.predict(pd.DataFrame({"stress": [2]})).q50[0]
    assert median == pytest.approx(np.exp(line.intercept + 2 * line.slope))


def test_a_known_shape_under_jeffreys_prior():
    """scale⁻ᵏ is then a gamma variable, whose shape is the number of failures."""
    prior = {"scale": jb.priors.Jeffreys(dist.constraints.positive)}
    fit = jb.fit(jb.models.weibull("time", "failed", shape=2.0, prior=prior), UNITS)
    scale = stats.gengamma(7, -2, scale=np.sqrt(np.sum(UNITS.time**2)))
    assert worst_miss(fit.summary(), {"scale": of_distribution(scale)}) < 0.05
    assert fit.predict(UNITS[:1])["mean"][0] == pytest.approx(scale.mean() * special.gamma(1.5), rel=0.01)


def test_the_covariates_must_be_stated():
    fit = jb.fit(one_scale("weibull"), UNITS)
    for at, message in [
        (None, r"depends on \['stress'\]. Give their values, as in at=\{'stress'"),
        ({"stress": 1, "heat": 2}, r"at= has \['heat'\]"),
        ({"stress": [1, 2]}, "'stress' must be one finite number"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.survival.life(fit, at=at)
    with pytest.raises(ValueError, match="no column 'stress' in the units"):
        jb.survival.remaining_life(fit, UNITS[["time"]])
    assert jb.survival.life(fit, known={"stress": 1}).equals(jb.survival.life(fit, at={"stress": 1}))


@pytest.mark.slow
def test_the_plot_is_at_the_covariates():
    from matplotlib.figure import Figure

    fit = jb.fit(one_scale("weibull"), UNITS)
    axes = jb.plots.reliability(fit, [4], at={"stress": 1.5}, axes=Figure().subplots())
    assert axes.lines[0].get_ydata() == pytest.approx(jb.survival.reliability(fit, 4, at={"stress": 1.5}).q50[0])


def test_a_bad_covariate_spoils_only_its_section():
    rows = pd.concat(
        [UNITS.assign(id=k, stress=[*UNITS.stress[:5], x, 1, 1, 1]) for k, x in enumerate([0, np.inf, np.nan])]
    )
    with pytest.warns(jb.FitWarning, match="stress=inf"):
        assert jb.fit(one_scale("weibull"), rows, "id").diagnostics().status.tolist() == ["ok", *["invalid_data"] * 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariates": ["stress"]}, r"exactly \['shape', 'scale', 'stress'\]"),
        ({"covariates": ["scale"]}, "'scale' is taken"),
        ({"covariates": ["failed"]}, "cannot also be a covariate"),
        ({"shape": 2.0}, r"exactly \['scale'\]"),
        ({"shape": -1}, "shape must be"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        jb.models.weibull("time", "failed", prior=dict.fromkeys(["shape", "scale"], dist.Gamma(2, 1)), **arguments)
