"""Bins and crosses, the report of holes, lcov's files, and `pytest --rtl-coverage`."""

import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from anesim.hdl import InputError, MacLane, WordCounter
from anesim.hdl.registers import Format
from anesim.sim.simulator.coverage.counts import Counts
from anesim.testbench import Bench, Covergroup, open_engine
from anesim.testbench.coverage.__main__ import main
from anesim.testbench.coverage.report import Report

DESIGN = """\
from amaranth.hdl import Module
from amaranth.lib import wiring

class Latch(wiring.Component):
    i: wiring.In(4)
    o: wiring.Out(1)

    def elaborate(self, platform):
        m = Module()
        with m.If(self.i == 1):
            m.d.sync += self.o.eq(1)
        # Not covered: nobody sends a 2.
        with m.Elif(self.i == 2):
            m.d.sync += self.o.eq(0)
        if platform == "another":
            with m.If(self.i == 3):
                pass
        return m
"""
BENCHES = """
import pytest
from anesim.testbench import Covergroup, open_engine
from latch import Latch

VALUES = Covergroup("values", i=[0, 1, 2])

@pytest.mark.parametrize("value", [0, 1])
def test_value(value):
    engine = open_engine("native", Latch)  # and never closed
    engine.set("i", value)
    engine.step(3)
    VALUES.sample(i=value)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Coverage is on, and goes here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANESIM_COVERAGE", "counts")
    monkeypatch.delenv("ANESIM_TOGGLES", raising=False)
    (tmp_path / "latch.py").write_text(DESIGN)
    return tmp_path / "counts"


def run_latch(*values):
    with open_engine("native", runpy.run_path(os.path.abspath("latch.py"))["Latch"]) as engine:
        for value in values:
            engine.set("i", value)
            engine.step()


def test_one_idle_tick_leaves_most_of_the_lane_uncovered(folder):
    with open_engine("native", MacLane) as engine:
        engine.step()
    report = Report(Counts.load(folder))
    assert 0 < report.share("branch").percent < 40
    assert report.share("toggle").covered == 0


def test_the_command_prints_holes_with_their_reasons_and_holds_a_floor(folder):
    run_latch(0, 1, 0, 4)
    options = ["counts", "--source", "latch.py", "--toggles", "--floor"]
    result = CliRunner().invoke(main, [*options, "50"])
    assert result.exit_code == 0
    assert result.output.splitlines() == [
        "latch.py:13: Elif  with m.Elif(self.i == 2):  (nobody sends a 2.)",
        "latch.py:16: never built  with m.If(self.i == 3):",
        "latch.py:5: Latch.i  bits 1, 3 never changed; bits 2 never fell",
        "latch.py:6: Latch.o  bits 0 never fell",
        "branches   50.0%  2 of 4",
        "port bits  20.0%  1 of 5",
    ]
    assert (folder / "lcov.info").read_text().splitlines()[2:] == [
        *("BRDA:10,0,0,1", "BRDA:13,0,0,0", "BRDA:13,0,1,3", "BRDA:16,0,0,0", "BRF:4", "BRH:2"),
        *("DA:10,1", "DA:13,0", "DA:16,0", "LF:3", "LH:1", "end_of_record"),
    ]
    assert "BRF:10\nBRH:4\n" in (folder / "toggles.info").read_text()
    assert CliRunner().invoke(main, [*options, "50.1"]).exit_code == 1


def test_folders_add_up_and_stale_or_missing_counts_are_an_error(folder, monkeypatch):
    run_latch(0, 1)
    monkeypatch.setenv("ANESIM_COVERAGE", "more")
    run_latch(2)
    assert "100.0%  3 of 3" in CliRunner().invoke(main, ["counts", "more"]).output
    (folder.parent / "latch.py").write_text("\n" + DESIGN)
    for name, complaint in ("counts", "has been edited"), ("absent", "No such file"):
        result = CliRunner().invoke(main, [name])
        assert result.exit_code == 2 and complaint in result.output


@pytest.mark.slow
def test_pytest_merges_workers_and_runs_into_files_that_lcov_reads(folder, monkeypatch):
    if not shutil.which("genhtml"):
        pytest.skip("lcov is not installed")
    monkeypatch.delenv("ANESIM_COVERAGE")
    (folder.parent / "test_latch.py").write_text(BENCHES)
    folder = folder.parent / "build" / "coverage"

    def printed(*options):
        command = [sys.executable, "-m", "pytest", *options]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "branches   66.6%  2 of 3" in printed("-n2", "--rtl-coverage")
    assert "bins       66.6%  2 of 3" in printed("-k0", "--rtl-coverage-append")
    assert "BRDA:10,0,0,3\nBRDA:13,0,0,0\nBRDA:13,0,1,6\n" in (folder / "lcov.info").read_text()
    assert "test_latch.py:6: values: i=2\n" in (folder / "holes.txt").read_text()
    command = ["genhtml", "--branch-coverage", "-o", "html", folder / "lcov.info"]
    assert "(4 of 6 branches)" in subprocess.check_output(command, text=True)
    assert "branches   33.3%  1 of 3" in printed("-k0", "--rtl-coverage")


def test_bins_take_values_ranges_functions_and_enumerations():
    sizes = {"none": 0, "few": range(1, 4), "odd": lambda size: size % 2, "round": (10, 100)}
    group = Covergroup("tasks", format=Format, size=sizes)
    group.cross("format", "size", ignore=lambda format, size: format != "FP16" or size == "odd")
    for format, size in (Format.FP16, np.int64(3)), (2, 100), (0, 50):
        group.sample(format=format, size=size)
    group.sample(size=0)
    assert {name: count for name, count in group.hits.items() if count} == {
        "format=UINT8": 1,
        "format=FP16": 2,
        "size=none": 1,
        "size=few": 1,
        "size=odd": 1,
        "size=round": 1,
        "format=FP16, size=few": 1,
        "format=FP16, size=round": 1,
    }
    with pytest.raises(AssertionError, match=r"in: format=INT8; format=FP16, size=none$"):
        group.assert_covered()


def test_a_signal_is_sampled_by_its_value():
    group = Covergroup("counter", word=range(3))
    with open_engine("amaranth", WordCounter) as engine:
        dut = Bench(engine).dut
        dut.last_word.value, dut.fetch.value = 2, 1
        for left in 2, 1, 0:
            group.sample(word=dut.word_counter)
            assert len(group.holes()) == left
            engine.step()
    group.assert_covered()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda group: group.sample(c=1), "has no variable c, only a, b"),
        (lambda group: group.cross("a", "a"), "two or more different"),
        (lambda group: group.cross("a", "b"), "over 100000 bins"),
        (lambda group: Covergroup("g", a=range(1 << 32)), "from 1 to 100000 bins"),
        (lambda group: Covergroup("g", a=[]), "from 1 to 100000 bins"),
        (lambda group: Covergroup("g", a=4), "must be a list"),
    ],
)
def test_slips_are_refused(slip, message):
    with pytest.raises(InputError, match=message):
        slip(Covergroup("g", a=range(400), b=range(400)))
