"""The one description of the registers: RTL layouts, codec, listings and docs derive from it."""

from .descriptor import (
    BLOCKS,
    DESCRIPTOR_LAYOUT,
    FIELDS,
    PACKET_LAYOUT,
    REGISTERS,
    field,
)
from .header import HEADER
from .schema import Block, Evidence, Field, Register
from .values import (
    AfterReduction,
    BinaryPoint,
    Format,
    NeuralOpMode,
    NonlinearMode,
    PaddingMode,
    Placement,
    PlanarOpMode,
    Reduction,
    SecondSource,
    TaskType,
)

__all__ = [
    "BLOCKS",
    "DESCRIPTOR_LAYOUT",
    "FIELDS",
    "HEADER",
    "PACKET_LAYOUT",
    "REGISTERS",
    "AfterReduction",
    "BinaryPoint",
    "Block",
    "Evidence",
    "Field",
    "Format",
    "NeuralOpMode",
    "NonlinearMode",
    "PaddingMode",
    "Placement",
    "PlanarOpMode",
    "Reduction",
    "Register",
    "SecondSource",
    "TaskType",
    "field",
]
