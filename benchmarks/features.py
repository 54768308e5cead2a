"""What each feature costs, beside the fit or the forward pass that it serves."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb
from benchmarks.measure import timed
from benchmarks.workloads import WORKLOADS

SIZES = (100, 100_000)
GAMMA = {"rate": dist.Gamma(2, 20)}


def _fit(model, table):
    fit = jb.fit(model, table, by="section")
    fit.summary()
    return fit


def _tasks(sections: int, path: Path):
    """A label, the label of the fit that it is measured against, and the work."""
    lives, lines = (WORKLOADS[name].simulate(sections, seed=77)[0] for name in ("weibull", "linear"))
    lives = lives.assign(trials=lives.time.round() + 1, after=np.where(lives.failed, np.floor(lives.time), np.nan))
    one_each = lives.groupby("section").head(1).assign(age=20.0)
    mixed = {"p": jb.priors.mixture([dist.Beta(1, 30), dist.Beta(3, 20)])}
    weibull = WORKLOADS["weibull"].model
    models = {
        "linear": (WORKLOADS["linear"].model, lines),
        "binomial": (jb.models.binomial("failed", "trials", {"p": dist.Beta(1, 20)}), lives),
        "binomial, mixture prior": (jb.models.binomial("failed", "trials", mixed), lives),
        "poisson": (jb.models.poisson("failed", "time", prior=GAMMA), lives),
        "poisson, Percy's prior above 0.001": (
            jb.models.poisson("failed", "time", prior={"rate": jb.priors.percy(0.001, mean=0.1, sd=0.07)}),
            lives,
        ),
        "poisson, Jeffreys' prior": (
            jb.models.poisson("failed", "time", prior={"rate": jb.priors.Jeffreys(dist.constraints.positive)}),
            lives,
        ),
        "weibull": (weibull, lives),
        "weibull, in intervals": (jb.models.weibull("time", "failed", after="after", prior=weibull.prior), lives),
        "lognormal": (
            jb.models.lognormal("time", "failed", prior={"mu": dist.Normal(2.5, 0.5), "sigma": dist.Gamma(5, 8)}),
            lives,
        ),
        "gamma": (
            jb.models.gamma("time", "failed", prior={"shape": dist.Gamma(4, 1), "rate": dist.Gamma(4, 14)}),
            lives,
        ),
    }
    for name, (model, table) in models.items():
        yield name, name, partial(_fit, model, table)
        if name in ("linear", "binomial", "poisson", "weibull"):
            fit = _fit(model, table)
            yield "predict", name, partial(fit.predict, one_each)
        if name in ("linear", "weibull"):
            yield "update, a tenth of sections", name, partial(fit.update, table[table.section % 10 == 0])
            yield "save", name, partial(fit.save, path)
            yield "load", name, partial(jb.load, path, model)
            yield "weigh_models", name, partial(jb.weigh_models, {"a": fit, "b": fit})
            yield "empirical_bayes", name, partial(jb.empirical_bayes, model, table, by="section")
            yield "influence", name, partial(jb.influence, fit)
        if name == "weibull":
            yield "reliability", name, partial(jb.survival.reliability, fit, 10)
            yield "life", name, partial(jb.survival.life, fit, 0.1)


def features(references, figures) -> pd.DataFrame:
    """Work of over 20 s on the large table is run once, so it may include the compiling of later rungs."""
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        for sections in SIZES:
            for label, served, work in _tasks(sections, Path(scratch) / "fit"):
                row = rows.setdefault(
                    (served, label), {"model": served, "feature": "fit" if label == served else label}
                )
                first = timed(work)[1]
                row[f"{sections:,} sections s"] = warm = timed(work)[1] if first < 20 or sections == SIZES[0] else first
                print(served, label, sections, f"{warm:.3g} s", file=sys.stderr)
                row.setdefault("compile s", first - warm)
                row["× fit"] = warm / rows[served, served][f"{sections:,} sections s"]
    return pd.DataFrame(rows.values()).iloc[:, [0, 1, 3, 2, 5, 4]]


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
                    post = jb.infer(inputs[0], rows, mask=mask, method=method, tol=1e9)
                    found = post.log_evidence, post.mean, post.quantile(0.9), post.predict({"age": 15.0})["quantiles"]
                    return sum(jnp.sum(x) for x in jax.tree.leaves(found))

                return jax.vmap(one)(data | {response: inputs[1]}, mask).sum()

            inputs, row = (model, data[response]), {"engine": label}
            for name, function in ("forward s", jax.jit(total)), ("gradient s", jax.jit(jax.grad(total))):
                row[name] = min(timed(lambda f=function, x=inputs: jax.block_until_ready(f(x)))[1] for _ in range(4))
            rows.append(row | {"× forward": row["gradient s"] / row["forward s"]})
            print(rows[-1], file=sys.stderr)
    return pd.DataFrame(rows)
