"""What a program's tasks read and write in DRAM, BAR by BAR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...hdl.registers import Format, NonlinearMode, Placement, SecondSource, TaskType
from ..formats.descriptor import Descriptor
from ..formats.kernel import FORMATS

__all__ = [
    "Access",
    "Traffic",
    "has_second_source",
    "is_neural",
    "is_reduction",
    "sources_by_dma",
    "stream_end",
    "streams",
    "traffic",
    "writes_by_dma",
]

_BY_DMA = (Placement.KEPT, Placement.DMA)
_DTYPES: dict[int, str] = {code: dtype.name for dtype, code in FORMATS.items()}
_MAX_CORES = 16


class Access(NamedTuple):
    start: int  # the offset from the BAR of the first element
    end: int  # and of the first byte past the last
    dtype: str | None  # None for coefficient streams, which count from the BAR


class Traffic(NamedTuple):
    read: dict[int, list[Access]]
    written: dict[int, list[Access]]


def traffic(tasks: Sequence[Descriptor]) -> Traffic:
    read, written = defaultdict(list), defaultdict(list)
    for task in tasks:
        for number in sources_by_dma(task):
            if task[f"Header.Bars.RBE{number - 1}"]:
                read[task[f"Header.Bars.RBase{number - 1}"]].append(_source(task, number))
        if task["Header.KernelBars.KBE0"] and (end := stream_end(task)):
            read[task["Header.KernelBars.KBase0"]].append(Access(0, end, None))
        if writes_by_dma(task) and task["Header.Bars.WBE"]:
            written[task["Header.Bars.WBase"]].append(_result(task))
    return Traffic(dict(read), dict(written))


def is_neural(task: Descriptor) -> bool:
    return task["Common.Cfg.TaskType"] == TaskType.NEURAL


def is_reduction(task: Descriptor) -> bool:
    return task["Common.Cfg.TaskType"] in (TaskType.REDUCE, TaskType.BINARY_REDUCE)


def streams(task: Descriptor) -> list[int]:
    """The cores that fetch a coefficient stream."""
    if not is_neural(task):
        return []
    heads = task["NE.MACCfg.BiasMode"] or task["NE.MACCfg.PostScaleMode"]
    if (
        task["NE.MACCfg.KernelMode"]
        and not heads
        and task["NE.MACCfg.NonlinearMode"] != NonlinearMode.TABLE
    ):
        return []
    cores = min(1 << task["Common.Cfg.ActiveNE"], task["Common.Cout.Cout"], _MAX_CORES)
    return [core for core in range(cores) if task[f"KernelDMASrc.CoeffDMAConfig[{core}].En"]]


def stream_end(task: Descriptor) -> int:
    """How far past their BAR the task's streams reach."""
    ends = (
        task[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"]
        + task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"]
        for core in streams(task)
        if not task[f"KernelDMASrc.CoeffDMAConfig[{core}].FromL2"]
    )
    return max(ends, default=0)


def writes_by_dma(task: Descriptor) -> bool:
    return task["L2.ResultCfg.ResultType"] in _BY_DMA


def has_second_source(task: Descriptor) -> bool:
    combines = task["Common.Cfg.TaskType"] == TaskType.BINARY or is_reduction(task)
    return combines and task["PE.Cfg.SecSrc"] != SecondSource.NONE


def sources_by_dma(task: Descriptor) -> Iterator[int]:
    if task["L2.SourceCfg.SourceType"] in _BY_DMA:
        yield 1
    if has_second_source(task) and task["L2.SourceCfg.Src2Type"] in _BY_DMA:
        yield 2


def _source(task: Descriptor, number: int) -> Access:
    sizes = {"D": "InDepth.Din", "C": "Cin.Cin", "H": "InDim.Hin", "W": "InDim.Win"}
    slides = task["Common.Cfg.TaskType"] in (TaskType.NEURAL, TaskType.POOL)  # so never broadcasts
    shape = [
        1 if task[f"Common.Broadcast.Src{number}{axis}"] and not slides else task[f"Common.{size}"]
        for axis, size in sizes.items()
    ]
    prefix, kind = ("", "InFmt") if number == 1 else ("Src2", "Src2Fmt")
    return _access(task, "TileDMASrc", prefix, kind, shape)


def _result(task: Descriptor) -> Access:
    height, width = task["Common.OutDim.Hout"], task["Common.OutDim.Wout"]
    transposed = task["Common.Broadcast.ResultTransposed"]
    if is_neural(task):
        height, width = height * task["Common.ConvCfg.Oy"], width * task["Common.ConvCfg.Ox"]
        transposed = task["Common.Cfg.OutputTranspose"]
    elif is_reduction(task):
        height = width = 1
    shape = [task["Common.Cout.Cout"], height, width]
    return _access(task, "TileDMADst", "", "OutFmt", [1, *(shape[::-1] if transposed else shape)])


def _access(task: Descriptor, block: str, prefix: str, kind: str, shape: list[int]) -> Access:
    (slices, channels, rows, width), interleave = shape, task[f"{block}.Fmt.Interleave"] or 1
    planes, member = divmod(max(channels - 1, 0), interleave)
    counts = {"Group": task["Common.GroupConvCfg.NumGroups"], "Depth": slices, "Row": rows}
    last_row = sum(
        max(count - 1, 0) * task[f"{block}.{prefix}{axis}Stride.Stride"]
        for axis, count in {**counts, "Plane": planes + 1}.items()
    )
    code = task[f"Common.ChCfg.{kind}"]
    row_bytes = ((width - 1) * interleave + member + 1) * (2 if code == Format.FP16 else 1)
    start = task[f"{block}.{prefix}BaseAddr.Addr"]
    return Access(start, start + last_row + row_bytes, _DTYPES.get(code))
