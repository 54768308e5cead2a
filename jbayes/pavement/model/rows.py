"""Visits as the rows that the processes' models read."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jbayes.pavement.data.histories import Visits
from jbayes.pavement.data.measure import Measure
from jbayes.pavement.model.process import LEVELS, EffectCounts
from jbayes.pavement.model.wear import Range

PIECE = 16  # visits that a section of the model has at most. Older ones say little of today's pace.
_ASSUMED_AGE = 6.0  # years, of a road or a stay whose start is unknown, at its first visit
_TELLING_SHARE = 0.9
_MANY_COPIES = 0.2  # of the readings. So many ties of a fine measure are readings that were carried over.
_MOST_EFFECTS = 1024
_FARTHEST = 1e4  # usual changes; a reading beyond is a misreading all the same


class Design(NamedTuple):
    """How families, treatments and covariates enter a model."""

    family_slot: np.ndarray  # by family, and last for the usual road of all. The smallest share one, if many.
    treatment_slot: np.ndarray  # by type of treatment, with none last
    is_logged: Bool[np.ndarray, " covariates"]
    centre: Float[np.ndarray, " covariates"]
    spread: Float[np.ndarray, " covariates"]

    @classmethod
    def of(cls, visits: Visits, families: int, treatments: int) -> "Design":
        def slots(member: np.ndarray, count: int) -> np.ndarray:
            by_size = np.argsort(-np.bincount(member % count, minlength=count), kind="stable")
            return np.minimum(np.argsort(by_size), _MOST_EFFECTS - 1)

        values = np.ma.masked_invalid(visits.covariates)
        is_logged = np.ma.filled(values.min(0) > 0, False)  # traffic spans orders of magnitude
        values = np.ma.where(is_logged, np.ma.log(values), values)
        centre, spread = np.ma.filled(values.mean(0), 0.0), np.ma.filled(values.std(0), 0.0)
        spread = np.where(spread > 1e-9 * np.abs(centre), spread, np.inf)
        return cls(
            slots(visits.family, families + 1), slots(visits.treatment, treatments + 1), is_logged, centre, spread
        )

    @property
    def slots(self) -> EffectCounts:
        """In a few sizes, so that one program serves most networks."""
        needed = self.family_slot.max() + 1, self.treatment_slot.max() + 1
        family, treatment = (next(size for size in (16, 128, _MOST_EFFECTS) if size >= count) for count in needed)
        return EffectCounts(family, treatment, max(len(self.centre), 1))

    def matrix(self, family: np.ndarray, treatment: np.ndarray, covariates: np.ndarray) -> sparse.csr_array:
        """The design matrix of the log pace, with a row a road.

        Its columns are the network's rate, and then the effects of families, of treatments and of covariates.
        """
        slots, scores = self.slots, self.scores(covariates)
        blocks = [
            np.ones((len(family), 1)),
            sparse.eye_array(slots.family, format="csr")[self.family_slot[family]],
            sparse.eye_array(slots.treatment, format="csr")[self.treatment_slot[treatment]],
            np.pad(scores, [(0, 0), (0, slots.covariates - scores.shape[1])]),
        ]
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def scores(self, covariates: np.ndarray) -> np.ndarray:
        """Standard scores. A missing covariate counts as average."""
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = np.where(self.is_logged, np.log(covariates), covariates)
            return np.clip(np.nan_to_num((scaled - self.centre) / self.spread), -4, 4)


class Pieces(NamedTuple):
    """Histories, cut so that each visit is in a piece with at least half a piece before it, or all its history."""

    visit: Int[np.ndarray, " rows"]
    piece: Int[np.ndarray, " rows"]
    is_own: Bool[np.ndarray, " rows"]  # each visit is its own in one piece

    @classmethod
    def of(cls, visits: Visits, stride: int = PIECE // 2) -> "Pieces":
        """With a stride of a whole piece, they do not overlap."""
        place = np.arange(len(visits.time)) - visits.head
        left = np.bincount(visits.history)[visits.history] - place
        heads = np.flatnonzero((place == 0) | ((place % stride == 0) & (left > PIECE - stride)))
        piece, within = np.nonzero(np.arange(PIECE) < left[heads, None])
        return cls(heads[piece] + within, piece, (place[heads[piece]] == 0) | (within >= PIECE - stride))

    def take(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(*(column[chosen] for column in self))


class VisitRows(NamedTuple):
    """A row a visit."""

    columns: dict[str, np.ndarray]
    constants: dict[str, float]

    @classmethod
    def of(cls, visits: Visits, measure: Measure, design: Design, extent: Range[np.ndarray]) -> "VisitRows":
        reading = np.clip((visits.value - measure.best) / measure.step, -_FARTHEST, _FARTHEST)
        is_aged, gap = ~np.isnan(visits.start), np.where(visits.first, 0, np.diff(visits.time, prepend=0))
        age = visits.age + _ASSUMED_AGE * ~is_aged
        # A step is dated halfway between its two visits.
        stepped = ~visits.first & (np.abs(np.diff(visits.value, prepend=0)) > measure.tolerance)
        stay = np.maximum.accumulate(np.where(stepped | visits.first, np.arange(len(gap)), 0))
        held = visits.time - visits.time[stay] + np.where(stepped, gap / 2, np.minimum(age, _ASSUMED_AGE))[stay]
        none, copies_are_common = np.zeros(len(gap)), measure.repeats > _MANY_COPIES and not measure.grade
        columns = {
            "reading": reading,
            "level": np.searchsorted(np.quantile(reading, np.arange(1, LEVELS) / LEVELS, method="lower"), reading),
            "gap": gap,
            "age": age,
            "is_aged": is_aged,
            "oldest": _greatest(age, is_aged, ~visits.first),
            "held": held,
            "longest": _greatest(held, stepped[stay], ~np.roll(visits.first, -1)),
            "is_timed": stepped[stay],
            "family": design.family_slot[visits.family],
            "treatment": design.treatment_slot[visits.treatment],
            "is_carried": ~visits.first & (np.diff(reading, prepend=0) == 0) & copies_are_common,
            "is_from_new": is_aged & visits.first,
            **dict.fromkeys(["survey_noise", "survey_walk", "covariate0"], none),
            **{f"covariate{k}": scores for k, scores in enumerate(design.scores(visits.covariates).T)},
        }
        change = np.diff(visits.value, prepend=0)[stepped]
        typical = np.exp(np.log(change[change > 0]).mean()) if np.any(change > 0) else measure.grade or measure.step
        lengths = {
            "typical_step": typical,
            "tolerance": measure.tolerance,
            "resolution": measure.resolution,
            "limit": measure.high - measure.best,
        }
        constants = {name: x / measure.step for name, x in lengths.items()} | vars(extent)
        return cls(columns, constants)

    def table(self, pieces: Pieces) -> pa.Table:
        columns = {name: column[pieces.visit].astype(float) for name, column in self.columns.items()}
        constants = {name: np.full(len(pieces.visit), x) for name, x in self.constants.items()}
        return pa.table({"piece": pieces.piece, **columns, **constants})


def _greatest(age: np.ndarray, is_known: np.ndarray, is_telling: np.ndarray) -> np.ndarray:
    """The greatest age of which the readings say much. Assumed ages have their own, since they go with the calendar."""
    ages = [age[is_telling & (is_known == kind)] for kind in (False, True)]
    return np.array([np.quantile(own, _TELLING_SHARE) if len(own) else 8.0 for own in ages])[is_known.astype(int)]
