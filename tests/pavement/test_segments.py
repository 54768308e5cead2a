"""Surveys whose limits shift are laid on common segments."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jbayes as jb
from jbayes.pavement.data import continuity
from jbayes.pavement.data.flaws import Flaw
from tests.pavement.roads import assembled, fit, highway, lines

ROLES = {"section": "route", "chainage": ("start", "end")}


def table(*rows, columns=("route", "start", "end", "year", "iri")):
    return pd.DataFrame(rows, columns=columns)


def test_readings_are_weighted_by_overlap():
    rows = table(
        ("A", 0, 1, 2020, 5),
        ("A", 1, 2, 2020, 6),
        ("A", 0.25, -0.75, 2018.50, 1),  # against the chainage
        ("A", 0.25, 1.25, 2018.52, 3),  # a week later
        ("A", 5, 5, 2018, 1),
        ("A", 7, 8, 2016, 2),  # not surveyed since
        ("B", 0, 2, 2016, 4),
        ("B", 0, 1, 2020, None),
    )
    found = assembled(rows, **ROLES)
    assert found.keys.rows() == [("A", -0.75, 0), ("A", 0, 1), ("A", 1, 2), ("A", 7, 8), ("B", 0, 2)]
    visits = list(zip(found.visits.section, found.visits.time, found.visits.value, strict=True))
    assert visits == [(0, 2018.5, 1), (1, 2018.52, 2.5), (1, 2020, 5), (2, 2020, 6), (3, 2016, 2), (4, 2016, 4)]
    assert found.length.tolist() == [0.75, 1, 1, 1, 2] and np.flatnonzero(found.flaws == Flaw.NO_OVERLAP).tolist() == [
        4
    ]


def test_random_limits_agree_with_a_count_of_metres():
    rng = np.random.default_rng(0)
    rows, metres = [], {}
    for route, year in ((route, year) for route in ("2", "10") for year in (2016, 2018, 2020)):
        posts = np.r_[0, np.sort(rng.choice(np.arange(1, 500), rng.integers(3, 40), replace=False)), 500]
        values = rng.uniform(1, 2, len(posts) - 1)
        metres[route, year] = np.repeat(values, np.diff(posts))
        rows += [(route, a / 1000, b / 1000, year, x) for a, b, x in zip(posts, posts[1:], values, strict=False)]
    found = assembled(table(*rows).sample(frac=1, random_state=0), **ROLES)
    assert found.length.sum() == pytest.approx(1) and (found.counts == 3).all()
    for section, year, value in zip(found.visits.section, found.visits.time, found.visits.value, strict=True):
        route, start, end = found.keys.row(int(section))
        assert value == pytest.approx(metres[route, year][round(1000 * start) : round(1000 * end)].mean())


def test_a_zero_for_none_does_not_leak_into_its_neighbours():
    rows = highway()
    zeroed, absent = (
        assembled(rows.assign(iri=rows.iri.mask(rows.index == 40, 0)), **ROLES),
        assembled(rows.drop(40), **ROLES),
    )
    assert zeroed.visits.value.tolist() == absent.visits.value.tolist()


def test_a_treatment_restores_the_segments_that_it_mostly_covers():
    works = table(
        ("N", 0.21, 0.6, 2019), ("N", 1.0, 1.02, 2019), ("S", 0, 1, 2019), columns=("route", "start", "end", "year")
    )
    found = assembled(highway(), treatments=works, **ROLES)
    assert found.keys["start"][found.works.section].to_list() == [0.23, 0.33, 0.43, 0.53]
    assert found.works.flaws.tolist() == [0, Flaw.NO_OVERLAP, 0] and (found.works.reasons > 0).tolist() == [0, 1, 1]


def test_a_length_is_shared_among_the_segments():
    assert assembled(highway().assign(area=700), length="area", **ROLES).length == pytest.approx([700] * 30)


@pytest.mark.slow
def test_a_network_by_chainage_is_counted_once_saved_and_updated(tmp_path):
    rows = highway()
    whole = fit(rows, **ROLES)
    assert whole.outlook([1.5], years=1).query("years_ahead == 0").band_length.sum() == pytest.approx(3)
    assert whole.backtest().scores.visits[0] == 30 and whole.forecast(rows[-2:]).q50.notna().all()
    first = fit(rows[rows.year < 2022], **ROLES)
    first.save(tmp_path / "roads")
    loaded = jb.pavement.load(tmp_path / "roads")
    assert_frame_equal(loaded.forecast(), first.forecast())
    assert_frame_equal(loaded.update(rows[rows.year == 2022]).forecast(), whole.forecast())


@pytest.mark.parametrize("rows", [highway(), highway(unit=1000), highway((0, 0, 0.03, 0.03)), highway((0, 0.03))])
def test_shifting_limits_as_ids_stop_the_fit(rows):
    with pytest.raises(ValueError, match=r"chainage=\(from, to\)"):
        fit(rows, section=["route", "start"])


def test_networks_that_grew_or_are_surveyed_in_turns_raise_no_doubt():
    roads = lines(60, years=4).assign(section=lambda t: t.section / 10)
    for rows in (roads[(roads.section < 1) | (roads.age == 3)], roads[(roads.section < 3) == (roads.age % 2 == 0)]):
        found = assembled(rows)
        assert continuity.doubt(found.keys.to_native(), found.visits.section, found.visits.time, any_ids=True) is None
