"""Fits a task to its staging areas and to the lanes. None of its choices changes a result."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import LINE_BYTES, MAX_L2_BYTES, Config
from ..core.commands import coefficient_bits_log2
from ..cuts import Cuts
from ..dma.tile_source import SOURCES
from ..doc import Doc
from ..geometry import (
    EXTENT_BITS,
    WHOLE_ROWS,
    Source,
    Surface,
    granule_start,
    is_staged,
    size_shift,
    stays_in_l2,
)
from ..l2.beats import aligned_elements
from ..l2.corner_turn import TURN_TILES
from ..l2.memory import GRANULE_ADDRESS_BITS, GRANULE_SHIFT, in_granules
from ..logic import minimum, named, total, wrap
from ..widths import L2_ADDRESS_BITS, MAX_BLOCK_CHANNELS
from .operands import Footprint
from .plan import Draft, Plan

__all__ = ["Fitter"]

_MOST_FOLDS = 2  # which take a ring from one granule to a line
_WIDE_LOG2 = exact_log2(LINE_BYTES // 2)  # a wide strip is a multiple of so many columns


class Fitter(wiring.Component):
    """Completes a `draft` into a `plan`: its strips and tiles, and the slices and banks of a pass.

    Only its choices are registers. The rest of `plan` is `draft`, which must hold still meanwhile.

    Latency: one cycle from `settled`, which takes some twenty cycles with `short_paths`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "draft": In(Draft),
                "steady": In(Doc(1, "`draft` holds still")),
                "plan": Out(Plan),
                "cramped": Out(Doc(SOURCES, "a bit for each staging area that holds no strip")),
                "outside": Out(Doc(SOURCES + 1, "one for each operand that does not fit L2")),
                "settled": Out(Doc(1, "the next cycle's outputs are those of `draft`")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, footprints = self.config, self.draft.footprints
        draft, plan = self.draft.plan, self.plan
        self._cut = cut = Cuts(m, "draft", enabled=config.short_paths)
        m.d.comb += plan.eq(draft)

        turns = draft.result.transposed | (draft.result.interleave_log2 != 0)
        batch_columns = TURN_TILES * min(config.planar_elements, aligned_elements(config))
        strip: Value = Mux(turns & ~draft.neural, batch_columns, WHOLE_ROWS)
        tile_rows = draft.sweep.tile_rows
        for index, name in enumerate(("source1", "source2")):
            source, footprint = draft[name], footprints[index]
            cramped = self._strip(m, name, source, footprint.room) == 0
            self._choose(m, f"{name}_cramped", self.cramped[index], cramped)
            folds = self._fold(m, name, source, footprint, plan[name])
            strip = minimum(
                self._strip(m, f"{name}_folded", source, footprint.room << folds), strip
            )
            tile_rows = Mux(folds, minimum(tile_rows, source.ring_rows >> folds), tile_rows)

            row_bytes = Mux(
                is_staged(source), minimum(footprint.bytes, footprint.room), footprint.bytes
            )
            used = draft.planar.has_source2 if index else 1
            overruns = self._overruns(name, source.l2, footprint, row_bytes)
            self._choose(m, f"{name}_outside", self.outside[index], used & overruns)
        overruns = self._overruns("result", draft.result.l2, footprints[-1], footprints[-1].bytes)
        self._choose(m, "result_outside", self.outside[-1], stays_in_l2(draft.result) & overruns)

        strip = cut(strip=strip[: EXTENT_BITS + 1])
        self._choose(m, "strip_width", plan.sweep.strip_width, strip)
        self._choose(m, "tile_rows", plan.sweep.tile_rows, tile_rows)
        self._shape_passes(m, strip)
        m.d.comb += self.settled.eq(cut.settled(self.steady))
        return m

    def _choose(self, m: Module, name: str, output: Value, value: Value) -> None:
        """Drives an output from a register, which takes the low bits of the settled `value`."""
        held = Signal(Doc(len(output), "as it was chosen"), name=name, reset_less=True)
        m.d.comb += output.eq(held)
        with m.If(self.steady & self.settled):
            m.d.sync += wrap(held, value)

    def _fold(
        self, m: Module, name: str, source: Source, footprint: Footprint, folded: Source
    ) -> Value:
        """Halves a narrow ring's rows and doubles their width, so that a strip takes whole lines.

        The ring stays inside its area. Returns how often it was folded.
        """
        y, room, l2 = self.draft.plan.sweep.y, footprint.room, source.l2
        may_fold = is_staged(source) & (y.kernel == 1) & ~y.stride2
        folds = Signal(Doc(range(_MOST_FOLDS + 1), "so often"), name=f"{name}_may_fold")
        for count in range(1, _MOST_FOLDS + 1):
            before = room << count - 1
            narrow = (before < LINE_BYTES) & (before < footprint.bytes)
            with m.If(may_fold & narrow & (source.ring_rows >> count != 0)):
                m.d.comb += folds.eq(count)
        folds = self._cut(f"{name}_", folds=folds)
        channel = Mux(l2.channel <= l2.row, l2.channel << folds, l2.channel)
        self._choose(m, f"{name}_ring_rows", folded.ring_rows, source.ring_rows >> folds)
        self._choose(m, f"{name}_row_stride", folded.l2.row, l2.row << folds)
        self._choose(m, f"{name}_channel_stride", folded.l2.channel, channel)
        return folds

    def _strip(self, m: Module, name: str, source: Source, room: Value) -> Value:
        """The widest strip that `room` bytes hold: 8 or 16 columns, or a multiple of 32."""
        x = self.draft.plan.sweep.x
        columns = named(m, f"{name}_columns", room >> size_shift(source), "that the room holds")
        lead = -granule_start(source, -x.pad)  # the padding, up to a whole granule
        overhang = x.kernel - 1 - x.stride2 - x.pad
        overhang = named(m, f"{name}_overhang", overhang, "input columns past a strip's own")
        margin = self._cut(f"{name}_", margin=lead + Mux(overhang < 0, 0, overhang))
        spare = named(m, f"{name}_spare", columns - margin, "input columns left for the strip")
        most = Mux(spare < 0, 0, spare >> x.stride2)[:EXTENT_BITS]
        most = named(m, f"{name}_most", most, "output columns")
        narrow = Mux(most[4], 16, Mux(most[3] & size_shift(source), 8, 0))
        whole = ~is_staged(source) | (source.width <= columns)
        strip = Mux(
            whole, WHOLE_ROWS, Mux(most[_WIDE_LOG2:], most[_WIDE_LOG2:] << _WIDE_LOG2, narrow)
        )
        return self._cut(f"{name}_", strip=strip)

    def _overruns(self, name: str, surface: Surface, footprint: Footprint, row: Value) -> Value:
        """The whole of L2 is a ring, which only a tensor that meets its own start overruns."""
        axes = "row", "channel", "group", "depth"
        steps = {axis: (footprint[axis] - 1)[: len(footprint[axis])] for axis in axes}
        products = {axis: steps[axis] * in_granules(surface[axis]) for axis in axes}
        reaches = self._cut(f"{name}_to_last_", **products)
        start = surface.base[:L2_ADDRESS_BITS] if self.config.l2_bytes < MAX_L2_BYTES else 0
        far = Cat(reach[GRANULE_ADDRESS_BITS:] for reach in reaches).any()
        near = total([reach[:GRANULE_ADDRESS_BITS] for reach in reaches]).shift_left(GRANULE_SHIFT)
        return far | (near + (row + start) > self.config.l2_bytes)

    def _shape_passes(self, m: Module, strip: Value) -> None:
        """Narrow rows split the lanes. A block that KMem cannot keep takes both banks too."""
        config, sweep, conv = self.config, self.draft.plan.sweep, self.draft.plan.convolution
        core, shaped = conv.core, self.plan.convolution.core
        shares = conv.has_kernel & ~conv.unicast

        def at_most(columns: int) -> Value:
            return (strip <= columns) | (sweep.x.output <= columns)

        slices_log2 = Mux(at_most(config.segment_lanes // 4), 2, at_most(config.segment_lanes // 2))
        slices_log2 = named(m, "slicing", Mux(shares, slices_log2, 0), "log2 of a segment's slices")

        bits_log2 = coefficient_bits_log2(core)
        in_one_bank, taps = self._cut(
            in_one_bank=config.accumulators << slices_log2 >> core.phases_log2,
            taps=sweep.x.kernel * sweep.y.kernel,
        )
        terms = self._cut(terms=conv.in_channels * taps)
        # A quarter of KMem is left for masks, which the count of terms leaves out.
        most_terms = 6 * config.kmem_bytes >> (bits_log2 + conv.block_log2 + core.phases_log2)
        several_passes = (1 << conv.block_log2 > in_one_bank) & (
            (conv.out_channels - 1) >> conv.cores_log2 >= in_one_bank
        )
        both_banks = shares & several_passes & (terms > most_terms)
        both_banks = self._cut(takes_both=both_banks)
        channels = Mux(conv.unicast, 1, minimum(in_one_bank << both_banks, MAX_BLOCK_CHANNELS))
        self._choose(m, "slices_log2", shaped.slices_log2, slices_log2)
        self._choose(m, "both_banks", shaped.both_banks, both_banks)
        self._choose(m, "pass_channels", shaped.pass_channels, channels)
