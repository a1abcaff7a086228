"""Where a task's sources, result and coefficients lie."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data

from ..bus.ports import in_lines
from ..config import GRANULE_BYTES, LINE_BYTES
from ..cuts import Cuts
from ..doc import Doc
from ..geometry import (
    CHANNEL_BITS,
    EXTENT_BITS,
    GROUP_BITS,
    Result,
    Source,
    Surface,
    Sweep,
    by_dma,
    is_staged,
    size_shift,
    window_start,
)
from ..interface import ParsedTask
from ..logic import clamp, highest_set, minimum, named, wrap
from ..registers import NeuralOpMode, PaddingMode, TaskType
from ..widths import L2_ADDRESS_BITS

__all__ = ["Footprint", "placed_streams", "plan_result", "plan_source", "plan_streams", "reduces"]

_AXES = ("row", "channel", "group", "depth")


class Footprint(data.Struct):
    """How far an operand reaches along each axis in L2."""

    row: Doc(EXTENT_BITS + 1, "rows")
    channel: Doc(CHANNEL_BITS, "channels")
    group: Doc(GROUP_BITS, "groups")
    depth: Doc(EXTENT_BITS, "slices")
    bytes: Doc(CHANNEL_BITS + 1, "of a row")
    room: Doc(L2_ADDRESS_BITS, "the bytes that the strides leave for a row")


def reduces(task: ParsedTask) -> Value:
    return task.registers.Common.Cfg.TaskType.matches(TaskType.REDUCE, TaskType.BINARY_REDUCE)


def _in_dram(m: Module, block: Any, prefix: str, bar: Value, *, name: str) -> Surface:
    surface = Signal(Surface, name=f"{name}_dram")
    m.d.comb += wrap(surface.base, (in_lines(bar) + block[f"{prefix}BaseAddr"].Addr) * LINE_BYTES)
    for axis in _AXES:
        register = "Plane" if axis == "channel" else axis.title()
        m.d.comb += surface[axis].eq(block[f"{prefix}{register}Stride"].Stride * LINE_BYTES)
    return surface


def _in_l2(m: Module, block: Any, base: str, strides: str, *, name: str) -> Surface:
    surface = Signal(Surface, name=f"{name}_l2")
    m.d.comb += surface.base.eq(block[f"{base}Base"].Addr * GRANULE_BYTES)
    for axis in _AXES:
        m.d.comb += surface[axis].eq(block[f"{strides}{axis.title()}Stride"].Stride * GRANULE_BYTES)
    return surface


def _interleave_log2(block: Any, tensor: Source | Result) -> Value:
    interleave = block.Fmt.Interleave
    return Mux(by_dma(tensor) & (interleave != 0), highest_set(interleave), 0)


def plan_source(
    m: Module, task: ParsedTask, sweep: Sweep, cut: Cuts, *, second: bool, used: Value
) -> tuple[Source, Footprint]:
    registers, common = task.registers, task.registers.Common
    name, kind, cfg = f"source{1 + second}", common.Cfg.TaskType, registers.L2.SourceCfg
    prefix, bar = ("Src2", task.source2_bar) if second else ("", task.source1_bar)
    dram = _in_dram(m, registers.TileDMASrc, prefix, bar, name=name)
    l2 = _in_l2(m, registers.L2, prefix or "Source", prefix or "Source", name=name)
    slides = kind.matches(TaskType.NEURAL, TaskType.POOL)
    per_channel = (kind == TaskType.SCALE_BIAS) & second  # a row of biases and a row of scales

    def flag(suffix: str) -> Value:
        return ~slides & common.Broadcast[f"Src{1 + second}{suffix}"]

    transposed = named(m, f"{name}_transposed", flag("Transposed"), "C and W are exchanged")
    task_columns = flag("W") | per_channel, common.InDim.Win, common.OutDim.Wout
    task_channels = flag("C"), common.Cin.Cin, common.Cout.Cout
    along_w, width, _ = _either(transposed, task_channels, task_columns)
    along_c, channels, out_channels = _either(transposed, task_columns, task_channels)
    along_h = named(m, f"{name}_along_h", flag("H") & ~per_channel, "one row stands for all")

    source, footprint = Signal(Source, name=name), Signal(Footprint, name=f"{name}_footprint")
    placed = Signal(Source, name=f"{name}_placed")  # the fields that the others depend on
    m.d.comb += [
        placed.placement.eq(Mux(used, cfg.Src2Type if second else cfg.SourceType, 0)),
        placed.element.eq(common.ChCfg.Src2Fmt if second else common.ChCfg.InFmt),
        placed.width.eq(Mux(along_w, 1, width)),
        placed.height.eq(Mux(per_channel, 2, Mux(along_h, sweep.y.output, common.InDim.Hin))),
        placed.padding.eq(_padding(task, slides)),
        source.eq(placed),
    ]
    staged = named(m, f"{name}_staged", is_staged(placed), "it passes through a ring")
    one_channel = named(m, f"{name}_one_channel", along_c | staged & reduces(task), "is in L2")
    tile_rows, rows_read = cut(
        f"{name}_",
        tile_rows=((sweep.tile_rows - 1) << sweep.y.stride2) + sweep.y.kernel,
        rows_read=window_start(sweep.y, sweep.y.output - 1) + sweep.y.kernel,
    )
    rows_read = Mux(rows_read <= 0, placed.padding == PaddingMode.EDGE, rows_read)
    stored_rows = named(m, f"{name}_stored_rows", Mux(along_h, 1, placed.height), "in memory")
    m.d.comb += [
        source.splat.eq(along_w),
        source.one_channel.eq(along_c),
        source.transposed.eq(transposed),
        source.interleave_log2.eq(_interleave_log2(registers.TileDMASrc, placed)),
        source.channels.eq(Mux(along_c, out_channels, channels)),
        source.staged_channels.eq(Mux(one_channel, 1, channels)),
        source.staged_rows.eq(Mux(staged, clamp(rows_read, placed.height), stored_rows)),
        wrap(source.ring_rows, Mux(staged, minimum(tile_rows, stored_rows), stored_rows)),
        source.dram.base.eq(dram.base),
        source.l2.base.eq(l2.base),
        footprint.row.eq(source.ring_rows),
        footprint.channel.eq(source.staged_channels),
        footprint.group.eq(sweep.groups),
        footprint.depth.eq(sweep.depth),
        footprint.bytes.eq(placed.width << size_shift(placed)),
        wrap(footprint.room, minimum(l2.channel, l2.row)),
    ]
    # A broadcast is a stride of zero. So are the axes that a staging area holds one index of.
    for axis, broadcast, single in (
        ("row", along_h, along_h),
        ("channel", along_c, one_channel),
        ("group", 0, staged),
        ("depth", flag("D"), flag("D") | staged),
    ):
        m.d.comb += source.dram[axis].eq(Mux(broadcast, 0, dram[axis]))
        m.d.comb += source.l2[axis].eq(Mux(single, 0, l2[axis]))
    return source, footprint


def _either(condition: Value, chosen: tuple[Value, ...], other: tuple[Value, ...]) -> list[Value]:
    return [Mux(condition, a, b) for a, b in zip(chosen, other, strict=True)]


def _padding(task: ParsedTask, slides: Value) -> Value:
    registers = task.registers
    mode, pools = registers.L2.L2Cfg.PaddingMode, registers.Common.Cfg.TaskType == TaskType.POOL
    sums = ~pools & (registers.NE.MACCfg.OpMode != NeuralOpMode.MAXIMUM)
    return Mux(~slides | sums & (mode == PaddingMode.NEUTRAL), PaddingMode.ZERO, mode)


def plan_result(
    m: Module, task: ParsedTask, *, phases: tuple[Value, Value]
) -> tuple[Result, Footprint]:
    """`phases` tells whether a step gives two columns, and two rows."""
    registers, common = task.registers, task.registers.Common
    result, footprint = Signal(Result, name="result"), Signal(Footprint, name="result_footprint")
    placed = Signal(Result, name="result_placed")
    neural = common.Cfg.TaskType == TaskType.NEURAL
    transposed = Mux(neural, common.Cfg.OutputTranspose, common.Broadcast.ResultTransposed)
    width, height = (
        Mux(reduces(task), 1, extent << doubled)
        for extent, doubled in zip((common.OutDim.Wout, common.OutDim.Hout), phases, strict=True)
    )
    m.d.comb += [
        placed.placement.eq(registers.L2.ResultCfg.ResultType),
        placed.element.eq(common.ChCfg.OutFmt),
        result.eq(placed),
        result.dram.eq(_in_dram(m, registers.TileDMADst, "", task.result_bar, name="result")),
        result.l2.eq(_in_l2(m, registers.L2, "Result", "ConvResult", name="result")),
        result.transposed.eq(transposed),
        result.interleave_log2.eq(_interleave_log2(registers.TileDMADst, placed)),
        footprint.row.eq(height),
        footprint.channel.eq(Mux(transposed, width, common.Cout.Cout)),
        footprint.group.eq(common.GroupConvCfg.NumGroups),
        footprint.depth.eq(1),
        footprint.bytes.eq(Mux(transposed, common.Cout.Cout, width) << size_shift(placed)),
    ]
    return result, footprint


def plan_streams(m: Module, task: ParsedTask, streams: Any, *, used: Value) -> None:
    """`used` has a bit for each core that reads its stream. Addresses count from the BAR."""
    block = task.registers.KernelDMASrc
    for core, stream in enumerate(streams):
        config = block.CoeffDMAConfig[core]
        m.d.comb += [
            stream.line.eq(block.CoeffBaseAddr[core].Addr),
            stream.lines.eq(Mux(config.En & used[core], block.CoeffBfrSize[core].MemBfrSize, 0)),
            stream.from_l2.eq(config.FromL2),
        ]


def placed_streams(m: Module, streams: Any, bar: Value) -> Any:
    """`streams` with their addresses in memory."""
    placed = Signal(streams.shape(), name="placed_streams")
    m.d.comb += placed.eq(streams)
    for stream, moved in zip(streams, placed, strict=True):
        m.d.comb += wrap(moved.line, Mux(stream.from_l2, 0, in_lines(bar)) + stream.line)
    return placed
