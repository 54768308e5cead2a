import os
import tempfile

import jax
import pytest

from jbayes._jax import settings


def pytest_configure(config):
    """Workers and child processes share the programs that this run compiles."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
        # Tests compile much and run little. Older kernels compile in three fifths of the time, and those that are not
        # optimised in three quarters. A table's programs have their own level of optimisation, which this leaves alone.
        is_older = jax.__version_info__ < (0, 11)
        os.environ.setdefault(
            "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false" if is_older else "--xla_backend_optimization_level=0"
        )


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Thousands of compiled kernels would otherwise run into the operating system's limit on memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    settings.compiler_options(True)  # which compiles once, to try them
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
