"""The natural conjugate prior of an exponential family."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import biject_to, constraints

from jbayes.priors.improper import Unnormalised
from jbayes.priors.normalising import normalise
from jbayes.priors.spread import is_real

Function = Callable[[Array], Array]


class NaturalConjugate(Unnormalised):
    """The natural conjugate prior of an exponential family, which is proportional to h(θ)·exp{k1·b(θ) + k2·d(θ)}.

    The functions b and d are those of the model that it is given to, as in `models.exponential_family`. Quadrature
    normalises it.

    Args:
        k1: The coefficient of b. Each row adds its a(x) to this.
        k2: The coefficient of d. Each row adds 1 to this, or its trials or exposure.
        constraint: The range of θ, as a NumPyro constraint.
        h: A further factor of the density, as a JAX function of θ. By default it is 1.

    Example:
        Given to `models.bernoulli`, this is proportional to (1 + p)·p²·(1 − p)⁴.

        >>> prior = jb.priors.NaturalConjugate(2, 6, dist.constraints.unit_interval, h=lambda p: 1 + p)
        >>> prior.k1, prior.k2
        (2, 6)
    """

    pytree_data_fields = ("k1", "k2", "_support")
    pytree_aux_fields = ("h",)

    def __init__(
        self, k1: ArrayLike, k2: ArrayLike, constraint: constraints.Constraint, h: Function | None = None
    ) -> None:
        if not isinstance(constraint, constraints.Constraint) or constraint.event_dim:
            raise TypeError(
                f"NaturalConjugate takes a constraint such as dist.constraints.positive, not {constraint!r}."
            )
        self.k1, self.k2, self._support, self.h = k1, k2, constraint, h
        super().__init__()

    def log_prob(self, value: Array) -> Array:
        raise ValueError("NaturalConjugate is a prior for an exponential family, such as models.exponential_family.")

    def plus(self, first: Array, second: Array) -> "NaturalConjugate":
        return NaturalConjugate(self.k1 + first, self.k2 + second, self.support, self.h)

    def bind(self, b: Function, d: Function) -> Unnormalised:
        """The prior as a density, once the model has supplied its b and d."""

        def log_kernel(theta: Array) -> Array:
            return self.k1 * b(theta) + self.k2 * d(theta) + (jnp.log(self.h(theta)) if self.h else 0)

        return ByKernel(log_kernel, self.support)


class ByKernel(Unnormalised):
    """∝ exp(log_kernel), normalised by quadrature where it can be."""

    def __init__(self, log_kernel: Function, support: constraints.Constraint) -> None:
        self._log_kernel, self._support = log_kernel, support
        transform, info = biject_to(support), jnp.finfo(jnp.result_type(float))

        def log_density(u: Array) -> Array:
            theta = transform(u)
            clipped = (theta >= getattr(support, "upper_bound", np.inf) * (1 - 4 * info.eps)) & (u > 0)
            return jnp.where(clipped, -jnp.inf, log_kernel(theta) + transform.log_abs_det_jacobian(u, theta))

        self._normalised = normalise(log_density, info.eps**-0.75 if is_real(support) else 0.4 * np.log(info.max))
        super().__init__()

    @property
    def proper(self) -> Array:
        return self._normalised.proper

    @property
    def outline(self) -> tuple[Array, Array]:
        return jnp.where(self.proper, self._normalised.centre, 0), jnp.where(
            self.proper, self._normalised.spread, jnp.nan
        )

    def log_prob(self, value: Array) -> Array:
        return self._log_kernel(value) - jnp.where(self.proper, self._normalised.log_mass, 0)
