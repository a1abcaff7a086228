"""How a convolution is cut into work.

From the outside in, the loops run over groups, strips, tiles, rounds, work units and passes. A
round deals the next output channels to the cores, one block of coefficients each. A work unit is
as many segments of the tile, in raster order, as the lanes hold. A pass sums as many of a block's
channels as one bank of accumulators holds, in all the slices of the lanes.
"""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data

from ..config import Config
from ..core.commands import CoreSetup, Seek
from ..doc import Doc
from ..geometry import CHANNEL_BITS, EXTENT_BITS, Strip
from ..logic import minimum, named
from ..widths import CORE

__all__ = ["Convolution", "Segment", "in_slices", "pass_layout", "segment_after", "unit_layout"]


class Convolution(data.Struct):
    core: CoreSetup
    out_channels: CHANNEL_BITS
    in_channels: Doc(CHANNEL_BITS, "that each output sums")
    in_channel_step: Doc(16, "unicast: how far apart the inputs of neighbouring outputs lie")
    block_log2: 3
    first_core: Doc(CORE, "the one that core 0 stands for, if the task needs several turns")
    cores_log2: 3
    unicast: 1
    has_acc_bias: 1
    has_bias: 1
    has_kernel: 1
    two_columns: Doc(1, "output phases for each step")
    two_rows: 1


class Segment(data.Struct):
    """The first of the adjacent output pixels that one segment of lanes holds."""

    y: EXTENT_BITS
    x: EXTENT_BITS


def segment_after(
    m: Module, config: Config, strip: Strip, segment: Segment, *, name: str
) -> tuple[Value, Segment]:
    """The number of pixels in a segment, and the segment that follows it."""
    left = named(m, f"{name}_columns_left", (strip.stop - segment.x)[:EXTENT_BITS])
    wraps = left <= config.segment_lanes
    y = named(m, f"{name}_next_y", (segment.y + wraps)[:EXTENT_BITS])
    x = named(
        m, f"{name}_next_x", Mux(wraps, strip.start, segment.x + config.segment_lanes)[:EXTENT_BITS]
    )
    pixels = named(m, f"{name}_pixels", minimum(left, config.segment_lanes)[:5])
    return pixels, Segment(Cat(y, x))


def in_slices(segment: Value, slices_log2: Value) -> Value:
    """What a segment of lanes holds once each slice has a copy of the first."""
    halves, quarters = (segment[: len(segment) // count].replicate(count) for count in (2, 4))
    return Mux(slices_log2 == 0, segment, Mux(slices_log2 == 1, halves, quarters))


def unit_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "occupied": config.lanes,
            "pixels": 9,
            "strip": Strip,
            "start": Segment,
            "segments": 5,
            "channel": Doc(CHANNEL_BITS, "the round's first"),
            "share": Doc(6, "channels that the round deals to each core"),
            "extra": Doc(4, "cores, from the first on, that take one more"),
            "seek": Seek,
            "revisits_group": 1,
            "oldest_row": Doc(EXTENT_BITS, "output rows above it are finished before this unit"),
            "complete_rows": Doc(EXTENT_BITS, "and so many are after it"),
            "closes_round": 1,
            "last": 1,
        }
    )


def pass_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "unit": unit_layout(config),
            "blocks": Doc(data.ArrayLayout(6, config.cores), "channels; zero if the core sits out"),
            "core": Doc(4, "the first that takes part"),
            "channel": Doc(CHANNEL_BITS, "the first that it sums"),
            "offset": Doc(5, "of the pass's channels in each block"),
            "closes_unit": 1,
        }
    )
