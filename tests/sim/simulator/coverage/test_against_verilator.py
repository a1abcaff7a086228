"""Our counts equal those of Verilator's own coverage, on the Verilog that Amaranth writes.

Verilator counts each evaluation of a block. With all inputs behind registers, that is one a cycle.
"""

import re
import subprocess
from random import Random

import pytest
from amaranth.back import verilog

from anesim.hdl import MacLane, WordCounter
from anesim.sim.simulator.coverage.counts import Counts
from anesim.sim.simulator.coverage.engine import CoveredEngine
from anesim.sim.simulator.design.signals import ports
from anesim.sim.simulator.engines import available_engines

pytestmark = pytest.mark.slow

CYCLES = 250  # below the limit of a counter
MAIN = f"""
#include "Vtop.h"
#include "verilated_cov.h"
int main() {{
    Vtop top;
    top.eval();
    top.contextp()->coveragep()->zero();
    for (int edge = 0; edge < 2 * {CYCLES}; edge++) {{
        top.clk = !top.clk;
        top.eval();
    }}
    top.contextp()->coveragep()->write("coverage.dat");
}}
"""


def lane_inputs(random, widths):
    inputs = {name: random.getrandbits(width) for name, width in widths.items()}
    return inputs | {"read_index": random.getrandbits(2)}  # so that its top bit never toggles


def counter_inputs(random, widths):
    return {"last_word": 5, "count": random.getrandbits(4), "fetch": random.random() < 0.7}


BLOCKS = {MacLane: lane_inputs, WordCounter: counter_inputs}


def wrapper(name, widths, stimulus):
    """An instance of a block, whose inputs take the next values at each clock edge."""
    for port, width in widths.items():
        values = ", ".join(f"{width}'d{step.get(port, 0):d}" for step in stimulus)
        yield f"reg [{width - 1}:0] {name}_{port} = 0, all_{name}_{port}[{CYCLES}] = '{{{values}}};"
        yield f"always @(posedge clk) {name}_{port} <= all_{name}_{port}[cycle];"
    pins = "".join(f", .{port}({name}_{port})" for port in widths)
    yield f"{name} the_{name}(.clk(clk), .rst(1'b0){pins});"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    if "verilator" not in available_engines():
        pytest.skip("Verilator is not installed")
    folder, random = tmp_path_factory.mktemp("coverage"), Random(0)
    top = ["module top(input clk);", "int cycle = 0;", "always @(posedge clk) cycle <= cycle + 1;"]
    for block, draw in BLOCKS.items():
        design = block()
        widths = {port: len(signal) for port, signal, inward in ports(design) if inward}
        stimulus = [{}, *(draw(random, widths) for _ in range(CYCLES - 1))]
        with CoveredEngine(block, folder=folder / block.__name__) as engine:
            for step in stimulus:
                for port, value in step.items():
                    engine.set(port, value)
                engine.step()
        text = verilog.convert(design, name=block.__name__, emit_src=False)
        (folder / f"{block.__name__}.v").write_text(text)
        top += wrapper(block.__name__, widths, stimulus)
    (folder / "top.sv").write_text("\n".join([*top, "endmodule\n"]))
    (folder / "main.cpp").write_text(MAIN)
    sources = ["top.sv", "main.cpp", *(f"{block.__name__}.v" for block in BLOCKS)]
    options = "--cc --exe --coverage-line --coverage-toggle -Wno-fatal -Wno-lint --top-module top"
    for command in (
        ["verilator", *options.split(), *sources],
        ["make", "-Cobj_dir", "-fVtop.mk", "CXX=c++", "LINK=c++", "OPT_FAST=", "OPT_GLOBAL="],
        ["obj_dir/Vtop"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def verilators(folder, block):
    """Each of its points in a block: the properties, and the count."""
    for keys, count in re.findall(r"C '(.*)' (\d+)", (folder / "coverage.dat").read_text()):
        point = dict(pair.split("\2") for pair in keys.split("\1")[1:])
        if point["f"] == f"{block.__name__}.v":
            yield point, int(count)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_branch_is_taken_as_often(measured, block):
    """The Verilog repeats a branch for each signal, so the counts are compared as sets."""
    lines, theirs = (measured / f"{block.__name__}.v").read_text().splitlines(), set()
    for point, count in verilators(measured, block):
        if point["o"] in ("if", "elsif", "else"):
            process = next(line for line in lines[int(point["l"]) - 1 :: -1] if "always" in line)
            theirs |= {count} if "@*" in process else set()  # the others write memories
    ours = set(Counts.load(measured / block.__name__).hits.values())
    assert len(ours) >= 3 and ours <= theirs
    # An arm that leaves a signal alone joins that signal's `else`. The reset adds 0 and all.
    assert theirs <= {*ours, *(CYCLES - count for count in ours), 0, CYCLES}


@pytest.mark.parametrize("block", BLOCKS)
def test_the_same_bits_rise_and_fall(measured, block):
    theirs = {point["o"]: count > 0 for point, count in verilators(measured, block)}
    ours = {}
    for point, (width, rose, fell) in Counts.load(measured / block.__name__).toggles.items():
        for bit in range(width):
            name = point.label.partition(".")[2] + f"[{bit}]" * (width > 1)
            ours |= {f"{name}:0->1": bool(rose >> bit & 1), f"{name}:1->0": bool(fell >> bit & 1)}
    assert set(ours.values()) == {False, True}
    assert ours == {name: theirs[name] for name in ours}
