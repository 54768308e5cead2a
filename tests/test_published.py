"""Against published references: NIST's certified regressions, and posteriordb's long Stan runs."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import jbayes as jb
from tests.marks import slow_except
from tests.truth import SHARED, SUMMARIES, needs_shared, worst_miss

pytestmark = needs_shared
REAL, POSITIVE = dist.constraints.real, dist.constraints.positive
Flat = jb.priors.Flat


def nist(name):
    entry = json.loads((SHARED / "data" / "nist" / f"{name}.json").read_text())
    certified = pd.DataFrame(entry["certified"]["parameters"]).T.astype(float)
    return pd.DataFrame(entry["data"]).astype(float), certified, entry


def polynomial_fit(name):
    table, certified, entry = nist(name)
    intercept = "B0" in certified.index
    if "x" in table:
        table = table[["y"]].assign(**{f"x{k}": table.x**k for k in range(1, len(certified) + 1 - intercept)})
    model = jb.models.linear("y", list(table.columns.drop("y")), jb.priors.NormalInverseGamma.diffuse(), intercept)
    return jb.fit(model, table), certified, int(entry["certified"]["residual_df"])


@pytest.mark.parametrize("name", ["NoInt1", "NoInt2", "Norris", "Pontius", "Longley", "Wampler3"])
def test_diffuse_regression_gives_the_certified_values(name):
    from scipy import stats

    fit, certified, df = polynomial_fit(name)
    found = fit.summary().iloc[:-1]
    np.testing.assert_allclose(found["mean"], certified.estimate, rtol=1e-8)
    np.testing.assert_allclose((found.q95 - found.q50) / stats.t.ppf(0.95, df), certified.sd, rtol=1e-8)


def test_eleven_coefficients_of_poor_condition():
    fit, certified, _ = polynomial_fit("Filip")
    np.testing.assert_allclose(fit.summary()["mean"][:-1], certified.estimate, rtol=1e-6)


@pytest.mark.parametrize("name", ["Wampler1", "Wampler2"])
def test_an_exact_fit_is_improper(name):
    with pytest.warns(jb.FitWarning, match="improper"):
        polynomial_fit(name)


CURVES = {
    "BoxBOD": lambda b, x: -b["b1"] * jnp.expm1(-b["b2"] * x),
    "Chwirut2": lambda b, x: jnp.exp(-b["b1"] * x) / (b["b2"] + b["b3"] * x),
    "DanWood": lambda b, x: b["b1"] * x ** b["b2"],
    "Eckerle4": lambda b, x: b["b1"] / b["b2"] * jnp.exp(-0.5 * ((x - b["b3"]) / b["b2"]) ** 2),
    "MGH10": lambda b, x: b["b1"] * jnp.exp(b["b2"] / (x + b["b3"])),
    "Misra1a": lambda b, x: -b["b1"] * jnp.expm1(-b["b2"] * x),
    "Rat42": lambda b, x: b["b1"] / (1 + jnp.exp(b["b2"] - b["b3"] * x)),
    "Rat43": lambda b, x: b["b1"] / (1 + jnp.exp(b["b2"] - b["b3"] * x)) ** (1 / b["b4"]),
}


@pytest.mark.parametrize("name", slow_except(CURVES, "MGH10"))
def test_nonlinear_mode_is_the_certified_estimate(name):
    """Uniform priors, to ten times NIST's starting values, make the posterior proper and leave its mode alone."""
    table, certified, entry = nist(name)
    prior = {b: dist.Uniform(0, 10 * max(map(float, starts))) for b, starts in entry["starts"].items()}
    prior["sigma"] = dist.Uniform(0, 10 * table.y.std())
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(CURVES[name](p, row["x"]), p["sigma"]), response="y", prior=prior
    )
    with jax.enable_x64(True):
        mode = jb.infer(model, table, method=jb.Quadrature("thorough", nodes=24 if len(prior) == 3 else 4096)).mode
        np.testing.assert_allclose([mode[b] for b in certified.index], certified.estimate, rtol=1e-6)


def regression(x, y, coefficients, sigma):
    names = [f"x{k}" for k in range(x.shape[1])]

    def likelihood(p, row):
        return dist.Normal(p.get("alpha", 0) + p["beta"] @ jnp.stack([row[name] for name in names]), p["sigma"])

    model = jb.Model(likelihood=likelihood, response="y", prior={**coefficients, "sigma": sigma})
    return model, pd.DataFrame(x, columns=names).assign(y=y)


def autoregression(data):
    lags = np.column_stack([data["y"][5 - k : -k] for k in range(1, 6)])
    coefficients = {"alpha": dist.Normal(0, 10), "beta": dist.Normal(np.zeros(5), 10)}
    return regression(lags, data["y"][5:], coefficients, dist.HalfCauchy(2.5))


def arma(data):
    def log_likelihood(p, rows, mask):
        def step(last, y):
            error = y - p["mu"] - p["phi"] * last[0] - p["theta"] * last[1]
            return (y, error), error

        errors = jax.lax.scan(step, (p["mu"], 0.0), rows["y"])[1]
        return jnp.where(mask, dist.Normal(0, p["sigma"]).log_prob(errors), 0).sum()

    prior = {
        "mu": dist.Normal(0, 10),
        "phi": dist.Normal(0, 2),
        "theta": dist.Normal(0, 2),
        "sigma": dist.HalfCauchy(2.5),
    }
    return jb.Model(log_joint_likelihood=log_likelihood, prior=prior), pd.DataFrame({"y": data["y"]})


def garch(data):
    def log_likelihood(p, rows, mask):
        def step(variance, y):
            return p["alpha0"] + p["alpha1"] * (y - p["mu"]) ** 2 + p["beta1"] * variance, variance

        variances = jax.lax.scan(step, data["sigma1"] ** 2, rows["y"])[1]
        return jnp.where(mask, dist.Normal(p["mu"], jnp.sqrt(variances)).log_prob(rows["y"]), 0).sum()

    beta = jb.given("alpha1", lambda alpha: dist.Uniform(0, 1 - alpha))
    prior = {"mu": Flat(REAL), "alpha0": Flat(POSITIVE), "alpha1": dist.Beta(1, 2), "beta1": beta}
    return jb.Model(log_joint_likelihood=log_likelihood, prior=prior), pd.DataFrame({"y": data["y"]})


def gaussian_process(data):
    def log_likelihood(p, rows, mask):
        x, identity = rows["x"], jnp.eye(len(mask))
        covariance = p["alpha"] ** 2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * p["rho"] ** 2)) + p["sigma"] * identity
        covariance = jnp.where(mask[:, None] & mask, covariance, identity)
        return dist.MultivariateNormal(0, covariance).log_prob(jnp.where(mask, rows["y"], 0))

    prior = {"rho": dist.Gamma(25, 4), "alpha": dist.HalfNormal(2), "sigma": dist.HalfNormal(1)}
    return jb.Model(log_joint_likelihood=log_likelihood, prior=prior), pd.DataFrame({"x": data["x"], "y": data["y"]})


def child_scores(data):
    x = np.column_stack([np.ones(data["N"]), data["mom_iq"]])
    return regression(x, data["kid_score"], {"beta": Flat(REAL, 2)}, dist.HalfCauchy(2.5))


def two_normals(data):
    def log_likelihood(p, row):
        parts = dist.Normal(p["mu"], p["sigma"]).log_prob(row["y"])
        mixed = jnp.logaddexp(jnp.log(p["theta"]) + parts[0], jnp.log1p(-p["theta"]) + parts[1])
        return mixed + dist.Normal(0, 2).log_prob(p["mu"]).sum() / data["N"]

    prior = {
        "mu": Flat(dist.constraints.ordered_vector, 2),
        "sigma": dist.HalfNormal(2).expand([2]),
        "theta": dist.Beta(5, 5),
    }
    return jb.Model(log_likelihood=log_likelihood, prior=prior), pd.DataFrame({"y": data["y"]})


def mesquite(data):
    area = np.multiply(data["diam1"], data["diam2"])
    x = np.column_stack([np.ones(data["N"]), np.log(area * data["canopy_height"]), np.log(area), data["group"]])
    return regression(x, np.log(data["weight"]), {"beta": Flat(REAL, 4)}, Flat(POSITIVE))


def five_slopes(data):
    return regression(np.array(data["X"]), data["y"], {"beta": dist.Normal(0, 10).expand([5])}, dist.HalfNormal(10))


POSTERIORS = {
    "arK-arK": autoregression,
    "arma-arma11": arma,
    "garch-garch11": garch,
    "gp_pois_regr-gp_regr": gaussian_process,
    "kidiq-kidscore_momiq": child_scores,
    "low_dim_gauss_mix-low_dim_gauss_mix": two_normals,
    "mesquite-logmesquite_logva": mesquite,
    "sblri-blr": five_slopes,
}


@pytest.mark.parametrize("name", slow_except(POSTERIORS, "sblri-blr"))
def test_posteriordb(name):
    entry = json.loads((SHARED / "data" / "posteriordb" / f"{name}.json").read_text())

    def from_zero(label):
        return f"{label[:-2]}{int(label[-2]) - 1}]" if label.endswith("]") else label

    truth = {from_zero(label): [answer[key] for key in SUMMARIES] for label, answer in entry["reference"].items()}
    miss = worst_miss(jb.fit(*POSTERIORS[name](entry["data"])).summary(), truth)
    assert miss < 0.1
