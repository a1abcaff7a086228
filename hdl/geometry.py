"""Tensors in memory, and the order in which every engine sweeps them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .config import GRANULE_BYTES
from .doc import Doc
from .logic import minimum, named, nest
from .registers import Format, PaddingMode, Placement, field
from .streams import Stage, fires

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
    "by_dma",
    "first_staged_column",
    "granule_start",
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


class Axis(data.Struct):
    """A window that slides along rows or columns, in `output` steps."""

    output: EXTENT_BITS
    kernel: TAP_BITS
    pad: field("Common.ConvCfg.Px").width
    stride2: 1


class Sweep(data.Struct):
    """The loops that a task's loaders and its engine share."""

    groups: GROUP_BITS
    planes: Doc(
        CHANNEL_BITS, "a reduction sweeps each channel on its own; other tasks have one plane"
    )
    strip_width: Doc(EXTENT_BITS + 1, "output columns")
    tile_rows: Doc(EXTENT_BITS, "output rows")
    x: Axis
    y: Axis
    depth: EXTENT_BITS


class Surface(data.Struct):
    """A tensor's address and strides, in bytes."""

    base: 32
    row: 32
    channel: 32
    group: 32
    depth: 32


class Source(data.Struct):
    """An input, as it lies in memory. If it is staged, `l2` is a ring that a producer fills."""

    l2: Surface
    dram: Surface
    placement: Placement
    element: Format
    width: Doc(CHANNEL_BITS, "elements outside these extents read as padding")
    height: EXTENT_BITS
    channels: CHANNEL_BITS
    splat: Doc(1, "one element of a row stands for all its columns")
    staged_channels: Doc(CHANNEL_BITS, "that a producer delivers for each row")
    staged_rows: Doc(EXTENT_BITS, "that it delivers for each strip")
    ring_rows: EXTENT_BITS
    one_channel: Doc(1, "the first channel stands for all")
    transposed: Doc(1, "its columns are the task's channels, and its channels the task's columns")
    padding: Doc(PaddingMode, "which is NEUTRAL only under a maximum")
    interleave_log2: Doc(2, "in DRAM")


class Result(data.Struct):
    """An output. If it is chained, `l2` is the ring of its consumer."""

    l2: Surface
    dram: Surface
    placement: Placement
    element: Format
    transposed: 1
    ring_rows: EXTENT_BITS
    interleave_log2: Doc(2, "in DRAM")


class Strip(data.Struct):
    """The output columns from `start` to just before `stop`, of one group, plane and depth."""

    group: GROUP_BITS
    plane: CHANNEL_BITS
    start: EXTENT_BITS
    stop: EXTENT_BITS
    odd: Doc(1, "toggles from each strip to the next")
    closes_plane: 1
    last: 1
    z: EXTENT_BITS


def size_shift(tensor: Source | Result) -> Value:
    """log2 of an element's bytes."""
    return tensor.element == Format.FP16


def by_dma(tensor: Source | Result) -> Value:
    return tensor.placement.matches(Placement.DMA, Placement.KEPT)


def stays_in_l2(tensor: Source | Result) -> Value:
    return tensor.placement.matches(Placement.RESIDENT, Placement.KEPT)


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
    """

    sweep: In(Sweep)
    o: Out(stream.Signature(Strip))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.output = output = Stage(Strip)
        wiring.connect(m, output.o, wiring.flipped(self.o))
        sweep, strip = self.sweep, output.i.payload

        group, plane = Signal(GROUP_BITS), Signal(CHANNEL_BITS)
        z, start = Signal(EXTENT_BITS), Signal(EXTENT_BITS)
        odd, done = Signal(), Signal()
        stop = named(m, "stop", start + sweep.strip_width)
        loops = [
            (start, sweep.strip_width, stop >= sweep.x.output),
            (z, 1, z + 1 >= sweep.depth),
            (plane, 1, plane + 1 == sweep.planes),
            (group, 1, group + 1 == sweep.groups),
        ]
        _, closes_plane, _, last = nest(m, loops, advance=fires(output.i))
        m.d.comb += [
            output.i.valid.eq(~done),
            strip.group.eq(group),
            strip.plane.eq(plane),
            strip.z.eq(z),
            strip.start.eq(start),
            strip.stop.eq(minimum(stop, sweep.x.output)),
            strip.odd.eq(odd),
            strip.closes_plane.eq(closes_plane),
            strip.last.eq(last),
        ]
        with m.If(fires(output.i)):
            m.d.sync += [odd.eq(~odd), done.eq(last)]
        return m
