"""Fit one process to a network's histories, and follow every history under it."""

import warnings
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

import jbayes as jb
from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.data.positions import changes, spaced
from jbayes.pavement.model import shifts
from jbayes.pavement.model.process import EffectCounts, Process
from jbayes.pavement.model.rows import PIECE, Design, Pieces, VisitRows
from jbayes.pavement.settings import normal_between

_MOST_PIECES, _MOST_VISITS = 2**12, 2**14  # to learn from. More would hardly move so few numbers.
# Paces of a history, half an sd apart. More would cost a compilation, and the excess rate fills in between them.
_NODES = 16
_TOL = 0.5  # standard errors
_PIECES_AT_ONCE = 2**15


class Learned(NamedTuple):
    estimate: jb.SharedEstimate
    known: dict[str, np.ndarray]  # after each visit, and then of each reference road
    survey_variances: np.ndarray  # at the average visit: what all readings will share at once, and in a year's walk

    def effects(self) -> tuple[np.ndarray, np.ndarray]:
        """The mode and covariance of the rate and of the effects on it, in the order of `Design.matrix`."""
        mode = self.estimate.mode  # every shared parameter is its own coordinate
        places = np.repeat(list(mode), [value.size for value in mode.values()])
        chosen = np.concatenate(
            [np.flatnonzero(places == x) for x in ("rate", *(f"{k}_pace" for k in EffectCounts._fields))]
        )
        return self.estimate.position[chosen], self.estimate.cholesky[chosen] @ self.estimate.cholesky[chosen].T


def fit(
    process: Process, read: Visits, references: Visits, measure: Measure, design: Design, sigma: list[float] | None
) -> Learned:
    """`sigma` has an expert's 5% and 95% points for the scatter of a reading."""
    visits, seen = Visits(*map(np.concatenate, zip(read, references, strict=True))), len(read.time)
    rows, variances = VisitRows.of(visits, measure, design, process.extent(measure)), np.zeros((2, 1))
    if process.shares_survey_shifts:
        passing, variances = shifts.estimate(read, measure)
        rows.columns["reading"][:seen] -= passing / measure.step
        noise, walk = np.pad(variances, [(0, 0), (0, len(references.time))], "median") / measure.step**2
        rows.columns.update(survey_noise=noise, survey_walk=walk)
    model = process.model(design.slots)
    if sigma and "noise" in model.shared:
        noise = dist.Normal(*normal_between(*np.log(np.array(sigma) / measure.step)))
        model = model.with_prior(model.prior, shared=model.shared | {"noise": noise})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jb.FitWarning)  # the sections' statuses tell
        estimate = jb.estimate_shared(model, rows.table(_sample(read)), "piece", tol=_TOL, nodes=_NODES)
    pieces, known = Pieces.of(visits), dict[str, np.ndarray]()
    starts = np.searchsorted(pieces.piece, np.arange(_PIECES_AT_ONCE, pieces.piece[-1] + 1, _PIECES_AT_ONCE))
    for part in map(pieces.take, np.split(np.arange(len(pieces.piece)), starts)):
        for name, means in estimate.follow(process.follow_with_pace, rows.table(part), "piece").items():
            known.setdefault(name, np.empty(len(visits.time)))[part.visit[part.is_own]] = means[part.is_own]
    return Learned(estimate, known, variances.mean(1))


def _sample(read: Visits) -> Pieces:
    """Of the pieces that hold a change, numbered in an order that the sections' names have no part in."""
    pieces = Pieces.of(read, stride=PIECE)
    heads, sizes = pieces.visit[changes(pieces.piece)], np.bincount(pieces.piece)
    order = np.argsort(np.argsort(read.in_order_of_readings())[read.history[heads]], kind="stable")
    order = order[sizes[order] > 1] if sizes.max() > 1 else order[:1]
    chosen = order[spaced(np.arange(len(order))) < min(_MOST_PIECES / len(order), _MOST_VISITS / sizes[order].sum())]
    rank = np.full(len(heads), -1)
    rank[chosen] = np.arange(len(chosen))
    return pieces._replace(piece=rank[pieces.piece]).take(rank[pieces.piece] >= 0)
