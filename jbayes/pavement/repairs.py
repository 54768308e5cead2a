"""Find the repairs that nobody recorded: a large improvement that lasts."""

import numpy as np

from jbayes.pavement.measure import Measure

_LARGE = 3.5  # robust sds of the changes at that level
_PER_BIN, _BINS = 40, 6


def usual_change(value: np.ndarray, linked: np.ndarray, measure: Measure) -> np.ndarray:
    """The robust sd of the change from a reading like each one. `linked` marks visits that continue a history."""
    before, change = value[:-1][linked[1:]], np.diff(value)[linked[1:]]
    least = max(measure.resolution, 0.3 * measure.step)
    if len(change) < _PER_BIN:
        return np.full(len(value), max(least, 1.3 * measure.step))
    bins = min(_BINS, len(change) // _PER_BIN)
    member = np.searchsorted(np.quantile(before, np.arange(1, bins) / bins), before)
    levels, spreads = [], []
    for chosen in (member == k for k in np.unique(member)):
        kept = change[chosen]
        for _ in range(3):  # repairs can be a third of the changes on the worst roads
            lower, middle, upper = np.quantile(kept, [0.2, 0.5, 0.8])
            spread = max(least, (upper - lower) / 1.683)
            kept = kept[kept >= middle - 2.5 * spread]
        levels.append(np.median(before[chosen]))
        spreads.append(spread)
    return np.interp(value, levels, spreads)


def find(value: np.ndarray, linked: np.ndarray, measure: Measure) -> np.ndarray:
    """Whether each visit is the first after a repair.

    A return from one bad reading is no repair, nor is one good reading, nor one far better than any road.
    """
    has_next, has_two = np.roll(linked, -1), linked & np.roll(linked, 1)
    previous, earlier, following = np.roll(value, 1), np.roll(value, 2), np.roll(value, -1)
    large = _LARGE * np.roll(usual_change(value, linked, measure), 1)
    drop = previous - value
    spike = has_two & (earlier - value < large / 2) & (previous - earlier > large / 2)
    dip = has_next & (previous - following < large / 2) & (following - value > drop / 2)
    plausible = (value >= measure.low) & (value > measure.best - large)
    return linked & (drop > large) & ~spike & ~dip & plausible
