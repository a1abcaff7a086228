"""One fetcher of KernelDMA, which keeps one core's KMem filled."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import BURST_LINES, LINE_ADDRESS_BITS
from ..config import LINE_BYTES, MAX_KERNEL_IN_FLIGHT, MAX_KMEM_BYTES, Config
from ..cuts import Cuts
from ..doc import Doc
from ..interface import Tuning
from ..logic import minimum, named, wrap
from ..registers import field
from ..streams import fires
from .bursts import longest_burst

__all__ = ["STREAM_LINE_BITS", "KernelBurst", "KernelFetcher", "KernelStream", "KernelWindow"]

STREAM_LINE_BITS: Any = field("KernelDMASrc.CoeffBfrSize[0].MemBfrSize").width
# Lines from the start of the current stream. The next stream follows it.
_POSITION = signed(STREAM_LINE_BITS + 3)
_ALL_LINES = (1 << STREAM_LINE_BITS) - 1
_LINE: Any = Doc(LINE_ADDRESS_BITS, "the first, in DRAM or L2")
_FROM_L2: Any = Doc(1, "the lines lie in L2")


class KernelStream(data.Struct):
    """One core's coefficients for one task."""

    line: _LINE
    lines: Doc(STREAM_LINE_BITS, "none if the fetcher is off")
    from_l2: _FROM_L2


class KernelBurst(data.Struct):
    line: _LINE
    lines: Doc(BURST_LINES, "at least one")
    from_l2: _FROM_L2


class KernelWindow(data.Struct):
    """The part of the current stream that KMem holds, in lines."""

    first: Doc(_POSITION, "the oldest line held")
    stop: Doc(_POSITION, "the next line to arrive")
    lines: Doc(STREAM_LINE_BITS, "the whole stream's")
    origin: Doc(range(MAX_KMEM_BYTES // LINE_BYTES), "the KMem line of the stream's line 0")


class KernelFetcher(wiring.Component):
    """Treats KMem as a ring that holds a window on the core's stream.

    The fetcher fetches onward, into the `upcoming` task's stream too, as far as it can without
    overwriting line `keep`. The core moves `keep`. If it moves outside the window, the fetcher lets
    its requests return and starts again from there. That one rule fetches a stream that fits
    once, a longer one once a tile, and a block that does not fit once a pass. It also discards
    surplus coefficients.

    `advance` makes `upcoming` the current stream, and `keep` counts while `in_use` is set. Bursts
    go out on `request`. `writes` pulses as each piece of the line at `window.stop` goes to KMem,
    and `arrives` with the last. `ahead` tells that this line belongs to the upcoming task.

    A line that arrives with `fails` set ends its stream for the core, and `cut_short` then tells
    so. An error thus matters only if the core needs that line, however far the fetcher ran ahead.

    Throughput: `tuning.kernel_in_flight` lines for each round trip to memory.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.capacity = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "flush": In(Doc(1, "forgets everything")),
                "tuning": In(Tuning),
                "upcoming": In(KernelStream),
                "prefetch": In(Doc(1, "`upcoming` is known, and no unfinished task writes it")),
                "advance": In(Doc(1, "`upcoming` becomes the current stream")),
                "in_use": In(Doc(1, "the core is reading the current stream")),
                "keep": In(Doc(STREAM_LINE_BITS, "the oldest line that it will come back to")),
                "request": Out(stream.Signature(KernelBurst)),
                "writes": In(Doc(1, "a piece is written to KMem")),
                "arrives": In(Doc(1, "it completes its line")),
                "fails": In(Doc(1, "memory could not supply that line")),
                "cut_short": Out(Doc(1, "a line of the current stream failed")),
                "window": Out(KernelWindow),
                "ahead": Out(Doc(1, "the next line to arrive is the upcoming stream's")),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        window, request = self.window, self.request
        current = Signal(KernelStream)
        origin = Signal(Doc(range(self.capacity), "where the current stream starts in KMem"))
        first = Signal(Doc(_POSITION, "the oldest line held"))
        arrived = Signal(Doc(_POSITION, "the next line to arrive"))
        asked = Signal(Doc(_POSITION, "the next line to ask for"))
        in_flight = Signal(Doc(range(MAX_KERNEL_IN_FLIGHT + 1), "lines asked for and awaited"))
        m.d.comb += [
            window.first.eq(first),
            window.stop.eq(arrived),
            window.lines.eq(self._sound_lines(m, current, arrived)),
            window.origin.eq(origin),
            self.ahead.eq(arrived >= current.lines),
        ]

        keep = self._keep(m, current)
        lost = named(m, "lost", (keep < first) | (keep > asked), "the core left the window")
        restarts = named(m, "restarts", lost & (in_flight == 0), "the window moves to `keep`")
        burst, asks = self._next_burst(m, current, asked, keep, in_flight, lost=lost)
        with m.If(fires(request)):
            m.d.sync += request.valid.eq(0)
        with m.If(asks):
            m.d.sync += [request.valid.eq(1), request.payload.eq(burst)]
        remaining = named(m, "remaining", in_flight - self.arrives, "in flight after this cycle")
        m.d.sync += wrap(in_flight, Mux(asks, remaining + burst.lines, remaining))

        evicts = self.writes & (arrived - first == self.capacity)
        passed = named(m, "passed", Mux(self.advance, current.lines, 0), "positions drop by this")
        with m.If(restarts):
            m.d.sync += [position.eq(keep - passed) for position in (first, arrived, asked)]
        with m.Else():
            m.d.sync += [
                first.eq(first + evicts - passed),
                arrived.eq(arrived + self.arrives - passed),
                asked.eq(Mux(asks, asked + burst.lines, asked - passed)),  # never both at once
            ]
        with m.If(self.advance):
            m.d.sync += [current.eq(self.upcoming), wrap(origin, origin + current.lines)]
        return ResetInserter(self.flush)(m)

    def _keep(self, m: Module, current: KernelStream) -> Signal:
        keep = Signal(Doc(STREAM_LINE_BITS, "the oldest line that must stay"))
        wanted = Mux(self.in_use, minimum(self.keep, current.lines), current.lines)
        if self.config.short_paths:
            m.d.sync += keep.eq(Mux(self.advance, 0, wanted))
        else:
            m.d.comb += keep.eq(wanted)
        return keep

    def _next_burst(
        self,
        m: Module,
        current: KernelStream,
        asked: Value,
        keep: Value,
        in_flight: Value,
        *,
        lost: Value,
    ) -> tuple[KernelBurst, Value]:
        """The burst that follows line `asked`, and whether it is asked for in this cycle."""
        cut = Cuts(m, "burst", enabled=self.config.short_paths)
        beyond = named(m, "beyond", asked >= current.lines, "the current stream is all asked for")
        offset = Mux(beyond, asked - current.lines, asked)[:STREAM_LINE_BITS]
        chosen = KernelStream(Mux(beyond, self.upcoming, current))
        source, offset, room = cut(source=chosen, offset=offset, room=keep + self.capacity - asked)
        line, wanted = cut(
            line=(source.line + offset)[:LINE_ADDRESS_BITS],
            wanted=minimum(source.lines - offset, room),
        )
        limit = self.tuning.kernel_in_flight
        allowed = longest_burst(m, line, burst=self.tuning.burst_lines, in_flight=limit)
        length = minimum(wanted, named(m, "allowed", allowed, "lines in a burst from here"))
        length, wants = cut(length=Mux(source.from_l2, 1, length[: len(allowed)]), wants=wanted > 0)
        burst = Signal(KernelBurst)
        m.d.comb += [burst.line.eq(line), burst.lines.eq(length), burst.from_l2.eq(source.from_l2)]

        # L2 and DRAM answer at different speeds, so a fetcher never waits on both at once.
        exclusive = source.from_l2 | self.request.payload.from_l2
        may_ask = Mux(exclusive, in_flight == 0, length <= limit - in_flight)
        known = ~lost & (self.prefetch | ~beyond) & ~self.advance
        asks = Signal(Doc(1, "the burst goes to `request`"))
        settled = cut.settled(known & ~asks)
        m.d.comb += asks.eq(known & settled & wants & may_ask & ~self.request.valid)
        return burst, asks

    def _sound_lines(self, m: Module, current: KernelStream, arrived: Signal) -> Signal:
        """How many lines of the current stream come before the first that failed."""
        lines = Doc(STREAM_LINE_BITS, "before the first that failed")
        sound, upcoming_sound = Signal(lines), Signal(lines, init=_ALL_LINES)
        next_sound = Signal(lines)
        failed = named(
            m, "failed", self.arrives & self.fails & (arrived >= 0), "a line that counts"
        )
        m.d.comb += [next_sound.eq(upcoming_sound), self.cut_short.eq(sound != current.lines)]
        with m.If(failed & self.ahead):
            m.d.comb += wrap(next_sound, minimum(upcoming_sound, arrived - current.lines))
        with m.Elif(failed):
            m.d.sync += wrap(sound, minimum(sound, arrived))
        m.d.sync += upcoming_sound.eq(next_sound)
        with m.If(self.advance):
            m.d.sync += [
                sound.eq(minimum(self.upcoming.lines, next_sound)),
                upcoming_sound.eq(_ALL_LINES),
            ]
        return sound
