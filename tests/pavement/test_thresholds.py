"""A threshold by family, against the same questions asked with one number."""

import numpy as np
import pandas as pd
import pytest

from tests.pavement.roads import fit, lines

LIMITS = {0: 1.6, 1: 2.0, 2: None}
QUESTIONS = {
    "forecast": ["chance_past"],
    "chance_past": ["chance_past"],
    "remaining_life": ["q05", "q50", "q95", "chance_within_horizon"],
}


@pytest.fixture(scope="module")
def network():
    return fit(lines(45).assign(kind=lambda table: table.section % 3), family="kind", backtest=True)


@pytest.mark.parametrize("question", QUESTIONS)
def test_each_family_has_its_own_threshold(network, question):
    ask = getattr(network, question)
    found = ask(threshold=LIMITS)
    family = found.section % 3
    for own in 0, 1:
        pd.testing.assert_frame_equal(found[family == own], ask(threshold=LIMITS[own])[family == own])
    assert found[family == 2][QUESTIONS[question]].isna().all(axis=None)


def test_the_backtest_counts_each_visit_against_its_own_threshold(network):
    def totals(threshold):
        passing = network.backtest(threshold=threshold).passing
        return [passing.visits.sum(), passing.visits @ passing.forecast_share, passing.visits @ passing.observed_share]

    def alone(family, limit):
        return totals(dict.fromkeys(LIMITS) | {family: limit})

    assert np.allclose(totals(2.0), np.sum([alone(family, 2.0) for family in LIMITS], axis=0))
    assert np.allclose(totals(LIMITS), np.add(alone(0, 1.6), alone(1, 2.0)))


def test_a_treatments_life_is_of_the_roads_that_have_a_threshold(network):
    pd.testing.assert_frame_equal(network.treatments(dict.fromkeys(LIMITS, 2.0)), network.treatments(2.0))
    assert network.treatments(LIMITS).life_q50.notna().all()
    assert network.treatments(dict.fromkeys(LIMITS)).life_q50.isna().all()


@pytest.mark.parametrize("question", [*QUESTIONS, "backtest", "treatments"])
def test_a_family_that_is_left_out_is_refused(network, question):
    with pytest.raises(ValueError, match=r"threshold has nothing for the families \['2'\]"):
        getattr(network, question)(threshold={0: 1.6, 1: 2.0})
    with pytest.raises(ValueError, match="threshold of 2 must be a finite number"):
        getattr(network, question)(threshold=LIMITS | {2: "high"})
