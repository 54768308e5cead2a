"""What is left out of the histories, and which treatments count. No model is fitted, so these are quick."""

import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from jbayes.pavement.data.flaws import Flaw
from tests.pavement.roads import assembled, lines, with_roads


def flawed(table, flaw, **roles):
    return np.flatnonzero(assembled(table, **roles).flaws == flaw).tolist()


def falling(sections=40):
    table = lines(sections)
    return table.assign(iri=(110 - 25 * table.iri).clip(20, 100))


@pytest.mark.parametrize(("table", "worsens"), [(lines(40), "up"), (falling(), "down")], ids=["up", "down"])
@pytest.mark.parametrize("bounds", [None, (0, 100)])
def test_zeros_among_good_readings_are_left_out(table, worsens, bounds):
    zeros = [0, 1, 11, 12, 23, 35, 44, *range(48, 56), 62, 63]  # first, between, last, and all of a section's
    table = table.assign(iri=table.iri.mask(table.index.isin(zeros), 0))
    assert flawed(table, Flaw.ZERO, worsens=worsens, bounds=bounds) == zeros
    assert flawed(table, Flaw.ZERO, worsens=worsens, find_errors=False) == []


def test_roads_that_wear_down_to_zero_keep_it():
    worn = {f"worn {k}": [30, 20, 9 + k, 0, 0, 100, 97] for k in range(5)}
    table = with_roads(falling().assign(iri=lambda t: t.iri - 2 * t.age), **worn, missed=[90, 88, 0, 85])
    assert flawed(table, Flaw.ZERO, worsens="down") == [len(table) - 2]


def test_roads_with_no_cracks_keep_their_zeros():
    table = lines(60)
    cracking = np.maximum(table.age - table.section % 7, 0) * 100 * table.rate
    table = with_roads(table.assign(iri=cracking.round()), overlaid=[20, 30, 0, 0, 2], sudden=[0, 0, 40, 45])
    assert not assembled(table).flaws.any()


@pytest.mark.parametrize(
    ("scale", "worsens", "slips"),
    [
        (lambda t: (13 - 3 * t.iri).round().clip(1, 10), "down", [77, 77, 17]),
        (lambda t: (11 - 3 * t.iri).round().clip(1, 8), "down", [12, 66]),
        (lambda t: (135 - 30 * t.iri).clip(5, 100), "down", [108, 850]),
        (lambda t: (2 * t.iri).round().clip(1, 5), "up", [44]),
        (lambda t: t.iri, "up", [135, 14]),
    ],
)
def test_readings_off_the_scale_are_left_out(scale, worsens, slips):
    table = lines(60).assign(iri=scale)
    assert flawed(table, Flaw.OFF_SCALE, worsens=worsens) == []
    table.loc[8 : 7 + len(slips), "iri"] = slips
    assert flawed(table, Flaw.OFF_SCALE, worsens=worsens) == list(range(8, 8 + len(slips)))
    assert flawed(table, Flaw.OFF_SCALE, worsens=worsens, bounds=(None, 1000)) == []


def test_one_road_may_be_far_better_or_worse_than_the_rest():
    assert not assembled(with_roads(lines(40), gravel=[14, 15, 17])).flaws.any()
    poor = lines(40).assign(iri=lambda t: 70 - 12 * t.iri)
    assert not assembled(with_roads(poor, rebuilt=[45, 42, 100, 98]), worsens="down").flaws.any()


@pytest.mark.parametrize(
    ("restoring", "yes", "no"),
    [
        (7, ["7", "7,3", "3, 7", "12;07", "3 7", "3/7", "3+7", "3|7"], ["17", "3,71", "7.5", "7 inch patch"]),
        (
            "overlay",
            ["Mill, Overlay", "mill and overlay", "Mill & Overlay", "seal, overlay"],
            ["Overlay, thin", "Thin overlay"],
        ),
        ("Patch, full depth", ["patch, FULL depth", "Seal; Patch, full depth"], ["Patch", "Patch, skin"]),
        ("mill/overlay", ["Mill/Overlay"], ["Mill"]),
    ],
)
def test_a_cell_may_hold_several_types(restoring, yes, no):
    works = pd.DataFrame({"section": range(len(yes + no)), "year": 2012, "type": yes + no})
    histories = assembled(lines(20), treatments=works, treatment_type="type", restoring=restoring)
    assert histories.works.section.tolist() == list(range(len(yes)))


def test_a_rating_repeated_with_its_old_date_is_one_visit():
    table = lines(5)
    once, thrice = (assembled(rows).visits for rows in (table, pd.concat([table, table[::2], table[::4]])))
    assert once.time.tolist() == thrice.time.tolist() and once.value.tolist() == thrice.value.tolist()


def test_a_road_built_before_1901_has_its_age():
    assert assembled(lines(1, years=2).assign(built=1889), built="built").visits.age.tolist() == [121, 122]


def test_mixed_ids_meet_treatments_with_numbers():
    table = lines(3).assign(section=lambda t: pd.Categorical(t.section.map({0: 7, 1: "A4", 2: 12})))
    histories = assembled(table, treatments=pd.DataFrame({"section": [12], "year": [2012]}))
    assert histories.keys["section"].to_list() == ["7", "12", "A4"] and histories.works.section.tolist() == [1]


def test_a_network_of_format_2_is_refitted_from_all_its_rows(request):
    """It has a zero among good readings, and a treatment of the types "7,3"."""
    old = jb.pavement.load(request.path.with_name("format-2.jbayes"))
    assert old.input_rows["surveys"] == len(old.readings()) + 1 == 40 and "stands for no reading" in str(
        old.audit().reason.tolist()
    )
    assert old.repairs().treatment.dropna().tolist() == ["7", "7,3"] and old.settings.restoring == ["7"]
    assert old.forecast(years=1).q50.sum() == pytest.approx(10.12, rel=0.05)  # as it was when it was saved


def test_a_last_reading_in_another_unit_is_no_repair():
    table = lines(40).assign(iri=lambda t: 63.36 * t.iri)
    table.loc[7, "iri"] /= 63.36
    assert flawed(table, Flaw.OFF_SCALE) == [7] and not assembled(table).found.any()


def test_two_surveys_far_apart_show_their_repairs():
    rng = np.random.default_rng(5)
    before = rng.uniform(15, 95, 300)
    is_repaired = (before < 50) & (rng.random(300) < 0.45)
    after = np.where(is_repaired, rng.normal(93, 3, 300), before - rng.normal(12, 9, 300)).clip(1, 100)
    table = pd.DataFrame(
        {"section": np.tile(np.arange(300), 2), "year": np.repeat([2012, 2020], 300), "iri": np.r_[before, after]}
    )
    np.testing.assert_array_equal(assembled(table, worsens="down").found[1::2], is_repaired)


def test_zeros_among_noisy_readings_are_left_out():
    table = lines(40).assign(iri=np.random.default_rng(0).uniform(40, 85, 320))
    table.loc[::23, "iri"] = 0
    assert flawed(table, Flaw.ZERO, worsens="down") == list(range(0, 320, 23))


def test_intervals_name_sections():
    table = lines(2).assign(section=lambda t: pd.cut(t.section, [-1, 0, 1]))
    assert assembled(table).keys["section"].to_list() == ["(-1, 0]", "(0, 1]"]
