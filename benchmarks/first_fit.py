"""What the first fit of 5,000 sections costs over a later one, against NumPyro's first single section."""

import json
import sys
import warnings

import jax
import jax.numpy as jnp
import numpyro
import pandas as pd
from numpyro.infer import MCMC, NUTS

import jbayes as jb
from benchmarks.measure import in_new_process, timed
from benchmarks.other_models import OTHERS, problem
from benchmarks.workloads import WORKLOADS
from jbayes.priors.dependent import parents_first, resolve

SECTIONS = 5000


def _problem(name: str) -> tuple[jb.Model, pd.DataFrame]:
    if name in WORKLOADS:
        return WORKLOADS[name].model, WORKLOADS[name].simulate(SECTIONS, seed=2024)[0]
    return problem(name, SECTIONS)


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
