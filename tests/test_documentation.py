"""The manual's code runs as it stands, and its names and links are real."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from docs import outputs
from jbayes import cli

ROOT = Path(__file__).resolve().parents[1]
MANUAL = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL[page], re.DOTALL)


def first_words(output):
    return re.findall(r"[a-z_]{2,}", output.partition("\n")[0])


def share_alike(shown, printed):
    """Of the decimals shown, those that were printed to within 5%. On another CPU, close ranks may swap some rows."""
    expected, found = (np.array(re.findall(r"\d+\.\d+", text), float) for text in (shown, printed))
    return np.mean(np.isclose(expected, found, rtol=0.05, atol=0.002)) if len(expected) == len(found) else 0


pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python")], ids=lambda page: page.name)
def test_page(page):
    by_block = outputs.run(MANUAL[page])
    printed = "".join(by_block)
    if page.name.startswith("tutorial"):
        shown = [block["shown"] or "" for block in outputs.BLOCK.finditer(MANUAL[page])]
        assert list(map(first_words, shown)) == list(map(first_words, by_block))
        assert share_alike("".join(shown), printed) > 0.75, "run python docs/outputs.py"
    assert printed and not re.search(r"\bnan\b", printed.lower())
    for slope, spread in re.findall(r"slope (.*), spread (.*)", printed):
        assert [float(slope), float(spread)] == pytest.approx([0.7, 0.3], abs=0.1)


def write_the_manuals_files():
    surveys, works = jb.pavement.simulate(40, seed=1)
    for table, name in (surveys, "surveys"), (works, "works"):
        table = table.assign(
            ID=table.section, STATE_CODE=27, SHRP_ID=table.section, DATE=table.date, IRI=table.get("iri")
        )
        table = table.assign(VISIT_DATE=table.date, MRI=table.IRI, IMP_DATE=table.date, IMP_TYPE=19)
        table = table.drop(columns=["date", "iri"], errors="ignore")
        table.to_csv(f"{name}.csv", index=False)
        table[:3].assign(VISIT_DATE="2027-01-01", IMP_DATE="2026-12-01").to_csv(f"{name}-2027.csv", index=False)
    panel = {"SECNUM": surveys.section, "YEAR": surveys.date.dt.year, "AVG_IRI": 63.36 * surveys.iri}
    pd.DataFrame(panel).assign(PAVETYPE=surveys.family, LENGTH=1).to_csv("panel.csv", index=False)
    pd.DataFrame({"TYPE": "A", "YEARS": [7, 11, 12], "FAILED": ["yes", "yes", "no"]}).to_excel(
        "pumps.xlsx", index=False
    )
    Path("pumps.toml").write_text("[shape]\nlow = 1\nhigh = 4\n[scale]\nlow = 5\nhigh = 30\n")


def test_commands():
    write_the_manuals_files()
    scripts = "".join(block.replace("\\\n", " ") for page in MANUAL for block in blocks(page, "sh"))
    commands = re.findall(r"(?:^|bin/)jbayes (.*)", scripts, re.MULTILINE)
    assert len(commands) >= 7 and [line for line in commands if cli.run(shlex.split(line))] == []


def test_links_lead_somewhere():
    for page, text in MANUAL.items():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"^#+ (.*)", MANUAL.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert path.exists() and heading in ["", *anchors], f"{page.name}: {target}#{heading}"
