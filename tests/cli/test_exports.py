"""Exports as agencies make them, through the commands."""

from pathlib import Path

import pandas as pd
import pytest

from tests.files.workbooks import xlsx
from tests.pavement.roads import highway, lines

ROADS = "--section section --value iri --worsens up"
HIGHWAY = "--section route --value iri --worsens up --no-backtest"


def save_by_year(table):
    for year, rows in table.groupby("year"):
        rows.drop(columns="year").to_csv(f"run{year:.0f}.csv", index=False)


def test_error_values_are_not_taken_for_survivors(jbayes):
    xlsx("lives.xlsx", dict(enumerate([["found", "seen"], [3], ["#REF!", 4], [9, "#DIV/0!"], [5], [None, 10]])))
    Path("prior.toml").write_text("[rate]\nmean = 0.2\nsd = 0.1\n")
    jbayes("fit exponential lives.xlsx --value found --after seen --prior prior.toml")
    audit = pd.read_csv("fit/audit.csv", keep_default_na=False)
    assert audit[["input_row", "action", "input_cell"]].values.tolist() == [
        [3, "dropped", "#REF!"],
        [4, "dropped", "#DIV/0!"],
    ]
    assert pd.read_csv("fit/summary.csv")["mean"][0] == pytest.approx((4 + 2) / (20 + 18), rel=0.02)


def test_wildcards_are_expanded_where_the_shell_does_not(jbayes):
    for name in ("a[1].csv", "a1.csv", "a2.csv"):
        Path(name).write_text("y\n1\n")
    printed = jbayes("fit poisson a?.csv a[1].csv --value y")
    assert [line.split()[-1] for line in printed.splitlines() if "Read" in line] == ["a1.csv.", "a2.csv.", "a[1].csv."]
    assert "'b*.csv' does not exist" in jbayes("fit poisson b*.csv --value y", fails=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--section start", "120 of the 120 sections appear in only one year's survey"),
        ("--from start", "both --from and --to"),
        ("--year old.csv=2014", "old.csv, which is not among the files"),
        ("--year soon", "'soon' is not a valid integer"),
        ("--date-format DD/MM", "not a date format with a year"),
        ("--rename iri", "then ="),
    ],
)
def test_refusals(jbayes, options, message):
    save_by_year(highway())
    assert message in jbayes(f"forecast run*.csv {HIGHWAY} {options}", fails=True)


def test_ids_that_change_with_each_survey_stop_the_run(jbayes):
    save_by_year(lines(30, years=2).assign(section=lambda t: t.section.astype(str) + t.age.map({0: "N", 1: "NB"})))
    assert "--distinct-sections" in jbayes(f"forecast run*.csv {ROADS}", fails=True)


@pytest.mark.slow
def test_chainage_through_forecast_and_update(jbayes):
    save_by_year(highway())
    Path("works.csv").write_text('route,start,end,year,code\nN,0.53,0.23,2021,"3,7"\nN,1,2,2021,3\n')
    options = (
        f"{HIGHWAY} --from start --to end --bands 1.5,2.7 --treatments works.csv --treatment-type code --restoring 7"
    )
    jbayes(f"forecast run*.csv {options} --out whole")
    jbayes(f"forecast run201*.csv run2020.csv {options}")
    jbayes("update results run2022.csv --no-backtest")
    assert Path("results/forecast.csv").read_bytes() == Path("whole/forecast.csv").read_bytes()
    assert pd.read_csv("results/outlook.csv").query("years_ahead == 0").band_length.sum() == pytest.approx(3)
    assert pd.read_csv("results/repairs.csv").start.tolist() == [0.23, 0.33, 0.43]


@pytest.mark.slow
def test_surveys_that_do_not_meet_are_doubted_or_stated_to_be_apart(jbayes):
    save_by_year(highway((0, 0)).assign(route=lambda t: t.year.map({2016: "A1", 2018: "A 1"})))
    assert "name the routes alike" in jbayes(f"forecast run*.csv {HIGHWAY} --from start --to end")
    assert "Forecast 60 sections" in jbayes(f"forecast run*.csv {HIGHWAY} --section start --distinct-sections")


@pytest.mark.slow
def test_zeros_and_slips_are_left_out_listed_and_saved_so(jbayes):
    table = lines(60).assign(iri=lambda t: (13 - 3 * t.iri).round().clip(1, 10), built=1889)
    table.loc[[8, 9, 20, 31], "iri"] = [77, 17, 0, 0]
    table.to_csv("grades.csv", index=False)
    options = "grades.csv --section section --value iri --worsens down --built built --no-backtest"
    printed = jbayes(f"forecast {options}")
    assert "2 zeros" in printed and "--missing 0" in printed and "2 readings of iri far off the scale" in printed
    assert pd.read_csv("results/audit.csv").query("action == 'dropped'").input_row.tolist() == [10, 11, 22, 33]
    assert pd.read_csv("results/forecast.csv").q95.max() <= 10
    assert pd.read_csv("results/readings.csv").history_age[0] == 2010 - 1889
    Path("new.csv").write_text("section,iri,built\n0,7,\n")
    jbayes("update results new.csv --year 2019 --no-backtest")
    assert len(pd.read_csv("results/readings.csv")) == len(table) - 4 + 1
    jbayes(f"forecast {options} --no-find-errors")
    assert len(pd.read_csv("results/readings.csv")) == len(table)


@pytest.mark.slow
def test_two_surveys_give_the_simple_rules_a_caveat(jbayes):
    lines(60, years=2).to_csv("two.csv", index=False)
    assert "not a fair test" in jbayes(f"forecast two.csv {ROADS}")
    assert "not a fair test" in Path("results/report.html").read_text("utf-8")
