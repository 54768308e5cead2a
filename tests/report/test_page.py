"""The report, in a real browser. These skip where Chromium is not on the PATH."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import jbayes as jb
from jbayes.cli import run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "</script><img src=x onerror=alert(1)><b>"
COLUMNS = ["--section", "section", "--date", "date", "--worsens"]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for name, table in jb.pavement.simulate(60, seed=2)._asdict().items():
        table = table.replace({"R01-01": MARKUP, "R01-02": "=1+1", "concrete": "<b>{{ 1 }}", "overlay": "<b>mill"})
        table.rename(columns={"iri": "<b>iri"}).to_csv(folder / f"{name}.csv", index=False)
    options = "up --value <b>iri --family family --length length --bands 1.5,2.7 --unit <b>m/km --treatment-type type"
    works = ["--treatments", str(folder / "treatments.csv"), "--restoring", "<b>mill"]
    assert run(["forecast", str(folder / "surveys.csv"), *COLUMNS, *options.split(), *works, "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def visit(browser):
    """Opens a folder's report offline. Afterwards, nothing may have failed or been fetched."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def visit(folder):
        page.goto((folder / "report.html").as_uri())
        assert not {"NaN", "nan", "undefined", "None", "null"} & set(page.inner_text("body").split())
        return page

    yield visit
    page.close()
    assert not faults


def test_figures_are_those_of_the_tables(visit, results):
    page = visit(results)
    outlook, life, scores = (pd.read_csv(results / f"{name}.csv") for name in ("outlook", "remaining_life", "backtest"))
    shares = [*outlook.share[outlook.band == "Poor"].iloc[[0, 5, 10]], scores.cover90[0]]
    assert page.locator(".cards strong").all_inner_texts() == [f"{share:.0%}" for share in shares]
    worst = life.nlargest(10, "condition").section.str.lstrip("'")
    assert page.locator("#worst-table button").all_inner_texts() == list(worst)
    counts = [int(count) for count in page.locator("#life-chart .on-light").all_text_contents()]
    assert (counts[0], counts[-1], sum(counts)) == (life.already_past.sum(), life.capped.sum(), len(life))
    assert page.locator("figure svg").count() == 6


def test_any_section_can_be_found(visit, results):
    page = visit(results)
    repairs, readings, forecast = (pd.read_csv(results / f"{name}.csv") for name in ("repairs", "readings", "forecast"))
    name = repairs.section[repairs.source == "recorded"].iloc[-1]
    page.fill("#search", name.lower())
    assert name in page.inner_text("#section-name") and page.inner_text("#count") == "1 to 1 of 1"
    assert page.locator("#section-chart circle").count() == (readings.section == name).sum()
    assert "Treatment: <b>mill" in page.inner_text("#section-chart .legend")
    last = forecast[forecast.section == name].iloc[-1]
    day, _, median, _ = page.locator("#section-table tr").last.locator("td").all_text_contents()
    assert day == last.date and float(median) == pytest.approx(last.q50, abs=0.006)
    page.fill("#search", "no such road")
    assert page.inner_text("#count") == "No section matches." and page.is_hidden("#section")
    chosen = page.locator("#worst-table button").nth(3)
    chosen.click()
    assert chosen.inner_text() in page.inner_text("#section-name")
    assert chosen.inner_text() == page.inner_text("#matches .chosen button")


def test_only_a_page_of_sections_is_in_the_document(visit, results):
    page = visit(results)
    page.click("#next")
    assert page.inner_text("#count") == "13 to 24 of 60" and page.locator("#matches tbody tr").count() == 12


def test_users_text_stays_text(visit, results):
    page = visit(results)
    for name in (MARKUP, "=1+1"):
        page.fill("#search", name)
        assert page.inner_text("#matches .chosen button") == name
    assert page.inner_text("h1") == "Forecast of <b>iri (<b>m/km)" and "<b>{{ 1 }}" in page.inner_text("#life")
    assert page.locator("img, h1 b, td b, svg b").count() == 0


def test_a_tiny_network_of_ages_with_no_limit(visit, tmp_path):
    (path := tmp_path / "ages.csv").write_text("section,date,pci\na,2,95\nb,7,80\nc,3,\n")
    assert run(["forecast", str(path), *COLUMNS, "down", "--value", "pci", "--years", "1", "--out", str(tmp_path)]) == 0
    text = visit(tmp_path).inner_text("body")
    assert "No limit was given" in text and "There is no backtest" in text and "from age 2 to 7" in text
