"""Several measures together, and what is carried to other systems."""

import numpy as np
import pytest

import jbayes as jb
from jbayes.pavement import Rating, federal_bands, federal_bands_by_family
from tests.pavement.roads import fit, highway, lines

IRI, RUT = federal_bands("iri", "m/km"), federal_bands("rutting", "mm")


@pytest.fixture(scope="module")
def roads():
    """Rutting follows the same wear as roughness. Every fifth road has no rutting, and the odd ones are concrete."""
    table, rng = lines(400, years=14), np.random.default_rng(1)
    rut = (rng.uniform(2, 5, 400)[table.section] + 7 * table.rate * table.age + rng.normal(0, 0.3, len(table))).clip(
        0.1
    )
    kind = np.where(table.section % 2, "PCC", "AC")
    return table.assign(rut=rut.where(table.section % 5 > 0), kind=kind, lanes=1 + table.section % 4)


@pytest.fixture(scope="module")
def networks(roads):
    past = roads[roads.age < 5].dropna(subset="iri")
    shared = {"family": "kind", "lanes": "lanes", "backtest": False}
    return fit(past, **shared), fit(past.dropna(subset="rut"), value="rut", **shared)


def test_overall_shares_are_the_true_ones_by_lane_length(roads, networks):
    rating, end = Rating(dict(zip(networks, [IRI, RUT], strict=True))), roads[roads.age == 13]
    iri, rut = IRI.classify(end.iri), RUT.classify(end.rut)
    truth = [np.average(x, weights=end.lanes) for x in ((iri == 0) & (rut < 1), (iri == 2) & (rut % 3 == 2))]
    np.testing.assert_allclose(rating.outlook(9).share.iloc[[-3, -1]], truth, atol=0.035)
    chances = rating.chances(9).query("years_ahead == 9")
    assert chances.measures.tolist() == (1 + (rut >= 0)).tolist()
    assert np.average(chances.chance_poor, weights=end.lanes) == pytest.approx(
        rating.outlook(9).share.iloc[-1], abs=0.01
    )


def test_the_correlation_is_learned(roads, networks):
    shuffled = roads[roads.age < 5].assign(section=lambda t: (t.section * 7 + 3) % 400)
    apart = Rating({networks[0]: IRI, fit(shuffled, value="rut", backtest=False): RUT})
    assert abs(apart.correlation) < 0.1 and Rating(dict(zip(networks, [IRI, RUT], strict=True))).correlation > 0.5


def test_a_joint_life_is_no_longer_than_either_and_names_its_measure(networks):
    joint = Rating(dict(zip(networks, [IRI, RUT], strict=True))).remaining_life().set_index("section")
    iri, rut = (
        x.remaining_life(bands.cuts[1]).set_index("section").q50 for x, bands in zip(networks, [IRI, RUT], strict=True)
    )
    rut = rut.reindex(iri.index, fill_value=np.inf)
    assert (joint.q50 <= np.minimum(iri, rut) + 0.2).all()
    assert set(joint.governing[rut < iri - 3]) == {"rut"} and set(joint.governing[iri < rut.clip(upper=30) - 3]) == {
        "iri"
    }


def test_the_type_of_pavement_chooses_the_measures_and_psr_is_a_last_resort(roads, networks):
    types = {"AC": "asphalt", "PCC": "jointed"}
    assert federal_bands_by_family("cracking", "%", types)["PCC"].limits == (5, 15)
    psr = fit(roads[roads.age < 5].assign(psr=lambda t: 5 - t.iri), value="psr", worsens="down", backtest=False)
    rating = Rating({networks[1]: federal_bands_by_family("rutting", "mm", types), psr: federal_bands("psr")})
    life = rating.remaining_life()
    assert (life.measures == 1).all() and (
        (life.governing == "rut") == life.eval("section % 2 == 0 and section % 5 > 0")
    ).all()


def test_segments_that_differ_are_one_road():
    by_chainage = {"section": "route", "chainage": ("start", "end"), "backtest": False}
    earlier, rough = (
        fit(highway(shifts).assign(iri=lambda t: t.iri + 3), **by_chainage) for shifts in ((0, 0), (0, 0, 0.02))
    )
    smooth = fit(highway((0, 0.01)).rename(columns={"iri": "rut"}), value="rut", **by_chainage)
    fair = Rating({rough: IRI, smooth: RUT}).outlook(1).iloc[1]
    assert (fair.share, fair.band_length) == pytest.approx((1, 3), abs=0.01)
    assert rough.changes(earlier).cause.str.startswith("a new reading").all()


def test_sections_that_are_named_apart_are_doubted(roads, networks):
    other = fit(roads[roads.age < 2].assign(section=lambda t: t.section + 1000), value="rut", backtest=False)
    with pytest.warns(jb.FitWarning, match="have no other measure"):
        Rating({networks[0]: IRI, other: RUT})


@pytest.mark.parametrize("location", ["shape", ["x", "y", "x2", "y2"]])
def test_geojson(location):
    table = lines(3).assign(
        x=-93.0, y=45.0, x2=-93.5, y2=45.5, shape="LINESTRING (-93 45, -93.5 45.5)", district="Metro"
    )
    table.loc[table.section == 2, ["x", "shape"]] = np.nan, "LINESTRING (oops"
    network = fit(table, location=location, keep="district", backtest=False)
    with pytest.warns(jb.FitWarning, match="1 sections have no place"):
        features = network.geojson(network.remaining_life(2.0))["features"]
    assert features[0]["geometry"] == {"type": "LineString", "coordinates": [[-93, 45], [-93.5, 45.5]]}
    assert features[2]["geometry"] is None and features[2]["properties"]["district"] == "Metro"
