"""A made-up road network, with the faults of a real one."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jbayes.tables.frames import NativeTable

_FAMILIES = {"asphalt": 0.04, "composite": 0.05, "concrete": 0.022}  # the usual yearly growth of IRI
_FIRST_YEAR, _YEARS, _SECTIONS_A_ROUTE = 2012, 14, 40
_MOST_SECTIONS = 10**7


class Simulation(NamedTuple):
    """The tables of a made-up network.

    Attributes:
        surveys: A row for each visit: `section`, `date`, `iri` (m/km), `rutting` (mm), `pci`, `family`, `length` (km)
            and `traffic` (vehicles a day).
        treatments: A row for each recorded work: `section`, `date` and `type`. An "overlay" restores every measure, and
            "crack sealing" none.
    """

    surveys: NativeTable
    treatments: NativeTable


def simulate(sections: int = 500, seed: int = 0) -> Simulation:
    """Make up fourteen years of surveys of a road network.

    Roads age at their own paces and faster under traffic, some are missed each year, a few readings are wrong, each
    survey has a bias of its own, and one overlay in six goes unrecorded.

    Args:
        sections: The number of sections.
        seed: The seed of the random numbers.

    Returns:
        The surveys and the treatments, as pandas tables, or as Arrow tables where pandas is not installed.

    Example:
        >>> roads, works = jb.pavement.simulate(40, seed=1)
        >>> works.columns.tolist()
        ['section', 'date', 'type']
    """
    if not isinstance(sections, int | np.integer) or not 1 <= sections <= _MOST_SECTIONS:
        raise ValueError(f"sections must be a whole number from 1 to {_MOST_SECTIONS:,}, not {sections!r}.")
    rng, number = np.random.default_rng(seed), np.arange(sections)
    route = number // _SECTIONS_A_ROUTE
    names = pa.array([f"R{r + 1:02}-{k % _SECTIONS_A_ROUTE + 1:02}" for r, k in zip(route, number, strict=True)])
    family = rng.choice(len(_FAMILIES), sections, p=[0.55, 0.25, 0.2])
    traffic = np.round(rng.lognormal(8.5, 0.7, route[-1] + 1)[route] * rng.lognormal(0, 0.3, sections), -1)
    length = np.round(rng.uniform(0.4, 2, sections), 1)
    usual = np.array(list(_FAMILIES.values()))[family] * (traffic / 5000) ** 0.25
    growth, age = usual * rng.lognormal(0, 0.4, sections), rng.uniform(0, 18, sections)
    iri = rng.lognormal(-0.05, 0.2, sections) * np.exp(np.minimum(growth * age, 1.2))
    rutting_pace, day = rng.lognormal(0, 0.3, sections), rng.integers(130, 260, route[-1] + 1)[route]
    surveys, treatments = [], []
    for year in range(_FIRST_YEAR, _FIRST_YEAR + _YEARS):
        new_year = np.datetime64(f"{year}-01-01")
        overlaid = rng.random(sections) < np.clip(0.2 * (iri - 2.1), 0.003, 0.5)
        sealed = ~overlaid & (rng.random(sections) < 0.03)
        recorded = np.flatnonzero(sealed | (overlaid & (rng.random(sections) > 1 / 6)))
        kinds = pa.array(["overlay", "crack sealing"]).take(sealed[recorded].astype(int))
        when = new_year + rng.integers(70, 110, len(recorded)).astype("m8[D]")
        treatments.append(pa.table({"section": names.take(recorded), "date": when, "type": kinds}))
        growth = np.where(overlaid, usual * rng.lognormal(0, 0.4, sections), growth * rng.lognormal(0, 0.08, sections))
        worn = iri * np.exp(growth * rng.gamma(3, 1 / 3, sections))
        iri, age = np.where(overlaid, rng.lognormal(-0.05, 0.2, sections), worn), np.where(overlaid, 0.3, age + 1)
        survey_bias = rng.normal(0, 0.01)
        noise = rng.normal(survey_bias, 0.03, sections)
        is_misread = rng.random(sections) < 0.01
        noise += is_misread * rng.normal(0, 0.25, sections)
        wear = growth * age * rutting_pace
        visit = {
            "section": names,
            "date": new_year + (day + rng.integers(-15, 15, route[-1] + 1)[route]).astype("m8[D]"),
            "iri": np.round(iri * np.exp(noise), 2),
            "rutting": np.round(np.maximum(1 + 9 * wear**0.7 + rng.normal(0, 0.5, sections), 0), 1),
            "pci": np.round(np.clip(100 * np.exp(-0.7 * wear**1.3) + rng.normal(0, 2.5, sections), 0, 100)),
            "family": pa.array(list(_FAMILIES)).take(family),
            "length": length,
            "traffic": traffic,
        }
        surveys.append(pa.table(visit).filter((rng.random(sections) < 0.85) | (year == _FIRST_YEAR)))
    found = (
        pa.concat_tables(parts).sort_by([("section", "ascending"), ("date", "ascending")])
        for parts in (surveys, treatments)
    )
    return Simulation(*(table.to_pandas(date_as_object=False) if find_spec("pandas") else table for table in found))
