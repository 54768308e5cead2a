"""One section's data, and sums over its rows.

A *section* is a group of rows with a posterior of its own. Sections are padded to a common length, and a mask marks
the *real* rows, those that are not padding.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree, Shaped

from jbayes._jax import host, loops
from jbayes._jax.staging import Staged
from jbayes.numerics.linalg import at

Carry = TypeVar("Carry")
Row = Mapping[str, Array]  # one row's value in each column

_BLOCK = 32  # rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Section:
    """Masked rows hold a copy of a real row, so that they cannot put NaN into a gradient."""

    rows: dict[str, Shaped[Array, "rows ..."]]
    mask: Bool[Array, " rows"]
    attributes: dict[str, Array]  # what a prior by section reads
    valid: Bool[Array, ""]  # false where a number is missing
    size: Int[Array, ""]  # how many rows are real
    end: Int[Array, ""]  # one past the index of the last real row
    # Whether a reverse gradient may be taken. That needs loops of a fixed length, so padding then costs time.
    differentiable: bool = field(metadata={"static": True})

    @classmethod
    def masked(
        cls, rows: dict[str, Array], mask: Array, attributes: dict[str, Array] | None = None, valid: Array | bool = True
    ) -> "Section":
        """A differentiable section, whose real rows may stand anywhere."""
        end = jnp.max(jnp.where(mask, jnp.arange(1, len(mask) + 1, dtype=jnp.int32), 0))
        return cls(rows, mask, attributes or {}, jnp.asarray(valid), jnp.sum(mask, dtype=jnp.int32), end, True)

    def without_gradient(self) -> "Section":
        return replace(self, differentiable=False)

    def checked(self, optional: Collection[str | None] = ()) -> "Section":
        """With `valid` false if any number is missing, outside the optional columns."""
        complete = self.all(lambda row: _is_complete({name: row[name] for name in row if name not in optional}))
        return replace(self, valid=self.valid & complete & _is_complete(self.attributes))

    def row(self, index: Array | int) -> dict[str, Array]:
        return {name: at(column, index) for name, column in self.rows.items()}

    def stage(self, function: Callable[[Row], PyTree], saturate: bool = False) -> Staged:
        """The function, rewritten for a loop over rows so that what they share is computed once."""
        return Staged(function, self.row(0), saturate)

    def fold(self, step: Callable[[Carry, Row, Array], Carry], start: Carry) -> Carry:
        """Apply step(carry, row, is_real) to each row.

        Under `vmap` over nodes and sections the loop's body is vectorised, and since its length is data, one compiled
        program serves sections of any length. This loop is the model's kernel.
        """

        def body(index: Array, carry: Carry) -> Carry:
            return step(carry, self.row(index), at(self.mask, index))

        return self._loop(body, start, 1)

    def fold_blocks(self, step: Callable[[Carry, "Section"], Carry], start: Carry) -> Carry:
        """Apply step(carry, some rows) to all the rows, for work that takes much memory for each."""
        size = min(_BLOCK, len(self.mask))

        def body(index: Array, carry: Carry) -> Carry:
            first = jnp.minimum(index * size, len(self.mask) - size)  # the last block may overlap the one before
            rows, mask = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), (self.rows, self.mask))
            return step(carry, replace(self, rows=rows, mask=mask & (first + jnp.arange(size) >= index * size)))

        return self._loop(body, start, size)

    def _loop(self, body: Callable[[Array, Carry], Carry], start: Carry, stride: int) -> Carry:
        if self.differentiable:
            return loops.fori_loop(0, -(-len(self.mask) // stride), body, start)
        turns = self.end if stride == 1 else (self.end + stride - 1) // stride
        return host.kernel(lambda: loops.fori_loop(0, host.longest(turns), body, start))

    def total(self, function: Callable[[Row], Array], looped: bool = True, saturate: bool = False) -> Float[Array, ""]:
        """The sum of function(row) over the real rows. Without the loop it is the rows that are vectorised."""
        staged = Staged(lambda row: jnp.sum(function(row)).astype(float), self.row(0), saturate)
        if not looped:
            terms = jax.vmap(staged, axis_size=len(self.mask))(self.rows)
            return jnp.sum(jnp.where(self.mask, terms, 0))
        return self.fold(
            lambda total, row, real: total + jnp.where(real, staged(row), 0), jnp.zeros((), jnp.result_type(float))
        )

    def all(self, predicate: Callable[[Row], ArrayLike]) -> Bool[Array, ""]:
        return self.fold(lambda holds, row, real: holds & (jnp.all(predicate(row)) | ~real), jnp.asarray(True))


def _is_complete(numbers: Row) -> Array | bool:
    complete: Array | bool = True
    for value in jax.tree.leaves(numbers):
        complete &= ~jnp.isnan(value).any()
    return complete
