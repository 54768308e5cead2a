"""Pooled fits against sums over dense grids, published runs, and the values that their data were drawn from."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jbayes as jb
from tests.batch.pooling.groups import GROUPS
from tests.marks import slow_except
from tests.truth import of_normal_mixture, worst_miss

VAGUE, VAGUE_PRECISION = dist.Normal(0, 1000), dist.Gamma(0.001, 0.001)


def is_ok(fit):
    return (fit.diagnostics().status == "ok").all() and fit.shared.diagnostics().status[0] == "ok"


@pytest.mark.parametrize(
    ("name", "count"), slow_except([(name, count) for name in GROUPS for count in (7, 30)], ("weibull", 7))
)
def test_few_groups_match_a_dense_grid(name, count):
    groups = GROUPS[name]
    table = groups.simulate(count, seed=1)
    fit, truth = jb.fit(groups.model, table, by="group"), groups.solve(table)
    assert is_ok(fit)
    assert max(truth.misses(fit)) < 0.05
    assert fit.shared.diagnostics().log_evidence[0] == pytest.approx(truth.log_evidence, abs=0.03)


@pytest.mark.slow
def test_many_groups_match_a_dense_grid():
    groups = GROUPS["poisson"]
    table = groups.simulate(150, seed=2)
    fit = jb.fit(groups.model, table, by="group")
    assert fit.model.known.is_near_normal and is_ok(fit)
    assert max(groups.solve(table).misses(fit)) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("change", ["all alike", "far from the prior", "one stray"])
def test_groups_that_contradict_the_prior(change):
    groups = GROUPS["normal"]
    table = groups.simulate(12, seed=3)
    within = table.y - table.groupby("group").y.transform("mean")
    table["y"] = {"all alike": within, "far from the prior": 4 * within + table.y, "one stray": table.y}[change]
    table.loc[table.group == 0, "y"] += 9 * (change == "one stray")
    fit = jb.fit(groups.model, table, by="group")
    assert is_ok(fit)
    assert max(groups.solve(table).misses(fit)) < 0.05


@pytest.mark.slow
def test_calibration_at_eight_groups():
    """So few networks cannot show a uniform rank of the shared parameters, so their deciles meet the exact ones."""
    rng, levels, ranks, groups = np.random.default_rng(0), np.arange(1, 10) / 10, [], GROUPS["poisson"]
    group = np.repeat(np.arange(8), 2)
    for _ in range(20):
        rate = rng.gamma(rng.gamma(2, 2), 1 / rng.gamma(2, 1), 8)
        table = pd.DataFrame({"group": group, "y": rng.poisson(rate[group])})
        fit = jb.fit(groups.model, table, by="group")
        shared, own = (x.summary(levels).to_numpy()[:, -9:].astype(float) for x in (fit.shared, fit))
        mass = groups.solve(table).mass
        for deciles, (edges, _), marginal in zip(
            shared, groups.shared.values(), (mass.sum(1), mass.sum(0)), strict=True
        ):
            assert np.interp(deciles, edges[1:], marginal.cumsum()) == pytest.approx(levels, abs=0.02)
        ranks.extend(np.sum(own < rate[:, None], axis=1))
    assert stats.chisquare(np.bincount(ranks, minlength=10)).pvalue > 0.01


def assert_published(summary, published):
    """Means and sds from the manuals of OpenBUGS (seeds) and Mamba.jl. Those have about 1,000 effective draws."""
    for (mean, sd), row in zip(published, summary.itertuples(), strict=True):
        assert (row.mean, row.sd) == pytest.approx((mean, sd), abs=0.12 * sd)


@pytest.mark.slow
def test_pumps():
    """Gaver and O'Muircheartaigh (1987), with the priors of George, Makov and Smith (1993)."""
    hours, faults = [94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5], [5, 1, 5, 14, 3, 19, 1, 1, 4, 22]
    shared = {"alpha": dist.Exponential(1), "beta": dist.Gamma(0.1, 1)}
    model = jb.models.poisson("faults", "hours", shared=shared, prior={"rate": jb.given("alpha", "beta", dist.Gamma)})
    fit = jb.fit(model, pd.DataFrame({"pump": range(10), "hours": hours, "faults": faults}), by="pump")
    assert is_ok(fit)
    assert_published(fit.shared.summary(), [(0.6792, 0.2670), (0.8939, 0.5282)])
    assert_published(fit.summary().iloc[[0, 4, 9]], [(0.05973, 0.02511), (0.6037, 0.3224), (1.988, 0.4279)])


@pytest.mark.slow
def test_seeds():
    """Crowder (1978), with the model of Breslow and Clayton (1993)."""
    table = pd.DataFrame(
        {
            "plate": range(21),
            "grew": [10, 23, 23, 26, 17, 5, 53, 55, 32, 46, 10, 8, 10, 8, 23, 0, 3, 22, 15, 32, 3],
            "sown": [39, 62, 81, 51, 39, 6, 74, 72, 51, 79, 13, 16, 30, 28, 45, 4, 12, 41, 30, 51, 7],
            "seed": np.repeat([0, 1], [11, 10]),
            "root": np.repeat([0, 1, 0, 1], [5, 6, 5, 5]),
        }
    )

    def germination(p, row):
        design = jnp.array([1, row["seed"], row["root"], row["seed"] * row["root"]])
        return dist.Binomial(row["sown"], logits=design @ p["effect"] + p["plate's"])

    model = jb.Model(
        likelihood=germination,
        response="grew",
        shared={"effect": VAGUE.expand([4]), "precision": VAGUE_PRECISION},
        prior={"plate's": jb.given("precision", lambda precision: dist.Normal(0, precision**-0.5))},
    )
    fit = jb.fit(model, table, by="plate")
    assert is_ok(fit)
    assert_published(
        fit.shared.summary()[:4], [(-0.5473, 0.1935), (0.0696, 0.3203), (1.352, 0.2718), (-0.8165, 0.4377)]
    )
    assert_published(fit.shared.derive(lambda p: p["precision"] ** -0.5), [(0.2943, 0.1435)])


# Gelfand, Hills, Racine-Poon and Smith (1990): the weights of 30 rats on five days.
RATS = """
151 199 246 283 320  145 199 249 293 354  147 214 263 312 328  155 200 237 272 297  135 188 230 280 323
159 210 252 298 331  141 189 231 275 305  159 201 248 297 338  177 236 285 350 376  134 182 220 260 296
160 208 261 313 352  143 188 220 273 314  154 200 244 289 325  171 221 270 326 358  163 216 242 281 312
160 207 248 288 324  142 187 234 280 316  156 203 243 283 317  157 212 259 307 336  152 203 246 286 321
154 205 253 298 334  139 190 225 267 302  146 191 229 272 302  157 211 250 285 323  132 185 237 286 331
160 207 257 303 345  169 216 261 295 333  157 205 248 289 316  137 180 219 258 291  153 200 244 286 324
"""


@pytest.mark.slow
def test_rats():
    def population(centre, precision):
        return dist.Normal(centre, precision**-0.5)

    table = pd.DataFrame({"weight": np.array(RATS.split(), float), "day": np.tile([8, 15, 22, 29, 36], 30)})
    model = jb.Model(
        likelihood=lambda p, row: population(p["a"] + p["b"] * (row["day"] - 22), p["of weight"]),
        response="weight",
        shared={"usual a": VAGUE, "usual b": VAGUE} | dict.fromkeys(["of a", "of b", "of weight"], VAGUE_PRECISION),
        prior={"a": jb.given("usual a", "of a", population), "b": jb.given("usual b", "of b", population)},
    )
    fit = jb.fit(model, table.assign(rat=table.index // 5), by="rat")
    found = fit.shared.derive(lambda p: jnp.array([p["usual a"] - 22 * p["usual b"], p["usual b"], 1 / p["of weight"]]))
    assert is_ok(fit)
    assert_published(found, [(106.57, 3.653), (6.186, 0.1072), (37.02, 5.517)])


@pytest.mark.slow
@pytest.mark.parametrize(("families", "size"), [(10, 1), (2, 4)])
def test_an_effect_for_each_family_and_many_parameters_of_a_section(families, size):
    """Everything is normal, so the joint posterior is known. Student's t with many degrees keeps that from jbayes."""
    rng, count = np.random.default_rng(0), 2 * families
    sections = pd.DataFrame({"s": range(count), "family": np.arange(count) % families})
    table = pd.DataFrame({"s": np.repeat(range(count), 2 * size), "k": np.tile(range(size), 2 * count)})
    table["y"] = rng.normal(table.s % families, 1)
    model = jb.Model(
        likelihood=lambda p, row: dist.StudentT(1e6, p["level"][row["k"]], 1),
        response="y",
        shared={"effect": dist.Normal(np.zeros(families), 5)},
        prior=lambda s: {"level": dist.Normal(s["effect"][s["family"]] + jnp.zeros(size), 0.7)},
    )
    fit = jb.fit(model, table, by="s", sections=sections)

    steps = np.hstack([-np.eye(families)[np.repeat(sections.family, size)], np.eye(count * size)]) / 0.7
    design = np.eye(families + count * size)[families + table.s * size + table.k]
    covariance = np.linalg.inv(steps.T @ steps + design.T @ design + np.diag(np.arange(len(design.T)) < families) / 25)
    means, sds = covariance @ design.T @ table.y, np.sqrt(np.diag(covariance))
    truth = {k: of_normal_mixture(np.ones(1), means[[k]], sds[[k]]) for k in range(len(means))}
    assert is_ok(fit)
    assert worst_miss(pd.concat([fit.shared.summary(), fit.summary()]).assign(parameter=list(truth)), truth) < 0.05
