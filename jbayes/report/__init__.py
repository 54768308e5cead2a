"""report.html: one page that needs no other file and no network."""

from jbayes.report.brief import Brief
from jbayes.report.rendering import moment, render

__all__ = ["Brief", "moment", "render"]
