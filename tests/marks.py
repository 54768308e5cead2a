"""Tests are mostly compiling, so of many like cases only some run by default. `pytest -m slow` runs the rest."""

import pytest


def slow_except(cases, *quick):
    def slow(case):
        return pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.slow)

    return [case if case in quick else slow(case) for case in cases]
