import numpy as np
import pytest
from scipy import signal, stats

from jbayes.engines.sampling import diagnostics


def autoregression(length):
    return signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(4, length)))


def padded(series):
    return np.pad(series, [(0, 0), (0, 1000)], constant_values=np.nan)


def test_chain_diagnostics_on_a_known_autoregression(float64):
    series = padded(autoregression(6000)[:, :5000])
    assert diagnostics.effective_size(series, 5000) == pytest.approx(20_000 * 0.4 / 1.6, rel=0.1)
    assert diagnostics.standard_error(series, 5000) == pytest.approx(1 / 0.4 / 20_000**0.5, rel=0.25)


def scipy_r_hat(series):
    n = series.shape[1] // 2
    halves = np.vstack([series[:, :n], series[:, -n:]])

    def of(x):
        z = stats.norm.ppf((stats.rankdata(x).reshape(x.shape) - 3 / 8) / (x.size + 1 / 4))
        return np.sqrt((n - 1) / n + z.mean(axis=1).var(ddof=1) / z.var(axis=1, ddof=1).mean())

    return max(of(halves), of(np.abs(halves - np.median(halves))))


CHAIN = np.arange(4)[:, None]
FAULTS = {
    "none": lambda x: x,
    "location": lambda x: x + CHAIN,
    "scale": lambda x: x * 2.0**CHAIN,
    "location, with no variance": lambda x: np.sinh(x**3) + 3 * CHAIN,
    "ties": lambda x: np.round(x + CHAIN / 2),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("count", "tolerance"), [(501, 1e-9), (20_000, 0.02)])
def test_r_hat_is_the_rank_normalised_one(float64, fault, count, tolerance):
    series = FAULTS[fault](autoregression(count))
    assert diagnostics.r_hat(padded(series), count) == pytest.approx(scipy_r_hat(series), rel=tolerance)
    assert (scipy_r_hat(series) < 1.01) == (fault == "none")
