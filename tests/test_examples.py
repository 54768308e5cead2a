"""The examples run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.truth import SHARED, needs_shared

ROOT = Path(__file__).resolve().parents[1]


pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def run(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_simulated_network():
    assert "2,000 sections: 2,000 ok" in run("simulated_network.py")


def test_battery():
    assert run("battery.py").count("mode 0.2500  mean 0.33") == 3
    assert Path("battery.png").stat().st_size > 10_000


def test_canadian_shrp():
    weights = [float(line.split()[1]) for line in run("canadian_shrp.py").splitlines()[1:]]
    assert weights[0] == 1 and weights[-1] == pytest.approx(500 / 6025, rel=1e-4) and Path("canadian_shrp.png").exists()


def test_neural_prior():
    miss, spread = map(float, re.findall(r"off by (.*), spread (.*)", run("neural_prior.py"))[-1])
    assert miss < 0.08 and spread == pytest.approx(0.2, abs=0.03)


def test_hierarchical():
    found = np.array(re.findall(r"(\S+) ± ([\d.]+)", run("hierarchical.py", "100", "400")), float).reshape(2, 3, 2)
    assert (np.abs(found[0, :, 0] - found[1, :, 0]) < 0.6 * found[1, :, 1]).all()


def test_yearly_update():
    held = np.array(re.findall(r"hold (.*)%", run("yearly_update.py")), float)
    assert len(held) == 12 and np.abs(held - 90).max() < 1.2


@needs_shared
def test_ltpp():
    printed = run("ltpp_roughness.py", SHARED / "data" / "ltpp" / "MON_HSS_PROFILE_SECTION.csv")
    counts = dict(re.findall(r"(\w+) +ok +(\d+)", printed))
    assert int(counts["conjugate"]) == 6782 and int(counts["quadrature"]) >= 0.99 * 6782
