"""What only a real process shows: a full disk, a kill, a rival run and a damaged cache."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from tests.pavement.roads import lines

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_a_scratch_folder")]

ROOT = Path(__file__).resolve().parents[2]
COUNTS = "fit poisson counts.csv --section s --value y --out out"


def start(line, prelude="pass"):
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    own = {"PYTHONPATH": path, "JAX_COMPILATION_CACHE_DIR": "cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, "-B", "-c", f"{prelude}; from jbayes.cli import start; start()", *line.split()]
    return subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def save_counts(sections):
    pd.DataFrame({"s": range(sections), "y": 1}).to_csv("counts.csv", index=False)


def hidden():
    return sorted(path.name for path in Path("out").glob(".*"))


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on the size of files stands in for a full disk")
@pytest.mark.parametrize(("ending", "sections"), [("xlsx", 2000), ("xlsx", 2), ("csv", 2000), ("parquet", 2000)])
def test_a_full_disk_is_one_line(ending, sections):
    save_counts(sections)
    run = start(
        f"{COUNTS} --format {ending}", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    )
    assert run.communicate()[1] == "Error: File too large: out.\n" and os.listdir("out") == [".jbayes-lock"]


def test_a_killed_run_holds_no_lock_and_leaves_no_draft_for_long():
    save_counts(15_000)
    killed = start(f"{COUNTS} --format xlsx")
    while killed.poll() is None and len(hidden()) < 2:
        time.sleep(0.005)
    killed.kill()
    killed.communicate()
    assert len(hidden()) >= 2 and ".jbayes-files.json" not in hidden()
    assert start(COUNTS).communicate()[1] == "" and hidden() == [".jbayes-files.json", ".jbayes-lock"]


def test_two_updates_at_once_keep_both_surveys_and_mend_the_cache():
    for name, rows in lines(20, years=5).groupby(lambda row: max(row % 5, 2)):
        rows.to_csv(f"{name}.csv", index=False)
    start("forecast 2.csv --section section --value iri --worsens up --no-backtest").communicate()
    entries = list(Path("cache").glob("*-cache"))
    for entry in entries:
        entry.write_bytes(b"half")
    updates = [start(f"update results {name}.csv --no-backtest") for name in (3, 4)]
    assert [run.communicate()[1] for run in updates] == ["", ""]
    assert len(pd.read_csv("results/readings.csv")) == 100 and not list(Path("results").glob("*.kept-*"))
    assert entries and not any(entry.exists() and entry.read_bytes() == b"half" for entry in entries)
