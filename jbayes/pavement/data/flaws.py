"""Why a row that is sound in itself was left out, once it was compared with the others."""

from enum import IntEnum


class Flaw(IntEnum):
    NONE = 0
    ZERO = 1
    OFF_SCALE = 2
    NO_OVERLAP = 3

    @property
    def text(self) -> str:
        return _WORDS[self]


_WORDS = {
    Flaw.NONE: "",
    Flaw.ZERO: "a zero among readings far from zero stands for no reading",
    Flaw.OFF_SCALE: "the value is far off the scale of the other readings",
    Flaw.NO_OVERLAP: "it covers too little of any segment",
}
