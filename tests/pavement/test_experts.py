"""What experts say, and the tables that explain a forecast."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import jbayes as jb
from jbayes.cli import beliefs
from tests.pavement.roads import fit, lines

ONE_SURVEY = lines(40, years=1).assign(kind=lambda t: np.where(t.section % 2, "thin", "thick"))


def yearly(network):
    forecast = network.forecast().set_index("section")
    return (forecast.query("years_ahead == 10").q50 - network.sections().last_value) / 10


def test_a_rate_by_family_acts_on_that_family():
    rates = yearly(fit(ONE_SURVEY, family="kind", prior={"rate": {"thin": (0.19, 0.21), "thick": (0.047, 0.053)}}))
    np.testing.assert_allclose([rates[1::2].median(), rates[::2].median()], [0.2, 0.05], rtol=0.12)


def test_a_stated_life_is_the_life():
    network = fit(
        ONE_SURVEY.assign(iri=ONE_SURVEY.iri.mask(ONE_SURVEY.section == 0, 1.0)),
        prior={"life": {"from": 1.0, "to": 2.7, "years": (11, 13)}},
    )
    assert network.remaining_life(2.7).q50[0] == pytest.approx(12, rel=0.07)
    assert network.experts().prior_weight[0] > 0.99


def test_readings_take_weight_from_an_expert_and_dispute_a_wrong_one():
    few, many = (
        fit(lines(*size), prior={"rate": (0.12, 0.24)}, backtest=False).experts().iloc[0] for size in ((3, 2), (300, 8))
    )
    assert few.prior_weight > 0.7 and many.prior_weight < 0.1 and many.conflict and not few.conflict
    assert many.data_q05 < 0.065 and many.data_q95 > 0.055 and many.q50 == pytest.approx(0.06, rel=0.2)


def test_a_mixture_follows_the_expert_who_was_right_and_a_group_is_one_prior():
    said = {"rate": [(0.055, 0.065), (0.3, 0.4)]}
    mixture, group = (
        fit(lines(8, 4), prior=said, pool_experts=how, backtest=False).experts().iloc[0] for how in ("mixture", "group")
    )
    assert 0.055 < mixture.q50 < 0.065 and mixture.prior_weight > 0.8 and not mixture.conflict
    assert (group.experts, mixture.experts) == (1, 2) and group.prior_weight < 0.3


def test_an_elicited_prior_is_taken_in_python_and_from_a_file(tmp_path):
    said = {"rate": jb.elicit.from_quantiles({0.05: 0.1, 0.95: 0.2}, dist.LogNormal)}
    jb.pavement.write_prior(said, tmp_path / "prior.toml")
    direct, from_file = (fit(ONE_SURVEY, prior=x) for x in (said, beliefs.prior(tmp_path / "prior.toml", "up", None)))
    assert direct.forecast().equals(from_file.forecast()) and yearly(direct).median() == pytest.approx(0.141, rel=0.12)


def test_an_encoding_matrix_sets_the_effect_of_traffic():
    cells = [(who, age, cars) for who in (0.9, 1.1) for age in (0, 10) for cars in (1000, 8000)]
    matrix = pd.DataFrame(cells, columns=["expert", "age", "cars"])
    matrix["iri"] = 1.1 + matrix.expert * matrix.age * np.where(matrix.cars > 1000, 0.12, 0.06)
    table = ONE_SURVEY.assign(cars=np.where(ONE_SURVEY.section % 2, 8000, 1000))
    rates = yearly(fit(table, covariates="cars", experts=matrix))
    assert 0.055 < rates[::2].median() < 0.08 and 0.09 < rates[1::2].median() < 0.13


def test_effects_and_influence_tell_the_truth():
    rng, table = np.random.default_rng(4), lines(300)
    cars, is_fast = rng.lognormal(8, 0.7, 300)[table.section], table.section % 2 == 1
    factor = (cars / np.exp(8)) ** 0.5 * np.where(is_fast, 2, 1)
    table = table.assign(
        cars=cars, kind=np.where(is_fast, "fast", "slow"), iri=table.iri + (factor - 1) * table.rate * table.age
    )
    network = fit(
        table[(table.section > 9) | (table.age <= table.section)], family="kind", covariates="cars", backtest=False
    )
    effects = network.effects().set_index("of")
    np.testing.assert_allclose(effects.q50, [0.12, 0.06, 2**0.5], rtol=0.13)
    assert effects.q05["cars"] - 0.03 < 2**0.5 < effects.q95["cars"] + 0.03
    influence, own = network.influence(), table[table.section == 50]
    assert influence.data_rate[50] == pytest.approx(np.polyfit(own.year, own.iri, 1)[0])
    assert influence.data_weight[0] == 0 and influence.data_weight[1] < influence.data_weight[7]
    ends = np.sort(influence[["prior_rate", "data_rate"]][10:], axis=1).T
    assert influence.rate[10:].between(0.9 * ends[0], 1.1 * ends[1]).mean() > 0.9


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"rate": {"gravel": (1, 2)}}, "family 'gravel'"),
        ({"rate": (0.2, 0.1)}, "5% and 95%"),
        ({"life": (10, 20)}, "A life is a dict"),
        ({"life": {"from": 2, "to": 1, "years": (5, 9)}}, "better value to a worse"),
    ],
)
def test_refusals(prior, message):
    with pytest.raises(ValueError, match=message):
        fit(ONE_SURVEY, prior=prior)
