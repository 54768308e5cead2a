"""What a gradient through `infer` costs, beside the forward pass."""

import sys

import jax
import jax.numpy as jnp
import pandas as pd

import jbayes as jb
from benchmarks.measure import timed
from benchmarks.workloads import WORKLOADS


def gradients(references, figures) -> pd.DataFrame:
    """Of a sum of evidences, means, quantiles and predictions, in the prior and the readings, for 64 sections."""
    power, quick = WORKLOADS["power"].model, jb.Quadrature("quick")
    curve = jb.Model(likelihood=power.form.likelihood, response="iri", prior=power.prior)
    cases = {
        "closed form": ("linear", WORKLOADS["linear"].model, "auto", "iri"),
        "quick grid": ("weibull", WORKLOADS["weibull"].model, quick, "time"),
        "quick grid, linear=": ("power", power, quick, "iri"),
        "standard grid, linear=": ("power", power, "auto", "iri"),
        "Sobol points": ("power", curve, jb.Quadrature("quick", nodes=8192), "iri"),
    }
    rows = []
    with jax.enable_x64(True):
        for label, (workload, model, method, response) in cases.items():
            data, mask, _ = jb.pad(WORKLOADS[workload].simulate(64, seed=77)[0], by="section")

            def total(inputs, data=data, mask=mask, method=method, response=response):
                def one(rows, mask):
                    post = jb.infer(inputs[0], rows, mask=mask, method=method)
                    found = post.log_evidence, post.mean, post.quantile(0.9), post.predict({"age": 15.0})["quantiles"]
                    return sum(jnp.sum(x) for x in jax.tree.leaves(found))

                return jax.vmap(one)(data | {response: inputs[1]}, mask).sum()

            inputs, row = (model, data[response]), {"engine": label}
            for name, function in ("forward s", jax.jit(total)), ("gradient s", jax.jit(jax.grad(total))):
                row[name] = min(timed(lambda f=function, x=inputs: jax.block_until_ready(f(x)))[1] for _ in range(4))
            rows.append(row | {"× forward": row["gradient s"] / row["forward s"]})
            print(rows[-1], file=sys.stderr)
    return pd.DataFrame(rows)
