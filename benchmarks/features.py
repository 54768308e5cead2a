"""Every public feature as a call to time, on data that no model here describes and that nothing was tuned to.

Keys are text, a few sections are long, readings are rounded and have outliers, and lives are in hours.
Each catalogue yields (subject, feature, call). A call may rely on the ones before it for the same subject.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb

_BATCH = 500  # sections in one `vmap`, as in a training loop
_MOST_DRAWN = 1000  # sections that go to ArviZ
_MOST_WITH_NO_PRIOR = 1000  # half the fleets then have barely a posterior, and many more would take minutes

LINE = jb.models.linear("iri", ["age"], jb.priors.NormalInverseGamma([1.2, 0.05], [0.1, 8], sum_squares=0.03, df=3))
LIFE = {"shape": dist.LogNormal(0.7, 0.4), "scale": dist.LogNormal(10.3, 0.6)}
WEIBULL = jb.models.weibull("hours", "failed", prior=LIFE)
GROWTH = jb.models.curve(
    "exponential",
    "iri",
    "age",
    prior={"initial": dist.Normal(1.2, 0.4), "growth": dist.Gamma(2, 60), "sigma": dist.LogNormal(-2.5, 0.6)},
)
POOLED = jb.models.weibull(
    "hours",
    "failed",
    shared={"shape": LIFE["shape"], "usual": dist.Normal(10, 1), "spread": dist.HalfNormal(1)},
    prior={"scale": jb.given("usual", "spread", dist.LogNormal)},
)
CATALOGUE = [
    jb.pavement.Treatment("overlay", cost=100, after=(0.8, 1.2)),
    jb.pavement.Treatment("seal", cost=35, between=(1.2, 2.2), restores=0.35),
]
OTHER_MODELS = {
    "binomial": jb.models.binomial("leaks", "seals", {"p": dist.Beta(1, 12)}),
    "binomial, mixture": jb.models.binomial(
        "leaks", "seals", {"p": jb.priors.mixture([dist.Beta(1, 30), dist.Beta(3, 12)])}
    ),
    "poisson": jb.models.poisson("leaks", "seals", prior={"rate": dist.Gamma(1.5, 20)}),
    "weibull, intervals": jb.models.weibull("found", "failed", after="after", prior=LIFE),
    "lognormal": jb.models.lognormal("hours", "failed", prior={"mu": dist.Normal(10, 1), "sigma": dist.Gamma(4, 6)}),
    "gamma": jb.models.gamma("hours", "failed", prior={"shape": dist.Gamma(4, 1), "rate": dist.LogNormal(-9, 1)}),
}


def _layout(sections: int, least: int):
    rng = np.random.default_rng(sections)
    counts = np.minimum(least - 1 + rng.geometric(1 / 7, sections), 60)
    owner = np.repeat(np.arange(sections), counts)
    names = np.char.add("S", rng.permutation(sections).astype(str))
    return rng, owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner], names[owner]


def roads(sections: int) -> pd.DataFrame:
    rng, owner, visit, names = _layout(sections, 3)
    age = 0.5 + visit * rng.uniform(0.4, 1, sections)[owner] + rng.uniform(0, 0.3, len(owner))
    initial, growth = rng.uniform(0.7, 1.8, sections)[owner], rng.gamma(3, 0.01, sections)[owner]
    iri = np.round(initial * (1 + growth * age) ** 1.3 * np.exp(0.04 * rng.standard_t(5, len(owner))), 2)
    year = 2025.5 - pd.Series(age).groupby(owner).transform("max").to_numpy() + age
    return pd.DataFrame({"section": names, "age": age, "year": year.round(3), "iri": iri})


def fleets(sections: int) -> pd.DataFrame:
    """Lives are log-logistic. A failure is also given as found at the next inspection."""
    rng, owner, _, names = _layout(sections, 2)
    centre, spread = rng.normal(10.2, 0.5, sections)[owner], rng.uniform(0.2, 0.45, sections)[owner]
    life, watched = np.exp(rng.logistic(centre, spread)), rng.uniform(5e3, 7e4, len(owner))
    hours, failed, seals = np.ceil(np.minimum(life, watched)), life <= watched, rng.integers(4, 30, len(owner))
    after = np.where(failed, hours // 4000 * 4000, np.nan)
    columns = {"hours": hours, "failed": failed, "after": after, "found": np.where(failed, after + 4000, hours)}
    leaks = rng.binomial(seals, rng.beta(2, 20, sections)[owner])
    return pd.DataFrame({"section": names, **columns, "seals": seals, "leaks": leaks})


def _one_row_each(table: pd.DataFrame, **columns) -> pd.DataFrame:
    return table[["section"]].drop_duplicates().assign(**columns)


def _ratio(p):
    first, second = list(p.values())[:2]
    return first / jnp.sqrt(1 + second**2)


def through_tables(sections: int, folder: Path, convert):
    surveys, lives = roads(sections), fleets(sections)
    ahead = _one_row_each(surveys, age=30.0, year=2031.0, hours=20_000.0)
    kept = {}

    def fit(model, table):
        kept["fit"] = jb.fit(model, table, by="section")
        return kept["fit"].summary(), kept["fit"].diagnostics()

    for subject, model, table in ("line", LINE, surveys), ("weibull", WEIBULL, lives), ("curve", GROWTH, surveys):
        more, new, rows = convert(table[:: max(len(table) // 100, 10)]), convert(ahead), convert(table)
        yield subject, "fit", partial(fit, model, rows)
        done, name = kept["fit"], "shape" if model is WEIBULL else "sigma"
        yield subject, "predict", partial(done.predict, new)
        yield subject, "derive", partial(done.derive, _ratio)
        if model is GROWTH:
            continue
        yield subject, "other quantiles", partial(done.summary, [0.025, 0.975])
        yield subject, "mode", done.mode
        yield subject, "density", partial(done.density, name, np.linspace(0.1, 4, 8))
        yield subject, "correlation", done.correlation
        yield subject, "100 draws", partial(done.draws, 100)
        yield subject, "check", done.check
        yield subject, "update", partial(done.update, more)
        yield subject, "save", partial(done.save, folder / "fit")
        yield subject, "load", partial(jb.load, folder / "fit", model)
        yield subject, "influence", partial(jb.influence, done)
        yield subject, "empirical_bayes", partial(jb.empirical_bayes, model, rows, by="section")
        if model is LINE:
            yield subject, "closed_form", done.closed_form
            yield subject, "weigh_models", partial(jb.weigh_models, {"one": done, "other": done})
            yield subject, "pad", partial(jb.pad, rows, by="section")
            yield subject, "select, to_arviz", lambda f=done, few=new[:_MOST_DRAWN]: f.select(few).to_arviz()
        else:
            yield subject, "reliability", partial(jb.survival.reliability, done, 20_000)
            yield subject, "life", partial(jb.survival.life, done, 0.1)
            yield subject, "remaining_life", partial(jb.survival.remaining_life, done, new)
    for subject, model in OTHER_MODELS.items():
        yield subject, "fit", partial(fit, model, convert(lives))
    yield "pooled weibull", "fit", partial(fit, POOLED, convert(lives))
    yield "pooled weibull", "life", partial(jb.survival.life, kept["fit"], 0.1)
    yield "pooled weibull", "100 draws", partial(kept["fit"].draws, 100)
    yield "pooled weibull", "estimate_shared", partial(jb.estimate_shared, POOLED, convert(lives), by="section")

    def fit_network(table):
        kept["network"] = jb.pavement.fit(table, section="section", date="year", value="iri", worsens="up")

    yield "pavement", "fit", partial(fit_network, convert(surveys))
    network, bands = kept["network"], jb.pavement.federal_bands("iri", "m/km")
    yield "pavement", "forecast", partial(network.forecast, convert(ahead))
    yield "pavement", "remaining_life", partial(network.remaining_life, 2.7)
    yield "pavement", "outlook", partial(network.outlook, bands)
    yield "pavement", "semi_markov", partial(network.semi_markov, bands)
    yield "pavement", "plan", partial(network.plan, CATALOGUE, bands, budget=100 + 3 * sections)
    yield "pavement", "backtest", network.backtest
    yield "pavement", "update", partial(network.update, convert(_one_row_each(surveys, year=2026.5, iri=2.0)[::10]))
    yield "pavement", "save, load", lambda: (network.save(folder / "roads"), jb.pavement.load(folder / "roads"))


def through_arrays(sections: int, folder: Path):
    """`infer` with its defaults under `jit` and `vmap`, in JAX's default float32."""

    def summaries(post):
        return post.mean, post.sd, post.quantile([0.05, 0.5, 0.95]), post.ok

    def mapped(read, differentiated, model, data, mask):
        def each(model, data, mask):
            return jax.vmap(lambda rows, mask: read(jb.infer(model, rows, mask=mask)))(data, mask)

        def slopes(*arguments):
            return jax.grad(lambda *arguments: each(*arguments).sum())(*arguments)

        program = jax.jit(slopes if differentiated else each)
        parts = [slice(start, start + _BATCH) for start in range(0, sections, _BATCH)]
        batches = jax.device_put([jax.tree.map(lambda x, part=part: x[part], (data, mask)) for part in parts])
        return lambda: [jax.block_until_ready(program(model, *batch)) for batch in batches]

    for subject, model, table in ("line", LINE, roads), ("weibull", WEIBULL, fleets), ("curve", GROWTH, roads):
        arguments = model, *jb.pad(table(sections), by="section")[:2]
        yield subject, "fit", mapped(summaries, False, *arguments)
        yield subject, "predict", mapped(lambda post: post.predict({"age": 30.0}), False, *arguments)
        yield subject, "gradient of the evidence", mapped(lambda post: post.log_evidence, True, *arguments)
        if model is not GROWTH:
            yield subject, "derive", mapped(lambda post: post.expect(_ratio), False, *arguments)
            yield subject, "mode", mapped(lambda post: post.mode, False, *arguments)


def through_command(sections: int, folder: Path):
    """Whole processes. Each command has a cache of its own, which is empty at first."""
    surveys = roads(sections)
    surveys.to_csv(folder / "roads.csv", index=False)
    _one_row_each(surveys, year=2026.5, iri=2.0)[::10].to_csv(folder / "more.csv", index=False)
    fleets(sections).astype({"failed": int}).to_csv(folder / "fleets.csv", index=False)
    (folder / "life.toml").write_text("[shape]\nlow = 1\nhigh = 4\n[scale]\nlow = 11000\nhigh = 80000\n")
    (folder / "costs.toml").write_text("[overlay]\ncost = 100\nafter = [0.8, 1.2]\n")
    network = "roads.csv --section section --date year --value iri --worsens up"
    weibull = "fit weibull fleets.csv --section section --value hours --failed failed"
    lines = {
        ("line", "fit"): "fit linear roads.csv --section section --value iri --covariate age",
        ("weibull", "fit"): f"{weibull} --prior life.toml",
        ("weibull", "fit, no prior stated"): weibull,
        ("pavement", "all outputs"): f"forecast {network} --bands iri --unit m/km",
        ("pavement", "update"): "update results more.csv --out updated",
        ("pavement", "plan"): f"plan results --catalogue costs.toml --budget {100 + 3 * sections}",
        ("pavement", "backtest"): f"backtest {network}",
    }
    if sections > _MOST_WITH_NO_PRIOR:
        del lines["weibull", "fit, no prior stated"]
    for place, (label, line) in enumerate(lines.items()):
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache{place}")}
        command = [sys.executable, "-m", "jbayes", *line.split()]
        yield *label, partial(subprocess.run, command, cwd=folder, env=settings, check=True, capture_output=True)
