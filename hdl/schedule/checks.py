"""The rules that a task must meet before it runs. A field that it does not use never faults."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value

from ..config import Config
from ..interface import Cause, Task
from ..registers import Format, NeuralOpMode, Placement, PlanarOpMode, TaskType
from .plan import Plan

__all__ = ["Violation", "chain_mismatch", "depends_on", "violations"]

Violation = tuple[Cause, str, Value]  # the cause, the field to blame, and whether it holds

_BINARY_POINT = 28  # the only value that has been characterised
_LARGEST_BLOCK_LOG2 = 5
_ALWAYS = Const(1)


def violations(config: Config, task: Task, plan: Plan, cramped: Value) -> list[Violation]:
    """Every rule, the most telling first."""

    def read(path: str) -> Any:
        return reduce(getitem, path.split("."), task.registers)

    return [
        *((Cause.ZERO_DIMENSION, path, used & (read(path) == 0)) for path, used in _sizes(plan)),
        *(
            (Cause.UNIMPLEMENTED, path, test(read(path)))
            for path, test in _modes(config, task, plan)
        ),
        (
            Cause.UNIMPLEMENTED,
            "KernelDMASrc.CoeffDMAConfig[0].FromL2",
            _lacks_l2_path(config, task, plan),
        ),
        *((Cause.DMA_DISABLED, path, off) for path, off in _transfers(task, plan)),
        (Cause.STAGING_TOO_SMALL, "L2.SourceChannelStride.Stride", cramped[0]),
        (Cause.STAGING_TOO_SMALL, "L2.Src2ChannelStride.Stride", cramped[1]),
    ]


def _sizes(plan: Plan) -> Iterator[tuple[str, Value]]:
    for name in (
        *("InDim.Win", "InDim.Hin", "InDepth.Din", "Cin.Cin"),
        *("OutDim.Wout", "OutDim.Hout", "OutDepth.Dout", "Cout.Cout"),
        *("GroupConvCfg.NumGroups", "TileCfg.TileHeight"),
    ):
        yield f"Common.{name}", _ALWAYS
    convolves = plan.neural & plan.convolution.has_kernel
    for axis in "wh":
        yield f"Common.ConvCfg.K{axis}", convolves | plan.planar.pools
    for axis in "xy":
        yield f"Common.ConvCfg.S{axis}", plan.neural | plan.planar.pools
    yield "Common.GroupConvCfg.UnicastCin", convolves & plan.convolution.unicast


def _modes(config: Config, task: Task, plan: Plan) -> Iterator[tuple[str, Any]]:
    """Each field, and a test of its value that is true if we do not implement it."""
    conv, planar, neural = plan.convolution, plan.planar, plan.neural
    kind = task.registers.Common.Cfg.TaskType
    convolves, bypasses = neural & conv.has_kernel, neural & conv.core.bypass
    may_combine = kind.matches(TaskType.BINARY, TaskType.REDUCE)
    by_dma = plan.source1.placement == Placement.DMA

    yield "Common.Cfg.TaskType", lambda value: value > max(TaskType)
    for depth in "InDepth.Din", "OutDepth.Dout":
        yield f"Common.{depth}", lambda value: value > 1
    for name in "InFmt", "OutFmt":
        yield (
            f"Common.ChCfg.{name}",
            lambda value: (value > Format.FP16) | ~neural & (value != Format.FP16),
        )
    for axis in "xy":
        yield f"Common.ConvCfg.S{axis}", lambda value: (neural | planar.pools) & (value > 2)
        yield f"Common.ConvCfg.O{axis}", lambda value: neural & (value != 1)
    for name in "SourceCfg.SourceType", "ResultCfg.ResultType":
        yield f"L2.{name}", lambda value: ~value.matches(*Placement)
    yield (
        "TileDMASrc.Fmt.Interleave",
        lambda value: by_dma & _has_format(task, "TileDMASrc") & (value != 1),
    )
    stores = (plan.result.placement == Placement.DMA) & _has_format(task, "TileDMADst")
    yield "TileDMADst.Fmt.Interleave", lambda value: stores & (value != 1)
    for name in "L2.L2Cfg.InputReLU", "Common.GroupConvCfg.ElemMultMode":
        yield name, lambda value: value

    yield "Common.ConvCfg.OCGSize", lambda value: neural & (value > _LARGEST_BLOCK_LOG2)
    yield "Common.Cfg.ActiveNE", lambda value: neural & (value >= config.cores.bit_length())
    yield (
        "NE.MACCfg.OpMode",
        lambda value: neural & ~value.matches(*NeuralOpMode) | bypasses & conv.has_kernel,
    )
    yield "NE.MACCfg.BiasMode", lambda value: bypasses & value
    yield "NE.MACCfg.BinaryPoint", lambda value: neural & ~bypasses & (value != _BINARY_POINT)
    yield "NE.AccBias.AccBiasShift", lambda value: neural & ~bypasses & (value != 0)
    yield "NE.KernelCfg.KernelFmt", lambda value: convolves & (value > Format.FP16)
    yield "NE.KernelCfg.PalettizedEn", lambda value: convolves & value
    for name in "MatrixBiasEn", "PostScaleMode":
        yield f"NE.MACCfg.{name}", lambda value: neural & value
    yield "NE.MACCfg.NonlinearMode", lambda value: neural & (value == 3)

    yield "PE.Cfg.FirstSrc", lambda value: ~neural & value
    yield "PE.Cfg.SecSrc", lambda value: may_combine & (value == 1)
    yield (
        "PE.Cfg.OpMode",
        lambda value: may_combine & planar.has_source2 & (value > max(PlanarOpMode)),
    )
    yield "PE.Cfg.Reduction", lambda value: planar.reduces & value[0]
    yield "PE.Cfg.AfterReduction", lambda value: planar.reduces & value[1]
    yield "L2.SourceCfg.Src2DMA", lambda value: (kind == TaskType.SCALE_BIAS) & value


def _has_format(task: Task, block: str, register: str = "Fmt") -> Value:
    return task.registers[block][register].as_value().any()


def _lacks_l2_path(config: Config, task: Task, plan: Plan) -> Value:
    lanes = task.registers.KernelDMASrc.CoeffDMAConfig
    return (
        plan.neural & Cat(lane.En & lane.FromL2 for lane in lanes).any() & (not config.l2_to_kmem)
    )


def _transfers(task: Task, plan: Plan) -> Iterator[tuple[str, Value]]:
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
