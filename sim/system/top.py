"""What an RTL engine simulates: the chip and the timing of its memory."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...hdl.bus.axi import AxiLite
from ...hdl.chip import Chip
from ...hdl.config import Config
from .memory_timing import MEMORY_PORTS, MemoryTiming

__all__ = ["System"]


class System(wiring.Component):
    """The chip, with `MemoryTiming` on its AXI master.

    Ports: the chip's `s_axil` and `irq`, and the memory's `MEMORY_PORTS`. An engine serves the
    `store_*` ports; the driver sets the others. `chip` replaces the M1's chip with another design
    that has its ports, such as an SoC's wrapper around it.
    """

    def __init__(self, config: Config, *, chip: wiring.Component | None = None) -> None:
        self.chip = Chip(config) if chip is None else chip
        super().__init__({"s_axil": In(AxiLite), "irq": Out(1), **MEMORY_PORTS})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.chip = chip = self.chip
        m.submodules.memory = memory = MemoryTiming(port_bytes=len(chip.m_axi.wstrb))
        wiring.connect(m, wiring.flipped(self.s_axil), chip.s_axil)
        wiring.connect(m, chip.m_axi, memory.axi)
        m.d.comb += self.irq.eq(chip.irq)
        for name, member in MEMORY_PORTS.items():
            outer, inner = getattr(self, name), getattr(memory, name)
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)
        return m
