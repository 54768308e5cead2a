"""Small networks whose truth is known, made without jbayes."""

import numpy as np
import pandas as pd

import jbayes as jb

ROLES = {"section": "section", "date": "year", "value": "iri", "worsens": "up"}
COLUMNS = ["q05", "q25", "q50", "q75", "q95"]


def fit(table, **changes):
    return jb.pavement.fit(table, **(ROLES | changes))


def lines(sections=150, years=8, seed=0, noise=0.04):
    """Yearly readings from 2010 of roads that each worsen at a steady `rate`. `truth` is without the noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"section": np.repeat(np.arange(sections), years), "age": np.tile(np.arange(years), sections)})
    table["year"] = 2010 + table.age
    table["rate"] = rng.lognormal(np.log(0.06), 0.5, sections)[table.section]
    table["truth"] = rng.lognormal(0.1, 0.25, sections)[table.section] + table.rate * table.age
    return table.assign(iri=table.truth + rng.normal(0, noise, len(table)))


def with_roads(table, **roads):
    """The table with more sections, each given by its yearly readings from 2010."""
    more = [pd.DataFrame({"section": name, "year": 2010 + np.arange(len(x)), "iri": x}) for name, x in roads.items()]
    return pd.concat([table[["section", "year", "iri"]].astype({"section": str}), *more], ignore_index=True)
