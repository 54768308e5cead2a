"""Several measures, budgets, experts and maps from the command line."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.pavement.roads import lines

ROADS = lines(40).assign(rut=lambda t: 4 * t.iri, route=lambda t: "=R" + (t.section // 20).astype(str), x=-93.0, y=45.0)
COLUMNS = "--section section --date year --worsens up --no-backtest"


def test_two_measures_in_two_files_are_rated_together_and_updated(jbayes):
    ROADS.query("age < 7").drop(columns="rut").to_csv("iri.csv")
    ROADS.query("section > 4").drop(columns="iri").to_csv("rut.csv")
    measures = "--value iri --bands iri --unit m/km --value rut --bands rutting --unit mm"
    jbayes(f"forecast iri.csv rut.csv {COLUMNS} {measures} --keep route")
    life = pd.read_csv("results/overall_life.csv")
    assert life.measures.tolist() == [1] * 5 + [2] * 35 and set(life.route) == {"'=R0", "'=R1"}
    assert './rut/report.html"' in Path("results/report.html").read_text("utf-8")
    ROADS.query("age == 7").drop(columns="rut").to_csv("new.csv")
    ROADS.drop(columns=["iri", "rut"]).to_csv("other.csv")
    assert "none of the measures" in jbayes("update results new.csv other.csv --no-backtest", fails=True)
    jbayes("update results new.csv --no-backtest")
    assert [len(pd.read_csv(f"results/{name}/readings.csv")) for name in ("iri", "rut")] == [320, 280]
    assert pd.read_csv("results/earlier/overall_life.csv").equals(life)


def test_a_plan_reaches_the_tables_the_report_and_the_map(jbayes):
    ROADS.to_csv("roads.csv")
    Path("costs.toml").write_text('["<b>mill"]\ncost = 10\nafter = [0.7, 0.9]\n')
    jbayes(f"forecast roads.csv {COLUMNS} --value iri --bands 1.5,2.2 --location x --location y --years 4")
    assert "Planned 8 works" in jbayes("plan results --catalogue costs.toml --budget 25 --no-backtest")
    features = json.loads(Path("results/sections.geojson").read_text("utf-8"))["features"]
    planned = {x["properties"]["section"] for x in features if x["properties"]["plan_treatment"]}
    assert planned == set(pd.read_csv("results/plan_works.csv", dtype=str).section)
    assert "<b>mill" not in Path("results/report.html").read_text("utf-8")
    jbayes("plan results --target 5 --no-backtest")
    assert pd.read_csv("results/plan_outlook.csv").query("band == 'Poor'").share[2:].max() <= 0.0501


def test_a_matrix_of_predictions_that_the_readings_dispute(jbayes):
    ROADS.to_csv("roads.csv")
    Path("experts.csv").write_text("Expert;Age;IRI\nA;0;1,0\nA;5;3,0\nB;0;1,0\nB;5;3,5\n")
    assert "dispute the experts' life" in jbayes(f"forecast roads.csv {COLUMNS} --value iri --experts experts.csv")
    heard = pd.read_csv("results/expert_weights.csv").iloc[0]
    assert heard.experts == 2 and heard.stated_q05 < 5 < heard.stated_q95
    assert heard.data_q50 == pytest.approx(2.25 / 0.06, rel=0.3)
