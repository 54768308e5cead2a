"""One section's posterior, as a pure JAX function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jbayes._jax import settings
from jbayes._jax.cache import bounded_jit
from jbayes._jax.cliffs import moving_jumps
from jbayes._jax.graph import Graph, is_traced
from jbayes.engines import ladder
from jbayes.engines.contract import Engine, Law, Report, conclude
from jbayes.engines.sampling import NUTS
from jbayes.model.beliefs import Model
from jbayes.model.inspection import ColumnSource, inspect
from jbayes.model.section import Section
from jbayes.model.sharing import Numbers
from jbayes.model.space import Space
from jbayes.model.status import DEFAULT_TOL, Status
from jbayes.numerics.gradients import only_where, tangent_of, with_gradient_of, with_unknown_slope
from jbayes.posterior.result import Posterior


@settings.standard()
def infer(
    model: Model,
    data: Mapping[str, ArrayLike],
    *,
    mask: Numbers | Sequence[bool] | None = None,
    weight: str | None = None,
    section: Mapping[str, ArrayLike] | None = None,
    method: str | Engine = "auto",
    key: Array | None = None,
    tol: float = DEFAULT_TOL,
) -> Posterior:
    """Compute the posterior of one section, as a pure JAX function.

    It works under `jit`, `vmap` and `scan` and, except with NUTS, under `grad`. It computes in JAX's default float
    type. Unlike `fit`, it runs one engine at one effort and gives no warning, so look at the result's `ok`.

    Args:
        model: The likelihood and the prior. It must have no shared parameters.
        data: An array for each column, with the rows along its first axis.
        mask: True for the rows that count. The others may hold anything. A row whose response is NaN does not count.
        weight: The name of a column that says how many like units each row stands for, as in `fit`.
        section: The values that a prior by section reads, by name.
        method: "auto", "conjugate", "quadrature" or "nuts", or an engine such as `jb.Quadrature()`. "auto" is the
            closed form if there is one, else quadrature, and NUTS above eight dimensions.
        key: A random key, which only NUTS needs.
        tol: The largest estimated error, in posterior sds, that is "ok".

    Returns:
        The `Posterior`, which is a pytree.

    Example:
        >>> failures = jb.models.bernoulli("failed", prior={"p": dist.Beta(1, 2)})
        >>> posterior = jb.infer(failures, {"failed": [1, 0, 0]})
        >>> print(posterior.method, posterior.ok, f"{posterior.mean['p']:.2f}")
        conjugate True 0.33
    """
    ladder.check_tol(tol)
    if model.form.shared:
        raise ValueError(
            "infer takes one section, which shares nothing. Give the table to jbayes.fit, or move shared= into prior=."
        )
    model = model.weighted_by(weight)
    columns, of_section = _as_arrays(data), _as_arrays({} if section is None else section)
    if model.family.is_unpadded and mask is not None:
        raise ValueError("This model reads its rows as a whole, so a mask would change it. Give only the real rows.")
    lengths = [len(column) for column in columns.values() if column.ndim]
    length = len(mask) if mask is not None else lengths[0] if lengths else 0
    if mask is not None and np.ndim(mask) > 1:
        raise ValueError(f"infer takes one section, but the mask has the shape {np.shape(mask)}. Map it with jax.vmap.")
    if model.family.is_ready and model.response in columns and columns[model.response].ndim > 1:
        raise ValueError(
            f"infer takes one section, with one number a row, but {model.response!r} has the shape "
            f"{columns[model.response].shape}. For many sections, map it with jax.vmap."
        )
    model, layout = inspect(model, _source("data", columns, 1), _source("section=", of_section, 0), [max(length, 1)])
    model, layout = ladder.simplified(method, model, layout)
    engine = ladder.single(method, layout)
    if key is None and isinstance(engine, NUTS):
        raise ValueError("NUTS needs a random key: infer(..., key=jax.random.key(0)).")

    rows = {name: columns[name] for name in layout.columns}
    attributes = {name: of_section[name] for name in layout.attributes}
    sizes = {name: column.shape[:1] for name, column in rows.items()}
    if mask is not None:
        sizes["mask"] = np.shape(mask)
    if len(set(sizes.values())) > 1 or any(len(size) != 1 for size in sizes.values()):
        raise ValueError(f"Every column, and the mask, must have one entry a row, but their shapes start {sizes}.")
    given = [jax.dtypes.canonicalize_dtype(x.dtype) for x in rows.values() if jnp.issubdtype(x.dtype, jnp.floating)]
    dtype = jnp.promote_types(jnp.result_type(*given) if given else jnp.result_type(float), jnp.float32)
    mask = jnp.ones(next(iter(sizes.values()), 0), bool) if mask is None else jnp.asarray(mask, bool)
    if model.response is not None and len(mask):
        mask &= ~jnp.asarray(model.family.is_silent(rows, model.response)).reshape(len(mask), -1).all(axis=1)
    if weight is not None:
        mask &= jnp.asarray(rows[weight] != 0)
    cast_rows, rows_unchanged = _cast(rows, layout.columns)
    cast_attributes, attributes_unchanged = _cast(attributes, layout.attributes)
    checks = [x.all() for x in attributes_unchanged.values()] + [jnp.all(x.T | ~mask) for x in rows_unchanged.values()]
    valid = jnp.all(jnp.array(checks))
    prepared, law, report, cliff = _infer(engine, model, (cast_rows, mask, cast_attributes, valid), key, tol)
    if not is_traced(report.status) and report.status == Status.INVALID_MODEL:
        raise model.refusal()
    model = only_where(report.status <= Status.INACCURATE, model)
    return Posterior(model, prepared, law, report, cliff, jnp.asarray(tol), engine, tuple(layout.shapes.items()), dtype)


def _as_arrays(columns: Mapping[str, ArrayLike]) -> dict[str, Numbers]:
    def as_array(column: ArrayLike) -> Numbers:
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(column))
        return jnp.asarray(column) if traced else np.array(column)

    return {name: as_array(column) for name, column in columns.items()}


def _source(name: str, columns: Mapping[str, Numbers], leading: int) -> ColumnSource:
    return ColumnSource(
        name, {n: c.shape[leading:] for n, c in columns.items()}, lambda n: bool if columns[n].dtype == bool else int
    )


def _cast(columns: Mapping[str, Numbers], dtypes: Mapping[str, type]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The columns in the dtypes that the model needs and, for those made whole, where that changed no value."""
    for name, column in columns.items():
        if column.dtype.kind in "USOMm":
            raise TypeError(f"{name!r} must hold numbers, but its dtype is {column.dtype}.")
    cast = {name: jnp.asarray(column).astype(dtypes[name]) for name, column in columns.items()}
    return cast, {name: cast[name] == column for name, column in columns.items() if dtypes[name] is not float}


def _padded(rows: dict[str, Array], mask: Bool[Array, " rows"], attributes: dict[str, Array], valid: Array) -> Section:
    """A section of at least one row, with a copy of its first real row in place of each that is masked."""
    if not len(mask):
        rows = {name: jnp.ones((1, *column.shape[1:]), column.dtype) for name, column in rows.items()}
        mask = jnp.zeros(1, bool)

    def pad(column: Array) -> Array:
        filler = jnp.where(mask.any(), lax.stop_gradient(column[jnp.argmax(mask)]), jnp.ones((), column.dtype))
        return jnp.where(mask.reshape(-1, *[1] * (column.ndim - 1)), column, filler)

    return Section.masked({name: pad(column) for name, column in rows.items()}, mask, attributes, valid)


def _columns_that_move_a_cliff(model: Model, section: Section) -> list[str]:
    """The columns on which the place of a *cliff* depends: a jump in the likelihood, or an edge of its support.

    Nodes stand still under differentiation, so a gradient would leave out that the cliff passes over them.
    """
    if model.family.is_ready:
        return []
    p = Space(model.priors(section.attributes)).typical
    floats = {name: column for name, column in section.rows.items() if jnp.issubdtype(column.dtype, jnp.floating)}

    def log_likelihood(p: dict[str, Array], floats: dict[str, Array]) -> Array:
        own = replace(section, rows=section.rows | floats)
        if model.form.log_joint_likelihood:
            return model.log_likelihood(p, own)
        if model.form.log_likelihood:
            return model.row_log_likelihood(p, own.row(0))
        found, value = model.observation(p, own.row(0)), own.row(0)[str(model.response)]
        return jnp.where(found.support(value), found.log_prob(value), -jnp.inf)  # type: ignore[misc]

    places = moving_jumps(Graph.trace(log_likelihood, p, floats)[0], range(len(p)))
    return [name for place, name in enumerate(sorted(floats), len(p)) if place in places]


@bounded_jit
def _infer(
    engine: Engine,
    model: Model,
    data: tuple[dict[str, Array], Array, dict[str, Array], Array],
    key: Array | None,
    tol: Array | float,
) -> tuple[Section, Law, Report, Array | None]:
    section = _padded(*data).checked(model.family.optional)
    frozen = engine.density(*lax.stop_gradient((model, section)))
    placement, found = engine.settle(frozen, key, tol)
    model, section = only_where(engine.is_sound(frozen, placement), (model, section))
    built = engine.build(engine.density(model, section), placement, tol)
    law, report, _ = built if found is None else with_gradient_of(built, found)
    report = jax.tree.map(jnp.asarray, conclude(report, tol))
    cliffs = [section.rows[name].sum() for name in _columns_that_move_a_cliff(model, section)]
    unknown = only_where(report.status <= Status.INACCURATE, tangent_of(with_unknown_slope(sum(cliffs, 0.0))))
    return section, law, report, unknown if cliffs else None
