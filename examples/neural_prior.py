"""A small neural network maps traffic and climate to each section's prior, and is trained on the summed evidence."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax

import jbayes as jb

SECTIONS, AGES = 1000, np.array([2.0, 5, 8, 11], np.float32)
rng = np.random.default_rng(0)
features = rng.normal(size=(SECTIONS, 2)).astype(np.float32)  # log traffic and freeze index, standardised
true_centre = -3 + 0.5 * features[:, 0] + 0.6 * np.maximum(features[:, 1], 0)
iri = rng.normal(1 + rng.lognormal(true_centre, 0.2)[:, None] * AGES, 0.08).astype(np.float32)

model = jb.Model(
    likelihood=lambda p, row: dist.Normal(1 + p["rate"] * row["age"], 0.08),
    response="iri",
    prior=lambda s: {"rate": dist.LogNormal(s["centre"], s["spread"])},
)


def network(weights, features):
    centre, log_spread = (jnp.tanh(features @ weights["first"] + weights["bias"]) @ weights["second"]).T
    return {"centre": centre + weights["centre"], "spread": jnp.exp(log_spread)}


def loss(weights):
    def posterior(iri, section):
        return jb.infer(model, {"age": AGES, "iri": iri}, section=section, method=jb.Quadrature("quick"))

    posteriors = jax.vmap(posterior)(iri, network(weights, features))
    return -jnp.where(posteriors.ok, posteriors.log_evidence, 0).mean()


@jax.jit
def step(weights, state):
    value, gradient = jax.value_and_grad(loss)(weights)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(weights, updates), state, value


weights = {
    "first": jnp.array(rng.normal(0, 0.5, (2, 8))),
    "bias": jnp.zeros(8),
    "second": jnp.zeros((8, 2)),
    "centre": jnp.array(-2.5, float),
}
optimiser = optax.adam(0.02)
state = optimiser.init(weights)
for epoch in range(301):
    weights, state, value = step(weights, state)
    if epoch % 100 == 0:
        prior = network(weights, features)
        miss = np.sqrt(np.mean((prior["centre"] - true_centre) ** 2))
        print(f"{epoch:3}: log evidence {-value:.3f}, centre off by {miss:.3f}, spread {prior['spread'].mean():.3f}")
