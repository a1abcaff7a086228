"""Turns rows of elements into one operand vector for each kernel tap."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..arith.postprocess import INTEGER_KERNEL_SHIFT
from ..config import Config
from ..core.commands import CoreSetup, Term, operand_layout
from ..doc import Doc
from ..fp16 import BIAS, FP16_BITS, FRACTION_BITS, INTEGER_EXPONENT, ONE, rectify
from ..l2.reader import row_layout
from ..logic import named, popcount
from ..streams import fires
from ..widths import BLOCK_CHANNELS
from .gather import HALO, Load, load_elements
from .work import in_slices, pass_layout

__all__ = ["Shifter"]


class Shifter(wiring.Component):
    """Each segment of lanes has a shift register that holds its pixels and a halo.

    Rows on `i` fill one set of registers while the other shifts, one kernel column a cycle, onto
    `o`, with a copy for each slice. A bias is a term like any other, whose operand is
    one. `passes` lists the passes that the rows belong to, and `blocks` tells each core its
    part in the one on `o`.

    Latency: two cycles from a window's last row. Throughput: one row in, one vector out a cycle.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "passes": In(stream.Signature(pass_layout(config))),
                "i": In(stream.Signature(row_layout(Load, load_elements(config)))),
                "o": Out(stream.Signature(operand_layout(config))),
                "blocks": Out(Doc(data.ArrayLayout(BLOCK_CHANNELS, config.cores), "in channels")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, load, setup = self.config, self.i.payload.tag, self.setup
        row = Signal(Doc(len(self.i.payload.elements.as_value()), "after any ReLU on the source"))
        m.d.comb += row.eq(self.i.payload.elements)
        with m.If(setup.source_relu):
            m.d.comb += row.eq(rectify(self.i.payload.elements.as_value()))
        own_bits, held_bits = (
            FP16_BITS * config.segment_lanes,
            FP16_BITS * (config.segment_lanes + HALO),
        )

        loaded = Signal(Doc(1, "a window waits in the filling set"))
        waiting = Signal(Doc(load.window.shape(), "the window in the filling set"))
        window = Signal(Doc(load.window.shape(), "the one in the shifting set"))
        tap = Signal(Doc(window.taps.shape(), "the one of its operands that is on `o`"))
        last_tap = named(m, "last_tap", tap + 1 == window.taps, "of the window")
        swaps = named(
            m,
            "swaps",
            loaded & (~self.o.valid | self.o.ready & last_tap),
            "the filling set takes over",
        )
        m.d.comb += self.i.ready.eq(~loaded | swaps)

        with m.If(swaps):
            m.d.sync += [loaded.eq(0), self.o.valid.eq(1), window.eq(waiting), tap.eq(0)]
        with m.Elif(fires(self.o)):
            m.d.sync += [self.o.valid.eq(~last_tap), tap.eq(tap + 1)]
        with m.If(fires(self.i) & load.completes):
            m.d.sync += [loaded.eq(1), waiting.eq(load.window)]

        is_bias = named(
            m,
            "is_bias",
            (waiting.term == Term.ACC_BIAS) | (waiting.term == Term.BIAS),
            "the waiting window is",
        )
        # Times these, a bias lands in a sum with no fraction bits, or with fewer.
        integer_one = 1 << INTEGER_EXPONENT - config.sum_fraction_bits
        short_one = BIAS - INTEGER_KERNEL_SHIFT << FRACTION_BITS
        unit = Signal(Doc(FP16_BITS, "the operand of a bias"), name="one")
        m.d.comb += unit.eq(
            Mux(setup.integer_sum, integer_one, Mux(setup.post.integer_kernel, short_one, ONE))
        )
        ones = unit.replicate(config.segment_lanes)
        operands = []
        for index in range(config.segments):
            filling = Signal(
                Doc(held_bits, "the next window's pixels"),
                name=f"segment{index}_filling",
                reset_less=True,
            )
            shifting = Signal(
                Doc(held_bits, "this window's"), name=f"segment{index}_shifting", reset_less=True
            )
            with m.If(fires(self.i) & (load.segment == index)):
                m.d.sync += filling.eq(row[:held_bits])
            with m.Elif(fires(self.i) & load.pair & (load.segment + 1 == index)):
                m.d.sync += filling.eq(row[own_bits:])
            with m.If(swaps):
                m.d.sync += shifting.eq(Mux(is_bias, ones, filling))
            with m.Elif(fires(self.o)):
                m.d.sync += shifting.eq(shifting[FP16_BITS:])
            operands.append(in_slices(shifting[:own_bits], setup.slices_log2))

        one, tag = self.passes.payload, self.o.payload.tag
        is_padding = ((window.term == Term.TAP) | (window.term == Term.THROUGH)) & (
            tap >= window.real_taps
        )
        elements = Signal(Doc(self.o.payload.vector.elements.shape(), "each lane's operand"))
        zeros = Cat(each.as_value()[:-1] == 0 for each in elements) & one.unit.occupied
        zero_lanes = popcount(
            m, named(m, "zeros", zeros, "a bit for each such operand"), name="zeros"
        )
        m.d.comb += [
            elements.eq(Cat(operands)),
            self.o.payload.vector.elements.eq(elements),
            self.o.payload.vector.occupied.eq(one.unit.occupied),
            tag.term.eq(Mux(is_padding, Term.PADDING, window.term)),
            tag.closes.eq(window.closes & last_tap),
            tag.offset.eq(one.offset),
            tag.seek.eq(one.unit.seek),
            tag.revisits_group.eq(one.unit.revisits_group),
            tag.pixels.eq(one.unit.pixels),
            tag.zero_pixels.eq(zero_lanes >> setup.slices_log2),
            tag.closes_round.eq(one.unit.closes_round),
            self.blocks.eq(one.blocks),
            self.passes.ready.eq(fires(self.o) & tag.closes),
        ]
        return m
