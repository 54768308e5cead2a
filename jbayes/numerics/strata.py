"""A stratified sample of weighted points in any dimension."""

import numpy as np

_FEWEST_IN_A_CELL = 4


def stratified(points: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """The places of `count` of the rows, drawn in proportion to their chances, with neighbours together.

    Halving the mass along one axis after another gives an order in which every run is a box, and the sample is
    systematic along it.
    """
    order, cell = np.arange(len(points)), np.zeros(len(points), int)
    for level in range((len(points) // _FEWEST_IN_A_CELL).bit_length() - 1):
        order = order[np.lexsort((points[order, level % points.shape[1]], cell))]
        below = (np.cumsum(chances[order]) - chances[order] / 2) / chances.sum()
        cell = np.minimum(below * 2 ** (level + 1), 2 ** (level + 1) - 1).astype(int)
    levels = _levels(count, 0)
    return order[np.searchsorted(np.cumsum(chances[order]) / chances.sum(), levels).clip(max=len(order) - 1)]


def thinned(size: int, count: int, seed: int = 0) -> np.ndarray:
    """The places of a smaller stratified sample, within one of this size."""
    return (size * _levels(count, seed + 1)).astype(int)


def _levels(count: int, seed: int) -> np.ndarray:
    """Each lies at random within its stratum, or all would stand on the same side of their boxes."""
    return (np.arange(count) + np.random.default_rng(seed).uniform(size=count)) / count
