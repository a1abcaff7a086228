"""The three DMA engines' registers. Addresses and strides are multiples of a 64-byte line."""

from .schema import ASSUMED, NAMED, OURS, PROGRAMS, SILICON, UNKNOWN, Block, Field, Register

__all__ = ["KERNEL_DMA_SRC", "TILE_DMA_DST", "TILE_DMA_SRC"]

_CACHE = (Field("CrH", 4, 2, NAMED, "Cache hint"), Field("CacheHint", 6, 4, NAMED, "Cache hint"))
_REUSE = (
    Field("CacheHintReuse", 10, 4, NAMED, "Cache hint for data that is read again"),
    Field("CacheHintNoReuse", 14, 4, NAMED, "Cache hint for data that is read once"),
    Field("DependencyMode", 18, 2, ASSUMED, "0: the sources may load ahead of their task"),
)
_FORMAT = (
    Field("FmtMode", 0, 2, NAMED, "1 for planar fp16; a zero word hangs the silicon"),
    Field("Truncate", 4, 2, NAMED, "3 for planar fp16"),
    Field("Shift", 8, 1, NAMED, "0 for planar fp16"),
    Field("MemFmt", 12, 2, NAMED, "2 for planar fp16"),
    Field("OffsetCh", 16, 3, NAMED, "0 for planar fp16"),
)
_INTERLEAVE = (
    Field("Interleave", 24, 4, PROGRAMS, "Channels that alternate in a row", allowed=(1, 2, 4, 8)),
    Field("CmpVec", 28, 4, NAMED, "0 for planar tensors"),
)


def _tensor(prefix: str, offset: int, what: str, bar: str) -> list[Register]:
    """A base and four strides, which place element (group, channel, row, column) in DRAM."""
    base = Field("Addr", 6, 26, SILICON, f"Bytes from BAR[{bar}] to {what}", aligned=True)
    registers = [Register(f"{prefix}BaseAddr", offset, base)]
    for name, step in (
        ("Row", "row"),
        ("Plane", "channel"),
        ("Depth", "slice"),
        ("Group", "group"),
    ):
        stride = Field("Stride", 6, 26, PROGRAMS, f"Bytes per {step} of {what}", aligned=True)
        registers.append(Register(f"{prefix}{name}Stride", offset + 4 * len(registers), stride))
    return registers


KERNEL_DMA_SRC = Block(
    "KernelDMASrc",
    0x1F800,
    "Sixteen fetchers, each of which streams coefficients from DRAM to its core",
    Register(
        "Cfg",
        0x00,
        Field("Sparse", 5, 1, PROGRAMS, "Accompanies NE.KernelCfg.SparseFmt"),
        Field("En", 6, 1, PROGRAMS, "Set if any stream is on"),
    ),
    Register("Reserved", 0x04),
    Register(
        "CoeffDMAConfig",
        0x08,
        Field("En", 0, 1, PROGRAMS, "The stream is on"),
        Field("FromL2", 1, 1, OURS, "The address is one in L2; needs the l2_to_kmem switch"),
        *_CACHE,
        Field("PrefetchParticipateEn", 28, 1, NAMED, "Prefetch hint"),
        count=16,
    ),
    Register(
        "CoeffBaseAddr",
        0x48,
        Field("Addr", 6, 26, PROGRAMS, "Bytes from BAR[KBase0] to the stream", aligned=True),
        count=16,
    ),
    Register(
        "CoeffBfrSize",
        0x88,
        Field("MemBfrSize", 6, 26, PROGRAMS, "Length of the stream in bytes", aligned=True),
        count=16,
    ),
    Register("SpareConfig", 0xC8, *_CACHE, count=4),
    Register("SpareAddr", 0xD8, count=4),
    Register(
        "SpareSize",
        0xE8,
        Field("MemBfrSize", 6, 26, ASSUMED, "Of a spare stream, which is never on", aligned=True),
        count=4,
    ),
)

TILE_DMA_SRC = Block(
    "TileDMASrc",
    0x13800,
    "Reads one or two source tensors from DRAM into L2",
    Register(
        "DMAConfig",
        0x00,
        Field("En", 0, 1, PROGRAMS, "Source 1, source 2 or both come from DRAM"),
        *_CACHE,
        *_REUSE,
    ),
    Register("Src2DMAConfig", 0x04, *_CACHE, *_REUSE),
    *_tensor("", 0x08, "source 1", "RBase0"),
    *_tensor("Src2", 0x1C, "source 2", "RBase1"),
    Register("ReservedA", 0x30, count=2),
    Register("Fmt", 0x38, *_FORMAT, *_INTERLEAVE),
    Register("Src2Fmt", 0x3C, *_FORMAT[1:]),
    Register("Extra", 0x40, Field("Bit8", 8, 1, UNKNOWN, "Made no difference to a ReLU")),
    Register("ReservedB", 0x44, count=3),
    Register("PixelOffset", 0x50, Field("Offset", 0, 16, NAMED, "0 in known programs"), count=4),
    Register("ReservedC", 0x60, count=4),
)

TILE_DMA_DST = Block(
    "TileDMADst",
    0x17800,
    "Writes the result to DRAM",
    Register(
        "DMAConfig",
        0x00,
        Field("En", 0, 1, PROGRAMS, "The result goes to DRAM; must agree with ResultType"),
        *_CACHE,
        Field("Bit18", 18, 1, UNKNOWN, "Occurs in Apple's programs"),
        Field("Bit22", 22, 1, UNKNOWN, "Occurs in Apple's programs"),
        Field("L2BfrMode", 26, 1, PROGRAMS, "Equals L2.ResultCfg.L2BfrMode"),
        Field("BypassEOW", 27, 1, NAMED, "Scheduling flag"),
    ),
    *_tensor("", 0x04, "the result", "WBase"),
    Register(
        "Fmt",
        0x18,
        *_FORMAT,
        Field("ZeroPadLast", 20, 1, NAMED, "Perhaps fills the end of a row's last line"),
        Field("ZeroPadFirst", 21, 1, NAMED, "Perhaps fills the start of a row's first line"),
        Field("CmpVecFill", 22, 1, NAMED, "0 for planar tensors"),
        *_INTERLEAVE,
    ),
)
