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
    # Within its own stratum each lies at random, or every k-th would always stand on the same side of a box.
    levels = (np.arange(count) + np.random.default_rng(0).uniform(size=count)) / count
    return order[np.searchsorted(np.cumsum(chances[order]) / chances.sum(), levels).clip(max=len(order) - 1)]
