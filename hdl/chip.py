"""The top of the Neural Engine."""

from typing import Any

from amaranth.hdl import Fragment, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from .bus.axi import AxiLite, axi_signature
from .bus.master import BusMaster
from .config import Config
from .control import Control
from .counters import gather
from .datapath import Datapath
from .doc import Doc

__all__ = ["Chip"]


class Chip(wiring.Component):
    """The whole chip: registers on `s_axil`, DRAM on `m_axi`, and one interrupt.

    A job starts with a write to TM_PUSH and ends with `irq`. Its peak throughput is
    `config.cores * config.lanes` FP16 MACs a cycle, or twice as many on 8-bit integers.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "s_axil": In(AxiLite),
                "m_axi": Out(axi_signature(config.port_bytes)),
                "irq": Out(Doc(1, "a job has ended, until the host acknowledges it")),
            }
        )

    def elaborate(self, platform: Any) -> Fragment:
        m = Module()
        m.submodules.control = control = Control(self.config)
        m.submodules.datapath = datapath = Datapath(self.config)
        m.submodules.bus = bus = BusMaster(self.config)
        connect(m, flipped(self.s_axil), control.s_axil)
        connect(m, control.datapath, datapath.control)
        connect(m, control.read, bus.control)
        connect(m, datapath.kernel, bus.kernel)
        connect(m, datapath.tile, bus.tile)
        connect(m, datapath.result, bus.result)
        connect(m, bus.m_axi, flipped(self.m_axi))
        m.d.comb += [
            bus.halt.eq(control.halt),
            control.bus_idle.eq(bus.idle),
            self.irq.eq(control.irq),
        ]
        return gather(m, platform, control.counts)
