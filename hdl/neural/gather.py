"""The inner loops of a convolution: the rows that a pass reads, in the coefficients' order."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..core.commands import Term
from ..cuts import stage_for
from ..doc import Doc
from ..geometry import CHANNEL_BITS, EXTENT_BITS, TAP_BITS, Strip, Sweep, window_start
from ..l2.reader import row_request_layout
from ..logic import minimum, named, nest, wrap
from ..streams import Stage, fires
from ..widths import KERNEL_BITS
from .work import SEGMENT, SEGMENTS, Convolution, Segment, pass_layout, segment_after

__all__ = ["HALO", "Gather", "Load", "load_elements"]

HALO = 8  # elements that a segment holds beyond its own, so one load serves nine kernel columns
_TAPS: Any = range(HALO + 2)


def load_elements(config: Config) -> int:
    """One read fills two segments if they are neighbours and the stride is 1."""
    return min(config.segments, 2) * config.segment_lanes + HALO


class _Window(data.Struct):
    """One kernel row's worth of operands, which differ only by a shift."""

    term: Term
    taps: Doc(_TAPS, "operands that the window gives")
    real_taps: Doc(_TAPS, "the rest are stride padding")
    closes: Doc(1, "the last window of its pass")


class _Placed(data.Struct):
    """A window, and the part of the source that it covers."""

    channel: Doc(CHANNEL_BITS + 1, "of the source")
    ky: Doc(TAP_BITS, "the kernel's row")
    kx: Doc(TAP_BITS, "its first column")
    start: Segment
    segments: Doc(SEGMENTS, "of the work unit")
    strip: Strip
    oldest_row: Doc(EXTENT_BITS, "output rows above it are finished")
    last: Doc(1, "the task's last window")
    window: _Window


class Load(data.Struct):
    """Tells the shifter where a row of elements goes."""

    window: _Window
    segment: Doc(SEGMENT, "the one that the row fills")
    pair: Doc(1, "it fills the next segment too")
    completes: Doc(1, "the window's last load")


class Gather(wiring.Component):
    """For each pass on `i`, asks on `o` for the rows under each of its windows.

    Scales and biases come first, and need no elements. Then, from slowest to fastest: input
    channel, row phase, column phase, kernel row within the phase, and up to nine kernel columns of
    the phase.

    Latency: two cycles. Throughput: one request a cycle. With `config.short_paths` a window takes
    at least two.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "sweep": In(Sweep),
                "convolution": In(Convolution),
                "i": In(stream.Signature(pass_layout(config))),
                "o": Out(stream.Signature(row_request_layout(Load))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.windows = windows = stage_for(self.config, _Placed)
        m.submodules.requests = requests = Stage(row_request_layout(Load))
        self._walk_kernel(m, windows.i)
        self._walk_segments(m, windows.o, requests.i)
        connect(m, requests.o, flipped(self.o))
        return m

    def _walk_kernel(self, m: Module, windows: Any) -> None:
        conv, x, y, one = self.convolution, self.sweep.x, self.sweep.y, self.i.payload
        placed, window = windows.payload, windows.payload.window
        channel = Signal(Doc(CHANNEL_BITS, "the input's, among those of an output"))
        phase_y = Signal(Doc(1, "odd rows of a stride of 2"))
        phase_x = Signal(Doc(1, "odd columns"))
        row = Signal(Doc(KERNEL_BITS, "of the kernel, within its phase"))
        column = Signal(Doc(KERNEL_BITS, "the same across"))

        ky = named(m, "ky", (row << y.stride2) + phase_y, "the kernel's row")
        kx = named(m, "kx", (column << x.stride2) + phase_x, "its first column")
        columns = named(
            m,
            "columns_left",
            (((x.kernel + x.stride2) >> x.stride2) - column)[:KERNEL_BITS],
            "in this phase",
        )
        real_columns = (x.kernel + x.stride2 - kx)[:TAP_BITS] >> x.stride2
        loops = [
            (column, HALO + 1, columns <= HALO + 1),
            (row, 1, (row + 1) << y.stride2 >= y.kernel),
            (phase_x, 1, phase_x == (x.stride2 & (conv.has_kernel | (x.kernel != 1)))),
            (phase_y, 1, phase_y == (y.stride2 & (conv.has_kernel | (y.kernel != 1)))),
            (channel, 1, channel + 1 == conv.in_channels),
        ]

        wanted = Cat(conv.core.post.per_channel, conv.has_acc_bias, conv.has_bias)
        openers_done = Signal(Doc(len(wanted), "those of the scales and biases that were sent"))
        openers = named(m, "openers", wanted & ~openers_done, "scales and biases still to send")
        with m.If(openers != 0):
            term = Mux(openers[0], Term.SCALE, Mux(openers[1], Term.ACC_BIAS, Term.BIAS))
            m.d.comb += [window.term.eq(term), window.taps.eq(1)]
            with m.If(fires(windows)):
                m.d.sync += openers_done.eq(openers_done | openers & -openers)
        with m.Else():
            *_, closes = nest(m, loops, advance=fires(windows))
            m.d.comb += [
                window.term.eq(Mux(conv.has_kernel, Term.TAP, Term.THROUGH)),
                wrap(window.taps, minimum(columns, HALO + 1)),
                wrap(window.real_taps, Mux(ky < y.kernel, minimum(real_columns, window.taps), 0)),
                window.closes.eq(closes),
            ]
        with m.If(fires(self.i)):
            m.d.sync += openers_done.eq(0)

        in_channel = named(
            m, "in_channel", one.channel * conv.in_channel_step + channel, "of the source"
        )
        m.d.comb += [
            windows.valid.eq(self.i.valid),
            self.i.ready.eq(windows.ready & window.closes),
            placed.channel.eq(Cat(in_channel[:CHANNEL_BITS], in_channel[CHANNEL_BITS:].any())),
            wrap(placed.ky, ky),
            wrap(placed.kx, kx),
            placed.start.eq(one.unit.start),
            placed.segments.eq(one.unit.segments),
            placed.strip.eq(one.unit.strip),
            placed.oldest_row.eq(one.unit.oldest_row),
            placed.last.eq(window.closes & one.closes_unit & one.unit.last),
        ]

    def _walk_segments(self, m: Module, windows: Any, requests: Any) -> None:
        config, sweep, placed, request = self.config, self.sweep, windows.payload, requests.payload
        index = Signal(Doc(range(config.segments), "of the segment"))
        cursor = Signal(Doc(Segment, "the next segment"))
        segment = Signal(Doc(Segment, "the one to load"))
        m.d.comb += segment.eq(Mux(index == 0, placed.start, cursor))
        pixels, second = segment_after(m, config.segment_lanes, placed.strip, segment, name="first")
        second_pixels, third = segment_after(
            m, config.segment_lanes, placed.strip, second, name="second"
        )

        empty = placed.window.real_taps == 0
        neighbours = (second.y == segment.y) & (index + 1 < placed.segments)
        pair = neighbours & ~sweep.x.stride2 if config.segments > 1 else 0
        pair = named(m, "pair", pair, "one read fills two")
        following = named(m, "following", index + 1 + pair, "the next index")
        completes = named(m, "completes", empty | (following == placed.segments), "the window")
        count = pixels + Mux(pair, second_pixels, 0) + placed.window.real_taps - 1
        m.d.comb += [
            requests.valid.eq(windows.valid),
            windows.ready.eq(requests.ready & completes),
            request.strip.eq(placed.strip),
            request.channel.eq(placed.channel),
            request.y.eq(window_start(sweep.y, segment.y) + placed.ky),
            request.x.eq(window_start(sweep.x, segment.x) + placed.kx),
            wrap(request.count, Mux(empty, 0, count)),
            request.oldest_y.eq(window_start(sweep.y, placed.oldest_row)),
            request.last.eq(placed.last & completes),
            request.tag.window.eq(placed.window),
            request.tag.segment.eq(index),
            request.tag.pair.eq(pair),
            request.tag.completes.eq(completes),
        ]
        with m.If(fires(requests)):
            m.d.sync += [
                wrap(index, Mux(completes, 0, following)),
                cursor.eq(Mux(pair, third, second)),
            ]
