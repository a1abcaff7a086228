"""Hands a run's coefficients to the lanes, as many at a time as they have slices."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..logic import low_bits, lowest_set, named, total
from ..sram import Sram
from .commands import MAX_SLICES, CoreSetup, Term
from .decoder import PaletteEntry, Run

__all__ = ["CoefficientIssuer", "Coefficients"]


class Coefficients(data.Struct):
    """The coefficients of neighbouring columns: one for each slice, or a pair of integers."""

    words: Doc(data.ArrayLayout(16, MAX_SLICES), "an integer is in the low byte")
    present: Doc(MAX_SLICES, "none in a cycle without a step")
    accumulator: Doc(5, "within the pass")
    term: Term
    opens_term: 1
    closes_pass: Doc(1, "with or without a coefficient")
    pixels: 9
    zero_pixels: 9


class CoefficientIssuer(wiring.Component):
    """Unpacks the runs on `i`, looks their indices up in the palette, and gives them on `o`.

    A pass starts when `can_open` is set, and pulses `opened`. `term_done` pulses with the last
    step of each term. `palette` loads one entry.

    Latency: one cycle. Throughput: one step a cycle, and none for a zero under a mask.
    """

    setup: In(CoreSetup)
    palette: In(PaletteEntry)
    i: In(stream.Signature(Run))
    o: Out(Coefficients)
    can_open: In(1)
    opened: Out(1)
    term_done: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        setup, run = self.setup, self.i.payload
        in_pass, in_term, issued, used_values = Signal(), Signal(), Signal(8), Signal(3)
        steps = named(m, "steps", self.i.valid & (in_pass | self.can_open))
        is_tap = named(m, "is_tap", run.term == Term.TAP)
        pairs = is_tap & setup.integer_sum & (setup.slices_log2 == 0)
        span_log2 = named(m, "span_log2", setup.slices_log2 | pairs)

        # A step starts at the next coefficient, and ends with the columns of its accumulator.
        left = named(m, "left", run.mask & ~issued)
        slot = named(m, "slot", lowest_set(left))
        column = named(m, "column", run.column + slot)
        lead = named(m, "lead", column[:2] & low_bits(span_log2, 2))
        span = low_bits(1 << span_log2, MAX_SLICES)
        present = named(m, "present", (left >> slot << lead)[:MAX_SLICES] & span)
        covered = named(m, "covered", (present >> lead << slot)[:8])
        m.d.comb += [
            self.i.ready.eq(steps & (covered == left)),
            self.opened.eq(steps & ~in_pass),
            self.term_done.eq(self.i.ready & run.closes_term),
        ]

        o = Signal(Coefficients, name="issued_coefficients")
        looked_up = Signal()
        m.d.comb += self.o.eq(o)
        m.d.sync += [o.present.eq(0), o.closes_pass.eq(self.i.ready & run.closes_pass)]
        with m.If(steps):
            m.d.sync += [
                in_pass.eq(~(self.i.ready & run.closes_pass)),
                in_term.eq(~self.term_done & (in_term | (left != 0))),
                issued.eq(Mux(self.i.ready, 0, issued | covered)),
                used_values.eq(Mux(self.i.ready, 0, used_values + total(list(present)))),
                looked_up.eq(is_tap & setup.palettised),
                o.present.eq(present),
                o.accumulator.eq(Mux(pairs, column & ~1, column >> setup.slices_log2)),
                o.term.eq(run.term),
                o.opens_term.eq(~in_term),
                o.pixels.eq(run.pixels),
                o.zero_pixels.eq(run.zero_pixels),
            ]

        for index in range(MAX_SLICES):
            # Each slice has a copy of the palette, so that all can be read in one cycle.
            m.submodules[f"palette{index}"] = palette = Sram(width=16, depth=256)
            m.d.comb += [
                palette.write_enable.eq(self.palette.valid),
                palette.write_address.eq(self.palette.index),
                palette.write_data.eq(self.palette.value),
            ]
            with m.If(steps & present[index]):
                ordinal = total([used_values, *present[:index]])[:3]
                value = named(
                    m, f"value{index}", run.values.bit_select(ordinal << run.bits_log2, 16)
                )
                m.d.sync += o.words[index].eq(value)
                with m.If(setup.palettised):
                    entry = value & low_bits(1 << setup.index_bits_log2, 8)
                    m.d.comb += palette.read_enable.eq(is_tap)
                    m.d.comb += palette.read_address.eq(Mux(setup.masks_only, 0, entry))
            with m.If(looked_up):
                m.d.comb += self.o.words[index].eq(palette.read_data)
        return m
