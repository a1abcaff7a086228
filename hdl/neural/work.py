"""How a convolution is cut into work.

From the outside in, the loops run over groups, strips, tiles, rounds, work units and passes. A
round deals the next output channels to the cores, one block of coefficients each. A work unit is
as many segments of the tile, in raster order, as the lanes hold. A pass sums as many of a block's
channels as one bank of accumulators holds.
"""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data

from ..config import Config
from ..core.commands import CoreSetup, Seek
from ..geometry import Strip
from ..logic import minimum, named

__all__ = ["Convolution", "Segment", "pass_layout", "segment_after", "unit_layout"]


class Convolution(data.Struct):
    core: CoreSetup
    out_channels: 17
    in_channels: 17  # that each output sums
    in_channel_step: 16  # unicast: how far apart the inputs of neighbouring outputs lie
    block_log2: 3
    cores_log2: 3
    unicast: 1
    has_acc_bias: 1
    has_bias: 1
    has_kernel: 1


class Segment(data.Struct):
    """The first of the adjacent output pixels that one segment of lanes holds."""

    y: 15
    x: 15


def segment_after(
    m: Module, config: Config, strip: Strip, segment: Segment, *, name: str
) -> tuple[Value, Segment]:
    """The number of pixels in a segment, and the segment that follows it."""
    left = named(m, f"{name}_columns_left", (strip.stop - segment.x)[:15])
    wraps = left <= config.segment_lanes
    y = named(m, f"{name}_next_y", (segment.y + wraps)[:15])
    x = named(m, f"{name}_next_x", Mux(wraps, strip.start, segment.x + config.segment_lanes)[:15])
    pixels = named(m, f"{name}_pixels", minimum(left, config.segment_lanes)[:5])
    return pixels, Segment(Cat(y, x))


def unit_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "occupied": config.lanes,
            "pixels": 9,
            "strip": Strip,
            "start": Segment,
            "segments": 5,
            "channel": 17,  # the round's first
            "channels_left": 17,
            "share": 6,  # channels that the round deals to each core
            "seek": Seek,
            "revisits_group": 1,
            "oldest_row": 15,  # output rows above it are finished before this unit
            "complete_rows": 15,  # and so many are after it
            "last": 1,
        }
    )


def pass_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "unit": unit_layout(config),
            "blocks": data.ArrayLayout(6, config.cores),  # channels; zero if the core sits out
            "core": 4,  # the first that takes part
            "channel": 17,  # the first that it sums
            "offset": 5,  # of the pass's channels in each block
            "closes_unit": 1,
        }
    )
