"""Readings that no road gave: zeros that stand for none, and slips such as a 77 among grades of 1 to 10."""

import numpy as np

from jbayes.pavement.data.flaws import Flaw
from jbayes.pavement.data.measure import usual_change
from jbayes.pavement.data.positions import changes
from jbayes.pavement.settings import Settings

_FEWEST_READINGS = 20
_FAR_STEPS, _FAR_GRADES = 4, 2  # a reading is far from zero beyond this many usual changes, and grades
_RARE = 0.05  # the largest share of the readings that may be slips
_OTHER_UNIT = 5  # times smaller than every other reading
_ROUND_TOPS = (1, 10, 100)
_TOP_GRADE = 10


def find(value: np.ndarray, section: np.ndarray, time: np.ndarray, settings: Settings) -> np.ndarray:
    """The `Flaw` of each reading. They are in order of section and time."""
    flaws = np.zeros(len(value), np.int8)
    if np.sum(value > 0) < _FEWEST_READINGS or np.mean(value < 0) > _RARE:
        return flaws
    if settings.bounds[1] is None:
        flaws[_off_scale(value, section, settings.worsens)] = Flaw.OFF_SCALE
    if settings.bounds[0] is None:
        flaws[_under_scale(value, section)] = Flaw.OFF_SCALE
    rest = np.flatnonzero((flaws == Flaw.NONE) & (value >= 0))
    if np.any(value == 0):
        flaws[rest[_false_zeros(value[rest], section[rest], time[rest], settings)]] = Flaw.ZERO
    return flaws


def _off_scale(value: np.ndarray, section: np.ndarray, worsens: str) -> np.ndarray:
    """The few readings above a gap that the measure does not cross."""
    levels, counts = np.unique(value[value > 0], return_counts=True)
    share_above = 1 - np.cumsum(counts)[:-1] / counts.sum()
    top, following = levels[:-1], levels[1:]
    if worsens == "up":
        is_gap = following > 3 * top
    else:  # high is good, and no road is far better than all the others
        are_grades = np.logical_and.accumulate(top % 1 == 0) & (top <= _TOP_GRADE)
        is_ceiling = np.isin(top, _ROUND_TOPS) & (counts[:-1] >= np.maximum(10 * share_above * counts.sum(), 20))
        is_gap = (following > 2 * top) | (are_grades & (following > top + 2) & (following > _TOP_GRADE)) | is_ceiling
    gaps = np.flatnonzero(is_gap & (share_above <= _RARE + 1e-9))
    above = value > (top[gaps[0]] if len(gaps) else np.inf)
    if worsens == "down":
        return above
    # One road may truly be far worse than the rest, so a slip must also be at odds with its section's usual reading.
    own = np.bincount(section, above)[section]
    ordinary = np.bincount(section, ~above & (value > 0))[section]
    return above & (own <= ordinary)


def _under_scale(value: np.ndarray, section: np.ndarray) -> np.ndarray:
    """The few readings far below all others, as m/km is among in/mi, in sections that also have ordinary ones."""
    levels, counts = np.unique(value[value > 0], return_counts=True)
    share_below = (np.cumsum(counts)[:-1] + np.sum(value <= 0)) / len(value)
    gaps = np.flatnonzero((levels[1:] > _OTHER_UNIT * levels[:-1]) & (share_below <= _RARE))
    bottom = levels[gaps[-1] + 1] if len(gaps) else 0
    below = (value > 0) & (value < bottom)
    return below & (np.bincount(section, below) <= np.bincount(section, value >= bottom))[section]


def _false_zeros(value: np.ndarray, section: np.ndarray, time: np.ndarray, settings: Settings) -> np.ndarray:
    """A true zero is reached by degrees if the measure falls, and is left by degrees if it rises."""
    zero, falls = value == 0, settings.worsens == "down"
    heads = np.flatnonzero(~zero)[changes(section[~zero]) | changes(time[~zero])]
    grade = np.diff(np.unique(value[~zero])).min(initial=value[~zero].min())
    step, (lowest, middle) = usual_change(value[heads], section[heads]), np.quantile(value[~zero], [0.01, 0.5])
    # Ratings that are noisy, but keep well clear of zero, are all far from it.
    far = max(min(_FAR_STEPS * step, 0.9 * lowest if falls and lowest > 2 * step else np.inf), _FAR_GRADES * grade)
    before, after = _last_reading(value, section), _last_reading(value[::-1], section[::-1])[::-1]
    link = before if falls else after
    # No road goes to zero and then comes back to where it was.
    returns = (np.minimum(before, after) > far) & (np.abs(after - before) < before / 2)

    opens = zero & (changes(section) | ~np.roll(zero, 1))  # a run of zeros has one vote
    enclosed = opens & ~np.isnan(before + after)
    most_return = 2 * np.sum(returns[enclosed]) > enclosed.sum()
    links = link[opens & ~np.isnan(link)]
    is_code = np.mean(links > far) > 2 / 3 if len(links) else lowest > far
    if not falls:  # zero is then a perfect road, as it is for cracking, which can start with a jump
        is_code &= lowest > 0.1 * middle and (most_return or np.mean(zero) < 0.2)
    if settings.bounds[0] is not None:  # which allows zero, so it takes stronger signs
        is_code &= most_return
    return zero & (~(link <= far) if is_code else returns & falls)


def _last_reading(value: np.ndarray, section: np.ndarray) -> np.ndarray:
    """The section's latest that is not zero, or NaN."""
    source = np.maximum.accumulate(np.where((value != 0) | changes(section), np.arange(len(value)), 0))
    return np.where(value[source] != 0, value[source], np.nan)
