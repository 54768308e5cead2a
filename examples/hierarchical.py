"""A hierarchical NumPyro model whose sections jbayes integrates out, timed against sampling them all.

python examples/hierarchical.py [sections] [draws]
"""

import sys
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import jbayes as jb

numpyro.enable_x64()
sections, draws = (int(x) for x in [*sys.argv[1:], *[2000, 1000][len(sys.argv) - 1 :]])
rng = np.random.default_rng(0)
age = rng.uniform(1, 6, (sections, 3))
rut = rng.normal(rng.normal(0.5, 0.05, (sections, 1)) * age, 1 / np.sqrt(rng.gamma(3, 1 / 0.6, (sections, 1))))


def network_prior():
    """Each section's slope is Normal(centre, spread·sigma), and its sigma² InverseGamma(3, 3·noise²)."""
    centre = numpyro.sample("centre", dist.Normal(0, 1))
    return centre, numpyro.sample("spread", dist.HalfNormal(1)), numpyro.sample("noise", dist.HalfNormal(1))


def integrated():
    centre, spread, noise = network_prior()
    prior = jb.priors.NormalInverseGamma(centre, spread**-2, 6 * noise**2, 6)
    model = jb.models.linear("rut", "age", prior, intercept=False)
    posteriors = jax.vmap(lambda rows: jb.infer(model, rows))({"age": age, "rut": rut})
    numpyro.factor("sections", posteriors.log_evidence.sum())


def sampled():
    centre, spread, noise = network_prior()
    with numpyro.plate("sections", sections, dim=-2):
        sigma = numpyro.sample("variance", dist.InverseGamma(3, 3 * noise**2)) ** 0.5
        slope = centre + spread * sigma * numpyro.sample("offset", dist.Normal(0, 1))
        with numpyro.plate("visits", 3):
            numpyro.sample("rut", dist.Normal(slope * age, sigma), obs=rut)


for program in integrated, sampled:
    start, mcmc = time.perf_counter(), MCMC(NUTS(program), num_warmup=draws // 2, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0))
    found = {name: np.asarray(mcmc.get_samples()[name]) for name in ("centre", "spread", "noise")}
    seconds, least = time.perf_counter() - start, min(effective_sample_size(x[None]) for x in found.values())
    means = ", ".join(f"{name} {x.mean():.3f} ± {x.std():.3f}" for name, x in found.items())
    print(f"{program.__name__:10} {means}; {least:.0f} effective draws in {seconds:.1f} s, compiling included")
