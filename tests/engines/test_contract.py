"""Every closed form, on every engine, against SciPy."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import jbayes as jb
from tests.marks import slow_except
from tests.truth import LEVELS, SUMMARIES, of_distribution, worst_miss

NormalInverseGamma = jb.priors.NormalInverseGamma
ENGINES = {"conjugate": jb.Conjugate(), "quadrature": jb.Quadrature(), "nuts": jb.NUTS()}
# In posterior sds, for the summaries and for whatever is worked out from points.
EXACT = {"conjugate": 1e-9, "quadrature": 2e-3, "nuts": 0.06}
FROM_POINTS = {"conjugate": 0.015, "quadrature": 0.015, "nuts": 0.06}


@dataclass
class Case:
    model: jb.Model
    data: dict
    marginals: dict
    mode: dict
    log_evidence: float
    new_row: dict
    predictive: object


def battery():
    """One failure in three under Beta(1, 2) gives 20θ(1 − θ)³."""
    model = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
    evidence = special.betaln(2, 4) - special.betaln(1, 2)
    return Case(
        model, {"failed": [1, 0, 0]}, {"p": stats.beta(2, 4)}, {"p": 1 / 4}, evidence, {}, stats.bernoulli(1 / 3)
    )


def regression(model, data, x, names, mean, precision, squares, df, new_row, new_x):
    y, mean, precision = np.array(data["y"]), np.array(mean), np.array(precision)
    covariance = np.linalg.inv(precision + x.T @ x)
    b = covariance @ (precision @ mean + x.T @ y)
    new_squares, new_df = squares + np.sum((y - x @ b) ** 2) + (b - mean) @ precision @ (b - mean), df + len(y)
    scales = np.sqrt(new_squares / new_df * np.diag(covariance))
    marginals = {name: stats.t(new_df, b[k], scales[k]) for k, name in enumerate(names)}
    marginals["sigma"] = stats.gengamma(new_df / 2, -2, scale=np.sqrt(new_squares / 2))
    mode = dict(zip(marginals, [*b, np.sqrt(new_squares / (new_df + len(b) + 1))], strict=True))
    evidence = np.nan
    if df > 0:
        shape = squares / df * (np.eye(len(y)) + x @ np.linalg.solve(precision, x.T))
        evidence = stats.multivariate_t(x @ mean, shape, df).logpdf(y) if len(y) else 0.0
    predictive = stats.t(new_df, b @ new_x, np.sqrt(new_squares / new_df * (1 + new_x @ covariance @ new_x)))
    return Case(model, data, marginals, mode, evidence, new_row, predictive)


AGES = np.array([1.0, 2.5, 4.0, 6.0, 7.5, 9.0, 11.0, 12.0, 14.0, 15.0])
READINGS = np.array([0.31, 0.12, 0.55, 0.41, 0.83, 0.64, 1.10, 0.93, 1.42, 1.21])


def cshrp():
    model = jb.models.linear("y", ["age"], NormalInverseGamma.from_cshrp(b0=0.08, m=500, M=30, k=20), intercept=False)
    data = {"age": AGES, "y": READINGS}
    return regression(model, data, AGES[:, None], ["age"], [0.08], [[500]], 30, 18, {"age": 20.0}, np.array([20.0]))


def line(numbers=([0.2, 0.05], [[2.0, 3.0], [3.0, 40.0]], 0.1, 4), prior=None):
    model = jb.models.linear("y", ["age"], prior or NormalInverseGamma(*numbers))
    x, data = np.column_stack([np.ones(10), AGES]), {"age": AGES, "y": READINGS}
    return regression(model, data, x, ["intercept", "age"], *numbers, {"age": 20.0}, np.array([1, 20.0]))


def diffuse_line():
    return line(([0, 0], np.zeros((2, 2)), 0, -2), NormalInverseGamma.diffuse())


CASES = {case.__name__: case for case in (battery, cshrp, line, diffuse_line)}
everywhere = pytest.mark.parametrize(("name", "method"), list(product(CASES, ENGINES)))


@cache
def solved(name, method):
    case = CASES[name]()
    return case, jb.infer(case.model, case.data, method=ENGINES[method], key=jax.random.key(1))


@everywhere
def test_summaries(name, method, float64):
    case, post = solved(name, method)
    assert post.ok and post.method == method
    quantiles = post.quantile(LEVELS)
    for parameter, marginal in case.marginals.items():
        found = [post.mean[parameter], post.sd[parameter], *quantiles[parameter]]
        np.testing.assert_allclose(found, of_distribution(marginal), rtol=0, atol=EXACT[method] * marginal.std())
        np.testing.assert_allclose(post.mode[parameter], case.mode[parameter], rtol=1e-6)
    expected = np.nan if method == "nuts" else case.log_evidence
    np.testing.assert_allclose(post.log_evidence, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "method"),
    slow_except(
        product(("battery", "line"), ENGINES), ("battery", "conjugate"), ("line", "conjugate"), ("line", "quadrature")
    ),
)
def test_functions_of_the_parameters(name, method, float64):
    case, post = solved(name, method)
    allowed = FROM_POINTS[method]
    draws = post.sample(jax.random.key(2), 2000)
    for parameter, marginal in case.marginals.items():
        x, sd = marginal.ppf([0.1, 0.3, 0.5, 0.8]), marginal.std()
        np.testing.assert_allclose(post.density(parameter, x), marginal.pdf(x), rtol=3 * EXACT[method])
        assert post.probability(lambda p, k=parameter, at=x[1]: p[k] < at) == pytest.approx(0.3, abs=allowed / 3)
        square = post.expect(lambda p, k=parameter, d=marginal: (p[k] - d.mean()) ** 2)
        assert np.sqrt(square) == pytest.approx(sd, rel=allowed)
        assert post.quantile(0.2, of=lambda p, k=parameter: -p[k]) == pytest.approx(-x[3], abs=allowed * sd)
        assert stats.kstest(np.asarray(draws[parameter]), marginal.cdf).statistic < 0.05
        assert len(np.unique(draws[parameter])) > 1980
    found = post.predict(case.new_row)
    found = [found["mean"], found["sd"], *found["quantiles"]]
    np.testing.assert_allclose(found, of_distribution(case.predictive), atol=2 * allowed * case.predictive.std())


def test_the_battery_density_is_the_worked_example(float64):
    theta = np.linspace(-0.1, 1.1, 25) + 0.01
    expected = np.where((theta > 0) & (theta < 1), 20 * theta * (1 - theta) ** 3, 0)
    for method, allowed in ("conjugate", 1e-12), ("quadrature", 1e-4), ("nuts", 0.2):
        np.testing.assert_allclose(solved("battery", method)[1].density("p", theta), expected, atol=allowed)


@pytest.mark.parametrize("method", ENGINES)
def test_the_cshrp_prior_has_the_reported_variance(method, float64):
    case = cshrp()
    post = jb.infer(case.model, case.data, mask=np.zeros(10, bool), method=ENGINES[method], key=jax.random.key(1))
    assert post.ok
    assert post.mean["age"] == pytest.approx(0.08, abs=EXACT[method] * 0.0612)
    assert post.sd["age"] ** 2 == pytest.approx(0.00375, rel=2 * EXACT[method])


def test_the_cshrp_posterior_and_its_weights(float64):
    case, post = solved("cshrp", "conjugate")
    weight, slope = 500 / (500 + AGES @ AGES), AGES @ READINGS / (AGES @ AGES)
    b0 = weight * 0.08 + (1 - weight) * slope
    squares = 30 + np.sum((READINGS - b0 * AGES) ** 2) + 500 * (b0 - 0.08) ** 2
    expected = {
        "b0": b0,
        "m": 500 + AGES @ AGES,
        "M": squares,
        "k": 30,
        "prior_weight": weight,
        "data_weight": 1 - weight,
    }
    assert {key: float(value) for key, value in post.closed_form.items()} == pytest.approx(expected)
    assert jb.fit(case.model, pd.DataFrame(case.data)).closed_form().iloc[0].to_dict() == pytest.approx(expected)
    assert tuple(map(float, post.as_prior().to_cshrp())) == pytest.approx(tuple(expected.values())[:4])


def test_a_posterior_is_the_prior_for_later_rows(float64):
    case, whole = solved("line", "conjugate")
    first = jb.infer(case.model, case.data, mask=AGES < 5)
    second = jb.infer(jb.models.linear("y", ["age"], first.as_prior()), case.data, mask=AGES >= 5)
    assert jax.tree.map(float, second.sd) == pytest.approx(jax.tree.map(float, whole.sd))
    assert first.log_evidence + second.log_evidence == pytest.approx(whole.log_evidence)


@pytest.mark.parametrize("method", slow_except(ENGINES, "conjugate", "quadrature"))
def test_tables(method):
    case = line()
    fit = jb.fit(case.model, pd.DataFrame(case.data), method=method)
    assert fit.diagnostics().loc[0, ["method", "status", "n"]].tolist() == [method, "ok", 10]
    assert worst_miss(fit.summary(), {name: of_distribution(d) for name, d in case.marginals.items()}) < 0.06
    slope, allowed = case.marginals["age"], 2 * FROM_POINTS[method]
    wide = fit.summary(quantiles=[0.025, 0.975]).set_index("parameter").loc["age", ["q2.5", "q97.5"]]
    np.testing.assert_allclose(wide, slope.ppf([0.025, 0.975]), atol=allowed * slope.std())
    derived = fit.derive(lambda p: 10 * p["age"])[SUMMARIES].iloc[0]
    np.testing.assert_allclose(derived / 10, of_distribution(slope), atol=allowed * slope.std())
    predicted = fit.predict(pd.DataFrame([case.new_row]))[SUMMARIES].iloc[0]
    np.testing.assert_allclose(predicted, of_distribution(case.predictive), atol=allowed * case.predictive.std())
