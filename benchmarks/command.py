"""The command line as a user meets it: whole processes, from the key press to the prompt.

python -m benchmarks.command
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measure import timed

SECTIONS = 20_000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def command(*_) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}

        def seconds(line: str, repeats: int = 1) -> float:
            def run():
                arguments = [sys.executable, "-m", "jbayes", *line.split()]
                subprocess.run(arguments, cwd=scratch, env=environment, check=True, capture_output=True)

            return min(timed(run)[1] for _ in range(repeats))

        found = {
            "jbayes --help, s": seconds("--help", 5),
            "jbayes example, first run, s": seconds("example"),
            "jbayes example, again, s": seconds("example", 3),
            f"jbayes example --sections {SECTIONS}, s": seconds(f"example --sections {SECTIONS}"),
        }
        report = Path(scratch, "example", "results", "report.html")
        found["Its report, MB"] = report.stat().st_size / 1e6
        if chromium := shutil.which("chromium"):
            found |= _in_browser(chromium, report)
    return pd.DataFrame(found.items(), columns=["Measure", "Result"])


def _in_browser(chromium: str, report: Path) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(offline=True)
        return {
            "Opening it, s": timed(page.goto, report.as_uri())[1],
            "Sorting it, s": timed(page.select_option, "#order", "life")[1],
            "Finding and drawing a section, s": timed(page.fill, "#search", "R499-07")[1],
        }


if __name__ == "__main__":
    print(command().to_string(index=False, float_format="{:.2f}".format))
