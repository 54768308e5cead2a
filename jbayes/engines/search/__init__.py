"""What numerical engines learn before they sum or sample: the modes, the tails, and whether there is a posterior."""

from jbayes.engines.search.findings import Findings, explore

__all__ = ["Findings", "explore"]
