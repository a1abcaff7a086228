"""Turns a task into a descriptor, with the values that Apple's compiler writes."""

import numpy as np

from ...hdl.registers import (
    AfterReduction,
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
from ..formats.descriptor import Descriptor
from .tasks import NeuralTask, Operand, PlanarTask, Staging, Task

__all__ = ["encode"]

Fields = dict[str, int]

# Words that are alike in Apple's programs and bear on no result: event masks and cache hints.
_CUSTOMARY: Fields = {
    "Header.LogEvents": 0x400,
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
    **{f"KernelDMASrc.CoeffDMAConfig[{core}]": 0x80 for core in range(16)},
}
_BY_DMA = (Placement.DMA, Placement.KEPT)


def encode(task: Task, kernel_offset: int = 0) -> Descriptor:
    """The descriptor of a staged task whose coefficients start `kernel_offset` past their BAR."""
    descriptor = Descriptor(_CUSTOMARY)
    descriptor.update(_geometry(task))
    for number, source in enumerate(task.sources().values(), 1):
        descriptor.update(_source(source, number))
    descriptor.update(_result(task.result) | _dependencies(task))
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
        "Common.InDepth.Din": task.depth,
        "Common.OutDepth.Dout": task.depth,
        "Common.Cin.Cin": task.input.channels,
        "Common.Cout.Cout": task.output.channels,
        "Common.TileCfg.TileHeight": task.tile_height,
        "Common.Cfg.SourceSelect": 1,
    }


def _dependencies(task: Task) -> Fields:
    loads = any(source.placement in _BY_DMA for source in task.sources().values())
    waits = {"TileDMASrc.DMAConfig.DependencyMode": loads and not task.loads_ahead}
    return {**waits, **{f"L2.{alias}": 1 for alias in task.aliases}}


def _padding(task: Task, maximum: bool) -> Fields:
    usual = PaddingMode.NEUTRAL if maximum else PaddingMode.ZERO
    return {"L2.L2Cfg.PaddingMode": usual if task.padding_mode is None else task.padding_mode}


def _in_l2(base: str, strides: str, operand: Operand | Staging) -> Fields:
    return {
        f"L2.{base}Base.Addr": operand.base,
        f"L2.{strides}ChannelStride.Stride": operand.channel,
        f"L2.{strides}RowStride.Stride": operand.row,
        f"L2.{strides}DepthStride.Stride": operand.depth,
        f"L2.{strides}GroupStride.Stride": operand.group,
    }


def _in_dram(prefix: str, operand: Operand) -> Fields:
    return {
        f"{prefix}BaseAddr.Addr": operand.base,
        f"{prefix}PlaneStride.Stride": operand.channel,
        f"{prefix}RowStride.Stride": operand.row,
        f"{prefix}DepthStride.Stride": operand.depth,
        f"{prefix}GroupStride.Stride": operand.group,
    }


def _memory_format(operand: Operand) -> int:
    """A DMA's Fmt word. Only the low half for fp16 is known from Apple's programs."""
    low = 0x2031 if operand.format == Format.FP16 else 0x30 | operand.format << 12
    return operand.interleave << 24 | low


def _source(source: Operand, number: int) -> Fields:
    first = number == 1
    name = "Source" if first else "Src2"
    fields: Fields = {f"Common.Broadcast.Src{number}{a.upper()}": 1 for a in source.broadcast}
    fields[f"Common.Broadcast.Src{number}Transposed"] = source.transposed
    fields[f"L2.SourceCfg.{name}Type"] = source.placement
    if source.placement == Placement.RESIDENT:
        return fields | _in_l2(name, name, source)
    if source.staging is None:
        raise ValueError("a source outside L2 needs a staging area: call `stage` first")
    fields |= _in_l2(name, name, source.staging)
    if source.placement == Placement.CHAINED:
        return fields
    fields |= {"Header.Flags.SrcLoc": 1, "TileDMASrc.DMAConfig": 0x33881}
    fields["L2.SourceCfg.DMAInterleave"] = source.interleave
    fields |= {f"Header.Bars.RBase{number - 1}": source.bar, f"Header.Bars.RBE{number - 1}": 1}
    if first:
        fields["TileDMASrc.Fmt"] = _memory_format(source)
        return fields | _in_dram("TileDMASrc.", source)
    fields |= _under("TileDMASrc.Fmt", FmtMode=1, Interleave=source.interleave)
    fields["TileDMASrc.Src2Fmt"] = _memory_format(source) & 0xFFFE
    return fields | _in_dram("TileDMASrc.Src2", source)


def _result(result: Operand) -> Fields:
    fields: Fields = {"L2.ResultCfg.ResultType": result.placement}
    if result.placement not in _BY_DMA:
        return fields | _in_l2("Result", "ConvResult", result)
    passes = result.placement == Placement.DMA
    if result.staging and not passes:
        fields |= _in_l2("Result", "ConvResult", result.staging)
    return {
        **fields,
        **_in_dram("TileDMADst.", result),
        **_under("Header.Bars", WBase=result.bar, WBE=1),
        **_under("TileDMADst.DMAConfig", En=1, L2BfrMode=passes),
        "TileDMADst.Fmt": 0x0030_0000 | _memory_format(result),
        "Header.Flags.DstLoc": 1,
        **_under("L2.ResultCfg", L2BfrMode=passes, DMAInterleave=result.interleave),
    }


def _neural(task: NeuralTask) -> Fields:
    kernel = task.kernel
    gathers = kernel.has_weights or task.unit_weights or task.maximum
    sums = gathers or kernel.has_bias or kernel.has_scales or task.accumulator_bias != 0
    mode = NeuralOpMode.CONVOLVE if sums or task.accumulate else NeuralOpMode.BYPASS
    activation = NonlinearMode.RELU if task.relu else NonlinearMode.NONE
    return {
        **kernel.fields(),
        **_padding(task, task.maximum),
        **_under(
            "Common.GroupConvCfg",
            UnicastEn=task.unicast_inputs > 0 or not gathers,
            UnicastCin=task.unicast_inputs or 1,
        ),
        **_under(
            "NE.MACCfg",
            OpMode=NeuralOpMode.MAXIMUM if task.maximum else mode,
            BinaryPoint=task.binary_point,
            NonlinearMode=NonlinearMode.TABLE if kernel.has_table else activation,
        ),
        **_under("NE.PostScale", PostScale=_bits(task.post_scale), PostRightShift=task.post_shift),
        **_under("NE.AccBias", AccBias=_bits(task.accumulator_bias), AccBiasShift=task.bias_shift),
        "Common.Cfg.OutputTranspose": task.transpose,
        "Common.TaskInfo.NID": 1,
        "Header.Bars.ENE": kernel.cores.bit_length(),
    }


def _coefficients(task: NeuralTask, kernel_offset: int) -> Fields:
    kernel = task.kernel
    fields = _under("KernelDMASrc.Cfg", En=bool(kernel.spans))
    if kernel.spans and kernel.bar is not None:
        fields |= _under("Header.KernelBars", KBase0=kernel.bar, KBE0=1)
    if kernel.writer is not None:
        fields |= {"Header.Dependency.DTID": kernel.writer, "NE.KernelCfg.Bit16": 1}
    for core, (offset, size) in enumerate(kernel.spans):
        fields |= _under(f"KernelDMASrc.CoeffDMAConfig[{core}]", En=1, FromL2=kernel.bar is None)
        fields[f"KernelDMASrc.CoeffBaseAddr[{core}].Addr"] = kernel_offset + offset
        fields[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"] = size
    return fields


def _planar(task: PlanarTask) -> Fields:
    second = SecondSource.NEGATED if task.negate_second else SecondSource.PLAIN
    reduction = Reduction.MAX if task.type == TaskType.POOL else task.reduction
    inverse = AfterReduction.RECIPROCAL_SQRT if task.square_root else AfterReduction.RECIPROCAL
    fields = {
        **_padding(task, reduction == Reduction.MAX),
        **_under(
            "PE.Cfg",
            Reduction=reduction,
            OpMode=PlanarOpMode.SQUARED_SUM if task.square else task.operation,
            ReluEn=task.relu,
            Cond=task.absolute,
            AfterReduction=inverse if task.reciprocal else AfterReduction.NONE,
            FirstSrc=task.negate_first,
            SecSrc=second if task.second else SecondSource.NONE,
        ),
        **_under("PE.BiasScale", Bias=_bits(task.bias), Scale=_bits(task.scale)),
        **_under("Common.PatchCfg", PatchWidth=4, PatchHeight=3),
        **_under("PE.PreScale", PreScale=_bits(task.pre_scale), Epsilon=_bits(task.epsilon)),
        "PE.FinalScale.FinalScale": _bits(task.final_scale, "<f4"),
        "Common.Cfg.TaskType": task.type,
        "Common.Broadcast.ResultTransposed": task.transpose,
    }
    if task.second:
        fields["Common.ChCfg.Src2Fmt"] = task.second.format
        if task.second.placement in _BY_DMA:
            fields["Common.Cfg.SourceSelect"] = 2 + (task.source.placement in _BY_DMA)
    return fields
