"""Compares the tensors that a container or a layout declares with what the tasks do to DRAM."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...hdl.config import LINE_BYTES
from ...hdl.registers import Format, Placement, TaskType
from ..formats.descriptor import Descriptor
from ..formats.program import SCRATCH_BAR, Program

__all__ = ["misfits"]


def misfits(program: Program, tasks: Sequence[Descriptor]) -> Iterator[str]:
    """A sentence for each declared tensor that cannot be what the tasks read or write."""
    read, written = defaultdict(list), defaultdict(list)
    for task in tasks:
        if task["L2.SourceCfg.SourceType"] == Placement.DMA and task["Header.Bars.RBE0"]:
            read[task["Header.Bars.RBase0"]].append(task)
        if task["L2.ResultCfg.ResultType"] == Placement.DMA and task["Header.Bars.WBE"]:
            written[task["Header.Bars.WBase"]].append(task)

    for tensor in program.outputs:
        if tensor.bar not in written:
            others = ", ".join(map(str, sorted(written)))
            yield (
                f"output {tensor.name!r} is on BAR {tensor.bar}, which no task writes"
                + (f"; they write BAR {others}, and a layout can bind it" if others else "")
            )
        elif tensor.end > (end := max(map(_result_end, written[tensor.bar]))) + LINE_BYTES:
            yield f"output {tensor.name!r} spans {tensor.end} bytes, but the tasks write only {end}"

    for bar in sorted(read.keys() - written.keys()):
        tensors = [tensor for tensor in program.inputs if tensor.bar == bar]
        if not tensors:
            if bar >= SCRATCH_BAR and bar not in program.buffer_sizes():
                yield f"the tasks read BAR {bar}, and no input is on it"
            continue
        names = ", ".join(repr(tensor.name) for tensor in tensors)
        size, end = max(tensor.end for tensor in tensors), max(map(_source_end, read[bar]))
        if end > size + LINE_BYTES:
            yield f"input {names} spans {size} bytes, but the tasks read {end}"
        floating = {task["Common.ChCfg.InFmt"] == Format.FP16 for task in read[bar]}
        if not floating & {tensor.dtype == "float16" for tensor in tensors}:
            yield f"input {names} is {tensors[0].dtype}, but the tasks read another type"


def _source_end(task: Descriptor) -> int:
    counts = (
        1 if task[f"Common.Broadcast.Src1{axis}"] else task[f"Common.{size}"]
        for axis, size in (("C", "Cin.Cin"), ("H", "InDim.Hin"), ("W", "InDim.Win"))
    )
    return _end(task, "TileDMASrc", "InFmt", *counts)


def _result_end(task: Descriptor) -> int:
    counts = [task[f"Common.{size}"] for size in ("Cout.Cout", "OutDim.Hout", "OutDim.Wout")]
    neural = task["Common.Cfg.TaskType"] == TaskType.NEURAL
    order = counts[::-1] if neural and task["Common.Cfg.OutputTranspose"] else counts
    return _end(task, "TileDMADst", "OutFmt", *order)


def _end(task: Descriptor, block: str, kind: str, planes: int, rows: int, width: int) -> int:
    counts = {"Group": task["Common.GroupConvCfg.NumGroups"], "Plane": planes, "Row": rows}
    last_row = sum((n - 1) * task[f"{block}.{axis}Stride.Stride"] for axis, n in counts.items())
    element = 2 if task[f"Common.ChCfg.{kind}"] == Format.FP16 else 1
    return task[f"{block}.BaseAddr.Addr"] + max(last_row, 0) + width * element
