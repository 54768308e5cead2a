"""From records to a fitted state."""

from jbayes.batch.scheduling import progress_bar
from jbayes.pavement import default_model, named_curves
from jbayes.pavement.histories import assemble
from jbayes.pavement.records import Records
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import State


def learn(records: Records, settings: Settings, progress: bool | None) -> State:
    with progress_bar(3, "Reading the surveys", progress) as bar:
        bar.bar_format = "{desc}{bar} {elapsed}"

        def announce(step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update()

        records = records.without_stray_dates()
        histories = assemble(records, settings)
        state = State(settings, records, histories, default_model.learn(histories, settings, announce), {})
    return state if settings.curve is None else named_curves.fit(state, progress)
