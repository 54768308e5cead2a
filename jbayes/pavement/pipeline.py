"""From records to a fitted state."""

import numpy as np

from jbayes.batch.scheduling import progress_bar
from jbayes.pavement import continuity, default_model, named_curves
from jbayes.pavement.histories import Histories, assemble
from jbayes.pavement.records import Records
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import State
from jbayes.tables.frames import Frame


def learn(records: Records, settings: Settings, progress: bool | None, segments: Frame | None = None) -> State:
    """With chainage, `segments` takes the place of those of the latest surveys."""
    with progress_bar(3, "Reading the surveys", progress) as bar:
        bar.bar_format = "{desc}{bar} {elapsed}"

        def announce(step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update()

        records = records.without_stray_dates()
        histories = assemble(records, settings, segments)
        if not (settings.chainage or settings.distinct_sections or records.kind == "ages"):
            _check_ids(histories)
        state = State(settings, records, histories, default_model.learn(histories, settings, announce), {})
    return state if settings.curve is None else named_curves.fit(state, progress)


def _check_ids(histories: Histories) -> None:
    visits = histories.visits
    if cause := continuity.doubt(histories.keys.to_native(), visits.section, np.floor(visits.time)):
        raise ValueError(
            f"{cause}. If their limits shift between surveys, give the route as section and the distances as "
            "chainage=(from, to). If they are different roads, set distinct_sections=True."
        )
