"""Fit a road network."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jbayes import FitWarning
from jbayes.elicit import Elicited
from jbayes.pavement import catalogue as catalogues
from jbayes.pavement import pipeline, statements
from jbayes.pavement.catalogue import Treatment
from jbayes.pavement.data import records
from jbayes.pavement.data.flaws import Flaw
from jbayes.pavement.data.reasons import Reason
from jbayes.pavement.network import Network
from jbayes.pavement.outputs import backtesting
from jbayes.pavement.settings import Settings, limits, listed
from jbayes.tables.date_spellings import strptime_format
from jbayes.tables.frames import NativeTable, check_free

# Columns of the results that stand beside the user's date and value.
_RESERVED = (
    *("years_ahead", "chance_past", "runs", "history", "history_age", "age_known", "curve_age", "source", "treatment"),
    *("value_before", "value_after", "input_table", "input_row", "action", "reason", "band", "share", "band_length"),
)


def fit(
    surveys: NativeTable,
    *,
    section: str | Sequence[str],
    date: str,
    value: str,
    worsens: str,
    family: str | None = None,
    length: str | None = None,
    built: str | None = None,
    lanes: str | None = None,
    covariates: str | Sequence[str] = (),
    treatments: NativeTable | None = None,
    treatment_date: str | None = None,
    treatment_type: str | None = None,
    restoring: str | float | Iterable[str | float] | None = None,
    catalogue: Sequence[Treatment] = (),
    keep: str | Sequence[str] = (),
    location: str | Sequence[str] = (),
    find_repairs: bool = True,
    bounds: tuple[float | None, float | None] | None = None,
    curve: str | None = None,
    prior: Mapping[str, object] | Elicited | None = None,
    experts: NativeTable | None = None,
    pool_experts: str = "mixture",
    day_first: bool | None = None,
    date_format: str | None = None,
    chainage: tuple[str, str] | None = None,
    find_errors: bool = True,
    distinct_sections: bool = False,
    backtest: bool = True,
    progress: bool | None = None,
) -> Network:
    """Learn how one measure of a road network worsens, from a table with a row a reading.

    Args:
        surveys: A pandas, Polars or Arrow table. Results come back as the same kind.
        section: The column or columns that name a section.
        date: A column of dates, of text that holds dates, or of numbers in years: 2019, 2019.5 or an age.
        value: The column of readings, in any unit.
        worsens: "up", as IRI does, or "down", as PCI does.
        family: A column of groups that age alike, such as the pavement type.
        length: A column of the sections' lengths, by which shares are weighted.
        lanes: A column of the number of lanes, by which a length is multiplied.
        built: A column of construction dates, which gives the first history its age.
        covariates: Columns of numbers, such as traffic and thickness, on which the rate depends.
        treatments: A table with the section columns and a row a treatment. Those after the latest survey are planned.
        treatment_date: Its column of dates, if not named as `date` is.
        treatment_type: Its column of types.
        restoring: The types that restore this measure. Without types, every treatment does.
        catalogue: A `Treatment` for each type whose effect is stated, as it must be if it has no history.
        keep: Columns, such as the route and district, to carry through to every table that has a row a section.
        location: For `geojson`, a column of WKT; or those of longitude and latitude; or those two at each end.
        find_repairs: Whether a large, lasting improvement starts a new history.
        bounds: The measure's (lowest, highest) values, either of which may be None. Readings outside are dropped.
        curve: "linear", "exponential", "power" or "sigmoid", in place of the default model.
        prior: What experts expect, such as {"rate": (0.02, 0.08)} for its 5% and 95% points, or
            {"life": {"from": 1.0, "to": 2.7, "years": (12, 20)}}. Either may be a dict by family. In place of the two
            points it takes a distribution, a result of `jb.elicit`, or a list of several experts'.
        experts: An encoding matrix: a table of predicted values by `age`, `expert`, family and covariates.
        pool_experts: "mixture", in which the readings favour the experts who were right, or "group" for one prior.
        day_first: Whether 01/02/2020 is in February. It is needed only where no date in the column shows it.
        date_format: A form such as "DD/MM/YYYY", "%m/%y" or "age". It is needed only where dates are unclear.
        chainage: The columns of distances from and to. `section` then names the route, and the surveys and treatments
            are laid on common segments of it.
        find_errors: Whether to leave out zeros that stand for no reading, and readings far off the scale.
        distinct_sections: Whether the ids are different roads even though few were surveyed twice.
        backtest: Whether to test the forecast on the latest surveys, which fits the network a second time.
        progress: Whether to show a bar. By default one appears on long work in a terminal or notebook.

    Returns:
        The fitted `Network`, whose methods give the forecasts and the other tables.

    Example:
        >>> jb.pavement.fit(roads, section="section", date="date", value="iri", worsens="up", backtest=False)
        <Network of iri in 40 sections: 40 ok>
    """
    distances = [] if chainage is None else listed(chainage)
    if pool_experts not in statements.POOLINGS:
        raise ValueError(f"pool_experts must be one of {statements.POOLINGS}, not {pool_experts!r}.")
    sign = -1 if worsens == "down" else 1
    ranges, said = statements.read(prior, sign, has_curve=curve is not None)
    said += [] if experts is None else statements.of_matrix(experts, value, family, listed(covariates), sign)
    settings = Settings(
        section=[name for name in listed(section) if name not in distances] + distances,
        date=date,
        value=value,
        worsens=worsens,
        family=family,
        length=length,
        built=built,
        covariates=listed(covariates),
        treatment_date=date if treatment_date is None else treatment_date,
        treatment_type=treatment_type,
        restoring=None if restoring is None else [records.label(kind) for kind in listed(restoring)],
        find_repairs=bool(find_repairs),
        bounds=limits(bounds),
        curve=curve,
        prior=ranges,
        statements=[statement.pooled(pool_experts) for statement in said],
        backtest=bool(backtest),
        catalogue=catalogues.listed(catalogue),
        lanes=lanes,
        keep=[name for name in listed(keep) if name not in (*listed(section), *distances, date, value)],
        location=listed(location),
        day_first=day_first,
        date_format=None if date_format is None else strptime_format(date_format),
        chainage=None if chainage is None else distances,
        find_errors=bool(find_errors),
        distinct_sections=bool(distinct_sections),
    )
    check_free([*settings.section, date, value], _RESERVED, "the surveys")
    state = pipeline.learn(records.Records.read(surveys, treatments, settings), settings, progress)
    reasons, flaws = state.histories.works.reasons, state.histories.works.flaws
    if len(reasons) and Reason.USED not in reasons:
        usual = int(np.argmax(reasons == np.bincount(reasons).argmax()))
        cause = Flaw(flaws[usual]).text or Reason(reasons[usual]).text
        warnings.warn(
            f"None of the {len(reasons):,} treatments was used, mostly because {cause}.", FitWarning, stacklevel=2
        )
    return Network(backtesting.checked(state, progress))
