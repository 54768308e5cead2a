"""`save` and `update` take any key that `fit` does."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import jbayes as jb

MODEL = jb.models.poisson("y", prior={"rate": dist.Gamma(2, 1)})
KEYS = {
    "mixed": pd.Series([10, 2, "A4", "B"], dtype=object),
    "objects": pd.Series([(1, "a"), Decimal("2.50"), date(2020, 1, 2), UUID(int=4)], dtype=object),
    "beyond 64 bits": pd.Series([3, 2**70, 2**70 + 1, 2.5], dtype=object),
    "categories": pd.Categorical(list("dbca"), list("zdcba"), ordered=True),
    "numbered categories": pd.Categorical([10, 2, 33, 4]),
    "mixed categories": pd.Categorical([10, "A4", 2, "B"]),
    "bins": pd.cut([15, 1, 25, 7], [0, 5, 10, 20, 30]),
    "intervals": pd.arrays.IntervalArray.from_tuples([(10, 20), (0, 5), (20, 30), (5, 10)]),
}
TABLES = {name: pd.DataFrame({"key": keys, "y": range(4)}) for name, keys in KEYS.items()} | {
    "polars": pl.DataFrame({"key": pl.Series(list("dbca"), dtype=pl.Categorical), "y": range(4)}),
    "arrow": pa.table({"key": pa.array([10, 2, 33, 4]).dictionary_encode(), "y": range(4)}),
}


def assert_same(found, expected):
    if isinstance(found, pd.DataFrame):
        assert_frame_equal(found, expected)
        assert list(map(type, found.key)) == list(map(type, expected.key))
    else:
        assert found.schema == expected.schema and pa.table(found).to_pydict() == pa.table(expected).to_pydict()


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_saved_and_updated_fit_is_one_fit(table, tmp_path):
    first = jb.fit(MODEL, table[:2], by="key")
    first.save(tmp_path / "fit")
    loaded = jb.load(tmp_path / "fit", MODEL)
    assert_same(loaded.summary(), first.summary())
    concat = {pd.DataFrame: pd.concat, pl.DataFrame: pl.concat, pa.Table: pa.concat_tables}[type(table)]
    assert_same(loaded.update(table[1:]).summary(), jb.fit(MODEL, concat([table[:2], table[1:]]), by="key").summary())


@pytest.mark.parametrize("later", [[7, 9], ["7", "9"]])
def test_mixed_ids_meet_a_year_of_plain_ones(later):
    old = pd.DataFrame({"key": pd.Series([*(f"A{k}" for k in range(150)), 7], dtype=object), "y": 1})
    new = pd.DataFrame({"key": later, "y": 2})
    assert_same(
        jb.fit(MODEL, old, by="key").update(new).summary(), jb.fit(MODEL, pd.concat([old, new]), by="key").summary()
    )
