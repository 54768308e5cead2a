from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jbayes.cli import commands, ready_models
from tests.truth import dense_grid, of_distribution, worst_miss


def summary():
    return pd.read_csv("fit/summary.csv", dtype={"id": str})


def test_every_model_in_the_help_can_be_built():
    assert set(commands.MODELS) == set(ready_models._MODELS)


def test_linear_is_least_squares(jbayes):
    age, iri = np.array([1, 3, 4, 7, 9.5]), np.array([1.0, 1.15, 1.1, 1.4, 1.45])
    rows = pd.DataFrame({"ID": "0101", "Age": age, "IRI": iri})
    Path("rows.csv").write_text(rows.to_csv(sep=";", decimal=",", index=False) + "0101;5;closed\n")
    Path("new.csv").write_text("id,age\n101,20\n")
    printed = jbayes("fit linear rows.csv --section id --value iri --covariate age --predict new.csv")
    line = stats.linregress(age, iri)
    assert worst_miss(summary(), {"age": of_distribution(stats.t(3, line.slope, line.stderr))}) < 1e-6
    assert pd.read_csv("fit/predictions.csv").q50[0] == pytest.approx(line.intercept + 20 * line.slope)
    assert "row 7: iri is not a number ('closed')" in printed and summary().id[0] == "0101"
    assert pd.read_csv("fit/audit.csv").input_row.tolist() == [7]


def test_counts_with_an_experts_prior(jbayes):
    Path("cracks.csv").write_text("km,cracks\n1.5,3\n2.5,6\nTotal,9\n")
    Path("prior.toml").write_text("\ufeff[Rate]\nmean = 2\nsd = 1\n", "utf-8")
    jbayes("fit poisson cracks.csv --value cracks --exposure km --prior prior.toml")
    assert worst_miss(summary(), {"rate": of_distribution(stats.gamma(4 + 9, scale=1 / (2 + 4)))}) < 1e-6


def test_no_prior_is_jeffreys(jbayes):
    Path("tests.csv").write_text("passed\nyes\nno\nYes\nyes\n")
    assert "Jeffreys" in jbayes("fit bernoulli tests.csv --value passed")
    assert worst_miss(summary(), {"p": of_distribution(stats.beta(3.5, 1.5))}) < 1e-6
    Path("lives.csv").write_text("years,failed\n3,1\n8,1\n4,1\n10,0\n")
    jbayes("fit exponential lives.csv --value years --failed failed")
    assert worst_miss(summary(), {"rate": of_distribution(stats.gamma(3, scale=1 / 25))}) < 0.05


def test_censored_lifetimes(jbayes):
    time, failed = np.array([3, 7, 9, 12, 12.0]), np.array([1, 1, 1, 0, 0])
    pd.DataFrame({"years": time, "failed": failed}).to_excel("pumps.xlsx", index=False)
    shape, scale = stats.gamma(4, scale=0.5), stats.gamma(4, scale=4)
    points = [f"low = {each.ppf(0.05)}\nhigh = {each.ppf(0.95)}\n" for each in (shape, scale)]
    Path("prior.toml").write_text("[shape]\n{}[scale]\n{}".format(*points))
    jbayes("fit weibull pumps.xlsx --value years --failed failed --prior prior.toml")

    def log_density(k, s):
        law = stats.weibull_min(k, scale=s)
        rows = sum(law.logpdf(t) if event else law.logsf(t) for t, event in zip(time, failed, strict=True))
        return rows + shape.logpdf(k) + scale.logpdf(s)

    truth = dense_grid(log_density, shape=np.linspace(0, 9, 500), scale=np.linspace(0, 100, 900))
    assert worst_miss(summary(), truth) < 0.05


@pytest.mark.parametrize(
    ("line", "prior", "message"),
    [
        ("binomial", None, "needs --trials"),
        ("bernoulli", None, "No section could be fitted"),
        ("normal --failed x", None, "--failed does not apply"),
        ("lognormal --shape 2", None, "--shape does not apply"),
        ("weibull --shape -2", None, "shape must be"),
        ("weibull --after seen", None, "row 2: seen is not a number ('?')"),
        ("poisson", "[speed]\nlow = 1\nhigh = 2", "has [speed], but the poisson model takes one each of ['rate']"),
        ("poisson", "[rate]\nlow = 0,1\nhigh = 2", "not valid TOML"),
        ("poisson", "[rate]\nlow = 3\nhigh = 2", "low under high"),
        ("poisson", "[rate]\nlow = '1'\nhigh = 2", "not a number"),
        ("poisson", "rate = 2", "must be a table with low and high"),
        ("bernoulli", "[p]\nlow = 10\nhigh = 30", "[p] in prior.toml"),
    ],
)
def test_refusals(jbayes, line, prior, message):
    Path("rows.csv").write_text("x,seen\n1,?\n2,0.5\n")
    Path("prior.toml").write_text(prior or "")
    assert message in jbayes(f"fit {line} rows.csv --value x" + " --prior prior.toml" * bool(prior), fails=True)
    assert not Path("fit").exists()


def test_ids_that_are_numbers_come_first_and_in_order(jbayes):
    Path("tests.csv").write_text("id,passed\nA4,1\n10,1\n2,0\n2,0\n")
    Path("prior.toml").write_text("[p]\nmean = 0.5\nsd = 0.25\n")
    jbayes("fit bernoulli tests.csv --section id --value passed --prior prior.toml")
    assert summary().id.tolist() == ["2", "10", "A4"]
    np.testing.assert_allclose(summary()["mean"], [1.5 / 5, 2.5 / 4, 2.5 / 4])


def test_an_interval_with_no_end_is_a_survivor(jbayes):
    Path("lives.csv").write_text("found,seen\n3,\n8,\n4,\n,10\n")
    Path("prior.toml").write_text("[rate]\nmean = 0.2\nsd = 0.1\n")
    jbayes("fit exponential lives.csv --value found --after seen --prior prior.toml")
    assert worst_miss(summary(), {"rate": of_distribution(stats.gamma(4 + 3, scale=1 / (20 + 25)))}) < 0.05


def test_counts_of_units_under_stress_with_a_known_shape(jbayes):
    """Under Jeffreys' prior, each of two stresses has a scale⁻² that is an independent gamma variable."""
    Path("lives.csv").write_text("Hours,Failed,Hot,Units\n5,yes,0,6\n9,no,0,20\n2,yes,1,9\n3,yes,1,4\n1,yes,1,0\n")
    Path("new.csv").write_text("hot\n0\n")
    jbayes(
        "fit weibull lives.csv --value hours --failed failed --covariate hot --weight units --shape 2 --predict new.csv"
    )
    cool, hot = 6 * 5**2 + 20 * 9**2, 9 * 2**2 + 4 * 3**2
    assert worst_miss(summary(), {"scale": of_distribution(stats.gengamma(6, -2, scale=cool**0.5))}) < 0.05
    effect = np.log(stats.betaprime(6, 13, scale=hot / cool).median()) / 2
    assert summary().q50[1] == pytest.approx(effect, abs=0.01) and pd.read_csv("fit/diagnostics.csv").n[0] == 39
    assert pd.read_csv("fit/predictions.csv").q50[0] == pytest.approx(stats.lomax(6, scale=cool).median() ** 0.5, 0.01)


def test_a_missing_count_is_not_passed_over(jbayes):
    Path("tests.csv").write_text("id,passed,units\nA,1,30\nA,0,10\nB,1,\nB,0,4\n")
    assert "units empty" in jbayes("fit bernoulli tests.csv --section id --value passed --weight units")
    assert pd.read_csv("fit/diagnostics.csv").status.tolist() == ["ok", "invalid_data"]
    assert summary()["mean"][0] == pytest.approx(30.5 / 41)
