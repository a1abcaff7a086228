"""Turns tasks into descriptors, with the values that Apple's compiler writes, and links them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...hdl.registers import (
    Format,
    NeuralOpMode,
    NonlinearMode,
    Placement,
    Reduction,
    SecondSource,
    TaskType,
)
from ..formats.descriptor import Descriptor
from ..formats.program import Program
from .tasks import NeuralTask, Operand, PlanarTask, Task

__all__ = ["assemble", "encode"]

Fields = dict[str, int]

# Words that are alike in Apple's programs and bear on no result: event masks and cache hints.
_CUSTOMARY: Fields = {
    "Header.LogEvents": 0x400,
    "Common.InDepth": 1,
    "Common.OutDepth": 1,
    "Common.ConvCfg.Ox": 1,
    "Common.ConvCfg.Oy": 1,
    "Common.DepthCfg": 0x2041,
    "TileDMASrc.DMAConfig": 0x8880,
    "TileDMASrc.Src2DMAConfig": 0x8880,
    "TileDMASrc.Fmt": 0x0100_0000,
    "TileDMASrc.Extra": 0x100,
    "L2.SourceCfg": 0x140,
    "L2.ResultCfg": 0x140,
    "NE.KernelCfg": 0x80,
    "NE.MACCfg.Bit20": 1,
    "TileDMADst.DMAConfig": 0xC0,
    "TileDMADst.Fmt": 0x0100_0000,
    **{f"KernelDMASrc.CoeffDMAConfig[{lane}]": 0x80 for lane in range(16)},
}
_LAST_TASK: Fields = {"Header.LogEvents": 0x422, "Header.DebugLogEvents": 0xFFF86A}
_BINARY_POINT = 28


def assemble(tasks: Sequence[Task], *, kernel: bytes = b"", **attributes: Any) -> Program:
    """A program that runs `tasks`, which are staged. The keywords are those of `Program`.

    The tasks' coefficients are placed behind the constants in `kernel`, a whole number of lines.
    """
    constants, size = [kernel], len(kernel)
    offsets: dict[bytes, int] = {b"": 0}
    descriptors = []
    for index, task in enumerate(tasks):
        data = task.kernel.data if isinstance(task, NeuralTask) else b""
        if data not in offsets:
            offsets[data], size = size, size + len(data)
            constants.append(data)
        ring = tasks[index + 1].source.staging if index + 1 < len(tasks) else None
        if task.result.placement == Placement.CHAINED and ring:
            task = replace(task, result=replace(task.result, **ring._asdict()))
        descriptors.append(encode(task, offsets[data]))
    descriptors[-1].update(_LAST_TASK)
    return Program.from_tasks(descriptors, kernel=b"".join(constants), **attributes)


def encode(task: Task, kernel_offset: int = 0) -> Descriptor:
    """The descriptor of a staged task whose coefficients start `kernel_offset` past their BAR."""
    descriptor = Descriptor(_CUSTOMARY)
    descriptor.update(_geometry(task))
    for number, source in enumerate(task.sources().values(), 1):
        descriptor.update(_source(source, number))
    descriptor.update(_result(task.result))
    if isinstance(task, NeuralTask):
        descriptor.update(_neural(task) | _coefficients(task, kernel_offset))
    elif isinstance(task, PlanarTask):
        descriptor.update(_planar(task))
    return descriptor


def _under(prefix: str, **fields: int) -> Fields:
    return {f"{prefix}.{name}": value for name, value in fields.items()}


def _bits(value: float, dtype: str = "<f2") -> int:
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")


def _geometry(task: Task) -> Fields:
    (kh, kw), (sy, sx), (py, px) = task.window
    return {
        **_under("Common.InDim", Win=task.input.width, Hin=task.input.height),
        **_under("Common.OutDim", Wout=task.output.width, Hout=task.output.height),
        **_under("Common.ChCfg", InFmt=task.source.format, OutFmt=task.result.format),
        **_under("Common.ConvCfg", Kw=kw, Kh=kh, Sx=sx, Sy=sy, Px=px, Py=py),
        **_under("Common.GroupConvCfg", NumGroups=task.groups, UnicastCin=1),
        "Common.Cin.Cin": task.input.channels,
        "Common.Cout.Cout": task.output.channels,
        "Common.TileCfg.TileHeight": task.tile_height,
        "Common.Cfg.SourceSelect": 1,
    }


def _in_l2(base: str, strides: str, operand: Operand) -> Fields:
    return {
        f"L2.{base}Base.Addr": operand.base,
        f"L2.{strides}ChannelStride.Stride": operand.channel,
        f"L2.{strides}RowStride.Stride": operand.row,
        f"L2.{strides}GroupStride.Stride": operand.group,
    }


def _in_dram(prefix: str, operand: Operand) -> Fields:
    return {
        f"{prefix}BaseAddr.Addr": operand.base,
        f"{prefix}PlaneStride.Stride": operand.channel,
        f"{prefix}RowStride.Stride": operand.row,
        f"{prefix}GroupStride.Stride": operand.group,
    }


def _memory_format(operand: Operand) -> int:
    """The low half of a DMA's Fmt word. Only the value for fp16 is known from Apple's programs."""
    return 0x2031 if operand.format == Format.FP16 else 0x30 | operand.format << 12


def _source(source: Operand, number: int) -> Fields:
    first = number == 1
    name = "Source" if first else "Src2"
    fields: Fields = {f"Common.Broadcast.Src{number}{a.upper()}": 1 for a in source.broadcast}
    if first:
        fields["L2.SourceCfg.SourceType"] = source.placement
    if source.placement == Placement.RESIDENT:
        return fields | _in_l2(name, name, source)
    if source.staging is None:
        raise ValueError("a source outside L2 needs a staging area: call `stage` first")
    fields |= _in_l2(name, name, Operand(Placement.RESIDENT, *source.staging))
    if source.placement == Placement.CHAINED:
        return fields
    fields |= {"Header.Flags.SrcLoc": 1, "TileDMASrc.DMAConfig": 0x33881}
    fields |= {f"Header.Bars.RBase{number - 1}": source.bar, f"Header.Bars.RBE{number - 1}": 1}
    if first:
        fields["TileDMASrc.Fmt"] = 0x0100_0000 | _memory_format(source)
        return fields | _in_dram("TileDMASrc.", source)
    fields |= {"TileDMASrc.Fmt.FmtMode": 1, "TileDMASrc.Src2Fmt": 0x2030, "L2.SourceCfg.Src2DMA": 1}
    return fields | _in_dram("TileDMASrc.Src2", source)


def _result(result: Operand) -> Fields:
    fields: Fields = {"L2.ResultCfg.ResultType": result.placement}
    if result.placement != Placement.DMA:
        return fields | _in_l2("Result", "ConvResult", result)
    return {
        **fields,
        **_in_dram("TileDMADst.", result),
        **_under("Header.Bars", WBase=result.bar, WBE=1),
        **_under("TileDMADst.DMAConfig", En=1, L2BfrMode=1),
        "TileDMADst.Fmt": 0x0130_0000 | _memory_format(result),
        "Header.Flags.DstLoc": 1,
        "L2.ResultCfg.L2BfrMode": 1,
    }


def _neural(task: NeuralTask) -> Fields:
    kernel = task.kernel
    active = kernel.cores.bit_length() - 1
    sums = kernel.has_weights or kernel.has_bias or task.accumulate or task.accumulator_bias != 0
    activation = NonlinearMode.RELU if task.relu else NonlinearMode.NONE
    return {
        **_under("Common.Cfg", ActiveNE=active, OutputTranspose=task.transpose),
        **_under(
            "Common.GroupConvCfg",
            UnicastEn=task.unicast_inputs > 0 or not kernel.has_weights,
            UnicastCin=task.unicast_inputs or 1,
        ),
        **_under(
            "NE.MACCfg",
            OpMode=NeuralOpMode.CONVOLVE if sums else NeuralOpMode.BYPASS,
            KernelMode=not kernel.has_weights,
            BiasMode=kernel.has_bias,
            BinaryPoint=_BINARY_POINT,
            NonlinearMode=NonlinearMode.TABLE if kernel.has_table else activation,
        ),
        **_under("NE.KernelCfg", KernelFmt=kernel.format, SparseFmt=kernel.sparse),
        **_under("NE.PostScale", PostScale=_bits(task.post_scale), PostRightShift=task.post_shift),
        "NE.AccBias.AccBias": _bits(task.accumulator_bias),
        "Common.ConvCfg.OCGSize": kernel.block_channels.bit_length() - 1,
        "Common.TaskInfo.NID": 1,
        "Header.Bars.ENE": active + 1,
    }


def _coefficients(task: NeuralTask, kernel_offset: int) -> Fields:
    kernel = task.kernel
    fields = _under("KernelDMASrc.Cfg", En=bool(kernel.spans), Sparse=kernel.sparse)
    if kernel.spans and kernel.bar is not None:
        fields |= _under("Header.KernelBars", KBase0=kernel.bar, KBE0=1)
    if kernel.writer is not None:
        fields |= {"Header.Dependency.DTID": kernel.writer, "NE.KernelCfg.Bit16": 1}
    for lane, (offset, size) in enumerate(kernel.spans):
        fields |= _under(f"KernelDMASrc.CoeffDMAConfig[{lane}]", En=1, FromL2=kernel.bar is None)
        fields[f"KernelDMASrc.CoeffBaseAddr[{lane}].Addr"] = kernel_offset + offset
        fields[f"KernelDMASrc.CoeffBfrSize[{lane}].MemBfrSize"] = size
    return fields


def _planar(task: PlanarTask) -> Fields:
    second = SecondSource.NEGATED if task.negate_second else SecondSource.PLAIN
    fields = {
        **_under(
            "PE.Cfg",
            Reduction=task.reduction,
            OpMode=task.operation,
            ReluEn=task.relu,
            Cond=task.absolute,
            AfterReduction=task.reciprocal,
            SecSrc=second if task.second else SecondSource.NONE,
        ),
        **_under("PE.BiasScale", Bias=_bits(task.bias), Scale=_bits(task.scale)),
        **_under("Common.PatchCfg", PatchWidth=4, PatchHeight=3),
        "PE.PreScale.PreScale": _bits(task.pre_scale),
        "PE.FinalScale.FinalScale": _bits(task.final_scale, "<f4"),
        "Common.Cfg.TaskType": task.type,
        "Common.Broadcast.Src2Transposed": task.type == TaskType.SCALE_BIAS,
        "L2.L2Cfg.PaddingMode": task.type == TaskType.POOL or task.reduction == Reduction.MAX,
    }
    if task.second:
        fields["Common.ChCfg.Src2Fmt"] = task.second.format
        if task.second.placement == Placement.DMA:
            fields["Common.Cfg.SourceSelect"] = 2 + (task.source.placement == Placement.DMA)
    return fields
