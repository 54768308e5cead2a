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


def test_a_network_of_format_2_keeps_the_rows_and_repairs_that_it_had(request):
    """It has a zero among good readings, and a treatment of the types "7,3" that it did not count."""
    old = jb.pavement.load(request.path.with_name("format-2.jbayes"))
    assert (old.readings().iri == 0).sum() == 1 and old.repairs().treatment.dropna().tolist() == ["7"]
    assert old.forecast(years=1).q50.sum() == pytest.approx(10.12226, abs=1e-4)


def test_zeros_among_noisy_readings_are_left_out():
    table = lines(40).assign(iri=np.random.default_rng(0).uniform(40, 85, 320))
    table.loc[::23, "iri"] = 0
    assert flawed(table, Flaw.ZERO, worsens="down") == list(range(0, 320, 23))


def test_intervals_name_sections():
    table = lines(2).assign(section=lambda t: pd.cut(t.section, [-1, 0, 1]))
    assert assembled(table).keys["section"].to_list() == ["(-1, 0]", "(0, 1]"]
