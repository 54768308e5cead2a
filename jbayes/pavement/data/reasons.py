"""Why a row was not used as it stood."""

from enum import IntEnum

import numpy as np


class Reason(IntEnum):
    USED = 0
    NO_SECTION = 1
    NO_DATE = 2
    NO_VALUE = 3
    OUT_OF_BOUNDS = 4
    REPEAT = 5
    AFTER_TREATMENT = 6
    AFTER_FOUND_REPAIR = 7
    NOT_SURVEYED = 8
    NOT_RESTORING = 9
    SAME_DAY = 10

    @classmethod
    def first(cls, faults: dict["Reason", np.ndarray]) -> np.ndarray:
        """For each row, the first of these that applies."""
        return np.select(list(faults.values()), list(faults), cls.USED)

    @property
    def action(self) -> str:
        return _WORDS[self][0]

    @property
    def text(self) -> str:
        return _WORDS[self][1]


_WORDS = {
    Reason.USED: ("used", "used"),
    Reason.NO_SECTION: ("dropped", "the section is empty"),
    Reason.NO_DATE: ("dropped", "the date is empty or impossible"),
    Reason.NO_VALUE: ("dropped", "the value is empty or infinite"),
    Reason.OUT_OF_BOUNDS: ("dropped", "the value is outside the bounds given as lowest and highest"),
    Reason.REPEAT: ("merged", "averaged with the section's other readings of the same date"),
    Reason.AFTER_TREATMENT: ("split", "starts a new history after a recorded treatment"),
    Reason.AFTER_FOUND_REPAIR: ("split", "starts a new history after an improvement that no treatment explains"),
    Reason.NOT_SURVEYED: ("dropped", "the section is not in the surveys"),
    Reason.NOT_RESTORING: ("dropped", "the treatment's type is not one of those named as restoring"),
    Reason.SAME_DAY: ("merged", "another treatment of the section has the same date"),
}
