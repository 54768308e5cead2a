"""Tables of sections in, tables of posteriors out."""

from jbayes.batch.estimating import SharedEstimate, estimate_shared
from jbayes.batch.fitting import fit, load
from jbayes.batch.padding import pad
from jbayes.batch.results import Fit, SharedFit

__all__ = ["Fit", "SharedEstimate", "SharedFit", "estimate_shared", "fit", "load", "pad"]
