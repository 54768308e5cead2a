"""Fill the page."""

import base64
import hashlib
import math
from collections.abc import Mapping
from datetime import date
from importlib import metadata, resources

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement import Bands, Network
from jbayes.pavement.state import weights
from jbayes.report import audit, explained, figures, sections, summaries
from jbayes.report.brief import Brief
from jbayes.report.figures import numbers
from jbayes.report.passing import Passing

_OLDEST_AGE = 1000  # a smaller number is an age, and not a year
_SCRIPTS = ("data", "elements", "chart", "network", "section", "lists", "address", "page")


def moment(when: date | float) -> str:
    """A date, a year or an age, in a sentence."""
    if isinstance(when, date):
        return f"{when.day} {when:%B %Y}"
    return f"age {when:g}" if when < _OLDEST_AGE else f"{when:g}"


def render(network: Network, tables: Mapping[str, pa.Table], brief: Brief) -> str:
    """`tables` has the results by the names of their files."""
    roles, listing, readings = network.settings, tables["sections"], tables["readings"]
    digits = max(0, 2 - math.floor(math.log10(np.quantile(np.abs(numbers(readings[roles.value])), 0.9) or 1)))
    limit: float | Mapping[str, float | None]
    if brief.limit is None:  # units are never guessed, so the only yardstick is the network's own
        limit = round(float(np.nanquantile(numbers(listing["last_value"]), 0.5 + 0.4 * roles.sign)), digits)
        life = pa.table(network.remaining_life(limit, brief.horizon, start=brief.start))
    else:
        limit, life = brief.limit, tables["remaining_life"]
    bands = brief.by_family or _either_side(limit, roles.sign)

    def outlook(years: int) -> pa.Table:
        return pa.table(network.outlook(bands, years, start=brief.start))

    years, last_target = len(tables["forecast"]) // len(listing), summaries.TARGET_YEARS[-1]
    shares = tables["outlook"] if brief.bands else outlook(years)
    targets = shares if years >= last_target else outlook(last_target)
    span = pc.min_max(readings[roles.date]).as_py()
    by_age = not isinstance(span["max"], date) and span["max"] < _OLDEST_AGE
    yearly = pa.table(network.chance_past(limit, years, start=brief.start))
    chances = numbers(yearly["chance_past"]).reshape(len(listing), -1)
    passing = Passing.of(life, chances, np.nan if by_age else numbers(shares[roles.date])[0], roles.sign)
    weight = weights(numbers(listing["length"]))
    data = {
        "measure": f"{roles.value} ({brief.unit})" if brief.unit else roles.value,
        "key": " / ".join(roles.section),
        "familyName": roles.family,
        "sign": roles.sign,
        "digits": digits,
        "horizon": brief.horizon,
        "listedYear": min(years, last_target),
        "dated": isinstance(span["max"], date),
        "byAge": by_age,
        "whole": "length" if roles.length or roles.lanes or roles.chainage else "sections",
        "outlook": summaries.outlook(shares, listing, roles.date, by_age),
        "plan": summaries.outlook(tables["plan_outlook"], listing, roles.date, by_age)
        if "plan_outlook" in tables
        else None,
        "lives": summaries.lives(life, weight, brief.horizon),
        "backtest": summaries.backtest(tables),
        "sections": sections.payload(network, tables, life, passing, limit, digits),
    }
    return _filled(
        "report.html",
        digits,
        tables=explained.tables(tables, roles.section, roles.date),
        works=len(tables.get("plan_works", ())),
        has_failed="failed_backtest" in listing["status"].to_pylist(),
        is_programmed="do_nothing_share" in shares.column_names,
        **data,
        data=data,
        roles=roles,
        brief=brief,
        limit=limit,
        span=[summaries.year_of(span["min"]), summaries.year_of(span["max"])],
        section_count=len(listing),
        visits=len(readings),
        found_repairs=tables["repairs"]["source"].to_pylist().count("found"),
        repairs=len(tables["repairs"]),
        overdue=int(np.sum(passing.past & ~life["already_past"].to_numpy())),
        targets=summaries.outlook(targets, listing, roles.date, by_age),
        target_years=summaries.TARGET_YEARS,
        families=summaries.families(listing, life, weight),
        audit=audit.groups(tables["audit"]),
    )


def _either_side(limit: float | Mapping[str, float | None], sign: int) -> Bands:
    """Two bands that meet at the limit, for a report that was given none."""
    assert not isinstance(limit, Mapping)  # limits by family come only from bands
    # A reading on a band's limit is in the worse band, but one on the threshold is not past it.
    return Bands([limit + sign * 1e-5 * (abs(limit) or 1)], ["Within the limit", "Past the limit"])


def render_overall(tables: Mapping[str, pa.Table], folders: Mapping[str, str], correlation: float) -> str:
    """The page of several measures' rating. `folders` has where each one's own report is."""
    return _filled("overall.html", 0, tables=explained.overall(tables), measures=folders, correlation=correlation)


def _filled(template: str, digits: int, /, **context: object) -> str:
    def value(number: float, more_digits: int = 0) -> str:
        return figures.fixed(number, digits + more_digits)

    page = resources.files("jbayes.report") / "page"
    script = "\n".join((page / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jbayes.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "count": "{:,}".format,
        "fixed": figures.fixed,
        "value": value,
        "stated": lambda limit: figures.stated(limit, digits),
        "percent": figures.percent,
        "moment": moment,
    }
    return environment.get_template(template).render(
        context,
        style=(page / "style.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=metadata.version("jbayes"),
    )
