"""One fetcher of KernelDMA, which keeps one core's KMem filled."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import LINE_BYTES, MAX_KERNEL_IN_FLIGHT, Config
from ..interface import Tuning
from ..logic import minimum, named
from ..registers import field
from ..streams import fires
from .bursts import burst_length

__all__ = [
    "STREAM_LINE_BITS",
    "KernelBurst",
    "KernelFetcher",
    "KernelLane",
    "KernelStream",
    "KernelWindow",
]

STREAM_LINE_BITS = field("KernelDMASrc.CoeffBfrSize[0].MemBfrSize").width
# Lines from the start of the current stream. The next stream follows it.
_POSITION = signed(STREAM_LINE_BITS + 3)
_ALL_LINES = (1 << STREAM_LINE_BITS) - 1


class KernelStream(data.Struct):
    """One core's coefficients for one task. A fetcher that is off has no lines."""

    line: 26
    lines: STREAM_LINE_BITS
    from_l2: 1


class KernelBurst(data.Struct):
    line: 26
    lines: 5
    from_l2: 1


class KernelWindow(data.Struct):
    """The part of the current stream that KMem holds, in lines."""

    first: _POSITION
    stop: _POSITION
    lines: STREAM_LINE_BITS  # the whole stream's
    origin: 14  # stream line n lies in KMem line `origin + n`, which wraps


class KernelFetcher(wiring.Component):
    """Treats KMem as a ring that holds a window on the core's stream.

    The fetcher fetches onward, into the `upcoming` task's stream too, as far as it can without
    overwriting line `keep`. The core moves `keep`. If it moves outside the window, the fetcher lets
    its requests return and starts again from there. That one rule fetches a stream that fits
    once, a longer one once a tile, and a block that does not fit once a pass. It also discards
    surplus coefficients.

    `advance` makes `upcoming` the current stream, and `keep` counts while `in_use` is set. Bursts
    go out on `request`; `arrives` pulses as each line is written to KMem at `window.stop`.
    `ahead` tells that this line belongs to the upcoming task.

    A line that arrives with `fails` set ends its stream for the core, and `cut_short` then tells
    so. An error thus matters only if the core needs that line, however far the fetcher ran ahead.

    Throughput: `tuning.kernel_in_flight` lines for each round trip to memory.
    """

    def __init__(self, config: Config) -> None:
        self.capacity = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "flush": In(1),
                "tuning": In(Tuning),
                "upcoming": In(KernelStream),
                "prefetch": In(1),  # `upcoming` is known, and no unfinished task writes it
                "advance": In(1),
                "in_use": In(1),
                "keep": In(STREAM_LINE_BITS),
                "request": Out(stream.Signature(KernelBurst)),
                "arrives": In(1),
                "fails": In(1),
                "cut_short": Out(1),
                "window": Out(KernelWindow),
                "ahead": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        window, request = self.window, self.request
        current = Signal(KernelStream)
        origin = Signal(range(self.capacity))
        first, arrived, asked = Signal(_POSITION), Signal(_POSITION), Signal(_POSITION)
        in_flight = Signal(range(MAX_KERNEL_IN_FLIGHT + 1))
        m.d.comb += [
            window.first.eq(first),
            window.stop.eq(arrived),
            window.lines.eq(self._sound_lines(m, current, arrived)),
            window.origin.eq(origin),
            self.ahead.eq(arrived >= current.lines),
        ]

        keep = named(m, "keep", Mux(self.in_use, minimum(self.keep, current.lines), current.lines))
        lost = named(m, "lost", (keep < first) | (keep > asked))
        beyond = named(m, "beyond", asked >= current.lines)
        source = Signal(KernelStream)
        m.d.comb += source.eq(Mux(beyond, self.upcoming, current))
        offset = named(m, "offset", Mux(beyond, asked - current.lines, asked)[:26])
        line = named(m, "line", (source.line + offset)[:26])
        wanted = named(m, "wanted", minimum(source.lines - offset, keep + self.capacity - asked))
        limit = self.tuning.kernel_in_flight
        burst = burst_length(m, line, wanted, burst=self.tuning.burst_lines, in_flight=limit)
        length = named(m, "length", Mux(source.from_l2, 1, burst))
        # L2 and DRAM answer at different speeds, so a fetcher never waits on both at once.
        exclusive = source.from_l2 | request.payload.from_l2
        may_ask = Mux(exclusive, in_flight == 0, length <= limit - in_flight)
        has_work = ~lost & (wanted > 0) & (self.prefetch | ~beyond) & ~self.advance
        asks = named(m, "asks", has_work & may_ask & ~request.valid)

        with m.If(fires(request)):
            m.d.sync += request.valid.eq(0)
        with m.If(asks):
            m.d.sync += [
                request.valid.eq(1),
                request.payload.line.eq(line),
                request.payload.lines.eq(length),
                request.payload.from_l2.eq(source.from_l2),
            ]
        remaining = named(m, "remaining", in_flight - self.arrives)
        m.d.sync += in_flight.eq(Mux(asks, remaining + length, remaining))

        evicts = self.arrives & (arrived - first == self.capacity)
        passed = named(m, "passed", Mux(self.advance, current.lines, 0))
        with m.If(lost & (in_flight == 0)):
            m.d.sync += [position.eq(keep - passed) for position in (first, arrived, asked)]
        with m.Else():
            m.d.sync += [
                first.eq(first + evicts - passed),
                arrived.eq(arrived + self.arrives - passed),
                asked.eq(Mux(asks, asked + length, asked - passed)),  # never both at once
            ]
        with m.If(self.advance):
            m.d.sync += [current.eq(self.upcoming), origin.eq(origin + current.lines)]
        return ResetInserter(self.flush)(m)

    def _sound_lines(self, m: Module, current: KernelStream, arrived: Signal) -> Signal:
        """How many lines of the current stream come before the first that failed."""
        sound, upcoming_sound = Signal(STREAM_LINE_BITS), Signal(STREAM_LINE_BITS, init=_ALL_LINES)
        failed = named(m, "failed", self.arrives & self.fails & (arrived >= 0))
        next_sound = Signal(STREAM_LINE_BITS)
        m.d.comb += [next_sound.eq(upcoming_sound), self.cut_short.eq(sound != current.lines)]
        with m.If(failed & self.ahead):
            m.d.comb += next_sound.eq(minimum(upcoming_sound, arrived - current.lines))
        with m.Elif(failed):
            m.d.sync += sound.eq(minimum(sound, arrived))
        m.d.sync += upcoming_sound.eq(next_sound)
        with m.If(self.advance):
            m.d.sync += [
                sound.eq(minimum(self.upcoming.lines, next_sound)),
                upcoming_sound.eq(_ALL_LINES),
            ]
        return sound


class KernelLane(KernelFetcher):
    """The fetcher under its released name, which is also that of its exported module."""
