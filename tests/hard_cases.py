"""Hard posteriors. Each gives a model, a table, and either the true summaries or the status that is due."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import special, stats

import jbayes as jb
from tests.truth import dense_grid, of_cells, of_distribution, of_normal_mixture

REAL, POSITIVE = dist.constraints.real, dist.constraints.positive
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def normal_model(mean, prior):
    return jb.Model(likelihood=lambda p, row: dist.Normal(mean(p, row), p["sigma"]), response="y", prior=prior)


@case
def rare_design():
    """Three narrow modes, of which the farthest has 2% of the prior."""
    weights, centres, y = np.array([0.9, 0.08, 0.02]), np.array([40.0, 75.0, 160.0]), np.array([95.0, 130.0])
    prior = {"depth": dist.MixtureSameFamily(dist.Categorical(probs=weights), dist.Normal(centres, 1.5))}
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["depth"], 60.0), response="y", prior=prior)
    mass = special.softmax(np.log(weights) + stats.norm.logpdf(y.mean(), centres, np.hypot(1.5, 60 / 2**0.5)))
    variance = 1 / (1 / 1.5**2 + 2 / 60**2)
    truth = of_normal_mixture(mass, variance * (centres / 1.5**2 + y.sum() / 60**2), np.sqrt(variance))
    return model, pd.DataFrame({"y": y}), {"depth": truth}


@case
def spike_and_slab():
    """A component a thousand times as narrow as the other, in the middle of it."""
    sds, y = np.array([1.0, 0.001]), np.array([1.0, 2.0])
    prior = {
        "effect": dist.MixtureSameFamily(dist.Categorical(probs=np.array([0.5, 0.5])), dist.Normal(np.zeros(2), sds))
    }
    model = jb.Model(likelihood=lambda p, row: dist.Normal(p["effect"], 1.0), response="y", prior=prior)
    mass, variance = special.softmax(stats.norm.logpdf(y.mean(), 0, np.hypot(sds, 0.5**0.5))), 1 / (sds**-2 + 2)
    return model, pd.DataFrame({"y": y}), {"effect": of_normal_mixture(mass, variance * y.sum(), np.sqrt(variance))}


@case
def aliased_frequency():
    """Evenly spaced readings cannot tell a frequency from its aliases."""
    t = np.arange(1.0, 11.0)
    y = np.sin(1.1 * t) + 0.15 * np.cos(7.3 * t**2)
    model = normal_model(
        lambda p, row: jnp.sin(p["w"] * row["t"]), {"w": dist.Gamma(2, 0.6), "sigma": dist.Gamma(3, 20)}
    )

    def log_density(w, sigma):
        squares = sum((v - np.sin(w * x)) ** 2 for x, v in zip(t, y, strict=True))
        return np.log(w) - 0.6 * w + (2 - len(t)) * np.log(sigma) - 20 * sigma - squares / (2 * sigma**2)

    truth = dense_grid(log_density, w=np.linspace(0, 35, 35001), sigma=np.geomspace(0.02, 2, 151))
    return model, pd.DataFrame({"t": t, "y": y}), truth


@case
def lost_sign():
    """Only a square is seen, so there are two modes of unequal mass."""
    y = np.array([4.1, 3.8, 4.3, 3.9, 4.05])
    model = normal_model(lambda p, row: p["a"] ** 2, {"a": dist.Normal(1.0, 1.3), "sigma": dist.LogNormal(-1.5, 0.4)})

    def log_density(a, sigma):
        prior = stats.norm.logpdf(a, 1, 1.3) + stats.lognorm.logpdf(sigma, 0.4, scale=np.exp(-1.5))
        return prior + sum(stats.norm.logpdf(v, a**2, sigma) for v in y)

    truth = dense_grid(log_density, a=np.linspace(-3, 3, 3001), sigma=np.geomspace(0.02, 3, 301))
    return model, pd.DataFrame({"y": y}), truth


@case
def all_passed():
    """The density is infinite at the upper end of the range."""
    model = jb.Model(likelihood=lambda p, row: dist.Bernoulli(p["p"]), response="y", prior={"p": dist.Beta(2, 0.25)})
    return model, pd.DataFrame({"y": np.ones(40)}), {"p": of_distribution(stats.beta(42, 0.25))}


@case
def cauchy_tails():
    """Three readings under flat priors: neither parameter has a mean."""
    y = np.array([10.2, 11.9, 9.4])
    model = normal_model(lambda p, row: p["mu"], {"mu": jb.priors.Flat(REAL), "sigma": jb.priors.Flat(POSITIVE)})
    squares, levels = np.sum((y - y.mean()) ** 2), [0.05, 0.5, 0.95]
    truth = {
        "mu": [np.nan, np.nan, *stats.t.ppf(levels, 1, y.mean(), np.sqrt(squares / 3))],
        "sigma": [np.nan, np.nan, *np.sqrt(stats.invgamma.ppf(levels, 0.5, scale=squares / 2))],
    }
    return model, pd.DataFrame({"y": y}), truth


@case
def two_cliffs():
    """Both ends of a uniform: the mode is in a corner that the data cut."""
    y = np.array([21.3, 24.8, 22.1, 27.5, 25.9, 23.3, 26.4])
    prior = {"low": dist.Normal(20.0, 5.0), "high": dist.Normal(25.0, 5.0)}
    model = jb.Model(likelihood=lambda p, row: dist.Uniform(p["low"], p["high"]), response="y", prior=prior)

    def log_density(low, high):
        return stats.norm.logpdf(low, 20, 5) + stats.norm.logpdf(high, 25, 5) - len(y) * np.log(high - low)

    truth = dense_grid(log_density, low=np.linspace(-10, y.min(), 1501), high=np.linspace(y.max(), 55, 1501))
    return model, pd.DataFrame({"y": y}), truth


@case
def median_plateau():
    """Laplace errors and an even count: kinks at every reading, and a flat top."""
    y = np.array([3.1, 3.3, 7.9, 8.4])
    prior = {"mu": dist.Normal(0.0, 100.0), "b": dist.Gamma(6.0, 12.0)}
    model = jb.Model(likelihood=lambda p, row: dist.Laplace(p["mu"], p["b"]), response="y", prior=prior)

    def log_density(mu, b):
        return (
            stats.norm.logpdf(mu, 0, 100)
            + stats.gamma.logpdf(b, 6, scale=1 / 12)
            + sum(stats.laplace.logpdf(v, mu, b) for v in y)
        )

    return (
        model,
        pd.DataFrame({"y": y}),
        dense_grid(log_density, mu=np.linspace(-5, 16, 2101), b=np.geomspace(0.1, 4, 401)),
    )


@case
def product_ridge():
    """Only a product is seen: a thin hyperbola."""
    y = np.array([5.9, 6.1, 6.05, 5.97, 6.02])
    prior = {
        "a": dist.TruncatedNormal(2.0, 1.0, low=0.0),
        "b": dist.Normal(3.0, 1.5),
        "sigma": dist.LogNormal(-2.5, 0.3),
    }
    edges = {"a": np.linspace(0.3, 8, 1541), "sigma": np.geomspace(0.015, 0.5, 201)}
    a, sigma = np.ix_(*[(x[1:] + x[:-1]) / 2 for x in edges.values()])
    log_mass = stats.norm.logpdf(a, 2, 1) + stats.norm.logpdf(np.log(sigma), -2.5, 0.3) - 4 * np.log(sigma)
    log_mass += stats.norm.logpdf(y.mean(), 3 * a, np.sqrt(2.25 * a**2 + sigma**2 / 5)) - 5 * y.var() / (2 * sigma**2)
    mass, variance = special.softmax(log_mass), 1 / (1 / 2.25 + 5 * a**2 / sigma**2)
    means = variance * (3 / 2.25 + a * y.sum() / sigma**2)
    truth = {name: of_cells(x, mass.sum(1 - k)) for k, (name, x) in enumerate(edges.items())}
    truth["b"] = of_normal_mixture(mass.ravel(), means.ravel(), np.sqrt(variance).ravel())
    return normal_model(lambda p, row: p["a"] * p["b"], prior), pd.DataFrame({"y": y}), truth


@case
def five_lane_funnel():
    """A centred hierarchy in seven dimensions."""
    y, error = np.array([7.1, 4.2, 9.3, 5.5, 6.4]), np.array([1.5, 2.0, 1.8, 1.2, 2.5])
    lanes = jb.given("mu", "tau", lambda mu, tau: dist.Normal(mu, tau).expand([5]))
    model = jb.Model(
        likelihood=lambda p, row: dist.Normal(p["lane"][row["lane"]], row["error"]),
        response="y",
        prior={"mu": dist.Normal(5.0, 5.0), "tau": dist.HalfNormal(2.0), "lane": lanes},
    )
    edges = np.linspace(0, 14, 2801)
    tau = ((edges[1:] + edges[:-1]) / 2)[:, None]
    total = tau**2 + error**2
    variance = 1 / (1 / 25 + np.sum(1 / total, axis=1, keepdims=True))
    mu = variance * (5 / 25 + np.sum(y / total, axis=1, keepdims=True))
    log_mass = stats.norm.logpdf(tau, 0, 2) + stats.norm.logpdf(mu, 5, 5) + np.log(variance) / 2
    mass = special.softmax(log_mass[:, 0] + stats.norm.logpdf(y, mu, np.sqrt(total)).sum(axis=1))
    pull = error**2 / total
    means, sds = pull * mu + (1 - pull) * y, np.sqrt(pull * tau**2 + pull**2 * variance)
    truth = {f"lane[{k}]": of_normal_mixture(mass, means[:, k], sds[:, k]) for k in range(5)}
    truth |= {"tau": of_cells(edges, mass), "mu": of_normal_mixture(mass, mu[:, 0], np.sqrt(variance[:, 0]))}
    return model, pd.DataFrame({"lane": range(5), "error": error, "y": y}), truth


@case
def picostrain():
    """Flat priors, and readings twelve orders of magnitude from one."""
    y = 1e-9 * np.array([3.112, 3.118, 3.109, 3.121, 3.115, 3.110, 3.117, 3.114])
    model = normal_model(lambda p, row: p["mu"], {"mu": jb.priors.Flat(REAL), "sigma": jb.priors.Flat(POSITIVE)})
    squares = np.sum((y - y.mean()) ** 2)
    truth = {
        "mu": of_distribution(stats.t(6, y.mean(), np.sqrt(squares / 48))),
        "sigma": of_distribution(stats.gengamma(3, -2, scale=np.sqrt(squares / 2))),
    }
    return model, pd.DataFrame({"y": y}), truth


@case
def tied_readings():
    """Improper though every prior is proper: the noise can shrink to nothing."""
    prior = {"level": dist.Normal(1.0, 0.3), "rate": dist.Normal(0.05, 0.05), "sigma": dist.Gamma(3.0, 30.0)}
    model = normal_model(lambda p, row: p["level"] + p["rate"] * row["age"], prior)
    return model, pd.DataFrame({"age": np.arange(1.0, 7.0), "y": 1.13}), "improper"


@case
def no_cracks_flat_log_rate():
    """Improper: with no events the likelihood tends to one as the log rate falls."""
    prior = {"log_rate": jb.priors.Flat(REAL), "slope": dist.Normal(0.0, 1.0)}
    model = jb.Model(
        likelihood=lambda p, row: dist.Poisson(jnp.exp(p["log_rate"] + p["slope"] * row["x"])),
        response="y",
        prior=prior,
    )
    return model, pd.DataFrame({"x": [0.1, 0.5, 0.9, 1.4], "y": 0}), "improper"


@case
def more_failures_than_trials():
    """Impossible, where the bound is in another column."""
    model = jb.Model(
        likelihood=lambda p, row: dist.Binomial(row["trials"], p["p"]), response="y", prior={"p": dist.Beta(2, 2)}
    )
    return model, pd.DataFrame({"trials": [10, 10, 5], "y": [3, 4, 6]}), "invalid_data"
