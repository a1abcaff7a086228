"""Tensors in memory, and the order in which every engine sweeps them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .logic import minimum, named
from .registers import Format, Placement
from .streams import Stage, fires

__all__ = [
    "STRIP_ALIGNMENT",
    "Axis",
    "Result",
    "Source",
    "Strip",
    "StripWalker",
    "Surface",
    "Sweep",
    "first_staged_column",
    "is_staged",
    "size_shift",
    "strip_lead",
    "window_start",
]

STRIP_ALIGNMENT = 16  # columns: a whole number of granules in every format


class Axis(data.Struct):
    """A window that slides along rows or columns."""

    output: 15
    kernel: 5
    pad: 5
    stride2: 1


class Sweep(data.Struct):
    """The loops that a task's loaders and its engine share."""

    groups: 13
    planes: 17  # a reduction sweeps each channel on its own; other tasks have one plane
    strip_width: 16  # output columns
    tile_rows: 15  # output rows
    x: Axis
    y: Axis


class Surface(data.Struct):
    """A tensor's address and strides, in bytes."""

    base: 32
    row: 32
    channel: 32
    group: 32


class Source(data.Struct):
    """An input. Unless it is resident, `l2` is a ring of rows that a producer fills."""

    l2: Surface
    dram: Surface
    placement: 2
    element: 2  # a Format
    width: 17  # elements outside these extents read as padding
    height: 15
    channels: 17
    splat: 1  # one element of a row stands for all its columns
    staged_channels: 17  # in each row of the ring
    staged_rows: 15  # that pass through the ring for each strip
    ring_rows: 15


class Result(data.Struct):
    """An output: in DRAM, resident in L2, or the ring of a chained consumer."""

    surface: Surface
    placement: 2
    element: 2  # a Format
    transposed: 1
    ring_rows: 15


class Strip(data.Struct):
    """The output columns from `start` to just before `stop`, of one group and plane."""

    group: 13
    plane: 17
    start: 15
    stop: 15
    odd: 1  # toggles from each strip to the next
    closes_plane: 1
    last: 1


def size_shift(tensor: Source | Result) -> Value:
    """log2 of an element's bytes."""
    return tensor.element == Format.FP16


def is_staged(source: Source) -> Value:
    return source.placement != Placement.RESIDENT


def window_start(axis: Axis, output: Value) -> Value:
    """The first input position under an output's window. Negative in the padding."""
    return (output << axis.stride2) - axis.pad


def strip_lead(axis: Axis) -> Value:
    """Columns staged ahead of a strip: its padding, rounded up so that granules stay aligned."""
    return (axis.pad + STRIP_ALIGNMENT - 1) & ~(STRIP_ALIGNMENT - 1)


def first_staged_column(sweep: Sweep, source: Source, strip: Strip) -> Value:
    """The input column at the start of each row of the ring."""
    column = (strip.start << sweep.x.stride2) - strip_lead(sweep.x)
    return Mux((column < 0) | source.splat | ~is_staged(source), 0, column)[:16]


class StripWalker(wiring.Component):
    """Lists a task's strips on `o`: for each group, for each plane, from left to right.

    It starts when it leaves reset. Latency: one cycle. Throughput: one strip a cycle.
    """

    sweep: In(Sweep)
    o: Out(stream.Signature(Strip))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.output = output = Stage(Strip)
        wiring.connect(m, output.o, wiring.flipped(self.o))
        sweep, strip = self.sweep, output.i.payload

        group, plane, start = Signal(13), Signal(17), Signal(15)
        odd, done = Signal(), Signal()
        stop = named(m, "stop", start + sweep.strip_width)
        closes_plane = named(m, "closes_plane", stop >= sweep.x.output)
        closes_group = named(m, "closes_group", closes_plane & (plane + 1 == sweep.planes))
        last = named(m, "last", closes_group & (group + 1 == sweep.groups))
        m.d.comb += [
            output.i.valid.eq(~done),
            strip.group.eq(group),
            strip.plane.eq(plane),
            strip.start.eq(start),
            strip.stop.eq(minimum(stop, sweep.x.output)),
            strip.odd.eq(odd),
            strip.closes_plane.eq(closes_plane),
            strip.last.eq(last),
        ]
        with m.If(fires(output.i)):
            m.d.sync += [
                start.eq(Mux(closes_plane, 0, stop)),
                plane.eq(Mux(closes_group, 0, plane + closes_plane)),
                group.eq(group + closes_group),
                odd.eq(~odd),
                done.eq(last),
            ]
        return m
