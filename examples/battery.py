"""One failure in three batteries, under a Beta(1, 2) prior, on each of the three engines."""

import jax
import numpyro.distributions as dist

import jbayes as jb

model = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
for method in "conjugate", "quadrature", "nuts":
    post = jb.infer(model, {"failed": [1, 0, 0]}, method=method, key=jax.random.key(0))
    print(f"{method:11} mode {post.mode['p']:.4f}  mean {post.mean['p']:.4f}  error {post.error:.1g}  ok {post.ok}")
