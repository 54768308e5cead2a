"""Fit a roughness curve to every section of a simulated road network, and forecast each."""

import time

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb


def roughness(p, row):
    return dist.Normal(p["initial"] + p["rate"] * (row["age"] / 10) ** p["exponent"], p["sigma"])


MODEL = jb.Model(
    likelihood=roughness,
    response="iri",
    prior={
        "initial": dist.Normal(1, 0.3),
        "rate": dist.Normal(0.5, 0.3),
        "exponent": dist.Gamma(6, 4),
        "sigma": dist.Gamma(3, 30),
    },
    linear=["initial", "rate"],
)


def simulate(sections: int) -> pd.DataFrame:
    """Three to twelve surveys a section, two years apart."""
    rng = np.random.default_rng(0)
    surveys = pd.DataFrame({"section": np.repeat(np.arange(sections), rng.integers(3, 13, sections))})
    surveys["age"] = 1.0 + 2 * surveys.groupby("section").cumcount()
    truth = (
        rng.normal(1, 0.3, sections),
        rng.normal(0.5, 0.3, sections),
        rng.gamma(6, 1 / 4, sections),
        rng.gamma(3, 1 / 30, sections),
    )
    initial, rate, exponent, sigma = (values[surveys.section] for values in truth)
    return surveys.assign(iri=rng.normal(initial + rate * (surveys.age / 10) ** exponent, sigma))


if __name__ == "__main__":
    surveys = simulate(2000)
    start = time.perf_counter()
    fit = jb.fit(MODEL, surveys, by="section")
    print(f"{fit}\n{time.perf_counter() - start:.1f} s, compiling included\n")
    print(fit.summary().head(8).round(3).to_string(index=False), "\n\nRoughness in m/km at 25 years:")
    print(fit.predict(pd.DataFrame({"section": range(4), "age": 25})).round(2).to_string(index=False))
