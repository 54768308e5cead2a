"""Each year's survey updates every section's posterior, inside one `scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jbayes as jb

rng = np.random.default_rng(0)
km, rate = rng.uniform(0.2, 2, 10_000), rng.gamma(2, 1, 10_000)
potholes = rng.poisson(rate * km, (12, len(km)))  # by year and section


def update(numbers, potholes, km):
    model = jb.models.poisson("potholes", "km", prior={"rate": dist.Gamma(numbers["shape"], numbers["rate"])})
    return jb.infer(model, {"potholes": potholes[None], "km": km[None]})


def year(numbers, potholes):
    posteriors = jax.vmap(update)(numbers, potholes, km)
    low, high = posteriors.quantile(jnp.array([0.05, 0.95]))["rate"].T
    return posteriors.closed_form, (jnp.mean(high - low), jnp.mean((low < rate) & (rate < high)))


start = {"shape": jnp.full(len(km), 2.0, float), "rate": jnp.ones(len(km))}
for count, (width, held) in enumerate(zip(*jax.lax.scan(year, start, potholes)[1], strict=True), 1):
    print(f"year {count:2}: the 90% intervals are {width:.2f} wide and hold {held:.1%} of the true rates")
