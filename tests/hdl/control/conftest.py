"""The control side in its memory system, with a datapath that only takes time."""

import contextlib
from dataclasses import replace

import pytest
from amaranth.hdl import Cat, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from anesim.hdl.bus.axi import Axi, AxiLite
from anesim.hdl.bus.master import BusMaster
from anesim.hdl.config import Config
from anesim.hdl.control import Control
from anesim.hdl.interface import Cause, DatapathPort, Phase, blame
from anesim.sim.device.driver import Driver
from anesim.sim.system.engines import open_engine
from anesim.sim.system.top import System

CONFIG = Config(cores=2, lanes=8, kmem_bytes=1024, l2_bytes=4096, memory_latency=8)


class IdlingDatapath(wiring.Component):
    """Computes for a task's ExeCycles, or faults if its TDSkip is set.

    Each cycle claims 9,000 MACs on core 1 and prefetches a line. A debug read takes eight cycles
    and returns its own request.
    """

    port: In(DatapathPort)

    def elaborate(self, platform):
        m = Module()
        port, header = self.port, self.port.task.payload.registers.Header
        left, doomed, index = Signal(16), Signal(), Signal(16)
        m.d.comb += [port.task.ready.eq(left == 0), port.starved.eq(left == 0)]
        with m.If(left != 0):
            m.d.sync += left.eq(left - 1)
            m.d.comb += [
                port.activity.phase.eq(Phase.COMPUTE),
                port.activity.cores.eq(0b10),
                port.activity.prefetch_line.eq(1),
                port.retire.eq((left == 1) & ~doomed),
            ]
            with m.If((left == 1) & doomed):
                m.d.comb += blame(port.fault, Cause.ZERO_DIMENSION, "Common.InDim.Hin", index)
        with m.Elif(port.task.valid):
            m.d.sync += [
                left.eq(header.Size.ExeCycles),
                doomed.eq(header.Flags.TDSkip),
                index.eq(port.task.payload.index),
            ]

        delay = Signal(8)
        m.d.sync += delay.eq(Cat(port.debug_read.valid, delay))
        m.d.comb += [port.debug_read.ready.eq(1), port.debug_word.valid.eq(delay[-1])]
        with m.If(port.debug_read.valid):
            m.d.sync += port.debug_word.payload.eq(port.debug_read.payload)
        return m


class ControlOnlyChip(wiring.Component):
    s_axil: In(AxiLite)
    m_axi: Out(Axi)
    irq: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.submodules.control = control = Control(CONFIG)
        m.submodules.bus = bus = BusMaster(CONFIG)
        datapath = IdlingDatapath()
        m.submodules.datapath = ResetInserter(control.datapath.flush)(datapath)
        connect(m, flipped(self.s_axil), control.s_axil)
        connect(m, bus.m_axi, flipped(self.m_axi))
        connect(m, control.read, bus.control)
        connect(m, control.datapath, datapath.port)
        m.d.comb += [
            self.irq.eq(control.irq),
            control.counts.macs.eq(9000 * control.datapath.activity.cores[1]),
            bus.halt.eq(control.halt),
            control.bus_idle.eq(bus.idle),
        ]
        return m


@pytest.fixture
def open_driver():
    def make():
        return System(CONFIG, chip=ControlOnlyChip())

    with contextlib.ExitStack() as stack:

        def open_(*, stall_rate=0.0, **settings):
            watch = ["chip.control.manager", "chip.control.datapath"]
            engine = stack.enter_context(open_engine("amaranth", make, watch=watch))
            return Driver(engine, replace(CONFIG, **settings), stall_rate=stall_rate, seed=7)

        yield open_


@pytest.fixture
def driver(open_driver):
    return open_driver()
