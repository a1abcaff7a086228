"""The short example benches pass on each engine. The lane's has a test of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_they_pass(rtl_engine, tmp_path):
    for block in "counter", "parser", "table":
        shutil.copy(EXAMPLES / f"test_{block}_bench.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--rtl-engine", rtl_engine]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "5 passed" in done.stdout) == (0, True), done.stdout
