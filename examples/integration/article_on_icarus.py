"""Runs the article's descriptor on the exported Verilog, with tools that are not ours.

Icarus Verilog simulates the chip. cocotbext-axi's manager writes its registers and cocotbext-axi's
RAM is its memory, both with random pauses. Every register and memory of the chip starts as X, and
after one cycle of reset no output may ever be X or Z.

    pip install cocotb cocotbext-axi
    python examples/integration/article_on_icarus.py [BUILD_FOLDER]
"""

import logging
import random
import sys
import warnings
from pathlib import Path

import cocotb
import numpy as np
from amaranth.lib.wiring import In, Out
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotb_tools.runner import get_results, get_runner
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from anesim.hdl.bus.axi import Axi, AxiLite
from anesim.hdl.chip import Chip
from anesim.hdl.config import Config
from anesim.sim.verilog import export
from anesim.toolchain.assembly.article import article_program

warnings.filterwarnings("ignore", category=DeprecationWarning, module="cocotbext")

CONFIG = Config(cores=4, lanes=8)  # the descriptor uses four cores

# The same addresses are in the C header.
TM_ADDR, TM_INFO, TM_PUSH, TM_QUEUE_ENABLE = 0x24000, 0x24004, 0x24008, 0x2400C
TM_EVENT_COUNT, TM_EVENT_INFO, TM_IRQ_ACK, TM_IRQ_ENABLE2 = 0x24014, 0x24018, 0x2406C, 0x24070
TQ_BAR1 = 0x25020
IMAGE, X, Y = 0x1000, 0x4000, 0x8000
GUARD = 0xA5


def pause_at_random(interface, seed):
    def pauses(name):
        generator = random.Random(f"{seed} {name}")
        while True:
            yield generator.random() < 0.4

    for side, names in (interface.write_if, ["aw", "w", "b"]), (interface.read_if, ["ar", "r"]):
        side.log.setLevel(logging.WARNING)
        for name in names:
            getattr(side, f"{name}_channel").set_pause_generator(pauses(name))


async def forbid_unknowns(dut):
    names = ["irq"]
    for prefix, signature, flow in ("s_axil", AxiLite, In), ("m_axi", Axi, Out):
        names += [f"{prefix}_{name}" for name, pin in signature.members.items() if pin.flow == flow]
    while True:
        await FallingEdge(dut.clk)
        for name in names:
            assert dut[name].value.is_resolvable, f"{name} is {dut[name].value}"


@cocotb.test(timeout_time=100, timeout_unit="us")
async def article_descriptor(dut):
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=1 << 16)
    pause_at_random(host, seed=1)
    pause_at_random(ram, seed=2)

    dut.rst.value = 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await RisingEdge(dut.clk)
    dut.rst.value = 0
    cocotb.start_soon(forbid_unknowns(dut))

    weights = (np.arange(24).reshape(3, 8) - 8.5) / 2
    x = (np.arange(32).reshape(1, 8, 4, 1) - 12) / 4
    program = article_program(weights)
    [source], [result] = program.inputs, program.outputs
    buffers = program.buffers([x.astype(np.float16)])
    ram.write(IMAGE, program.image)
    ram.write(X, buffers[source.bar].tobytes())
    ram.write(Y, bytes([GUARD]) * 0x1000)

    bars = {0: IMAGE, 1: IMAGE + program.kernel_offset, source.bar: X, result.bar: Y}
    for index, address in bars.items():
        await host.write_dword(TQ_BAR1 + 4 * index, address)
    await host.write_dword(TM_QUEUE_ENABLE, 1 << 12)
    await host.write_dword(TM_IRQ_ENABLE2, 1 << 1)
    await host.write_dword(TM_ADDR, IMAGE)
    await host.write_dword(TM_INFO, (program.first_size // 4 - 1) << 16 | program.task_count)
    await host.write_dword(TM_PUSH, 0)
    await RisingEdge(dut.irq)

    assert await host.read_dword(TM_EVENT_COUNT) == 1
    info, task, _, field = await host.read_dwords(TM_EVENT_INFO, 4)  # the last read removes it
    assert info >> 28 == 0, f"task {task} faulted with cause {info >> 28} at {field:#x}"
    await host.write_dword(TM_IRQ_ACK, 1 << 1)
    await ClockCycles(dut.clk, 2)
    assert dut.irq.value == 0

    written = np.frombuffer(ram.read(Y, 0x1000), np.uint8)
    y = result.unpack(written)
    assert np.array_equal(y.reshape(3, 4), weights @ x.reshape(8, 4))
    assert np.count_nonzero(written != GUARD) == y.nbytes, "it wrote more than the result"
    cocotb.log.info("Y equals NumPy's:\n%s", y.reshape(3, 4))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "anesim.v").write_text(export(Chip(CONFIG)))
    runner = get_runner("icarus")
    runner.build(
        sources=[folder / "anesim.v"],
        hdl_toplevel="anesim_chip",
        defines={"ANESIM_NO_INITIAL_VALUES": 1, "ANESIM_ASSERTIONS": 1},
        build_dir=folder,
        timescale=("1ns", "1ps"),
        always=True,
    )
    tests, failures = get_results(runner.test(Path(__file__).stem, "anesim_chip"))
    return 0 if tests and not failures else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "build/icarus").resolve()))
