"""The prior beside the data, models against each other, and their pictures."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from benchmarks.workloads import WORKLOADS

matplotlib.use("Agg")
TABLE = pd.DataFrame({"s": list("aaabb"), "age": [2.0, 5, 9, 3, 8], "y": [0.3, 0.5, 0.9, 6.0, 15.9]})


def cshrp(b0=0.08):
    return jb.models.linear("y", "age", jb.priors.NormalInverseGamma.from_cshrp(b0, 500, 3, 20), intercept=False)


def test_weight_moves_from_the_prior_to_least_squares():
    found = jb.influence(jb.fit(cshrp(), TABLE, by="s"), after=range(4)).query("parameter == 'age'")
    a = found[found.s == "a"]
    squares = np.cumsum([0, 4, 25, 81])
    np.testing.assert_allclose(a.prior_weight, 500 / (500 + squares))
    np.testing.assert_allclose(a.data_q50[2:], [3.1 / 29, 11.2 / 110])
    np.testing.assert_allclose(a["mean"][2:], (a.prior_weight * a.prior_mean + a.data_weight * a.data_q50)[2:])
    assert list(a.data_status) == ["improper", "improper", "ok", "ok"] and not a.conflict.any()
    assert found[found.s == "b"].conflict.tolist() == [False, True, True]


def test_conflict_is_rare_when_the_prior_is_right_and_common_when_it_is_not():
    table = WORKLOADS["linear"].simulate(3000, seed=6)[0]
    for shift, low, high in (0, 0.001, 0.02), (0.4, 0.8, 1):
        fit = jb.fit(WORKLOADS["linear"].model, table.assign(iri=table.iri + shift * table.age), by="section")
        assert low < jb.influence(fit, reference=False).query("parameter == 'age'").conflict.mean() <= high


def test_models_are_weighed_by_their_evidence():
    fits = {name: jb.fit(cshrp(b0), TABLE, by="s") for name, b0 in (("slow", 0.08), ("fast", 0.3))}
    x, y = TABLE.age[:3].to_numpy(), TABLE.y[:3]
    evidence = [stats.multivariate_t(b0 * x, (np.eye(3) + np.outer(x, x) / 500) / 6, 18).pdf(y) for b0 in (0.08, 0.3)]
    found = jb.weigh_models(fits, prior=[1, 3])
    np.testing.assert_allclose(found.probability[:2], evidence * np.array([1, 3]) / (evidence @ np.array([1, 3])))
    for other, message in (
        (jb.fit(cshrp(), TABLE[1:], by="s"), "other readings"),
        (jb.reference_fit(fits["slow"]), "no evidence"),
    ):
        with pytest.raises(ValueError, match=message):
            jb.weigh_models({**fits, "other": other})


def test_the_picture_of_an_update():
    fit = jb.fit(jb.models.bernoulli("y", {"p": dist.Beta(1, 2)}), pd.DataFrame({"s": "$x^$", "y": [1, 0, 0]}), by="s")
    axes = jb.plots.posterior(fit, "p", "$x^$")
    for line, truth in zip(axes.lines, [stats.beta(1, 2), stats.beta(2, 3), stats.beta(2, 4)], strict=True):
        np.testing.assert_allclose(line.get_ydata(), truth.pdf(line.get_xdata()))
    axes.figure.canvas.draw()
    plt.close(axes.figure)
    np.testing.assert_allclose(fit.density("p", [0.25, 2]).density, [stats.beta(2, 4).pdf(0.25), 0])


def test_the_picture_of_a_curve():
    fit = jb.fit(cshrp(), TABLE, by="s")
    axes = jb.plots.curve(fit, "age", "a", at=[1, 10, 20])
    np.testing.assert_allclose(axes.lines[0].get_ydata(), fit.summary().q50[0] * np.array([1, 10, 20]), rtol=1e-3)
    assert axes.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(20 * fit.summary().q95[0], rel=1e-3)
    plt.close(axes.figure)
    with pytest.raises(ValueError, match="Name one with section="):
        jb.plots.curve(fit, "age")


def test_no_outcome_conflicts_with_a_prior_that_gives_all_the_same_chance():
    model = jb.models.binomial("y", 5, prior={"p": dist.Beta(1, 1)})
    fit = jb.fit(model, pd.DataFrame({"s": range(6), "y": range(6)}), by="s")
    assert not jb.influence(fit, reference=False).conflict.any()


@pytest.mark.parametrize("method", ["conjugate", "quadrature"])
def test_a_mixtures_weight_is_that_of_the_expert_who_was_right(method):
    experts, table = [dist.Beta(30, 70), dist.Beta(90, 10)], pd.DataFrame({"failed": np.arange(100) < 30})
    mixed = jb.fit(jb.models.bernoulli("failed", prior={"p": jb.elicit.pool(experts)}), table, method=method)
    assert jb.influence(mixed, reference=False).prior_weight[0] == pytest.approx(0.5, abs=0.03)


def test_a_group_prior_has_the_experts_mean_and_their_disagreement():
    group = jb.elicit.pool([dist.Gamma(4, 4), dist.Gamma(9, 3)], how="group")
    assert (group.mean, group.variance) == pytest.approx((2, (0.25 + 1) / 2 + 1), rel=1e-5)
    lines = [jb.priors.NormalInverseGamma([slope], [[10]], 1, 4) for slope in (1, 3)]
    group = jb.elicit.pool(lines, how="group")
    assert (group.mean[0], group.relative_precision[0, 0], group.sum_squares, group.df) == pytest.approx((2, 10, 11, 4))
