"""What a core is told: once for a task, with each operand vector, and to drain its sums."""

import enum

from amaranth.lib import data

from ..arith.postprocess import PostSetup
from ..config import Config
from ..fp16 import Float16

__all__ = ["CoreSetup", "DrainCommand", "OperandTag", "Seek", "Term", "operand_layout"]


class CoreSetup(data.Struct):
    post: PostSetup
    acc_bias: Float16
    kernel_format: 2
    sparse: 1
    integer_input: 1
    integer_sum: 1  # both operands are integers, and so is the accumulator
    bypass: 1
    pass_channels: 4  # the most that one pass sums


class Term(enum.Enum):
    """What an operand vector is multiplied by."""

    ACC_BIAS = 0  # the task's one bias
    BIAS = 1  # each channel's bias, from the front of the block
    TAP = 2  # each channel's next coefficient
    PADDING = 3  # nothing: these slots only round the kernel up to its stride
    THROUGH = 4  # one: the task has no coefficients


class Seek(enum.Enum):
    """Where in the coefficient stream a pass begins."""

    SAME_BLOCK = 0
    NEXT_BLOCK = 1
    SAME_GROUP = 2
    NEXT_GROUP = 3


class OperandTag(data.Struct):
    """A pass sums a few of a block's channels, from `offset` on, for one work unit."""

    term: Term
    closes: 1  # the last vector of the pass
    offset: 5
    seek: Seek
    revisits_group: 1  # a later tile reads this group's coefficients again
    pixels: 9  # lanes that hold an output


def operand_layout(config: Config) -> data.StructLayout:
    """One input element for each lane."""
    elements = data.ArrayLayout(Float16, config.lanes)
    vector = data.StructLayout({"elements": elements, "occupied": config.lanes})
    return data.StructLayout({"vector": vector, "tag": OperandTag})


class DrainCommand(data.Struct):
    """Post-process one beat of one accumulator of the oldest finished pass."""

    channel: 3  # within the pass
    beat: 4  # the beat's first lane, over the elements in a beat
    count: 5
    closes: 1  # the pass's accumulators are free afterwards
