"""The registers that set the DMA engines' limits."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import MAX_BURST_LINES, MAX_KERNEL_IN_FLIGHT, MAX_TILE_IN_FLIGHT, Config
from ..doc import Doc
from ..interface import Tuning
from ..logic import wrap
from .host_port import RegisterBus, answer, writes

__all__ = ["TuningRegisters"]

_LIMITS = {
    "Tuning.KernelInFlight": ("kernel_in_flight", MAX_KERNEL_IN_FLIGHT),
    "Tuning.TileInFlight": ("tile_in_flight", MAX_TILE_IN_FLIGHT),
    "Tuning.BurstLines": ("burst_lines", MAX_BURST_LINES),
}


class TuningRegisters(wiring.Component):
    """Resets to the default configuration's limits, whatever the chip's own says, so that they
    need no rebuild. Refuses a value out of range, and any write while a job is `running`.

    Latency: one cycle.
    """

    host: In(RegisterBus)
    running: In(Doc(1, "a job is under way"))
    tuning: Out(Tuning)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        host = self.host
        limits = {}
        for path, (name, most) in _LIMITS.items():
            limits[path] = limit = Signal(
                Doc(range(most + 1), "in lines"), init=getattr(Config(), name), name=name
            )
            m.d.comb += self.tuning[name].eq(limit)
            with m.If(writes(host, path)):
                with m.If(self.running | (host.write_data == 0) | (host.write_data > most)):
                    m.d.comb += host.write_refused.eq(1)
                with m.Else():
                    m.d.sync += wrap(limit, host.write_data)
        answer(m, host, limits)
        return m
