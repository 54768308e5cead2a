"""One failure in three batteries, under a Beta(1, 2) prior, on each of the three engines. Draws battery.png."""

import jax
import numpyro.distributions as dist
import pandas as pd

import jbayes as jb

model = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
batteries = pd.DataFrame({"failed": [1, 0, 0]})
for method in "conjugate", "quadrature", "nuts":
    post = jb.infer(model, dict(batteries), method=method, key=jax.random.key(0))
    print(f"{method:11} mode {post.mode['p']:.4f}  mean {post.mean['p']:.4f}  error {post.error:.1g}  ok {post.ok}")

jb.plots.posterior(jb.fit(model, batteries), "p").figure.savefig("battery.png")
