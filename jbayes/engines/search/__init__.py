"""What numerical engines learn before they sum or sample: the modes, the tails, and whether there is a posterior.

The modules of this package share a few terms:

- A *climb* is a run of Newton's method up the log density (`numerics/newton.py`).
- A *probe* is a point at which the density is evaluated once, to choose the starts of climbs or to check their end.
- A *scout* is a climb under a much weakened prior, which finds modes that the data put far from it (`modes.py`).
- An *outpost* is a point far from the mode that is no peak, but may hold part of a moment (`outposts.py`).
- A *spread* is the prior's scale along one unconstrained coordinate, `Space.spread`.
- The *findings* are the result of a whole search (`findings.py`).
"""

from jbayes.engines.search.findings import Findings, explore

__all__ = ["Findings", "explore"]
