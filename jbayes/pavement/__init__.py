"""Forecasts, remaining life and outlooks for a road network."""

from jbayes.models import curve
from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.fitting import fit
from jbayes.pavement.network import Network, Plan, load
from jbayes.pavement.outputs.backtesting import Backtest
from jbayes.pavement.outputs.bands import Bands, federal_bands, federal_bands_by_family, rate
from jbayes.pavement.outputs.semi_markov import SemiMarkov
from jbayes.pavement.rating import Rating, overall_outlook
from jbayes.pavement.simulation import Simulation, simulate
from jbayes.pavement.statements import write_prior

__all__ = [
    "Backtest",
    "Bands",
    "Network",
    "Plan",
    "Rating",
    "SemiMarkov",
    "Simulation",
    "Treatment",
    "curve",
    "federal_bands",
    "federal_bands_by_family",
    "fit",
    "load",
    "overall_outlook",
    "rate",
    "simulate",
    "write_prior",
]
