"""A results folder, read apart from its report, to say what the report should show."""

from decimal import ROUND_HALF_UP, Decimal
from urllib.parse import urlencode

import numpy as np
import pandas as pd

import jbayes as jb
from jbayes.cli.questions import Questions

MARKUP = "</script><img src=x onerror=alert(1)><b>"
ADDRESS_LIKE = "é #1&order=worst+50%"
ODD_TEXT = {"R01-01": MARKUP, "R01-02": "=1+1", "R01-03": ADDRESS_LIKE, "concrete": "<b>{{ 1 }}", "overlay": "<b>mill"}
COLUMNS = ["--section", "section", "--date", "date", "--worsens"]


def shown(value, digits=0):
    """As a spreadsheet shows it."""
    return f"{Decimal(f'{value:.12g}').quantize(Decimal(10) ** -digits, ROUND_HALF_UP):z,}"


class Results:
    def __init__(self, folder):
        self.folder, self.network = folder, jb.pavement.load(folder / "network.jbayes")
        self.roles, questions = self.network.settings, Questions.load(folder / "options.json")
        self.sections, self.readings = self.table("sections").set_index("section"), self.table("readings")
        self.digits = 3 - len(str(int(self.readings[self.roles.value].quantile(0.9))))
        self.limit, self.bands = questions.limit(self.roles.worsens), questions.limits(self.roles.worsens)
        if self.limit is None:
            self.limit = round(self.sections.last_value.quantile(0.9), self.digits)
        self.life = self.network.remaining_life(self.limit).to_pandas().set_index("section")
        self.dated = self.life.start_date.dtype.kind == "M"
        self.by_age = not self.dated and self.life.start_date.max() < 100

    def table(self, name):
        table = pd.read_csv(self.folder / f"{name}.csv")
        return table.assign(section=table.section.str.removeprefix("'")) if "section" in table else table

    def address(self, **view):
        return (self.folder / "report.html").as_uri() + (f"#{urlencode(view)}" if view else "")

    def coming(self):
        """The sections that have yet to pass the limit, soonest first, and what the list should say of when."""
        life = self.life[~self.life.already_past & ~self.life.capped]
        if self.by_age:
            return life.q50.sort_values().map(lambda years: shown(years, int(years < 9.95)))
        end = life.start_date + (pd.to_timedelta(life.q50 * 365.2425, "D") if self.dated else life.q50)
        end = end[end >= self.life.last_date.max()].sort_values()
        return (end.dt.year if self.dated else np.ceil(end).astype(int)).astype(str)
