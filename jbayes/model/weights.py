"""Rows that each stand for several like units: the log likelihood is Σ weight·log f(row).

Each function takes the name of the column of weights, or None. With None it adds nothing to a program.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.model.section import Row, Section

_Term = TypeVar("_Term", bound=Array | float)


def times(weight: str | None, row: Row, term: _Term) -> Array | _Term:
    """One unit's term, for all the units of its row."""
    return term if weight is None else row[weight] * term


def total(
    weight: str | None, section: Section, term: Callable[[Row], Array], looped: bool = True, saturate: bool = False
) -> Array:
    """`Section.total`, over the units."""
    return section.total(lambda row: times(weight, row, term(row)), looped, saturate)


def units(weight: str | None, section: Section) -> Array:
    """How many units the section's rows stand for. Its `size` counts the rows themselves."""
    return section.size if weight is None else jnp.sum(jnp.where(section.mask, section.rows[weight], 0), dtype=float)


def is_valid(weights: Array | np.ndarray) -> Array | np.ndarray:
    return (weights >= 0) & (weights < np.inf)


def check_argument(weight: object, is_joint: bool) -> None:
    if weight is not None and not isinstance(weight, str):
        raise TypeError(f"weight= takes the name of a column of counts, not a {type(weight).__name__}.")
    if weight is not None and is_joint:
        raise ValueError(
            "weight= needs independent rows, but this model takes a section's rows together, as a "
            "log_joint_likelihood or a NumPyro model that is read as one does. Write it with likelihood= or "
            "log_likelihood=, or read the counts in the function itself."
        )


def check_column(weight: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """`shapes` are those of one row's value in each column."""
    if shapes[weight]:
        raise ValueError(f"weight= takes one number a row, but {weight!r} holds arrays of shape {shapes[weight]}.")
