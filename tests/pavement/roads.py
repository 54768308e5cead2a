"""Small networks whose truth is known, made without jbayes."""

from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pandas as pd

import jbayes as jb
from jbayes.pavement.data.histories import assemble

ROLES = {"section": "section", "date": "year", "value": "iri", "worsens": "up"}
COLUMNS = ["q05", "q25", "q50", "q75", "q95"]


def fit(table, **changes):
    return jb.pavement.fit(table, **(ROLES | changes))


def assembled(table, **changes):
    """The histories that `fit` would learn from."""
    with patch("jbayes.pavement.pipeline.learn", side_effect=InterruptedError) as learn, suppress(InterruptedError):
        fit(table, **changes)
    return assemble(*learn.call_args.args[:2])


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


def highway(shifts=(0, 0.02, 0.05, 0.03), count=30, unit=1):
    """One route, surveyed every other year from 2016 in lengths of 0.1, whose limits shift."""
    start = np.arange(count) / 10 + np.array(shifts)[:, None]
    year = 2016 + 2 * np.arange(len(shifts))[:, None] + 0 * start
    iri = 1.5 + np.sin(2 * start) / 2 + 0.05 * (year - 2016) + np.random.default_rng(0).normal(0, 0.02, start.shape)
    columns = {"start": np.round(unit * start, 6), "end": np.round(unit * (start + 0.1), 6), "year": year, "iri": iri}
    return pd.DataFrame({"route": "N", **{name: values.ravel() for name, values in columns.items()}})
