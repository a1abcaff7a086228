"""The faults that can be told from descriptors alone, in the order in which the chip finds them.

Fields that a task ignores never fault.
"""

from collections.abc import Container, Iterator

from ...hdl.config import GRANULE_BYTES, MAX_CORES, Config
from ...hdl.interface import Cause
from ...hdl.registers import (
    BinaryPoint,
    Format,
    NeuralOpMode,
    Placement,
    Reduction,
    TaskType,
    field,
)
from .elements import STORED_AS
from .memory import L2_SPACE, stored_shape
from .outcome import ReferenceFault
from .task import BY_DMA, COMBINING, Axis, BoundTask, SourceRegisters
from .tensors import l2_strides

__all__ = ["broken_chain", "check_task", "is_valid_chain"]

_Rule = str | tuple[str, Container[int]]  # a field that must be legal, or must hold one of these
_STAGED = (Placement.DMA, Placement.CHAINED)


def check_task(task: BoundTask, config: Config) -> None:
    for path in _dimensions(task):
        if task[path] == 0:
            raise ReferenceFault(Cause.ZERO_DIMENSION, path)
    for rule in _modes(task, config):
        path, allowed = (rule, field(rule).legal) if isinstance(rule, str) else rule
        if task[path] not in allowed:
            raise ReferenceFault(Cause.UNIMPLEMENTED, path)
    _check_transfers(task)
    for source in task.sources:
        if source.placement in _STAGED and not _holds_a_strip(task, source):
            path = f"L2.{source.l2_prefix}ChannelStride.Stride"
            raise ReferenceFault(Cause.STAGING_TOO_SMALL, path)
    for path, span in _l2_areas(task):
        wraps = config.l2_bytes == L2_SPACE
        if span + (0 if wraps else task[path]) > config.l2_bytes:
            raise ReferenceFault(Cause.OUTSIDE_L2, path)


def is_valid_chain(producer: BoundTask, consumer: BoundTask) -> bool:
    """Whether one task's result can stream straight into the next."""
    groups, _, channels, height, width = producer.out_shape
    source, *others = consumer.chained_sources
    waits_for_producer = (
        consumer["Header.Flags.TDE"]
        and consumer["Header.Dependency.DTID"] == producer["Header.Id.TID"]
    )
    return (
        consumer.result_placement != Placement.CHAINED
        and producer.neural != consumer.neural
        and not (producer.reduces or consumer.reduces or consumer.pools)
        and not (producer.transposed or producer.phase_count > 1)
        and not (others or any(source.broadcast[2:]))
        and not (consumer.neural and waits_for_producer)
        and (consumer.rows, consumer.columns) == (Axis(height, height), Axis(width, width))
        and (consumer.groups, consumer.in_channels) == (groups, channels)
        and source.format == producer.out_format
    )


def broken_chain(consumer: BoundTask) -> ReferenceFault:
    """The fault of a task whose chained source has no fitting producer."""
    name = "SourceType" if consumer.source.placement == Placement.CHAINED else "Src2Type"
    return ReferenceFault(Cause.BROKEN_CHAIN, f"L2.SourceCfg.{name}")


def _dimensions(task: BoundTask) -> Iterator[str]:
    names = ["InDim.Win", "InDim.Hin", "InDepth.Din", "Cin.Cin", "OutDim.Wout", "OutDim.Hout"]
    names += ["OutDepth.Dout", "Cout.Cout", "GroupConvCfg.NumGroups", "TileCfg.TileHeight"]
    if task.has_window:
        names += ["ConvCfg.Kw", "ConvCfg.Kh"]
    if task.slides:
        names += ["ConvCfg.Sx", "ConvCfg.Sy"]
    if task.unicast:
        names += ["GroupConvCfg.UnicastCin"]
    return (f"Common.{name}" for name in names)


def _modes(task: BoundTask, config: Config) -> Iterator[_Rule]:
    """Each field that the task uses."""
    yield "Common.Cfg.TaskType"
    if not task.reduces:
        yield "Common.InDepth.Din", {1}
    yield "Common.OutDepth.Dout", {task.depth}
    yield "Common.ChCfg.InFmt"
    yield "Common.ChCfg.OutFmt" if task.neural else ("Common.ChCfg.OutFmt", {Format.FP16})
    if task.slides:
        yield from ("Common.ConvCfg.Sx", "Common.ConvCfg.Sy", "L2.L2Cfg.PaddingMode")
    if _reads_dram(task) and task["TileDMASrc.Fmt"]:
        yield "TileDMASrc.Fmt.Interleave"
    if task.result_placement in BY_DMA and task["TileDMADst.Fmt"]:
        yield "TileDMADst.Fmt.Interleave"
    yield "Common.GroupConvCfg.ElemMultMode"
    yield from _neural_modes(task, config) if task.neural else _planar_modes(task)


def _neural_modes(task: BoundTask, config: Config) -> Iterator[_Rule]:
    yield from ("Common.ConvCfg.Ox", "Common.ConvCfg.Oy", "Common.ConvCfg.OCGSize")
    yield "Common.Cfg.ActiveNE", range(MAX_CORES.bit_length())
    yield "NE.MACCfg.OpMode"
    if task.has_coefficients:
        yield "NE.MACCfg.OpMode", {NeuralOpMode.CONVOLVE}
    if task.sums:
        yield "NE.MACCfg.BinaryPoint"
        if not task.has_coefficients or task["NE.KernelCfg.KernelFmt"] == Format.FP16:
            yield "NE.MACCfg.BinaryPoint", {BinaryPoint.Q16}
        elif task.source.format != Format.FP16:
            yield "NE.AccBias.AccBiasShift"
    else:
        yield "NE.MACCfg.BiasMode", {0}
        yield "NE.MACCfg.PostScaleMode", {0}
    if task.has_coefficients:
        yield "NE.KernelCfg.KernelFmt"
        if task["NE.KernelCfg.PalettizedEn"]:
            yield "NE.KernelCfg.PalettizedBits"
        elif task["NE.KernelCfg.SparseFmt"]:
            yield "NE.KernelCfg.SparseBinary", {0}
    yield from ("NE.MACCfg.MatrixBiasEn", "NE.MACCfg.NonlinearMode")
    for core in () if config.l2_to_kmem else task.streaming_cores:
        size = task[f"KernelDMASrc.CoeffBfrSize[{core}].MemBfrSize"]
        if size and task[f"KernelDMASrc.CoeffDMAConfig[{core}].En"]:
            yield f"KernelDMASrc.CoeffDMAConfig[{core}].FromL2", {0}


def _planar_modes(task: BoundTask) -> Iterator[_Rule]:
    if task.type in COMBINING:
        yield "PE.Cfg.SecSrc"
        if task.second_source:
            yield "PE.Cfg.OpMode"
    if task.second_source:
        yield "Common.ChCfg.Src2Fmt"
    if task.reduces:
        yield from ("PE.Cfg.Reduction", "PE.Cfg.AfterReduction")
    if task.pools:
        yield "PE.Cfg.Reduction", {Reduction.MAX}
    if task.type == TaskType.SCALE_BIAS:
        yield "L2.SourceCfg.Src2Type", {Placement.RESIDENT}
    for number, source in enumerate(task.sources, 1):
        if source.transposed and source.placement != Placement.RESIDENT:
            yield f"Common.Broadcast.Src{number}Transposed", {0}


def _reads_dram(task: BoundTask) -> bool:
    return any(source.placement in BY_DMA for source in task.sources)


def _check_transfers(task: BoundTask) -> None:
    reads, writes = _reads_dram(task), task.result_placement in BY_DMA
    for path, holds in {
        "TileDMASrc.DMAConfig.En": reads and not task["TileDMASrc.DMAConfig.En"],
        "TileDMASrc.Fmt.FmtMode": reads and not task["TileDMASrc.Fmt"],
        "TileDMADst.DMAConfig.En": writes != task["TileDMADst.DMAConfig.En"],
        "TileDMADst.Fmt.FmtMode": writes and not task["TileDMADst.Fmt"],
    }.items():
        if holds:
            raise ReferenceFault(Cause.DMA_DISABLED, path)


def _staged_row_bytes(task: BoundTask, source: SourceRegisters) -> int:
    """As much of a row as the ring that the source passes through has room for."""
    whole = source.shape[-1] * STORED_AS[source.format].itemsize
    return min(whole, *l2_strides(task, source.l2_prefix)[2:])


def _holds_a_strip(task: BoundTask, source: SourceRegisters) -> bool:
    size, columns = STORED_AS[source.format].itemsize, task.columns
    capacity, granule = _staged_row_bytes(task, source) // size, GRANULE_BYTES // size
    lead = columns.padding + -columns.padding % granule
    overhang = max(0, columns.taps - columns.stride - columns.padding)
    return capacity >= min(source.shape[-1], lead + granule * columns.stride + overhang)


def _l2_areas(task: BoundTask) -> Iterator[tuple[str, int]]:
    """The base address field of each area that the task uses, and the bytes that it spans."""
    for source in task.sources:
        *counts, width = stored_shape(source.shape, source.transposed)
        row_bytes = width * STORED_AS[source.format].itemsize
        if source.placement in _STAGED:
            tile = task.rows._replace(steps=min(task["Common.TileCfg.TileHeight"], task.rows.steps))
            counts = [1, 1, 1 if task.reduces else counts[2], min(counts[3], tile.span)]
            row_bytes = _staged_row_bytes(task, source)
        yield f"L2.{source.l2_prefix}Base.Addr", _span(task, source.l2_prefix, counts, row_bytes)
    if task.result_placement in (Placement.RESIDENT, Placement.KEPT):
        *counts, width = stored_shape(task.result_shape, task.transposed)
        row_bytes = width * STORED_AS[task.out_format].itemsize
        yield "L2.ResultBase.Addr", _span(task, "ConvResult", counts, row_bytes)


def _span(task: BoundTask, prefix: str, counts: list[int], row_bytes: int) -> int:
    steps = zip(counts, l2_strides(task, prefix), strict=True)
    return sum((count - 1) * stride for count, stride in steps) + row_bytes
