"""Tables of sections in, tables of posteriors out."""

from jbayes.batch.fitting import fit, load
from jbayes.batch.padding import pad
from jbayes.batch.results import Fit, SharedFit

__all__ = ["Fit", "SharedFit", "fit", "load", "pad"]
