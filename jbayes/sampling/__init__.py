"""Markov chain Monte Carlo, the last resort."""

from jbayes.sampling.engine import NUTS

__all__ = ["NUTS"]
