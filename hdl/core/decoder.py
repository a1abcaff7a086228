"""Walks a core's coefficient stream, and cuts it into runs of up to eight slots."""

from functools import partial
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from ..arith.lut import TABLE_LAYOUT
from ..bus.ports import LINE_BITS
from ..config import LINE_BYTES, Config
from ..cuts import delayed
from ..dma.kernel_fetcher import STREAM_LINE_BITS
from ..doc import Doc
from ..fp16 import BYTE_BITS, FP16_BITS
from ..logic import low_bits, minimum, named, registered, total, wrap
from ..registers import Format, NonlinearMode
from .commands import COLUMNS, CoreSetup, Seek, Term, coefficient_bits_log2
from .l1 import TaggedBlock
from .pointer import IN_BYTE, IN_LINE, POINTER_BITS, StreamPointer
from .prefetcher import prefetch_port
from .runs import MASK_SLOTS, PALETTE_ENTRIES, PaletteEntry, run_layout, run_slots

__all__ = ["DecoderState", "KernelDecoder"]

_TABLE_BITS = 2 * LINE_BITS  # with its padding
_COUNT_BITS = 24  # the length in front of a compressed body
_PLACE_BITS = POINTER_BITS - IN_BYTE  # of a position in bytes


class DecoderState(enum.Enum, shape=3):
    """Where in the stream the decoder stands. A state with nothing to do takes no cycle."""

    TABLE = 0
    PALETTE = 1
    SEEK = 2  # between two passes
    PLAIN = 3  # in a pass, ahead of any compressed body
    BODY = 4  # in a compressed body
    LEAVE = 5  # the pass is over, and the rest of its body is skipped


class KernelDecoder(wiring.Component):
    """For each operand on `i`, gives on `o` the slots of its term that the pass sums.

    It reads the prefetcher's `pieces`. Before the first pass it loads `table` and sends out
    `palette`, if the task has them.

    Latency: none to `o`. Throughput: eight slots a cycle, summed or skipped. A jump in the stream
    costs one cycle, or two if the piece is not held; a compressed block costs two. With
    `config.short_paths` it sums four slots, or skips eight, in three cycles. It never takes more
    than one piece a cycle, which is eight FP16 values on a port of 16 bytes.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "i": In(stream.Signature(TaggedBlock)),
                "o": Out(stream.Signature(run_layout(config))),
                "pieces": Out(prefetch_port(config)),
                "table": Out(TABLE_LAYOUT),
                "has_table": Out(Doc(1, "the table is loaded")),
                "palette": Out(PaletteEntry),
                "starved": Out(Doc(1, "a piece is missing")),
                "short": Out(Doc(1, "the stream, or a body, ends before its last coefficient")),
            }
        )
        self._state = Signal(Doc(DecoderState, "where in the stream it stands"), name="state")
        self._block = Signal(Doc(_PLACE_BITS, "where the pass's block starts"), name="block")
        self._group = Signal(Doc(_PLACE_BITS, "where its group starts"), name="group")
        self._body_end = Signal(Doc(_PLACE_BITS + 1, "where its body ends"), name="body_end")

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.reader = reader = self._reader = StreamPointer(self.config)
        setup, state, term = self.setup, self._state, self.i.payload.tag.term
        in_kernel = (term == Term.TAP) | (term == Term.PADDING)
        in_kernel = named(m, "in_kernel", in_kernel, "the term's slots are coefficients")
        masked = named(m, "masked", setup.sparse & in_kernel, "and lie under masks")
        uses_table = setup.post.nonlinear == NonlinearMode.TABLE
        in_prologue = state.as_value() < DecoderState.SEEK.value
        in_body = (state == DecoderState.BODY) | (state == DecoderState.LEAVE)
        overran = in_body & (reader.pointer > self._body_end.shift_left(IN_BYTE))
        connect(m, reader.pieces, flipped(self.pieces))
        m.d.comb += [
            self.has_table.eq(uses_table & (state != DecoderState.TABLE)),
            self.starved.eq(reader.starved),
            self.short.eq(reader.short | registered(m, "overran", overran, "a body was too short")),
        ]

        opens = Signal(Doc(1, "a pass begins"), name="opens_pass")
        cuts = Signal(Doc(1, "a run is due"))
        table = Signal(Doc(_TABLE_BITS, "shifts the table in"), name="shifted", reset_less=True)
        m.d.comb += wrap(self.table, table)
        with m.If(state == DecoderState.LEAVE):
            self._jump(m, self._body_end)
            m.d.sync += state.eq(DecoderState.SEEK)
        with m.Elif(self.i.valid):
            with m.If(uses_table & (state == DecoderState.TABLE)):
                self._load_table(m, table)
            with m.Elif(setup.palettised & in_prologue):
                self._load_palette(m)
            with m.Else():
                m.d.comb += opens.eq(in_prologue | (state == DecoderState.SEEK))
                with m.If(self._open_pass(m, opens)):
                    with m.If(masked & (state != DecoderState.BODY)):
                        self._open_body(m)
                    with m.Else():
                        m.d.comb += cuts.eq(self.o.ready)
        # Outside the conditions above, each of which would add a multiplexer to its long path.
        self._cut_run(m, cuts, in_kernel, masked)
        self._choose_keep(m, opens)
        return m

    def _take(self, m: Module, bits: Value | int) -> Value:
        """Asks for the bits at the pointer. Returns whether they are there, and so are passed."""
        stride = self._reader.stride
        m.d.comb += [stride.valid.eq(1), wrap(stride.payload.bits, bits)]
        return stride.ready

    def _jump(self, m: Module, byte: Value) -> None:
        jump = self._reader.jump
        m.d.comb += [jump.valid.eq(1), wrap(jump.payload, byte.shift_left(IN_BYTE))]

    def _load_table(self, m: Module, table: Signal) -> None:
        bits = run_slots(self.config) * FP16_BITS
        with m.If(self._take(m, bits)):
            m.d.sync += table.eq(Cat(table[bits:], self._reader.front[:bits]))
            with m.If(self._reader.pointer == _TABLE_BITS - bits):
                m.d.sync += self._state.eq(DecoderState.PALETTE)

    def _load_palette(self, m: Module) -> None:
        setup = self.setup
        index = Signal(Doc(range(PALETTE_ENTRIES + 1), "entries so far"), name="palette_index")
        with m.If(index == 1 << (1 << setup.index_bits_log2)):
            self._jump(m, _whole_lines(self._reader.pointer[IN_BYTE:]))
            m.d.sync += self._state.eq(DecoderState.SEEK)
        with m.Else():
            taken = self._take(m, Mux(setup.kernel_format == Format.FP16, FP16_BITS, BYTE_BITS))
            m.d.comb += [
                self.palette.valid.eq(taken),
                wrap(self.palette.index, index),
                wrap(self.palette.value, self._reader.front),
            ]
            m.d.sync += index.eq(index + taken)

    def _open_pass(self, m: Module, opens: Value) -> Value:
        """Moves to the start of the pass's block. Returns whether the pointer is in the pass."""
        here = self._reader.pointer[IN_BYTE:]
        start = Signal(Doc(_PLACE_BITS, "of the pass that opens"), name="pass_start")
        stays = Signal(Doc(1, "the pointer is there already"))
        with m.If(opens):
            with m.Switch(self.i.payload.tag.seek):
                with m.Case(Seek.SAME_BLOCK):
                    m.d.comb += [start.eq(self._block), stays.eq(self._block == here)]
                with m.Case(Seek.NEXT_BLOCK):
                    m.d.comb += [start.eq(here), stays.eq(1)]
                with m.Case(Seek.SAME_GROUP):
                    m.d.comb += [start.eq(self._group), stays.eq(self._group == here)]
                with m.Case(Seek.NEXT_GROUP):
                    m.d.comb += [wrap(start, _whole_lines(here)), stays.eq(_in_line(here) == 0)]
                    m.d.sync += self._group.eq(start)
            if self.config.short_paths:
                m.d.comb += stays.eq(0)
            m.d.sync += [self._state.eq(DecoderState.PLAIN), self._block.eq(start)]
            with m.If(~stays):
                self._jump(m, start)
        return ~opens | stays

    def _open_body(self, m: Module) -> None:
        with m.If(self._take(m, _COUNT_BITS)):
            body = self._reader.pointer[IN_BYTE:] + _COUNT_BITS // BYTE_BITS
            m.d.sync += [
                self._body_end.eq(body + self._reader.front[:_COUNT_BITS]),
                self._state.eq(DecoderState.BODY),
            ]

    def _cut_run(self, m: Module, cuts: Value, in_kernel: Value, masked: Value) -> None:
        """A run ends where its mask byte or its term ends, or the pass's columns begin or end."""
        setup, block, tag, run = self.setup, self.i.payload, self.i.payload.tag, self.o.payload
        reader, stride = self._reader, self._reader.stride.payload
        # These need no bit of the stream, so they can settle while the reader selects those.
        early = partial(delayed, config=self.config)

        slot = Signal(Doc(COLUMNS, "the run's first, within its term"))
        held_mask = Signal(Doc(MASK_SLOTS, "the rest of the mask byte"))
        mask_left = Signal(Doc(range(MASK_SLOTS), "its slots"))
        slots = named(m, "slots", Mux(masked, block.masked_slots, block.columns), "of the term")
        inside = (slot >= block.first) & (slot < block.stop)
        inside = named(m, "inside", inside, "the pass sums this run")
        boundary = Mux(slot < block.first, block.first, Mux(inside, block.stop, slots))
        to_boundary = named(m, "to_boundary", (boundary - slot)[: len(slot)], "in slots")
        in_mask = named(m, "in_mask", Mux(mask_left == 0, MASK_SLOTS, mask_left), "slots left")
        most: Value = in_mask
        if len(run.mask) < MASK_SLOTS:
            most = Mux(inside, minimum(in_mask, len(run.mask)), in_mask)
        length = early(m, "length", minimum(to_boundary, most)[: len(in_mask)], "of the run")
        reaches = early(m, "reaches_boundary", to_boundary <= most, "the run ends there")
        closes = reaches & early(m, "last_boundary", boundary == slots, "the term ends there")

        opens_mask = named(m, "opens_mask", masked & (mask_left == 0), "a mask byte comes first")
        mask = Mux(opens_mask, reader.mask, Mux(masked, held_mask, (1 << MASK_SLOTS) - 1))
        mask = named(m, "mask", mask, "from the run's first slot on")
        present = named(m, "present", mask & low_bits(length, MASK_SLOTS), "the run's own part")
        stored = Mux(
            in_kernel, ~setup.masks_only, (tag.term == Term.BIAS) | (tag.term == Term.SCALE)
        )
        count = Mux(stored, total(list(present)), 0)

        closes_pass = named(m, "closes_pass", closes & tag.closes, "the pass's last slots")
        closes_mask = named(m, "closes_mask", (length == in_mask) | closes_pass, "or the mask's")
        with m.If(cuts):
            self._take(m, count << run.bits_log2)
            m.d.comb += stride.mask.eq(opens_mask)
            m.d.comb += stride.aligns.eq(Mux(masked, closes_mask, closes_pass))
        cut = named(m, "cut", cuts & reader.stride.ready, "the pointer passes the run")
        m.d.comb += [
            self.o.valid.eq(cut & inside & ((run.mask != 0) | reaches)),
            wrap(run["values"], Mux(opens_mask, reader.front[MASK_SLOTS:], reader.front)),
            wrap(run.mask, Mux(tag.term == Term.PADDING, 0, present)),
            run.bits_log2.eq(Mux(in_kernel, coefficient_bits_log2(setup), exact_log2(FP16_BITS))),
            wrap(run.column, slot - block.first),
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
                wrap(mask_left, Mux(masked & ~closes_mask, in_mask - length, 0)),
            ]
            with m.If(closes_pass):
                in_body = self._state == DecoderState.BODY
                m.d.sync += self._state.eq(
                    DecoderState(Mux(in_body, DecoderState.LEAVE, DecoderState.SEEK))
                )

    def _choose_keep(self, m: Module, opens: Value) -> None:
        """Keeps the group or the block for as long as it will be read again and KMem has room."""
        block, line = self.i.payload, self._reader.pointer[IN_LINE:]
        revisits_group = Signal(Doc(1, "a later tile reads the group again"))
        leaves_block = Signal(Doc(1, "no later pass reads the block"))
        with m.If(opens):
            m.d.sync += revisits_group.eq(block.tag.revisits_group)
            m.d.sync += leaves_block.eq(block.tag.closes_round & (block.stop == block.columns))
        capacity = self.config.kmem_bytes // LINE_BYTES
        block_line, group_line = (each[-STREAM_LINE_BITS:] for each in (self._block, self._group))
        fits = self.pieces.window.lines <= capacity
        # A read can reach one line past the pointer's. If that cannot fit, give the block up.
        outgrown = ~fits & (line + 2 >= block_line + capacity)
        oldest = Mux(leaves_block | outgrown, line, block_line)
        m.d.sync += self._reader.keep.eq(Mux(fits & revisits_group, group_line, oldest))


def _in_line(byte: Value) -> Value:
    return byte[: exact_log2(LINE_BYTES)]


def _whole_lines(byte: Value) -> Value:
    """A position in bytes, rounded up to a line."""
    return (byte + LINE_BYTES - 1) & -LINE_BYTES
