"""Draws, in ArviZ's containers."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from jbayes.model.beliefs import Model
from jbayes.model.section import Row
from jbayes.model.space import Parameters

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree


class Pointwise(NamedTuple):
    """Log likelihoods by draw and reading. Sections are ragged, so all their readings share one dimension."""

    response: str | None
    values: Float[np.ndarray, "draws rows"]
    rows: Shaped[np.ndarray, " rows"]  # the label of each reading

    def for_each_unit(self, units: np.ndarray) -> "Pointwise":
        """With each reading repeated, as ArviZ has no weights."""
        if np.any(units % 1):
            raise ValueError("ArviZ needs a log likelihood for each unit, so whole weights. Give log_likelihood=False.")
        if np.all(units == 1):
            return self
        copies = units.astype(int)
        return self._replace(values=np.repeat(self.values, copies, axis=1), rows=np.repeat(self.rows, copies))


def check_pointwise(model: Model) -> None:
    if model.form.log_joint_likelihood:
        raise ValueError(
            "A reading can be left out only where each row has a likelihood of its own, and this model has one for all "
            "of a section's rows together (log_joint_likelihood). If a row depends only on earlier ones, put their "
            "values in columns of that row and use likelihood=."
        )


def log_likelihoods(model: Model, draws: Parameters, row: Row) -> Float[Array, " draws"]:
    """Of one row, at each draw."""
    return jax.vmap(lambda p: jnp.sum(model.row_log_likelihood(p, row)).astype(float))(draws)


def to_arviz(
    draws: Mapping[str, np.ndarray],
    sections: Mapping[str, Sequence[object]],
    pointwise: Pointwise | None,
    shared: Collection[str] = (),
) -> "InferenceData | DataTree":
    """An `InferenceData` from ArviZ 0.x, or a `DataTree` from 1.x. Axes are the draw, `sections`, then elements.

    A `shared` parameter has no axis of sections.
    """
    import arviz
    import xarray

    posterior = {name: np.asarray(x)[None] for name, x in draws.items()}
    leading = {name: [] if name in shared else list(sections) for name in draws}
    dims = {
        name: [*own, *(f"{name}_dim_{k}" for k in range(draws[name].ndim - 1 - len(own)))]
        for name, own in leading.items()
    }
    is_old = arviz.__version__.startswith("0.")
    if is_old:
        found = arviz.from_dict(posterior=posterior, coords=dict(sections), dims=dims)
    else:
        found = arviz.from_dict({"posterior": posterior}, coords=dict(sections), dims=dims)
    if pointwise is not None:
        coords = {"chain": [0], "draw": np.arange(len(pointwise.values)), "row": pointwise.rows}
        name = "reading" if pointwise.response in (None, *coords) else pointwise.response
        group = xarray.Dataset({name: (list(coords), pointwise.values[None])}, coords)
        if is_old:
            found.add_groups(log_likelihood=group)
        else:
            found["log_likelihood"] = group
    return found
