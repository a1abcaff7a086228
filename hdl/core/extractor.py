"""Walks a core's coefficient stream."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.lut import TABLE_WORDS
from ..config import LINE_BYTES, Config
from ..dma.kernel_lane import KernelWindow
from ..logic import low_bits, lowest_set, minimum, named, popcount
from ..registers import Format, NonlinearMode
from .commands import CoreSetup, Seek, Term
from .l1 import TaggedBlock

__all__ = ["Coefficient", "KernelExtractor"]

_TABLE_BYTES = 128
_COUNT_BYTES = 3  # the length in front of a compressed body


class Coefficient(data.Struct):
    """What to do with the word that KMem returns in this cycle."""

    valid: 1
    term: Term
    channel: 3  # within the pass
    pair: 1  # the word holds the next channel's coefficient too
    pixels: 9
    closes: 1  # the pass ends, with or without a coefficient


class KernelExtractor(wiring.Component):
    """For each operand on `i`, finds the coefficients that multiply it.

    It reads KMem through `read`, `position` and `word`, once `window` holds the bytes; until
    then `starved` is set, and `short` if the stream ends first. `keep` is the oldest line that it
    will come back to. A pass starts when `can_open` is set, and pulses `opened`. Before the first
    one, it loads `table` if the task has one.

    Latency: one cycle to `o`. Throughput: one coefficient a cycle, or two dense integers. A zero
    under a mask costs nothing; opening a pass costs one cycle, and so does each mask byte.
    """

    def __init__(self, config: Config) -> None:
        self.capacity = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(TaggedBlock)),
                "o": Out(Coefficient),
                "can_open": In(1),
                "opened": Out(1),
                "window": In(KernelWindow),
                "keep": Out(26),
                "blocked": In(1),  # someone else has KMem's read port
                "read": Out(1),
                "position": Out(32),
                "word": In(32),
                "table": Out(data.ArrayLayout(16, TABLE_WORDS)),
                "has_table": Out(1),
                "starved": Out(1),
                "short": Out(1),
            }
        )
        # Byte positions in the stream.
        self._pointer = Signal(32, name="pointer")
        self._block = Signal(32, name="block")
        self._group = Signal(32, name="group")
        self._body_end = Signal(32, name="body_end")
        self._in_body = Signal(name="in_body")
        self._size = Signal(2, name="read_size")  # bytes wanted at `position`, if any
        self._in_pass = Signal(name="in_pass")

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        setup, tag = self.setup, self.i.payload.tag
        width = named(
            m, "width", minimum(self.i.payload.channels - tag.offset, setup.pass_channels)
        )
        wants_table = (setup.post.nonlinear == NonlinearMode.TABLE) & ~self.has_table
        in_kernel = (tag.term == Term.TAP) | (tag.term == Term.PADDING)

        m.d.comb += self.position.eq(self._pointer)
        m.d.sync += [
            self.o.valid.eq(0),
            self.o.pair.eq(0),
            self.o.term.eq(tag.term),
            self.o.pixels.eq(tag.pixels),
            self.o.closes.eq(self.i.ready & tag.closes),
        ]
        with m.If(self.i.valid):
            with m.If(wants_table):
                self._load_table(m)
            with m.Elif(~self._in_pass):
                self._open_pass(m)
            with m.Elif(setup.sparse & in_kernel):
                self._walk_masks(m, width[:4])
            with m.Else():
                self._walk_dense(m, width[:4])
        with m.If(self.i.ready & tag.closes):
            m.d.sync += [self._in_pass.eq(0), self._in_body.eq(0)]
            with m.If(self._in_body):
                m.d.sync += self._pointer.eq(self._body_end)

        self._watch_window(m)
        return m

    def _load_table(self, m: Module) -> None:
        arriving = Signal(name="table_word_arriving")
        all_read = self._pointer == 2 * TABLE_WORDS
        m.d.comb += self._size.eq(Mux(all_read, 0, 2))
        m.d.sync += arriving.eq(self.read)
        with m.If(arriving):
            m.d.sync += self.table.eq(Cat(self.table.as_value()[16:], self.word[:16]))
        with m.If(self.read):
            m.d.sync += self._pointer.eq(self._pointer + 2)
        with m.If(all_read):
            m.d.sync += [self.has_table.eq(1), self._pointer.eq(_TABLE_BYTES)]

    def _open_pass(self, m: Module) -> None:
        seek = self.i.payload.tag.seek
        start = Signal(32, name="pass_start")
        with m.Switch(seek):
            with m.Case(Seek.SAME_BLOCK):
                m.d.comb += start.eq(self._block)
            with m.Case(Seek.NEXT_BLOCK):
                m.d.comb += start.eq(self._pointer)
            with m.Case(Seek.SAME_GROUP):
                m.d.comb += start.eq(self._group)
            with m.Case(Seek.NEXT_GROUP):
                m.d.comb += start.eq((self._pointer + LINE_BYTES - 1) & -LINE_BYTES)
        m.d.comb += self.opened.eq(self.can_open)
        with m.If(self.opened):
            m.d.sync += [self._in_pass.eq(1), self._pointer.eq(start), self._block.eq(start)]
            with m.If(seek == Seek.NEXT_GROUP):
                m.d.sync += self._group.eq(start)

    def _walk_dense(self, m: Module, width: Value) -> None:
        """The pointer rests on the operand's first slot; the pass's own lie `offset` further."""
        setup, tag = self.setup, self.i.payload.tag
        channel = Signal(3)
        is_tap, is_padding = tag.term == Term.TAP, tag.term == Term.PADDING
        is_bias = tag.term == Term.BIAS
        wide = named(m, "wide", is_bias | (setup.kernel_format == Format.FP16))
        pair = named(m, "pair", is_tap & setup.integer_sum & (channel + 1 < width))
        following = named(m, "following", channel + 1 + pair)

        with m.If(is_tap | is_bias):
            m.d.comb += self._size.eq(1 + (wide | pair))
        m.d.comb += self.position.eq(self._pointer + ((tag.offset + channel) << wide))
        with m.If(self.read | (self._size == 0)):
            m.d.comb += self.i.ready.eq(is_padding | (following == width))
            m.d.sync += [
                self.o.valid.eq(~is_padding),
                self.o.channel.eq(channel),
                self.o.pair.eq(pair),
                channel.eq(Mux(self.i.ready, 0, following)),
            ]
        with m.If(self.i.ready & (is_tap | is_padding | is_bias)):
            m.d.sync += self._pointer.eq(self._pointer + (self.i.payload.channels << wide))

    def _walk_masks(self, m: Module, width: Value) -> None:
        """The pointer runs through a compressed body: a mask byte, then a value for each bit."""
        tag, channels, pointer = self.i.payload.tag, self.i.payload.channels, self._pointer
        wide = self.setup.kernel_format == Format.FP16
        count_arriving, mask_arriving = Signal(), Signal()
        held_mask, bits_left, slot = Signal(8), Signal(range(9)), Signal(6)
        mask = named(m, "mask", Mux(mask_arriving, self.word[:8], held_mask))
        m.d.sync += [count_arriving.eq(0), mask_arriving.eq(0), held_mask.eq(mask)]

        # A run of slots ends where the mask, the operand or the pass's channels begin or end.
        pass_end = named(m, "pass_end", (tag.offset + width)[:6])
        inside = (slot >= tag.offset) & (slot < pass_end)
        boundary = Mux(slot < tag.offset, tag.offset, Mux(inside, pass_end, channels))
        run = named(m, "run", minimum((boundary - slot)[:6], bits_left)[:4])
        values = named(m, "values", mask & low_bits(run, 8))
        takes = named(m, "takes", inside & (tag.term == Term.TAP) & values.any())
        zeros = named(m, "zeros", lowest_set(values))
        more = (values & (values - 1)).any()
        covered = named(m, "covered", Mux(takes & more, zeros + 1, run))
        passed = named(m, "passed", Mux(takes, 1, popcount(m, values, name="skipped")) << wide)

        with m.If(count_arriving):
            m.d.sync += [self._in_body.eq(1), self._body_end.eq(pointer + self.word[:24])]
        with m.Elif(~self._in_body):
            m.d.comb += self._size.eq(_COUNT_BYTES)
            with m.If(self.read):
                m.d.sync += [
                    pointer.eq(pointer + _COUNT_BYTES),
                    count_arriving.eq(1),
                    bits_left.eq(0),
                ]
        with m.Elif(bits_left == 0):
            m.d.comb += self._size.eq(1)
            with m.If(self.read):
                m.d.sync += [pointer.eq(pointer + 1), mask_arriving.eq(1), bits_left.eq(8)]
        with m.Else():
            m.d.comb += self._size.eq(takes << wide)
            with m.If(self.read | ~takes):
                m.d.comb += self.i.ready.eq(slot + covered == channels)
                m.d.sync += [
                    self.o.valid.eq(takes),
                    self.o.channel.eq(slot + zeros - tag.offset),
                    pointer.eq(pointer + passed),
                    held_mask.eq(mask >> covered),
                    bits_left.eq(bits_left - covered),
                    slot.eq(Mux(self.i.ready, 0, slot + covered)),
                ]

    def _watch_window(self, m: Module) -> None:
        window, wanted = self.window, self._size != 0
        final = named(m, "final_byte", (self.position + self._size - 1)[:32])
        present = (self.position[6:] >= window.first) & (final[6:] < window.stop)
        past_end = (final[6:] >= window.lines) | self._in_body & (final >= self._body_end)
        m.d.comb += self.read.eq(wanted & present & ~past_end & ~self.blocked)
        m.d.sync += [self.starved.eq(wanted & ~present), self.short.eq(wanted & past_end)]

        revisits_group = Signal()
        with m.If(self.opened):
            m.d.sync += revisits_group.eq(self.i.payload.tag.revisits_group)
        fits = window.lines <= self.capacity
        anchor = named(m, "anchor", Mux(fits & revisits_group, self._group, self._block)[6:])
        # A read can reach two lines past the pointer's. If they cannot fit, give the block up.
        outgrown = ~fits & (self._pointer[6:] + 2 >= anchor + self.capacity)
        m.d.sync += self.keep.eq(Mux(outgrown, self._pointer[6:], anchor))
