"""The overall condition of roads that have several measures."""

from collections.abc import Mapping, Sequence
from typing import Any

from jbayes.pavement.data.dates import Moment
from jbayes.pavement.network import BANDS, Network, beside_do_nothing
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.outputs.overall import Measures
from jbayes.pavement.settings import QUANTILES, levels, whole_years


class Rating:
    """Several measures of the same roads. Good needs every one Good, and Poor needs two Poor, or the only one.

    A section is rated by the measures that it has. Their correlation is learned from the readings.

    Args:
        bands: for each fitted network, its three bands, or a dict of them by family. None stands for a family that is
            not rated by that measure.

    >>> Rating({iri: federal_bands("iri", "m/km"), rutting: federal_bands("rutting", "mm")}).outlook()
    """

    def __init__(self, bands: Mapping[Network, StatedBands]) -> None:
        if not isinstance(bands, Mapping) or not bands or not all(isinstance(network, Network) for network in bands):
            raise TypeError("Give a dict with the bands of each fitted network, such as {iri: bands, rutting: bands}.")
        self._bands = dict(bands)
        self._measures = Measures([(network._state, limits) for network, limits in bands.items()])

    @property
    def correlation(self) -> float:
        """Between the forecast errors of two measures in one section, in normal scores."""
        return self._measures.correlation

    def do_nothing(self) -> "Rating":
        """The same, without the works that are planned. It is this very rating if there are none."""
        without = {network.do_nothing(): limits for network, limits in self._bands.items()}
        return self if list(without) == list(self._bands) else Rating(without)

    def outlook(self, years: int = 10, quantiles: Sequence[float] = BANDS, *, start: Moment | None = None) -> Any:
        """A row a year and overall band: its share of the rated length, as in `Network.outlook`."""
        checked = whole_years(years, "years"), levels(quantiles), start
        return beside_do_nothing(self, lambda rating: rating._measures.outlook(*checked), "share")

    def chances(self, years: int = 10, *, start: Moment | None = None) -> Any:
        """A row a section and year from 0: how many `measures` it has, and its chances of Good, Fair and Poor."""
        checked = whole_years(years, "years"), start
        return beside_do_nothing(self, lambda rating: rating._measures.chances(*checked), "chance_good", "chance_poor")

    def remaining_life(
        self, horizon: int = 30, quantiles: Sequence[float] = QUANTILES, *, start: Moment | None = None
    ) -> Any:
        """A row a section: the years from the outlook's year 0 until any measure is Poor, and the `governing` one."""
        checked = whole_years(horizon, "horizon"), levels(quantiles), start
        return beside_do_nothing(self, lambda rating: rating._measures.remaining_life(*checked), "q50")

    def backtest(self, cutoff: Moment | None = None, horizon: int = 10) -> Any:
        """Fit again up to the cutoff. A row a later year: the forecast and observed shares of Good and Poor."""
        return self._measures.backtest(cutoff, whole_years(horizon, "horizon"))


def overall_outlook(
    bands: Mapping[Network, StatedBands],
    years: int = 10,
    quantiles: Sequence[float] = BANDS,
    *,
    start: Moment | None = None,
) -> Any:
    """Short for `Rating(bands).outlook(years, quantiles, start=start)`."""
    if isinstance(bands, Mapping) and len(bands) == 1 and isinstance(network := next(iter(bands)), Network):
        return network.outlook(bands[network], years, quantiles, start=start)  # which may have any number of bands
    return Rating(bands).outlook(years, quantiles, start=start)
