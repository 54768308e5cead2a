"""Find the repairs that nobody recorded: a large improvement that lasts."""

import numpy as np

from jbayes.pavement.data.measure import Measure

# In robust sds of the changes at that level: how much better than expected a repair leaves a road, and than it was.
_LARGE, _LEAST = 3.5, 2.5
_WIDEST = 0.8  # such an sd, over the root mean square of the changes for the worse
_PER_BIN, _BINS = 40, 6  # the fewest changes for each bin of levels, and the most bins
_NORMAL_20_TO_80 = 1.683  # sds between the 20% and 80% points of a normal


def usual_change(value: np.ndarray, linked: np.ndarray, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The median and robust sd of the change from a reading like each. `linked` visits continue a history."""
    before, change = value[:-1][linked[1:]], np.diff(value)[linked[1:]]
    least = max(measure.resolution, 0.3 * measure.step)
    if len(change) < _PER_BIN:
        return np.zeros(len(value)), np.full(len(value), max(least, 1.3 * measure.step))
    bins = min(_BINS, len(change) // _PER_BIN)
    member = np.searchsorted(np.quantile(before, np.arange(1, bins) / bins), before)
    levels, middles, spreads = [], [], []
    for chosen in (member == k for k in np.unique(member)):
        # Repairs can be half of the changes on the worst roads, but hardly any of those for the worse.
        kept, worse = change[chosen], change[chosen & (change > 0)]
        widest = _WIDEST * np.sqrt(np.mean(worse**2)) if len(worse) else np.inf
        for _ in range(3):
            lower, middle, upper = np.quantile(kept, [0.2, 0.5, 0.8])
            spread = max(least, min((upper - lower) / _NORMAL_20_TO_80, widest))
            kept = kept[kept >= max(middle, 0) - 2.5 * spread] if upper > 0 else kept
        levels.append(np.median(before[chosen]))
        middles.append(max(middle, 0))
        spreads.append(spread)
    return np.interp(value, levels, middles), np.interp(value, levels, spreads)


def find(value: np.ndarray, linked: np.ndarray, measure: Measure) -> np.ndarray:
    """Whether each visit is the first after a repair.

    A return from one bad reading is no repair, nor is one good reading, nor one far better than any road.
    """
    has_next, has_two = np.roll(linked, -1), linked & np.roll(linked, 1)
    previous, earlier, following = np.roll(value, 1), np.roll(value, 2), np.roll(value, -1)
    expected, spread = np.roll(usual_change(value, linked, measure), 1, axis=1)
    large = np.maximum(_LARGE * spread - expected, _LEAST * spread)
    drop = previous - value
    spike = has_two & (earlier - value < large / 2) & (previous - earlier > large / 2)
    dip = has_next & (previous - following < large / 2) & (following - value > drop / 2)
    plausible = (value >= measure.low) & (value > measure.best - large)
    return linked & (drop > large) & ~spike & ~dip & plausible
