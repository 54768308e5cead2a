"""Skill on real networks of several kinds, against the best of other forecasters."""

import runpy
import sys
from functools import partial

import numpy as np
import pytest

import jbayes as jb
from tests.truth import SHARED, needs_shared


@pytest.mark.slow
@needs_shared
@pytest.mark.filterwarnings("ignore:Series.dt.dayofyear")  # in the scoring script
def test_defaults_beat_the_best_peers(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(jb.pavement, "fit", partial(jb.pavement.fit, backtest=False))
    panels = runpy.run_path(str(SHARED / "backtest" / "panels.py"))
    scores = panels["table"](panels["tasks"]())
    assert np.exp(np.log(scores["of best peer"]).mean()) < 0.935 and scores["of best peer"].max() < 1.06
    is_calibrated = (scores[["too bad", "too good"]].max(axis=1) <= 0.1) & (
        (scores["to pass"] - scores.passed).abs() < 0.07
    )
    assert is_calibrated.sum() >= 8 and is_calibrated[["cracking-1995", "cracking-2000"]].all()
