"""What each query costs beside its fit, and `infer` under `vmap` beside `fit`. All are warm."""

import sys

import jax
import jax.numpy as jnp
import pandas as pd

import jbayes as jb
from benchmarks.measure import timed
from benchmarks.workloads import WORKLOADS

SECTIONS = {"linear": 50_000, "weibull": 5000, "power": 5000}


def _warm(function) -> float:
    return min(timed(function)[1] for _ in range(2))


def costs(name: str, count: int) -> dict:
    model, table = WORKLOADS[name].model, WORKLOADS[name].simulate(count, seed=5)[0]
    fit, new = jb.fit(model, table, by="section"), pd.DataFrame({"section": range(count), "age": 25.0})
    data, mask, _ = jb.pad(table, by="section")
    means = jax.jit(jax.vmap(lambda rows, mask: jb.infer(model, rows, mask=mask).mean))

    def infer():
        with jax.enable_x64(True):
            return jax.block_until_ready(means(data, mask))

    calls = {
        "quantiles": lambda: fit.summary([0.025, 0.975]),
        "derive": lambda: fit.derive(lambda p: sum(jnp.sum(x) for x in p.values())),
        "predict": lambda: fit.predict(new),
        "correlation": fit.correlation,
        "check": fit.check,
        "influence": lambda: jb.influence(fit),
        "infer": infer,
    }
    seconds = _warm(lambda: jb.fit(model, table, by="section").summary())
    found = {"workload": name, "fit s": seconds}
    for label, call in calls.items():
        found[label] = _warm(call) / seconds
        print(found, file=sys.stderr)
    return found


def queries(references, figures) -> pd.DataFrame:
    return pd.DataFrame(costs(name, count) for name, count in SECTIONS.items())
