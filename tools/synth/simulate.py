"""Runs programs on the chip's netlist under Icarus, and compares memory with the reference's."""

import itertools
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge, with_timeout
from cocotb_tools.runner import get_results, get_runner
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from anesim.hdl.config import PAGE_BYTES
from anesim.hdl.errors import InputError
from anesim.hdl.registers.host import COUNTER_WINDOW, HOST_FIELDS, HOST_REGISTERS
from anesim.sim import Model
from anesim.toolchain.assembly.article import article_program
from anesim.toolchain.containers import load_program
from anesim.toolchain.formats.program import KERNEL_BAR, Program

from .hard_blocks import HARD_BLOCKS
from .netlist import SynthesisError
from .programs import Programs

__all__ = ["simulate"]

_PROGRAMS = "ANESIM_SYNTH_PROGRAMS"  # how their paths reach the simulator's Python
_MOST_CYCLES = 1_000_000
_CLOCK_BRANCHES = 128
_CLOCK_BUFFER = "module clock_buffer(input i, output o); buf(o, i); endmodule\n"

# Icarus takes quadratic time over the models' generate blocks, so Yosys resolves those first.
_SCRIPT = """
read_verilog -D NO_INCLUDES +/lattice/common_sim.vh +/lattice/ccu2c_sim.vh
hierarchy -top anesim_chip
proc
opt -fast -purge A:top %n
write_verilog -noattr resolved.v
"""


def simulate(netlist: Path, paths: Sequence[Path], programs: Programs) -> None:
    """Runs the article's descriptor, and then the program in each of `paths`."""
    for path in paths:
        _load(path)
    folder = netlist.resolve().parent / "simulation"
    programs.run_yosys(_with_clock_tree(netlist.read_text()), _SCRIPT, folder)
    (folder / "hard_blocks.v").write_text(HARD_BLOCKS + _CLOCK_BUFFER)
    runner = get_runner("icarus")
    runner.build(
        sources=[folder / "resolved.v", folder / "hard_blocks.v"],
        hdl_toplevel="anesim_chip",
        build_dir=folder,
        timescale=("1ns", "1ps"),
        always=True,
    )
    environment = {_PROGRAMS: json.dumps([str(path.resolve()) for path in paths])}
    tests, failures = get_results(runner.test(__name__, "anesim_chip", extra_env=environment))
    if failures or not tests:
        raise SynthesisError("the netlist does not give the reference's results")


def _with_clock_tree(netlist: str) -> str:
    """Shares the flip-flops out among buffers, since Icarus is quadratic in a net's loads too."""
    names = [f"clk_branch{index}" for index in range(_CLOCK_BRANCHES)]
    branches = itertools.cycle(names)
    tree = "".join(
        f"  wire {name};\n  clock_buffer {name}_buffer(clk, {name});\n" for name in names
    )
    netlist = re.sub(r"\.CLK\(clk\)", lambda _: f".CLK({next(branches)})", netlist)
    return netlist.replace("  wire clk;\n", f"  wire clk;\n{tree}", 1)


def _load(path: Path) -> Program:
    program = load_program(path)
    if not isinstance(program, Program):
        raise InputError(f"{path} is not a single job for the chip")
    return program


@cocotb.test()
async def programs_give_the_references_bits(dut: Any) -> None:
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=1 << 32)
    for side in host.write_if, host.read_if, ram.write_if, ram.read_if:
        side.log.setLevel(logging.WARNING)
    dut.rst.value = 1
    Clock(dut.clk, 1, "us").start(start_high=False)
    await RisingEdge(dut.clk)
    dut.rst.value = 0
    await _write(host, "TM.QueueEnable", Enable=1)
    await _write(host, "TM.IrqEnable2", Done=1)

    random = np.random.default_rng(0)
    programs = {"the article's descriptor": article_program(random.normal(size=(3, 8)))}
    programs |= {path.name: _load(path) for path in map(Path, json.loads(os.environ[_PROGRAMS]))}
    for name, program in programs.items():
        inputs = [random.normal(0, 3, each.shape).astype(each.dtype) for each in program.inputs]
        cycles = await _run(dut, host, ram, program, inputs)
        cocotb.log.info("%s gives the reference's bits in %d cycles", name, cycles)


async def _run(dut: Any, host: Any, ram: Any, program: Program, inputs: list[np.ndarray]) -> int:
    bars, address = {}, PAGE_BYTES
    for bar, contents in {0: program.image, **program.buffers(inputs)}.items():
        bars[bar], size = address, -(-len(contents) // PAGE_BYTES) * PAGE_BYTES
        ram.write(address, bytes(contents).ljust(size, b"\0"))
        address += size
    bars[KERNEL_BAR] = bars[0] + program.kernel_offset
    for bar, address in bars.items():
        await _write(host, f"TQ.BAR1[{bar}]", Value=address)
    await _write(host, "TM.Addr", Value=bars[0])
    await _write(host, "TM.Info", LastWord=program.first_size // 4 - 1, Count=program.task_count)
    await _write(host, "TM.Push")
    await with_timeout(RisingEdge(dut.irq), _MOST_CYCLES, "us")

    info, task, _, field = await host.read_dwords(HOST_REGISTERS["TM.EventInfo"], 4)
    cause = HOST_FIELDS["TM.EventInfo.Cause"].extract(info)
    assert not cause, f"task {task} faulted with cause {cause} at {field:#x}"
    await _write(host, "TM.IrqAck", Done=1)
    for bar, expected in Model(program, "reference").run(inputs).buffers.items():
        assert ram.read(bars[bar], len(expected)) == expected.tobytes(), f"BAR {bar} differs"
    return await host.read_dword(COUNTER_WINDOW.start)


async def _write(host: Any, register: str, **fields: int) -> None:
    word = sum(HOST_FIELDS[f"{register}.{name}"].insert(0, value) for name, value in fields.items())
    await host.write_dword(HOST_REGISTERS[register], word)
