"""Devices, executors and checkpoints change no answer."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax

import jbayes as jb
from benchmarks.workloads import WORKLOADS
from jbayes._jax import backend, lanes
from jbayes.batch import parts, programs, scheduling
from tests.marks import slow_except

LINE = WORKLOADS["linear"]
TABLE = LINE.simulate(2000, seed=2)[0]
ON_DEVICES = """
import jax, pandas, jbayes as jb
from benchmarks.workloads import WORKLOADS
from jbayes.batch import programs

used, compiled = set(), programs.compiled

def watched(*key):
    def run(*arguments):
        found = compiled(*key)(*arguments)
        used.update(found[0].mean.devices())
        return found

    return run

programs.compiled = watched
model, table = WORKLOADS["weibull"].model, WORKLOADS["weibull"].simulate(600)[0]
one = jb.fit(model, table, by="section", method=jb.Quadrature("quick"), tol=1e3, devices=jax.devices()[1:2]).summary()
assert used == {jax.devices()[1]}
several = jb.fit(model, table, by="section", method=jb.Quadrature("quick"), tol=1e3, devices=jax.devices()).summary()
assert len(used) == 2
pandas.testing.assert_frame_equal(one, several, check_exact=True)

def medians(rows, mask):
    return jax.vmap(lambda r, m: jb.infer(model, r, mask=m, method=jb.Quadrature("quick")).quantile(0.5))(rows, mask)

mesh, split = jax.sharding.Mesh(jax.devices(), "s"), jax.sharding.PartitionSpec("s")
data, mask, _ = jb.pad(table, by="section")
found = jax.jit(jax.shard_map(medians, mesh=mesh, in_specs=split, out_specs=split))(data, mask)["scale"]
expected = one[one.parameter == "scale"]
assert (abs(expected.q50 - found) / expected.sd).max() < 0.05
"""


def test_several_devices_and_shard_map():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", ON_DEVICES], check=True, cwd=Path(__file__).parents[2], env=os.environ | settings
    )


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="there is no accelerator")
@pytest.mark.parametrize(("name", "allowed"), [("linear", 1e-8), ("weibull", 1e-6), ("power", 1e-4), ("sigmoid", 0.02)])
def test_an_accelerator_agrees_with_the_cpu_and_with_itself(name, allowed):
    model, table = WORKLOADS[name].model, WORKLOADS[name].simulate(200, seed=4)[0]
    method = "conjugate" if name == "linear" else jb.Quadrature("quick")
    with pytest.warns(jb.FitWarning):
        table.iloc[0, -1] = np.inf
        cpu, first, again = (
            jb.fit(model, table, by="section", method=method, devices=devices)
            for devices in (None, jax.devices(), jax.devices())
        )
    pd.testing.assert_frame_equal(first.summary(), again.summary(), check_exact=True)
    assert (first.diagnostics().status == cpu.diagnostics().status).mean() > 0.98
    assert ((first.summary().q95 - cpu.summary().q95).abs() / cpu.summary().sd).quantile(0.95) < allowed


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_dask_cluster_that_loses_a_worker():
    from distributed import Client, LocalCluster

    model = jb.models.exponential_family(
        "age", a=lambda x: x, b=lambda t: -t, d=jnp.log, prior={"rate": dist.Gamma(2, 1)}
    )
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        executor, submitted, workers = client.get_executor(), [], set(client.nthreads())

        class Unlucky:
            def submit(self, *arguments):
                submitted.append(executor.submit(*arguments))
                if len(submitted) == 6:
                    submitted[0].result()
                    os.kill(victim, 9)
                return submitted[-1]

        victim = client.run(os.getpid)[min(workers)]
        found = jb.fit(model, TABLE, by="section", executor=Unlucky())
        assert len(submitted) == 8 and min(workers) not in client.nthreads()
    pd.testing.assert_frame_equal(found.summary(), jb.fit(model, TABLE, by="section").summary())


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch):
    solve_all, solved, stop = parts.solve_all, [], [3]

    def counted(part):
        if len(solved) in stop:
            raise KeyboardInterrupt
        solved.append(len(part))
        return solve_all(part)

    def fit(model=LINE.model, table=TABLE):
        solved.clear()
        found = jb.fit(model, table, by="section", checkpoint=tmp_path / "parts")
        pd.testing.assert_frame_equal(found.summary(), jb.fit(model, table, by="section").summary())
        return len(solved)

    monkeypatch.setattr(parts, "solve_all", counted)
    with pytest.raises(KeyboardInterrupt):
        fit()
    stop.clear()
    assert (fit(), fit()) == (5, 0)
    next((tmp_path / "parts").iterdir()).write_text("damaged")
    assert fit() == 1
    assert fit(table=TABLE.assign(iri=TABLE.iri + (TABLE.index == 9))) == 1
    assert fit(LINE.model.with_prior(jb.priors.NormalInverseGamma([1, 0], 1, 0.04, 4))) == 8


def test_a_fit_from_an_executor_answers_queries():
    with ThreadPoolExecutor(2) as pool:
        found = jb.fit(LINE.model, TABLE, by="section", executor=pool)
    new = pd.DataFrame({"section": [7, 1999], "age": 20.0})
    pd.testing.assert_frame_equal(found.predict(new), jb.fit(LINE.model, TABLE, by="section").predict(new))


def test_an_uneven_loop_equals_a_plain_one():
    def run(loop, own, start):
        return loop(lambda s: s[0] < own[0], lambda s: (s[0] + 1, s[1] * shared + own[1]), (0, start))

    shared, own = jnp.array([1, 2]), np.random.default_rng(0).geometric(0.2, (300, 2)) - 1
    found, expected = (
        jax.vmap(lambda x, f=loop: run(f, x, shared))(own) for loop in (lanes.uneven_while, lax.while_loop)
    )
    np.testing.assert_array_equal(found[1], expected[1])


def forget_programs(compiled=programs.compiled):
    jax.clear_caches()
    compiled.cache_clear()


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """Programs are traced as for an accelerator, and still run on the CPU."""

    def pretend():
        forget_programs()
        monkeypatch.setattr(backend, "default_device", lambda: "gpu")

    yield pretend
    forget_programs()


@pytest.mark.parametrize("name", slow_except(["linear", "power", "sigmoid"], "sigmoid"))
def test_programs_lower_for_cuda(name, as_if_on_a_gpu, monkeypatch):
    as_if_on_a_gpu()
    compiled = programs.compiled.__wrapped__

    def lower(key, *arguments):
        program = jax.jit(compiled(*key).__wrapped__)
        raise InterruptedError(program.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text())

    monkeypatch.setattr(programs, "compiled", lambda *key: partial(lower, key))
    with pytest.raises(InterruptedError) as stopped:
        jb.fit(WORKLOADS[name].model, WORKLOADS[name].simulate(2)[0], by="section", devices=jax.devices())
    text = str(stopped.value)
    assert "stablehlo.while" in text and "callback" not in text and "lapack" not in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jbayes.FitWarning")  # one rung alone leaves a section inaccurate
def test_an_accelerators_way_of_looping_gives_the_same_answers(as_if_on_a_gpu, monkeypatch):
    model, table = WORKLOADS["sigmoid"].model, WORKLOADS["sigmoid"].simulate(8, seed=4)[0]
    expected = jb.fit(model, table, by="section", method=jb.Quadrature("quick"), devices=jax.devices())
    as_if_on_a_gpu()
    monkeypatch.setattr(lanes, "_LEAST_LANES", 2)
    found = jb.fit(model, table, by="section", method=jb.Quadrature("quick"), devices=jax.devices())
    assert found.diagnostics().evaluations.nunique() > 2
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-5)


def test_chunks_fit_an_accelerators_memory():
    def widths(gigabytes, sections):
        card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes * 2**30})
        demand = scheduling.Demand(
            256, padding_is_free=True, suits_accelerator=True, in_lockstep=True, compiled_from=2**14
        )
        return {len(job.members) for job in scheduling.cut(np.full(sections, 9), np.full(sections, 32), demand, [card])}

    assert (widths(80, 10**6), widths(4, 10**6), widths(80, 100)) == ({65_536}, {8192}, {256})
