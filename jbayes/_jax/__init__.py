"""All that reads a jaxpr, sets an XLA option or leans on a name that JAX may change. tests/_jax has the checks."""
