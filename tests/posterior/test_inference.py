"""`infer` inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from tests.marks import slow_except

AGE = np.array([1.0, 3.0, 4.0, 7.0, 9.0, 12.0])
IRI = np.array([1.02, 1.11, 1.08, 1.31, 1.39, 1.66])


def curve(p, row):
    return dist.Normal(p["initial"] + 0.5 * (row["age"] / 10) ** p["exponent"], 0.05)


def curve_model(level, linear=()):
    prior = {"initial": dist.Normal(level, 0.3), "exponent": dist.Gamma(6, 4)}
    return jb.Model(likelihood=curve, response="iri", prior=prior, linear=linear)


MODELS = {
    "closed form": lambda level: jb.models.linear(
        "iri", "age", jb.priors.NormalInverseGamma([level, 0.04], [0.1, 10], 0.04, 4 * level)
    ),
    "grid": curve_model,
    "lifetime": lambda level: jb.models.lognormal("iri", sigma=0.2, prior={"mu": dist.Logistic(level, 1)}),
    "grid with linear": lambda level: curve_model(level, ["initial"]),
}


@pytest.mark.parametrize("name", slow_except(MODELS, "grid with linear"))
def test_gradients_match_differences_and_a_failed_section_adds_none(name, float64):
    def outputs(x, iri):
        post = jb.infer(MODELS[name](x[0]), {"age": AGE, "iri": iri + x[1] * AGE})
        first = next(iter(post.mean))
        found = jnp.stack([post.log_evidence, post.mean[first], post.sd[first], post.quantile(0.9)[first]])
        predicted = post.predict({"age": 15.0})
        found = jnp.hstack(
            [
                found,
                post.mode[first],
                predicted["mean"],
                predicted["quantiles"],
                post.quantile(0.2, of=lambda p: jnp.exp(p[first])),
            ]
        )
        return jnp.where(post.ok, found, 0)

    def total(x):
        return jax.vmap(outputs, (None, 0))(x, np.stack([IRI, IRI + np.inf])).sum(axis=0)

    @jax.jit
    def value_and_jacobian(x):
        return jax.jacrev(lambda x: (total(x),) * 2, has_aux=True)(x)[::-1]

    x, step = np.array([1.0, 0.0]), 1e-4
    differences = [(value_and_jacobian(x + h)[0] - value_and_jacobian(x - h)[0]) / (2 * step) for h in step * np.eye(2)]
    np.testing.assert_allclose(value_and_jacobian(x)[1], np.transpose(differences), rtol=0.01, atol=2e-4)


def test_masked_rows_may_hold_anything_and_a_batch_answers_as_one(float64):
    model = curve_model(1.0)
    alone = jb.infer(model, {"age": AGE[1:5], "iri": IRI[1:5]})
    mask = np.array([[False, True, True, True, True, False], [True] * 6])
    data = {"age": np.where(mask, AGE, np.nan), "iri": np.where(mask, IRI, -1e300)}
    batch = jax.vmap(lambda rows, mask: jb.infer(model, rows, mask=mask))(data, mask)
    assert batch.ok.all()
    assert batch.mean["exponent"][0] == pytest.approx(float(alone.mean["exponent"]), rel=1e-9)
    assert np.asarray(batch.quantile([0.1, 0.9])["initial"][0]) == pytest.approx(
        np.asarray(alone.quantile([0.1, 0.9])["initial"]), rel=1e-9
    )
    each = batch.predict({"age": np.array([5.0, 20.0])})["mean"]
    assert each[0] < IRI[3] < IRI[5] < each[1]
    with pytest.raises(ValueError, match="predict takes one row"):
        batch.predict({"age": AGE})
    assert batch.sample(jax.random.key(0), 5)["initial"].shape == (2, 5)


def test_float32_and_float64_in_one_process():
    weights = np.array([1.0, 0.5])  # closed over by programs of both precisions

    def likelihood(p, row):
        return dist.Normal(p["initial"] + weights @ jnp.stack([row["age"] / 20, 0.0]), 0.1)

    model = jb.Model(likelihood=likelihood, response="iri", prior={"initial": dist.Normal(1, 0.3)})
    precision = 1 / 0.09 + 6 / 0.01
    mean = (1 / 0.09 + np.sum(IRI - AGE / 20) / 0.01) / precision
    for _ in range(2):
        post = jb.infer(model, {"age": AGE, "iri": IRI})
        assert post.mean["initial"].dtype == jnp.float32 and post.ok
        assert post.quantile(0.95)["initial"] == pytest.approx(stats.norm.ppf(0.95, mean, precision**-0.5), abs=1e-4)
        assert jb.fit(model, pd.DataFrame({"age": AGE, "iri": IRI})).summary()["mean"][0] == pytest.approx(
            mean, abs=1e-6
        )


def test_a_closed_form_is_carried_through_scan():
    def year(prior, failed):
        post = jb.infer(jb.models.bernoulli("y", prior={"p": dist.Beta(*prior)}), {"y": failed})
        return (post.closed_form["a"], post.closed_form["b"]), post.mean["p"]

    means = jax.lax.scan(year, (1.0, 2.0), jnp.array([[1, 0, 0], [1, 1, 0]]))[1]
    np.testing.assert_allclose(means, [2 / 6, 4 / 9], rtol=1e-6)


def test_the_model_is_a_pytree_whose_named_numbers_get_gradients(float64):
    model = jb.models.bernoulli("y", prior={"p": dist.Beta(1, 2)})
    slopes = jax.grad(lambda model: jb.infer(model, {"y": [1, 0, 0]}).mean["p"])(model)
    assert sorted(map(float, jax.tree.leaves(slopes))) == pytest.approx([-2 / 36, 4 / 36])


def test_nuts_beyond_the_reach_of_quadrature(float64):
    centres = np.linspace(-3, 3, 14)
    model = jb.Model(
        log_likelihood=lambda p, row: dist.Normal(p["b"], 1.0).log_prob(row["y"]).sum(),
        prior={"b": dist.StudentT(1e5, np.zeros(14), 1)},  # a normal would be integrated out
    )
    post = jb.infer(model, {"y": centres[None]}, key=jax.random.key(0))
    assert post.ok and post.method == "nuts"
    np.testing.assert_allclose(post.mean["b"], centres / 2, atol=0.04)
    assert post.diagnostics["r_hat"] < 1.01 and post.diagnostics["ess"] > 5000 and post.diagnostics["divergences"] == 0


def test_the_gradient_of_a_chance_in_closed_form(float64):
    def chances(x):
        post = jb.infer(jb.models.poisson("y", prior={"rate": dist.Gamma(2, x)}), {"y": [1, 4, 2]})
        return jnp.stack(
            [post.probability(lambda p: p["rate"] > 2), post.expect(lambda p: p["rate"] * (p["rate"] > 2))]
        )

    def exact(x):
        return np.array(
            [stats.gamma.sf(2, 9, scale=1 / (x + 3)), 9 / (x + 3) * stats.gamma.sf(2, 10, scale=1 / (x + 3))]
        )

    np.testing.assert_allclose(jax.jit(jax.jacrev(chances))(1.0), (exact(1.001) - exact(0.999)) / 0.002, rtol=0.005)


def test_a_firm_prior_keeps_its_gradient_in_float32():
    def log_evidence(log_shape):
        prior = {"rate": dist.Gamma(jnp.exp(log_shape), jnp.exp(log_shape) / 5)}
        return jb.infer(jb.models.poisson("y", prior=prior), {"y": [9, 4, 7]}).log_evidence

    def exact(log_shape):
        return stats.nbinom.logpmf(20, np.exp(log_shape), 1 / (1 + 15 / np.exp(log_shape)))

    assert jax.jit(jax.grad(log_evidence))(9.0) == pytest.approx((exact(9.01) - exact(8.99)) / 0.02, abs=2e-5)


def test_many_sections_without_vmap_are_refused():
    with pytest.raises(ValueError, match="Map it with"):
        jb.infer(curve_model(1.0), {"age": np.ones((2, 3)), "iri": np.ones((2, 3))}, mask=np.ones((2, 3), bool))
    with pytest.raises(ValueError, match="'y' has the shape"):
        jb.infer(jb.models.poisson("y", prior={"rate": dist.Gamma(2, 1)}), {"y": np.ones((2, 3))})


def test_a_regressions_chance_has_two_derivatives(float64):
    def chance(mean):
        model = jb.models.linear("y", [], jb.priors.NormalInverseGamma(mean, 1, 4, 4))
        return jb.infer(model, {"y": [0.3, 1.2, 0.8]}).probability(lambda p: p["intercept"] > 1)

    def exact(mean):
        y = np.array([mean, 0.3, 1.2, 0.8])  # the prior's mean counts as one reading
        return stats.t.sf(1, 7, y.mean(), np.sqrt((4 + 4 * y.var()) / 28))

    low, middle, high = map(exact, [-0.01, 0, 0.01])
    found = jax.jit(lambda x: jax.jvp(jax.grad(chance), (x,), (1.0,)))(0.0)
    np.testing.assert_allclose(found, [(high - low) / 0.02, (high - 2 * middle + low) / 1e-4], atol=2e-3)


def test_second_derivatives_are_right_or_nan(float64):
    """Under a flat prior the posterior of mu is normal, and moves one for one with the logs of the lives."""
    model = jb.models.lognormal("life", sigma=0.2, prior={"mu": dist.Uniform(-9, 9)})

    def slopes(read, x):
        def found(x):
            return read(jb.infer(model, {"life": IRI * jnp.exp(x**2)}))["mu"]

        return jax.jvp(jax.grad(found), (x,), (1.0,))

    readers = (lambda post: post.mean), (lambda post: post.quantile(0.95)), (lambda post: post.mode)
    found = jax.jit(lambda x: [slopes(read, x) for read in readers])(0.5)
    np.testing.assert_allclose(found, [[1, 2], [1, np.nan], [1, np.nan]], atol=0.01)
