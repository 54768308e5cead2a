"""Sections that share parameters: each given one value of those, and then over their posterior."""

from jbayes.engines.pooled.conditional import Conditioned
from jbayes.engines.pooled.engine import Pooled, pooled_rungs
from jbayes.engines.pooled.law import PooledLaw
from jbayes.engines.pooled.tabulated import Tabulated

__all__ = ["Conditioned", "Pooled", "PooledLaw", "Tabulated", "pooled_rungs"]
