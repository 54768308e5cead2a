"""A model and a section as one log density on unconstrained coordinates."""

from jbayes.density.space import Space
from jbayes.density.target import Density, Nodes

__all__ = ["Density", "Nodes", "Space"]
