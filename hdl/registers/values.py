"""Names for the values of descriptor fields. Values left out have no known meaning."""

from amaranth.lib.enum import IntEnum

__all__ = [
    "AfterReduction",
    "BinaryPoint",
    "Format",
    "NeuralOpMode",
    "NonlinearMode",
    "PaddingMode",
    "Placement",
    "PlanarOpMode",
    "Reduction",
    "SecondSource",
    "TaskType",
]


class TaskType(IntEnum, shape=3):
    NEURAL = 0  # the only type that runs on the cores; the planar engine takes the others
    POOL = 1
    UNARY = 2
    BINARY = 3
    SCALE_BIAS = 4
    REDUCE = 5
    BINARY_REDUCE = 6


class Format(IntEnum, shape=2):
    UINT8 = 0
    INT8 = 1
    FP16 = 2


class Placement(IntEnum, shape=2):
    """Where a source comes from, or where a result goes."""

    RESIDENT = 0  # in L2
    KEPT = 1  # in DRAM, and all of it in L2 afterwards
    DMA = 2  # in DRAM
    CHAINED = 3  # streamed between this task and its neighbour


class NeuralOpMode(IntEnum, shape=3):
    CONVOLVE = 0
    MAXIMUM = 3
    BYPASS = 4


class BinaryPoint(IntEnum, shape=5):
    """The power of two, in five bits, by which a product is shifted on its way into the sum."""

    INTEGER_KERNEL = 0  # 10 fraction bits, and an activation of 4096 or more overflows
    Q16 = 28


class PaddingMode(IntEnum, shape=2):
    """What a window reads outside its source."""

    ZERO = 0
    NEUTRAL = 1  # the format's lowest value under a maximum, and zero under a sum
    EDGE = 2  # the nearest element


class NonlinearMode(IntEnum, shape=2):
    NONE = 0
    RELU = 1
    TABLE = 2


class PlanarOpMode(IntEnum, shape=3):
    ADD = 0
    MULTIPLY = 1
    MAX = 2
    MIN = 3
    SQUARED_SUM = 4


class SecondSource(IntEnum, shape=2):
    NONE = 0
    PLAIN = 2
    NEGATED = 3


class Reduction(IntEnum, shape=2):
    SUM = 0
    MAX = 2


class AfterReduction(IntEnum, shape=2):
    NONE = 0
    RECIPROCAL = 1
    RECIPROCAL_SQRT = 2
