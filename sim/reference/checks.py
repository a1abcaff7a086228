"""The faults that can be told from descriptors alone. Fields that a task ignores never fault."""

from collections.abc import Container, Iterator

from ...hdl.config import Config
from ...hdl.interface import Cause
from ...hdl.registers import (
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
from .elements import STORED_AS
from .outcome import ReferenceFault
from .task import Axis, Source, Task

__all__ = ["check_task", "is_valid_chain"]

_BINARY_POINT = 28
_MAX_OCG_SIZE = 5
_STRIP_COLUMNS = 16  # a strip is a multiple of this


def check_task(task: Task, config: Config) -> None:
    for field in _dimensions(task):
        if task[field] == 0:
            raise ReferenceFault(Cause.ZERO_DIMENSION, field)
    for field, allowed in _modes(task, config):
        if task[field] not in allowed:
            raise ReferenceFault(Cause.UNIMPLEMENTED, field)
    _check_transfers(task)
    for source in task.sources:
        if source.placement != Placement.RESIDENT:
            _check_staging(task, source, config)


def is_valid_chain(producer: Task, consumer: Task) -> bool:
    """Whether one task's result can stream straight into the next."""
    _, channels, height, width = producer.out_shape
    waits_for_producer = (
        consumer["Header.Flags.TDE"]
        and consumer["Header.Dependency.DTID"] == producer["Header.Id.TID"]
    )
    return (
        consumer.result_placement != Placement.CHAINED
        and producer.neural != consumer.neural
        and TaskType.REDUCE not in (producer.type, consumer.type)
        and consumer.type != TaskType.POOL
        and not producer.transposed
        and not any(consumer.source.broadcast)
        and not (consumer.neural and waits_for_producer)
        and (consumer.rows, consumer.columns) == (Axis(height, height), Axis(width, width))
        and (consumer.groups, consumer.in_channels) == (producer.groups, channels)
        and consumer.in_format == producer.out_format
    )


def _dimensions(task: Task) -> Iterator[str]:
    fields = ["InDim.Win", "InDim.Hin", "InDepth.Din", "Cin.Cin", "Cout.Cout", "OutDim.Wout"]
    fields += ["OutDim.Hout", "OutDepth.Dout", "GroupConvCfg.NumGroups", "TileCfg.TileHeight"]
    if task.has_window:
        fields += ["ConvCfg.Kw", "ConvCfg.Kh"]
    if task.slides:
        fields += ["ConvCfg.Sx", "ConvCfg.Sy"]
    if task.unicast:
        fields += ["GroupConvCfg.UnicastCin"]
    return (f"Common.{field}" for field in fields)


def _modes(task: Task, config: Config) -> Iterator[tuple[str, Container[int]]]:
    """Each field that the task uses, with the values that are implemented."""
    yield "Common.Cfg.TaskType", set(TaskType)
    yield "Common.InDepth.Din", {1}
    yield "Common.OutDepth.Dout", {1}
    formats = set(Format) if task.neural else {Format.FP16}
    yield "Common.ChCfg.InFmt", formats
    yield "Common.ChCfg.OutFmt", formats
    if task.slides:
        yield "Common.ConvCfg.Sx", {1, 2}
        yield "Common.ConvCfg.Sy", {1, 2}
    yield "L2.SourceCfg.SourceType", set(Placement)
    yield "L2.ResultCfg.ResultType", set(Placement)
    yield "L2.L2Cfg.InputReLU", {0}
    yield "Common.GroupConvCfg.ElemMultMode", {0}
    if task.source.placement == Placement.DMA and task["TileDMASrc.Fmt"]:
        yield "TileDMASrc.Fmt.Interleave", {1}
    if task.result_placement == Placement.DMA and task["TileDMADst.Fmt"]:
        yield "TileDMADst.Fmt.Interleave", {1}
    yield from _neural_modes(task, config) if task.neural else _planar_modes(task)


def _neural_modes(task: Task, config: Config) -> Iterator[tuple[str, Container[int]]]:
    yield "Common.ConvCfg.Ox", {1}
    yield "Common.ConvCfg.Oy", {1}
    yield "Common.ConvCfg.OCGSize", range(_MAX_OCG_SIZE + 1)
    yield "Common.Cfg.ActiveNE", range(config.cores.bit_length())
    yield "NE.MACCfg.OpMode", set(NeuralOpMode)
    yield "NE.MACCfg.MatrixBiasEn", {0}
    yield "NE.MACCfg.PostScaleMode", {0}
    yield "NE.MACCfg.NonlinearMode", set(NonlinearMode)
    if task["NE.MACCfg.OpMode"] == NeuralOpMode.BYPASS:
        yield "NE.MACCfg.KernelMode", {1}
        yield "NE.MACCfg.BiasMode", {0}
    else:
        yield "NE.MACCfg.BinaryPoint", {_BINARY_POINT}
        yield "NE.AccBias.AccBiasShift", {0}
    if task.has_coefficients:
        yield "NE.KernelCfg.KernelFmt", set(Format)
        yield "NE.KernelCfg.PalettizedEn", {0}


def _planar_modes(task: Task) -> Iterator[tuple[str, Container[int]]]:
    yield "PE.Cfg.FirstSrc", {0}
    if task.type in (TaskType.BINARY, TaskType.REDUCE):
        yield "PE.Cfg.SecSrc", set(SecondSource)
    if task.type == TaskType.SCALE_BIAS:
        yield "L2.SourceCfg.Src2DMA", {0}
    elif task.second_source:
        yield "PE.Cfg.OpMode", set(PlanarOpMode)
    if task.type == TaskType.REDUCE:
        yield "PE.Cfg.Reduction", set(Reduction)
        yield "PE.Cfg.AfterReduction", set(AfterReduction)


def _check_transfers(task: Task) -> None:
    needed = []
    if any(source.placement == Placement.DMA for source in task.sources):
        needed += ["TileDMASrc.DMAConfig.En", "TileDMASrc.Fmt"]
    if task.result_placement == Placement.DMA:
        needed += ["TileDMADst.DMAConfig.En", "TileDMADst.Fmt"]
    elif task["TileDMADst.DMAConfig.En"]:
        raise ReferenceFault(Cause.DMA_DISABLED, "TileDMADst.DMAConfig.En")
    for field in needed:
        if not task[field]:
            raise ReferenceFault(Cause.DMA_DISABLED, field)


def _check_staging(task: Task, source: Source, config: Config) -> None:
    """The ring of rows that a source passes through must hold a strip, and lie inside L2."""
    area = f"L2.{source.l2_prefix}"
    channel_stride = task[f"{area}ChannelStride.Stride"]
    row_stride = task[f"{area}RowStride.Stride"]
    size = STORED_AS[task.in_format].itemsize
    capacity = min(channel_stride, row_stride) // size

    rows, columns = task.rows, task.columns
    tile = rows._replace(outputs=min(task["Common.TileCfg.TileHeight"], rows.outputs))
    extents = task.in_channels, min(rows.inputs, tile.span), columns.inputs
    channels, slots, width = (
        1 if pinned else extent for extent, pinned in zip(extents, source.broadcast, strict=True)
    )
    if width > capacity:
        left = -(-columns.padding // _STRIP_COLUMNS) * _STRIP_COLUMNS
        right = max(0, columns.taps - columns.stride - columns.padding)
        strip = (capacity - left - right) // columns.stride // _STRIP_COLUMNS * _STRIP_COLUMNS
        if strip <= 0:
            raise ReferenceFault(Cause.STAGING_TOO_SMALL, f"{area}ChannelStride.Stride")
        width = left + strip * columns.stride + right
    end = (slots - 1) * row_stride + (channels - 1) * channel_stride + width * size
    if task[f"{area}Base.Addr"] + end > config.l2_bytes:
        raise ReferenceFault(Cause.OUTSIDE_L2, f"{area}Base.Addr")
