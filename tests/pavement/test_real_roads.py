"""Skill on the LTPP and MnDOT surveys, against the best of four other forecasters."""

import runpy

import numpy as np
import pytest

from tests.truth import SHARED, needs_shared

BEST_PEER = {"ltpp-1997": 0.0505, "ltpp-2003": 0.0371, "mndot-2009": 3.717}


@pytest.mark.slow
@needs_shared
@pytest.mark.filterwarnings("ignore:Series.dt.dayofyear")  # in the scoring script
def test_defaults_beat_every_peer():
    backtest = runpy.run_path(str(SHARED / "backtest" / "backtest.py"))
    scores = {name: backtest["score"](backtest["jbayes_defaults"], *task) for name, task in backtest["tasks"]().items()}
    ratios = [score["pinball"] / BEST_PEER[name] for name, score in scores.items()]
    assert max(ratios) < 0.98 and np.mean(ratios) < 0.955
    assert all(0.87 <= score["cover90"] <= 0.93 for score in scores.values())
