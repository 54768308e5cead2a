"""Treatments, programmes and budgets, on roads whose truth is known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import jbayes as jb
from jbayes.pavement import Treatment
from jbayes.pavement.planning import choosing
from tests.pavement.roads import fit, lines

BANDS = [1.5, 2.2]
CATALOGUE = [Treatment("overlay", cost=10), Treatment("grind", cost=4, between=(1.3, 2.4))]


def restored(kind, before):
    return np.where(kind == "overlay", 0.8, 0.7 * before)


@pytest.fixture(scope="module")
def roads():
    """Half were treated in mid-2015. A road that is ground then ages 1.6 times as fast."""
    table = lines(400, years=12)
    table["kind"] = np.array(["overlay", "grind", "", ""])[table.section % 4]
    since, noise = table.age - 5.5, table.iri - table.truth
    is_after, before = (since > 0) & (table.kind != ""), table.truth - table.rate * since
    table["rate"] *= np.where(is_after & (table.kind == "grind"), 1.6, 1)
    table["truth"] = table.truth.mask(is_after, restored(table.kind, before) + table.rate * since)
    return table.assign(iri=table.truth + noise, length=1.0 + table.section % 3, route=table.section // 100)


@pytest.fixture(scope="module")
def settings(roads):
    works = roads.query("age == 0 and kind != ''").assign(year=2015.5)[["section", "year", "kind"]]
    return {
        "treatments": works,
        "treatment_type": "kind",
        "restoring": ["overlay", "grind"],
        "length": "length",
        "backtest": False,
    }


@pytest.fixture(scope="module")
def network(roads, settings):
    return fit(roads, **settings, keep="route")


def test_each_type_has_its_own_effect_and_life(roads, network):
    found = network.treatments(1.5).set_index("treatment")
    np.testing.assert_allclose(found.after_q50[:2], [0.8, 0.7 * found.before["grind"]], atol=0.07)
    assert found.pace_q05["grind"] > found.pace_q95["overlay"]
    new = roads.query("age == 6 and kind != ''")
    lives = ((1.5 - new.truth) / new.rate + 0.5).clip(0).groupby(new.kind).median()
    np.testing.assert_allclose(found.life_q50[lives.index], lives, rtol=0.2, atol=1)


def test_a_programme_takes_effect_in_its_own_year(roads, settings, network):
    smooth, rough = roads.query("age == 11").set_index("section").truth.agg(["idxmin", "idxmax"])
    planned = pd.DataFrame({"section": [smooth, rough, 7], "year": 2024, "kind": ["overlay", "overlay", "seal"]})
    more = {"treatments": pd.concat([settings["treatments"], planned]), "restoring": ["overlay", "grind", "seal"]}
    programmed = fit(roads, **settings | more, catalogue=[Treatment("seal", after=(1.0, 1.2))])
    outlook, alone = programmed.outlook(BANDS), network.outlook(BANDS)
    np.testing.assert_allclose(outlook.do_nothing_share, alone.share, atol=1e-3)
    assert outlook.query("year < 2024").eval("share == do_nothing_share").all()
    assert outlook.query("year >= 2024 and band == 'Poor'").eval("share < do_nothing_share").all()
    then = programmed.forecast().query("year == 2024").set_index("section")
    assert then.q50[rough] < 1.1
    assert then.q50[smooth] < then.do_nothing_q50[smooth] + 0.05
    assert 1.05 < then.q50[7] < 1.2
    assert programmed.semi_markov(BANDS).shares.equals(programmed.do_nothing().semi_markov(BANDS).shares)


def test_budgets_are_kept_and_more_is_never_worse(network):
    plans = [network.plan(CATALOGUE, BANDS, budget, years=4) for budget in (0, 9, 100, [300, 0, 300, 100], 400)]
    assert plans[0].works.empty and plans[0].outlook.share.equals(network.outlook(BANDS, 4).share)
    assert np.all(np.diff([plan.works.benefit.sum() for plan in plans]) > 0)
    for plan in plans[1:]:
        assert (plan.spending.spent <= plan.spending.budget).all() and plan.works.section.is_unique
        assert plan.works.query("treatment == 'grind'").condition.between(1.3, 2.4).all()
        assert (plan.works.route == plan.works.section // 100).all()
        gain = (plan.outlook.share - plan.outlook.do_nothing_share).groupby(plan.outlook.band).sum()
        assert (gain["Good"] - gain["Poor"]) * network.sections().length.sum() == pytest.approx(
            plan.works.benefit.sum(), rel=0.02
        )


def true_benefit(now, works, years):
    """Length times years in better bands, by the roads' true rates."""
    road, ahead = now.loc[works.section], np.arange(1, years + 1)
    truth, rate, kind, year = (
        np.asarray(x)[:, None] for x in (road.truth, road.rate, works.treatment, works.years_ahead)
    )
    own = rate / np.where(road.kind.to_numpy()[:, None] == "grind", 1.6, 1) * np.where(kind == "grind", 1.6, 1)
    treated = restored(kind, truth + rate * year) + own * (ahead - year)
    gains = (np.searchsorted(BANDS, truth + rate * ahead) - np.searchsorted(BANDS, treated)) * (ahead >= year)
    return gains.sum(1) @ road.length


def test_the_plan_beats_worst_first_at_equal_cost(roads, network):
    now, rows = roads.query("age == 11").set_index("section"), []
    waiting = list(now.iri.sort_values(ascending=False).index)
    for year in range(1, 11):
        left = 150
        for section in waiting.copy():
            if 10 * now.length[section] <= left:
                left -= 10 * now.length[section]
                rows.append((waiting.pop(waiting.index(section)), year, "overlay"))
    worst_first = true_benefit(now, pd.DataFrame(rows, columns=["section", "years_ahead", "treatment"]), 10)
    assert true_benefit(now, network.plan(CATALOGUE, BANDS, 150).works, 10) > 1.05 * worst_first


def test_the_budget_that_holds_a_target(network):
    plan = network.plan(CATALOGUE, BANDS, years=4, target=0.1, by=2)
    assert 0.095 < plan.outlook.query("band == 'Poor' and years_ahead >= 2").share.max() < 0.1005
    less = network.plan(CATALOGUE, BANDS[1:], 0.9 * plan.budget, years=4).outlook
    assert less.query("band == 'Poor' and years_ahead >= 2").share.max() > 0.1
    with pytest.raises(ValueError, match="No budget holds"):
        network.plan(CATALOGUE[1:], BANDS, years=4, target=0.01)


def test_a_target_is_of_the_rated_length(roads):
    network = fit(roads.assign(kind=roads.section % 2), family="kind", backtest=False)
    plan = network.plan([Treatment("new", 1, after=(0.7, 0.9))], {0: BANDS, 1: None}, years=2, target=0.05)
    assert 0.045 < plan.outlook.query("band == 'Poor' and years_ahead > 0").share.max() < 0.0502


def test_a_treatment_that_restores_nothing_is_not_bought(network):
    for useless in Treatment("paint", 1, after=(9, 12)), Treatment("paint", 1, restores=0.001):
        assert network.plan([useless], BANDS, 100, years=2).works.empty


def random_problem(sections, years, seed):
    rng = np.random.default_rng(seed)
    section, year = np.indices((sections, years)).reshape(2, -1)
    cost = rng.lognormal(0, 0.5, sections)[section]
    usage = sparse.csc_array((cost, (year, np.arange(len(cost)))))
    value = cost * rng.lognormal(0, 0.5, sections)[section] * rng.uniform(0.7, 1, len(cost)) * 0.9**year
    return choosing.IntegerProgramme(
        section, value, usage, np.full(years, 0.6 * sections / years), np.zeros(0), np.zeros((years, 0))
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_small_choice_is_that_of_brute_force(seed):
    problem = random_problem(8, 2, seed)
    every = np.eye(3)[np.array(list(product(range(3), repeat=8)))][..., 1:].reshape(-1, 16)
    allowed = np.all(every @ problem.usage.T <= problem.limits, axis=1)
    assert problem.value[choosing.choose(problem)].sum() == pytest.approx(
        (every @ problem.value)[allowed].max(), rel=0.005
    )


def test_a_large_choice_is_near_the_bound_of_all_choices():
    problem = random_problem(2500, 6, 0)
    chosen = choosing.choose(problem)
    rules = sparse.vstack([problem.usage, sparse.csc_array((np.ones(15000), (problem.section, np.arange(15000))))])
    bound = -optimize.linprog(-problem.value, rules, np.r_[problem.limits, np.ones(2500)], method="highs-ipm").fun
    assert (
        np.all(problem.usage[:, chosen].sum(axis=1) <= problem.limits + 1e-6)
        and np.bincount(problem.section[chosen]).max() == 1
    )
    assert problem.value[chosen].sum() > 0.995 * bound


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"catalogue": [Treatment("overlay")], "budget": 1}, "each with its cost"),
        ({"catalogue": [Treatment("slurry", 1)], "budget": 1}, "no treatment 'slurry'"),
        ({"catalogue": [Treatment("overlay", 1, families="gravel")], "budget": 1}, "family 'gravel'"),
        ({"catalogue": CATALOGUE}, "either a budget or a target"),
        ({"catalogue": CATALOGUE, "budget": [1, 2]}, "one number or 10"),
        ({"catalogue": CATALOGUE, "budget": 1, "start": 2019}, "before the latest survey, 2021"),
        ({"catalogue": CATALOGUE, "target": 5}, "such as 0.05"),
    ],
)
def test_refusals(network, arguments, message):
    with pytest.raises(ValueError, match=message):
        network.plan(bands=BANDS, **arguments)


def test_a_plan_is_saved_with_its_works(network, tmp_path):
    planned = network.plan(CATALOGUE, BANDS, 50, years=2).network
    planned.save(tmp_path / "roads")
    assert jb.pavement.load(tmp_path / "roads").forecast().equals(planned.forecast())
