"""What travels on the result bus: a beat is a run of adjacent results, with its position."""

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import data

from ..config import Config
from ..fp16 import INFINITY, Float16
from ..geometry import CHANNEL_BITS, EXTENT_BITS, Strip
from ..logic import low_bits, named, popcount

__all__ = ["X_BITS", "Y_BITS", "Position", "beat_layout", "count_infinite"]

Y_BITS = EXTENT_BITS + 1  # output phases double both axes
X_BITS = CHANNEL_BITS + 3  # a row may hold the channels of a transposed result, interleaved


class Position(data.Struct):
    """Where a beat belongs."""

    strip: Strip
    channel: CHANNEL_BITS
    y: Y_BITS
    x: X_BITS
    count: 5
    holes: 16  # a bit for each element, among the first `count`, that is not to be written
    commits: 1  # with this beat, the first `complete_rows` rows of the strip are complete
    complete_rows: EXTENT_BITS
    last: 1


def beat_layout(config: Config) -> data.StructLayout:
    elements = data.ArrayLayout(Float16, config.beat_elements)
    return data.StructLayout({"answer": elements, "tag": Position})


def count_infinite(m: Module, beat: data.View) -> Value:
    """How many of a beat's elements are infinite."""
    infinite = Cat(element.as_value()[:15] == INFINITY for element in beat.answer)
    infinite = named(m, "infinite", infinite & low_bits(beat.tag.count, len(infinite)))
    return popcount(m, infinite, name="infinite")
