"""With --pavement, the tables and the page use the limit of each section's own family."""

import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from jbayes.cli import run
from tests.pavement.roads import lines

TYPES = ["asphalt", "jointed", "continuous"]


def forecast(folder, value, bands):
    roads = lines(30).assign(kind=lambda t: np.array(TYPES)[t.section % 3], reading=value)
    roads.to_csv(folder / "roads.csv")
    options = f"--section section --date year --value reading --worsens up --family kind --no-backtest {bands}".split()
    pavements = [f"--pavement={kind}={kind}" for kind in TYPES]
    assert run(["forecast", str(folder / "roads.csv"), *options, *pavements, "--out", str(folder / "out")]) == 0
    return folder / "out"


@pytest.fixture(scope="module")
def cracking(tmp_path_factory):
    return forecast(tmp_path_factory.mktemp("cracking"), lambda t: 6 * t.iri, "--bands cracking --unit %")


def test_lives_and_chances_are_to_each_familys_limit(cracking):
    network = jb.pavement.load(cracking / "network.jbayes")
    life, ahead = (pd.read_csv(cracking / f"{name}.csv") for name in ("remaining_life", "forecast"))
    for family, limit in enumerate([20, 15, 10]):
        for found, expected, column in (
            (life, network.remaining_life(limit), "q50"),
            (ahead, network.forecast(threshold=limit), "chance_past"),
        ):
            own = found.section % 3 == family
            assert np.allclose(found[column][own], np.asarray(expected[column])[own], atol=1e-3)


def test_the_page_draws_each_sections_limit(cracking, visit):
    page = visit((cracking / "report.html").as_uri())
    assert "20.0 % for asphalt, 15.0 % for jointed, 10.0 % for continuous." in page.inner_text("#life")
    assert "Those are the limits for asphalt." in page.inner_text("#outlook")
    assert page.evaluate("['0', '1', '2'].map((name) => limitOf(sections.names.indexOf(name)))") == [20, 15, 10]


def test_a_family_that_is_not_rated_has_no_life(tmp_path, visit):
    out = forecast(tmp_path, lambda t: 4 * t.iri, "--bands rutting --unit mm")
    life = pd.read_csv(out / "remaining_life.csv")
    assert life.q50.notna().equals(life.section % 3 == 0)
    assert set(pd.read_csv(out / "markov_matrix.csv").family) == {"asphalt"}
    network, bands = jb.pavement.load(out / "network.jbayes"), dict.fromkeys(TYPES) | {"asphalt": [5, 7]}
    whole, own = (np.asarray(network.semi_markov(bands, 5, by).shares["share"]) for by in (None, "family"))
    assert np.array_equal(whole, own)
    page = visit((out / "report.html").as_uri() + "#section=1")
    assert "no remaining life" in page.inner_text("#section-words")
    assert "no limit" in page.inner_text("#families") and "no limit" not in page.inner_text("#next-table")
