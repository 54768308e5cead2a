"""The error for a name that is not there. It imports nothing slow, so that the command line can use it."""

import difflib
import re
from collections.abc import Sequence


class Missing(ValueError, KeyError):
    __str__ = ValueError.__str__


def missing_column(name: object, source: str, available: Sequence[object]) -> Exception:
    names = {str(column).casefold(): column for column in available}
    wanted = str(name).casefold()
    with_the_word = [own for own in names if wanted in re.split(r"[\W_]+", own)]
    near = [names[match] for match in difflib.get_close_matches(wanted, names) or with_the_word[:5]]
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"It has {list(available)[:30]}."
    return Missing(f"There is no column {name!r} in {source}. {hint if available else ''}".strip())
