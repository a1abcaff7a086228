"""The host's read-only windows on L2 and KMem."""

from typing import Any

from amaranth.hdl import Module, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..doc import Doc
from ..interface import DebugRead
from ..logic import wrap
from ..registers.host import DEBUG, KMEM_WINDOW, L2_WINDOW
from ..streams import Relay
from ..widths import CORE, WORD_BITS
from .host_port import RegisterBus, answer, span, within, writes

__all__ = ["DEBUG_WINDOWS", "DebugWindows"]

DEBUG_WINDOWS = (span(DEBUG), KMEM_WINDOW, L2_WINDOW)


class DebugWindows(wiring.Component):
    """Passes the host's reads to the datapath, and asks again if a `flush` swallows one.

    Refuses writes to the windows, reads past the end of a memory, and a core that does not exist.

    Latency: the datapath's. Throughput: one read at a time.
    """

    host: In(RegisterBus)
    flush: In(Doc(1, "the datapath is reset"))
    request: Out(stream.Signature(DebugRead))
    word: In(stream.Signature(WORD_BITS, always_ready=True))

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        host, config = self.host, self.config
        request = stream.Signature(DebugRead).create(path=("wanted",))
        if config.short_paths:
            m.submodules.relay = relay = ResetInserter(self.flush)(Relay(DebugRead))
            connect(m, request, relay.i)
            connect(m, relay.o, flipped(self.request))
        else:
            connect(m, request, flipped(self.request))
        core = Signal(Doc(CORE, "whose KMem the window shows"))
        with m.If(writes(host, "Debug.Core") & (host.write_data < config.cores)):
            m.d.sync += wrap(core, host.write_data)
        with m.Else():
            m.d.comb += host.write_refused.eq(1)

        asked = Signal(Doc(1, "the datapath has taken the host's read"))

        def read(window: range) -> None:
            m.d.comb += [
                request.valid.eq(host.read & ~asked),
                wrap(request.payload.address, host.read_address - window.start),
                host.read_done.eq(self.word.valid),
                host.read_data.eq(self.word.payload),
            ]

        m.d.comb += request.payload.core.eq(core)
        with m.If(within(host.read_address, span(DEBUG))):
            answer(m, host, {"Debug.Core": core})
        with m.Elif(within(host.read_address, KMEM_WINDOW[: config.kmem_bytes])):
            m.d.comb += request.payload.kmem.eq(1)
            read(KMEM_WINDOW)
        with m.Elif(within(host.read_address, L2_WINDOW[: config.l2_bytes])):
            read(L2_WINDOW)
        with m.Else():
            m.d.comb += [host.read_done.eq(1), host.read_refused.eq(1)]

        with m.If(self.word.valid | self.flush):
            m.d.sync += asked.eq(0)
        with m.Elif(request.valid & request.ready):
            m.d.sync += asked.eq(1)
        return m
