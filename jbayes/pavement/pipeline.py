"""From records to a fitted state."""

from tqdm.auto import tqdm

from jbayes.pavement import default_model, named_curves
from jbayes.pavement.histories import assemble
from jbayes.pavement.records import Records
from jbayes.pavement.settings import Settings
from jbayes.pavement.state import State

_QUIET_SECONDS = 2.0


def learn(records: Records, settings: Settings, progress: bool | None) -> State:
    hidden, delay = None if progress is None else not progress, 0 if progress else _QUIET_SECONDS
    with tqdm(total=3, disable=hidden, delay=delay, leave=False, bar_format="{desc}{bar} {elapsed}") as bar:

        def announce(step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update()

        histories = assemble(records, settings)
        state = State(settings, records, histories, default_model.learn(histories, settings, announce), {})
    return state if settings.curve is None else named_curves.fit(state, progress)
