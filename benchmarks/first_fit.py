"""What the first fit of 5,000 sections costs over a later one, against NumPyro's first single section."""

import json
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import jbayes as jb
from benchmarks.measure import in_new_process, timed
from benchmarks.workloads import WORKLOADS
from jbayes.priors.dependent import parents_first, resolve

SECTIONS = 5000
NOISE = dist.Gamma(4, 20)

# A prior, and the distribution of y at x, in one to five dimensions.
OTHERS = {
    "potholes": ({"rate": dist.LogNormal(-0.5, 0.8)}, lambda p, x: dist.Poisson(p["rate"] * x)),
    "failures": (
        {"base": dist.Normal(-2, 1), "slope": dist.Normal(0.3, 0.2)},
        lambda p, x: dist.Bernoulli(logits=p["base"] + p["slope"] * x),
    ),
    "repair times": (
        {"shape": dist.Gamma(6, 2), "mean": dist.LogNormal(1, 0.5)},
        lambda p, x: dist.Gamma(p["shape"], p["shape"] / p["mean"]),
    ),
    "settlement": (
        {"final": dist.Normal(3, 0.6), "half": dist.LogNormal(1, 0.4), "sigma": NOISE},
        lambda p, x: dist.Normal(p["final"] * x / (p["half"] + x), p["sigma"]),
    ),
    "cooling": (
        {"floor": dist.Normal(1, 0.5), "drop": dist.Normal(2, 0.5), "rate": dist.Gamma(6, 20), "sigma": NOISE},
        lambda p, x: dist.Normal(p["floor"] + p["drop"] * jnp.exp(-p["rate"] * x), p["sigma"]),
    ),
    "seasons": (
        {**dict.fromkeys(["level", "trend", "sine", "cosine"], dist.Normal(0, 0.5)), "sigma": NOISE},
        lambda p, x: dist.Normal(
            p["level"] + p["trend"] * x / 10 + p["sine"] * jnp.sin(x) + p["cosine"] * jnp.cos(x), p["sigma"]
        ),
    ),
}


def _problem(name: str) -> tuple[jb.Model, pd.DataFrame]:
    if name in WORKLOADS:
        return WORKLOADS[name].model, WORKLOADS[name].simulate(SECTIONS, seed=2024)[0]
    (prior, response), rng = OTHERS[name], np.random.default_rng(2024)
    section = np.repeat(np.arange(SECTIONS), rng.integers(3, 25, SECTIONS))
    x = rng.uniform(0.5, 12, len(section))

    def simulate(key):
        key, *keys = jax.random.split(key, 1 + len(prior))
        p = {name: prior[name].sample(own, (SECTIONS,))[section] for name, own in zip(prior, keys, strict=True)}
        return response(p, x).sample(key)

    table = pd.DataFrame({"section": section, "x": x, "y": np.asarray(jax.jit(simulate)(jax.random.key(0)), float)})
    return jb.Model(likelihood=lambda p, row: response(p, row["x"]), response="y", prior=prior), table


def _with_jbayes(model: jb.Model, table: pd.DataFrame) -> dict:
    fit, first = timed(lambda: jb.fit(model, table, by="section"))
    later = timed(lambda: jb.fit(model, table, by="section"))[1]
    query = timed(fit.derive, lambda p: sum(jnp.sum(x) for x in p.values()))[1]
    return {
        "first s": first,
        "later s": later,
        "first derive s": query,
        "ok": (fit.diagnostics().status == "ok").mean(),
    }


def _with_numpyro(model: jb.Model, table: pd.DataFrame) -> dict:
    rows = {name: column.to_numpy(float) for name, column in table[table.section == 0].items()}

    def program():
        p, priors = {}, model.priors({})
        for name in parents_first(priors):
            p[name] = numpyro.sample(name, resolve(priors[name], p))
        numpyro.factor("rows", jax.vmap(lambda row: model.row_log_likelihood(p, row))(rows).sum())

    def sample():
        mcmc = MCMC(NUTS(program), num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return jax.device_get(mcmc.get_samples())

    with jax.enable_x64(True):
        return {"NumPyro s": timed(sample)[1]}


def first_fit(references, figures) -> pd.DataFrame:
    table = pd.DataFrame(
        {"model": name}
        | in_new_process(module="first_fit", name=name, tool="jbayes")
        | in_new_process(module="first_fit", name=name, tool="NumPyro")
        for name in [*WORKLOADS, *OTHERS]
    )
    excess = (table["first s"] - table["later s"]).clip(lower=0.1)  # under that is noise
    return table.assign(**{"excess ÷ NumPyro": excess / table["NumPyro s"]})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(sys.argv[1])
    print(json.dumps({"jbayes": _with_jbayes, "NumPyro": _with_numpyro}[job["tool"]](*_problem(job["name"]))))
