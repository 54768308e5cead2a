import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._jax.staging import Staged


def test_powers_keep_their_edge_cases(float64):
    base, exponent = np.array(
        list(itertools.product([-2.5, -1, 0, 0.3, 1, 7, np.inf], [-3, -0.5, 0, 0.5, 1, 2, 3.7]))
    ).T
    found = Staged(lambda x: x ** jnp.asarray(exponent), base)(jnp.asarray(base))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, base**exponent, rtol=1e-14)


def test_shared_work_is_done_once_and_gradients_are_kept(float64):
    def function(a, x):
        return {
            "row": jax.nn.softplus(jnp.exp(jnp.sin(a) * jnp.log(x))) + jax.lax.cond(x > 1, jnp.cos, jnp.tanh, a),
            "shared": jnp.log(a),
        }

    staged = Staged(lambda x: function(2.0, x), 1.0)
    assert staged.shared == {"row": None, "shared": np.log(2.0)}
    assert " sin " not in str(jax.make_jaxpr(staged)(3.0))
    found = jax.value_and_grad(lambda a: Staged(lambda x: function(a, x), 1.0)(3.0)["row"])(2.0)
    np.testing.assert_allclose(found, jax.value_and_grad(lambda a: function(a, 3.0)["row"])(2.0))
