"""Posteriors in closed form."""

from jbayes.engines.conjugate.engine import Conjugate

__all__ = ["Conjugate"]
