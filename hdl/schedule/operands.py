"""Where a task's sources, result and coefficients lie."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value

from ..config import GRANULE_BYTES, LINE_BYTES
from ..geometry import (
    STRIP_ALIGNMENT,
    Result,
    Source,
    Surface,
    Sweep,
    is_staged,
    size_shift,
    strip_lead,
    window_start,
)
from ..interface import Task
from ..logic import clamp, minimum, named
from ..registers import Placement, TaskType

__all__ = ["plan_kernels", "plan_result", "plan_source"]

_WHOLE_ROWS = 1 << 15  # a strip wider than any tensor


def _in_dram(m: Module, block: Any, prefix: str, bar: Value, *, name: str) -> Surface:
    surface = Signal(Surface, name=f"{name}_dram")
    m.d.comb += [
        surface.base.eq(bar + block[f"{prefix}BaseAddr"].Addr * LINE_BYTES),
        surface.row.eq(block[f"{prefix}RowStride"].Stride * LINE_BYTES),
        surface.channel.eq(block[f"{prefix}PlaneStride"].Stride * LINE_BYTES),
        surface.group.eq(block[f"{prefix}GroupStride"].Stride * LINE_BYTES),
    ]
    return surface


def _in_l2(m: Module, block: Any, base: str, strides: str, *, name: str) -> Surface:
    surface = Signal(Surface, name=f"{name}_l2")
    m.d.comb += [
        surface.base.eq(block[f"{base}Base"].Addr * GRANULE_BYTES),
        surface.row.eq(block[f"{strides}RowStride"].Stride * GRANULE_BYTES),
        surface.channel.eq(block[f"{strides}ChannelStride"].Stride * GRANULE_BYTES),
        surface.group.eq(block[f"{strides}GroupStride"].Stride * GRANULE_BYTES),
    ]
    return surface


def plan_source(
    m: Module, task: Task, sweep: Sweep, *, second: bool, used: Value
) -> tuple[Source, Value]:
    """A source, and the widest strip that its staging area holds."""
    registers, common = task.registers, task.registers.Common
    name, kind = "source2" if second else "source1", common.Cfg.TaskType
    if second:
        dram = _in_dram(m, registers.TileDMASrc, "Src2", task.source2_bar, name=name)
        l2 = _in_l2(m, registers.L2, "Src2", "Src2", name=name)
        placement = Mux(
            used & registers.L2.SourceCfg.Src2Type[1], Placement.DMA, Placement.RESIDENT
        )
        broadcasts = kind != TaskType.SCALE_BIAS
    else:
        dram = _in_dram(m, registers.TileDMASrc, "", task.source1_bar, name=name)
        l2 = _in_l2(m, registers.L2, "Source", "Source", name=name)
        placement = registers.L2.SourceCfg.SourceType
        broadcasts = ~kind.matches(TaskType.NEURAL, TaskType.POOL)
    along_w, along_h, along_c = (
        named(
            m,
            f"{name}_along_{axis.lower()}",
            broadcasts & common.Broadcast[f"Src{1 + second}{axis}"],
        )
        for axis in "WHC"
    )

    # A broadcast is a stride of zero. So are the axes that a staging area holds one index of.
    source = Signal(Source, name=name)
    staged = named(m, f"{name}_staged", placement != Placement.RESIDENT)
    one_channel = along_c | staged & (kind == TaskType.REDUCE)
    width = named(m, f"{name}_width", Mux(along_w, 1, common.InDim.Win))
    height = named(m, f"{name}_height", Mux(along_h, sweep.y.output, common.InDim.Hin))
    tile_rows = ((sweep.tile_rows - 1) << sweep.y.stride2) + sweep.y.kernel
    rows_read = window_start(sweep.y, sweep.y.output - 1) + sweep.y.kernel
    m.d.comb += [
        source.placement.eq(placement),
        source.element.eq(common.ChCfg.InFmt),
        source.splat.eq(along_w),
        source.width.eq(width),
        source.height.eq(height),
        source.channels.eq(Mux(along_c, common.Cout.Cout, common.Cin.Cin)),
        source.staged_channels.eq(Mux(one_channel, 1, common.Cin.Cin)),
        source.staged_rows.eq(clamp(named(m, f"{name}_rows_read", rows_read), height)),
        source.ring_rows.eq(Mux(along_h, 1, minimum(tile_rows, height))),
        source.dram.base.eq(dram.base),
        source.dram.row.eq(Mux(along_h, 0, dram.row)),
        source.dram.channel.eq(Mux(along_c, 0, dram.channel)),
        source.dram.group.eq(dram.group),
        source.l2.base.eq(l2.base),
        source.l2.row.eq(Mux(along_h, 0, l2.row)),
        source.l2.channel.eq(Mux(one_channel, 0, l2.channel)),
        source.l2.group.eq(Mux(staged, 0, l2.group)),
    ]
    if second:
        with m.If(kind == TaskType.SCALE_BIAS):  # a row of biases and a row of scales
            m.d.comb += [
                source.splat.eq(1),
                source.width.eq(common.Cin.Cin),
                source.height.eq(2),
                source.l2.channel.eq(0),
            ]

    x = sweep.x
    columns = named(m, f"{name}_columns", minimum(l2.channel, l2.row)[:21] >> size_shift(source))
    overhang = named(m, f"{name}_overhang", x.kernel - 1 - x.stride2 - x.pad)
    spare = named(m, f"{name}_spare", columns - strip_lead(x) - Mux(overhang < 0, 0, overhang))
    strip = Mux(spare < 0, 0, spare >> x.stride2)[:15] & -STRIP_ALIGNMENT
    whole = ~is_staged(source) | (width <= columns)
    return source, named(m, f"{name}_strip", Mux(whole, _WHOLE_ROWS, strip)[:16])


def plan_result(m: Module, task: Task, result: Result) -> None:
    """The dispatcher replaces a chained result's surface with its consumer's ring."""
    registers, cfg = task.registers, task.registers.Common.Cfg
    placement = registers.L2.ResultCfg.ResultType
    dram = _in_dram(m, registers.TileDMADst, "", task.result_bar, name="result")
    l2 = _in_l2(m, registers.L2, "Result", "ConvResult", name="result")
    m.d.comb += [
        result.placement.eq(placement),
        result.surface.eq(Mux(placement == Placement.DMA, dram, l2)),
        result.element.eq(registers.Common.ChCfg.OutFmt),
        result.transposed.eq(cfg.OutputTranspose & (cfg.TaskType == TaskType.NEURAL)),
    ]


def plan_kernels(m: Module, task: Task, kernels: Any) -> None:
    block = task.registers.KernelDMASrc
    for lane, kernel in enumerate(kernels):
        config = block.CoeffDMAConfig[lane]
        base = Mux(config.FromL2, 0, task.kernel_bar[6:])
        m.d.comb += [
            kernel.line.eq(base + block.CoeffBaseAddr[lane].Addr),
            kernel.lines.eq(Mux(config.En, block.CoeffBfrSize[lane].MemBfrSize, 0)),
            kernel.from_l2.eq(config.FromL2),
        ]
