"""Inputs that JAX would take without complaint and answer wrongly."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax
from scipy import special, stats

import jbayes as jb
from jbayes._jax import indexes
from jbayes.model import checks
from jbayes.model.density import Density
from jbayes.model.section import Section

TRIED = np.arange(-4, 6)
GRID = np.arange(3.0)

# Each function of three numbers and an index, with the indexes that it should accept.
READS = {
    "plain": (lambda b, i: b[i], [0, 1, 2]),
    "counted from one": (lambda b, i: b[i - 1], [1, 2, 3]),
    "from a float": (lambda b, i: b[(i * 1.0).astype(int)], [0, 1, 2]),
    "from NaN": (lambda b, i: b[jnp.sqrt(i * 1.0).astype(int)], [0, 1, 2, 3, 4, 5]),
    "vector": (lambda b, i: b[jnp.stack([i, i + 1])].sum(), [0, 1]),
    "beside a constant": (lambda b, i: jnp.outer(b, b)[i[None], -1], [0, 1, 2]),
    "take": (lambda b, i: jnp.take(b, i), [0, 1, 2]),
    "lookup of a lookup": (lambda b, i: b[jnp.array([0, 7, 1, 2])[i]], [0, 2, 3]),
    "window": (lambda b, i: lax.dynamic_slice(b, [i], [2]), [0, 1]),
    "write": (lambda b, i: jnp.zeros(3).at[i].set(1) @ b, [0, 1, 2]),
    "switch": (lambda b, i: lax.switch(i, [lambda: b[0], lambda: b[1]]), [0, 1]),
    "mapped": (lambda b, i: jax.vmap(lambda k: b[k])(i + jnp.arange(2)), [0, 1]),
    "mapped over both": (lambda b, i: jax.vmap(lambda x, k: x[k])(jnp.outer(b, b), i + jnp.zeros(3, int)), [0, 1, 2]),
    "scan": (lambda b, i: lax.scan(lambda k, _: (k + 1, b[k]), i, length=2)[1], [0, 1]),
    "while": (lambda b, i: lax.fori_loop(0, i, lambda k, total: total + b[k], 0.0), range(-4, 4)),
    "mapped while": (
        lambda b, i: jax.vmap(lambda n: lax.fori_loop(0, n, lambda k, total: total + b[k], 0.0))(i - jnp.arange(2)),
        range(-4, 4),
    ),
    "guarded by where": (lambda b, i: jnp.where(i >= 0, b[i], 0), range(-4, 3)),
    "guarded by a factor": (lambda b, i: (i >= 0) * b[i], range(-4, 3)),
    "guarded by cond": (lambda b, i: lax.cond(i >= 0, lambda: b[i], lambda: 0.0), range(-4, 3)),
    "guarded by a parameter": (lambda b, i: jnp.where(b[0] > 9, b[i], 0), [0, 1, 2]),
    "constant": (lambda b, i: b[-1] * i, TRIED),
    "clipped": (lambda b, i: b[jnp.clip(i, 0, 2)], TRIED),
    "asked to clip": (lambda b, i: jnp.take(b, i[None], mode="clip"), TRIED),
    "asked to fill": (lambda b, i: jnp.take(b, i[None], fill_value=0.0), range(6)),
    "wrapped by hand": (lambda b, i: b[jnp.where(i < 0, i + 3, i)], range(-3, 3)),
    "modulo": (lambda b, i: b[i % 3] + jnp.roll(b, i)[0], TRIED),
    "interp": (lambda b, i: jnp.interp(i * 1.0, GRID, b), TRIED),
    "nonzero": (lambda b, i: b[jnp.nonzero(i > GRID, size=2)[0]], TRIED),
}


@pytest.mark.parametrize("name", READS)
def test_which_indexes_are_in_range(name):
    function, accepted = READS[name]
    found = jax.jit(jax.vmap(lambda i: jnp.asarray(indexes.in_range(function, jnp.asarray(GRID + 1), i))))(TRIED)
    assert TRIED[np.asarray(found)].tolist() == list(accepted)


def test_a_function_with_no_index_from_the_data_adds_no_operation():
    assert indexes.in_range(lambda b, x: b[-1] * x + b[b.argmax()], GRID, 2.0) is True


def by_lane(p, row):
    return dist.Normal(p["b"][row["lane"].astype(int) - 1], 0.5)


def all_lanes(p, data, mask):
    return jnp.sum(jnp.where(mask, by_lane(p, data).log_prob(data["y"]), 0))


LANES = {"b": dist.Normal(0, 2).expand([2])}


@pytest.mark.parametrize("form", [{"likelihood": by_lane, "response": "y"}, {"log_joint_likelihood": all_lanes}])
def test_a_stray_index_spoils_only_its_own_section(form):
    table = pd.DataFrame({"road": list("aabbcc"), "lane": [1.0, 2, 1, 0, 3, 2], "y": [1.0, 3, 1, 3, 1, 3]})
    with pytest.warns(jb.FitWarning, match="lane=0" if "response" in form else "invalid_data"):
        fit = jb.fit(jb.Model(prior=LANES, **form), table, by="road")
    assert fit.diagnostics().status.tolist() == ["ok", "invalid_data", "invalid_data"]
    assert fit.summary()["mean"][:2].tolist() == pytest.approx([16 / 17, 48 / 17], abs=0.01)


def test_a_stray_index_under_jit_and_in_a_new_row():
    model = jb.Model(likelihood=by_lane, response="y", prior=LANES)
    is_ok = jax.jit(lambda lane: jb.infer(model, {"lane": lane, "y": jnp.ones(2)}).ok)
    assert [bool(is_ok(np.array([1, lane]))) for lane in (0, 2, 3)] == [False, True, False]
    density = Density(model, Section.masked({"lane": jnp.ones(1), "y": jnp.ones(1)}, jnp.ones(1, bool)))
    found = jax.vmap(lambda lane: checks.prediction_is_possible(density, {"lane": lane}))(jnp.arange(4.0))
    assert found.tolist() == [False, True, True, False]


def test_a_stray_index_in_a_prior_by_section():
    model = jb.models.poisson("k", prior=lambda road: {"rate": dist.Gamma(jnp.array([2.0, 5.0])[road["kind"]], 1)})
    roads = pd.DataFrame({"road": list("abc"), "kind": [1, -1, 2]})
    with pytest.warns(jb.FitWarning):
        fit = jb.fit(model, pd.DataFrame({"road": list("abc"), "k": 3}), by="road", sections=roads)
    assert fit.diagnostics().status.tolist() == ["ok", "invalid_data", "invalid_data"]
    assert fit.summary()["mean"][0] == pytest.approx(4)


def test_nuts_finds_many_narrow_margins_under_vague_priors():
    """Under a flat prior on its logit, a chance has a Beta(k, n - k) posterior."""
    k, n = np.arange(10, 80, 5), 100
    model = jb.Model(
        likelihood=lambda p, row: dist.Binomial(n, logits=p["logit"][row["i"]]),
        response="k",
        prior={"logit": dist.Normal(0, 1e4).expand([len(k)])},
    )
    fit = jb.fit(model, pd.DataFrame({"i": np.arange(len(k)), "k": k}), method=jb.NUTS(draws=1000, warmup=200), tol=0.3)
    sd = np.sqrt(special.polygamma(1, k) + special.polygamma(1, n - k))
    assert np.abs((fit.summary()["mean"] - special.digamma(k) + special.digamma(n - k)) / sd).max() < 0.1
    assert fit.diagnostics().r_hat[0] < 1.01


def binomial_evidence(k, n):
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return ways.sum() + special.betaln(2 + k.sum(), 3 + (n - k).sum()) - special.betaln(2, 3)


def negative_binomial_evidence(k, n):
    ways = special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
    return ways.sum() + special.betaln(2 + n.sum(), 3 + k.sum()) - special.betaln(2, 3)


def poisson_evidence(k, n):
    ways = special.xlogy(k, n) - special.gammaln(k + 1)
    return ways.sum() + special.gammaln(2 + k.sum()) - (2 + k.sum()) * np.log(3 + n.sum()) + 2 * np.log(3)


def evidences(model, k, n):
    def of_one(k, n):
        posterior = jb.infer(model, {"k": k, "n": n})
        return posterior.ok, posterior.log_evidence

    return jax.jit(jax.vmap(of_one))(k.astype(np.float32), n.astype(np.float32))


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda: jb.models.binomial("k", "n", prior={"p": dist.Beta(2, 3)}), binomial_evidence),
        (lambda: jb.models.negative_binomial("k", "n", prior={"p": dist.Beta(2, 3)}), negative_binomial_evidence),
        (lambda: jb.models.poisson("k", "n", prior={"rate": dist.Gamma(2, 3)}), poisson_evidence),
    ],
)
def test_float32_evidence_of_large_counts(model, truth):
    n, share = (x.reshape(-1, 1) for x in np.meshgrid(10.0 ** np.arange(8), [0, 1e-4, 0.3, 0.9]))
    n = n * np.ones(3)
    k = np.random.default_rng(0).binomial(n.astype(int), share).astype(float)
    ok, found = evidences(model(), k, n)
    assert ok[share[:, 0] > 0.1].all()  # float32 cannot hold a chance that is very near one
    assert found[ok] == pytest.approx(np.array(list(map(truth, k, n)))[ok], abs=0.02)


def test_float32_evidence_of_many_rows():
    k = (np.arange(30_000) % 10 < 3).astype(float)[None]
    ok, found = evidences(jb.models.bernoulli("k", prior={"p": dist.Beta(2, 3)}), k, 1 + 0 * k)
    assert ok[0] and found[0] == pytest.approx(binomial_evidence(k, 1 + 0 * k), abs=0.02)


def test_an_evidence_that_rounding_has_taken_is_nan():
    model = jb.models.exponential_family(
        "k", a=lambda k: k, b=jnp.log, c=lambda k: -lax.lgamma(k + 1), d=jnp.negative, prior={"m": dist.Gamma(1, 1e-7)}
    )
    k = np.array([[100.0], [1e7]])
    ok, found = evidences(model, k, k)
    assert ok.all() and np.isnan(found[1])
    assert found[0] == pytest.approx(stats.nbinom.logpmf(100, 1, 1e-7 / (1 + 1e-7)), abs=0.01)


@pytest.mark.parametrize(
    "fixed",
    [
        lambda: dist.Delta(2.0),
        lambda: dist.Delta(2.0).expand([3]).to_event(1),
        lambda: dist.TransformedDistribution(dist.Delta(2.0), dist.transforms.ExpTransform()),
        lambda: dist.MixtureGeneral(
            dist.Categorical(jnp.ones(2) / 2), [dist.Delta(0.0), dist.Normal()], support=dist.constraints.real
        ),
    ],
)
def test_a_fixed_prior_is_refused_by_name(fixed):
    with pytest.raises(ValueError, match="'shape' fixes its value"):
        jb.Model(log_likelihood=lambda p, row: 0.0, prior={"shape": fixed()})


def test_a_mixture_whose_evidences_are_lost_is_flagged_but_keeps_its_numbers():
    prior = dist.MixtureSameFamily(dist.Categorical(jnp.ones(2) / 2), dist.Gamma(jnp.array([1.0, 2.0]), 1.0))
    posterior = jb.infer(jb.models.poisson("k", prior={"rate": prior}), {"k": np.full(50_000, 3, np.float32)})
    assert posterior.status == jb.Status.INACCURATE and posterior.mean["rate"] == pytest.approx(3, abs=1e-3)
