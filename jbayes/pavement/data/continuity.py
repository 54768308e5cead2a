"""Whether the ids name the same stretches of road from one survey to the next."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FEWEST_SECTIONS = 20


def doubt(keys: pa.Table, section: np.ndarray, year: np.ndarray, any_ids: bool = False) -> str | None:
    """What suggests that one road has several ids, and would be counted once for each.

    Args:
        keys: the sections in order. `section` and `year` are of each reading.
        any_ids: whether to doubt ids that do not look like distances.
    """
    first, last = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(first, section, year)
    np.maximum.at(last, section, year)
    first, last = first[np.isfinite(first)], last[np.isfinite(first)]
    if len(first) < _FEWEST_SECTIONS or first.min() == last.max():
        return None
    once, are_distances = first == last, _are_distances(keys)
    # A network that has just grown also has most sections once, but its old ones were surveyed again.
    if (any_ids or are_distances) and once.mean() > 0.5 and once[first < last.max()].mean() > 0.5:
        return f"{once.sum():,} of the {len(once):,} sections appear in only one year's survey"
    if are_distances and np.mean((first[1:] > last[:-1]) | (last[1:] < first[:-1])) > 0.5:
        return f"Most of the {len(once):,} sections were never surveyed in the same year as their neighbours"
    return None


def _are_distances(keys: pa.Table) -> bool:
    """Whether ids hold fractions, as kilometres do, or end in numbers that rise by tens at least, as metres do."""
    texts = [column.cast(pa.string()) for column in keys.columns]
    if any(np.mean(pc.match_substring_regex(text, "[0-9][.,+][0-9]").to_numpy()) > 0.5 for text in texts):
        return True
    if len(texts) < 2 or not pc.all(pc.match_substring_regex(texts[-1], "^[0-9]+$")).as_py():
        return False
    return bool(np.median(np.diff(texts[-1].cast(pa.float64()).to_numpy())) >= 10)
