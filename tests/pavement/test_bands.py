import numpy as np
import pandas as pd
import pytest

from jbayes.pavement import Bands, federal_bands, rate


@pytest.mark.parametrize(
    ("measure", "unit", "low", "high"),
    [
        ("iri", "in/mi", 95, 170),
        ("iri", "m/km", 95 / 63.36, 170 / 63.36),
        ("rutting", "in", 0.2, 0.4),
        ("rutting", "mm", 5.08, 10.16),
        ("faulting", "in", 0.1, 0.15),
        ("faulting", "mm", 2.54, 3.81),
        ("cracking-asphalt", "%", 5, 20),
        ("cracking-jointed", "%", 5, 15),
        ("cracking-continuous", "%", 5, 10),
    ],
)
def test_fair_includes_both_limits(measure, unit, low, high):
    values = np.array([0.85 * low, low, high, 1.07 * high, np.nan])
    for kind in (np.float64, np.float32):
        assert federal_bands(measure, unit).classify(values.astype(kind)).tolist() == [0, 1, 1, 2, -1]


@pytest.mark.parametrize(
    ("measure", "unit", "values"),
    [
        ("iri", "in/mi", [94.4, 94.5, 170.4, 170.5]),
        ("rutting", "mm", [4.9, 5.0, 10.28, 10.3]),
        ("cracking-asphalt", "%", [4.4, 4.6, 20.4, 20.5]),
        ("psr", "", [3.95, 3.94, 2.05, 2.04]),
    ],
)
def test_readings_are_rounded_before_they_are_rated(measure, unit, values):
    assert federal_bands(measure, unit).classify(values).tolist() == [0, 1, 1, 2]


def test_falling_bands():
    assert Bands([70, 55]).classify([71, 70, 55, 54]).tolist() == [0, 1, 1, 2]
    assert Bands([0, 5, 9]).classify([-1, 0, 5, 9, 10]).tolist() == [0, 1, 1, 2, 3]


def test_overall_condition():
    table = pd.DataFrame({"iri": [90, 90, 180, 180, 90], "rut": [0.1, 0.3, 0.1, 0.5, None], "crack": 0})
    found = rate(table, {"iri": federal_bands("iri", "in/mi"), "rut": federal_bands("rutting", "in"), "crack": [5, 20]})
    assert found.overall.fillna("").tolist() == ["Good", "Fair", "Fair", "Poor", ""]
    assert found.iri_band.tolist() == ["Good", "Good", "Poor", "Poor", "Good"]


@pytest.mark.parametrize(
    "make", [lambda: Bands([1, 3, 2]), lambda: Bands([1], "abc"), lambda: federal_bands("iri", "mm")]
)
def test_bad_bands(make):
    with pytest.raises(ValueError):
        make()
