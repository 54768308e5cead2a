"""One section's data, and sums over its rows."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.numerics import loops
from jbayes.numerics.staging import Staged

Carry = TypeVar("Carry")
Row = Mapping[str, Any]


class Section(NamedTuple):
    """Masked rows hold a copy of a real row, so that they cannot put NaN into a gradient."""

    rows: dict[str, Any]
    mask: Any
    attributes: dict[str, Any]  # what a prior by section reads
    valid: Any  # false where a number is missing
    extent: Any = None  # no row from here on is real; None makes loops static, as reverse gradients need
    real: Any = None  # how many rows are, where that is known already

    def checked(self, optional: Collection[Any] = ()) -> "Section":
        """With `valid` false if any number is missing, outside the optional columns."""
        complete = self.all(lambda row: _is_complete({name: row[name] for name in row if name not in optional}))
        return self._replace(valid=self.valid & complete & _is_complete(self.attributes))

    @property
    def size(self) -> Array:
        return jnp.sum(self.mask, dtype=jnp.int32) if self.real is None else self.real

    def row(self, index: Any) -> dict[str, Array]:
        return {name: lax.dynamic_index_in_dim(column, index, keepdims=False) for name, column in self.rows.items()}

    def stage(self, function: Callable[[Row], Any], saturate: bool = False) -> Staged:
        return Staged(function, jax.eval_shape(lambda: self.row(0)), saturate)

    def fold(self, step: Callable[[Carry, Row, Array], Carry], start: Carry) -> Carry:
        """Apply step(carry, row, is_real) to each row.

        Under `vmap` over nodes and sections the loop's body is one vectorised kernel, and since its length is data,
        one compiled program serves sections of any length.
        """

        def body(index: Array, carry: Carry) -> Carry:
            return step(carry, self.row(index), lax.dynamic_index_in_dim(self.mask, index, keepdims=False))

        return loops.fori_loop(0, len(self.mask) if self.extent is None else self.extent, body, start)

    def total(self, function: Callable[[Row], Array], looped: bool = True, saturate: bool = False) -> Array:
        """The sum of function(row) over the real rows. Without the loop it is the rows that are vectorised."""
        staged = self.stage(lambda row: jnp.sum(function(row)).astype(float), saturate)
        if not looped:
            terms = jax.vmap(staged, axis_size=len(self.mask))(self.rows)
            return jnp.sum(jnp.where(self.mask, terms, 0))
        return self.fold(lambda total, row, real: total + jnp.where(real, staged(row), 0), jnp.zeros(()))

    def all(self, predicate: Callable[[Row], Any]) -> Array:
        return self.fold(lambda holds, row, real: holds & (jnp.all(predicate(row)) | ~real), jnp.asarray(True))


def _is_complete(numbers: Row) -> Any:
    complete: Any = True
    for value in jax.tree.leaves(numbers):
        complete &= ~jnp.isnan(value).any()
    return complete
