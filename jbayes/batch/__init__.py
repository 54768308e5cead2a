"""Tables of sections in, tables of posteriors out."""

from jbayes.batch.fitting import fit, load
from jbayes.batch.padding import pad
from jbayes.batch.results import Fit

__all__ = ["Fit", "fit", "load", "pad"]
