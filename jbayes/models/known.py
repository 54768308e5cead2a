"""A quantity that a ready model takes as known: a column, or one number for all rows."""

import math
from numbers import Real

import jax.numpy as jnp
from jax import Array

from jbayes.model.section import Row

KnownValue = str | float


def known(quantity: KnownValue, row: Row) -> Array:
    return row[quantity] if isinstance(quantity, str) else jnp.asarray(quantity, float)


def check_known(name: str, quantity: object, low: float = 0) -> KnownValue:
    if isinstance(quantity, str):
        return quantity
    if not isinstance(quantity, Real) or not low < float(quantity) < math.inf:
        raise ValueError(f"{name} must be a column's name or a number above {low}, not {quantity!r}.")
    return float(quantity)
