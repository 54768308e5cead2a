"""Figures: error against time, cost against size, and the estimated error against the true one."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb
from benchmarks import reference
from benchmarks.measure import timed
from benchmarks.workloads import WORKLOADS

TUNED = ("weibull", "power", "sigmoid")


def _seconds_a_section(model, table, **options) -> float:
    def run():
        return jb.fit(model, table, by="section", **options).summary()

    run()
    return timed(run)[1] / table.section.nunique()


def _save(figure, path):
    figure.savefig(path, dpi=90)
    plt.close(figure)
    jax.clear_caches()


def error_against_time(references, figures) -> pd.DataFrame:
    rows = []
    for name in ("linear", *TUNED):
        workload, (table, answers) = WORKLOADS[name], reference.load(name, references(name))
        efforts = [
            ("quadrature", {"method": "quadrature", "tol": tol}, count)
            for tol, count in ((0.2, 2000), (0.05, 2000), (0.02, 200))
        ]
        efforts += [("nuts", {"method": jb.NUTS(draws, 1)}, 32) for draws in (250, 4000, 32000)]
        efforts += [("conjugate", {}, 200_000)] * (name == "linear")
        for engine, options, count in efforts:
            found = reference.as_array(jb.fit(workload.model, table, by="section", **options).summary())
            seconds = _seconds_a_section(workload.model, workload.simulate(count, seed=1)[0], **options)
            rows.append((name, engine, seconds, np.quantile(reference.errors(found, answers), 0.95)))
        jax.clear_caches()
    table = pd.DataFrame(rows, columns=["workload", "engine", "seconds a section", "95% error"])
    figure, panels = plt.subplots(1, 4, figsize=(12, 3.2), sharey=True, layout="constrained")
    for axes, (name, part) in zip(panels, table.groupby("workload", sort=False), strict=True):
        for engine, line in part.groupby("engine", sort=False):
            axes.loglog(line["seconds a section"], line["95% error"].clip(1e-3), "o-", label=engine)
        axes.axhline(0.05, color="grey", linestyle=":")
        axes.set(title=name, xlabel="Seconds a section")
    panels[0].set(ylabel="95th percentile of error (sds; floor 0.001)")
    panels[0].legend()
    _save(figure, figures / "error_against_time.png")
    return table


def _logistic_regression(dimension: int, sections: int):
    rng, names = np.random.default_rng(dimension), [f"x{k}" for k in range(dimension)]
    x = rng.normal(size=(sections, 24, dimension))
    chance = 1 / (1 + np.exp(-np.einsum("srk,sk->sr", x, rng.normal(size=(sections, dimension)))))
    table = pd.DataFrame(x.reshape(-1, dimension), columns=names)
    table = table.assign(section=np.repeat(np.arange(sections), 24), y=rng.random(chance.size) < chance.ravel())
    prior = {name: dist.Normal(0, 1) for name in names}
    return jb.Model(
        likelihood=lambda p, row: dist.Bernoulli(logits=sum(p[n] * row[n] for n in names)), response="y", prior=prior
    ), table


def scaling(references, figures) -> pd.DataFrame:
    """Every engine is run to the default tol."""
    weibull, rows = WORKLOADS["weibull"], []
    for method, counts in ("quadrature", (1, 10, 100, 1000, 10_000, 100_000, 1_000_000)), ("nuts", (1, 10, 30)):
        rows += [
            ("sections", n, method, _seconds_a_section(weibull.model, weibull.simulate(n)[0], method=method))
            for n in counts
        ]
    for length in 4, 32, 256, 2048:
        for method, count in ("quadrature", min(2048, 2**18 // length)), ("nuts", 2):
            table = weibull.simulate(count, rows=np.full(count, length))[0]
            rows.append(("rows a section", length, method, _seconds_a_section(weibull.model, table, method=method)))
    for dimension in 1, 2, 3, 4, 5, 8, 12:
        engines = {"quadrature": ("quadrature", 256 if dimension > 2 else 4096), "nuts": ("nuts", 4)}
        if dimension > 8:
            del engines["quadrature"]
        if dimension <= 5:
            engines["grid of 16 an axis"] = jb.Quadrature("quick", rule="grid", nodes=16), 16 if dimension > 2 else 4096
        for label, (method, count) in engines.items():
            rows.append(
                (
                    "dimensions",
                    dimension,
                    label,
                    _seconds_a_section(*_logistic_regression(dimension, count), method=method),
                )
            )
        jax.clear_caches()
    table = pd.DataFrame(rows, columns=["against", "size", "engine", "seconds a section"])
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
    for axes, (against, part) in zip(panels, table.groupby("against", sort=False), strict=True):
        for engine, line in part.groupby("engine", sort=False):
            axes.semilogy(line["size"], line["seconds a section"], "o-", label=engine)
        axes.set(xlabel=against.capitalize(), xscale="linear" if against == "dimensions" else "log")
    panels[0].set(ylabel="Seconds a section")
    panels[-1].legend()
    _save(figure, figures / "scaling.png")
    return table


def error_estimate(references, figures) -> pd.DataFrame:
    """Efforts that are too small are included, to show the estimate where it matters."""
    efforts = {
        "default": {},
        "small rule": {"method": jb.Quadrature("quick", nodes=8)},
        "NUTS, 1,000 draws": {"method": jb.NUTS(1000, 1)},
    }
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
    rows = []
    for axes, name in zip(panels, TUNED, strict=True):
        table, answers = reference.load(name, references(name))
        for label, options in efforts.items():
            fit = jb.fit(WORKLOADS[name].model, table, by="section", **options)
            true, estimated = reference.errors(reference.as_array(fit.summary()), answers), fit.diagnostics().error
            axes.loglog(estimated, true, ".", label=label)
            ok = estimated <= 0.05
            rows.append(
                (
                    name,
                    label,
                    ok.mean(),
                    np.mean(true <= 0.05),
                    true[ok].max() if ok.any() else np.nan,
                    np.mean(true <= estimated),
                )
            )
        axes.plot([1e-3, 3], [1e-3, 3], color="black", linewidth=0.8)
        axes.axvline(0.05, color="grey", linestyle=":")
        axes.set(title=name, xlabel="Estimated error (sds)", xlim=(1e-3, 3), ylim=(1e-3, 3))
    panels[0].set(ylabel="True error (sds)")
    panels[0].legend()
    _save(figure, figures / "error_estimate.png")
    return pd.DataFrame(rows, columns=["workload", "effort", "ok", "within 0.05", "worst ok", "true ≤ estimate"])
