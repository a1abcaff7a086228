"""The rules that a task must meet before it runs. A field that it does not use never faults."""

import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from operator import getitem
from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.utils import exact_log2

from ..config import MAX_CORES, Config
from ..geometry import Result, Source, by_dma, stays_in_l2
from ..interface import Cause, ParsedTask
from ..neural.work import Convolution
from ..registers import BinaryPoint, Format, NeuralOpMode, Placement, Reduction, TaskType, field
from .plan import Plan

__all__ = ["Violation", "chain_mismatch", "depends_on", "is_chained", "violations"]

Violation = tuple[Cause, str, Value]  # the cause, the field to blame, and whether it holds
_Finding = tuple[str, Value]

_ALWAYS = Const(1)
_DIMENSIONS = (
    *("InDim.Win", "InDim.Hin", "InDepth.Din", "Cin.Cin"),
    *("OutDim.Wout", "OutDim.Hout", "OutDepth.Dout", "Cout.Cout"),
    *("GroupConvCfg.NumGroups", "TileCfg.TileHeight"),
)


def violations(
    config: Config, task: ParsedTask, plan: Plan, streams: Any, *, cramped: Value, outside: Value
) -> list[Violation]:
    """Every rule, the most telling first. `cramped` and `outside` are the fitter's."""
    strides = (f"L2.{area}ChannelStride.Stride" for area in ("Source", "Src2"))
    bases = (f"L2.{area}Base.Addr" for area in ("Source", "Src2", "Result"))
    rules = (
        (Cause.ZERO_DIMENSION, _zero_sizes(task, plan)),
        (Cause.UNIMPLEMENTED, _unknown_modes(task, plan)),
        (Cause.UNIMPLEMENTED, _unknown_neural_modes(config, task, plan, streams)),
        (Cause.UNIMPLEMENTED, _unknown_planar_modes(task, plan)),
        (Cause.DMA_DISABLED, _disabled_transfers(task, plan)),
        (Cause.STAGING_TOO_SMALL, zip(strides, cramped, strict=True)),
        (Cause.OUTSIDE_L2, zip(bases, outside, strict=True)),
    )
    return [(cause, path, holds) for cause, found in rules for path, holds in found]


def _read(task: ParsedTask, path: str) -> Value:
    keys = (int(key) if key.isdigit() else key for key in re.findall(r"\w+", path))
    return reduce(getitem, keys, task.registers)


def _illegal(
    task: ParsedTask, path: str, used: Value, legal: Iterable[int] | None = None
) -> _Finding:
    """A field that is used, and holds none of the legal values: by default, the schema's."""
    return path, used & ~_read(task, path).matches(*(legal or field(path).legal))


def _zero_sizes(task: ParsedTask, plan: Plan) -> Iterator[_Finding]:
    pools = plan.planar.pools
    has_window = plan.neural & (task.registers.NE.MACCfg.OpMode != NeuralOpMode.BYPASS)
    sizes = dict.fromkeys(_DIMENSIONS, _ALWAYS)
    sizes |= dict.fromkeys(("ConvCfg.Kw", "ConvCfg.Kh"), has_window | pools)
    sizes |= dict.fromkeys(("ConvCfg.Sx", "ConvCfg.Sy"), plan.neural | pools)
    sizes["GroupConvCfg.UnicastCin"] = has_window & plan.convolution.unicast
    for name, used in sizes.items():
        yield f"Common.{name}", used & (_read(task, f"Common.{name}") == 0)


def _unknown_modes(task: ParsedTask, plan: Plan) -> Iterator[_Finding]:
    illegal, common = partial(_illegal, task), task.registers.Common
    yield illegal("Common.Cfg.TaskType", _ALWAYS)
    yield illegal("Common.InDepth.Din", ~plan.planar.reduces, [1])
    yield "Common.OutDepth.Dout", common.OutDepth.Dout != common.InDepth.Din
    yield illegal("Common.ChCfg.InFmt", _ALWAYS)
    yield illegal("Common.ChCfg.OutFmt", _ALWAYS)
    yield illegal("Common.ChCfg.OutFmt", ~plan.neural, [Format.FP16])
    for path in "Common.ConvCfg.Sx", "Common.ConvCfg.Sy", "L2.L2Cfg.PaddingMode":
        yield illegal(path, plan.neural | plan.planar.pools)
    for block, moves in _transfers(plan).items():
        yield illegal(f"{block}.Fmt.Interleave", moves & _has_format(task, block))
    yield illegal("Common.GroupConvCfg.ElemMultMode", _ALWAYS)


def _unknown_neural_modes(
    config: Config, task: ParsedTask, plan: Plan, streams: Any
) -> Iterator[_Finding]:
    illegal, neural, core = partial(_illegal, task), plan.neural, plan.convolution.core
    convolves, sums = neural & plan.convolution.has_kernel, neural & ~core.bypass
    for name in "Ox", "Oy", "OCGSize":
        yield illegal(f"Common.ConvCfg.{name}", neural)
    yield illegal("Common.Cfg.ActiveNE", neural, range(MAX_CORES.bit_length()))
    yield illegal("NE.MACCfg.OpMode", neural)
    yield illegal("NE.MACCfg.OpMode", convolves, [NeuralOpMode.CONVOLVE])
    for name in "BiasMode", "PostScaleMode":
        yield illegal(f"NE.MACCfg.{name}", neural & core.bypass, [0])
    integer_kernel = convolves & (core.kernel_format != Format.FP16)
    yield illegal("NE.MACCfg.BinaryPoint", sums)
    yield illegal("NE.MACCfg.BinaryPoint", sums & ~integer_kernel, [BinaryPoint.Q16])
    yield illegal("NE.AccBias.AccBiasShift", sums & core.integer_sum)
    yield illegal("NE.KernelCfg.KernelFmt", convolves)
    yield illegal("NE.KernelCfg.PalettizedBits", neural & core.palettised)
    yield illegal("NE.KernelCfg.SparseBinary", neural & core.sparse & ~core.palettised, [0])
    yield illegal("NE.MACCfg.MatrixBiasEn", neural)
    yield illegal("NE.MACCfg.NonlinearMode", neural)
    in_place = _spoils_turns(config, plan.convolution, plan.source1, plan.result)
    yield "Common.Cfg.ActiveNE", neural & in_place
    if not config.l2_to_kmem:
        for index, stream in enumerate(streams):
            path = f"KernelDMASrc.CoeffDMAConfig[{index}].FromL2"
            yield illegal(path, neural & (stream.lines != 0), [0])


def _spoils_turns(config: Config, conv: Convolution, source: Source, result: Result) -> Value:
    """Whether a task that runs in turns works in place, so that one turn overwrites the next's
    source. That does no harm if each output channel reads only its own input.
    """
    if config.cores == MAX_CORES:
        return Const(0)
    has_turns = (conv.cores_log2 > exact_log2(config.cores)) & (conv.out_channels > config.cores)
    in_dram = by_dma(source) & by_dma(result) & (source.dram.base == result.dram.base)
    in_l2 = stays_in_l2(source) & stays_in_l2(result) & (source.l2.base == result.l2.base)
    return has_turns & (conv.in_channel_step != 1) & (in_dram | in_l2)


def _unknown_planar_modes(task: ParsedTask, plan: Plan) -> Iterator[_Finding]:
    illegal, planar = partial(_illegal, task), plan.planar
    kind = task.registers.Common.Cfg.TaskType
    may_combine = (kind == TaskType.BINARY) | planar.reduces
    yield illegal("PE.Cfg.SecSrc", may_combine)
    yield illegal("PE.Cfg.OpMode", may_combine & planar.has_source2)
    yield illegal("Common.ChCfg.Src2Fmt", planar.has_source2)
    yield illegal("PE.Cfg.Reduction", planar.reduces)
    yield illegal("PE.Cfg.Reduction", planar.pools, [Reduction.MAX])
    yield illegal("PE.Cfg.AfterReduction", planar.reduces)
    yield illegal("L2.SourceCfg.Src2Type", kind == TaskType.SCALE_BIAS, [Placement.RESIDENT])
    for name, source in ("Src1", plan.source1), ("Src2", plan.source2):
        moved = source.placement != Placement.RESIDENT
        yield f"Common.Broadcast.{name}Transposed", source.transposed & moved


def _transfers(plan: Plan) -> dict[str, Value]:
    """Whether the task needs each of the tile DMA engines."""
    return {
        "TileDMASrc": by_dma(plan.source1) | by_dma(plan.source2),
        "TileDMADst": by_dma(plan.result),
    }


def _has_format(task: ParsedTask, block: str) -> Value:
    return task.registers[block].Fmt.as_value().any()


def _disabled_transfers(task: ParsedTask, plan: Plan) -> Iterator[_Finding]:
    loads, stores = _transfers(plan).values()
    yield "TileDMASrc.DMAConfig.En", loads & ~task.registers.TileDMASrc.DMAConfig.En
    yield "TileDMASrc.Fmt.FmtMode", loads & ~_has_format(task, "TileDMASrc")
    yield "TileDMADst.DMAConfig.En", stores != task.registers.TileDMADst.DMAConfig.En
    yield "TileDMADst.Fmt.FmtMode", stores & ~_has_format(task, "TileDMADst")


def is_chained(operand: Any) -> Value:
    return operand.placement == Placement.CHAINED


def chain_mismatch(
    config: Config, producer: Plan, consumer: Plan, source: Any, task: ParsedTask
) -> Value:
    """Whether `consumer`, decoded from `task`, cannot take `producer`'s result as its `source`."""
    made, taken = producer.sweep, consumer.sweep
    channels = Mux(producer.neural, producer.convolution.out_channels, producer.planar.channels)
    broadcast = task.registers.Common.Broadcast
    along_rows = Mux(is_chained(consumer.source1), broadcast.Src1H, broadcast.Src2H)
    pointwise = [
        (axis.kernel == 1) & (axis.pad == 0) & ~axis.stride2 & (axis.output == theirs.output)
        for axis, theirs in ((taken.x, made.x), (taken.y, made.y))
    ]
    conv = Convolution(Mux(producer.neural, producer.convolution, consumer.convolution))
    spoils = partial(_spoils_turns, config, conv, result=consumer.result)
    agrees = [
        ~(spoils(producer.source1) | producer.planar.has_source2 & spoils(producer.source2)),
        is_chained(consumer.source1) != is_chained(consumer.source2),
        ~is_chained(consumer.result),
        consumer.neural != producer.neural,
        ~(source.splat | source.one_channel | ~consumer.neural & along_rows),
        ~(producer.planar.reduces | consumer.planar.reduces | consumer.planar.pools),
        ~producer.result.transposed,
        ~producer.neural | (producer.convolution.core.phases_log2 == 0),
        source.width == made.x.output,
        source.height == made.y.output,
        source.channels == channels,
        source.element == producer.result.element,
        taken.groups == made.groups,
        ~(consumer.neural & depends_on(task, producer)),
    ]
    return ~Cat(*pointwise, *agrees).all()


def depends_on(task: ParsedTask, earlier: Plan) -> Value:
    """Whether `earlier` writes the coefficients of `task`."""
    header = task.registers.Header
    return header.Flags.TDE & (earlier.tid == header.Dependency.DTID)
