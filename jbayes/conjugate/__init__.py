"""Posteriors in closed form."""

from jbayes.conjugate.engine import Conjugate

__all__ = ["Conjugate"]
