"""Turns rows of elements into one operand vector for each kernel tap."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..core.commands import CoreSetup, Term, operand_layout
from ..fp16 import ONE
from ..l2.reader import row_layout
from ..logic import named, popcount
from ..streams import fires
from .gather import HALO, Load, load_elements
from .work import in_slices, pass_layout

__all__ = ["Shifter"]

# Times these, 2^-16 and 2^-6, a bias lands in a sum with no fraction bits or with ten.
_INTEGER_ONE, _SHORT_ONE = 0x0100, 0x2400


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
                "blocks": Out(data.ArrayLayout(6, config.cores)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, load, row = self.config, self.i.payload.tag, self.i.payload.elements.as_value()
        own_bits, held_bits = 16 * config.segment_lanes, 16 * (config.segment_lanes + HALO)

        loaded, waiting = Signal(), Signal.like(load.window, name="waiting")
        window, tap = Signal.like(load.window, name="window"), Signal(4)
        last_tap = named(m, "last_tap", tap + 1 == window.taps)
        swaps = named(m, "swaps", loaded & (~self.o.valid | self.o.ready & last_tap))
        m.d.comb += self.i.ready.eq(~loaded | swaps)

        with m.If(swaps):
            m.d.sync += [loaded.eq(0), self.o.valid.eq(1), window.eq(waiting), tap.eq(0)]
        with m.Elif(fires(self.o)):
            m.d.sync += [self.o.valid.eq(~last_tap), tap.eq(tap + 1)]
        with m.If(fires(self.i) & load.completes):
            m.d.sync += [loaded.eq(1), waiting.eq(load.window)]

        is_bias = named(m, "is_bias", (waiting.term == Term.ACC_BIAS) | (waiting.term == Term.BIAS))
        setup = self.setup
        unit = Mux(setup.integer_sum, _INTEGER_ONE, Mux(setup.integer_point, _SHORT_ONE, ONE))
        ones = named(m, "one", Cat(unit, Const(0, 16))[:16]).replicate(config.segment_lanes)
        operands = []
        for index in range(config.segments):
            filling = Signal(held_bits, name=f"segment{index}_filling", reset_less=True)
            shifting = Signal(held_bits, name=f"segment{index}_shifting", reset_less=True)
            with m.If(fires(self.i) & (load.segment == index)):
                m.d.sync += filling.eq(row)
            with m.Elif(fires(self.i) & load.pair & (load.segment + 1 == index)):
                m.d.sync += filling.eq(row[own_bits:])
            with m.If(swaps):
                m.d.sync += shifting.eq(Mux(is_bias, ones, filling))
            with m.Elif(fires(self.o)):
                m.d.sync += shifting.eq(shifting[16:])
            operands.append(in_slices(shifting[:own_bits], setup.slices_log2))

        one, tag = self.passes.payload, self.o.payload.tag
        is_padding = ((window.term == Term.TAP) | (window.term == Term.THROUGH)) & (
            tap >= window.real_taps
        )
        elements = Signal.like(self.o.payload.vector.elements, name="elements")
        zeros = Cat(each.as_value()[:15] == 0 for each in elements) & one.unit.occupied
        zero_lanes = popcount(m, named(m, "zeros", zeros), name="zeros")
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
