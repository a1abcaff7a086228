"""Tools that are not ours judge the exported Verilog."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.sim.verilog import export, export_modules

pytestmark = pytest.mark.slow
needs_verilator = pytest.mark.skipif(not shutil.which("verilator"), reason="needs Verilator")

FOLDER = Path(__file__).parents[2] / "examples" / "integration"
SMALLEST = Config(cores=1, lanes=8, accumulators=4, kmem_bytes=1024, l2_bytes=4096)


def lint(verilog, folder):
    (folder / "anesim.v").write_text(verilog)
    command = ["verilator", "--lint-only", "-Wall", FOLDER / "anesim.vlt", "anesim.v"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@needs_verilator
def test_the_smallest_chip_is_readable_and_its_files_need_one_waiver(tmp_path):
    modules = export_modules(Chip(SMALLEST))
    for name, text in modules.items():
        (tmp_path / f"{name}.v").write_text(text)
        assert re.match(r"(`ifndef.*\n)?// \S", text), f"{name} has no docstring"
    command = ["verilator", "--lint-only", "-Wall", "-Wno-UNUSEDSIGNAL", "-DANESIM_ASSERTIONS"]
    subprocess.run([*command, *(f"{name}.v" for name in modules)], cwd=tmp_path, check=True)

    # Ports, and wires that only stand for a field or for another net, would flatter the share.
    named = unnamed = 0
    for text in modules.values():
        copies = re.findall(r"assign (\w+) = \w+;", text) + re.findall(r"\.\w+\((\w+)\)", text)
        nets = set(re.findall(r"(?m)^ +(?:wire|reg) (?:\S+ )?(\w+);", text))
        numbered = {net for net in nets if re.fullmatch(r"_\d+_", net)}
        named, unnamed = named + len(nets - numbered - {*copies}), unnamed + len(numbered)
    print(f"{unnamed} of {named + unnamed} nets have no name")
    assert 0 < unnamed <= 0.2 * (named + unnamed)


@needs_verilator
def test_the_full_chip_is_compact_and_passes_lint(tmp_path):
    verilog = export(Chip(Config()))
    assert len(verilog) < 2_000_000
    units = re.findall(r"^module (anesim_(?:core|mac_lane)(?:_\d+)?) \(", verilog, re.MULTILINE)
    assert sorted(units) == ["anesim_core", "anesim_mac_lane"]
    assert (verilog.count("  anesim_core "), verilog.count("  anesim_mac_lane ")) == (16, 128)
    done = lint(verilog, tmp_path)
    assert done.returncode == 0, done.stderr


@needs_verilator
@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("reg q; always @* if (a) q = b; assign y = q;", "LATCH"),
        ("wire w; assign y = w;", "UNDRIVEN"),
        ("wire w; assign w = a ^ y; assign y = b & w;", "UNOPTFLAT"),
    ],
)
def test_the_waivers_let_real_faults_through(body, rule, tmp_path):
    done = lint(f"module top(input a, input b, output y); {body} endmodule\n", tmp_path)
    assert done.returncode != 0 and f"%Warning-{rule}" in done.stderr


@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
def test_the_article_descriptor_runs_on_icarus(tmp_path, monkeypatch):
    pytest.importorskip("cocotbext.axi", reason="needs cocotb and cocotbext-axi")
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # or cocotb's runner takes the script for a test
    command = [sys.executable, FOLDER / "article_on_icarus.py", tmp_path]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0 and "TESTS=1 PASS=1" in done.stdout, done.stdout
