"""What a core is told: once for a task, with each operand vector, and to drain its sums.

A block has one column of coefficients for each output phase of each of its channels. A pass sums
a few of the columns. On narrow rows the lanes split into two or four slices that hold the same
pixels, and column n of the pass goes to accumulator n div slices of slice n mod slices.
"""

from typing import Any

from amaranth.hdl import Mux, Value
from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.postprocess import PostSetup
from ..config import MAX_ACCUMULATORS, MAX_LANES, Config
from ..doc import Doc
from ..fp16 import BYTE_BITS, FP16_BITS, Float16
from ..registers import Format, field
from ..widths import BEAT_COUNT, BLOCK_CHANNEL, BLOCK_CHANNELS, LANE_COUNT, MAX_BLOCK_CHANNELS

__all__ = [
    "ACCUMULATOR",
    "COLUMN",
    "COLUMNS",
    "MAX_SLICES",
    "SLICE",
    "SUM_BANKS",
    "CoreSetup",
    "DrainCommand",
    "OperandTag",
    "Seek",
    "Term",
    "coefficient_bits_log2",
    "drain_port",
    "operand_layout",
]

MAX_SLICES = 4
SUM_BANKS = 2  # of a lane's accumulators: one sums while the other drains
_MAX_PHASES = 4  # two rows of two columns
_BIAS_SHIFT: Any = range(max(field("NE.AccBias.AccBiasShift").legal) + 1)

SLICE: Any = range(MAX_SLICES)
COLUMN: Any = range(_MAX_PHASES * MAX_BLOCK_CHANNELS)  # of a block
COLUMNS: Any = range(len(COLUMN) + 1)  # so many of them
ACCUMULATOR: Any = range(SUM_BANKS * MAX_ACCUMULATORS)  # of a lane, in either bank


class CoreSetup(data.Struct):
    """What holds for a whole task."""

    post: PostSetup
    acc_bias: Doc(Float16, "the first term of every sum")
    bias_shift: Doc(_BIAS_SHIFT, "the biases of a sum of integers count 2^this times")
    kernel_format: Doc(Format, "of the coefficients, or of the palette's entries")
    sparse: Doc(1, "masks tell which coefficients the stream holds")
    source_relu: Doc(1, "negative operands count as zero")
    integer_input: Doc(1, "the operands are 8-bit integers")
    integer_sum: Doc(1, "both operands are integers, and so is the accumulator")
    bypass: Doc(1, "the lanes store their operands without multiplying")
    maximum: Doc(1, "with `bypass`: keep the largest operand")
    pass_channels: Doc(BLOCK_CHANNELS, "the most that one pass sums")
    palettised: Doc(1, "the stream holds indices into a palette")
    index_bits_log2: Doc(range(exact_log2(BYTE_BITS) + 1), "log2 of an index's bits")
    masks_only: Doc(1, "a set bit stands for the palette's first entry")
    slot_rounding: Doc(SLICE, "a compressed tap's slots are a multiple of this plus one")
    phases_log2: Doc(range(exact_log2(_MAX_PHASES) + 1), "log2 of the outputs of one step")
    slices_log2: Doc(range(exact_log2(MAX_SLICES) + 1), "log2 of the slices of the lanes")
    both_banks: Doc(1, "a pass takes all the accumulators, so none can drain meanwhile")


def coefficient_bits_log2(setup: CoreSetup) -> Value:
    """log2 of the bits that one coefficient takes in the stream."""
    plain = Mux(setup.kernel_format == Format.FP16, exact_log2(FP16_BITS), exact_log2(BYTE_BITS))
    return Mux(setup.palettised, setup.index_bits_log2, plain)


class Term(enum.Enum, shape=3):
    """What an operand vector is multiplied by."""

    ACC_BIAS = 0  # the task's one bias
    BIAS = 1  # each column's bias, from the front of the block
    TAP = 2  # each column's next coefficient
    PADDING = 3  # nothing: these slots only round the kernel up to its stride
    THROUGH = 4  # one: the task has no coefficients
    SCALE = 5  # nothing: each column's scale is put aside for the drain


class Seek(enum.Enum, shape=2):
    """Where in the coefficient stream a pass begins."""

    SAME_BLOCK = 0
    NEXT_BLOCK = 1
    SAME_GROUP = 2
    NEXT_GROUP = 3


class OperandTag(data.Struct):
    """A pass sums a few of a block's channels, from `offset` on, for one work unit."""

    term: Doc(Term, "what the vector is multiplied by")
    closes: Doc(1, "the last vector of the pass")
    offset: Doc(BLOCK_CHANNEL, "the pass's first channel within the block")
    seek: Doc(Seek, "where in the stream the pass begins")
    revisits_group: Doc(1, "a later tile reads this group's coefficients again")
    pixels: Doc(LANE_COUNT, "lanes of a slice that hold an output")
    zero_pixels: Doc(LANE_COUNT, "those whose operand is zero")
    closes_round: Doc(1, "no later work unit reads this block")


def operand_layout(config: Config) -> data.StructLayout:
    """One input element for each lane."""
    vector = {
        "elements": Doc(data.ArrayLayout(Float16, config.lanes), "each lane's operand"),
        "occupied": Doc(config.lanes, "a bit for each lane that holds an output"),
    }
    return data.StructLayout({"vector": data.StructLayout(vector), "tag": OperandTag})


class DrainCommand(data.Struct):
    """Post-process one beat of one accumulator of the oldest finished pass."""

    accumulator: Doc(ACCUMULATOR, "within the pass")
    switches: Doc(1, "it is not the previous command's")
    slice: Doc(SLICE, "whose scale applies")
    lane: Doc(range(MAX_LANES), "the beat's first: that of a slice, or whole beats further on")
    count: Doc(BEAT_COUNT, "elements of the beat that are results")
    closes: Doc(1, "the pass's accumulators are free afterwards")


def drain_port(config: Config, *, cores: int | None = None) -> wiring.Signature:
    """Between the collector and one core, or all its `cores`, as the collector sees it."""

    def each(shape: Any, meaning: str) -> Doc:
        return Doc(shape if cores is None else data.ArrayLayout(shape, cores), meaning)

    beat = data.ArrayLayout(Float16, config.bus_elements)
    return wiring.Signature(
        {
            "finished": In(each(1, "a bank of sums waits to be drained")),
            "valid": Out(each(1, "the core is to obey `command`")),
            "command": Out(DrainCommand),
            "done": In(each(1, "`results` answers a command")),
            "results": In(each(beat, "post-processed sums")),
        }
    )
