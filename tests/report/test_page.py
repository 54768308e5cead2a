"""The report, in a real browser. These skip where Chromium is not on the PATH.

They are one file so that one process makes the reports.
"""

import pandas as pd
import pytest

from jbayes.cli import run
from tests.report.results import ADDRESS_LIKE, COLUMNS, MARKUP, shown

CELLS = "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))"


def rows(page, table):
    return page.eval_on_selector_all(f"{table} tbody tr", CELLS)


def names(page, table="#matches"):
    return page.locator(f"{table} button").all_text_contents()


def state(page):
    """What a reader sees of the controls, the list and the open section."""
    return page.evaluate("""() => {
        const [search, order, family, past, count, name] = ["search", "order", "family", "hide-past", "count",
            "section-name"].map((id) => document.getElementById(id));
        const texts = (query) => [...document.querySelectorAll(query)].map((node) => node.textContent);
        return [search.value, order.value, family.value, past.checked, count.textContent, texts("#matches button"),
            texts("#matches .chosen button"), name.checkVisibility() && name.textContent];
    }""")


def test_figures_are_those_of_the_tables(visit, results):
    page = visit(results.address())
    outlook, life, scores = (results.table(name) for name in ("outlook", "remaining_life", "backtest"))
    shares = [*outlook.share[outlook.band == "Poor"].iloc[[0, 5, 10]], scores.cover90[0]]
    assert page.locator(".cards strong").all_inner_texts() == [f"{share:.0%}" for share in shares]
    assert names(page, "#worst-table") == list(life.nlargest(10, "condition").section)
    counts = [int(count) for count in page.locator("#life-chart .on-light").all_text_contents()]
    assert (counts[0], counts[-1], sum(counts)) == (life.already_past.sum(), life.capped.sum(), len(life))
    assert page.locator("figure svg").count() == 6


def test_every_sections_figures_are_the_tables_rounded_once(visit, each):
    seen = visit(each.address()).evaluate(
        f"""(names) => names.map((name) => {{
            const [search, all] = [document.getElementById("search"), (query) => [...document.querySelectorAll(query)]];
            search.value = name;
            search.dispatchEvent(new Event("input"));
            return [({CELLS})(all("#matches .chosen, #section-table tbody tr")),
                all("#section-chances li").map((cell) => [...cell.children].map((part) => part.textContent)),
                document.getElementById("section-words").textContent];
        }})""",
        list(each.sections.index),
    )
    forecasts, value, compared = each.table("forecast"), each.roles.value, 0
    if "chance_past" not in forecasts:
        forecasts["chance_past"] = each.network.forecast(years=3, threshold=each.limit)["chance_past"].to_numpy()

    def amount(number):
        return shown(number, each.digits)

    for name, ((listed, *figures), chances, words) in zip(each.sections.index, seen, strict=True):
        life, forecast = each.life.loc[name], forecasts[forecasts.section == name]
        assert [listed[0], *listed[2:4]] == [name, amount(life.last_value), amount(life.condition)]
        readings = [cells[1] for cells in figures if len(cells) == 4 and cells[1]]
        assert readings == [amount(reading) for reading in each.readings[value][each.readings.section == name]]
        expected = [[amount(x.q50), f"{amount(x.q05)} to {amount(x.q95)}"] for x in forecast.itertuples()]
        assert [cells[2:] for cells in figures[-len(forecast) :]] == expected
        if 0.1 < life.q50 < 30:
            assert f"Remaining life: {shown(life.q50, int(life.q50 < 9.95))} years" in words
        years = forecast.years_ahead.astype(str) if each.by_age else forecast.date.astype(str).str[:4]
        stated = dict(zip(years, forecast.chance_past, strict=True))
        for year, text in (pair for pair in chances if pair[0] in stated):
            percent, compared = shown(100 * stated[year]), compared + 1
            assert text == {"0": "<1%", "100": ">99%"}.get(percent, f"{percent}%")
    assert compared >= 100


def test_the_outlook_and_the_federal_years_are_the_tables(visit, each):
    page = visit(each.address())
    outlook = each.table("outlook") if each.bands else each.network.outlook([each.limit + 1e-4], 10).to_pandas()
    cells = [[shown(100 * share, 1) for share in (x.share, x.q05, x.q95)] for x in outlook.itertuples()]
    table = outlook.assign(cell=["{} ({} to {})".format(*cell) for cell in cells])
    table = table.pivot(index="years_ahead", columns="band", values="cell")
    aims = table.loc[[0, 2, 4], outlook.band.iloc[[0, -1] if each.bands else [-1]]]
    assert [cells[1:] for cells in rows(page, "#targets")] == aims.to_numpy().tolist()
    assert rows(page, "#targets")[2][0] == ("After 4 years" if each.by_age else "After 4 years, 2029")
    worst = [cells[-1] for cells in rows(page, "#outlook-table")]
    assert len(worst) == each.table("forecast").years_ahead.max() + 1 and worst == list(
        table[outlook.band.iloc[-1]][: len(worst)]
    )
    assert f"the limit of {each.limit:g}" in page.inner_text("#life")


def test_the_next_to_pass_are_ranked_by_their_year(visit, each):
    page, coming = visit(each.address()), each.coming()
    assert [(cells[0], cells[4]) for cells in rows(page, "#next-table")] == list(coming[:10].items())
    worst = (each.roles.sign * each.life.condition).sort_values(ascending=False, kind="stable")
    assert names(page, "#worst-table") == list(worst.index[:10])
    overdue = len(each.life.query("not already_past and not capped")) - len(coming)
    assert each.by_age or f"already past: {overdue} that" in page.inner_text("#overdue")
    page.click("#next-table >> xpath=../.. >> text=The whole list")
    assert page.is_checked("#hide-past") and names(page) == list(coming.index[:12])
    assert page.inner_text("#count") == f"1 to 12 of {len(coming) + each.life.capped.sum()}"
    family = each.sections.family[coming.index[1]]
    page.select_option("#family", label=family)
    own = [name for name in coming.index if each.sections.family[name] == family][:12]
    assert names(page)[: len(own)] == own and set(each.sections.family[names(page)]) == {family}


def test_any_section_can_be_found(visit, results):
    page = visit(results.address())
    repairs, readings, forecast = (results.table(name) for name in ("repairs", "readings", "forecast"))
    name = repairs.section[repairs.source == "recorded"].iloc[-1]
    page.fill("#search", name.lower())
    assert name in page.inner_text("#section-name") and page.inner_text("#count") == "1 to 1 of 1"
    assert page.locator("#section-chart circle").count() == (readings.section == name).sum()
    assert "Treatment: <b>mill" in page.inner_text("#section-chart .legend")
    last = forecast[forecast.section == name].iloc[-1]
    day, _, median, _ = rows(page, "#section-table")[-1]
    assert day == last.date and float(median) == pytest.approx(last.q50, abs=0.006)
    page.fill("#search", "no such road")
    assert page.inner_text("#count") == "No section matches." and page.is_hidden("#section")
    chosen = page.locator("#worst-table button").nth(3)
    chosen.click()
    assert chosen.inner_text() in page.inner_text("#section-name")
    assert chosen.inner_text() == page.inner_text("#matches .chosen button")


def test_an_id_that_does_not_exist_opens_no_other(visit, results):
    page = visit(results.address(section="R01-1", order="none", page="-3", family="none"))
    assert page.inner_text("#notice") == "This report has no section named “R01-1”." and page.is_hidden("#section")
    assert page.inner_text("#count") == "1 to 12 of 60"
    page.fill("#search", "R01-1")
    assert page.inner_text("#notice").startswith("No section is named “R01-1”.") and page.is_hidden("#section")
    assert len(names(page)) == 10
    past = results.life.index[results.life.already_past][-1]
    page.check("#hide-past")
    page.fill("#search", past)
    assert past in page.inner_text("#section-name") and "leave this section out" in page.inner_text("#notice")


def test_a_link_opens_what_its_sender_saw(visit, each):
    page = visit(each.address())
    page.fill("#search", "R0")
    page.select_option("#order", "worst")
    page.select_option("#family", label="asphalt")
    page.check("#hide-past")
    page.click("#next")
    page.click("#matches tbody tr:last-child button")
    seen = state(page)
    assert seen[4].startswith("13 to") and seen[-1] == f"Section {seen[5][-1]} (asphalt)"
    colleague = visit(page.url)
    assert state(colleague) == seen and 0 <= colleague.locator("#section-name").bounding_box()["y"] < 400
    page.click("nav >> text=Backtest")
    page.reload()
    assert state(page) == seen


def test_back_and_forward_restore_the_controls_with_the_list(visit, each):
    page = visit(each.address())
    steps = [
        lambda: page.select_option("#order", "life"),
        lambda: page.click("#next"),
        lambda: page.locator("#search").press_sequentially("R02"),  # three letters are one step
        lambda: page.click("#matches tbody tr:nth-child(2) button"),
        lambda: page.select_option("#family", label="asphalt"),
        lambda: page.check("#hide-past"),
        lambda: page.click("#worst-table tbody tr:nth-child(5) button"),
    ]
    seen = [state(page)]
    for step in steps:
        step()
        seen.append(state(page))
        assert seen[-1] != seen[-2]
    page.goto("about:blank")
    for earlier in reversed(seen):
        page.go_back()
        assert state(page) == earlier
    page.go_forward()
    assert state(page) == seen[1]


def test_the_keyboard_follows_an_opened_section(visit, results):
    page = visit(results.address())
    for table in ("#next-table", "#matches"):
        name = names(page, table)[1]
        page.locator(f"{table} button").nth(1).press("Enter")
        assert page.inner_text(":focus").startswith(f"Section {name} (")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text("#matches :focus") == name


def test_only_a_page_of_sections_is_in_the_document(visit, results):
    page = visit(results.address())
    page.click("#next")
    assert page.inner_text("#count") == "13 to 24 of 60" and page.locator("#matches tbody tr").count() == 12


def test_users_text_stays_text(visit, results):
    page = visit(results.address())
    for name in (MARKUP, "=1+1", ADDRESS_LIKE):
        page.fill("#search", name)
        assert page.inner_text("#matches .chosen button") == name
        page.press("#search", "Enter")
        page.reload()
        assert page.inner_text("#section-name").startswith(f"Section {name} (") and state(page)[:2] == [name, "name"]
    page.goto(results.address(section=MARKUP + "x", family="<b>{{ 1 }}"))
    assert MARKUP in page.inner_text("#notice") and page.input_value("#family") == "<b>{{ 1 }}"
    assert page.inner_text("h1") == "Forecast of <b>iri (<b>m/km)" and "<b>{{ 1 }}" in page.inner_text("#life")
    assert page.locator("img, h1 b, td b, svg b, li b, #find b").count() == 0


def test_print_opens_the_tables_and_states_the_filters(visit, each):
    page = visit(each.address(search="R0", family="asphalt", order="life", hidePast="true", section="R02-05"))
    page.evaluate("""addEventListener("beforeprint", () => {
        window.printed = [...document.querySelectorAll("details table")].map((table) => table.checkVisibility());
    })""")
    assert page.pdf().startswith(b"%PDF") and page.evaluate("printed") == [True, True]
    assert page.locator("details[open]").count() == 0 and page.is_hidden("#filters")
    page.emulate_media(media="print")
    assert page.is_hidden("#search") and page.is_visible("#filters") and page.is_visible("#count")
    assert page.inner_text("#filters") == (
        "Sections whose family is “asphalt” and that match “R0” and that are not already past the limit, "
        "soonest past the limit first."
    )


def test_print_keeps_headings_with_their_rows_and_charts(visit, each):
    """A browser breaks columns by the rules for pages, and unlike a PDF it can be asked where they fell."""
    page = visit(each.address(), width=700)
    page.emulate_media(media="print")
    parted = page.evaluate("""() => {
        dispatchEvent(new Event("beforeprint"));
        const sheet = (node) => Math.floor((node.getClientRects()[0].left + 1) / 800);
        const order = [...document.querySelectorAll("h2, h3, h4, summary, svg, tbody tr, li, #backtest p")];
        const parted = [];
        for (let height = 700; height <= 1040; height += 20) {
            document.body.style = `width: 700px; height: ${height}px; columns: 700px; column-gap: 100px;
                column-fill: auto; margin: 0`;
            if (sheet(order.at(-1)) < 2) return ["the page was not broken up"];
            order.forEach((node, k) => {
                const isHeading = node.matches("h2, h3, h4, summary");
                if (isHeading && sheet(node) !== sheet(order[k + 1])) parted.push(`${node.textContent} at ${height}`);
            });
        }
        return parted;
    }""")
    assert parted == []


def test_nothing_runs_off_a_phone(visit, each):
    page = visit(each.address(section=MARKUP), width=390)
    too_wide = page.evaluate("""() => {
        for (const part of document.querySelectorAll("details")) part.open = true;
        const parts = [...document.querySelectorAll("body *")];
        return parts.filter((part) => part.getBoundingClientRect().right > 390).map((part) => part.id || part.tagName);
    }""")
    assert too_wide == [] and page.evaluate("document.documentElement.scrollWidth") == 390
    page.click("#matches tbody tr:nth-child(2) button")
    chart = page.locator("#section-chart").bounding_box()
    assert 0 < chart["y"] < 800 - chart["height"]


@pytest.mark.parametrize("kind", ["bands", pytest.param("falling", marks=pytest.mark.slow)])
def test_the_backtest_is_put_in_words(visit, results_of, kind):
    results = results_of(kind)
    page, bias = visit(results.address()), results.table("backtest").bias[0]
    too_good = bias < 0 if results.roles.worsens == "up" else bias > 0
    said = page.inner_text("#bias")
    assert shown(abs(bias), results.digits + 1) in said
    assert ("worse than forecast, so the forecasts leaned optimistic" in said) == too_good
    assert ("better than forecast, so the forecasts leaned pessimistic" in said) != too_good
    by_year = results.table("backtest_by_year").query("method == 'jbayes'")
    ahead = pd.Series(by_year.years_ahead.repeat(by_year.visits))
    assert f"reached {ahead.quantile(0.9, 'higher')} years ahead" in page.inner_text("#reach")
    assert str(ahead.max()) in page.inner_text("#reach")


def test_a_treatment_that_was_left_out_is_named(visit, results):
    sealed = (results.table("treatments").type == "crack sealing").sum()
    count, why, where = (" ".join(cell.split()) for cell in rows(visit(results.address()), "#audit")[0])
    assert count == str(sealed) and where.startswith("treatments.csv Rows")
    assert why.startswith("Left out: the treatment's type") and why.endswith(f"type: “crack sealing” ({sealed} rows)")


def test_a_tiny_network_of_ages_with_no_limit(visit, tmp_path):
    (path := tmp_path / "ages.csv").write_text("section,date,pci\na,2,95\nb,7,80\nc,3,\n")
    assert run(["forecast", str(path), *COLUMNS, "down", "--value", "pci", "--years", "1", "--out", str(tmp_path)]) == 0
    page = visit((tmp_path / "report.html").as_uri() + "#section=c")
    text = page.inner_text("body")
    assert "No limit was given" in text and "There is no backtest" in text and "from age 2 to 7" in text
    assert "It has no reading" in text and names(page, "#worst-table") == ["b", "a"]
