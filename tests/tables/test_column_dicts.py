import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pyarrow as pa
import pytest

import jbayes as jb
from jbayes.tables.frames import Table

MODEL = jb.models.poisson("k", prior=lambda s: {"rate": dist.Gamma(s["shape"], 1)})


def test_a_fit_from_dicts_alone(tmp_path):
    rows = {"id": ["b", "a", "b", "a"], "k": [3, 1, 5, None], "note": [object(), 1, "x", None]}
    fit = jb.fit(MODEL, rows, "id", sections={"id": np.array(["a", "b"]), "shape": (1, 4)})
    assert isinstance(fit.summary(), pa.Table) and fit.summary()["mean"].to_pylist() == pytest.approx([2 / 2, 12 / 3])
    fit.save(tmp_path / "fit")
    later = jb.load(tmp_path / "fit", MODEL).update({"id": ["c"], "k": jnp.array([7])}, {"id": ["c"], "shape": [2]})
    assert later.predict({"id": ["c", "b"]})["mean"].to_pylist() == pytest.approx([9 / 2, 4])
    assert later.select({"id": ["c"]}).summary()["id"].to_pylist() == ["c"]


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        (range(2), [0, 1]),
        ([True, 0.5, None], [1, 0.5, np.nan]),
        ([True, 2], [1, 2]),
        ([jnp.float32(1), np.int8(2), np.nan], [1, 2, np.nan]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, np.nan]),
        (np.eye(2), np.eye(2)),
        ([np.ones(2), jnp.zeros(2)], [[1, 1], [0, 0]]),
        (np.array([1, 2], ">f8"), [1, 2]),
        ([10**30, 1], [1e30, 1]),
        ([], []),
    ],
)
def test_kinds_of_column(column, numbers):
    np.testing.assert_array_equal(Table({"x": column}, "the table").numbers("x"), numbers)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"k": [1, 2], "id": [1]}, r"one length, but have \{'k': 2, 'id': 1\}"),
        ({"k": [1], "id": "a"}, "Column 'id' of the table must be a list or an array"),
        ({"k": [1, "two"]}, "row 1 is 'two'"),
        ({0: [1]}, "must be text"),
    ],
)
def test_refusals(columns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.fit(MODEL.with_prior({"rate": dist.Gamma(2, 1)}), columns)
