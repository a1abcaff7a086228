"""What a core is told: once for a task, with each operand vector, and to drain its sums.

A block has one column of coefficients for each output phase of each of its channels. A pass sums
a few of the columns. On narrow rows the lanes split into two or four slices that hold the same
pixels, and column n of the pass goes to accumulator n div slices of slice n mod slices.
"""

import enum

from amaranth.hdl import Mux, Value
from amaranth.lib import data

from ..arith.postprocess import PostSetup
from ..config import Config
from ..doc import Doc
from ..fp16 import Float16
from ..registers import Format

__all__ = [
    "MAX_SLICES",
    "CoreSetup",
    "DrainCommand",
    "OperandTag",
    "Seek",
    "Term",
    "coefficient_bits_log2",
    "operand_layout",
]

MAX_SLICES = 4


class CoreSetup(data.Struct):
    post: PostSetup
    acc_bias: Float16
    kernel_format: 2
    sparse: 1
    integer_input: 1
    integer_sum: Doc(1, "both operands are integers, and so is the accumulator")
    bypass: 1
    pass_channels: Doc(6, "the most that one pass sums")
    maximum: Doc(1, "with `bypass`: keep the largest operand")
    integer_point: Doc(1, "BinaryPoint.INTEGER_KERNEL")
    has_scales: 1
    palettised: 1
    index_bits_log2: Doc(2, "of the palette")
    masks_only: Doc(1, "a set bit stands for the palette's first entry")
    slot_rounding: Doc(2, "a compressed tap's slots are a multiple of this plus one")
    phases_log2: 2
    slices_log2: 2
    both_banks: Doc(1, "a pass takes all the accumulators, so none can drain meanwhile")


def coefficient_bits_log2(setup: CoreSetup) -> Value:
    """log2 of the bits that one coefficient takes in the stream."""
    plain = Mux(setup.kernel_format == Format.FP16, 4, 3)
    return Mux(setup.palettised, setup.index_bits_log2, plain)


class Term(enum.Enum):
    """What an operand vector is multiplied by."""

    ACC_BIAS = 0  # the task's one bias
    BIAS = 1  # each column's bias, from the front of the block
    TAP = 2  # each column's next coefficient
    PADDING = 3  # nothing: these slots only round the kernel up to its stride
    THROUGH = 4  # one: the task has no coefficients
    SCALE = 5  # nothing: each column's scale is put aside for the drain


class Seek(enum.Enum):
    """Where in the coefficient stream a pass begins."""

    SAME_BLOCK = 0
    NEXT_BLOCK = 1
    SAME_GROUP = 2
    NEXT_GROUP = 3


class OperandTag(data.Struct):
    """A pass sums a few of a block's channels, from `offset` on, for one work unit."""

    term: Term
    closes: Doc(1, "the last vector of the pass")
    offset: 5
    seek: Seek
    revisits_group: Doc(1, "a later tile reads this group's coefficients again")
    pixels: Doc(9, "lanes of a slice that hold an output")
    zero_pixels: Doc(9, "those whose operand is zero")
    closes_round: Doc(1, "no later work unit reads this block")


def operand_layout(config: Config) -> data.StructLayout:
    """One input element for each lane."""
    elements = data.ArrayLayout(Float16, config.lanes)
    vector = data.StructLayout({"elements": elements, "occupied": config.lanes})
    return data.StructLayout({"vector": vector, "tag": OperandTag})


class DrainCommand(data.Struct):
    """Post-process one beat of one accumulator of the oldest finished pass."""

    channel: Doc(3, "the accumulator, within the pass")
    beat: Doc(4, "the beat's first lane, over the elements in a beat")
    count: 5
    closes: Doc(1, "the pass's accumulators are free afterwards")
    octet: Doc(2, "adds eight to `channel` for each")
    switches: Doc(1, "the accumulator is not the previous command's, which beat 0 implies")
    slice: 2
    skipped_quads: Doc(2, "groups of four lanes at the start of the beat that are another slice's")
