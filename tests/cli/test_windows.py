"""`--window` and `--vcd`, as a user types them."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from anesim.cli.main import main
from anesim.testbench import Trace
from anesim.toolchain.builder import Conv, build_program
from anesim.toolchain.containers import write_anec


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_anec(build_program((2, 1, 4), [Conv(np.ones((2, 2)))] * 3), "three.anec")
    return lambda *options: main(["run", "three.anec", "--random", "0", *options])


@pytest.mark.parametrize("window", ["1", "task:1", "layer1", "layer:layer1"])
def test_a_window_is_a_task_or_a_layer(run, window, tmp_path):
    assert run("--vcd", "part.vcd", "--window", window, "--report", "report.json") == 0
    first, second, _ = json.loads((tmp_path / "report.json").read_text())["tasks"]
    trace = Trace("part.vcd")
    assert len(trace.cycles) == second["cycles"]
    assert trace.cycles.start > first["cycles"]
    trace.assert_count(trace["chip.datapath.control.retire"], 1)


@pytest.mark.parametrize(("window", "hint"), [("3", "no task 3"), ("layr1", "'layer1'")])
def test_a_wrong_window_is_refused(run, window, hint, capsys):
    assert run("--vcd", "part.vcd", "--window", window) == 2
    assert hint in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("fst2vcd"), reason="needs GTKWave's converters")
def test_fst_holds_the_waveform(run):
    assert run("--vcd", "task.fst", "--window", "0") == 0
    text = subprocess.run(["fst2vcd", "task.fst"], capture_output=True, text=True, check=True)
    assert "accumulator_overflows" in text.stdout
