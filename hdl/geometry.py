"""Tensors in memory, and the order in which every engine sweeps them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .config import GRANULE_BYTES, MAX_CORES, Config
from .cuts import Cuts, stage_for
from .doc import Doc
from .logic import minimum, named, nest, wrap
from .registers import Format, PaddingMode, Placement, field
from .streams import fires
from .widths import DRAM_ADDRESS_BITS, MAX_BLOCK_CHANNELS

__all__ = [
    "CHANNEL_BITS",
    "EXTENT_BITS",
    "GROUP_BITS",
    "TAP_BITS",
    "WHOLE_ROWS",
    "Axis",
    "Result",
    "Source",
    "Strip",
    "StripWalker",
    "Surface",
    "Sweep",
    "TurnChannels",
    "by_dma",
    "first_staged_column",
    "granule_start",
    "in_turn",
    "is_staged",
    "size_shift",
    "stays_in_l2",
    "window_start",
]

# Typed Any, because mypy reads the shape of a struct's field as a type.
EXTENT_BITS: Any = field("Common.InDim.Win").width
CHANNEL_BITS: Any = field("Common.Cin.Cin").width
GROUP_BITS: Any = field("Common.GroupConvCfg.NumGroups").width
TAP_BITS: Any = field("Common.ConvCfg.Kw").width + 1  # a window may be rounded up to its stride
WHOLE_ROWS = 1 << EXTENT_BITS  # a strip wider than any tensor

_ROUND_CHANNELS = MAX_CORES * MAX_BLOCK_CHANNELS
_INTERLEAVE_LOG2: Any = Doc(
    range(len(field("TileDMASrc.Fmt.Interleave").legal)), "of the channels that alternate in DRAM"
)


class Axis(data.Struct):
    """A window that slides along rows or columns, in `output` steps."""

    output: Doc(EXTENT_BITS, "steps")
    kernel: Doc(TAP_BITS, "taps of the window")
    pad: Doc(field("Common.ConvCfg.Px").width, "positions before the input's first")
    stride2: Doc(1, "a step moves two positions")


class Sweep(data.Struct):
    """The loops that a task's loaders and its engine share."""

    groups: Doc(GROUP_BITS, "independent repeats of the task")
    planes: Doc(
        CHANNEL_BITS, "a reduction sweeps each channel on its own; other tasks have one plane"
    )
    strip_width: Doc(EXTENT_BITS + 1, "output columns")
    tile_rows: Doc(EXTENT_BITS, "output rows")
    x: Axis
    y: Axis
    depth: Doc(EXTENT_BITS, "slices, of which only a reduction has several")


class Surface(data.Struct):
    """A tensor's address and strides, in bytes."""

    base: Doc(DRAM_ADDRESS_BITS, "the first element's address")
    row: Doc(DRAM_ADDRESS_BITS, "bytes to the next row")
    channel: Doc(DRAM_ADDRESS_BITS, "bytes to the next channel")
    group: Doc(DRAM_ADDRESS_BITS, "bytes to the next group")
    depth: Doc(DRAM_ADDRESS_BITS, "bytes to the next slice")


class Source(data.Struct):
    """An input, as it lies in memory. If it is staged, `l2` is a ring that a producer fills."""

    l2: Surface
    dram: Surface
    placement: Placement
    element: Format
    width: Doc(CHANNEL_BITS, "elements outside these extents read as padding")
    height: Doc(EXTENT_BITS, "rows")
    channels: Doc(CHANNEL_BITS, "in each group")
    splat: Doc(1, "one element of a row stands for all its columns")
    staged_channels: Doc(CHANNEL_BITS, "that a producer delivers for each row")
    staged_rows: Doc(EXTENT_BITS, "that it delivers for each strip")
    ring_rows: Doc(EXTENT_BITS, "that its ring in L2 holds")
    one_channel: Doc(1, "the first channel stands for all")
    transposed: Doc(1, "its columns are the task's channels, and its channels the task's columns")
    padding: Doc(PaddingMode, "which is NEUTRAL only under a maximum")
    interleave_log2: _INTERLEAVE_LOG2


class Result(data.Struct):
    """An output. If it is chained, `l2` is the ring of its consumer."""

    l2: Surface
    dram: Surface
    placement: Placement
    element: Format
    transposed: Doc(1, "it is stored with channels and columns exchanged")
    ring_rows: Doc(EXTENT_BITS, "that its ring in L2 holds")
    interleave_log2: _INTERLEAVE_LOG2


class Strip(data.Struct):
    """The output columns from `start` to just before `stop`, of one group, plane and depth."""

    group: Doc(GROUP_BITS, "which repeat of the task")
    plane: Doc(CHANNEL_BITS, "the channel, in a reduction")
    start: Doc(EXTENT_BITS, "the first output column")
    stop: Doc(EXTENT_BITS, "the column after the last")
    odd: Doc(1, "toggles from each strip to the next")
    closes_plane: Doc(1, "the plane's last strip")
    last: Doc(1, "the task's last strip")
    z: Doc(EXTENT_BITS, "the slice")


class _Places(data.Struct):
    start: Doc(range(_ROUND_CHANNELS + 1), "the first place in the round")
    stop: Doc(range(_ROUND_CHANNELS + 1), "the one after the last")


class TurnChannels(data.Struct):
    """The output channels that the cores compute in one turn of a task that needs several."""

    within_round: Doc(range(_ROUND_CHANNELS), "a mask that gives a channel's place in its round")
    last: Doc(CHANNEL_BITS, "the task's last channel")
    in_full_round: _Places
    in_last_round: _Places


def in_turn(turn: TurnChannels, channel: Value) -> Value:
    """A channel that the cores do not make at all counts as the first turn's."""
    place = channel & turn.within_round
    closing = (channel | turn.within_round) >= turn.last
    places = _Places(Mux(closing, turn.in_last_round, turn.in_full_round))
    dealt = (place >= places.start) & (place < places.stop)
    return Mux(channel > turn.last, turn.in_full_round.start == 0, dealt)


def size_shift(tensor: Source | Result) -> Value:
    """log2 of an element's bytes."""
    return tensor.element == Format.FP16


def by_dma(tensor: Source | Result) -> Value:
    return Value.cast(tensor.placement).matches(Placement.DMA, Placement.KEPT)


def stays_in_l2(tensor: Source | Result) -> Value:
    return Value.cast(tensor.placement).matches(Placement.RESIDENT, Placement.KEPT)


def is_staged(source: Source) -> Value:
    return ~stays_in_l2(source)


def window_start(axis: Axis, output: Value) -> Value:
    """The first input position under an output's window. Negative in the padding."""
    return (output << axis.stride2) - axis.pad


def granule_start(tensor: Source | Result, column: Value) -> Value:
    """The first column of the granule that holds `column`."""
    return column & Mux(size_shift(tensor), -(GRANULE_BYTES // 2), -GRANULE_BYTES)


def first_staged_column(sweep: Sweep, source: Source, strip: Strip) -> Value:
    """The input column at the start of each row of the ring."""
    column = window_start(sweep.x, strip.start)
    repeats_edge = (source.padding == PaddingMode.EDGE) & (column >= source.width)
    first = granule_start(source, Mux(repeats_edge, source.width - 1, column))
    return Mux((column < 0) | source.splat | ~is_staged(source), 0, first)[: EXTENT_BITS + 1]


class StripWalker(wiring.Component):
    """Lists a task's strips on `o`: for each group, plane and depth, from left to right.

    It starts when it leaves reset. Latency: one cycle. Throughput: one strip a cycle.
    `short_paths` makes both two.
    """

    sweep: In(Sweep)
    o: Out(stream.Signature(Strip))

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.output = output = stage_for(self.config, Strip)
        wiring.connect(m, output.o, wiring.flipped(self.o))
        sweep, strip = self.sweep, output.i.payload

        group, plane, z, start, odd = (
            Signal(Strip.as_shape()[name].shape, name=name)
            for name in ("group", "plane", "z", "start", "odd")
        )
        done = Signal(Doc(1, "every strip has been listed"))
        stop = named(m, "stop", start + sweep.strip_width, "the next strip's first column")
        cut = Cuts(m, "strip", enabled=self.config.short_paths)
        rank = cut.rank()
        loops = [
            (
                start,
                sweep.strip_width,
                rank(m, "rightmost", stop >= sweep.x.output, "in its slice"),
            ),
            (z, 1, rank(m, "last_slice", z + 1 >= sweep.depth, "of its plane")),
            (plane, 1, rank(m, "last_plane", plane + 1 == sweep.planes, "of its group")),
            (group, 1, rank(m, "last_group", group + 1 == sweep.groups, "of the task")),
        ]
        _, closes_plane, _, last = nest(m, loops, advance=fires(output.i))
        m.d.comb += [
            output.i.valid.eq(~done & cut.settled(~fires(output.i))),
            strip.group.eq(group),
            strip.plane.eq(plane),
            strip.z.eq(z),
            strip.start.eq(start),
            wrap(strip.stop, minimum(stop, sweep.x.output)),
            strip.odd.eq(odd),
            strip.closes_plane.eq(closes_plane),
            strip.last.eq(last),
        ]
        with m.If(fires(output.i)):
            m.d.sync += [odd.eq(~odd), done.eq(last)]
        return m
