"""Names for the values of descriptor fields. Values left out have no known meaning."""

from enum import IntEnum

__all__ = [
    "AfterReduction",
    "Format",
    "NeuralOpMode",
    "NonlinearMode",
    "Placement",
    "PlanarOpMode",
    "Reduction",
    "SecondSource",
    "TaskType",
]


class TaskType(IntEnum):
    NEURAL = 0  # the only type that runs on the cores; the planar engine takes the others
    POOL = 1
    UNARY = 2
    BINARY = 3
    SCALE_BIAS = 4
    REDUCE = 5


class Format(IntEnum):
    INT8 = 0
    UINT8 = 1
    FP16 = 2


class Placement(IntEnum):
    """Where a source comes from, or where a result goes."""

    RESIDENT = 0  # in L2
    DMA = 2  # in DRAM
    CHAINED = 3  # streamed between this task and its neighbour


class NeuralOpMode(IntEnum):
    CONVOLVE = 0
    BYPASS = 4


class NonlinearMode(IntEnum):
    NONE = 0
    RELU = 1
    TABLE = 2


class PlanarOpMode(IntEnum):
    ADD = 0
    MULTIPLY = 1
    MAX = 2
    MIN = 3
    SQUARED_SUM = 4


class SecondSource(IntEnum):
    NONE = 0
    PLAIN = 2
    NEGATED = 3


class Reduction(IntEnum):
    SUM = 0
    MAX = 2


class AfterReduction(IntEnum):
    NONE = 0
    RECIPROCAL = 1
