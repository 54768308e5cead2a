"""The named curves and the pooled regression."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import jbayes as jb
from tests.pavement.roads import COLUMNS, fit, lines

P = {"initial": 2.0, "rate": 0.1, "growth": 0.05, "change": 0.8, "exponent": 1.5, "midpoint": 9.0, "width": 3.0}
FORMULAS = {
    "linear": (["rate"], lambda age, sign: 2 + sign * 0.1 * age),
    "exponential": (["growth"], lambda age, sign: 2 * np.exp(sign * 0.05 * age)),
    "power": (["change", "exponent"], lambda age, sign: 2 + sign * 0.8 * (age / 10) ** 1.5),
    "sigmoid": (["change", "midpoint", "width"], lambda age, sign: 2 + sign * 0.8 / (1 + np.exp((9 - age) / 3))),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("worsens", "sign"), [("up", 1), ("down", -1)])
def test_formulas(name, worsens, sign):
    names, formula = FORMULAS[name]
    prior = dict.fromkeys(["initial", *names, "traffic", "sigma"], dist.LogNormal())
    model = jb.pavement.curve(name, "iri", "age", prior=prior, covariates="traffic", worsens=worsens)
    for age in (0.0, 7.0):
        found = model.observation(P | {"traffic": 0.2, "sigma": 0.1}, {"age": age, "traffic": 1.5})
        assert found.mean == pytest.approx(formula(age * np.exp(0.3), sign), rel=1e-5)


def test_a_named_curve_drives_every_output(tmp_path):
    roads = lines(30, years=12).assign(pci=lambda t: 120 - 30 * t.iri)
    past = roads[roads.age < 8]
    works = pd.DataFrame({"section": [0], "year": [2018.5]})
    network = fit(past, value="pci", worsens="down", curve="linear", bounds=(0, 120), treatments=works)
    curves, rate = network.curves(), 30 * past.groupby("section").rate.first()
    assert network.forecast(years=2).query("section == 0").eval("q50 >= do_nothing_q50").all()
    assert curves.curve.tolist() == ["linear"] * 30 and curves.formula[1] == "initial - rate * age"
    assert (curves.rate - rate).abs().mean() < 0.2
    later = network.forecast(roads.query("age >= 8 and section > 0"))
    line = curves.initial[later.section].to_numpy() - curves.rate[later.section].to_numpy() * later.age
    np.testing.assert_allclose(later.q50, line, atol=0.15)
    assert later.pci.between(later.q05, later.q95).mean() > 0.8
    life = network.remaining_life(60)
    inside = life.q50.between(1, 25) & (life.section > 0)
    np.testing.assert_allclose(life.q50[inside], ((curves.initial - 60) / curves.rate - 7)[inside], rtol=0.05)
    network.save(tmp_path / "roads")
    loaded = jb.pavement.load(tmp_path / "roads")
    assert loaded.curves().equals(curves) and loaded.forecast()[COLUMNS].equals(network.forecast()[COLUMNS])
    firm = fit(
        past[past.age < 2], value="pci", worsens="down", curve="linear", prior={"rate": (2.9, 3.1)}, backtest=False
    )
    np.testing.assert_allclose(firm.curves().rate, 3, atol=0.05)


def test_pooled_regression_is_least_squares_with_honest_spreads():
    roads = lines(80).assign(kind=lambda t: np.where(t.section < 40, "a", "b"), depth=lambda t: t.section % 7)
    found = fit(roads, family="kind", covariates="depth").regression().set_index(["family", "parameter"])
    own = roads[roads.kind == "b"]
    design = np.column_stack([np.ones(len(own)), own.age, own.depth])
    np.testing.assert_allclose(found["mean"]["b"][:3], np.linalg.lstsq(design, own.iri)[0], atol=1e-9)
    # Depth varies only between sections, so its sd is about that from one mean a section.
    means = own.groupby("section")[["depth", "iri"]].mean()
    assert found.sd["b", "depth"] == pytest.approx(
        np.polyfit(means.depth, means.iri, 1, cov=True)[1][0, 0] ** 0.5, rel=0.3
    )
