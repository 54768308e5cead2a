"""Deterministic integration: tensor grids in one to three dimensions, and Sobol points in up to eight."""

from jbayes.engines.quadrature.engine import MAX_GRID_DIMENSION, Quadrature, Refinement
from jbayes.model.family import MAX_DIMENSION

__all__ = ["MAX_DIMENSION", "MAX_GRID_DIMENSION", "Quadrature", "Refinement"]
