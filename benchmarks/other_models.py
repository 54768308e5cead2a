"""Models as a user would write them, with no `linear=`, against BlackJAX on the same distributions."""

import json
import os
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb
from benchmarks import peers
from benchmarks.measure import CORES, in_new_process, timed

SECTIONS, SAMPLED = 20_000, 16
NOISE = dist.Gamma(4, 20)

# A prior, and the distribution of y at x, in one to five dimensions.
OTHERS = {
    "leaks": ({"rate": dist.HalfNormal(0.3)}, lambda p, x: dist.Bernoulli(-jnp.expm1(-p["rate"] * x))),
    "floods": (
        {"usual": dist.LogNormal(1, 0.4), "scale": dist.Gamma(5, 8)},
        lambda p, x: dist.Gumbel(p["usual"], p["scale"]),
    ),
    "crashes": (
        {"base": dist.Normal(0.5, 0.5), "power": dist.Normal(0.7, 0.2), "k": dist.Gamma(6, 1)},
        lambda p, x: dist.NegativeBinomial2(jnp.exp(p["base"]) * x ** p["power"], p["k"]),
    ),
    "carbonation": (
        {"depth": dist.LogNormal(0, 0.3), "power": dist.Beta(8, 8), "sigma": NOISE},
        lambda p, x: dist.LogNormal(jnp.log(p["depth"] * x ** p["power"]), p["sigma"]),
    ),
    "skid": (
        {"floor": dist.Normal(4, 0.5), "gloss": dist.Normal(2, 0.5), "years": dist.Gamma(9, 3), "sigma": NOISE},
        lambda p, x: dist.Normal(p["floor"] + p["gloss"] / (1 + (x / p["years"]) ** 2), p["sigma"]),
    ),
    "deflection": (
        {**dict.fromkeys(["level", "trend", "swing"], dist.Normal(0, 1)), "lag": dist.Normal(0, 0.3), "sigma": NOISE},
        lambda p, x: dist.Normal(p["level"] + p["trend"] * x / 10 + p["swing"] * jnp.sin(x - p["lag"]), p["sigma"]),
    ),
}


def problem(name: str, sections: int) -> tuple[jb.Model, pd.DataFrame]:
    (prior, response), rng = OTHERS[name], np.random.default_rng(2024)
    section = np.repeat(np.arange(sections), rng.integers(3, 25, sections))
    x = rng.uniform(0.5, 12, len(section))

    def simulate(key):
        key, *keys = jax.random.split(key, 1 + len(prior))
        p = {name: prior[name].sample(own, (sections,))[section] for name, own in zip(prior, keys, strict=True)}
        return response(p, x).sample(key)

    table = pd.DataFrame({"section": section, "x": x, "y": np.asarray(jax.jit(simulate)(jax.random.key(0)), float)})
    return jb.Model(likelihood=lambda p, row: response(p, row["x"]), response="y", prior=prior), table


def with_jbayes(name: str) -> dict:
    model, table = problem(name, SECTIONS)
    (fit, _), (_, warm) = (timed(lambda: jb.fit(model, table, by="section")) for _ in range(2))
    return {"sections/s": SECTIONS / (warm + timed(fit.summary)[1]), "ok": (fit.diagnostics().status == "ok").mean()}


def with_blackjax(name: str) -> dict:
    """Credited with its rate on one core, times the cores."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_x64", True)
    (prior, response), rows = OTHERS[name], peers.pad(problem(name, SAMPLED)[1])
    transforms = [dist.biject_to(own.support) for own in prior.values()]

    def log_density(u, rows):
        p, total = {}, 0
        for (name, own), transform, coordinate in zip(prior.items(), transforms, u, strict=True):
            p[name] = transform(coordinate)
            total += own.log_prob(p[name]) + transform.log_abs_det_jacobian(coordinate, p[name])
        return total + jnp.sum(rows["mask"] * response(p, rows["x"]).log_prob(rows["y"]))

    def one(arguments):
        start = jnp.array([t.inv(own.mean * 1.0) for own, t in zip(prior.values(), transforms, strict=True)])
        return peers.blackjax_chain(lambda u: log_density(u, arguments[0]), start, arguments[1])

    arguments = rows, jax.random.split(jax.random.key(0), SAMPLED)
    sample = jax.jit(lambda arguments: jax.lax.map(one, arguments)).lower(arguments).compile()
    return {"BlackJAX's": SAMPLED * CORES / timed(lambda: jax.block_until_ready(sample(arguments)))[1]}


def other_models(references, figures) -> pd.DataFrame:
    table = pd.DataFrame(
        {"model": name, "parameters": len(prior)}
        | in_new_process(module="other_models", name=name, tool="jbayes")
        | in_new_process(module="other_models", name=name, tool="BlackJAX")
        for name, (prior, _) in OTHERS.items()
    )
    return table.assign(**{"× BlackJAX": table["sections/s"] / table["BlackJAX's"]})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(sys.argv[1])
    print(json.dumps({"jbayes": with_jbayes, "BlackJAX": with_blackjax}[job["tool"]](job["name"])))
