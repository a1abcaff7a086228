"""The AXI4 master that all four DMA engines share."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import Config
from ..doc import Doc
from .axi import Response, axi_signature
from .ports import LINE_SHIFT, read_port, write_port
from .read_arbiter import MAX_BURSTS, Reader, SerialArbiter, SharedArbiter

__all__ = ["BusMaster"]

_INCREMENTING = 1
_MAX_WRITES = 2047  # in flight: a line a cycle at the longest latency


class BusMaster(wiring.Component):
    """Carries three readers' bursts and one writer's pieces to `m_axi`.

    `control` goes first and interleaves with the others. `kernel` and `tile` take turns, or
    overlap if the configuration says so. Each reader limits its own bursts in flight and has room
    for them, so `rready` never falls. While `halt` is high nothing new is taken; `idle` tells that
    everything taken has been answered.

    Latency: one cycle each way. Throughput: a request, a piece read and a piece written a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._size = exact_log2(config.port_bytes)
        super().__init__(
            {
                "m_axi": Out(axi_signature(config.port_bytes)),
                "control": In(read_port(config.port_bytes)),
                "kernel": In(read_port(config.port_bytes)),
                "tile": In(read_port(config.port_bytes)),
                "result": In(write_port(config.port_bytes)),
                "halt": In(Doc(1, "take nothing new")),
                "idle": Out(Doc(1, "everything taken has been answered")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        reads_idle = self._read(m)
        self._write(m)
        m.d.comb += self.idle.eq(reads_idle & self.result.idle)
        return m

    def _read(self, m: Module) -> Signal:
        axi = self.m_axi
        ports = {Reader.KERNEL: self.kernel, Reader.TILE: self.tile, Reader.CONTROL: self.control}
        arbiter = SharedArbiter() if self.config.overlap_reads else SerialArbiter()
        m.submodules.arbiter = arbiter

        can_ask = Signal(Doc(1, "the read address channel can take a burst"))
        taken = Signal(Doc(len(Reader), "a bit for the reader whose burst it takes"))
        m.d.comb += [
            can_ask.eq(~self.halt & (~axi.arvalid | axi.arready)),
            self.control.request.ready.eq(can_ask),
            axi.arsize.eq(self._size),
            axi.arburst.eq(_INCREMENTING),
            axi.rready.eq(1),
        ]
        for reader in Reader.KERNEL, Reader.TILE:
            port = ports[reader]
            allowed = arbiter.granted[reader] & ~self.control.request.valid
            m.d.comb += [
                arbiter.asking[reader].eq(port.request.valid),
                arbiter.urgent[reader].eq(port.urgent),
                port.request.ready.eq(can_ask & allowed),
            ]

        response = Signal(self.tile.response.payload.shape(), reset_less=True)
        tag_bits = len(response.tag)
        with m.If(axi.rvalid):
            m.d.sync += [
                response.data.eq(axi.rdata),
                response.tag.eq(axi.rid[:tag_bits]),
                response.error.eq(axi.rresp != Response.OKAY),
            ]

        with m.If(axi.arready):
            m.d.sync += axi.arvalid.eq(0)
        for reader, port in ports.items():
            request = port.request.payload
            m.d.comb += [
                taken[reader].eq(port.request.valid & port.request.ready),
                port.response.payload.eq(response),
            ]
            m.d.sync += port.response.valid.eq(axi.rvalid & (axi.rid[tag_bits:] == reader))
            with m.If(taken[reader]):
                m.d.sync += [
                    axi.arvalid.eq(1),
                    axi.arid.eq(Cat(request.tag, Const(reader, Reader))),
                    axi.araddr.eq(request.line.shift_left(LINE_SHIFT)),
                    axi.arlen.eq(Cat(Const(1).replicate(LINE_SHIFT - self._size), request.length)),
                ]

        bursts_in_flight = Signal(Doc(range(MAX_BURSTS + 1), "taken and not yet returned"))
        burst_ends = Signal(Doc(1, "a burst's last piece arrives"))
        reads_idle = Signal(Doc(1, "every read has been delivered"))
        delivering = Cat(port.response.valid for port in ports.values()).any()
        m.d.sync += bursts_in_flight.eq(bursts_in_flight + taken.any() - burst_ends)
        m.d.comb += [
            burst_ends.eq(axi.rvalid & axi.rlast),
            arbiter.issued.eq(taken[Reader.KERNEL] | taken[Reader.TILE]),
            arbiter.returned.eq(burst_ends & (axi.rid[tag_bits:] != Reader.CONTROL)),
            reads_idle.eq((bursts_in_flight == 0) & ~delivering),
        ]
        return reads_idle

    def _write(self, m: Module) -> None:
        axi, write = self.m_axi, self.result.write
        writes_in_flight = Signal(Doc(range(_MAX_WRITES + 1), "taken and not yet acknowledged"))
        channels_free = (~axi.awvalid | axi.awready) & (~axi.wvalid | axi.wready)
        m.d.comb += [
            write.ready.eq(channels_free & ~self.halt & (writes_in_flight != _MAX_WRITES)),
            self.result.idle.eq(writes_in_flight == 0),
            axi.awsize.eq(self._size),
            axi.awburst.eq(_INCREMENTING),
            axi.wlast.eq(1),
            axi.bready.eq(1),
        ]
        m.d.sync += [
            writes_in_flight.eq(writes_in_flight + (write.valid & write.ready) - axi.bvalid),
            self.result.error.eq(axi.bvalid & (axi.bresp != Response.OKAY)),
        ]

        with m.If(axi.awready):
            m.d.sync += axi.awvalid.eq(0)
        with m.If(axi.wready):
            m.d.sync += axi.wvalid.eq(0)
        with m.If(write.valid & write.ready):
            piece = write.payload
            m.d.sync += [
                axi.awvalid.eq(1),
                axi.awaddr.eq(piece.address),
                axi.wvalid.eq(1),
                axi.wdata.eq(piece.data),
                axi.wstrb.eq(piece.strobe),
            ]
