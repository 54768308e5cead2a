"""Draws, in ArviZ's containers."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def to_arviz(draws: Mapping[str, np.ndarray], sections: Mapping[str, list[Any]]) -> Any:
    """An `InferenceData` from ArviZ 0.x, or a `DataTree` from 1.x. Axes are the draw, `sections`, then elements."""
    import arviz

    posterior = {name: np.asarray(x)[None] for name, x in draws.items()}
    dims = {
        name: [*sections, *(f"{name}_dim_{k}" for k in range(x.ndim - 1 - len(sections)))] for name, x in draws.items()
    }
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior, coords=dict(sections), dims=dims)
    return arviz.from_dict({"posterior": posterior}, coords=dict(sections), dims=dims)
