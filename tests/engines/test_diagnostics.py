import numpy as np
import numpyro.diagnostics as reference
import pytest
from scipy import signal

from jbayes.engines.sampling import diagnostics


def test_chain_diagnostics_on_a_known_autoregression(float64):
    series = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(4, 6000)))
    filled, padded = series[:, :5000], np.where(np.arange(6000) < 5000, series, np.nan)
    assert diagnostics.effective_size(padded, 5000) == pytest.approx(20_000 * 0.4 / 1.6, rel=0.1)
    assert diagnostics.standard_error(padded, 5000) == pytest.approx(1 / 0.4 / 20_000**0.5, rel=0.25)
    shift = np.arange(4)[:, None]
    assert diagnostics.split_r_hat(padded + shift, 5000) == pytest.approx(reference.split_gelman_rubin(filled + shift))
