"""What the readings show about their measure: its range, its resolution and the size of a usual change.

Inside the package a reading is multiplied by the measure's sign, so that it rises as the road worsens.
"""

from typing import NamedTuple

import numpy as np

from jbayes.pavement.settings import Settings

_STRAY_SHARE = 0.01  # of the readings, which may lie across zero though the measure keeps to one side
_USUAL_CHANGE = 0.06  # of the level: what is assumed until there are changes to learn from
# A gross error is further from its neighbours' median than so many usual changes, and than so many large ones.
_GROSS, _GROSSLY_LARGE = 40, 12
_REPEAT_SHARE = 0.01  # of a large change. An index that is worked out anew each year differs in its last digits.
_COARSE = 0.5  # usual changes: readings with a coarser resolution are grades
_EXACT_FROM = 20  # readings on a lattice, before it is believed


class Measure(NamedTuple):
    low: float  # no forecast is outside these
    high: float
    best: float  # nearly all readings are between these
    worst: float
    middle: float
    step: float  # the usual change from one visit to the next
    resolution: float  # zero unless readings are rounded
    tolerance: float  # a smaller change is a repeat
    repeats: float  # the share of the changes that are, among roads that do not read as new

    @classmethod
    def of(cls, value: np.ndarray, section: np.ndarray, settings: Settings) -> "Measure":
        """From visits in order of section and time."""
        step = usual_change(value, section)
        value = without_gross_errors(value, section, step)
        best, worst = np.quantile(value, [0.002, 0.998], method="nearest")
        middle = np.clip(value, best, worst).mean()
        resolution, is_linked = _resolution(value), np.diff(section) == 0
        sizes = np.abs(np.diff(value))[is_linked]
        tolerance = max(resolution / 2, _REPEAT_SHARE * (_large_change(value, section) or step))
        low, high = _range(value, section, settings)
        is_worn = (value[:-1][is_linked] > best + tolerance) | (best > low)
        repeats = np.sum((sizes <= tolerance) & is_worn) / (is_worn.sum() + 3)
        numbers = best, worst, middle, step, resolution, tolerance, repeats
        return cls(*map(float, (low, high, *numbers)))

    @property
    def grade(self) -> float:
        """The resolution, where it is so coarse that forecasts are rounded to it. Else zero."""
        return self.resolution * (self.resolution > _COARSE * self.step)

    def as_read(self, value: np.ndarray) -> np.ndarray:
        """Within the range, and on a grade if there are grades."""
        return np.clip(self.grade * np.round(value / self.grade) if self.grade else value, self.low, self.high)

    def edge(self, limit: np.ndarray, inclusive: bool | np.ndarray) -> np.ndarray:
        """Where a continuous forecast must be cut for a rounded reading to be over the limit, or on it if inclusive."""
        if not self.resolution:
            return limit + np.where(inclusive, -1e-9, 1e-9) * self.step
        steps = np.round(limit / self.resolution, 6)
        return self.resolution * np.where(inclusive, np.ceil(steps) - 0.5, np.floor(steps) + 0.5)


def usual_change(value: np.ndarray, section: np.ndarray) -> float:
    """The mean size of a change, with the largest cut down, drawn towards a share of the level if there are few."""
    changes = np.abs(np.diff(value))[np.diff(section) == 0]
    assumed = _USUAL_CHANGE * (np.median(np.abs(value)) or np.abs(value).mean()) or 1.0
    if not changes.any():
        return assumed
    changes[changes < _REPEAT_SHARE * _large_change(value, section)] = 0
    most = min(np.quantile(changes, 0.85, method="lower") or np.inf, 5 * np.median(changes[changes > 0]))
    seen = np.minimum(changes, most).mean()
    return seen * (assumed / seen) ** (1 / (1 + len(changes)))


def _large_change(value: np.ndarray, section: np.ndarray) -> float:
    """One that a tenth of the changes pass, leaving aside ties, and no more than the spread of most readings."""
    spread = np.quantile(value, 0.9, method="lower") - np.quantile(value, 0.1, method="higher")
    sizes = np.abs(np.diff(value))[np.diff(section) == 0].clip(max=abs(spread) or np.inf)
    if not sizes.any():
        return 0.0
    # Where ties differ in their last digits, the few real changes still make up most of the movement.
    of_the_movement = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    return max(np.quantile(sizes[sizes > 0], 0.9, method="lower"), of_the_movement / 2)


def without_gross_errors(value: np.ndarray, section: np.ndarray, step: float) -> np.ndarray:
    """With the median of the section's nearest three readings in place of a 999 or a slipped decimal point."""
    first, last = np.searchsorted(section, section), np.searchsorted(section, section, "right") - 1
    centre = np.minimum(np.maximum(np.arange(len(value)), first + 1), last - 1)
    median = np.median(value.take(centre + np.array([[-1], [0], [1]]), mode="clip"), axis=0)
    gross = max(_GROSS * step, _GROSSLY_LARGE * _large_change(value, section))
    return np.where((last - first >= 2) & (np.abs(value - median) > gross), median, value)


def _range(value: np.ndarray, section: np.ndarray, settings: Settings) -> tuple[float, float]:
    """The stated bounds, or else zero if readings keep to one side of it, or an extreme at which they gather.

    A falling index has a top that a few readings cannot show, so it is held to the best that was read.
    """
    rises = np.mean(value < 0) <= _STRAY_SHARE
    falls = not rises and np.mean(value > 0) <= _STRAY_SHARE
    low = value.min() if not rises or _piles_up(-value, section) else 0.0
    high = value.max() if _piles_up(value, section) or _stalls(value, section) else 0.0 if falls else np.inf
    stated = [None if bound is None else settings.sign * bound for bound in settings.bounds[:: settings.sign]]
    return low if stated[0] is None else stated[0], high if stated[1] is None else stated[1]


def _piles_up(value: np.ndarray, section: np.ndarray) -> bool:
    counts = np.unique(value, return_counts=True)[1]
    many = len(np.unique(section[value == value.max()])) >= 5 and counts[-1] >= 0.002 * len(value)
    return bool(many and len(counts) > 5 and counts[-1] > 2 * counts[-4:-1].max())


def _stalls(value: np.ndarray, section: np.ndarray) -> bool:
    """Whether roads gather near the worst reading and stop there, as cracking does once the wheel paths are full."""
    best, worst = np.quantile(value, [0.002, 0.998])
    stretch = np.floor(np.maximum(worst - value, 0) / (0.15 * (worst - best) or 1))[:-1]
    top, under = (np.diff(value)[(np.diff(section) == 0) & (stretch == k)] for k in (0, 1))
    if min(len(top), len(under)) < 20 or len(top) < 0.8 * len(under):
        return False
    return bool(np.quantile(top, 0.75) < np.quantile(under, 0.75) / 3)


def _resolution(value: np.ndarray) -> float:
    """The coarsest round number of which nearly every reading is a multiple."""
    used = value[value != 0]
    for unit in (10, 5, 1, 0.5, 0.1, 0.05, 0.01) if len(used) >= _EXACT_FROM and np.ptp(value) > 0 else ():
        if np.mean(np.abs(used / unit - np.round(used / unit)) < 1e-4) >= 0.95 and np.abs(used).max() >= unit:
            return unit
    return 0.0
