"""The geometry of a task, which every engine reads."""

from .schema import ASSUMED, NAMED, PROGRAMS, UNKNOWN, Block, Field, Register
from .values import Format, TaskType

__all__ = ["COMMON"]

COMMON = Block(
    "Common",
    0x00000,
    "Shapes, formats and the kind of task",
    Register(
        "InDim",
        0x00,
        Field("Win", 0, 15, PROGRAMS, "Input width in elements"),
        Field("Hin", 16, 15, PROGRAMS, "Input height"),
    ),
    Register(
        "InDepth", 0x04, Field("Din", 0, 15, PROGRAMS, "Input slices; above 1 only in a reduction")
    ),
    Register(
        "ChCfg",
        0x08,
        Field("InFmt", 0, 2, PROGRAMS, "Element type of source 1", values=Format),
        Field("Src2Fmt", 2, 2, PROGRAMS, "Element type of source 2", values=Format),
        Field("OutFmt", 4, 2, PROGRAMS, "Element type of the result", values=Format),
    ),
    Register("Cin", 0x0C, Field("Cin", 0, 17, PROGRAMS, "Input channels in one group")),
    Register("Cout", 0x10, Field("Cout", 0, 17, PROGRAMS, "Output channels in one group")),
    Register(
        "OutDim",
        0x14,
        Field("Wout", 0, 15, PROGRAMS, "Steps along a row, ahead of any reduction or transpose"),
        Field("Hout", 16, 15, PROGRAMS, "Steps down a column, likewise"),
    ),
    Register("OutDepth", 0x18, Field("Dout", 0, 15, PROGRAMS, "Equals Din")),
    Register(
        "ConvCfg",
        0x1C,
        Field("Kw", 0, 5, PROGRAMS, "Kernel width"),
        Field("Kh", 5, 5, PROGRAMS, "Kernel height"),
        Field("OCGSize", 10, 3, PROGRAMS, "log2 of a core's channels in a round", allowed=range(6)),
        Field("Sx", 13, 2, PROGRAMS, "Horizontal stride", allowed=(1, 2)),
        Field("Sy", 15, 2, PROGRAMS, "Vertical stride", allowed=(1, 2)),
        Field("Px", 17, 5, PROGRAMS, "Columns of padding left of the input"),
        Field("Py", 22, 5, PROGRAMS, "Rows of padding above the input"),
        Field(
            "Ox",
            28,
            2,
            PROGRAMS,
            "Output columns for each step, each with a kernel",
            allowed=(1, 2),
        ),
        Field("Oy", 30, 2, PROGRAMS, "Output rows for each step, likewise", allowed=(1, 2)),
    ),
    Register("DepthCfg", 0x20, Field("Value", 0, 16, UNKNOWN, "0x2041 in every known program")),
    Register(
        "GroupConvCfg",
        0x24,
        Field("NumGroups", 0, 13, PROGRAMS, "How often the task repeats, a group stride further"),
        Field("UnicastEn", 14, 1, PROGRAMS, "Each output channel has input channels of its own"),
        Field("ElemMultMode", 15, 1, NAMED, "Clear in every known program", allowed=(0,)),
        Field("UnicastCin", 16, 16, PROGRAMS, "Input channels for each output, with UnicastEn"),
    ),
    Register("TileCfg", 0x28, Field("TileHeight", 0, 15, PROGRAMS, "Rows of steps in one tile")),
    Register(
        "PatchCfg",
        0x2C,
        Field("PatchWidth", 0, 4, UNKNOWN, "Set in planar tasks; perhaps log2 of a width"),
        Field("PatchHeight", 4, 4, UNKNOWN, "Set in planar tasks; perhaps log2 of a height"),
    ),
    Register(
        "Broadcast",
        0x30,
        Field("Src1W", 0, 1, PROGRAMS, "Source 1 has one column, which repeats"),
        Field("Src1H", 1, 1, PROGRAMS, "Source 1 has one row, which repeats"),
        Field("Src1D", 2, 1, ASSUMED, "Source 1 has one slice, which repeats"),
        Field("Src1C", 3, 1, PROGRAMS, "Source 1 has one channel, which repeats"),
        Field("Src2W", 4, 1, PROGRAMS, "Source 2 has one column, which repeats"),
        Field("Src2H", 5, 1, PROGRAMS, "Source 2 has one row, which repeats"),
        Field("Src2D", 6, 1, ASSUMED, "Source 2 has one slice, which repeats"),
        Field("Src2C", 7, 1, PROGRAMS, "Source 2 has one channel, which repeats"),
        Field("Src1Transposed", 8, 1, PROGRAMS, "A planar source 1 lies with C and W exchanged"),
        Field("Src2Transposed", 9, 1, PROGRAMS, "Source 2 lies with C and W exchanged"),
        Field("ResultTransposed", 10, 1, PROGRAMS, "Store a planar result with C and W exchanged"),
    ),
    Register(
        "Cfg",
        0x34,
        Field("SourceSelect", 0, 2, PROGRAMS, "3: both sources by DMA; 2: only source 2; else 1"),
        Field(
            "SmallSourceMode", 2, 1, PROGRAMS, "Slots of a compressed tap come in fours, not twos"
        ),
        Field("TaskType", 4, 3, PROGRAMS, "Which engine runs, and how", values=TaskType),
        Field("ShPref", 8, 3, NAMED, "Hint: preferred shape of a work unit"),
        Field("ShMin", 12, 3, NAMED, "Hint: least shape of a work unit"),
        Field("ShMax", 16, 3, NAMED, "Hint: greatest shape of a work unit"),
        Field("ActiveNE", 19, 3, PROGRAMS, "log2 of the number of cores at work"),
        Field("ContextSwitchIn", 22, 1, NAMED, "Scheduling flag"),
        Field("ContextSwitchOut", 24, 1, NAMED, "Scheduling flag"),
        Field("AccDoubleBufEn", 26, 1, NAMED, "Hint: drain accumulators while others sum"),
        Field("OutputTranspose", 28, 1, PROGRAMS, "Store a neural result with C and W exchanged"),
    ),
    Register(
        "TaskInfo",
        0x38,
        Field("TaskID", 0, 16, NAMED, "Bookkeeping"),
        Field("TaskQ", 16, 4, NAMED, "Bookkeeping"),
        Field("NID", 20, 8, NAMED, "1 in neural tasks, 0 in planar ones"),
    ),
    Register("DPE", 0x3C, Field("Category", 0, 4, NAMED, "0 or 1 in known programs")),
)
