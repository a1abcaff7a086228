"""How a convolution is cut into work.

From the outside in, the loops run over groups, strips, tiles, rounds, work units and passes. A
round deals the next output channels to the cores, one block of coefficients each. A work unit is
as many segments of the tile, in raster order, as the lanes hold. A pass sums as many of a block's
channels as one bank of accumulators holds, in all the slices of the lanes.
"""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data

from ..config import MAX_LANES, MAX_SEGMENT_LANES, Config
from ..core.commands import CoreSetup, Seek
from ..doc import Doc
from ..geometry import CHANNEL_BITS, EXTENT_BITS, Strip
from ..logic import minimum, named
from ..registers import field
from ..widths import BLOCK_CHANNEL, BLOCK_CHANNELS, CORE, LANE_COUNT

__all__ = [
    "SEGMENT",
    "SEGMENTS",
    "Convolution",
    "Segment",
    "in_slices",
    "pass_layout",
    "segment_after",
    "unit_layout",
]

SEGMENT: Any = range(MAX_LANES // MAX_SEGMENT_LANES)  # of a core's lanes
SEGMENTS: Any = range(len(SEGMENT) + 1)  # so many of them
_UNICAST_BITS: Any = field("Common.GroupConvCfg.UnicastCin").width


class Convolution(data.Struct):
    """What the cores are to do, beyond the loops of a `Sweep`."""

    core: CoreSetup
    out_channels: Doc(CHANNEL_BITS, "of each group")
    in_channels: Doc(CHANNEL_BITS, "that each output sums")
    in_channel_step: Doc(_UNICAST_BITS, "unicast: between the inputs of neighbouring outputs")
    block_log2: Doc(field("Common.ConvCfg.OCGSize").width, "log2 of a whole block's channels")
    first_core: Doc(CORE, "the one that core 0 stands for, if the task needs several turns")
    cores_log2: Doc(field("Common.Cfg.ActiveNE").width, "log2 of the cores that take part")
    unicast: Doc(1, "each output channel has input channels of its own")
    has_acc_bias: Doc(1, "every sum starts with the task's bias")
    has_bias: Doc(1, "and with its channel's")
    has_kernel: Doc(1, "the stream holds coefficients")
    two_columns: Doc(1, "a step gives two output columns")
    two_rows: Doc(1, "a step gives two output rows")


class Segment(data.Struct):
    """The first of the adjacent output pixels that one segment of lanes holds."""

    y: Doc(EXTENT_BITS, "its row")
    x: Doc(EXTENT_BITS, "its column")


def segment_after(
    m: Module, lanes: Value | int, strip: Strip, segment: Segment, *, name: str, keep: Any = named
) -> tuple[Value, Segment]:
    """The pixels that so many `lanes` hold from `segment` on, and the segment that follows.

    `keep` makes their signals: it is `named`, or `registered` to give them a cycle later.
    """
    left = (strip.stop - segment.x)[:EXTENT_BITS]
    left = named(m, f"{name}_columns_left", left, "in the strip's row")
    wraps = left <= lanes
    y = keep(m, f"{name}_next_y", (segment.y + wraps)[:EXTENT_BITS], "the following row")
    x = Mux(wraps, strip.start, segment.x + lanes)[:EXTENT_BITS]
    x = keep(m, f"{name}_next_x", x, "the following column")
    pixels = minimum(left, lanes)[: len(Value.cast(lanes))]
    return keep(m, f"{name}_pixels", pixels, "that the lanes hold"), Segment(Cat(y, x))


def in_slices(segment: Value, slices_log2: Value) -> Value:
    """What a segment of lanes holds once each slice has a copy of the first."""
    halves, quarters = (segment[: len(segment) // count].replicate(count) for count in (2, 4))
    return Mux(slices_log2 == 0, segment, Mux(slices_log2 == 1, halves, quarters))


def unit_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "occupied": Doc(config.lanes, "a bit for each lane that holds an output"),
            "pixels": Doc(LANE_COUNT, "lanes of a slice that hold one"),
            "strip": Strip,
            "start": Segment,
            "segments": Doc(SEGMENTS, "that hold any"),
            "channel": Doc(CHANNEL_BITS, "the round's first"),
            "share": Doc(BLOCK_CHANNELS, "channels that the round deals to each core"),
            "extra": Doc(CORE, "cores, from the first on, that take one more"),
            "seek": Seek,
            "revisits_group": Doc(1, "a later tile reads this group's coefficients again"),
            "oldest_row": Doc(EXTENT_BITS, "output rows above it are finished before this unit"),
            "complete_rows": Doc(EXTENT_BITS, "and so many are after it"),
            "closes_round": Doc(1, "no later unit reads this round's blocks"),
            "last": Doc(1, "the task's last unit"),
        }
    )


def pass_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "unit": unit_layout(config),
            "blocks": Doc(
                data.ArrayLayout(BLOCK_CHANNELS, config.cores),
                "channels; zero if the core sits out",
            ),
            "core": Doc(CORE, "the first that takes part"),
            "channel": Doc(CHANNEL_BITS, "the first that it sums"),
            "offset": Doc(BLOCK_CHANNEL, "of the pass's channels in each block"),
            "closes_unit": Doc(1, "the unit's last pass"),
        }
    )
