"""report.html: one page that needs no other file and no network."""

from jbayes.report.brief import Brief
from jbayes.report.rendering import moment, render, render_overall
from jbayes.report.summaries import year_of

__all__ = ["Brief", "moment", "render", "render_overall", "year_of"]
