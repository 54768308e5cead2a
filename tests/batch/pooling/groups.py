"""Networks of groups with one parameter each, and their posteriors by sums over a dense grid."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import special, stats

import jbayes as jb
from tests.truth import of_cells, worst_miss


def middles(edges):
    return (edges[1:] + edges[:-1]) / 2


@dataclass
class Groups:
    model: jb.Model
    own: str
    own_edges: np.ndarray
    population_cdf: Callable  # (own, *the first two shared)
    shared: dict  # name: (edges, SciPy's prior). A third is in the likelihood.
    log_likelihood: Callable  # (row, own, third)
    observe: Callable  # (rng, group of each row, count of groups) -> columns
    _cells: list = field(default_factory=list)

    def simulate(self, count, seed):
        rng = np.random.default_rng(seed)
        group = np.repeat(np.arange(count), rng.integers(1, 9, count))
        return pd.DataFrame({"group": group, **self.observe(rng, group, count)})

    def solve(self, table):
        return Dense(self, table)

    @property
    def cells(self):
        """The population's mass in each cell of a group's parameter, for each pair of the first two shared ones."""
        if not self._cells:
            first, second = np.ix_(*[middles(edges) for edges, _ in list(self.shared.values())[:2]])
            mass = np.diff(self.population_cdf(self.own_edges, first[..., None], second[..., None]))
            self._cells.append(mass.reshape(-1, mass.shape[-1]))
        return self._cells[0]


class Dense:
    def __init__(self, groups, table):
        self.groups, self.theta = groups, middles(groups.own_edges)[:, None]
        shared = list(groups.shared.values())
        self.third = middles(shared[2][0]) if len(shared) > 2 else np.ones(1)
        self.likelihoods, log_scale = {}, 0
        for group, rows in table.groupby("group"):
            total = sum(groups.log_likelihood(row, self.theta, self.third) for row in rows.itertuples())
            self.likelihoods[group], log_scale = np.exp(total - total.max()), log_scale + total.max()
        self.evidences = {group: groups.cells @ x + 1e-300 for group, x in self.likelihoods.items()}
        log_prior = sum(np.ix_(*[np.log(np.diff(prior.cdf(edges)) + 1e-300) for edges, prior in shared]))
        log_mass = log_prior + sum(map(np.log, self.evidences.values())).reshape(log_prior.shape)
        self.mass, self.log_evidence = special.softmax(log_mass), special.logsumexp(log_mass) + log_scale

    def joint(self, group):
        """The mass by the group's own parameter and the third shared one. A group that has no rows is a new one."""
        weight = self.mass.reshape(len(self.groups.cells), -1) / self.evidences.get(group, 1)
        return self.groups.cells.T @ weight * self.likelihoods.get(group, 1)

    def own(self, group):
        return {self.groups.own: of_cells(self.groups.own_edges, self.joint(group).sum(axis=1))}

    def shared(self):
        axes = set(range(self.mass.ndim))
        return {
            name: of_cells(edges, self.mass.sum(tuple(axes - {k})))
            for k, (name, (edges, _)) in enumerate(self.groups.shared.items())
        }

    def misses(self, fit):
        """The worst of the shared parameters' and of the groups' own."""
        own = (worst_miss(rows, self.own(group)) for group, rows in fit.summary().groupby("group"))
        return worst_miss(fit.shared.summary(), self.shared()), max(own)


def _weibull(row, scale, shape):
    u = shape * np.log(row.time / scale)
    return row.failed * (np.log(shape / row.time) + u) - np.exp(np.minimum(u, 50))


def _watch(rng, group, count):
    life, end = rng.lognormal(2.5, 0.4, count)[group] * rng.weibull(2, len(group)), rng.uniform(5, 25, len(group))
    return {"time": np.minimum(life, end), "failed": (life <= end).astype(int)}


def _trials(rng, group, count):
    trials = rng.integers(1, 9, len(group))
    return {"trials": trials, "y": rng.binomial(trials, rng.beta(2, 5, count)[group])}


GROUPS = {
    "normal": Groups(
        jb.models.normal(
            "y",
            shared={"centre": dist.Normal(0, 3), "spread": dist.HalfNormal(2), "sigma": dist.Gamma(4, 4)},
            prior={"mu": jb.given("centre", "spread", dist.Normal)},
        ),
        "mu",
        np.sinh(np.linspace(-3.6, 3.6, 801)),
        stats.norm.cdf,
        {
            "centre": (np.sinh(np.linspace(-2.6, 2.6, 151)), stats.norm(0, 3)),
            "spread": (np.linspace(0, 3, 101) ** 2, stats.halfnorm(0, 2)),
            "sigma": (np.geomspace(0.4, 8, 151), stats.gamma(4, scale=1 / 4)),
        },
        lambda row, mu, sigma: stats.norm.logpdf(row.y, mu, sigma),
        lambda rng, group, count: {"y": rng.normal(rng.normal(0.5, 0.7, count)[group], 1)},
    ),
    "binomial": Groups(
        jb.models.binomial(
            "y",
            "trials",
            {"p": jb.given("a", "b", dist.Beta)},
            shared={"a": dist.Gamma(2, 0.5), "b": dist.Gamma(2, 0.25)},
        ),
        "p",
        (1 - np.cos(np.linspace(0, np.pi, 501))) / 2,
        lambda p, a, b: special.betainc(a, b, p),
        {
            "a": (np.geomspace(0.1, 30, 101), stats.gamma(2, scale=2)),
            "b": (np.geomspace(0.1, 70, 111), stats.gamma(2, scale=4)),
        },
        lambda row, p, _: stats.binom.logpmf(row.y, row.trials, p),
        _trials,
    ),
    "poisson": Groups(
        jb.models.poisson(
            "y",
            shared={"a": dist.Gamma(2, 0.5), "b": dist.Gamma(2, 1)},
            prior={"rate": jb.given("a", "b", dist.Gamma)},
        ),
        "rate",
        np.linspace(0, 4, 601) ** 3,
        lambda rate, a, b: special.gammainc(a, b * rate),
        {
            "a": (np.geomspace(0.1, 30, 111), stats.gamma(2, scale=2)),
            "b": (np.geomspace(0.02, 20, 131), stats.gamma(2)),
        },
        lambda row, rate, _: stats.poisson.logpmf(row.y, rate),
        lambda rng, group, count: {"y": rng.poisson(rng.gamma(2, 1, count)[group])},
    ),
    "weibull": Groups(
        jb.models.weibull(
            "time",
            "failed",
            shared={"mu": dist.Normal(2.5, 1), "tau": dist.HalfNormal(0.4), "shape": dist.Gamma(4, 2)},
            prior={"scale": jb.given("mu", "tau", dist.LogNormal)},
        ),
        "scale",
        np.exp(2.5 + np.sinh(np.linspace(-2.4, 2.4, 801))),
        lambda scale, mu, tau: stats.norm.cdf(np.log(scale), mu, tau),
        {
            "mu": (2.5 + np.sinh(np.linspace(-2.7, 2.7, 141)) / 3, stats.norm(2.5, 1)),
            "tau": (np.linspace(0, 1.45, 91) ** 2, stats.halfnorm(0, 0.4)),
            "shape": (np.geomspace(0.5, 7, 91), stats.gamma(4, scale=1 / 2)),
        },
        _weibull,
        _watch,
    ),
}
