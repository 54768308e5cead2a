"""Tables of sections in, tables of posteriors out."""

from jbayes.batch.fitting import fit
from jbayes.batch.results import Fit

__all__ = ["Fit", "fit"]
