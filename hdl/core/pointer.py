"""The decoder's place in its coefficient stream, and the bits that lie there."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.ports import LINE_BITS, piece_bits
from ..config import Config
from ..dma.kernel_fetcher import STREAM_LINE_BITS
from ..doc import Doc
from ..fp16 import BYTE_BITS, FP16_BITS
from ..logic import bits_from, named, wrap
from .kmem import BANKS
from .prefetcher import prefetch_port
from .runs import MASK_SLOTS, run_slots

__all__ = ["IN_BYTE", "IN_LINE", "POINTER_BITS", "StreamPointer"]

IN_BYTE = exact_log2(BYTE_BITS)
IN_LINE = exact_log2(LINE_BITS)  # bits of a position that lie within its line
POINTER_BITS = STREAM_LINE_BITS + IN_LINE


class _Stride(data.Struct):
    """How far the pointer is to move. That never takes it beyond the end of the next piece."""

    mask: Doc(1, "past a mask byte, which starts on a byte")
    bits: Doc(range(MASK_SLOTS * FP16_BITS + 1), "then past so many bits")
    aligns: Doc(1, "and then on to a whole byte")


class _Beat(enum.Enum, shape=2):
    SHOW = 0  # the bits at the pointer are selected
    MEASURE = 1  # the decoder works out the stride from them
    MOVE = 2  # the pointer moves, or else it starts again


class StreamPointer(wiring.Component):
    """Shows the bits at `pointer`, and takes a `stride` once the `pieces` under it are held.

    A stride depends on the mask that the pointer shows, so the loop runs from the pointer through
    a selector of two pieces, a count of set bits and an adder. With `config.short_paths` each of
    the three has a cycle of its own, and `stride.payload` counts only in the second.

    Latency: none, or two cycles with `config.short_paths`. Throughput: one stride in one cycle, or
    in three.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "pieces": Out(prefetch_port(config)),
                "stride": In(stream.Signature(_Stride)),
                "jump": In(stream.Signature(POINTER_BITS, always_ready=True)),
                "keep": In(Doc(STREAM_LINE_BITS, "is passed on to the prefetcher")),
                "pointer": Out(Doc(POINTER_BITS, "in bits from the start of the stream")),
                "front": Out(Doc(MASK_SLOTS + run_slots(config) * FP16_BITS, "the bits there")),
                "mask": Out(Doc(MASK_SLOTS, "the byte there, or zero if its piece is missing")),
                "starved": Out(Doc(1, "a piece under the stride is missing")),
                "short": Out(Doc(1, "it lies past the end of the stream")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pointer, window, held = self.pointer, self.pieces.window, self.pieces.held
        size, in_line = 8 * self.config.port_bytes, piece_bits(self.config.port_bytes)
        in_piece = exact_log2(size)
        piece, offset = pointer[in_piece:], pointer[:in_piece]
        numbers = piece, piece + 1
        m.d.comb += [self.pieces.position.eq(piece), self.pieces.keep.eq(self.keep)]

        # A mask starts on a byte, so the selector's last steps can wait until it has been counted.
        late = IN_BYTE if self.config.short_paths else 0
        shown = Signal(Doc(len(self.front) + (1 << late) - 1, "the bits from about the pointer on"))
        ring = Cat(each.data for each in held).replicate(2)[: BANKS * size + len(shown)]
        place = Cat(offset[late:], self.pieces.bank).shift_left(late)
        selected = bits_from(ring, place, len(shown), staged=self.config.short_paths)
        found = Cat(Cat(each.valid & (each.number == n) for each in held).any() for n in numbers)
        there = Signal(Doc(BANKS, "a bit for the pointer's piece and the next, if they are held"))
        stride = Signal(Doc(_Stride, "the one that is tried"), name="tried")
        tries = Signal(Doc(1, "the pointer moves if it can"))
        start = Signal(Doc(range(size + MASK_SLOTS), "of the stride's bits, in the piece"))
        room = Signal(Doc(signed(len(start) + 1), "for them in that piece"))
        has_mask = self.stride.payload.mask
        shows = [shown.eq(selected), there.eq(found)]
        measures = [
            stride.eq(self.stride.payload),
            wrap(start, Mux(has_mask, offset + MASK_SLOTS, offset)),
            wrap(room, Mux(has_mask, size - MASK_SLOTS - offset, size - offset)),
        ]
        if self.config.short_paths:
            m.d.comb += tries.eq(self._in_beats(m, shows, measures))
        else:
            m.d.comb += [*shows, *measures, tries.eq(self.stride.valid)]
        m.d.comb += [
            wrap(self.front, shown >> offset[:late] if late else shown),
            self.mask.eq(Mux(there[0], shown[:MASK_SLOTS], 0)),
        ]

        # The stride's bits are the last thing to settle, so they go through one adder only.
        needs = Cat((stride.bits != 0) | stride.mask, stride.bits > room)
        needs = named(m, "needs", Mux(tries, needs, 0), "a bit for this piece and for the next")
        missing = named(m, "missing", (needs & ~there).any(), "a piece that it needs is not held")
        past_end = needs & Cat(number[in_line:] >= window.lines for number in numbers)
        m.d.comb += self.stride.ready.eq(tries & ~missing)
        with m.If(tries | ~self.stride.valid):
            m.d.sync += [self.starved.eq(missing), self.short.eq(past_end.any())]

        spare = named(m, "spare", stride.aligns.replicate(IN_BYTE), "rounds up to a byte")
        furthest = size + MASK_SLOTS * (1 + FP16_BITS)
        end = (start + spare + stride.bits)[: furthest.bit_length()]
        end = named(m, "end", end, "before the rounding")
        with m.If(self.jump.valid):
            m.d.sync += pointer.eq(self.jump.payload)
        with m.Elif(self.stride.ready):
            reached = piece
            for pieces, crosses in enumerate(end[in_piece:], 1):
                reached = Mux(crosses, piece + pieces, reached)
            m.d.sync += wrap(pointer, Cat(end[:IN_BYTE] & ~spare, end[IN_BYTE:in_piece], reached))
        return m

    def _in_beats(self, m: Module, shows: list[Any], measures: list[Any]) -> Value:
        """Spreads the loop's assignments over three cycles, and tells when the last has come."""
        beat = Signal(Doc(_Beat, "how far the stride has come"))
        with m.Switch(beat):
            with m.Case(_Beat.SHOW):
                m.d.sync += shows
                with m.If(self.stride.valid):
                    m.d.sync += beat.eq(_Beat.MEASURE)
            with m.Case(_Beat.MEASURE):
                m.d.sync += [*measures, beat.eq(_Beat.MOVE)]
            with m.Default():
                m.d.sync += beat.eq(_Beat.SHOW)
        return beat == _Beat.MOVE
