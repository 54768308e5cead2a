import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jbayes as jb
from jbayes.report.passing import Passing

SECTIONS = pd.DataFrame(
    [
        ("surveyed long ago, soon to pass", 2015, 10.5, 2.0, 0.45),
        ("just surveyed", 2025, 2.0, 2.5, 0.1),
        ("passed since its survey", 2010, 1.0, 2.6, 0.9),
        ("past at its survey", 2025, 0.0, 3.0, 1.0),
        ("lasts", 2025, 30.0, 1.0, 0.0),
        ("passed after its horizon", 1980, 30.0, 1.1, 0.7),
    ],
    columns=["name", "start_date", "q50", "condition", "chance"],
).eval("last_date = start_date\nlast_value = condition\nalready_past = q50 == 0\ncapped = q50 == 30")


def passing(present):
    return Passing.of(pa.table(SECTIONS), SECTIONS[["chance"]].to_numpy(), present, sign=1)


def test_sections_are_ranked_by_one_calendar():
    found = passing(2025.0)
    assert found.year.tolist() == [2026, 2027, 2011, 2025, 2055, 2010]
    assert found.past.tolist() == [False, False, True, True, False, True]
    assert found.soonest_first.tolist() == [3, 2, 5, 0, 1, 4]


def test_with_ages_they_are_ranked_by_the_years_left():
    found = passing(np.nan)
    assert np.isnan(found.year).all() and not found.past[2]
    assert [k for k in found.soonest_first if not found.past[k]] == [2, 1, 0, 4]


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, 2030])
def test_chances_are_in_the_outlooks_years_and_average_to_its_share(start):
    surveys = jb.pavement.simulate(60, seed=2).surveys
    surveys = surveys.assign(date=surveys.date.dt.year)
    surveys = surveys[surveys.section.str.startswith("R01") | (surveys.date < 2016)]
    network = jb.pavement.fit(surveys, section="section", date="date", value="iri", worsens="up")
    chances = network.chance_past(2.005, 4, start=start)
    poor = network.outlook([2.005], 4, start=start).query("band == 'Poor'").set_index("date").share
    assert chances.groupby("date").chance_past.mean().to_dict() == pytest.approx(poor.to_dict())
    asked = network.forecast(chances[["section", "date"]], threshold=2.005)
    assert chances.chance_past.tolist() == pytest.approx(asked.chance_past.tolist())
