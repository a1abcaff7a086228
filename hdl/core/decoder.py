"""Walks a core's coefficient stream, and cuts it into runs of up to eight slots."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.lut import TABLE_WORDS
from ..config import LINE_BYTES, Config
from ..dma.kernel_fetcher import STREAM_LINE_BITS, KernelWindow
from ..doc import Doc
from ..logic import low_bits, minimum, named, total
from ..registers import Format, NonlinearMode
from .commands import CoreSetup, Seek, Term, coefficient_bits_log2
from .l1 import TaggedBlock
from .prefetcher import HeldLine

__all__ = ["KernelDecoder", "PaletteEntry", "Run"]

_RUN_SLOTS = 8  # one mask byte's worth
_RUN_BITS = 16 * _RUN_SLOTS
_TABLE_BITS = 8 * 128
_COUNT_BITS = 24  # the length in front of a compressed body
_IN_LINE = 9  # bits of a position that lie within its line


class Run(data.Struct):
    """Adjacent slots of one term. There is a value for each set bit of the mask, tightly packed."""

    values: _RUN_BITS
    mask: _RUN_SLOTS
    bits_log2: Doc(3, "of a value")
    column: Doc(7, "the first slot's, within the pass")
    term: Term
    closes_term: 1
    closes_pass: 1
    pixels: 9
    zero_pixels: 9


class PaletteEntry(data.Struct):
    valid: 1
    index: 8
    value: 16


class KernelDecoder(wiring.Component):
    """For each operand on `i`, gives on `o` the slots of its term that the pass sums.

    It asks the prefetcher for line `position` and reads from `held`. While a line is missing,
    `starved` is set, and `short` if the stream of `window` ends first. `keep` is the oldest line
    that it will come back to. Before the first pass it loads `table` and sends out `palette`, if
    the task has them.

    Latency: none to `o`. Throughput: eight slots a cycle, summed or skipped. A jump in the stream
    costs one cycle, or two if the line is not held; a compressed block costs two.
    """

    def __init__(self, config: Config) -> None:
        self.capacity = config.kmem_bytes // LINE_BYTES
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(TaggedBlock)),
                "o": Out(stream.Signature(Run)),
                "window": In(KernelWindow),
                "position": Out(STREAM_LINE_BITS),
                "held": In(data.ArrayLayout(HeldLine, 2)),
                "keep": Out(STREAM_LINE_BITS),
                "table": Out(data.ArrayLayout(16, TABLE_WORDS)),
                "has_table": Out(1),
                "palette": Out(PaletteEntry),
                "starved": Out(1),
                "short": Out(1),
            }
        )
        # The pointer counts bits, and the other positions in the stream bytes.
        self._pointer = Signal(STREAM_LINE_BITS + _IN_LINE, name="pointer")
        self._block = Signal(32, name="block")
        self._group = Signal(32, name="group")
        self._front = Signal(Doc(8 + _RUN_BITS, "the bits from the pointer on"), name="front")
        self._wanted = Signal(8, name="wanted_bits")
        self._mask_bits = Signal(Doc(4, "ahead of those, and known sooner"), name="mask_bits")
        self._asks = Signal(name="asks")
        self._takes = Signal(
            Doc(1, "the wanted bits are there, and the pointer passes them"), name="takes"
        )
        self._aligns = Signal(Doc(1, "and then moves on to a whole byte"), name="aligns")
        self._opens = Signal(name="opens_pass")
        self._in_pass = Signal(name="in_pass")
        self._in_body = Signal(name="in_body")
        self._body_end = Signal(33, name="body_end")

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        setup, pointer, has_palette = self.setup, self._pointer, Signal()
        table_block = Signal(_TABLE_BITS, reset_less=True)
        m.d.comb += self.table.eq(table_block)
        term, cuts = self.i.payload.tag.term, Signal()
        in_kernel = named(m, "in_kernel", (term == Term.TAP) | (term == Term.PADDING))
        masked = named(m, "masked", setup.sparse & in_kernel)
        self._read(m)
        with m.If(self._in_body & ~self._in_pass):
            m.d.sync += [pointer.eq(self._body_end << 3), self._in_body.eq(0)]
        with m.Elif(self.i.valid):
            with m.If((setup.post.nonlinear == NonlinearMode.TABLE) & ~self.has_table):
                self._load_table(m, table_block)
            with m.Elif(setup.palettised & ~has_palette):
                self._load_palette(m, has_palette)
            with m.Else():
                with m.If(self._open_pass(m)):
                    with m.If(masked & ~self._in_body):
                        self._open_body(m)
                    with m.Else():
                        m.d.comb += cuts.eq(self.o.ready)
        # Outside the conditions above, each of which would add a multiplexer to its long path.
        self._cut_run(m, cuts, in_kernel, masked)
        self._choose_keep(m)
        return m

    def _read(self, m: Module) -> None:
        """Shows the bits at the pointer, and passes those that are wanted once they are held."""
        pointer, window, held = self._pointer, self.window, self.held
        line, offset = pointer[_IN_LINE:], pointer[:_IN_LINE]
        bank = named(m, "bank", line[0] ^ window.origin[0])
        lines = Cat(held[0].data, held[1].data, held[0].data[: len(self._front)])
        m.d.comb += self.position.eq(line)
        m.d.comb += self._front.eq(lines.bit_select(Cat(offset, bank), len(self._front)))

        # The wanted bits are the last thing to settle, so they go through one adder only.
        start = named(m, "start", offset + self._mask_bits)
        room = named(m, "room", (1 << _IN_LINE) - start)
        needs = (self._wanted != 0) | (self._mask_bits != 0), self._wanted > room
        missing, past_end = Signal(2), Signal(2)
        for ahead, (needed, number) in enumerate(zip(needs, (line, line + 1), strict=True)):
            there = Cat(each.valid & (each.number == number) for each in held).any()
            m.d.comb += missing[ahead].eq(needed & ~there)
            m.d.comb += past_end[ahead].eq(needed & (number >= window.lines))
        m.d.comb += self._takes.eq(self._asks & (missing == 0))

        spare = named(m, "spare", self._aligns.replicate(3))
        end = named(m, "end", (start + spare + self._wanted)[: _IN_LINE + 1])
        reached = named(m, "reached", Cat(end[:3] & ~spare, end[3:]))
        with m.If(self._takes):
            m.d.sync += pointer.eq(Cat(reached[:_IN_LINE], Mux(reached[-1], line + 1, line)))
        overran = self._in_body & (pointer > self._body_end << 3)
        m.d.sync += [self.starved.eq(missing != 0), self.short.eq((past_end != 0) | overran)]

    def _ask(self, m: Module, bits: Value | int) -> None:
        m.d.comb += [self._asks.eq(1), self._wanted.eq(bits)]

    def _load_table(self, m: Module, block: Signal) -> None:
        self._ask(m, _RUN_BITS)
        with m.If(self._takes):
            m.d.sync += block.eq(Cat(block[_RUN_BITS:], self._front[:_RUN_BITS]))
            m.d.sync += self.has_table.eq(self._pointer == _TABLE_BITS - _RUN_BITS)

    def _load_palette(self, m: Module, has_palette: Signal) -> None:
        setup, pointer, index = self.setup, self._pointer, Signal(9, name="palette_index")
        with m.If(index == 1 << (1 << setup.index_bits_log2)):
            next_line = pointer[_IN_LINE:] + pointer[:_IN_LINE].any()
            m.d.sync += [has_palette.eq(1), pointer.eq(next_line << _IN_LINE)]
        with m.Else():
            self._ask(m, Mux(setup.kernel_format == Format.FP16, 16, 8))
            m.d.comb += [
                self.palette.valid.eq(self._takes),
                self.palette.index.eq(index),
                self.palette.value.eq(self._front),
            ]
            m.d.sync += index.eq(index + self._takes)

    def _open_pass(self, m: Module) -> Value:
        """Moves to the start of the pass's block. Returns whether the pointer is in the pass."""
        seek, here = self.i.payload.tag.seek, self._pointer[3:]
        start, ready = Signal(32, name="pass_start"), Signal(name="at_pass")
        with m.If(self._in_pass):
            m.d.comb += ready.eq(1)
        with m.Else():
            with m.Switch(seek):
                with m.Case(Seek.SAME_BLOCK):
                    m.d.comb += [start.eq(self._block), ready.eq(self._block == here)]
                with m.Case(Seek.NEXT_BLOCK):
                    m.d.comb += [start.eq(here), ready.eq(1)]
                with m.Case(Seek.SAME_GROUP):
                    m.d.comb += [start.eq(self._group), ready.eq(self._group == here)]
                with m.Case(Seek.NEXT_GROUP):
                    m.d.comb += start.eq((here + LINE_BYTES - 1) & -LINE_BYTES)
                    m.d.comb += ready.eq(here[:6] == 0)
                    m.d.sync += self._group.eq(start)
            m.d.comb += self._opens.eq(1)
            m.d.sync += [self._in_pass.eq(1), self._block.eq(start)]
            with m.If(~ready):
                m.d.sync += self._pointer.eq(start << 3)
        return ready

    def _open_body(self, m: Module) -> None:
        self._ask(m, _COUNT_BITS)
        with m.If(self._takes):
            body = self._pointer[3:] + _COUNT_BITS // 8
            m.d.sync += [self._body_end.eq(body + self._front[:_COUNT_BITS]), self._in_body.eq(1)]

    def _cut_run(self, m: Module, cuts: Value, in_kernel: Value, masked: Value) -> None:
        """A run ends where its mask byte or its term ends, or the pass's columns begin or end."""
        setup, block, tag, run = self.setup, self.i.payload, self.i.payload.tag, self.o.payload
        slot, held_mask, mask_left = Signal(8), Signal(8), Signal(3)
        slots = named(m, "slots", Mux(masked, block.masked_slots, block.columns))
        inside = named(m, "inside", (slot >= block.first) & (slot < block.stop))
        boundary = Mux(slot < block.first, block.first, Mux(inside, block.stop, slots))
        to_boundary = named(m, "to_boundary", (boundary - slot)[:8])
        most = named(m, "most", Mux(mask_left == 0, _RUN_SLOTS, mask_left))
        length = named(m, "length", minimum(to_boundary, most)[:4])
        reaches = named(m, "reaches_boundary", to_boundary <= most)
        closes = named(m, "closes_slots", reaches & (boundary == slots))

        opens_mask = named(m, "opens_mask", masked & (mask_left == 0))
        mask = named(m, "mask", Mux(opens_mask, self._front[:8], Mux(masked, held_mask, 0xFF)))
        present = named(m, "present", mask & low_bits(length, _RUN_SLOTS))
        kernel_bits_log2 = coefficient_bits_log2(setup)
        stored = Mux(
            in_kernel, ~setup.masks_only, (tag.term == Term.BIAS) | (tag.term == Term.SCALE)
        )
        count = Mux(stored, total(list(present)), 0)

        closes_pass = named(m, "closes_pass", closes & tag.closes)
        closes_mask = named(m, "closes_mask", (to_boundary >= most) | closes_pass)
        with m.If(cuts):
            self._ask(m, (count << run.bits_log2)[:8])
            m.d.comb += self._mask_bits.eq(Mux(opens_mask, 8, 0))
            m.d.comb += self._aligns.eq(Mux(masked, closes_mask, closes_pass))
        cut = named(m, "cut", cuts & self._takes)
        m.d.comb += [
            self.o.valid.eq(cut & inside & ((run.mask != 0) | reaches)),
            run.values.eq(Mux(opens_mask, self._front[8:], self._front)),
            run.mask.eq(Mux(tag.term == Term.PADDING, 0, present)),
            run.bits_log2.eq(Mux(in_kernel, kernel_bits_log2, 4)),
            run.column.eq(slot - block.first),
            run.term.eq(tag.term),
            run.closes_term.eq(reaches),
            run.closes_pass.eq(reaches & tag.closes),
            run.pixels.eq(tag.pixels),
            run.zero_pixels.eq(tag.zero_pixels),
            self.i.ready.eq(cut & closes),
        ]
        with m.If(cut):
            m.d.sync += [
                slot.eq(Mux(closes, 0, slot + length)),
                held_mask.eq(mask >> length),
                mask_left.eq(Mux(masked & ~closes_mask, most - length, 0)),
            ]
            with m.If(closes_pass):
                m.d.sync += self._in_pass.eq(0)

    def _choose_keep(self, m: Module) -> None:
        """Keeps the group or the block for as long as it will be read again and KMem has room."""
        block, line = self.i.payload, self._pointer[_IN_LINE:]
        revisits_group, leaves_block = Signal(), Signal()
        with m.If(self._opens):
            m.d.sync += revisits_group.eq(block.tag.revisits_group)
            m.d.sync += leaves_block.eq(block.tag.closes_round & (block.stop == block.columns))
        fits = self.window.lines <= self.capacity
        # A read can reach one line past the pointer's. If that cannot fit, give the block up.
        outgrown = ~fits & (line + 2 >= self._block[6:] + self.capacity)
        oldest = Mux(leaves_block | outgrown, line, self._block[6:])
        m.d.sync += self.keep.eq(Mux(fits & revisits_group, self._group[6:], oldest))
