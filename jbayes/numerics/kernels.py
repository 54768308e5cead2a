"""Smooth distributions from the nodes of a grid.

A node stands for a normal with its own variance, which may be zero. Where that is narrow beside the step to the next
node, the sum over nodes would be a staircase. So each node is widened by a variance h², and the widening is taken back
by the series N(s² − h²) = Σₖ (−h²/2)ᵏ/k! · N⁽²ᵏ⁾(s²), to k = 3. That last term also measures the error.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from jbayes._jax import host
from jbayes._jax.reductions import total
from jbayes.numerics.gradients import tangent_of
from jbayes.numerics.roots import increasing_root
from jbayes.numerics.trees import take

Result = TypeVar("Result")

_BLOCK = 256
_PEAK = 0.3989422804014327  # 1/√(2π)


class Kernels(NamedTuple):
    """A row a distribution and a column a node. The functions take a row of points for each distribution."""

    weight: Float[Array, " nodes"]  # shared by all the distributions, and sums to one
    centre: Float[Array, "distributions nodes"]
    inverse_width: Float[Array, "distributions nodes"]  # 1/s
    widened: Float[Array, "distributions nodes"] | float  # h²/s²

    @classmethod
    def at_least(cls, width: Array, weight: Array, centre: Array, variance: Array | None) -> "Kernels":
        """Nodes of the given variance, widened to `width` where they are narrower."""
        width = jnp.maximum(lax.stop_gradient(width), jnp.finfo(centre.dtype).tiny ** 0.25)
        if variance is None:
            return cls(weight, centre, 1 / width, 1.0)
        inverse = lax.rsqrt(jnp.maximum(variance, width**2))
        return cls(weight, centre, inverse, 1 - variance * inverse**2)

    def _terms(self, x: Array) -> tuple[Array, Array, Array | float]:
        z = jnp.clip((x[..., None] - self.centre[:, None]) * self.inverse_width[:, None], -12, 12)
        return (
            z,
            _PEAK * jnp.exp(-z * z / 2),
            self.widened if isinstance(self.widened, float) else self.widened[:, None],
        )

    def pdf(self, x: Array) -> Array:
        z, bell, r = self._terms(x)
        s = z * z
        series = 1 - r / 2 * (s - 1 - r / 4 * ((s - 6) * s + 3 - r / 6 * (((s - 15) * s + 45) * s - 15)))
        return jnp.sum(self.weight * self.inverse_width[:, None] * bell * series, axis=-1)

    def cdf(self, x: Array) -> tuple[Array, Array]:
        """The CDF, and the last term of its series."""
        z, bell, r = self._terms(x)
        # Abramowitz and Stegun 26.2.17, good to 8e-8. It shares the series' exp; XLA's erf takes 6 times as long.
        t = 1 / (1 + 0.2316419 * jnp.abs(z))
        tail = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
        s, weighted = z * z, self.weight * bell
        last = r**3 / 48 * z * ((s - 10) * s + 15)
        series = jnp.where(z < 0, tail, -tail) + r * z / 2 * (1 - r / 4 * (s - 3)) + last
        return total(jnp.where(z < 0, 0, self.weight) + weighted * series), total(weighted * last)

    def in_blocks(self) -> Callable[[Array], tuple[Array, Array]]:
        """`cdf`, through one kernel on a fixed number of nodes, which every grid of every model then shares."""
        rows, nodes = self.centre.shape
        if not host.is_tracing() or nodes < _BLOCK:
            return jax.jit(self.cdf)
        numbers = jnp.stack([jnp.broadcast_to(x, self.centre.shape) for x in self], axis=1)
        if spare := -nodes % _BLOCK:
            numbers = jnp.pad(numbers, ((0, 0), (0, 0), (0, spare)))
        blocks = numbers.reshape(rows, len(self), -1, _BLOCK).swapaxes(1, 2).reshape(-1, len(self), _BLOCK)

        def of_block(block: Array, x: Array) -> tuple[Array, Array]:
            return host.kernel(lambda: take(Kernels(block[0], *block[1:, None]).cdf(x[None]), 0))

        @jax.jit
        def cdf(x: Array) -> tuple[Array, Array]:
            below, last = host.vmap(of_block)(blocks, jnp.repeat(x, len(blocks) // rows, axis=0))
            return below.reshape(rows, -1, x.shape[1]).sum(axis=1), last.reshape(rows, -1, x.shape[1]).sum(axis=1)

        return cdf

    def shape(self) -> Array:
        """Rows of the mean, sd and skewness, and a typical width of a kernel."""
        mean = jnp.sum(self.weight * self.centre, axis=-1)
        offset, variance = self.centre - mean[:, None], (1 - self.widened) / self.inverse_width**2
        square = offset**2 if isinstance(self.widened, float) else offset**2 + variance
        cube = offset * (square if isinstance(self.widened, float) else square + 2 * variance)
        sd, third = jnp.sqrt(jnp.sum(self.weight * square, axis=-1)), jnp.sum(self.weight * cube, axis=-1)
        return jnp.stack([mean, sd, third / sd**3, 1 / jnp.sum(self.weight * self.inverse_width, axis=-1)])

    def standardised(self, origin: Array, unit: Array, dtype: DTypeLike) -> "Kernels":
        """For (x − origin)/unit, which has a row for each distribution, in another float type and with no gradient."""
        limit = jnp.finfo(dtype).max ** 0.25
        centre, inverse_width = (self.centre - origin) / unit, self.inverse_width * unit
        numbers = self.weight, jnp.clip(centre, -limit, limit), jnp.minimum(inverse_width, limit), self.widened
        return Kernels(*(x if isinstance(x, float) else lax.stop_gradient(x).astype(dtype) for x in numbers))  # type: ignore[arg-type]


def quantiles(groups: Sequence[Kernels], levels: Array, central: bool = False) -> tuple[Array, Array, Array]:
    """The quantiles of the rows of all the groups, how far each may be off, and the density at each.

    `levels` has a row for each. If all are `central`, they are sought in float32, which is twice as fast.
    """
    splits = np.cumsum([len(group.centre) for group in groups])[:-1]

    def across(functions: Sequence[Callable[[Array], Result]], x: Array) -> Result:
        found = (function(part) for function, part in zip(functions, jnp.split(x, splits), strict=True))
        return jax.tree.map(lambda *parts: jnp.concatenate(parts).astype(levels.dtype), *found)

    def logit(p: Array) -> Array:
        return jnp.log(p / (1 - p))

    mean, sd, skew, width = lax.stop_gradient(jnp.concatenate([g.shape() for g in groups], axis=1)[..., None])
    # A heavy tail inflates the sd, so the precision sought goes by the kernels' own widths too.
    unit = jnp.minimum(sd, 3 * width)
    dtype = jnp.float32 if central else levels.dtype
    own = zip(groups, jnp.split(mean, splits), jnp.split(unit, splits), strict=True)
    standard = [group.standardised(origin, scale, dtype).in_blocks() for group, origin, scale in own]
    z = 4.91 * (levels**0.14 - (1 - levels) ** 0.14)  # Tukey's lambda distribution, close to the normal
    guess = sd / unit * (z + jnp.clip(skew, -1.5, 1.5) * (z * z - 1) / 6)
    logistic_slope = levels * (1 - levels)
    root, slope = increasing_root(
        lambda x: logit(jnp.clip(across(standard, x.astype(dtype))[0], 0, 1)) - logit(levels),
        guess,
        _PEAK * jnp.exp(-z * z / 2) * unit / (logistic_slope * sd),
        0.02,
    )
    pdf, found = jnp.maximum(slope * logistic_slope / unit, 1e-6 / sd), mean + unit * root
    rounding = jnp.maximum(1e-7, 4 * jnp.finfo(dtype).eps * (1 + jnp.abs(root) * pdf * unit))
    reached, last_term = across(standard, root.astype(dtype))
    error = (1.5 * jnp.abs(last_term) + jnp.maximum(jnp.abs(reached - levels), rounding)) / pdf
    if not host.is_tracing():  # no gradient is taken there, and this would only cost time to trace
        cdf, slope = across([g.cdf for g in groups], found)[0], across([g.pdf for g in groups], found)
        found += tangent_of((levels - cdf) / lax.stop_gradient(jnp.maximum(slope, 1e-6 / sd)))
    return found, *lax.stop_gradient((error, pdf))
