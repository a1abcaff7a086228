"""Where a task's tensors lie in L2. Addresses and strides are multiples of a 16-byte granule."""

from .schema import ASSUMED, NAMED, PROGRAMS, Block, Field, Register
from .values import PaddingMode, Placement

__all__ = ["L2"]

_TRANSFER = (
    Field("AliasConvSrc", 4, 1, NAMED, "Overlap hint"),
    Field("AliasConvRslt", 5, 1, NAMED, "Overlap hint"),
    Field("DMAFmt", 6, 2, NAMED, "1 for fp16 by DMA"),
    Field("DMAInterleave", 8, 4, NAMED, "Repeats the DMA's Interleave"),
    Field("DMACmpVec", 12, 4, NAMED, "0 for planar tensors"),
    Field("DMAOffsetCh", 16, 3, NAMED, "0 for planar tensors"),
    Field("AliasPlanarSrc", 20, 1, NAMED, "Overlap hint"),
    Field("AliasPlanarRslt", 22, 1, NAMED, "Overlap hint"),
)


def _area(base: str, strides: str, offset: int, what: str) -> list[Register]:
    """A base and four strides, which place element (group, channel, row, column) in L2."""
    address = Field("Addr", 4, 17, PROGRAMS, f"Byte address of {what}", aligned=True)
    registers = [Register(f"{base}Base", offset, address)]
    for name in ("Channel", "Row", "Depth", "Group"):
        step = "slice" if name == "Depth" else name.lower()
        stride = Field("Stride", 4, 17, PROGRAMS, f"Bytes per {step} of {what}", aligned=True)
        registers.append(Register(f"{strides}{name}Stride", offset + 4 * len(registers), stride))
    return registers


L2 = Block(
    "L2",
    0x04800,
    "Resident tensors and staging areas in the shared buffer",
    Register(
        "L2Cfg",
        0x00,
        Field("InputReLU", 0, 1, ASSUMED, "Negative elements of source 1 count as 0"),
        Field("PaddingMode", 2, 2, PROGRAMS, "What lies outside the source", values=PaddingMode),
        Field("Src2ReLU", 4, 1, PROGRAMS, "Negative elements of source 2 count as 0"),
    ),
    Register(
        "SourceCfg",
        0x04,
        Field("SourceType", 0, 2, PROGRAMS, "Where source 1 comes from", values=Placement),
        Field("Dependent", 2, 2, NAMED, "Dependency hint"),
        *_TRANSFER,
        Field("Src2Type", 23, 2, PROGRAMS, "Where source 2 comes from", values=Placement),
    ),
    *_area("Source", "Source", 0x08, "source 1"),
    *_area("Src2", "Src2", 0x1C, "source 2"),
    Register(
        "ResultCfg",
        0x30,
        Field("ResultType", 0, 2, PROGRAMS, "Where the result goes", values=Placement),
        Field("L2BfrMode", 3, 1, PROGRAMS, "The result only passes through; its strides are 0"),
        *_TRANSFER,
    ),
    *_area("Result", "ConvResult", 0x34, "the result"),
)
