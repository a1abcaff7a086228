"""The rules that a task must meet before it runs. A field that it does not use never faults."""

import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from operator import getitem

from amaranth.hdl import Cat, Const, Mux, Value

from ..config import Config
from ..interface import Cause, Task
from ..registers import (
    AfterReduction,
    Format,
    NeuralOpMode,
    NonlinearMode,
    Placement,
    PlanarOpMode,
    Reduction,
    SecondSource,
    TaskType,
)
from .plan import Plan

__all__ = ["Violation", "chain_mismatch", "depends_on", "violations"]

Violation = tuple[Cause, str, Value]  # the cause, the field to blame, and whether it holds
_Finding = tuple[str, Value]

_BINARY_POINT = 28  # the only value that has been characterised
_LARGEST_BLOCK_LOG2 = 5
_ALWAYS = Const(1)
_DIMENSIONS = (
    *("InDim.Win", "InDim.Hin", "InDepth.Din", "Cin.Cin"),
    *("OutDim.Wout", "OutDim.Hout", "OutDepth.Dout", "Cout.Cout"),
    *("GroupConvCfg.NumGroups", "TileCfg.TileHeight"),
)


def violations(config: Config, task: Task, plan: Plan, cramped: Value) -> list[Violation]:
    """Every rule, the most telling first."""
    rules = (
        (Cause.ZERO_DIMENSION, _zero_sizes(task, plan)),
        (Cause.UNIMPLEMENTED, _unknown_modes(task, plan)),
        (Cause.UNIMPLEMENTED, _unknown_neural_modes(config, task, plan)),
        (Cause.UNIMPLEMENTED, _unknown_planar_modes(task, plan)),
        (Cause.DMA_DISABLED, _disabled_transfers(task, plan)),
    )
    return [
        *((cause, path, holds) for cause, found in rules for path, holds in found),
        (Cause.STAGING_TOO_SMALL, "L2.SourceChannelStride.Stride", cramped[0]),
        (Cause.STAGING_TOO_SMALL, "L2.Src2ChannelStride.Stride", cramped[1]),
    ]


def _read(task: Task, path: str) -> Value:
    keys = (int(key) if key.isdigit() else key for key in re.findall(r"\w+", path))
    return reduce(getitem, keys, task.registers)


def _unless(task: Task, path: str, used: Value, allowed: Iterable[int]) -> _Finding:
    """A field that is used, and holds none of the allowed values."""
    return path, used & ~_read(task, path).matches(*allowed)


def _zero_sizes(task: Task, plan: Plan) -> Iterator[_Finding]:
    convolves, pools = plan.neural & plan.convolution.has_kernel, plan.planar.pools
    sizes = dict.fromkeys(_DIMENSIONS, _ALWAYS)
    sizes |= dict.fromkeys(("ConvCfg.Kw", "ConvCfg.Kh"), convolves | pools)
    sizes |= dict.fromkeys(("ConvCfg.Sx", "ConvCfg.Sy"), plan.neural | pools)
    sizes["GroupConvCfg.UnicastCin"] = convolves & plan.convolution.unicast
    for name, used in sizes.items():
        yield f"Common.{name}", used & (_read(task, f"Common.{name}") == 0)


def _unknown_modes(task: Task, plan: Plan) -> Iterator[_Finding]:
    unless = partial(_unless, task)
    yield unless("Common.Cfg.TaskType", _ALWAYS, TaskType)
    yield unless("Common.InDepth.Din", _ALWAYS, [1])
    yield unless("Common.OutDepth.Dout", _ALWAYS, [1])
    for name in "InFmt", "OutFmt":
        yield unless(f"Common.ChCfg.{name}", plan.neural, Format)
        yield unless(f"Common.ChCfg.{name}", ~plan.neural, [Format.FP16])
    for name in "Sx", "Sy":
        yield unless(f"Common.ConvCfg.{name}", plan.neural | plan.planar.pools, [1, 2])
    yield unless("L2.SourceCfg.SourceType", _ALWAYS, Placement)
    yield unless("L2.ResultCfg.ResultType", _ALWAYS, Placement)
    for block, operand in ("TileDMASrc", plan.source1), ("TileDMADst", plan.result):
        moves = (operand.placement == Placement.DMA) & _has_format(task, block)
        yield unless(f"{block}.Fmt.Interleave", moves, [1])
    yield unless("L2.L2Cfg.InputReLU", _ALWAYS, [0])
    yield unless("Common.GroupConvCfg.ElemMultMode", _ALWAYS, [0])


def _unknown_neural_modes(config: Config, task: Task, plan: Plan) -> Iterator[_Finding]:
    unless, neural = partial(_unless, task), plan.neural
    convolves = neural & plan.convolution.has_kernel
    bypasses = neural & plan.convolution.core.bypass
    yield unless("Common.ConvCfg.Ox", neural, [1])
    yield unless("Common.ConvCfg.Oy", neural, [1])
    yield unless("Common.ConvCfg.OCGSize", neural, range(_LARGEST_BLOCK_LOG2 + 1))
    yield unless("Common.Cfg.ActiveNE", neural, range(config.cores.bit_length()))
    yield unless("NE.MACCfg.OpMode", neural, NeuralOpMode)
    yield unless("NE.MACCfg.OpMode", convolves, [NeuralOpMode.CONVOLVE])
    yield unless("NE.MACCfg.BiasMode", bypasses, [0])
    yield unless("NE.MACCfg.BinaryPoint", neural & ~bypasses, [_BINARY_POINT])
    yield unless("NE.AccBias.AccBiasShift", neural & ~bypasses, [0])
    yield unless("NE.KernelCfg.KernelFmt", convolves, Format)
    yield unless("NE.KernelCfg.PalettizedEn", convolves, [0])
    yield unless("NE.MACCfg.MatrixBiasEn", neural, [0])
    yield unless("NE.MACCfg.PostScaleMode", neural, [0])
    yield unless("NE.MACCfg.NonlinearMode", neural, NonlinearMode)
    if not config.l2_to_kmem:
        for lane in range(config.cores):
            path = f"KernelDMASrc.CoeffDMAConfig[{lane}]"
            yield unless(f"{path}.FromL2", neural & _read(task, f"{path}.En"), [0])


def _unknown_planar_modes(task: Task, plan: Plan) -> Iterator[_Finding]:
    unless, planar = partial(_unless, task), plan.planar
    kind = task.registers.Common.Cfg.TaskType
    may_combine = kind.matches(TaskType.BINARY, TaskType.REDUCE)
    yield unless("PE.Cfg.FirstSrc", ~plan.neural, [0])
    yield unless("PE.Cfg.SecSrc", may_combine, SecondSource)
    yield unless("PE.Cfg.OpMode", may_combine & planar.has_source2, PlanarOpMode)
    yield unless("PE.Cfg.Reduction", planar.reduces, Reduction)
    yield unless("PE.Cfg.AfterReduction", planar.reduces, AfterReduction)
    yield unless("L2.SourceCfg.Src2Type", kind == TaskType.SCALE_BIAS, [0])


def _has_format(task: Task, block: str) -> Value:
    return task.registers[block].Fmt.as_value().any()


def _disabled_transfers(task: Task, plan: Plan) -> Iterator[_Finding]:
    first, second, result = (
        operand.placement == Placement.DMA for operand in (plan.source1, plan.source2, plan.result)
    )
    yield "TileDMASrc.DMAConfig.En", (first | second) & ~task.registers.TileDMASrc.DMAConfig.En
    yield "TileDMASrc.Fmt.FmtMode", (first | second) & ~_has_format(task, "TileDMASrc")
    yield "TileDMADst.DMAConfig.En", result != task.registers.TileDMADst.DMAConfig.En
    yield "TileDMADst.Fmt.FmtMode", result & ~_has_format(task, "TileDMADst")


def chain_mismatch(producer: Plan, consumer: Plan, task: Task) -> Value:
    """Whether `consumer`, decoded from `task`, cannot take `producer`'s result as it streams by."""
    made, taken, source = producer.sweep, consumer.sweep, consumer.source1
    common = task.registers.Common
    channels = Mux(producer.neural, producer.convolution.out_channels, producer.planar.channels)
    broadcast = common.Broadcast
    pointwise = [
        (axis.kernel == 1) & (axis.pad == 0) & ~axis.stride2 & (axis.output == theirs.output)
        for axis, theirs in ((taken.x, made.x), (taken.y, made.y))
    ]
    agrees = [
        source.placement == Placement.CHAINED,
        consumer.result.placement != Placement.CHAINED,
        consumer.neural != producer.neural,
        consumer.neural | ~(broadcast.Src1W | broadcast.Src1H | broadcast.Src1C),
        ~(producer.planar.reduces | consumer.planar.reduces | consumer.planar.pools),
        ~producer.result.transposed,
        source.width == made.x.output,
        source.height == made.y.output,
        source.channels == channels,
        source.element == producer.result.element,
        taken.groups == made.groups,
        ~(consumer.neural & depends_on(task, producer)),
    ]
    return ~Cat(*pointwise, *agrees).all()


def depends_on(task: Task, earlier: Plan) -> Value:
    """Whether `earlier` writes the coefficients of `task`."""
    header = task.registers.Header
    return header.Flags.TDE & (earlier.tid == header.Dependency.DTID)
