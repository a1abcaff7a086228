"""`--vcd`, `--window`, `--trigger` and checkpoints, as a user types them."""

import json
import re
import shutil
import subprocess
import tempfile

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


def test_a_trigger_is_a_value_or_a_name_and_its_cycle_is_printed(run, capsys):
    conditions = "*.manager.state=HALT", "irq = 0x0"
    assert run("--vcd", "a.vcd", "--trace", "irq", *(f"--trigger={c}" for c in conditions)) == 0
    trace = Trace("a.vcd")
    [cycle] = (trace["chip.control.manager.state"] == "HALT").rises()
    assert trace.cycles.start == cycle - 500
    assert f"The trigger held in cycle {cycle}." in capsys.readouterr().out


def test_a_run_resumes_from_its_checkpoint(run, tmp_path):
    assert run("--checkpoint", "700:a:b.ckpt", "-o", "whole.npz") == 0
    assert run("--resume", "a:b.ckpt", "--vcd", "a.vcd", "-o", "resumed.npz") == 0
    assert Trace("a.vcd").cycles.start == 700
    whole, resumed = (dict(np.load(name)) for name in ("whole.npz", "resumed.npz"))
    np.testing.assert_equal(whole, resumed)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("--trigger irq=1", "give --vcd too"),
        ("--vcd a.vcd --trigger irq", "takes SIGNAL=VALUE"),
        ("--vcd a.vcd --trigger irg=1", "no signal matches 'irg'"),
        ("--vcd a.vcd --trigger irq=2", "2 does not fit"),
        ("--vcd a.vcd --trigger irq=0.5", "not a Float16"),
        ("--vcd a.vcd --trigger *.manager.state=HLAT", "choose from .*HALT"),
        ("--vcd a.vcd --trigger *.lane0.x=1", "takes one signal"),
        ("--checkpoint a.ckpt", "takes CYCLE:FILE"),
        ("--checkpoint 5:three.anec", "three.anec"),
        ("--checkpoint 5:a.ckpt --engine reference", "no cycles"),
        ("--resume three.anec", "three.anec: it is damaged, or is no checkpoint"),
        ("--resume absent", "No such file"),
        ("--resume three.anec --timeline a.json", "needs the whole run"),
    ],
)
def test_a_wrong_trigger_or_checkpoint_is_refused_in_one_line(run, options, hint, capsys):
    assert run(*options.split()) == 2
    assert re.fullmatch(f"anesim: error: .*{hint}.*\n", capsys.readouterr().err)


def test_a_fault_leaves_the_cycles_before_it(run, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert run("--patch", "2:Common.InDim.Win=0") == 1
    line = "anesim: error: task 2.*ZERO_DIMENSION.*; the cycles before it are in (.*)\n"
    trace = Trace(re.fullmatch(line, capsys.readouterr().err)[1])
    [cycle] = (trace["chip.control.manager.fault.cause"] == "ZERO_DIMENSION").rises()
    assert trace.cycles.start == max(cycle - 1000, 0)
    assert trace["chip.datapath.control.retire"].when()
