"""A forecast's distribution, held as its quantiles at fixed normal scores and linear in the score between them."""

import numpy as np
from scipy.special import ndtri

SCORES = np.r_[-3.2, -2.7, -2.3, np.linspace(-2, 2, 21), 2.3, 2.7, 3.2]
NINETY = ndtri(np.array([0.05, 0.5, 0.95]))  # the scores of a 90% range and its median
MEDIAN = len(SCORES) // 2
_FARTHEST_SCORE = 8.0


def quantiles(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The values at other scores, along the first axis."""
    below = np.clip(np.searchsorted(SCORES, scores) - 1, 0, len(SCORES) - 2)
    part = ((scores - SCORES[below]) / np.diff(SCORES)[below]).reshape(-1, *[1] * (knots.ndim - 1))
    return knots[below] + part * (knots[below + 1] - knots[below])


def score(knots: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The normal score of a value: the inverse of `quantiles`."""
    below = np.clip(np.sum(knots <= value, axis=0) - 1, 0, len(SCORES) - 2)
    left, right = (np.take_along_axis(knots, index[None], 0)[0] for index in (below, below + 1))
    part = (value - left) / np.maximum(right - left, 1e-200)
    return np.clip(SCORES[below] + part * np.diff(SCORES)[below], -_FARTHEST_SCORE, _FARTHEST_SCORE)
