"""From raw rows to histories, and from one year's file to the next."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import jbayes as jb
from tests.pavement.roads import fit, lines, with_roads


def test_every_row_is_accounted_for():
    rows = [
        ("01", "A", "2010-05-01 09:00", 1.0),
        ("01", "A ", "2010-05-01 09:30", 1.2),
        ("01", "A", "2012-05-01", 1.3),
        ("01", None, "2012-05-01", 1.3),
        ("01", "A", None, 1.3),
        ("01", "A", "2013-05-01", np.nan),
        ("01", "A", "2014-05-01", 99.0),
        ("01", "A", "2016-05-01", 0.9),
        ("1", "A", "2016-05-01", 1.4),
        ("02", "B", "2016-05-01", np.inf),
    ]
    works = [
        ("01", "A", "2015-01-01", "Overlay"),
        ("01", "A", "2015-01-01", "mill"),
        ("01", "A", "2011-01-01", "seal"),
        ("09", "A", "2015-01-01", "mill"),
        ("1", "A", "2017-01-01", "mill"),
    ]
    network = fit(
        pd.DataFrame(rows, columns=["state", "id", "day", "iri"]),
        section=["state", "id"],
        date="day",
        bounds=(0, 20),
        treatments=pd.DataFrame(works, columns=["state", "id", "done", "work"]),
        treatment_date="done",
        treatment_type="work",
        restoring=["overlay", "mill"],
    )
    audit = network.audit()
    surveys, treatments = (audit[audit.input_table == name] for name in ("surveys", "treatments"))
    assert surveys.input_row.tolist() == [0, 1, 3, 4, 5, 6, 7, 9]
    words = ["averaged", "averaged", "section", "date", "value is empty", "bounds", "recorded", "infinite"]
    assert all(word in reason for word, reason in zip(words, surveys.reason, strict=True))
    assert dict(zip(treatments.input_row, treatments.action, strict=True)) == {1: "merged", 2: "dropped", 3: "dropped"}
    readings = network.readings()
    assert readings.iri.tolist() == pytest.approx([1.1, 1.3, 0.9, 1.4])
    assert readings.history.tolist() == [1, 1, 2, 1] and readings.age_known.tolist() == [False, False, True, False]
    assert readings.history_age[2] == pytest.approx(1.33, abs=0.01)
    assert network.sections().status.tolist() == ["mostly_prior", "mostly_prior", "no_readings"]
    assert network.forecast().q50.notna().sum() == 30


def test_unrecorded_repairs_are_found_and_misreadings_are_not():
    roads = {
        "repaired": [2.0, 2.1, 2.2, 1.0, 1.05, 1.1],
        "just repaired": [2.0, 2.1, 2.2, 1.0],
        "spike": [1.2, 1.25, 2.9, 1.35, 1.4],
        "dip": [2.0, 2.1, 1.0, 2.3, 2.35],
    }
    table = with_roads(lines(), **roads)
    found = fit(table).repairs()
    assert found.section.tolist() == ["just repaired", "repaired"] and (found.year == 2012.5).all()
    assert (found.value_before == 2.2).all() and (found.source == "found").all()
    assert fit(table, find_repairs=False).repairs().empty


@pytest.mark.parametrize(("survey_part", "work_part"), [(0, 0), (0, 0.6), (0.4, 0)])
def test_the_readings_place_a_treatment_of_the_same_year(survey_part, work_part):
    table = with_roads(lines(20), early=[2.0, 2.1, 1.0, 1.05], late=[2.0, 2.1, 2.2, 1.0], last=[2.0, 2.1, 2.2])
    works = pd.DataFrame({"section": ["early", "last", "late"], "year": 2012 + work_part})
    network = fit(table.assign(year=table.year + survey_part), treatments=works)
    found = network.repairs()
    assert found.value_before.tolist() == [2.1, 2.2, 2.2] and (found.source == "recorded").all()
    assert network.forecast(years=1).set_index("section").q50["last"] < 1.6


@pytest.mark.parametrize("unknown", [[9999, 1900], ["12/31/9999", "1/1/1900"], [dt.date.max, dt.date(1899, 12, 30)]])
def test_a_databases_unknown_dates_are_dropped(unknown):
    form = {int: lambda day: day.year, str: lambda day: f"{day:%m/%d/%Y}", dt.date: lambda day: day}[type(unknown[0])]
    days = [form(dt.date(year, 6, 20)) for year in (2010, 2011, 2012)] + unknown
    table = pd.DataFrame({"section": 0, "year": days, "iri": [1.0, 1.1, 1.2, 3.0, 3.0]})
    network = fit(table, treatments=table[2:])
    assert network.audit().query("action == 'dropped'").input_row.tolist() == [3, 4, 1, 2]
    assert_frame_equal(network.forecast(), fit(table[:3], treatments=table[2:3]).forecast())


def test_a_mistyped_year_does_not_start_a_forecast():
    table = lines(10)
    network = fit(table.assign(year=table.year.where(table.index != 4, 2104)))
    assert network.audit().query("action == 'dropped'").input_row.tolist() == [4]
    assert_frame_equal(network.forecast(), fit(table.drop(4)).forecast())
    resumed = table.assign(year=table.year + 30 * (table.age == 7))
    assert len(fit(resumed).readings()) == len(table)


def test_families_and_ages():
    table = lines(2, years=3).assign(kind=["PCC", None, "AC", None, None, None], opened=[2004] * 3 + [None] * 3)
    network = fit(table, family="kind", built="opened")
    assert network.sections().family.tolist() == ["AC", "unknown"]
    assert network.readings().history_age.tolist() == [6, 7, 8, 0, 1, 2]
    outlook = network.outlook({"AC": [90, 99], "unknown": [0.01, 0.02]}, years=1)
    assert outlook.share.tolist() == pytest.approx([0.5, 0, 0.5] * 2, abs=1e-4)
    assert fit(table.assign(age=table.age + 3), date="age").forecast(years=1).age.tolist() == [6, 6]


FORMS = {
    "date objects": lambda days: days.dt.date,
    "local times": lambda days: (days + pd.Timedelta(hours=23)).dt.tz_localize("America/Chicago"),
    "ISO": lambda days: days.dt.strftime("%Y-%m-%dT%H:%M:%S"),
    "month first": lambda days: days.dt.strftime("%m/%d/%Y"),
    "day first": lambda days: days.dt.strftime("%d.%m.%Y"),
    "named months": lambda days: days.dt.strftime("%d-%b-%y"),
    "no marks": lambda days: days.dt.strftime("%Y%m%d"),
}


@pytest.fixture(scope="module")
def dated():
    table = lines(6, years=4)
    table["day"] = pd.to_datetime(table.year.astype(str) + "-03-01") + pd.to_timedelta(5 * table.section, "D")
    table = table[["section", "day", "iri"]].assign(section=lambda t: "0" + t.section.astype(str))
    return table, fit(table, date="day")


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_date_agree(dated, form):
    table, clean = dated
    written = table.assign(day=FORMS[form](table.day))
    network = fit(written, date="day")
    assert_frame_equal(network.forecast(), clean.forecast())
    assert network.forecast(written[:1]).q50[0] == clean.forecast(table[:1]).q50[0]  # alone, 03/01 is ambiguous
    assert clean.forecast(years=3).day[2] == pd.Timestamp("2016-03-01")


@pytest.mark.parametrize(("convert", "kind"), [(pl.from_pandas, pl.DataFrame), (pa.Table.from_pandas, pa.Table)])
def test_tables_keep_their_kind(dated, convert, kind, tmp_path):
    table, clean = dated
    fit(convert(table.astype({"section": "category"})), date="day").save(tmp_path / "roads")
    network = jb.pavement.load(tmp_path / "roads")
    for name in ("forecast", "sections", "readings", "curves"):
        found = getattr(network, name)()
        assert isinstance(found, kind)
        assert_frame_equal(found.to_pandas(), getattr(clean, name)())
    others = [network.audit(), network.repairs(), network.outlook([1.5]), *network.semi_markov([1.5])]
    assert all(
        isinstance(found, kind) for found in [*others, network.forecast(convert(table)), *network.backtest()[1:4]]
    )


def test_save_load_and_update_equal_one_fit(tmp_path):
    surveys, works = jb.pavement.simulate(60, seed=3)
    roles = {
        "date": "date",
        "family": "family",
        "covariates": ["traffic"],
        "treatment_type": "type",
        "restoring": "overlay",
    }
    old, old_works = (surveys.date < "2023") & (surveys.section < "R02"), works.date < "2023"
    first = fit(surveys[old], treatments=works[old_works], **roles)
    first.save(tmp_path / "roads")
    loaded = jb.pavement.load(tmp_path / "roads")
    assert_frame_equal(loaded.forecast(), first.forecast(), check_exact=True)
    updated = loaded.update(surveys[~old], treatments=works[~old_works])
    assert_frame_equal(updated.forecast(), fit(surveys, treatments=works, **roles).forecast(), check_exact=True)
    assert (len(loaded), len(updated)) == (40, 60)
    (tmp_path / "roads").write_bytes((tmp_path / "roads").read_bytes()[:-200])
    with pytest.raises(ValueError, match="damaged"):
        jb.pavement.load(tmp_path / "roads")


def test_a_bare_year_among_dates_is_its_middle(dated):
    network = dated[1].update(pd.DataFrame({"section": ["00"], "day": [2016], "iri": [1.5]}))
    assert network.sections().last_date[0] == pd.Timestamp("2016-07-02")


def test_later_edits_of_the_table_do_not_reach_the_network():
    table = lines(3)
    network = fit(table)
    before = network.forecast()
    table.loc[:, ["section", "year", "iri"]] = 0
    assert_frame_equal(network.update().forecast(), before)


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({}, {"value": "IRI"}, "Did you mean 'iri'"),
        ({}, {"worsens": "higher"}, "'up'"),
        ({}, {"curve": "cubic"}, "sigmoid"),
        ({}, {"bounds": (5, 0)}, "lowest, highest"),
        ({}, {"bounds": (50, 100)}, "outside the bounds"),
        ({}, {"prior": {"slope": (1, 2)}}, "rate"),
        ({}, {"prior": {"rate": (2, 1)}}, "low, high"),
        ({}, {"treatment_type": "work"}, "restoring"),
        ({}, {"treatments": pd.DataFrame({"section": ["0"], "year": [2011]})}, "no section would match"),
        ({}, {"treatments": pd.DataFrame({"section": [0], "year": [3]})}, "holds ages"),
        ({"iri": ["1.0", "rough", "1.1"]}, {}, "row 1 is 'rough'"),
        ({"year": ["2010-01-01", "2011-02-30", "2012-01-01"]}, {}, "row 1 is '2011-02-30'"),
        ({"year": ["01/02/2010", "01/02/2011", "01/02/2012"]}, {}, "day_first"),
        ({"year": ["13/02/10", "14/02/11", "15/02/12"]}, {}, "whether the year is first"),
        ({"year": [40299, 40664, 41030]}, {}, "not years"),
        ({"miles": [1, -1, 1]}, {"length": "miles"}, "row 1 is negative"),
        ({"history": 1}, {"section": "history"}, "Rename"),
    ],
)
def test_bad_input_is_named(columns, arguments, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        fit(lines(1, years=3).assign(**columns), **arguments)


def test_bad_questions_are_named(dated):
    table, network = dated
    questions = {
        "row 0: section='99'": lambda: network.forecast(table.assign(section="99")),
        "between 0 and 1": lambda: network.forecast(quantiles=[5, 95]),
        "whole number": lambda: network.forecast(years=0),
        "start": lambda: network.forecast(start="soon"),
        "threshold": lambda: network.remaining_life(np.nan),
        "must rise": lambda: network.outlook([70, 55]),
        "by must be": lambda: network.semi_markov([1, 2], by="route"),
        "Nothing can be backtested": lambda: network.backtest(dt.date(2030, 1, 1)),
        "no reading": lambda: fit(table[:0], date="day"),
    }
    for message, ask in questions.items():
        with pytest.raises(ValueError, match=message):
            ask()


def test_unused_treatments_are_reported():
    with pytest.warns(jb.FitWarning, match="not in the surveys"):
        fit(lines(2), treatments=pd.DataFrame({"section": [77], "year": [2012]}))
