"""The value at which a road's life ends: one number for the whole network, or one for each family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jbayes.pavement.data.histories import Histories
from jbayes.pavement.data.records import label
from jbayes.pavement.settings import number

# A family is named as in the surveys, by text or by a number. None stands for a family that has no limit.
Threshold = float | Mapping[Any, float | None]


def by_section(threshold: Threshold, histories: Histories) -> Float[np.ndarray, " sections"]:
    """Each section's threshold, by its latest family, and NaN where it has none."""
    if not isinstance(threshold, Mapping):
        return np.full(len(histories.keys), number(threshold, "threshold"))
    given = {
        label(family): np.nan if limit is None else number(limit, f"The threshold of {family!r}")
        for family, limit in threshold.items()
    }
    present, member = np.unique(histories.family, return_inverse=True)
    families = [histories.families[k] for k in present]
    if missing := [family for family in families if family not in given]:
        raise ValueError(f"threshold has nothing for the families {missing}.")
    return np.array([given[family] for family in families])[member]
