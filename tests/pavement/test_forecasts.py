"""Forecasts and what follows from them, against the truth of simulated roads."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from tests.pavement.roads import COLUMNS, fit, lines, with_roads

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
BANDS = jb.pavement.Bands([1.5, 2.2])


@pytest.fixture(scope="module")
def roads():
    table = lines(sections=400, years=14)
    return table.assign(length=1.0 + table.section % 3, kind=np.where(table.rate > 0.06, "fast", "slow"))


@pytest.fixture(scope="module")
def network(roads):
    return fit(roads[roads.age < 8], length="length")


def pinball(actual, quantiles):
    miss = np.asarray(actual)[:, None] - np.asarray(quantiles)
    return np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean()


def test_bands_hold_and_the_median_nears_the_true_models(roads, network):
    later = network.forecast(roads[roads.age >= 8])
    assert (
        0.87 < later.iri.between(later.q05, later.q95).mean() < 0.97
    )  # they allow for a change of pace, which these lack
    slope, level = np.polyfit(np.arange(8), roads[roads.age < 8].iri.to_numpy().reshape(-1, 8).T, 1)
    line = level[later.section] + slope[later.section] * later.age
    assert (later.q50 - later.truth).abs().mean() < 1.08 * (line - later.truth).abs().mean()


def test_rows_come_back_in_their_order(roads, network):
    when = roads[["section", "year"]].sample(50, random_state=0).astype({"year": float})
    when.iloc[3, 1] = np.nan
    found = network.forecast(when, quantiles=[0.025, 0.5])
    assert list(found.columns) == ["section", "year", "q2.5", "q50"] and found.index.equals(when.index)
    assert found.q50.isna().tolist() == when.year.isna().tolist()
    assert (found.q50 - roads.truth[when.index]).abs().mean() < 0.06


def test_chance_past_inverts_the_quantiles(network):
    when = pd.DataFrame({"section": [7], "year": [2022.5]})
    for level in (0.03, 0.5, 0.8):
        value = network.forecast(when, [level]).iloc[0, -1]
        assert network.forecast(when, threshold=value).chance_past[0] == pytest.approx(1 - level, abs=1e-6)


def test_remaining_life(roads, network):
    life, last = network.remaining_life(2.0, horizon=20), roads[roads.age == 7].reset_index()
    truth = ((2.0 - last.truth) / last.rate).clip(0, 20)
    assert truth.between(life.q05, life.q95).mean() > 0.9
    assert life.already_past[last.truth > 2.1].all() and not life.already_past[last.truth < 1.9].any()
    assert (life.loc[life.already_past, COLUMNS] == 0).all().all()
    assert life.capped.any() and (life.q50[life.capped] == 20).all() and life.q95.max() == 20
    inside = life[life.q50.between(1, 19)]
    reached = network.forecast(pd.DataFrame({"section": inside.section, "year": 2017 + inside.q50}))
    np.testing.assert_allclose(reached.q50, 2.0, atol=0.005)
    later = network.remaining_life(2.0, horizon=20, start=2018).q50[inside.index]
    np.testing.assert_allclose(later, inside.q50 - 1, atol=0.1)


def test_outlook_holds_the_true_shares(roads, network):
    found = network.outlook(BANDS, years=6).set_index(["year", "band"])
    later = roads[roads.age >= 8]
    band = pd.cut(later.iri, [0, 1.5, 2.2, 99], labels=["Good", "Fair", "Poor"]).astype(str)
    truth = later.groupby([later.year.astype(float), band]).length.sum() / roads.length[roads.age == 0].sum()
    found = found.loc[truth.index]
    assert (found.share - truth).abs().max() < 0.04 and truth.between(found.q05, found.q95).mean() > 0.85
    # Independent sections would give a far narrower band.
    poor = found.loc[2023.0, "Poor"]
    assert poor.q95 - poor.q05 > 2 * 3.29 * np.sqrt(0.05 / 400)


@pytest.mark.parametrize("by", ["family", "section"])
def test_semi_markov_follows_the_forecast(network, by):
    model, direct = network.semi_markov(BANDS, years=20, by=by), network.forecast(years=20, threshold=2.2)
    poor = model.shares.query("band == 'Poor' and years_ahead > 0").share.to_numpy()
    length = network.sections().length.to_numpy()
    chances = direct.chance_past.to_numpy().reshape(-1, 20)
    assert np.abs(poor - (chances.ravel() if by == "section" else length @ chances / length.sum())).mean() < 0.01
    np.testing.assert_allclose(model.shares.groupby([by, "years_ahead"]).share.sum(), 1)
    np.testing.assert_allclose(model.matrix.groupby([by, "band"]).probability.sum(), 1)
    np.testing.assert_allclose(model.successors.groupby([by, "stay", "band"]).probability.sum(), 1)
    stays = model.holding.groupby([by, "stay", "band"])
    np.testing.assert_allclose(stays.probability.sum() + stays.survival.last(), 1)


def test_holding_times_are_the_true_ones(roads, network):
    holding = network.semi_markov(BANDS, years=60).holding.query("stay == 'entered' and band == 'Fair'")
    good = roads.query("age == 7 and truth < 1.5")
    assert holding.years_held[holding.survival < 0.5].min() == pytest.approx(np.median(0.7 / good.rate), rel=0.25)


def test_overall_outlook(roads, network):
    other = fit(roads[roads.age < 8].assign(index=lambda t: 100 - 20 * t.iri), value="index", worsens="down")
    alone = network.outlook(BANDS, years=3).query("band == 'Good'").share.to_numpy()
    never_poor = jb.pavement.overall_outlook({network: BANDS, other: [1, 0.5]}, years=3)
    np.testing.assert_allclose(never_poor.query("band == 'Good'").share, alone, atol=0.002)
    assert never_poor.query("band == 'Poor'").share.max() < 1e-3
    always_poor = jb.pavement.overall_outlook({network: BANDS, other: [999, 998]}, years=3)
    expected = network.outlook(BANDS, years=3).query("band == 'Poor'").share
    np.testing.assert_allclose(always_poor.query("band == 'Poor'").share, expected, atol=0.002)


def test_default_curve_is_the_median(network):
    curves, forecast = network.curves(), network.forecast()
    median = forecast.query("years_ahead == 4").q50
    np.testing.assert_allclose(curves.initial + curves.change, forecast.query("years_ahead == 10").q50)
    np.testing.assert_allclose(curves.initial + curves.change * 0.4**curves.exponent, median, rtol=0.01)
    np.testing.assert_allclose(network.curves(years=4).query("curve_age == 4").iri, median, rtol=0.01)


def test_backtest_is_a_fit_of_the_past(roads, network):
    result = fit(roads, length="length", find_repairs=False).backtest(2017)
    direct = network.forecast(roads[roads.age >= 8])
    np.testing.assert_allclose(result.forecasts[COLUMNS], direct[COLUMNS], atol=0.01)
    scores = result.scores.set_index("method")
    assert scores.pinball["jbayes"] == pytest.approx(pinball(direct.iri, direct[COLUMNS]), rel=0.01)
    last = roads[roads.age == 7].iri.to_numpy()[direct.section]
    assert scores.mae["last value"] == pytest.approx((direct.iri - last).abs().mean())
    assert scores.pinball["jbayes"] < scores.pinball["last value plus the usual rate"]
    assert result.by_horizon.query("method == 'jbayes'").visits.tolist() == [400] * 6


@pytest.mark.parametrize("trait", [{"family": "kind"}, {"covariates": "rate"}])
def test_a_single_visit_borrows_from_like_roads(roads, trait):
    table = roads[(roads.age < 8) & (roads.section < 150) | (roads.age == 0)]
    found = fit(table, **trait).forecast(roads.query("section >= 150 and age == 8"))
    growth = (found.q50 - roads.query("section >= 150 and age == 0").iri.to_numpy()).groupby(found.kind).mean()
    assert growth["fast"] > 1.6 * growth["slow"]


def test_misreadings_are_shrugged_off():
    clean = 1.2 + 0.06 * np.arange(8) + np.array([1, -1, 0, 2, -2, 1, 0, -1]) * 0.02
    wrong = {f"{k} {x}": np.where(np.arange(8) == k, x, clean) for k in (0, 4, 6, 7) for x in (5, 999, -999)}
    network = fit(with_roads(lines(), clean=clean, dip=np.where(np.arange(8) == 4, 0.7, clean), **wrong))
    median = network.forecast(years=3).query("years_ahead == 3").set_index("section").q50
    np.testing.assert_allclose(median[["dip", *wrong]], median["clean"], atol=0.15)


def test_one_section_shrugs_off_a_gross_error():
    table = lines(1)
    wrong = fit(table.assign(iri=table.iri.where(table.age != 4, 999)))
    np.testing.assert_allclose(wrong.forecast(years=3)[COLUMNS], fit(table).forecast(years=3)[COLUMNS], rtol=0.1)


def test_a_jump_that_lasts_is_believed():
    network = fit(with_roads(lines(), jump=[1.0, 1.05, 1.1, 1.15, 1.2, 1.25, 2.3, 2.35]))
    assert 2.3 < network.forecast(years=1).set_index("section").q50["jump"] < 2.7


def test_a_survey_that_read_high_is_discounted():
    table = lines(years=10, noise=0.02)
    bias = np.array([0, 0.06, -0.06, 0.05, -0.05, 0, 0.06, -0.06, 0.12, 0])[table.age]
    found = fit(table.assign(iri=table.iri + bias)[table.age < 9]).forecast(table[table.age == 9])
    assert abs((found.q50 - found.truth).mean()) < 0.07


def test_a_few_calm_years_leave_room_for_a_faster_pace():
    table = lines(years=9)
    calm = table.assign(iri=table.iri - 0.35 * table.rate * np.minimum(table.age, 3))
    later = fit(calm[calm.age < 4]).forecast(calm[calm.age >= 4])
    assert later.iri.between(later.q05, later.q95).mean() > 0.76


def test_units_direction_and_row_order_change_nothing():
    table = lines(40)
    expected = fit(table).forecast()[COLUMNS].to_numpy()
    shuffled = fit(table.sample(frac=1, random_state=0).assign(iri=lambda t: t.iri * 1024))
    np.testing.assert_allclose(shuffled.forecast()[COLUMNS] / 1024, expected, rtol=1e-3)
    mirrored = fit(table.assign(iri=-table.iri), worsens="down")
    np.testing.assert_allclose(-mirrored.forecast()[COLUMNS[::-1]], expected, rtol=1e-3)


def test_renaming_sections_changes_nothing(monkeypatch):
    """Even where only a sample of them is learned from."""
    monkeypatch.setattr("jbayes.pavement.model.fitting._MOST_PIECES", 40)
    monkeypatch.setattr("jbayes.pavement.model.learning._BLEND_PAIRS", 500)
    table, names = lines(100), np.random.default_rng(0).permutation(100)
    expected, renamed = (
        fit(x, backtest=False).remaining_life(2.5) for x in (table, table.assign(section=names[table.section]))
    )
    np.testing.assert_allclose(renamed[COLUMNS].iloc[names], expected[COLUMNS], rtol=1e-9)


def test_a_forecast_that_fails_its_backtest_is_not_ok(network):
    table = lines(years=10)
    changed = fit(table.assign(iri=table.iri + 0.3 * (table.age - 7).clip(0)))
    assert set(changed.sections().status) == {"failed_backtest"} and "fails this test" in changed.verdict
    assert set(network.sections().status) == {"ok"}
    assert "no backtest" in fit(lines(years=1)).verdict and "not a fair test" in fit(lines(years=2)).verdict


def test_the_backtest_sets_shares_past_a_limit_against_the_true_ones(roads, network):
    result = network.backtest(threshold=1.6)
    within = roads.query("year == @result.cutoff and iri <= 1.6").section
    truth = roads[roads.section.isin(within) & roads.year.between(result.cutoff + 1, 2017)].groupby("year").iri
    np.testing.assert_allclose(result.passing.observed_share, truth.apply(lambda iri: (iri > 1.6).mean()))
    np.testing.assert_allclose(result.passing.forecast_share, result.passing.observed_share, atol=0.04)


def awkward():
    table = lines(60)
    return {
        "whole numbers": (table.assign(iri=(4 * table.iri).round()), "up", (0, np.inf)),
        "mostly zeros": (table.assign(iri=(30 * (table.iri - 1.5)).clip(0).round()), "up", (0, np.inf)),
        "a full index": (table.assign(iri=(160 - 60 * table.iri).clip(0, 100).round()), "down", (0, 100)),
        "all tied": (table.assign(iri=2.0), "up", (0, np.inf)),
        "all zero": (table.assign(iri=0), "up", (0, np.inf)),
        "improving": (table.assign(iri=5 - table.iri), "up", (0, np.inf)),
        "single visits": (table[table.age == table.section % 8], "up", (0, np.inf)),
        "one section": (table[table.section == 0].assign(iri=lambda t: 110 - 12 * t.iri), "down", (0, 100)),
        "one reading": (table[:1], "up", (0, np.inf)),
        "a long history": (
            pd.DataFrame({"section": 0, "year": np.arange(80) / 4, "iri": np.linspace(1, 2, 80)}),
            "up",
            (0, 9),
        ),
    }


@pytest.mark.parametrize("case", awkward())
def test_forecasts_keep_their_promises(case):
    table, worsens, (low, high) = awkward()[case]
    network, sign = fit(table, worsens=worsens), 1 if worsens == "up" else -1
    found = network.forecast(years=25)[COLUMNS].to_numpy().reshape(len(network), 25, 5)
    assert low <= found.min() and found.max() <= high and np.all(np.diff(found) >= 0)
    assert np.all(sign * np.diff(found[..., 2]) >= 0)
    free = (found[:, 1:, 0] > network.bounds[0]) & (found[:, 1:, 4] < network.bounds[1])
    width = found[..., 4] - found[..., 0]
    assert np.all((width[:, -1] >= width[:, 0])[free[:, -1]])
    limit = table.iri.median() + sign * 0.5
    life = network.remaining_life(limit)[COLUMNS].to_numpy()
    assert np.all(np.diff(life) >= 0) and life.min() >= 0 and life.max() <= 30
    outlook = network.outlook([limit], years=2)
    assert np.all(np.diff(outlook.query("band == 'Good'").share) <= 1e-12)
    np.testing.assert_allclose(outlook.groupby("years_ahead").share.sum(), 1)
    assert np.all(outlook.q05 <= outlook.q95)
    np.testing.assert_allclose(network.semi_markov([limit], years=5).shares.groupby("years_ahead").share.sum(), 1)
    assert set(network.sections().status) <= {"ok", "mostly_prior"}


def test_an_expert_sets_the_rate_where_data_cannot():
    network = fit(lines(3, years=1), prior={"rate": (0.18, 0.22)})
    assert (network.sections().status == "mostly_prior").all()
    assert network.curves().change.median() == pytest.approx(2.0, rel=0.1)


def test_the_example_runs(capsys):
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "pavement_network.py"))
    assert "Network of iri in 1,000 sections" in capsys.readouterr().out
