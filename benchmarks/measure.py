"""One measurement, in a process of its own, so that its compile time and peak memory are its own too."""

import json
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from jbayes.batch.scheduling import cores

CORES = cores()


def in_new_process(accelerated=False, module="measure", **job) -> dict:
    """On the CPU unless `accelerated`. With `one_core`, on one of them."""
    settings = os.environ | ({} if accelerated else {"JAX_PLATFORMS": "cpu"})
    command = [sys.executable, "-m", f"benchmarks.{module}", json.dumps(job)]
    done = subprocess.run(command, capture_output=True, text=True, env=settings)
    if done.returncode:
        raise RuntimeError(f"{job} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _peak_gib() -> float:
    """Linux only. getrusage would count the parent's peak too."""
    status = Path("/proc/self/status")
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 2**20 if status.exists() else np.nan


def _forget_peak() -> None:
    """Simulating the table takes more memory than holding it."""
    if (counter := Path("/proc/self/clear_refs")).exists():
        counter.write_text("5")


def _measure(tool, workload, sections, rows=None, references=None, repeats=3, one_core=False) -> dict:
    if one_core and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax
    from numpyro.diagnostics import effective_sample_size

    import jbayes as jb
    from benchmarks import peers, reference
    from benchmarks.workloads import WORKLOADS

    warnings.simplefilter("ignore")
    found, model = {}, WORKLOADS[workload].model
    if tool.startswith("jbayes"):
        method = jb.NUTS(draws=1000, chains=1) if tool == "jbayes NUTS" else "auto"

        def run(table):
            fit = jb.fit(model, table, by="section", method=method)
            return fit, fit.summary()

        def summaries(result):
            return reference.as_array(result[1])

    elif tool == "NumPy by hand":
        run, summaries = peers.line_by_hand, reference.as_array
    elif tool == "SciPy nquad":
        run, summaries = (lambda table: peers.by_nquad(workload, table)), np.asarray
    else:
        jax.config.update("jax_enable_x64", True)
        run = peers.nutpie_sampler(workload) if tool == "nutpie" else peers.jax_sampler(workload, *tool.lower().split())

        def summaries(draws):
            return peers.summarise(workload, np.asarray(draws))

    counts = None if rows is None else np.array(rows)
    table = WORKLOADS[workload].simulate(sections, seed=2024, rows=counts)[0]
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds) if event.endswith("backend_compile_duration") else None
    )
    _forget_peak()
    result, found["first"] = timed(run, table)
    found["compiling"] = sum(compiling)
    for _ in range(repeats):
        del result
        result, seconds = timed(run, table)
        found["warm"] = min(seconds, found.get("warm", seconds))
    found["memory"] = _peak_gib()
    if tool.startswith("jbayes"):
        diagnostics = result[0].diagnostics()
        found |= {"ok": (diagnostics.status == "ok").mean(), "ess": diagnostics.ess.sum()}
    elif tool.endswith(" map"):
        found["ess"] = sum(effective_sample_size(draws[None]).min() for draws in np.asarray(result))
    if references:
        table, answers = reference.load(workload, Path(references))
        few = min(sections, len(answers))
        errors = reference.errors(summaries(run(table[table.section < few])), answers[:few])
        found["errors"] = np.quantile(errors, [0.5, 0.95]).tolist()
    return found


if __name__ == "__main__":
    print(json.dumps(_measure(**json.loads(sys.argv[1]))))
