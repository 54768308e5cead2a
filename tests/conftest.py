import jax
import pytest


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Thousands of compiled kernels would otherwise run into the operating system's limit on memory maps."""
    yield
    jax.clear_caches()
