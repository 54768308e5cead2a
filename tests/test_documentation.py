"""The examples and the manual's code run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.truth import SHARED, needs_shared

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


def run(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed.lower()


def test_simulated_network():
    assert "2,000 sections: 2,000 ok" in run("simulated_network.py")


def test_battery():
    assert run("battery.py").count("mode 0.2500  mean 0.33") == 3


@needs_shared
def test_ltpp():
    printed = run("ltpp_roughness.py", SHARED / "data" / "ltpp" / "MON_HSS_PROFILE_SECTION.csv")
    counts = dict(re.findall(r"(\w+) +ok +(\d+)", printed))
    assert int(counts["conjugate"]) == 6782 and int(counts["quadrature"]) >= 0.99 * 6782
