"""Forecasts, remaining life and outlooks for a road network."""

from jbayes.models import curve
from jbayes.pavement.fitting import fit
from jbayes.pavement.network import Network, load, overall_outlook
from jbayes.pavement.outputs.backtesting import Backtest
from jbayes.pavement.outputs.bands import Bands, federal_bands, rate
from jbayes.pavement.outputs.semi_markov import SemiMarkov
from jbayes.pavement.simulation import Simulation, simulate

__all__ = [
    "Backtest",
    "Bands",
    "Network",
    "SemiMarkov",
    "Simulation",
    "curve",
    "federal_bands",
    "fit",
    "load",
    "overall_outlook",
    "rate",
    "simulate",
]
