"""Find out, before anything is compiled, what a model reads and how large it is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jbayes.density import Space
from jbayes.model import Model
from jbayes.naming import Missing, missing_column
from jbayes.priors import Jeffreys
from jbayes.section import Section

_ROWS = 16
_REMEMBERED = 256
_plans: dict[Any, "Plan"] = {}


@dataclass(frozen=True)
class Source:
    """Columns on offer. All are given to the model as floats, unless it fails on that, as in `b[row["lane"]]`."""

    name: str  # for messages
    shapes: Mapping[str, tuple[int, ...]]  # of one row's value in each column
    whole_dtype: Callable[[str], Any]  # int or bool for a column that could be that, else None

    @classmethod
    def of(cls, name: str, dtypes: Mapping[str, Any]) -> "Source":
        """Columns that a plan has already read."""
        return cls(name, dict.fromkeys(dtypes, ()), lambda column: None if dtypes[column] is float else dtypes[column])


@dataclass(frozen=True)
class Plan:
    columns: dict[str, Any]  # the dtype of each that is read, with the response
    predictors: tuple[str, ...] | None  # those that a prediction reads; None if the model cannot predict
    attributes: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    dimension: int
    has_closed_form: bool
    needs_care: bool  # the prior is improper whatever its numbers, or is a mixture


class _Parameters(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise Missing(f"The likelihood reads p[{name!r}], but {name!r} has no prior. The parameters are {list(self)}.")


class _Recorder(Mapping[str, Any]):
    def __init__(self, source: Source, whole: Callable[[str], Any], leading: tuple[int, ...] = ()) -> None:
        self.source, self.whole, self.leading = source, whole, leading
        self.read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.source.shapes:
            raise missing_column(name, self.source.name, list(self.source.shapes))
        self.read[name] = self.whole(name) or float
        return jnp.ones(self.leading + self.source.shapes[name], self.read[name])

    def __contains__(self, name: object) -> bool:
        return name in self.source.shapes and self[str(name)] is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.source.shapes)

    def __len__(self) -> int:
        return len(self.source.shapes)


def inspect(model: Model, rows: Source, attributes: Source, length: int = _ROWS) -> Plan:
    """`length` is the number of rows that a joint likelihood is shown."""
    leaves, structure = jax.tree.flatten(model)
    key = structure, tuple(map(jnp.shape, leaves)), tuple(rows.shapes.items()), tuple(attributes.shapes.items())
    plan = _plans.get(key)
    if plan is None:
        plan = _with_fewest_whole_columns(model, rows, attributes, length)
        if len(_plans) >= _REMEMBERED:
            _plans.clear()
        _plans[key] = plan
    return plan


def _with_fewest_whole_columns(model: Model, rows: Source, attributes: Source, length: int) -> Plan:
    def attempt(floats: set[str] | None) -> Plan:
        def whole(source: Source) -> Callable[[str], Any]:
            return lambda name: None if floats is None or name in floats else source.whole_dtype(name)

        return _trace(model, rows, attributes, whole, length)

    try:
        return attempt(None)
    except (TypeError, IndexError, ValueError) as error:
        if isinstance(error, Missing):
            raise
    floats: set[str] = set()
    plan = attempt(floats)
    for name in [name for name, dtype in (plan.columns | plan.attributes).items() if dtype is not float]:
        try:
            plan, floats = attempt(floats | {name}), floats | {name}
        except (TypeError, IndexError, ValueError):
            continue
    return plan


def _trace(model: Model, rows: Source, attributes: Source, whole: Any, length: int) -> Plan:
    plans = []

    def run(model: Model) -> None:
        section, row, new_row = (_Recorder(source, whole(source)) for source in (attributes, rows, rows))
        space = Space(model.priors(section), model.linear(section))
        typical = _Parameters(space.typical)
        if model.form.log_joint_likelihood:
            row.leading = (length,)
            model.log_likelihood(typical, Section(row, jnp.ones(length, bool), {}, True))  # type: ignore[arg-type]
        else:
            model.row_log_likelihood(typical, row)
            model.family.is_possible(row)
        derived = any(isinstance(prior, Jeffreys) for prior in space.priors.values())
        if derived and not model.form.likelihood and model.family.predictive(typical, row) is None:
            raise ValueError("A Jeffreys prior needs likelihood=: a log likelihood gives no distribution to average.")
        if model.response is not None:
            row[model.response]
        predictors = None
        if model.form.likelihood or model.family.predictive(typical, new_row) is not None:
            model.observation(typical, new_row)
            predictors = tuple(new_row.read)
        closed = model.has_closed_form(section)
        plans.append(
            Plan(
                row.read,
                predictors,
                section.read,
                space.shapes,
                space.dimension,
                closed,
                space.proper is False or bool(space.components),
            )
        )

    jax.eval_shape(run, model)
    return plans[0]
