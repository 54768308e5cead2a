"""The ways to state a model, which must all agree, and the mistakes that are caught before compiling."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from jbayes._jax import cache
from jbayes.batch import programs
from tests.truth import SUMMARIES, dense_grid, of_distribution, worst_miss

X, Y = np.array([0.5, 1.0, 2.0, 3.5, 4.0, 6.0]), np.array([0.9, 1.0, 2.1, 2.6, 3.4, 4.3])
TABLE = pd.DataFrame({"x": X, "y": Y, "note": "unread"})
PRIOR = {"b": jb.given("sigma", lambda sigma: dist.Normal(1.0, 2 * sigma)), "sigma": dist.Gamma(3, 10)}


def normal(p, row):
    return dist.Normal(p["b"] * row["x"], p["sigma"])


FORMS = {
    "likelihood": {"likelihood": normal, "response": "y"},
    "log_likelihood": {"log_likelihood": lambda p, row: normal(p, row).log_prob(row["y"])},
    "log_joint_likelihood": {
        "log_joint_likelihood": lambda p, data, mask: jnp.where(mask, normal(p, data).log_prob(data["y"]), 0).sum()
    },
}


@pytest.mark.parametrize("linear", [[], ["b"]])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_posterior(form, linear):
    def log_density(b, sigma):
        prior = stats.norm.logpdf(b, 1, 2 * sigma) + stats.gamma.logpdf(sigma, 3, scale=0.1)
        return prior + sum(stats.norm.logpdf(y, b * x, sigma) for x, y in zip(X, Y, strict=True))

    truth = dense_grid(log_density, b=np.linspace(0, 1.6, 801), sigma=np.geomspace(0.05, 2.5, 601))
    summary = jb.fit(jb.Model(**FORMS[form], prior=PRIOR, linear=linear), TABLE).summary()
    assert summary.parameter.tolist() == ["b", "sigma"]
    assert worst_miss(summary, truth) < 0.03


def test_vector_parameters_with_noise_that_varies_by_row():
    """Everything is linear, so the posterior is normal. The index column must reach the model as integers."""
    lane, noise, covariance = np.array([0, 1, 1, 0, 1, 0]), 0.2 + X / 10, np.array([[1.0, 0.6], [0.6, 2.0]])
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(p["b"][row["lane"]] * row["x"], row["noise"]),
        response="y",
        prior={"b": dist.MultivariateNormal(np.array([0.5, 1.0]), covariance)},
        linear="b",
    )
    design = np.eye(2)[lane] * X[:, None]
    posterior = np.linalg.inv(np.linalg.inv(covariance) + design.T @ (design / noise[:, None] ** 2))
    mean = posterior @ (np.linalg.solve(covariance, [0.5, 1]) + design.T @ (Y / noise**2))
    table = TABLE.assign(lane=lane, noise=noise, road="good")
    with pytest.warns(jb.FitWarning, match="2 invalid_data"):
        fit = jb.fit(
            model,
            pd.concat(
                [
                    table,
                    table.assign(road="no lane", lane=[np.nan, *lane[1:]]),
                    table.assign(road="past the end", lane=lane + 1),
                ]
            ),
            by="road",
        )
    truth = {f"b[{k}]": of_distribution(stats.norm(mean[k], posterior[k, k] ** 0.5)) for k in range(2)}
    assert worst_miss(fit.summary()[:2], truth) < 1e-3
    evidence = stats.multivariate_normal(design @ [0.5, 1], design @ covariance @ design.T + np.diag(noise**2)).logpdf(
        Y
    )
    assert fit.diagnostics().log_evidence[0] == pytest.approx(evidence, abs=1e-4)


def test_infer_refuses_an_index_that_is_not_whole(float64):
    prior = {"b": dist.Normal(0, 1).expand([2])}
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(p["b"][row["k"]], 1), response="y", prior=prior, linear=["b"]
    )
    found = [
        jb.infer(model, {"k": k, "y": [1, 5]}, method=jb.Quadrature("quick"))
        for k in ([0, 1], [0, 0.9], [0, np.nan], [1, 2])
    ]
    assert [post.status for post in found] == [jb.Status.OK] + [jb.Status.INVALID_DATA] * 3
    np.testing.assert_allclose(found[0].mean["b"], [0.5, 2.5])


def test_a_correlation_matrix_whose_diagonal_cannot_vary():
    model = jb.Model(log_likelihood=lambda p, row: row["y"] * jnp.log1p(p["c"][0, 1]), prior={"c": dist.LKJ(2, 2.0)})
    summary = jb.fit(model, pd.DataFrame({"y": [1, 2]})).summary()
    assert worst_miss(summary, {"c[0,1]": of_distribution(stats.beta(5, 2, -1, 2))}) < 0.05
    np.testing.assert_allclose(summary[SUMMARIES].iloc[0], [1, 0, 1, 1, 1], atol=1e-9)


def test_predicting_counts():
    model = jb.Model(
        likelihood=lambda p, row: dist.Binomial(row["n"], p["p"]), response="y", prior={"p": dist.Beta(1, 1)}
    )
    found = jb.fit(model, pd.DataFrame({"n": [10], "y": [3]})).predict(pd.DataFrame({"n": [20]}))
    np.testing.assert_allclose(found[SUMMARIES].iloc[0], of_distribution(stats.betabinom(20, 4, 8)), rtol=2e-3)


def test_a_simplex():
    model = jb.Model(
        likelihood=lambda p, row: dist.Categorical(p["share"]),
        response="state",
        prior={"share": dist.Dirichlet(np.ones(3))},
    )
    summary = jb.fit(model, pd.DataFrame({"state": [0, 0, 1, 0, 2, 0, 1]})).summary()
    assert (
        worst_miss(summary, {f"share[{k}]": of_distribution(stats.beta(a, 10 - a)) for k, a in enumerate([5, 3, 2])})
        < 0.05
    )


def test_a_parameter_with_only_an_upper_bound():
    prior = {"mu": dist.TruncatedNormal(0.0, 1.0, high=0.5)}
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["mu"], 1.0), response="y", prior=prior)
    truth = stats.truncnorm(-np.inf, 0, 0.5, 0.5**0.5)
    assert worst_miss(jb.fit(model, pd.DataFrame({"y": [1.0]})).summary(), {"mu": of_distribution(truth)}) < 0.03


def test_priors_by_section():
    model = jb.models.bernoulli("failed", prior=lambda s: {"p": dist.Beta(s["a"], 2)})
    table = pd.DataFrame({"id": ["seen", "seen", "unlisted", "bad prior"], "failed": [1, 0, 1, 1]})
    sections = pd.DataFrame({"id": ["unseen", "seen", "bad prior"], "a": [6.0, 3.0, -1.0]})
    with pytest.warns(jb.FitWarning, match="2 invalid_data"):
        fit = jb.fit(model, table, by="id", sections=sections)
    means = fit.summary().set_index("id")["mean"]
    np.testing.assert_allclose(means[["seen", "unseen", "unlisted", "bad prior"]], [4 / 7, 6 / 8, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"'a' in sections=, which was not given"):
        jb.fit(model, table, by="id")
    with pytest.raises(ValueError, match="has 2 for id='seen'"):
        jb.fit(model, table, by="id", sections=sections.iloc[[1, 1]])


def test_a_fixed_grid(float64):
    model, data = jb.models.bernoulli("y", prior={"p": dist.Beta(1, 2)}), {"y": [1, 0, 0]}
    post = jb.infer(model, data, method=jb.Quadrature(ranges={"p": (0, 1)}, nodes=200))
    assert post.ok
    np.testing.assert_allclose(
        [post.mean["p"], post.sd["p"], *post.quantile([0.05, 0.5, 0.95])["p"]],
        of_distribution(stats.beta(2, 4)),
        atol=1e-4,
    )
    assert post.mode["p"] == pytest.approx(0.25)
    assert not jb.infer(model, data, method=jb.Quadrature(ranges={"p": (0, 0.5)}, nodes=200)).ok


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda p, row: dist.Normal(p["b"] ** 2 * row["x"], p["sigma"]),
        lambda p, row: dist.Normal(jnp.maximum(p["b"], 0.7) * row["x"], p["sigma"]),
        lambda p, row: dist.StudentT(4, p["b"] * row["x"], p["sigma"]),
    ],
)
def test_a_false_claim_of_linearity_is_refused(likelihood):
    with pytest.raises(ValueError, match=r"Cannot integrate out \['b'\]"):
        jb.fit(jb.Model(likelihood=likelihood, response="y", prior=PRIOR, linear=["b"]), TABLE)


def test_new_data_new_prior_numbers_and_an_equal_function_build_no_program():
    def run(shape, rate, counts):
        model = jb.Model(
            likelihood=lambda p, row: dist.Poisson(p["rate"]), response="y", prior={"rate": dist.Gamma(shape, rate)}
        )
        table = pd.DataFrame({"id": np.arange(len(counts)) % 3, "y": counts})
        means = jb.fit(model, table, by="id").summary()["mean"]
        np.testing.assert_allclose(
            means, (shape + table.groupby("id").y.sum()) / (rate + table.groupby("id").size()), rtol=1e-3
        )
        post = jb.infer(model, {"y": counts[:4]}, method=jb.Quadrature("quick"))
        assert post.mean["rate"] == pytest.approx((shape + sum(counts[:4])) / (rate + 4), rel=1e-3)

    def built():
        return programs._host_program.cache_info().misses, cache._jitted.cache_info().misses

    run(2, 1, [1, 4, 2, 3, 5, 2])
    before = built()
    run(3.5, np.float32(0.5), [3.0, 4.0, 2.0, 6.0] * 9)
    assert built() == before


@pytest.fixture
def no_compiling(monkeypatch):
    monkeypatch.setattr("jbayes.batch.scheduling.run", lambda *_: pytest.fail("the work began"))


def model(**changes):
    return jb.Model(**{"likelihood": normal, "response": "y", "prior": PRIOR, **changes})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: jb.fit(model(), TABLE.rename(columns={"x": "X"})), "no column 'x' in the table. Did you mean 'X'"),
        (lambda: jb.fit(model(response="iri"), TABLE), "no column 'iri'"),
        (lambda: jb.fit(model(), TABLE, by="road"), "no column 'road'"),
        (lambda: jb.fit(model(), TABLE.assign(x=["1", "2", "n/a", "4", "5", "6"])), "'x' .* row 2 is 'n/a'"),
        (lambda: jb.fit(model(), TABLE.assign(x=pd.Timestamp("2020"))), "'x' .* dates"),
        (lambda: jb.fit(model(), TABLE.assign(id=[1, 1, None, 2, 2, 2]), by="id"), "'id' .* row 2 is empty"),
        (lambda: jb.fit(model(), TABLE.assign(status=1), by="status"), "'status' .* Rename"),
        (lambda: jb.fit(model(), TABLE.to_numpy()), "pandas, Polars or Arrow"),
        (lambda: jb.fit(model(), TABLE, method="gibbs"), "method must be"),
        (lambda: jb.fit(model(), TABLE, tol=0), "tol must be"),
        (lambda: jb.fit(model(linear=["c"]), TABLE), "names 'c'"),
        (lambda: jb.fit(model(linear=["sigma"]), TABLE), "prior of 'b' depends on it"),
        (
            lambda: jb.fit(model(prior={"b": dist.Gamma(2, 1), "sigma": dist.Gamma(2, 1)}, linear=["b"]), TABLE),
            "normal or flat",
        ),
        (
            lambda: jb.fit(model(prior={"b": dist.Cauchy(0, 1), "sigma": dist.Gamma(2, 1)}, linear=["b"]), TABLE),
            "normal or flat",
        ),
        (lambda: jb.fit(model(prior={"sigma": dist.Gamma(2, 1)}), TABLE), "'b' has no prior"),
        (lambda: jb.fit(model(likelihood=lambda p, row: p["b"]), TABLE), "must return a NumPyro distribution"),
        (lambda: model(prior={"b": dist.Gamma(-0.5, 1, validate_args=False)}), "prior of 'b' is invalid"),
        (lambda: model(prior={"b": dist.Uniform(2, 1)}), "prior of 'b' is invalid"),
        (lambda: model(prior={"b": dist.Poisson(2)}), "discrete"),
        (lambda: model(prior={"b": 3.0}), "must be a NumPyro distribution"),
        (lambda: model(prior={"b": jb.given("b", dist.HalfNormal)}), "circle"),
        (lambda: model(prior={"b": jb.given("tau", dist.HalfNormal)}), "'tau', which is not a parameter"),
        (lambda: model(log_likelihood=normal), "exactly one"),
        (lambda: jb.models.weibull("t", prior={"shape": dist.Gamma(2, 1)}), "exactly .'shape', 'scale'."),
        (lambda: jb.models.linear("y", ["x"], jb.priors.NormalInverseGamma([0], 1, 1, 1)), "1 means"),
        (lambda: jb.priors.NormalInverseGamma([0, 0], [[1, 2], [2, 1]], 1, 1), "semidefinite"),
        (lambda: jb.priors.NormalInverseGamma([0], 1, -1, 1), "sum_squares"),
        (lambda: jb.priors.NormalInverseGamma.from_cshrp(0.08, 500, 30, 1), "k is 1"),
        (lambda: jb.infer(model(), {"x": X, "y": Y[:3]}), "one entry a row"),
        (lambda: jb.infer(model(), {"x": X, "y": Y}, method="nuts"), "random key"),
        (lambda: jb.infer(model(), {"x": X, "y": Y}, method="conjugate"), "no closed form"),
    ],
)
def test_mistakes_get_a_clear_error(mistake, message, no_compiling):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        mistake()


def test_importing_changes_no_setting():
    assert not jax.config.jax_enable_x64
    assert jb.fit(jb.models.linear("y", "x"), TABLE).summary()[SUMMARIES].dtypes.eq("float64").all()
    assert jnp.ones(1).dtype == jnp.float32
