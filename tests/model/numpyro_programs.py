"""NumPyro programs in common idioms, with how each should be translated."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam


class Case(NamedTuple):
    program: Callable
    form: str  # "predicts", "by row", "padded" or "whole"; or else words of its refusal


CASES: list[Case] = []


def expect(form):
    def register(program):
        CASES.append(Case(program, form))
        return program

    return register


def section(seed, length):
    """Every column that a program below may read."""
    rng = np.random.default_rng(seed)
    y, trials = rng.normal(1, 3, length), rng.integers(5, 40, length)
    return {
        "x": rng.normal(2, 1, length),
        "X": rng.normal(size=(length, 3)),
        "t": np.cumsum(rng.uniform(0.2, 2, length)),
        "group": rng.integers(0, 3, length),
        "weight": rng.uniform(0.5, 2, length),
        "y": y,
        "gappy": np.where(np.arange(length) % 3 == 1, np.nan, y),
        "count": rng.poisson(4, length).astype(float),
        "trials": trials.astype(float),
        "hits": rng.binomial(trials, 0.4).astype(float),
        "grade": rng.integers(0, 3, length),
        "flag": rng.random(length) < 0.6,
        "life": rng.weibull(2, length) * 5,
    }


@expect("predicts")
def robust_line(x, y=None):
    a, b = sample("a", dist.Normal(0, 5)), sample("b", dist.Normal(0, 2))
    nu, sigma = sample("nu", dist.Gamma(2, 0.1)), sample("sigma", dist.Exponential(1))
    with numpyro.plate("data", x.shape[0]):
        sample("obs", dist.StudentT(nu, numpyro.deterministic("mu", a + b * x), sigma), obs=y)


@expect("predicts")
def horseshoe(X, y=None):
    local = sample("local", dist.HalfCauchy(jnp.ones(X.shape[1])))
    beta = sample("beta", dist.Normal(0, sample("tau", dist.HalfCauchy(1)) * local))
    sample("obs", dist.Normal(jnp.dot(X, beta), 2).to_event(1), obs=y)


@expect("predicts")
@handlers.reparam(config={"effect": LocScaleReparam(0)})
def varying_intercepts(group, x, y=None):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(2))
    with numpyro.plate("groups", 3):
        effect = sample("effect", dist.Normal(mu, tau))
    sample("obs", dist.Normal(effect[group] + 0.5 * x, 2), obs=y)


@expect("predicts")
def dose_response(x, trials, hits=None):
    b = sample("b", dist.Normal(0, 2), sample_shape=(2,))
    sample("obs", dist.Binomial(trials, logits=b[0] + b[1] * x), obs=hits)


@expect("predicts")
def overdispersed_counts(x, weight, count=None):
    rate = jnp.exp(sample("b", dist.Normal()) * x + jnp.log(weight))
    sample("obs", dist.NegativeBinomial2(rate, sample("phi", dist.Exponential(0.2))), obs=count)


@expect("predicts")
def ordinal(x, grade=None):
    ordered = dist.TransformedDistribution(dist.Normal(0, 2).expand([2]), dist.transforms.OrderedTransform())
    sample("obs", dist.OrderedLogistic(sample("b", dist.Normal()) * x, sample("cuts", ordered)), obs=grade)


@expect("predicts")
def two_normals(y=None):
    mixing = dist.Categorical(sample("share", dist.Dirichlet(jnp.ones(2))))
    parts = dist.Normal(sample("centres", dist.Normal(jnp.array([-2.0, 2.0]), 1)), 2)
    with numpyro.plate("data", len(y)):
        sample("obs", dist.MixtureSameFamily(mixing, parts), obs=y)


@expect("predicts")
def small_network(X, flag=None):
    hidden = jnp.tanh(X @ sample("w", dist.Normal(0, 1).expand([3, 2]).to_event(2)))
    logits = (hidden @ sample("v", dist.Normal(0, 1).expand([2, 1]))).squeeze(-1)
    sample("obs", dist.Bernoulli(logits=logits + X[:, 0]), obs=flag)


@expect("predicts")
def interpolated(x, y=None):
    heights = sample("heights", dist.Normal(0, 3).expand([4]))
    sample("obs", dist.Normal(jnp.interp(x, jnp.linspace(0, 4, 4), heights), 2), obs=y)


@expect("by row")
def censored_lives(life, flag):
    law = dist.Weibull(sample("scale", dist.LogNormal(1.5, 1)), sample("shape", dist.Gamma(4, 2)))
    with handlers.mask(mask=flag):
        sample("failed", law, obs=life)
    numpyro.factor("survived", jnp.where(flag, 0, -((life / law.scale) ** law.concentration)).sum())


@expect("by row")
def missing_readings(x, gappy=None):
    mean, seen = sample("b", dist.Normal()) * x, ~jnp.isnan(gappy)
    sample("obs", dist.Normal(mean, 2).mask(seen), obs=gappy)


@expect("by row")
def survey_weights(weight, y=None):
    mu = sample("mu", dist.Normal(0, 5))
    with handlers.scale(scale=weight):
        sample("obs", dist.Normal(mu, 2), obs=y)


@expect("by row")
def logged_response(x, life):
    sample("obs", dist.Normal(sample("b", dist.Normal()) * x, 1), obs=jnp.log(jnp.minimum(life, 6)))


@expect("by row")
def correlated_pair(x, y):
    factor = sample("scales", dist.HalfNormal(jnp.ones(2)))[:, None] * sample("L", dist.LKJCholesky(2, 2.0))
    sample("obs", dist.MultivariateNormal(jnp.zeros(2), scale_tril=factor), obs=jnp.stack([x, y], -1))


@expect("padded")
def soft_sum_to_zero(group, y=None):
    effect = sample("effect", dist.Normal(0, 2).expand([3]))
    numpyro.factor("centred", dist.Normal(0, 0.3).log_prob(effect.sum()))
    sample("obs", dist.Normal(effect[group], 2), obs=y)


@expect("padded")
def sliced_autoregression(y):
    phi, sigma = sample("phi", dist.Normal(0, 0.5).expand([2])), sample("sigma", dist.HalfNormal(3))
    sample("obs", dist.Normal(phi[0] * y[1:-1] + phi[1] * y[:-2], sigma), obs=y[2:])


@expect("padded")
def accumulated_load(weight, y):
    trend = sample("wear", dist.Normal()) * jnp.cumsum(weight) + sample("drift", dist.Normal()) * jnp.arange(len(y))
    sample("obs", dist.Normal(trend, 2), obs=y)


@expect("whole")
def brownian_steps(t, y):
    dt = jnp.diff(t)
    law = dist.Normal(sample("drift", dist.Normal()) * dt, sample("sigma", dist.HalfNormal(3)) * jnp.sqrt(dt))
    sample("obs", law, obs=jnp.diff(y))


@expect("whole")
def standardised(x, y=None):
    z = (x - jnp.median(x)) / x.std()
    sample("obs", dist.Normal(sample("b", dist.Normal()) * z, 2), obs=y)


@expect("whole")
def switch_point(count):
    rates, share = sample("rates", dist.Exponential(0.2).expand([2])), sample("share", dist.Beta(2, 2))
    sample("obs", dist.Poisson(jnp.where(jnp.arange(len(count)) < share * len(count), *rates)), obs=count)


@expect("whole")
def tempered(y):
    mu = sample("mu", dist.Normal(0, 5))
    with handlers.scale(scale=1 / len(y)):
        sample("obs", dist.Normal(mu, 2), obs=y)


@expect("whole")
def scanned_smoothing(y):
    alpha = sample("alpha", dist.Beta(2, 2))

    def step(level, _):
        return level + alpha * (sample("obs", dist.Normal(level, 3)) - level), None

    with handlers.condition(data={"obs": y[1:]}):
        scan(step, y[0], None, length=len(y) - 1)


@expect("whole")
def looped_autoregression(y):
    phi = sample("phi", dist.Uniform(-1, 1))
    for k in range(1, len(y)):
        sample(f"y_{k}", dist.Normal(phi * y[k - 1], 3), obs=y[k])


@expect("whole")
def gaussian_process(t, y):
    length, noise = sample("length", dist.LogNormal(0, 1)), sample("noise", dist.LogNormal(0, 1))
    kernel = 4 * jnp.exp(-0.5 * ((t[:, None] - t) / length) ** 2) + noise * jnp.eye(len(t))
    sample("obs", dist.MultivariateNormal(jnp.zeros(len(t)), kernel), obs=y)


@expect("whole")
def autoscaled_priors(y):
    mu, sigma = sample("mu", dist.Normal(y.mean(), 2.5 * y.std())), sample("sigma", dist.Exponential(1 / y.std()))
    sample("obs", dist.Normal(mu, sigma), obs=y)


@expect("whole")
def partial_likelihood(life, x, flag):
    risk = sample("b", dist.Normal()) * x
    at_risk = jnp.where(life[None, :] >= life[:, None], jnp.exp(risk), 0).sum(axis=1)
    numpyro.factor("cox", jnp.sum(flag * (risk - jnp.log(at_risk))))


@expect("is discrete")
def latent_class(y):
    centres = sample("centres", dist.Normal(0, 3).expand([2]))
    with numpyro.plate("data", len(y)):
        member = sample("member", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
        sample("obs", dist.Normal(centres[member], 1), obs=y)


@expect("each row")
def stochastic_volatility(y):
    walk = sample("walk", dist.GaussianRandomWalk(sample("step", dist.Exponential(10)), len(y)))
    sample("obs", dist.Normal(0, jnp.exp(walk)), obs=y)


@expect("in Python")
def dropped_gaps(gappy):
    sample("obs", dist.Normal(sample("mu", dist.Normal()), 2), obs=gappy[~np.isnan(gappy)])


@expect("bounds of the prior")
def hinge_within_the_data(x, y):
    knot = sample("knot", dist.Uniform(x.min(), x.max()))
    sample("obs", dist.Normal(jnp.maximum(x - knot, 0), 2), obs=y)
