"""Tables in and out: what must change no answer, and what must harm no other section."""

import io

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import jbayes as jb
from benchmarks.calibration import uniformity
from benchmarks.workloads import WORKLOADS
from jbayes.batch import scheduling
from tests.marks import slow_except
from tests.truth import SUMMARIES, dense_grid, worst_miss

LINE, WEIBULL, POWER = (WORKLOADS[name] for name in ("linear", "weibull", "power"))


@pytest.mark.parametrize("name", slow_except(["linear", "weibull", "power"], "linear", "weibull"))
def test_padding_chunks_and_order_change_no_answer(name, monkeypatch):
    workload = WORKLOADS[name]
    table, _ = workload.simulate(60, seed=3)
    expected = jb.fit(workload.model, table, by="section").summary()
    monkeypatch.setattr(scheduling, "_ROWS_IN_CACHE", 8 * 50)
    monkeypatch.setattr(scheduling, "_SHORT", 50)
    found = jb.fit(workload.model, table.sample(frac=1, random_state=0), by="section").summary()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7, atol=1e-9)


def test_nuts_repeats_with_its_seed_and_varies_only_by_chance():
    table, _ = WEIBULL.simulate(6, seed=1)
    with pytest.warns(jb.FitWarning, match="6 inaccurate"):
        fits = [jb.fit(WEIBULL.model, table, by="section", method=jb.NUTS(1000, 2), seed=seed) for seed in (0, 0, 1)]
    first, again, other = (fit.summary() for fit in fits)
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    exact = jb.fit(WEIBULL.model, table, by="section").summary()
    assert 0 < ((first["mean"] - other["mean"]).abs() / exact.sd).max() < 0.25
    diagnostics = fits[0].diagnostics()
    miss = (first[SUMMARIES] - exact[SUMMARIES]).abs().div(exact.sd, axis=0).max(axis=1).groupby(exact.section).max()
    assert (miss < 1.5 * diagnostics.error).all()
    assert diagnostics.ess.between(300, 4000).all() and (diagnostics.r_hat < 1.02).all()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda t: t.convert_dtypes()])
def test_tables_come_back_as_the_kind_that_went_in(convert):
    table, _ = LINE.simulate(12)
    table = table.assign(state=table.section % 2, road="0" + (table.section // 2).astype(str)).sample(
        frac=1, random_state=1
    )
    table.iloc[3, table.columns.get_loc("iri")] = np.nan
    plain, native = jb.fit(LINE.model, table, by=["state", "road"]), convert(table.reset_index(drop=True))
    fit = jb.fit(LINE.model, native, by=["state", "road"])
    pairs = [
        (fit.summary(), plain.summary()),
        (fit.diagnostics(), plain.diagnostics()),
        (fit.predict(native), plain.predict(table)),
    ]
    for found, expected in pairs:
        assert type(found) is type(native)
        found = found if isinstance(found, pd.DataFrame) else found.to_pandas()
        assert found.road.tolist() == expected.road.tolist()
        np.testing.assert_allclose(found.iloc[:, -3:].astype(float), expected.iloc[:, -3:].astype(float))


@pytest.mark.parametrize("seed", range(4))
def test_sections_are_those_of_a_groupby(seed):
    rng = np.random.default_rng(seed)
    keys = [["b", "a", "é", "10", "010"], [7, -3, 10**15], [0.5, 2.0], pd.to_datetime(["2020-01-01", "1999-05-05"])][
        seed
    ]
    table = pd.DataFrame(
        {"id": rng.choice(keys, 200), "lane": pd.Categorical(rng.choice(["L", "R"], 200)), "y": rng.random(200) < 0.3}
    )
    fit = jb.fit(
        jb.models.bernoulli("y", {"p": dist.Beta(1, 2)}), table.set_index(rng.integers(0, 9, 200)), by=["id", "lane"]
    )
    expected = table.groupby(["id", "lane"], observed=True).y.agg(["sum", "size"]).reset_index()
    pd.testing.assert_frame_equal(fit.summary()[["id", "lane"]], expected[["id", "lane"]])
    np.testing.assert_allclose(
        fit.summary().q95, stats.beta.ppf(0.95, 1 + expected["sum"], 2 + expected["size"] - expected["sum"])
    )


def test_bad_sections_get_a_status_and_spoil_no_other():
    table, _ = WEIBULL.simulate(8, seed=2)
    clean = jb.fit(WEIBULL.model, table, by="section").summary()
    spoilt, first = table.astype({"failed": float}), table.drop_duplicates("section").index
    spoilt.loc[first[0], "time"] = -1.0
    spoilt.loc[first[1], "failed"] = np.nan
    spoilt.loc[first[2], "failed"] = 2
    spoilt.loc[first[3], "time"] = np.inf
    spoilt.loc[spoilt.section == 4, "time"] = np.nan
    with pytest.warns(jb.FitWarning, match="4 of 8 sections") as caught:
        fit = jb.fit(WEIBULL.model, spoilt, by="section")
    assert len(caught) == 1
    diagnostics, summary = fit.diagnostics(), fit.summary()
    assert diagnostics.status.tolist() == ["invalid_data"] * 4 + ["ok"] * 4
    assert diagnostics.loc[4, ["n", "dropped"]].tolist() == [0, np.sum(table.section == 4)]
    assert summary[SUMMARIES][:8].isna().all(axis=None) and fit.mode()["mode"][:8].isna().all()
    np.testing.assert_allclose(summary["mean"][8:10], [2, 16], rtol=2e-3)  # the prior's
    pd.testing.assert_frame_equal(summary[10:], clean[10:])


def test_too_few_rows_for_a_diffuse_prior():
    rows = {
        "one": [(1, 1)],
        "same age": [(2, 1), (2, 2), (2, 4)],
        "three": [(1, 1), (2, 3), (4, 4)],
        "two": [(1, 1), (2, 3)],
    }
    table = pd.DataFrame([(key, *row) for key in rows for row in rows[key]], columns=["id", "x", "y"])
    with pytest.warns(jb.FitWarning, match="3 improper"):
        fit = jb.fit(jb.models.linear("y", "x"), table, by="id")
    slope = fit.summary().set_index(["id", "parameter"]).loc["three", "x"]
    assert np.isnan(slope["mean"]) and slope.sd == np.inf and slope.q50 == pytest.approx(13 / 14)
    assert fit.diagnostics().log_evidence.isna().all()


def test_weibull_far_into_the_tail_and_its_predictive():
    """Survival of exp(−49) and less is still exact. The predictive has no mean."""
    time, failed = np.array([0.8, 1.1, 7.0, 0.0]), np.array([1, 1, 0, 0])
    model = jb.models.weibull("t", "failed", prior={"shape": dist.Gamma(4000, 2000), "scale": dist.Gamma(4000, 4000)})

    def log_density(k, scale):
        lives = stats.weibull_min(k, scale=scale)
        prior = stats.gamma.logpdf(k, 4000, scale=1 / 2000) + stats.gamma.logpdf(scale, 4000, scale=1 / 4000)
        return prior + lives.logpdf(0.8) + lives.logpdf(1.1) + lives.logsf(7.0)

    fit = jb.fit(model, pd.DataFrame({"t": time, "failed": failed}))
    truth = dense_grid(log_density, shape=np.linspace(1.7, 2.2, 401), scale=np.linspace(0.9, 1.15, 401))
    assert worst_miss(fit.summary(), truth) < 0.02
    found = fit.predict(pd.DataFrame({"unit": [1]})).iloc[0]
    assert found["mean"] == np.inf
    assert found.q50 == pytest.approx(stats.weibull_min(truth["shape"][0], scale=truth["scale"][0]).median(), rel=0.01)


def test_predictions_keep_the_rows_and_their_order():
    table, _ = LINE.simulate(5)
    fit = jb.fit(LINE.model, table, by="section")
    rng = np.random.default_rng(0)
    new = pd.DataFrame(
        {"section": rng.choice(5, 90, p=[0.6, 0.1, 0.1, 0.1, 0.1]), "age": rng.uniform(0, 30, 90)},
        index=rng.permutation(90),
    )
    new.iloc[7, 1] = np.nan
    found = fit.predict(new, quantiles=[0.25])
    pd.testing.assert_frame_equal(found[["section", "age"]], new)
    means = fit.summary().pivot(index="section", columns="parameter", values="mean").loc[new.section]
    np.testing.assert_allclose(found["mean"], means.intercept.to_numpy() + means.age.to_numpy() * new.age)
    assert list(found.columns[2:]) == ["mean", "sd", "q25"]
    with pytest.raises(ValueError, match="not in the fit, first section=9"):
        fit.predict(new.assign(section=9))
    with pytest.raises(ValueError, match="no column 'age'"):
        fit.predict(new[["section"]])
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.summary(quantiles=[95])


def test_derived_quantities_by_name_and_moments_that_do_not_exist():
    table, _ = POWER.simulate(3, seed=5)
    fit = jb.fit(POWER.model, table, by="section")
    found = fit.derive(
        lambda p: {"rate": p["rate"], "explosive": p["sigma"] * 0 + (p["rate"] - p["rate"].round(1)) ** -2}
    )
    assert found.parameter.tolist() == ["rate", "explosive"] * 3
    rate = fit.summary().query("parameter == 'rate'")
    miss = (found[SUMMARIES][::2].to_numpy() - rate[SUMMARIES].to_numpy()) / rate[["sd"]].to_numpy()
    assert np.abs(miss).max() < 0.05
    assert found.sd[1::2].isna().all() and found.q50.notna().all()


def test_an_empty_table_and_later_edits():
    table, _ = LINE.simulate(3)
    empty = jb.fit(LINE.model, table[:0], by="section")
    assert len(empty.summary([0.1])) == len(empty.diagnostics()) == len(empty.predict(table[:0])) == 0
    fit = jb.fit(LINE.model, table, by="section")
    before, summary = fit.summary([0.1, 0.5]), fit.summary()
    table.loc[:, "iri"], summary.loc[:, "mean"] = 0.0, 0.0
    pd.testing.assert_frame_equal(fit.summary([0.1, 0.5]), before)


def test_progress_is_shown_on_a_terminal_only(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(scheduling, "_QUIET_SECONDS", 0)
    for stream, shown in (Terminal(), True), (io.StringIO(), False):
        monkeypatch.setattr("sys.stderr", stream)
        jb.fit(LINE.model, LINE.simulate(3)[0], by="section")
        assert ("sections" in stream.getvalue()) == shown


@pytest.mark.parametrize(("name", "sections"), [("linear", 5000), ("weibull", 3000), ("power", 400)])
def test_true_parameters_rank_evenly_in_their_posteriors(name, sections):
    assert (uniformity(name, sections, seed=1)["p-value"] > 0.001).all()
