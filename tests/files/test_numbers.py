"""Seeded random columns of numbers come back as they were written, or the run stops."""

import random

import pytest

from jbayes.files.numbers import COMMA, POINT, Numbers

STYLES = [(".", ""), (".", ","), (".", " "), (".", "'"), (",", ""), (",", "."), (",", "\u00a0"), (",", "’")]


def column(rng, decimal, group):
    places, size, sign = rng.randrange(5), 10 ** rng.randrange(1, 8), rng.choice("-−")
    values = [round(rng.uniform(-size / 5, size), places) for _ in range(rng.randrange(1, 8))]
    marks, suffix = str.maketrans({".": decimal, ",": group, "-": sign}), rng.choice(["", "", "%", " %"])
    return {f"{value:,.{places}f}".translate(marks) + suffix: value for value in values}


@pytest.mark.parametrize(("decimal", "group"), STYLES)
def test_a_number_is_right_or_refused_and_always_right_once_its_mark_is_stated(decimal, group):
    rng, refused = random.Random(ord(decimal) + len(group)), 0
    for _ in range(300):
        truth = column(rng, decimal, group)
        assert Numbers(truth).read(POINT if decimal == "." else COMMA, (), str) == truth
        try:
            assert Numbers(truth).read(None, (), str) == truth
        except ValueError as error:
            refused += "--decimal" in str(error) or 300
    assert refused < 60


def test_what_python_prints_reads_back():
    rng = random.Random(0)
    values = [rng.gauss(0, 1) * 10.0 ** rng.randrange(-30, 30) for _ in range(500)]
    for form in (repr, "{:.17E}".format):
        assert Numbers(map(form, values)).read(None, (), str) == {form(value): value for value in values}


def test_no_jumble_of_marks_raises_or_passes_for_another_number():
    rng = random.Random(0)
    for cell in ("".join(rng.choices("0123456789.,-+e% '", k=rng.randrange(1, 7))) for _ in range(3000)):
        for value in Numbers([cell]).read(POINT, (), str).values():
            digits = "".join(filter(str.isdigit, cell)).strip("0")
            assert "e" in cell or f"{abs(value):.6f}".replace(".", "").strip("0") == digits, cell
