"""What experts say of a network, in one plain form whatever form it came in."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from scipy import stats

from jbayes.elicit import Elicited
from jbayes.priors import NormalInverseGamma
from jbayes.priors.mixtures import RegressionMixture
from jbayes.tables.frames import Table

POOLINGS = ("mixture", "group")
_DRAWS = 2**15
# A whole encoding matrix is worth as much as one statement that the true rate is within this factor of its own.
_MATRIX_FACTOR = 1.5


@dataclass(frozen=True)
class Statement:
    """About the usual road of a family, or of the network: its yearly rate, or its life `between` two values."""

    ranges: list[list[float]]  # each expert's 5% and 95% points
    weights: list[float]
    family: str | None = None
    between: list[float] | None = None
    covariates: dict[str, float] = field(default_factory=dict)

    def pooled(self, how: str) -> "Statement":
        """A group has the experts' mean, and a variance that is their own and their disagreement together."""
        if how == "mixture" or len(self.ranges) == 1:
            return self
        low, high = np.exp(as_one(np.log(self.ranges), self.weights))
        return replace(self, ranges=[[float(low), float(high)]], weights=[1.0])


def as_one(ranges: Float[np.ndarray, "experts 2"], weights: Sequence[float]) -> Float[np.ndarray, " 2"]:
    """The 5% and 95% points of the normal that has the moments of a mixture of normals, given by the same points."""
    z, centres = stats.norm.ppf(0.95), ranges.mean(1)
    mean = np.average(centres, weights=weights)
    variance = np.average((np.diff(ranges)[:, 0] / (2 * z)) ** 2 + (centres - mean) ** 2, weights=weights)
    return mean + z * np.sqrt(variance) * np.array([-1, 1])


def read(prior: object, sign: int, has_curve: bool) -> tuple[dict[str, list[float]], list[Statement]]:
    """The argument `prior`, as one range for each parameter of a section, and the statements about the network."""
    prior = prior.prior if isinstance(prior, Elicited) else prior
    prior = {"rate": prior} if isinstance(prior, NormalInverseGamma | RegressionMixture) else prior
    if not isinstance(prior, Mapping | None):
        raise TypeError(f"prior must be a dict such as {{'rate': (0.02, 0.08)}}, not {prior!r}.")
    ranges, statements = {}, []
    for name, said in (prior or {}).items():
        if isinstance(said, list) and said and all(isinstance(own, Statement) for own in said):
            statements += said
        elif name == "life":
            statements += _lives(said, sign)
        elif name == "rate" and isinstance(said, Mapping):
            statements += [Statement(*_experts(own, name), family=str(family)) for family, own in said.items()]
        elif name == "rate" and not has_curve:
            statements.append(Statement(*_experts(said, name)))
        else:
            pairs, weights = _experts(said, name)
            scaled = np.array(pairs) if name == "initial" else np.log(pairs)
            one = as_one(scaled, weights) if name == "initial" else np.exp(as_one(scaled, weights))
            ranges[name] = pairs[0] if len(pairs) == 1 else one.tolist()
    return ranges, statements


def write_prior(prior: Mapping[str, object] | Elicited, path: str | os.PathLike[str], worsens: str = "up") -> None:
    """Write a prior as the TOML file that the command's `--prior` takes.

    Args:
        prior: The `prior` of `fit`, which may hold results of `jb.elicit`.
        path: Where to write.
        worsens: "up" or "down", as in `fit`. A life must run from a better value to a worse one.

    Example:
        >>> from pathlib import Path
        >>> jb.pavement.write_prior({"rate": (0.02, 0.08)}, "prior.toml")
        >>> print(Path("prior.toml").read_text())
        [[rate]]
        low = 0.02
        high = 0.08
        weight = 1.0
    """
    ranges, statements = read(prior, -1 if worsens == "down" else 1, has_curve=False)
    lines = [f"[{name}]\nlow = {low}\nhigh = {high}\n" for name, (low, high) in ranges.items()]
    for said in statements:
        opening = "[[rate]]\n" if said.between is None else "[[life]]\nfrom = {}\nto = {}\n".format(*said.between)
        opening += "" if said.family is None else f"family = {json.dumps(said.family, ensure_ascii=False)}\n"
        experts = zip(said.ranges, said.weights, strict=True)
        lines += [f"{opening}low = {low}\nhigh = {high}\nweight = {weight}\n" for (low, high), weight in experts]
    Path(path).write_text("\n".join(lines), "utf-8")


def _lives(said: object, sign: int, family: str | None = None) -> list[Statement]:
    if isinstance(said, Mapping) and set(said) == {"from", "to", "years"}:
        between = [float(said["from"]), float(said["to"])]
        if not sign * (between[1] - between[0]) > 0:
            raise ValueError(
                f"A life must run from a better value to a worse one, not from {between[0]:g} to {between[1]:g}."
            )
        return [Statement(*_experts(said["years"], "life"), family=family, between=between)]
    if isinstance(said, list):
        return [statement for own in said for statement in _lives(own, sign, family)]
    if isinstance(said, Mapping) and family is None and all(isinstance(x, Mapping | list) for x in said.values()):
        return [statement for name, own in said.items() for statement in _lives(own, sign, str(name))]
    raise ValueError(f"A life is a dict such as {{'from': 1.0, 'to': 2.7, 'years': (12, 20)}}, not {said!r}.")


def _experts(said: object, name: str) -> tuple[list[list[float]], list[float]]:
    """Each expert's 5% and 95% points, and their weights."""
    said = said.prior if isinstance(said, Elicited) else said
    if isinstance(said, dist.MixtureGeneral):
        return _mixed(said.component_distributions, np.asarray(said.mixing_distribution.probs), name)
    if isinstance(said, RegressionMixture):
        parts = [jax.tree.map(lambda x, k=k: x[k], said.components) for k in range(len(said.weights))]
        return _mixed(parts, np.asarray(said.weights), name)
    if isinstance(said, tuple | list) and said and not any(isinstance(x, int | float | str | np.number) for x in said):
        return _mixed(said, np.ones(len(said)) / len(said), name)
    if isinstance(said, dist.Distribution | NormalInverseGamma):
        low, median, high = _points(said, name)
        if name != "initial":  # a slope has the measure's sign, and may reach past zero
            low, median, high = np.sort(np.sign(median) * np.array([low, median, high]))
            low = low if low > 0 else median**2 / high
        said = float(low), float(high)
    is_pair = isinstance(said, tuple | list) and len(said) == 2
    pair = [float(x) for x in said if isinstance(x, int | float | np.number)] if is_pair else []  # type: ignore[attr-defined]
    if len(pair) != 2 or not -np.inf < pair[0] < pair[1] < np.inf:
        raise ValueError(f"The prior of {name!r} must be (low, high), its 5% and 95% points, not {said!r}.")
    if name != "initial" and pair[0] <= 0:
        raise ValueError(f"The prior of {name!r} must be positive, whichever way the measure worsens.")
    return [pair], [1.0]


def _mixed(parts: Sequence[object], weights: np.ndarray, name: str) -> tuple[list[list[float]], list[float]]:
    found = [(_experts(part, name), weight) for part, weight in zip(parts, weights.tolist(), strict=True) if weight]
    return [pair for (pairs, _), _ in found for pair in pairs], [w * x for (_, own), w in found for x in own]


def _points(prior: dist.Distribution | NormalInverseGamma, name: str) -> np.ndarray:
    """The 5%, 50% and 95% points of a distribution, or of a regression's slope on age."""
    levels = [0.05, 0.5, 0.95]
    if isinstance(prior, dist.Distribution):
        return np.quantile(prior.sample(jax.random.key(0), (_DRAWS,)), levels)
    if name != "rate" or prior.mean is None or len(prior.mean) > 2:
        raise ValueError(
            "A regression's prior must be proper and on age alone. Give a matrix of predictions as experts=."
        )
    scale = np.sqrt(prior.sum_squares / prior.df * np.linalg.inv(prior.relative_precision)[-1, -1])
    return stats.t.ppf(levels, prior.df, prior.mean[-1], scale)


def of_matrix(matrix: object, value: str, family: str | None, covariates: Sequence[str], sign: int) -> list[Statement]:
    """From experts' predictions of the measure, by `age` and by any of the family and the covariates.

    Each kind of road gives a life: the years from what is predicted at its least age to that at its greatest.
    """
    table = Table(matrix, "the experts' matrix")
    given, labels = [name for name in covariates if name in table.frame.columns], {}
    numbers = np.column_stack([table.numbers(name) for name in ("age", value, *given)])
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        raise ValueError(f"Column {('age', value, *given)[column]!r} of {table.name} has no number in row {row}.")
    for role, name in (("family", family), ("expert", "expert")):
        labels[role] = table.column(name).to_list() if name in table.frame.columns else [None] * len(table)
    roads: dict[tuple[object, ...], dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (own_family, expert) in enumerate(zip(*labels.values(), strict=True)):
        roads[own_family, *numbers[row, 2:].tolist()][expert].append(row)
    found, factor = [], _MATRIX_FACTOR ** np.sqrt(len(roads))
    for (own_family, *traits), experts in roads.items():
        lines = []
        for rows in experts.values():
            age, predicted = numbers[rows, :2].T
            first, last = (predicted[age == end].mean() for end in (age.min(), age.max()))
            if not sign * (last - first) > 0:
                raise ValueError(f"Rows {rows} of {table.name} must have two ages or more, and worsen with age.")
            lines.append((first, last, (last - first) / np.ptp(age)))
        first, last = np.mean(lines, axis=0)[:2].tolist()
        lives = [[(last - first) / rate / factor, (last - first) / rate * factor] for *_, rate in lines]
        named = None if own_family is None else str(own_family).strip()
        traits_by_name = dict(zip(given, traits, strict=True))
        found.append(Statement(lives, [1 / len(lives)] * len(lives), named, [first, last], traits_by_name))  # type: ignore[arg-type]
    return found
