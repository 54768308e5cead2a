"""Fill the page."""

import base64
import hashlib
import math
from collections.abc import Mapping
from datetime import date
from functools import partial
from importlib import metadata, resources
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbayes.pavement import Bands
from jbayes.report import sections, summaries
from jbayes.report.brief import Brief

_OLDEST_AGE = 1000


def moment(when: Any) -> str:
    """A date, a year or an age, in a sentence."""
    if isinstance(when, date):
        return f"{when.day} {when:%B %Y}"
    return f"age {when:g}" if when < _OLDEST_AGE else f"{when:g}"


def _amount(digits: int, value: float, more_digits: int = 0) -> str:
    return f"{value:z,.{digits + more_digits}f}"


def render(network: Any, tables: Mapping[str, pa.Table], brief: Brief) -> str:
    """`tables` has the results by the names of their files."""
    roles, listing, readings = network.settings, tables["sections"], tables["readings"]
    sign, values = 1 if roles.worsens == "up" else -1, sections.numbers(readings[roles.value])
    digits = max(0, 2 - math.floor(math.log10(np.quantile(np.abs(values), 0.9) or 1)))
    limit, life = brief.limit, tables.get("remaining_life")
    if limit is None:  # units are never guessed, so the only yardstick is the network's own
        limit = round(float(np.nanquantile(sections.numbers(listing["last_value"]), 0.5 + 0.4 * sign)), digits)
        life = pa.table(network.remaining_life(limit, brief.horizon, start=brief.start))
    # A reading on a band's limit is in the worse band, but one on the threshold is not past it.
    two = Bands([limit + sign * 1e-5 * (abs(limit) or 1)], ["Within the limit", "Past the limit"])
    years = len(tables["forecast"]) // len(listing)
    shares = tables["outlook"] if brief.bands else pa.table(network.outlook(two, years, start=brief.start))
    span = pc.min_max(readings[roles.date]).as_py()
    by_age = not isinstance(span["max"], date) and span["max"] < _OLDEST_AGE
    weight = summaries.weights(listing)
    data: dict[str, Any] = {
        "measure": f"{roles.value} ({brief.unit})" if brief.unit else roles.value,
        "sign": sign,
        "digits": digits,
        "limit": limit,
        "horizon": brief.horizon,
        "dated": isinstance(span["max"], date),
        "byAge": by_age,
        "whole": "length" if roles.length else "sections",
        "outlook": summaries.outlook(shares, listing, roles.date, by_age),
        "lives": summaries.lives(life, weight, brief.horizon),
        "backtest": summaries.backtest(tables),
        "rankings": summaries.rankings(life, sign),
        "sections": sections.payload(network, tables, life, digits),
    }
    page = resources.files("jbayes.report") / "page"
    script = "\n".join((page / f"{name}.js").read_text("utf-8") for name in ("chart", "network", "sections"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "count": "{:,}".format,
        "value": partial(_amount, digits),
        "percent": lambda x: "under 1%" if 0.05 < x < 0.5 else f"{x:.0f}%",
        "moment": moment,
    }
    return environment.from_string((page / "report.html").read_text("utf-8")).render(
        data,
        data=data,
        roles=roles,
        brief=brief,
        span=[summaries.year_of(span["min"]), summaries.year_of(span["max"])],
        section_count=len(listing),
        visits=len(readings),
        found_repairs=sum(data["sections"]["repairs"]["found"]),
        repairs=len(tables["repairs"]),
        families=summaries.families(listing, life, weight),
        audit=summaries.audit(tables["audit"]),
        style=(page / "style.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=metadata.version("jbayes"),
    )
