"""The error for a name that is not there. It imports nothing slow, so that the command line can use it."""

import difflib
from collections.abc import Sequence
from typing import Any


class Missing(ValueError, KeyError):
    __str__ = ValueError.__str__


def missing_column(name: Any, source: str, available: Sequence[Any]) -> Exception:
    names = {str(column).casefold(): column for column in available}
    near = [names[match] for match in difflib.get_close_matches(str(name).casefold(), names)]
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"It has {list(available)[:30]}."
    return Missing(f"There is no column {name!r} in {source}. {hint if available else ''}".strip())
