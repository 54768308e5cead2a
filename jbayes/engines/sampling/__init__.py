"""Markov chain Monte Carlo, the last resort."""

from jbayes.engines.sampling.engine import NUTS

__all__ = ["NUTS"]
