"""Hands a run's coefficients to the lanes, as many at a time as they have slices."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.pipeline import Pipeline
from ..config import Config
from ..doc import Doc
from ..fp16 import FP16_BITS
from ..logic import bits_from, low_bits, lowest_set, named, registered, total, wrap
from ..sram import Sram
from ..widths import LANE_COUNT
from .commands import ACCUMULATOR, MAX_SLICES, CoreSetup, Term
from .runs import PALETTE_ENTRIES, PaletteEntry, run_layout

__all__ = ["CoefficientIssuer", "IssuePort"]


class Coefficients(data.Struct):
    """The coefficients of neighbouring columns: one for each slice, or a pair of integers."""

    words: Doc(data.ArrayLayout(FP16_BITS, MAX_SLICES), "an FP16 word, or a byte in the low half")
    present: Doc(MAX_SLICES, "a bit for each word; none in a cycle without a step")
    accumulator: Doc(ACCUMULATOR, "within the pass")
    term: Doc(Term, "what the words are")
    opens_term: Doc(1, "the operand's first step")
    closes_pass: Doc(1, "the pass ends here, with or without a coefficient")
    pixels: Doc(LANE_COUNT, "lanes of a slice that hold an output")
    zero_pixels: Doc(LANE_COUNT, "those whose operand is zero")


# As the issuer sees it.
IssuePort = wiring.Signature(
    {
        "coefficients": Out(Coefficients),
        "can_open": In(Doc(1, "accumulators are free for another pass")),
        "opened": Out(Doc(1, "a pass starts")),
        "term_done": Out(Doc(1, "the next cycle's coefficients are an operand's last")),
    }
)


class CoefficientIssuer(wiring.Component):
    """Unpacks the runs on `i`, looks their indices up in the `palette`, and gives them on `o`.

    Latency: one cycle, or two with `config.short_paths`. Throughput: one step a cycle, and none
    for a zero under a mask.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "setup": In(CoreSetup),
                "palette": In(PaletteEntry),
                "i": In(stream.Signature(run_layout(config))),
                "o": Out(IssuePort),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        setup, run, slots = self.setup, self.i.payload, len(self.i.payload.mask)
        in_pass = Signal(Doc(1, "a pass has started and not ended"))
        in_term = Signal(Doc(1, "the operand has had a step"))
        issued = Signal(Doc(slots, "the run's slots that have had theirs"))
        used_values = Signal(Doc(range(slots), "how many those are"))
        steps = named(m, "steps", self.i.valid & (in_pass | self.o.can_open), "a step is chosen")
        pairs = (run.term == Term.TAP) & setup.integer_sum & (setup.slices_log2 == 0)
        span_log2 = named(m, "span_log2", setup.slices_log2 | pairs, "log2 of a step's columns")

        # A step starts at the next coefficient, and ends with the columns of its accumulator.
        left = named(m, "left", run.mask & ~issued, "slots that wait for a step")
        slot = named(m, "slot", lowest_set(left), "the first of them")
        column = named(m, "column", run.column + slot, "its column")
        slice_bits = exact_log2(MAX_SLICES)
        lead = run.column[:slice_bits] + slot[:slice_bits]  # too short to wait for a carry chain
        lead = lead[:slice_bits] & low_bits(span_log2, slice_bits)
        lead = named(m, "lead", lead, "its slice")
        present = (left >> slot << lead)[:MAX_SLICES] & low_bits(1 << span_log2, MAX_SLICES)
        present = named(m, "present", present, "slices that get a coefficient")
        covered = named(m, "covered", (present >> lead << slot)[:slots], "their slots")
        closes_term = self.i.ready & run.closes_term
        m.d.comb += [self.i.ready.eq(steps & (covered == left)), self.o.opened.eq(steps & ~in_pass)]
        with m.If(steps):
            m.d.sync += [
                in_pass.eq(~(self.i.ready & run.closes_pass)),
                in_term.eq(~closes_term & (in_term | (left != 0))),
                issued.eq(Mux(self.i.ready, 0, issued | covered)),
                wrap(used_values, Mux(self.i.ready, 0, used_values + total(list(present)))),
            ]

        s = Pipeline(m, steps).cut_if(
            self.config.short_paths,
            run=run,
            present=present,
            used_values=used_values,
            accumulator=Mux(pairs, column & ~1, column >> setup.slices_log2),
            opens_term=~in_term,
            closes_run=self.i.ready,
        )
        if self.config.short_paths:
            steps = registered(m, "s1_steps", steps, "a step was chosen")
        m.d.comb += self.o.term_done.eq(steps & s.closes_run & s.run.closes_term)
        self._unpack(m, steps, s)
        return m

    def _unpack(self, m: Module, steps: Any, s: Any) -> None:
        setup, run, is_tap = self.setup, s.run, s.run.term == Term.TAP
        o = Signal(Doc(Coefficients, "before the palette"), name="issued_coefficients")
        looked_up = Signal(Doc(1, "the words are indices, and the palette answers"))
        m.d.comb += self.o.coefficients.eq(o)
        m.d.sync += [o.present.eq(0), o.closes_pass.eq(steps & s.closes_run & run.closes_pass)]
        with m.If(steps):
            m.d.sync += [
                looked_up.eq(is_tap & setup.palettised),
                o.present.eq(s.present),
                wrap(o.accumulator, s.accumulator),
                o.term.eq(run.term),
                o.opens_term.eq(s.opens_term),
                o.pixels.eq(run.pixels),
                o.zero_pixels.eq(run.zero_pixels),
            ]

        values = run["values"]
        for index in range(MAX_SLICES):
            # Each slice has a copy of the palette, so that all can be read in one cycle.
            m.submodules[f"palette{index}"] = palette = Sram(width=FP16_BITS, depth=PALETTE_ENTRIES)
            m.d.comb += [
                palette.write_enable.eq(self.palette.valid),
                palette.write_address.eq(self.palette.index),
                palette.write_data.eq(self.palette.value),
            ]
            with m.If(steps & s.present[index]):
                ordinal = total([s.used_values, *s.present[:index]])[: len(s.used_values)]
                place = (ordinal << run.bits_log2)[: exact_log2(len(values))]
                value = bits_from(values, place, FP16_BITS, staged=self.config.short_paths)
                value = named(m, f"value{index}", value, "this slice's, in the low bits")
                m.d.sync += o.words[index].eq(value)
                with m.If(setup.palettised):
                    entry = value & low_bits(1 << setup.index_bits_log2, len(palette.read_address))
                    m.d.comb += palette.read_enable.eq(is_tap)
                    m.d.comb += palette.read_address.eq(Mux(setup.masks_only, 0, entry))
            with m.If(looked_up):
                m.d.comb += self.o.coefficients.words[index].eq(palette.read_data)
