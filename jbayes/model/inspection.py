"""Trace a model against a table, and find out what it reads and how large it is."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jbayes.model import linearity, tracing, weights
from jbayes.model.beliefs import Model
from jbayes.model.section import Section
from jbayes.model.space import Space
from jbayes.priors import Jeffreys
from jbayes.tables.frames import Table
from jbayes.tables.naming import Missing, missing_column

_LAYOUTS_KEPT = 128


@dataclass(frozen=True)
class ColumnSource(Mapping[str, ShapeDtypeStruct]):
    """The columns that a model may read. It gets floats, unless it fails on those, as `b[row["lane"]]` does."""

    name: str  # for messages
    shapes: Mapping[str, tuple[int, ...]]  # of one row's value in each column
    whole_dtype: Callable[[str], type | None]  # int or bool for a column that could be that, else None
    floats: frozenset[str] | None = None  # the columns that are given as floats, or None for all

    @classmethod
    def of(cls, name: str, dtypes: Mapping[str, type], arrays: Mapping[str, np.ndarray]) -> "ColumnSource":
        """Columns that a layout has already read."""
        shapes = {column: arrays[column].shape[1:] for column in dtypes}
        return cls(name, shapes, lambda column: None if dtypes[column] is float else dtypes[column])

    @classmethod
    def of_table(cls, table: Table) -> "ColumnSource":
        return cls(table.name, {name: table.cell_shape(name) for name in table.frame.columns}, table.whole_dtype)

    def dtype(self, name: str) -> type:
        if name not in self.shapes:
            raise missing_column(name, self.name, list(self.shapes))
        return float if self.floats is None or name in self.floats else self.whole_dtype(name) or float

    def __getitem__(self, name: str) -> ShapeDtypeStruct:
        dtype = jnp.result_type(self.dtype(name))
        return ShapeDtypeStruct(self.shapes[name], dtype)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


@dataclass(frozen=True)
class Layout:
    """What a model reads of a table, and how large it is."""

    columns: dict[str, type]  # the dtype of each that is read, with the response
    predictors: tuple[str, ...] | None  # those that a prediction reads; None if the model cannot predict
    attributes: dict[str, type]  # likewise the dtypes of what a prior by section reads
    shapes: dict[str, tuple[int, ...]]  # of the parameters
    dimension: int
    has_closed_form: bool
    needs_care: bool  # the prior is improper whatever its numbers, or is a mixture
    linear: linearity.LinearPart


def inspect(model: Model, rows: ColumnSource, attributes: ColumnSource, lengths: Sequence[int]) -> tuple[Model, Layout]:
    """The traced model and its layout. `lengths` are the numbers of rows that a joint likelihood will be shown."""

    def attempt(floats: frozenset[str] | None) -> tuple[Model, Layout]:
        sources = replace(rows, floats=floats), replace(attributes, floats=floats)
        traced = tracing.trace(model, *sources, lengths)
        leaves, structure = jax.tree.flatten(traced)
        response = sources[0].dtype(str(model.response)) if model.response in rows.shapes else None
        offered = tuple(tuple(source.shapes.items()) for source in sources)
        key = structure, tuple(map(jnp.shape, leaves)), offered, floats, response, jnp.result_type(float)
        return traced, _layout(_LayoutRequest(key, traced, *sources, lengths[0]))

    try:
        return attempt(None)
    except (TypeError, IndexError, ValueError) as error:
        if isinstance(error, Missing):
            raise
    # It needs an integer or a boolean. Offer every column as one that can be, and then try each as a float again.
    floats = frozenset[str]()
    found = attempt(floats)
    _, layout = found
    for name in [name for name, dtype in (layout.columns | layout.attributes).items() if dtype is not float]:
        try:
            found, floats = attempt(floats | {name}), floats | {name}
        except (TypeError, IndexError, ValueError):
            continue
    return found


@dataclass
class _LayoutRequest:
    """The argument of `_layout`, which caches by `key` alone. It then deletes the rest, which holds whole tables."""

    key: Hashable
    model: Model = field(compare=False)
    rows: ColumnSource = field(compare=False)
    attributes: ColumnSource = field(compare=False)
    length: int = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.key)


class _Recorder(Mapping[str, Array]):
    """A row of ones that records which columns are read."""

    def __init__(self, source: ColumnSource, leading: tuple[int, ...] = ()) -> None:
        self.source, self.leading = source, leading
        self.read: dict[str, type] = {}

    def __getitem__(self, name: str) -> Array:
        self.read[name] = self.source.dtype(name)
        return jnp.ones(self.leading + self.source.shapes[name], self.read[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.source)

    def __len__(self) -> int:
        return len(self.source)


@lru_cache(maxsize=_LAYOUTS_KEPT)
def _layout(request: _LayoutRequest) -> Layout:
    section, row, new_row = (_Recorder(source) for source in (request.attributes, request.rows, request.rows))
    layouts, length = [], request.length

    def run(model: Model) -> None:
        space = Space(model.priors(section), model.linear(section))
        if model.form.log_joint_likelihood:
            row.leading = (length,)
            model.log_likelihood(space.typical, Section.masked(row, jnp.ones(length, bool)))  # type: ignore[arg-type]
        else:
            model.row_log_likelihood(space.typical, row)
            model.family.is_possible(row)
        derived = any(isinstance(prior, Jeffreys) for prior in space.priors.values())
        if (
            derived
            and not model.form.likelihood
            and model.family.predictive(model.with_known_values(space.typical), row) is None
        ):
            raise ValueError("A Jeffreys prior needs likelihood=: a log likelihood gives no distribution to average.")
        if model.response is not None:  # to look a column up is to record it
            row[model.response]
        if model.weight is not None:
            row[model.weight]
            weights.check_column(model.weight, row.source.shapes)
        predictors = None
        if (
            model.form.likelihood
            or model.family.predictive(model.with_known_values(space.typical), new_row) is not None
        ):
            model.observation(space.typical, new_row)
            predictors = tuple(new_row.read)
        closed, needs_care = model.has_closed_form(section), space.proper is False or bool(space.components)
        blank = {name: jnp.ones((length, *row.source.shapes[name]), dtype) for name, dtype in row.read.items()}
        linear = (
            linearity.LinearPart()
            if closed
            else linearity.find(model, Section.masked(blank, jnp.ones(length, bool)), space)
        )
        layouts.append(
            Layout(row.read, predictors, section.read, space.shapes, space.dimension, closed, needs_care, linear)
        )

    jax.eval_shape(run, request.model)
    del request.model, request.rows, request.attributes
    return layouts[0]
