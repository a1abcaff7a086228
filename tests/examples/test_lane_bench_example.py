"""The example bench passes on each engine, and fails usefully after an edit to the RTL."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from anesim.testbench import Trace
from tools.mutants.bugs import BUGS

CHECKOUT = Path(__file__).parents[2]


def test_it_passes_until_the_rounding_is_edited(rtl_engine, tmp_path):
    for folder in "hdl", "toolchain", "sim", "testbench":
        shutil.copytree(CHECKOUT / folder, tmp_path / "anesim" / folder)
    shutil.copy(CHECKOUT / "examples" / "test_lane_bench.py", tmp_path)

    def run():
        command = [sys.executable, "-B", "-m", "pytest", "--rtl-engine", rtl_engine]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            [*command, "test_lane_bench.py"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )

    passed = run()
    assert passed.returncode == 0, passed.stdout
    (vcd,) = (tmp_path / "waves").iterdir()
    assert {"cycle", "accumulator", "x_real", "step.weight_real"} < set(Trace(vcd).names)

    (bug,) = (bug for bug in BUGS if bug.name == "products are truncated")
    lane = tmp_path / "anesim" / "hdl" / bug.file
    lane.write_text(lane.read_text().replace(bug.right, bug.wrong))
    failed = run()
    assert failed.returncode == 1
    message = rf"cycle 2: accumulator is 0x\w+ .*, expected 0x\w+ .*; see {re.escape(str(vcd))}"
    assert re.search(message, failed.stdout), failed.stdout
