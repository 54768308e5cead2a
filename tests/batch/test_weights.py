"""A row with a weight is so many like rows."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from scipy import special, stats

import jbayes as jb
from tests.marks import slow_except
from tests.truth import dense_grid, of_distribution, worst_miss

NIG = jb.priors.NormalInverseGamma
rng = np.random.default_rng(3)
ROWS = pd.DataFrame(
    {
        "id": np.tile([0, 1], 7),
        "x": rng.uniform(0.5, 2, 14),
        "y": rng.gamma(5, 1, 14),
        "k": rng.poisson(2, 14),
        "failed": np.arange(14) % 3 > 0,
        "count": [3, 1, 0, 7, 1, 2, 5, 0, 2, 11, 4, 1, 1, 6],
        **{f"z{j}": rng.normal(size=14) for j in range(9)},
    }
)
ROWS.loc[ROWS["count"] == 0, "y"] = -np.inf  # a row that is not there may hold anything
WIDE = [f"z{j}" for j in range(9)]


def repeated(rows):
    return rows.loc[rows.index.repeat(rows["count"])].reset_index(drop=True)


def line(law, linear=("a", "b")):
    prior = {"a": dist.Normal(0, 3), "b": dist.Normal(0, 1), "s": dist.Gamma(3, 2)}
    return jb.Model(
        likelihood=lambda p, r: law(p["a"] + p["b"] * r["x"], p["s"], r), response="y", prior=prior, linear=linear
    )


def numpyro_rate(x, k=None):
    numpyro.sample("k", dist.Poisson(x * numpyro.sample("rate", dist.LogNormal(0, 1))), obs=k)


POISSON = jb.models.poisson("k", "x", prior={"rate": dist.Gamma(40, 2)})  # which the data contradict
WEIBULL = jb.models.weibull("y", "failed", prior={"shape": dist.Gamma(4, 2), "scale": dist.Gamma(4, 0.5)})
MODELS = {
    "poisson": POISSON,
    "mixture": jb.models.bernoulli("failed", {"p": jb.priors.mixture([dist.Beta(2, 9), dist.Beta(9, 2)])}),
    "normal": jb.models.normal("y", sigma="x", prior={"mu": dist.Normal(0, 1)}),
    "regression": jb.models.linear("y", ["x"], NIG([1, 0], [1, 2], 3, 4)),
    "wide regression": jb.models.linear("y", WIDE, NIG(np.zeros(10), 0.5, 3, 4)),
    "lognormal": jb.models.lognormal("y", prior=NIG(1, 1, 3, 4)),
    "weibull": WEIBULL,
    "linear": line(lambda mean, s, r: dist.Normal(mean, s)),
    "linear with uneven noise": line(lambda mean, s, r: dist.LogNormal(mean, s * r["x"])),
    "linear by curvature": jb.Model(
        log_likelihood=lambda p, r: dist.Normal(p["a"], p["s"]).log_prob(r["y"]),
        prior={"a": dist.Normal(0, 3), "s": dist.Gamma(3, 2)},
        linear="a",
    ),
    "numpyro": jb.Model.from_numpyro(numpyro_rate),
    "reads the weight": jb.Model(
        likelihood=lambda p, r: dist.Poisson(p["rate"] * jnp.arange(12.0)[r["count"]]),
        response="k",
        prior={"rate": dist.Gamma(2, 1)},
    ),
}


def assert_same(found, expected, rtol=1e-6):
    ignored = ["error", "evaluations", "dropped"]
    found, expected = (table.drop(columns=ignored, errors="ignore") for table in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=rtol, atol=1e-9)


def both(model, rows=ROWS, **options):
    return jb.fit(model, rows, "id", weight="count", **options), jb.fit(model, repeated(rows), "id", **options)


@pytest.mark.parametrize("name", slow_except(MODELS, "poisson", "regression", "lognormal", "weibull", "linear"))
def test_a_weight_is_repetition(name):
    weighted, plain = both(MODELS[name])
    assert (weighted.diagnostics().status == "ok").all() and np.isfinite(weighted.diagnostics().log_evidence).all()
    assert_same(weighted.summary(), plain.summary())
    assert_same(weighted.diagnostics(), plain.diagnostics())


@pytest.mark.parametrize("method", slow_except([jb.Quadrature(rule="sobol"), "nuts"]))
def test_sobol_points_and_nuts(method):
    fit = jb.fit(POISSON, ROWS, weight="count", method=method, tol=0.1)
    exact = stats.gamma(40 + ROWS["count"] @ ROWS.k, scale=1 / (2 + ROWS["count"] @ ROWS.x))
    assert worst_miss(fit.summary(), {"rate": of_distribution(exact)}) < 0.1


@pytest.mark.slow
def test_a_derived_jeffreys_prior_weighs_each_rows_information():
    rows = pd.DataFrame({"x": [0.2, 6.0], "y": [0, 1], "count": [9, 1]})
    model = jb.Model(
        likelihood=lambda p, r: dist.Bernoulli(logits=p["b"] * r["x"]), response="y", prior={"b": jb.priors.Jeffreys()}
    )

    def log_density(b):
        information = sum(n * x**2 * special.expit(b * x) * special.expit(-b * x) for x, n in [(0.2, 9), (6, 1)])
        return np.log(information) / 2 + 9 * special.log_expit(-0.2 * b) + special.log_expit(6 * b)

    truth = dense_grid(log_density, b=np.linspace(-10, 25, 20001))
    assert worst_miss(jb.fit(model, rows, weight="count").summary(), truth) < 0.05


def test_counts_of_a_billion_and_fractions():
    rows = {"id": [0, 0, 1, 1], "k": [2, 5, 2, 5], "x": [1.0] * 4, "count": [1e9, 3e9, 0.25, 1.5]}
    for method in "conjugate", "quadrature":
        fit = jb.fit(POISSON, pd.DataFrame(rows), "id", weight="count", method=method)
        for k, (twos, fives) in enumerate([(1e9, 3e9), (0.25, 1.5)]):
            shape, rate = 40 + 2 * twos + 5 * fives, 2 + twos + fives
            assert (
                worst_miss(fit.summary()[k : k + 1], {"rate": of_distribution(stats.gamma(shape, 0, 1 / rate))}) < 0.02
            )
            evidence = special.gammaln(shape) - shape * np.log(rate) - special.gammaln(40) + 40 * np.log(2)
            evidence -= twos * np.log(2) + fives * np.log(120)
            assert fit.diagnostics().log_evidence[k] == pytest.approx(evidence, abs=0.01)
        assert fit.diagnostics().n.tolist() == [4e9, 1.75]


def test_what_follows_from_a_fit(tmp_path):
    weighted, plain = both(POISSON)
    new = pd.DataFrame({"id": [1, 0], "x": 2.0})  # it needs no counts
    assert_same(weighted.predict(new), plain.predict(new))
    assert_same(jb.reference_fit(weighted).summary(), jb.reference_fit(plain).summary())
    assert_same(jb.influence(weighted), jb.influence(plain))
    steps = [0, 2, 4, 9, 20]
    assert_same(jb.influence(weighted, after=steps), jb.influence(plain, after=steps))
    assert jb.weigh_models({"weighted": weighted, "plain": plain}).probability.tolist() == pytest.approx([0.5] * 4)
    with pytest.raises(ValueError, match="other readings"):
        jb.weigh_models({"weighted": weighted, "once": jb.fit(POISSON, ROWS[ROWS["count"] > 0], "id")})

    jb.fit(POISSON, ROWS[:5], "id", weight="count").save(tmp_path / "fit")
    loaded = jb.load(tmp_path / "fit", POISSON)
    assert_same(loaded.update(ROWS[5:]).diagnostics(), plain.diagnostics())
    with pytest.raises(ValueError, match="no column 'count'"):
        loaded.update(ROWS.drop(columns="count"))
    assert_same(jb.fit(weighted.model, repeated(ROWS), "id").summary(), plain.summary())  # only weight= weighs


def test_executors_and_checkpoints(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        for rows in ROWS, ROWS.assign(count=2 * ROWS["count"]):
            fit = jb.fit(POISSON, rows, "id", weight="count", executor=executor, checkpoint=tmp_path)
            assert_same(fit.summary(), jb.fit(POISSON, repeated(rows), "id").summary())


@pytest.mark.slow
def test_a_natural_conjugate_prior():
    model = POISSON.with_prior({"rate": jb.priors.NaturalConjugate(1, 2, constraints.positive)})
    found = jb.fit(model, ROWS, weight="count").closed_form()
    assert [found.k1[0], found.k2[0]] == pytest.approx([1 + ROWS["count"] @ ROWS.k, 2 + ROWS["count"] @ ROWS.x])


@pytest.mark.slow
def test_a_learned_prior():
    rows = pd.DataFrame({"id": np.arange(40) // 2, "k": np.arange(40) // 5, "x": 1.0, "count": 1 + np.arange(40) % 3})
    model = POISSON.with_prior({"rate": dist.Gamma(2, 1)})
    found = jb.empirical_bayes(model, rows, "id", weight="count").fit(rows)
    assert_same(found.summary(), jb.empirical_bayes(model, repeated(rows), "id").fit(repeated(rows)).summary())


@pytest.mark.parametrize("model", [POISSON, WEIBULL], ids=["closed form", "quadrature"])
def test_a_bad_weight_spoils_only_its_section(model):
    good = ROWS[ROWS.id == 0]
    bad = [good.assign(id=k, count=[2, 1, 1, 1, 1, 1, count], y=3.0) for k, count in enumerate([-1, np.nan, np.inf], 1)]
    with pytest.warns(jb.FitWarning, match=r"3 invalid_data \(first: id=1, in the row with .*count=-1\)"):
        fit = jb.fit(model, pd.concat([good, *bad, good.assign(id=4, count=0)]), "id", weight="count")
    found = fit.diagnostics()
    assert found.status.tolist() == ["ok", *["invalid_data"] * 3, "ok"]
    assert found.n.tolist() == [16, 7, 7, 7, 0] and found.dropped.tolist() == [1, 0, 0, 0, 7]
    assert_same(fit.select(0).summary(), jb.fit(model, repeated(good), "id").summary())
    priors = {name: of_distribution(stats.gamma(x.concentration, 0, 1 / x.rate)) for name, x in model.prior.items()}
    assert worst_miss(fit.select(4).summary(), priors) < 0.05


def test_refusals():
    joint = jb.Model(log_joint_likelihood=lambda p, data, mask: -p["a"], prior={"a": dist.Gamma(2, 1)})
    with pytest.raises(ValueError, match="weight= needs independent rows"):
        jb.fit(joint, ROWS, weight="count")
    with pytest.raises(ValueError, match=r"no column 'counts' in the table. Did you mean 'count'"):
        jb.fit(POISSON, ROWS, weight="counts")
    with pytest.raises(TypeError, match="name of a column"):
        jb.fit(POISSON, ROWS, weight=ROWS["count"])
    with pytest.raises(ValueError, match="one number a row"):
        jb.fit(POISSON, ROWS.assign(count=[[1, 2]] * 14), weight="count")


def test_infer_has_a_gradient_in_the_weights(float64):
    def mean(count):
        return jb.infer(POISSON, {"k": [2, 5, -1], "x": [1, 1, np.nan], "count": count}, weight="count").mean["rate"]

    value, slope = jax.value_and_grad(mean)(jnp.array([3.0, 1, 0]))
    assert value == pytest.approx(51 / 6) and slope[:2].tolist() == pytest.approx([(2 - 8.5) / 6, (5 - 8.5) / 6])
