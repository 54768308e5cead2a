"""Shared parameters, cold, against one NumPyro chain over every parameter of every section."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_median
from numpyro.infer.reparam import LocScaleReparam

import jbayes as jb
from benchmarks.measure import in_new_process, timed

SHARED = {"usual": dist.Normal(2.5, 1), "spread": dist.HalfNormal(0.7), "shape": dist.Gamma(4, 2)}
EFFECTIVE_DRAWS = 400  # that the sampler is charged for


def _fleets(count: int) -> pd.DataFrame:
    """Of 1 to 12 units each."""
    rng = np.random.default_rng(2024)
    fleet = np.repeat(np.arange(count), rng.integers(1, 13, count))
    life, watched = rng.lognormal(2.7, 0.4, count)[fleet] * rng.weibull(2.2, len(fleet)), rng.uniform(5, 24, len(fleet))
    return pd.DataFrame({"fleet": fleet, "years": np.minimum(life, watched), "failed": 1.0 * (life <= watched)})


def _with_jbayes(table: pd.DataFrame) -> dict:
    prior = {"scale": jb.given("usual", "spread", dist.LogNormal)}
    fit, seconds = timed(
        lambda: jb.fit(jb.models.weibull("years", "failed", shared=SHARED, prior=prior), table, "fleet")
    )
    return {
        "seconds": seconds,
        "ok": (fit.diagnostics().status == "ok").mean(),
        "spread": fit.shared.summary()["mean"][1],
    }


def _with_numpyro(table: pd.DataFrame, centred: float) -> dict:
    def program(fleet, log_years, failed):
        usual, spread, shape = (numpyro.sample(name, prior) for name, prior in SHARED.items())
        with numpyro.handlers.reparam(config={"log_scale": LocScaleReparam(centred)}):
            log_scale = numpyro.sample("log_scale", dist.Normal(usual, spread).expand([table.fleet.nunique()]))
        log_exposure = shape * (log_years - log_scale[fleet])
        numpyro.factor("units", jnp.sum(failed * (jnp.log(shape) + log_exposure) - jnp.exp(log_exposure)))

    def sample():
        mcmc = MCMC(NUTS(program, init_strategy=init_to_median), num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(jax.random.key(0), table.fleet.to_numpy(), np.log(table.years.to_numpy()), table.failed.to_numpy())
        return {name: np.asarray(mcmc.get_samples()[name]) for name in SHARED}

    with jax.enable_x64(True):
        draws, seconds = timed(sample)
    least = min(float(numpyro.diagnostics.effective_sample_size(x[None])) for x in draws.values())
    return {"seconds": seconds * max(1, EFFECTIVE_DRAWS / least), "spread": draws["spread"].mean()}


def pooling(references, figures) -> pd.DataFrame:
    """The sampler has the better of its centred and non-centred forms."""
    rows = []
    for count in 30, 2000:
        ours = in_new_process(module="pooling", count=count)
        forms = (in_new_process(module="pooling", count=count, centred=centred) for centred in (0, 1))
        peer = min(forms, key=lambda found: found["seconds"])
        ratio = peer["seconds"] / ours["seconds"]
        rows.append({"fleets": count, **ours, "NumPyro s": peer["seconds"], "its spread": peer["spread"], "×": ratio})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    fleets = _fleets(job["count"])
    print(json.dumps(_with_numpyro(fleets, job["centred"]) if "centred" in job else _with_jbayes(fleets)))
