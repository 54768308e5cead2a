"""From records to a fitted state."""

from dataclasses import replace

import numpy as np

from jbayes.batch.scheduling import progress_bar
from jbayes.pavement.data import continuity
from jbayes.pavement.data.histories import Histories, assemble
from jbayes.pavement.data.records import Records
from jbayes.pavement.model import learning, named_curves
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import NetworkState
from jbayes.tables.frames import Frame


def learn(
    records: Records, settings: Settings, progress: bool | None, segments: Frame | None = None, is_trial: bool = False
) -> NetworkState:
    """Assemble the histories and fit the model to them.

    With chainage, `segments` takes the place of those of the latest surveys. A trial is a backtest's fit. It has only
    the early rows, so it may lack a family that an expert speaks of.
    """
    with progress_bar(3, "Reading the surveys", progress) as bar:
        bar.bar_format = "{desc}{bar} {elapsed}"

        def announce(step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update()

        records = records.without_stray_dates()
        histories = assemble(records, settings, segments)
        of_absent_families = [x for x in settings.statements if x.family not in (None, *histories.families)]
        if of_absent_families and not is_trial:
            family = of_absent_families[0].family
            raise ValueError(f"An expert speaks of the family {family!r}, but they are {histories.families}.")
        settings = replace(settings, statements=[x for x in settings.statements if x not in of_absent_families])
        if not (settings.chainage or settings.distinct_sections or records.kind == "ages"):
            _check_ids(histories)
        state = NetworkState(settings, records, histories, *learning.learn(histories, settings, announce), {})
    return state if settings.curve is None else named_curves.fit(state, progress)


def _check_ids(histories: Histories) -> None:
    visits = histories.visits
    if cause := continuity.doubt(histories.keys.to_native(), visits.section, np.floor(visits.time)):
        raise ValueError(
            f"{cause}. If their limits shift between surveys, give the route as section and the distances as "
            "chainage=(from, to). If they are different roads, set distinct_sections=True."
        )
