"""Updating, saving and loading."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest

import jbayes as jb
from benchmarks.workloads import WORKLOADS

LINE, WEIBULL = WORKLOADS["linear"], WORKLOADS["weibull"]
ROOT = Path(__file__).resolve().parents[2]
RESUME = """
import sys, pandas, jbayes
from benchmarks.workloads import WORKLOADS
fit = jbayes.load(sys.argv[1], WORKLOADS["weibull"].model)
fit.update(pandas.read_parquet(sys.argv[2])).save(sys.argv[1])
"""


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-9)
    pd.testing.assert_frame_equal(found.diagnostics(), expected.diagnostics(), rtol=1e-6)


def test_an_update_in_a_new_process_equals_one_fit_of_all_the_rows(tmp_path):
    table = WEIBULL.simulate(40, seed=5)[0]
    table["road"], table.loc[3, "time"] = "0" + (table.section % 7).astype(str), np.nan
    later = (table.section % 5 == 0) | ((table.section % 2 == 0) & (table.index % 3 == 0))
    by, path = ["road", "section"], tmp_path / "fit.jbayes"
    jb.fit(WEIBULL.model, table[~later], by=by).save(path)
    table[later].to_parquet(tmp_path / "more.parquet")
    subprocess.run([sys.executable, "-c", RESUME, path, tmp_path / "more.parquet"], check=True, cwd=ROOT)
    found, expected = (
        jb.load(path, WEIBULL.model),
        jb.fit(WEIBULL.model, pd.concat([table[~later], table[later]]), by=by),
    )
    assert_same(found, expected)
    pd.testing.assert_frame_equal(found.summary([0.2]), expected.summary([0.2]), rtol=1e-9)
    assert not any(name.endswith(("pkl", "pickle")) for name in zipfile.ZipFile(path).namelist())


def by_section(s):
    return {"rate": dist.Gamma(s["shape"], 1.0)}


def test_an_update_keeps_adds_and_replaces_attributes(tmp_path):
    model = jb.models.poisson("y", prior=by_section)
    old, more = pd.DataFrame({"s": list("dbb"), "y": [1, 2, 3]}), pd.DataFrame({"s": list("ac"), "y": [4, 0]})
    listed = pd.DataFrame({"s": list("bcde"), "shape": [1.0, 2, 3, 4]})
    jb.fit(model, old, by="s", sections=listed).save(tmp_path / "fit")
    found = jb.load(tmp_path / "fit", model).update(more, pd.DataFrame({"s": list("ad"), "shape": [5.0, 6]})).summary()
    assert list(found.s) == list("abcde")
    np.testing.assert_allclose(found["mean"], [9 / 2, 6 / 3, 2 / 2, 7 / 2, 4])


@pytest.mark.parametrize("by", ["section", None])
def test_a_table_comes_back_as_its_own_kind(by, tmp_path):
    table = LINE.simulate(3, seed=1, rows=np.array([4, 5, 6]))[0]
    jb.fit(LINE.model, pl.from_pandas(table[:7]), by=by).save(tmp_path / "fit")
    found = jb.load(tmp_path / "fit", LINE.model).update(table[7:]).summary()
    assert isinstance(found, pl.DataFrame)
    np.testing.assert_allclose(found["q95"], jb.fit(LINE.model, table, by=by).summary().q95)


@pytest.fixture
def saved(tmp_path):
    jb.fit(LINE.model, LINE.simulate(20)[0], by="section").save(tmp_path / "fit")
    return tmp_path / "fit"


def test_a_different_model_is_noticed(saved, float64):
    def curved(p, row):
        return dist.Normal(p["intercept"] + p["age"] * row["age"] ** 1.001, p["sigma"])

    firmer = jb.priors.NormalInverseGamma([1, 0.04], [0.1, 11], sum_squares=0.04, df=4)
    for model, message in [
        (jb.models.linear("iri", "age", firmer), "its prior"),
        (jb.Model(likelihood=curved, response="iri", prior=LINE.model.priors({})), "its likelihood"),
        (jb.models.linear("iri", "age", intercept=False), "different model"),
        (WEIBULL.model, "different model"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.load(saved, model)


def test_damage_is_never_read_as_numbers(saved):
    whole, expected, rng = saved.read_bytes(), jb.load(saved, LINE.model), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=60):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :]:
            saved.write_bytes(damaged)
            try:
                found = jb.load(saved, LINE.model)
            except ValueError as error:
                assert "is damaged" in str(error)
            else:
                assert len(damaged) == len(whole)
                assert_same(found, expected)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    whole, fit = saved.read_bytes(), jb.load(saved, LINE.model)

    def full_disk(*_, **__):
        raise OSError("No space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(saved)
    assert saved.read_bytes() == whole and list(saved.parent.iterdir()) == [saved]


def test_format_1_still_opens():
    model = jb.models.poisson("y", "km", prior=by_section)
    found = jb.load(Path(__file__).with_name("format-1.jbayes"), model).update(
        pd.DataFrame({"s": ["01"], "y": 2, "km": 1})
    )
    assert list(found.summary().s) == ["01", "02"]
    np.testing.assert_allclose(found.summary()["mean"], [(1 + 3 + 4 + 2) / (1 + 1 + 2 + 1), 2 / 1.5])
