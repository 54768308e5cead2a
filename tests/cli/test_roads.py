import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from jbayes.cli import beliefs, run
from tests.truth import SHARED, needs_shared

COLUMNS = "--section section --date date --value iri --worsens up"
QUICK = f"{COLUMNS} --no-backtest"
SECTIONS = 60


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    assert run(["example", "--sections", str(SECTIONS), "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def surveys(example):
    return pd.read_csv(example / "surveys.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jbayes", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jbayes example" in done.stdout and "click" in imported and not imported & {"numpy", "jax", "pyarrow"}


@pytest.mark.parametrize("command", ["forecast", "update", "plan", "backtest", "fit", "example"])
def test_help_shows_an_example(jbayes, command):
    assert f"    jbayes {command} " in jbayes(f"{command} --help")


def test_the_example_is_what_the_library_gives(example):
    surveys, treatments = jb.pavement.simulate(SECTIONS, seed=1)
    network = jb.pavement.fit(
        surveys,
        section="section",
        date="date",
        value="iri",
        worsens="up",
        family="family",
        length="length",
        treatments=treatments,
        treatment_type="type",
        restoring="overlay",
    )
    bands = jb.pavement.federal_bands("iri", "m/km")
    expected = {
        "forecast": network.forecast(threshold=170 / 63.36),
        "remaining_life": network.remaining_life(170 / 63.36),
        "outlook": network.outlook(bands),
        "markov_matrix": network.semi_markov(bands).matrix,
    }
    for name, table in expected.items():
        written = pd.read_csv(example / "results" / f"{name}.csv", dtype=dict.fromkeys(table.select_dtypes(bool), bool))
        assert list(written) == list(table)
        numeric = list(table.select_dtypes("number"))
        np.testing.assert_allclose(written[numeric], table[numeric], rtol=1e-6, atol=1e-9)


def test_ids_that_are_numbers_sort_as_numbers(jbayes, surveys):
    route, part = (surveys.section.str[k].astype(int) for k in (slice(1, 3), slice(4, 6)))
    table = surveys.assign(section=5 * route, km=part / 2 - 3)
    table.to_csv("rows.csv", index=False)
    jbayes(f"forecast rows.csv {QUICK} --section km")
    network = jb.pavement.fit(table, section=["section", "km"], date="date", value="iri", worsens="up")
    columns = ["section", "km", "q05", "q95"]
    np.testing.assert_allclose(pd.read_csv("results/forecast.csv")[columns], network.forecast()[columns], rtol=1e-12)


def test_the_european_way_gives_the_same_forecast(jbayes, surveys):
    surveys.to_csv("plain.csv", index=False)
    european = surveys.assign(date=pd.to_datetime(surveys.date).dt.strftime("%d.%m.%Y")).rename(columns=str.upper)
    text = "Straßenzustand\n\n" + european.to_csv(sep=";", decimal=",", index=False)
    Path("european.csv").write_text(text, "cp1252")
    for name in ("plain", "european"):
        jbayes(f"forecast {name}.csv {QUICK} --out {name}")
    assert contents("plain")["forecast.csv"] == contents("european")["forecast.csv"]


@needs_shared
def test_ltpp_saved_the_european_way(jbayes):
    rows = pd.read_csv(SHARED / "data" / "ltpp" / "MON_HSS_PROFILE_SECTION.csv", dtype=str)
    rows = rows[rows.STATE_CODE.isin(["1", "42"])]
    rows.to_csv("raw.csv", index=False)
    rows["VISIT_DATE"] = pd.to_datetime(rows.VISIT_DATE, format="%m/%d/%Y").dt.strftime("%d.%m.%Y")
    Path("european.csv").write_text("LTPP\n" + rows.assign(MRI=rows.MRI.str.replace(".", ",")).to_csv(sep=";"))
    options = "--section STATE_CODE --section SHRP_ID --date VISIT_DATE --value MRI --worsens up --no-backtest"
    for name in ("raw", "european"):
        jbayes(f"forecast {name}.csv {options} --out {name}")
    assert contents("raw")["forecast.csv"] == contents("european")["forecast.csv"]
    assert b"\n1,0101," in contents("raw")["forecast.csv"]


def test_every_unused_row_is_listed_once_by_its_line(jbayes, surveys):
    surveys = surveys.astype({"iri": object})
    surveys.loc[[3, 5, 8], "iri"] = ["closed", -999, None]
    surveys.loc[10, "date"], surveys.loc[12, "length"] = "unknown", -2
    Path("rows.csv").write_text("Title\n\n" + pd.concat([surveys, surveys[-1:]]).to_csv(index=False))
    printed = jbayes(f"forecast rows.csv {QUICK} --length length --no-find-repairs")
    audit = pd.read_csv("results/audit.csv").fillna("")
    assert list(zip(audit.input_row, audit.action, audit.input_cell, strict=True)) == [
        (7, "dropped", "closed"),
        (9, "dropped", "-999"),
        (12, "dropped", ""),
        (14, "dropped", "unknown"),
        (16, "cell ignored", "-2"),
        (len(surveys) + 3, "merged", ""),
        (len(surveys) + 4, "merged", ""),
    ]
    assert "rows.csv, row 7: iri is not a number ('closed')" in printed


def test_a_code_for_no_length_is_no_length(jbayes, surveys):
    surveys = surveys.rename(columns={"section": "section number"})
    surveys.assign(length=surveys.length.where(surveys.index < len(surveys) - 1, 9999)).to_csv("rows.csv")
    options = QUICK.removeprefix("--section section")
    printed = jbayes(f"forecast rows.csv {options} --length length --section", "section number")
    assert "length is a code for none ('9999')" in printed
    assert pd.read_csv("results/sections.csv").length.iloc[-1] == surveys.length.iloc[-1]


def test_one_column_a_year_of_a_falling_index(jbayes, surveys):
    long = surveys.assign(year=surveys.date.str[:4].astype(int))
    long.pivot(index="section", columns="year", values="pci").add_prefix("PCI ").to_excel("wide.xlsx")
    long.to_parquet("long.parquet")
    options = "--section section --value pci --worsens down --bands 55,70 --years 3 --no-backtest"
    jbayes(f"forecast wide.xlsx {options} --out wide --format parquet")
    jbayes(f"forecast long.parquet {options} --out long --format xlsx")
    wide = pd.read_parquet("wide/forecast.parquet")
    pd.testing.assert_frame_equal(wide, pd.read_excel("long/forecast.xlsx", engine="openpyxl"), check_dtype=False)
    assert len(wide) == 3 * SECTIONS and (wide.chance_past[wide.q95 < 54] > 0.95).all() and (wide.q95 < 54).any()


def test_update_equals_one_run_and_keeps_the_options(jbayes, example, surveys):
    treatments = pd.read_csv(example / "treatments.csv")
    for name, table in (("surveys", surveys), ("works", treatments)):
        table[table.date < "2024"].to_csv(f"{name}-old.csv", index=False)
        table[table.date >= "2024"].to_csv(f"{name}-new.csv", index=False)
    options = f"{QUICK} --treatment-type type --restoring Overlay --threshold 2.5 --years 4 --treatments works-old.csv"
    jbayes(f"forecast surveys-old.csv surveys-new.csv {options} --treatments works-new.csv --out whole")
    jbayes(f"forecast surveys-old.csv {options}")
    last_year = contents("results")["forecast.csv"]
    jbayes("update results surveys-new.csv --treatments works-new.csv --no-backtest")
    assert contents("results/until-2023")["forecast.csv"] == last_year
    treated = pd.read_csv("results/changes.csv").query("cause == 'a treatment was recorded'").section
    assert set(treated) == set(treatments.query("date >= '2024' and type == 'overlay'").section)
    for name in ("forecast.csv", "remaining_life.csv"):
        assert contents("results")[name] == contents("whole")[name]
    updated, whole = (
        pd.read_csv(f"{name}/audit.csv", dtype=str).query("input_file.str.contains('new')")
        for name in ("results", "whole")
    )
    assert updated.input_file.nunique() == 2 and updated.to_csv(index=False) == whole.to_csv(index=False)
    before = contents("results")
    assert "already hold every one" in jbayes("update results surveys-new.csv", fails=True)
    assert contents("results") == before


def test_update_of_a_network_from_python_with_a_file_of_other_names(jbayes):
    surveys = pd.DataFrame({"id": [1, 1, 2], "year": [2020, 2022, 2022], "iri": [1.0, 1.1, 1.5]})
    jb.pavement.fit(surveys, section="id", date="year", value="iri", worsens="up").save("roads.jbayes")
    Path("new.csv").write_text("id,when,mri\n2,2024,1.6\n3,2024,0.9\n")
    jbayes("update roads.jbayes new.csv --date when --value mri --no-backtest --out results")
    readings = pd.read_csv("results/readings.csv")
    assert readings[["id", "year", "iri"]].values.tolist()[2:] == [[2, 2022, 1.5], [2, 2024, 1.6], [3, 2024, 0.9]]
    Path("new.csv").write_text("id,year,iri\nA4,2024,1.6\n")
    assert "has numbers for id" in jbayes("update roads.jbayes new.csv", fails=True)


def test_results_of_format_1_open_whole_and_take_an_update(jbayes):
    """They hold twelve simulated sections, in the order 1, 10, 11, 12, 2."""
    shutil.copytree(Path(__file__).with_name("format-1"), "results")
    old = jb.pavement.load("results/network.jbayes")
    old.save("again.jbayes")
    for network in (old, jb.pavement.load("again.jbayes")):
        for name, found in (("forecast", network.forecast(years=2)), ("repairs", network.repairs())):
            written = pd.read_csv(f"results/{name}.csv", dtype={"section": str}, parse_dates=["date"])
            written = written.sort_values("section", key=lambda ids: ids.astype(int), kind="stable", ignore_index=True)
            columns = [name for name in found.column_names if name not in ("q05", "q25", "q75", "q95")]
            pd.testing.assert_frame_equal(found.to_pandas()[columns], written[columns], check_dtype=False, rtol=0.1)
    Path("new.csv").write_text("section,date,iri,family,length\n2,2026-08-01,1.06,,\n")
    jbayes("update results new.csv --no-backtest")
    assert pd.read_csv("results/sections.csv").visits.sum() == 73
    assert pd.read_csv("results/outlook.csv").years_ahead.max() == 2


def test_options_of_a_later_release(jbayes, example):
    shutil.copytree(example / "results", "results")
    Path("results/options.json").write_text(json.dumps({"version": 99}))
    assert "Upgrade" in jbayes("update results", example / "surveys.csv", fails=True)


def test_the_headlines_are_printed(jbayes, example):
    printed = jbayes(f"forecast {COLUMNS}", example / "surveys.csv")
    assert f"Found {len(pd.read_csv('results/repairs.csv'))} unrecorded repairs" in printed
    assert f"held {pd.read_csv('results/backtest.csv').cover90[0]:.0%} of" in printed and "add --bands" in printed


def test_backtest(jbayes, example):
    printed = jbayes(f"backtest {COLUMNS} --cutoff 2020 --years 3", example / "surveys.csv")
    held, scores = pd.read_csv("backtest/backtest_forecasts.csv"), pd.read_csv("backtest/backtest.csv")
    assert held.date.between("2021", "2024").all() and "31 December 2020" in printed
    assert scores.cover90[0] == pytest.approx(held.iri.between(held.q05, held.q95).mean())


def test_options_that_do_not_suit_the_data_are_doubted(jbayes, example):
    printed = jbayes(f"forecast {QUICK.replace('iri', 'pci')} --threshold 2000", example / "surveys.csv")
    assert "use --worsens down" in printed and "Is the unit the same?" in printed
    assert "use --worsens down" in Path("results/report.html").read_text("utf-8")


def test_for_a_line_a_life_is_a_rate(tmp_path):
    (path := tmp_path / "prior.toml").write_text("[life]\nfrom = 100\nto = 40\nlow = 10\nhigh = 30\n")
    assert beliefs.prior(path, "down", "linear") == {"rate": (2, 6)}


def test_an_interrupted_run_leaves_the_results_whole(jbayes, example, monkeypatch):
    def interrupt(network, path):
        raise KeyboardInterrupt

    shutil.copytree(example / "results", "results")
    monkeypatch.setattr(jb.pavement.Network, "save", interrupt)
    assert run(["forecast", str(example / "surveys.csv"), *QUICK.split()]) == 130
    assert contents("results") == contents(example / "results")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rows.csv --value iri_mean", "no column 'iri_mean' in rows.csv. Did you mean"),
        ("absent.csv", "'absent.csv' does not exist"),
        ("rows.csv --worsens sideways", "'sideways' is not one of"),
        ("rows.csv --bands iri", "units are not guessed"),
        ("rows.csv --bands iri --unit mm", "m/km"),
        ("rows.csv --bands 1,5,2,7", "all rise or all fall"),
        ("rows.csv --threshold 2,7", "with a decimal point"),
        ("rows.csv --date when", "--day-first or --month-first"),
        ("rows.csv --day-first --month-first", "only one of"),
        ("rows.csv --value date", "two different purposes"),
        ("rows.csv --value none", "no row with a usable none"),
        ("rows.csv --restoring overlay", "need a file of --treatments"),
        ("rows.csv --treatments rows.csv --treatment-type section --restoring a", "two different purposes"),
        ("rows.csv --treatments rows.csv --treatment-type type --restoring overlai", "The types are ['overlay']"),
        ("rows.csv --value iri --value iri_max", "give each its --bands"),
        ("rows.csv --date date --date when", "once for each --value"),
        ("rows.csv --budget 5", "needs --bands, and a --catalogue"),
        ("rows.csv --out rows.csv", "is a file"),
        ("forecast.csv --out .", "would overwrite"),
    ],
)
def test_refusals(jbayes, line, message):
    for name in ("rows.csv", "forecast.csv"):
        Path(name).write_text("section,date,iri,iri_max,when,none,type\na,2020-02-01,1.5,2,01/02/2020,,overlay\n")
    usual = [option for option in COLUMNS.replace(" --", "|--").split("|") if option.split()[0] not in line.split()]
    assert message in jbayes(f"forecast {' '.join(usual)} {line}", fails=True)
    assert set(contents(".")) == {"rows.csv", "forecast.csv"}


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_an_update_counts_a_rating_that_is_carried_forward_once():
    ids = np.arange(8)
    for year in 2016, 2018, 2020:
        rated = np.where((year == 2020) & (ids < 2), 2018, year)  # two were not surveyed again
        pci = 90 - ids - 2 * (rated - 2016)
        pci[7] = 70  # and one was, with the same result
        pd.DataFrame(
            {"id": ids, "pci": pci, "place": "POINT (1 2)", "Rating date": [f"{x}-06-01" for x in rated]}
        ).to_csv(f"pci{year}.csv", index=False)
    options = ["--section", "id", "--value", "pci", "--worsens", "down", "--no-backtest"]
    assert run(["forecast", "pci2016.csv", "pci2018.csv", *options, "--location", "place"]) == 0
    assert run(["update", "results", "pci2020.csv", "--no-backtest"]) == 0
    assert pd.read_csv("results/sections.csv").visits.tolist() == [2, 2, 3, 3, 3, 3, 3, 3]
