"""One browser, and four kinds of report, each made once."""

import shutil
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

import jbayes as jb
from jbayes.cli import run
from tests.marks import slow_except
from tests.report.results import COLUMNS, ODD_TEXT, Results

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
OPTIONS = {
    "bands": "up --value <b>iri --family family --length length --bands 1.5,2.7 --unit <b>m/km",
    "no bands": "up --value inches --family family --years 3 --no-backtest",
    "falling": "down --value pci --family family --bands 70,55",
    "ages": "up --value <b>iri --family family --threshold 2.005 --bands 1,1.3,1.6,1.9,2.2,2.5 --no-backtest",
}


def write_inputs(kind, folder):
    surveys, works = (table.replace(ODD_TEXT) for table in jb.pavement.simulate(60, seed=2))
    surveys = surveys.assign(inches=63.36 * surveys.iri).rename(columns={"iri": "<b>iri"})
    # A third of the sections were last surveyed years before the others, and some of those were treated since.
    works = works[~works.section.str.startswith("R02-0") | (works.date.dt.year < 2019)]
    surveys = surveys[~surveys.section.str.startswith("R02") | (surveys.date.dt.year < 2019)]
    if kind == "falling":
        surveys = surveys.assign(date=surveys.date.dt.year)
    if kind == "ages":
        surveys = surveys.assign(date=surveys.date.dt.year - 2011.5)
    surveys.to_csv(folder / "surveys.csv", index=False)
    works.to_csv(folder / "treatments.csv", index=False)


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    @cache
    def results_of(kind):
        folder = tmp_path_factory.mktemp("report")
        write_inputs(kind, folder)
        works = ["--treatments", str(folder / "treatments.csv"), "--treatment-type", "type", "--restoring", "<b>mill"]
        options = [*COLUMNS, *OPTIONS[kind].split(), *(works if kind == "bands" else []), "--out", str(folder)]
        assert run(["forecast", str(folder / "surveys.csv"), *options]) == 0
        return Results(folder)

    return results_of


@pytest.fixture
def results(results_of):
    return results_of("bands")


@pytest.fixture(params=slow_except(OPTIONS, "bands"))
def each(request, results_of):
    """The results of each kind of report in turn."""
    return results_of(request.param)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address offline, in a new tab. Afterwards, nothing may have failed or been fetched."""
    context, faults = browser.new_context(offline=True), []
    context.set_default_timeout(20_000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: faults.append(message.text))
    context.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def visit(address, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        assert not {"NaN", "nan", "undefined", "None", "null"} & set(page.inner_text("body").split())
        return page

    yield visit
    context.close()
    assert not faults
