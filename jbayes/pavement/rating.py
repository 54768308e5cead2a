"""The overall condition of roads that have several measures."""

from collections.abc import Mapping, Sequence

from jbayes.pavement.data.dates import Moment
from jbayes.pavement.network import OUTLOOK_QUANTILES, Network, beside_do_nothing
from jbayes.pavement.outputs.bands import StatedBands
from jbayes.pavement.outputs.overall import Measures
from jbayes.pavement.settings import QUANTILES, levels, whole_years
from jbayes.tables.frames import NativeTable


class Rating:
    """The overall condition of roads that have several measures.

    A section is rated by the measures that it has. It is Good if all of them are Good, and Poor if two are Poor or its
    only one is. The correlation of their errors is learned from the readings.

    Args:
        bands: For each fitted network, its three bands, or a dict of them by family. None stands for a family that is
            not rated by that measure.

    Example:
        >>> columns = dict(section="section", date="date", worsens="up", backtest=False)
        >>> rutting = jb.pavement.fit(roads, value="rutting", **columns)
        >>> rating = jb.pavement.Rating({network: bands, rutting: jb.pavement.federal_bands("rutting", "mm")})
        >>> set(rating.chances(years=1)["measures"])
        {2}
    """

    def __init__(self, bands: Mapping[Network, StatedBands]) -> None:
        if not isinstance(bands, Mapping) or not bands or not all(isinstance(network, Network) for network in bands):
            raise TypeError("Give a dict with the bands of each fitted network, such as {iri: bands, rutting: bands}.")
        self._bands = dict(bands)
        self._measures = Measures([(network._state, limits) for network, limits in bands.items()])

    @property
    def correlation(self) -> float:
        """The correlation between the forecast errors of two measures in one section, in normal scores."""
        return self._measures.correlation

    def do_nothing(self) -> "Rating":
        """Leave out the works that are planned.

        Returns:
            The rating without them. It is this very one if there are none.

        Example:
            >>> rating = jb.pavement.Rating({network: bands})
            >>> rating.do_nothing() is rating
            True
        """
        without = {network.do_nothing(): limits for network, limits in self._bands.items()}
        return self if list(without) == list(self._bands) else Rating(without)

    def outlook(
        self, years: int = 10, quantiles: Sequence[float] = OUTLOOK_QUANTILES, *, start: Moment | None = None
    ) -> NativeTable:
        """Forecast the share of the rated length that is Good, Fair and Poor overall.

        Args:
            years: The number of years after year 0.
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's
                last visit.

        Returns:
            A row for each year and band, with the columns of `Network.outlook`.

        Example:
            >>> rating = jb.pavement.Rating({network: bands})
            >>> rating.outlook(years=2)["band"].tolist()[:3]
            ['Good', 'Fair', 'Poor']
        """
        checked = whole_years(years, "years"), levels(quantiles), start
        return beside_do_nothing(self, lambda rating: rating._measures.outlook(*checked), "share")

    def chances(self, years: int = 10, *, start: Moment | None = None) -> NativeTable:
        """Give each section's chance of each overall condition.

        Args:
            years: The number of years after year 0.
            start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's
                last visit.

        Returns:
            A row for each section and year from 0: the date, `years_ahead`, how many `measures` rate it, `chance_good`,
            `chance_fair` and `chance_poor`.

        Example:
            >>> rating = jb.pavement.Rating({network: bands})
            >>> rating.chances(years=2).columns.tolist()[-3:]
            ['chance_good', 'chance_fair', 'chance_poor']
        """
        checked = whole_years(years, "years"), start
        return beside_do_nothing(self, lambda rating: rating._measures.chances(*checked), "chance_good", "chance_poor")

    def remaining_life(
        self, horizon: int = 30, quantiles: Sequence[float] = QUANTILES, *, start: Moment | None = None
    ) -> NativeTable:
        """Give the years from the outlook's year 0 until any of a section's measures is Poor.

        Args:
            horizon: The most years that a life can be.
            quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
            start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's
                last visit.

        Returns:
            A row for each section: how many `measures` rate it, the `governing` one, `already_past`, the quantiles in
            years, and whether the median is `capped` by the horizon. The governing measure is the likeliest to be Poor
            when the median life ends.

        Example:
            >>> rating = jb.pavement.Rating({network: bands})
            >>> set(rating.remaining_life()["governing"])
            {'iri'}
        """
        checked = whole_years(horizon, "horizon"), levels(quantiles), start
        return beside_do_nothing(self, lambda rating: rating._measures.remaining_life(*checked), "q50")

    def backtest(self, cutoff: Moment | None = None, horizon: int = 10) -> NativeTable:
        """Fit every measure again up to a cutoff, and compare the later shares of Good and Poor with their forecast.

        Treatments that were recorded after the cutoff are taken as planned.

        Args:
            cutoff: The last date or year to learn from. By default it is the latest of the measures' own defaults.
            horizon: The years after the cutoff whose visits are forecast.

        Returns:
            A row for each of the `years_ahead`: the `sections` that had every measure read, `forecast_good`,
            `forecast_poor`, `observed_good` and `observed_poor`.

        Example:
            >>> rating = jb.pavement.Rating({network: bands})
            >>> rating.backtest("2021-12-31", horizon=2)["years_ahead"].tolist()
            [1, 2]
        """
        return self._measures.backtest(cutoff, whole_years(horizon, "horizon"))


def overall_outlook(
    bands: Mapping[Network, StatedBands],
    years: int = 10,
    quantiles: Sequence[float] = OUTLOOK_QUANTILES,
    *,
    start: Moment | None = None,
) -> NativeTable:
    """Forecast the shares of the overall condition. It is short for `Rating(bands).outlook(...)`.

    Args:
        bands: For each fitted network, its three bands, or a dict of them by family. None stands for a family that is
            not rated by that measure. A single network may have any number of bands.
        years: The number of years after year 0.
        quantiles: The levels of the quantiles, each of which gives a column such as `q05`.
        start: The date or year of year 0. By default it is that of the latest survey, or with ages each section's last
            visit.

    Returns:
        A row for each year and band, with the columns of `Network.outlook`.

    Example:
        >>> jb.pavement.overall_outlook({network: bands}, years=2)["band"].tolist()[:3]
        ['Good', 'Fair', 'Poor']
    """
    if isinstance(bands, Mapping) and len(bands) == 1 and isinstance(network := next(iter(bands)), Network):
        return network.outlook(bands[network], years, quantiles, start=start)  # which may have any number of bands
    return Rating(bands).outlook(years, quantiles, start=start)
