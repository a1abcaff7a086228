"""The shapes that several blocks share, each named once.

They follow from the limits of `Config` and from the register description, so one layout serves
every chip. A shape that only one block or its neighbours need is named there.
"""

from typing import Any

from amaranth.utils import exact_log2

from .config import MAX_BEAT_ELEMENTS, MAX_CORES, MAX_L2_BYTES, MAX_LANES
from .registers import PACKET_LAYOUT, field

__all__ = [
    "BEAT_COUNT",
    "BLOCK_CHANNEL",
    "BLOCK_CHANNELS",
    "CHUNK_COUNT",
    "CORE",
    "DRAM_ADDRESS_BITS",
    "KERNEL_BITS",
    "L2_ADDRESS_BITS",
    "LANE_COUNT",
    "MAX_BLOCK_CHANNELS",
    "REGISTER_ADDRESS_BITS",
    "TASK_INDEX_BITS",
    "WORD_BITS",
]

# Typed Any, because mypy reads the shape of a struct's field as a type.
WORD_BITS: Any = 32  # a register, and a word of a descriptor
DRAM_ADDRESS_BITS: Any = WORD_BITS
L2_ADDRESS_BITS: Any = exact_log2(MAX_L2_BYTES)
REGISTER_ADDRESS_BITS: Any = PACKET_LAYOUT["word_address"].width + 2  # in bytes
TASK_INDEX_BITS: Any = field("Header.Id.TID").width  # a task's position in its job
KERNEL_BITS: Any = field("Common.ConvCfg.Kw").width  # a row or a column of a window

CORE: Any = range(MAX_CORES)  # a core's number
LANE_COUNT: Any = range(MAX_LANES + 1)  # so many of a core's lanes
BEAT_COUNT: Any = range(MAX_BEAT_ELEMENTS + 1)  # so many elements of a beat
CHUNK_COUNT: Any = range(2 * MAX_BEAT_ELEMENTS + 1)  # or of two beats

MAX_BLOCK_CHANNELS = 1 << max(field("Common.ConvCfg.OCGSize").legal)
BLOCK_CHANNEL: Any = range(MAX_BLOCK_CHANNELS)  # an output channel within a core's block
BLOCK_CHANNELS: Any = range(MAX_BLOCK_CHANNELS + 1)  # so many of them
