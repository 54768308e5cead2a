"""The same workloads on other tools, each set up as a user who cares for speed would.

Every sampler takes 500 warm-up steps and 1,000 draws a section, in float64. Densities are written by hand, with what
does not depend on the parameters worked out beforehand, which makes them faster than the libraries' own distributions.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr
from scipy import integrate, optimize, special

from benchmarks.workloads import LINE_PRIOR, WORKLOADS

WARMUP, DRAWS = 500, 1000
LEVELS = [0.05, 0.5, 0.95]


def _weibull(xp, p, log, row):
    power = p["shape"] * (row["log_time"] - log["scale"])
    return row["failed"] * (log["shape"] + power) - xp.exp(power)


def _power(xp, p, log, row):
    mean = p["initial"] + p["rate"] * xp.exp(p["exponent"] * (row["log_age"] - np.log(10)))
    return -(((row["iri"] - mean) / p["sigma"]) ** 2) / 2 - log["sigma"]


def _sigmoid(xp, p, log, row):
    mean = 100 - 100 * p["loss"] * xp.exp(-xp.exp(p["beta"] * (log["rho"] - row["log_age"])))
    return -2.5 * xp.log(1 + ((row["pci"] - mean) / p["sigma"]) ** 2 / 4) - log["sigma"]


def _logistic(xp, p, log, row):
    mean = p["top"] / (1 + xp.exp(-p["speed"] * (row["age"] - p["middle"])))
    return -(((row["cracking"] - mean) / p["sigma"]) ** 2) / 2 - log["sigma"]


def _lognormal(xp, p, log, row):
    z = (row["log_time"] - p["base"] - p["effect"] * row["load"]) / p["sigma"]
    return xp.where(row["failed"] == 1, -z * z / 2 - log["sigma"], log_ndtr(-z))


ROW_TERMS = {"weibull": _weibull, "power": _power, "sigmoid": _sigmoid, "logistic": _logistic, "lognormal": _lognormal}


def _constrain(xp, prior, u):
    """A parameter's value, and its log prior on the unconstrained scale less a constant."""
    if isinstance(prior, dist.Normal):
        return u, -(((u - prior.loc) / prior.scale) ** 2) / 2
    if isinstance(prior, dist.Gamma):
        return xp.exp(u), prior.concentration * u - prior.rate * xp.exp(u)
    a, b = prior.concentration1, prior.concentration0
    return 1 / (1 + xp.exp(-u)), -b * u - (a + b) * xp.log(1 + xp.exp(-u))


def log_density(name, xp, u, rows):
    p, log, total = {}, {}, 0.0
    for k, (parameter, prior) in enumerate(WORKLOADS[name].prior.items()):
        p[parameter], term = _constrain(xp, prior, u[k])
        log[parameter], total = u[k], total + term
    return total + xp.sum(rows["mask"] * ROW_TERMS[name](xp, p, log, rows))


def _start(name):
    return np.array([float(dist.biject_to(p.support).inv(p.mean * 1.0)) for p in WORKLOADS[name].prior.values()])


def pad(table: pd.DataFrame) -> dict[str, np.ndarray]:
    counts = table.groupby("section").size().to_numpy()
    place = np.arange(counts.max())
    index = (np.cumsum(counts) - counts)[:, None] + np.minimum(place, counts[:, None] - 1)
    rows = {column: table[column].to_numpy(float)[index] for column in table.columns.drop("section")}
    logs = {f"log_{column}": np.log(rows[column]) for column in ("age", "time") if column in rows}
    return {**rows, **logs, "mask": 1.0 * (place < counts[:, None])}


def blackjax_chain(density, start, key):
    import blackjax

    tuning, sampling = jax.random.split(key)
    adaptation = blackjax.window_adaptation(blackjax.nuts, density, adaptation_info_fn=lambda *_: None)
    (state, settings), _ = adaptation.run(tuning, start, WARMUP)
    kernel = blackjax.nuts(density, **settings).step

    def step(state, key):
        state = kernel(key, state)[0]
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(sampling, DRAWS))[1]


def _numpyro_chain(density, start, key):
    from numpyro.infer.hmc import hmc

    begin, kernel = hmc(lambda u: -density(u))

    def step(state, _):
        state = kernel(state)
        return state, state.z

    state = begin(start, WARMUP, trajectory_length=None, rng_key=key)
    return jax.lax.scan(step, state, length=WARMUP + DRAWS)[1][WARMUP:]


Sampler = Callable[[pd.DataFrame], np.ndarray]  # a table in; unconstrained draws by section, draw and parameter out


def jax_sampler(name: str, library: str, mapping: str) -> Sampler:
    chain, start = {"blackjax": blackjax_chain, "numpyro": _numpyro_chain}[library], _start(name)

    def one(arguments):
        rows, key = arguments
        return chain(lambda u: log_density(name, jnp, u, rows), jnp.asarray(start), key)

    run = jax.jit(jax.vmap(one) if mapping == "vmap" else lambda arguments: jax.lax.map(one, arguments))

    def sample(table):
        rows = pad(table)
        return jax.block_until_ready(run((rows, jax.random.split(jax.random.key(0), len(rows["mask"])))))

    return sample


def nutpie_sampler(name: str) -> Sampler:
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.graph.traversal import ancestors

    compiled, read = {}, []

    def sample(table):
        rows = pad(table)
        if not compiled:
            with pm.Model() as model:
                u = pm.Flat("u", shape=len(_start(name)), initval=_start(name))
                data = {k: pm.Data(k, v[0]) for k, v in rows.items()}
                inputs = set(ancestors([pm.Potential("density", log_density(name, pt, u, data))]))
            read.extend(k for k in data if data[k] in inputs)
            compiled["model"] = nutpie.compile_pymc_model(model)
        options = {"draws": DRAWS, "tune": WARMUP, "chains": 1, "cores": 1, "progress_bar": False, "seed": 0}
        sections = ({k: rows[k][i] for k in read} for i in range(len(rows["mask"])))
        return np.stack(
            [nutpie.sample(compiled["model"].with_data(**s), **options).posterior["u"].values[0] for s in sections]
        )

    return sample


def summarise(name: str, draws: np.ndarray) -> np.ndarray:
    """By section, parameter and summary. Peers are not charged for this."""
    values = np.stack(
        [_constrain(np, p, draws[..., k])[0] for k, p in enumerate(WORKLOADS[name].prior.values())], axis=1
    )
    return np.stack([values.mean(-1), values.std(-1), *np.quantile(values, LEVELS, axis=-1)], axis=-1)


def by_nquad(name: str, table: pd.DataFrame) -> np.ndarray:
    """Means and sds alone, each to 1%, on a box of six Laplace sds about the mode."""
    padded, priors = pad(table), list(WORKLOADS[name].prior.values())

    def one(rows):
        top = optimize.minimize(lambda u: -log_density(name, np, u, rows), _start(name))
        box = np.column_stack([top.x + side * 6 * np.sqrt(np.diag(top.hess_inv)) for side in (-1, 1)])

        def integral(k, power, centre=0.0):
            def integrand(*u):
                return (
                    np.exp(log_density(name, np, u, rows) + top.fun)
                    * (_constrain(np, priors[k], u[k])[0] - centre) ** power
                )

            return integrate.nquad(integrand, box, opts={"epsrel": 1e-2, "epsabs": 0})[0]

        mass = integral(0, 0)
        means = [integral(k, 1) / mass for k in range(len(priors))]
        return [[mean, np.sqrt(integral(k, 2, mean) / mass), *[np.nan] * 3] for k, mean in enumerate(means)]

    return np.array([one({k: v[i] for k, v in padded.items()}) for i in range(len(padded["mask"]))])


def line_by_hand(table: pd.DataFrame) -> pd.DataFrame:
    """The coefficients' summaries from the normal equations, with no check of the data and no summary of sigma."""
    section, keys = pd.factorize(table["section"])
    x, y = table["age"].to_numpy(), table["iri"].to_numpy()
    n, sx, sy, sxx, sxy, syy = (np.bincount(section, w) for w in (None, x, y, x * x, x * y, y * y))
    (m0, m1), (l0, l1) = LINE_PRIOR.mean, np.diag(LINE_PRIOR.relative_precision)
    a, c, r0, r1 = l0 + n, l1 + sxx, l0 * m0 + sy, l1 * m1 + sxy
    determinant = a * c - sx * sx
    b0, b1 = (c * r0 - sx * r1) / determinant, (a * r1 - sx * r0) / determinant
    squares, df = LINE_PRIOR.sum_squares + syy + l0 * m0**2 + l1 * m1**2 - b0 * r0 - b1 * r1, LINE_PRIOR.df + n
    mean = np.column_stack([b0, b1]).ravel()
    scale = np.sqrt(np.column_stack([c, a]) * (squares / df / determinant)[:, None])
    reach = (scale * special.stdtrit(LINE_PRIOR.df + np.arange(n.max() + 1), 0.95)[n, None]).ravel()
    names = pd.Categorical.from_codes(np.tile(np.int8([0, 1]), len(n)), ["intercept", "age"])
    sd = (scale * np.sqrt(df / (df - 2))[:, None]).ravel()
    columns = {"section": np.repeat(keys, 2), "parameter": names, "mean": mean, "sd": sd}
    return pd.DataFrame({**columns, "q05": mean - reach, "q50": mean, "q95": mean + reach}, copy=False)
