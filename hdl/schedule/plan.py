"""Reads a task's registers into the terms that the engines work in."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.planar_alu import Operation
from ..arith.postprocess import SumKind
from ..config import MAX_CORES, Config
from ..cuts import Cuts
from ..dma.kernel_fetcher import KernelStream
from ..doc import Doc
from ..geometry import Result, Source, Sweep
from ..interface import ParsedTask
from ..l2.corner_turn import LINE_CHANNELS
from ..logic import highest_set, minimum, named, wrap
from ..neural.work import Convolution
from ..planar.walker import PlanarTask
from ..registers import (
    AfterReduction,
    BinaryPoint,
    Format,
    NeuralOpMode,
    NonlinearMode,
    PlanarOpMode,
    Reduction,
    SecondSource,
    TaskType,
)
from ..widths import TASK_INDEX_BITS
from .operands import Footprint, plan_result, plan_source, plan_streams, reduces

__all__ = ["Draft", "Plan", "Planner", "has_stream"]

_OPERATIONS = {
    PlanarOpMode.ADD: Operation.ADD,
    PlanarOpMode.MULTIPLY: Operation.MULTIPLY,
    PlanarOpMode.MAX: Operation.MAX,
    PlanarOpMode.MIN: Operation.MIN,
    PlanarOpMode.SQUARED_SUM: Operation.SUM_SQUARED,
}


class Plan(data.Struct):
    """A task, ready to run. It uses `convolution` if it is `neural`, and otherwise `planar`."""

    sweep: Sweep
    source1: Source
    source2: Source
    result: Result
    convolution: Convolution
    planar: PlanarTask
    neural: Doc(1, "it runs on the cores")
    index: Doc(TASK_INDEX_BITS, "its position in the job")
    tid: Doc(TASK_INDEX_BITS, "its number in its program")


class Draft(data.Struct):
    """A plan that has yet to be fitted to its staging areas and to the lanes."""

    plan: Plan
    footprints: data.ArrayLayout(Footprint, 3)  # of the two sources and the result


def has_stream(conv: Convolution) -> Value:
    """Whether the cores read anything from KMem."""
    has_table = conv.core.post.nonlinear == NonlinearMode.TABLE
    return conv.has_kernel | conv.has_bias | conv.core.post.per_channel | has_table


class Planner(wiring.Component):
    """Gives the `draft` for `task`, and the coefficient `streams` of all the M1's cores.

    It is combinational, but takes a few cycles with `short_paths`.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "task": In(ParsedTask),
                "steady": In(Doc(1, "`task` holds still")),
                "draft": Out(Draft),
                "streams": Out(data.ArrayLayout(KernelStream, MAX_CORES)),
                "settled": Out(Doc(1, "the outputs are those of `task`")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        task, common, plan = self.task, self.task.registers.Common, self.draft.plan
        # The parts are signals of their own, because later ones are worked out from earlier ones.
        conv, planar = Signal(Convolution), Signal(PlanarTask)
        neural = named(m, "neural", common.Cfg.TaskType == TaskType.NEURAL, "for the cores")
        self._convolution(m, conv)
        self._planar(m, planar)
        cut = Cuts(m, "task", enabled=self.config.short_paths)
        sweep = cut(sweep=self._sweep(m, conv, planar, neural))
        source1, first = plan_source(m, task, sweep, cut, second=False, used=Const(1))
        source2, second = plan_source(m, task, sweep, cut, second=True, used=planar.has_source2)
        phases = neural & conv.two_columns, neural & conv.two_rows
        result, third = plan_result(m, task, phases=phases)

        streams = named(m, "has_streams", has_stream(conv), "the cores read KMem")
        at_work = (
            (conv.out_channels > core) & (conv.cores_log2 >= core.bit_length())
            for core in range(MAX_CORES)
        )
        plan_streams(m, task, self.streams, used=Cat(streams & each for each in at_work))

        def gathers(source: Source) -> Value:
            return source.transposed & ~source.one_channel

        m.d.comb += [
            plan.sweep.eq(sweep),
            plan.source1.eq(source1),
            plan.source2.eq(source2),
            plan.result.eq(result),
            plan.convolution.eq(conv),
            plan.planar.eq(planar),
            plan.planar.one_by_one.eq(gathers(source1) | planar.has_source2 & gathers(source2)),
            plan.neural.eq(neural),
            plan.index.eq(task.index),
            plan.tid.eq(task.registers.Header.Id.TID),
            self.draft.footprints.eq(Cat(first, second, third)),
            self.settled.eq(cut.settled(self.steady)),
        ]
        # Without streams it cannot matter which core takes a channel. So one turn does, and a round
        # of a transposed or interleaved result takes as many as fill a line.
        cores_log2 = exact_log2(self.config.cores)
        with m.If(~streams & (conv.cores_log2 > cores_log2)):
            m.d.comb += plan.convolution.cores_log2.eq(cores_log2)
        with m.If(~streams & (result.transposed | (result.interleave_log2 != 0))):
            m.d.comb += [
                plan.convolution.cores_log2.eq(cores_log2),
                plan.convolution.block_log2.eq(exact_log2(LINE_CHANNELS // self.config.cores)),
            ]
        return m

    def _convolution(self, m: Module, conv: Any) -> None:
        common, ne = self.task.registers.Common, self.task.registers.NE
        core, post, groups, kernel = conv.core, conv.core.post, common.GroupConvCfg, ne.KernelCfg
        has_kernel = ~ne.MACCfg.KernelMode
        sums, copies = (
            ne.MACCfg.OpMode == each for each in (NeuralOpMode.CONVOLVE, NeuralOpMode.BYPASS)
        )
        integer_input = common.ChCfg.InFmt != Format.FP16
        integer_sum = integer_input & has_kernel & (kernel.KernelFmt != Format.FP16)
        unicast = groups.UnicastEn | copies
        own_inputs = Mux(copies, 1, groups.UnicastCin)
        two_columns, two_rows = common.ConvCfg.Ox == 2, common.ConvCfg.Oy == 2
        with m.If(sums):
            m.d.comb += post.source.eq(Mux(integer_sum, SumKind.INTEGER, SumKind.FIXED))
        with m.Else():
            m.d.comb += post.source.eq(Mux(integer_input, SumKind.BYTE, SumKind.FLOAT))
        m.d.comb += [
            conv.out_channels.eq(common.Cout.Cout),
            conv.in_channels.eq(Mux(unicast, own_inputs, common.Cin.Cin)),
            conv.in_channel_step.eq(Mux(unicast, own_inputs, 0)),
            conv.block_log2.eq(common.ConvCfg.OCGSize),
            conv.cores_log2.eq(common.Cfg.ActiveNE),
            conv.unicast.eq(unicast),
            conv.has_acc_bias.eq(sums & (ne.AccBias.AccBias != 0)),
            conv.has_bias.eq(ne.MACCfg.BiasMode),
            conv.has_kernel.eq(has_kernel),
            conv.two_columns.eq(two_columns),
            conv.two_rows.eq(two_rows),
            core.acc_bias.eq(ne.AccBias.AccBias),
            wrap(core.bias_shift, ne.AccBias.AccBiasShift),
            core.source_relu.eq(self.task.registers.L2.L2Cfg.InputReLU),
            core.kernel_format.eq(kernel.KernelFmt),
            core.sparse.eq(has_kernel & kernel.SparseFmt),
            core.integer_input.eq(integer_input),
            core.integer_sum.eq(integer_sum),
            core.bypass.eq(~sums),
            core.maximum.eq(ne.MACCfg.OpMode == NeuralOpMode.MAXIMUM),
            post.integer_kernel.eq(sums & (ne.MACCfg.BinaryPoint == BinaryPoint.INTEGER_KERNEL)),
            post.per_channel.eq(ne.MACCfg.PostScaleMode),
            core.palettised.eq(has_kernel & kernel.PalettizedEn),
            core.index_bits_log2.eq(highest_set(kernel.PalettizedBits)),
            core.masks_only.eq(~has_kernel | kernel.SparseFmt & kernel.SparseBinary),
            core.slot_rounding.eq(Mux(common.Cfg.SmallSourceMode, 3, 1)),
            core.phases_log2.eq(two_columns + two_rows),
            post.scale.eq(ne.PostScale.PostScale),
            post.right_shift.eq(ne.PostScale.PostRightShift),
            post.nonlinear.eq(ne.MACCfg.NonlinearMode),
            post.out_format.eq(common.ChCfg.OutFmt),
        ]

    def _planar(self, m: Module, planar: Any) -> None:
        common, pe, alu = self.task.registers.Common, self.task.registers.PE, planar.alu
        kind, second, after = common.Cfg.TaskType, pe.Cfg.SecSrc, pe.Cfg.AfterReduction
        l2 = self.task.registers.L2.L2Cfg
        per_channel, pools = kind == TaskType.SCALE_BIAS, kind == TaskType.POOL
        combines = ((kind == TaskType.BINARY) | reduces(self.task)) & (second != SecondSource.NONE)
        with m.If(per_channel):
            m.d.comb += alu.operation.eq(Operation.SCALE_BIAS)
        with m.Elif(combines), m.Switch(pe.Cfg.OpMode):
            for mode, operation in _OPERATIONS.items():
                with m.Case(mode):
                    m.d.comb += alu.operation.eq(operation)
        with m.Elif(~pools & (pe.Cfg.OpMode == PlanarOpMode.SQUARED_SUM)):
            m.d.comb += alu.operation.eq(Operation.SUM_SQUARED)  # with a second operand of zero
        m.d.comb += [
            alu.negate.eq(combines & (second == SecondSource.NEGATED)),
            alu.negate_first.eq(pe.Cfg.FirstSrc),
            alu.absolute.eq(pe.Cfg.Cond),
            alu.relu.eq(pe.Cfg.ReluEn),
            alu.pre_scale.eq(pe.PreScale.PreScale),
            alu.scale.eq(pe.BiasScale.Scale),
            alu.bias.eq(pe.BiasScale.Bias),
            planar.final_scale.eq(pe.FinalScale.FinalScale),
            planar.epsilon.eq(pe.PreScale.Epsilon),
            planar.channels.eq(Mux(reduces(self.task), 1, common.Cout.Cout)),
            planar.has_source2.eq(combines | per_channel),
            planar.negates_bias.eq(second == SecondSource.NEGATED),
            planar.source_relus.eq(Cat(l2.InputReLU, l2.Src2ReLU)),
            planar.pools.eq(pools),
            planar.reduces.eq(reduces(self.task)),
            planar.maximum.eq(pe.Cfg.Reduction == Reduction.MAX),
            planar.reciprocal.eq(after != AfterReduction.NONE),
            planar.square_root.eq(after == AfterReduction.RECIPROCAL_SQRT),
        ]

    def _sweep(self, m: Module, conv: Convolution, planar: PlanarTask, neural: Value) -> Sweep:
        common, sweep = self.task.registers.Common, Signal(Sweep, name="loops")
        cfg, slides = common.ConvCfg, neural | planar.pools
        has_window = Mux(neural, ~conv.core.bypass | conv.core.maximum, planar.pools)
        # Output phases move a kernel into the slots that round it up to its stride.
        fills_stride = neural & conv.has_kernel & (conv.core.phases_log2 != 0)
        for axis, output, kernel, stride, pad in (
            (sweep.x, common.OutDim.Wout, cfg.Kw, cfg.Sx, cfg.Px),
            (sweep.y, common.OutDim.Hout, cfg.Kh, cfg.Sy, cfg.Py),
        ):
            stride2 = slides & (stride == 2)
            m.d.comb += [
                axis.output.eq(output),
                axis.kernel.eq(Mux(has_window, kernel + (fills_stride & stride2 & kernel[0]), 1)),
                axis.stride2.eq(stride2),
                axis.pad.eq(Mux(slides, pad, 0)),
            ]
        m.d.comb += [
            sweep.groups.eq(common.GroupConvCfg.NumGroups),
            sweep.planes.eq(Mux(planar.reduces, common.Cout.Cout, 1)),
            sweep.depth.eq(common.InDepth.Din),
            sweep.tile_rows.eq(minimum(common.TileCfg.TileHeight, common.OutDim.Hout)),
        ]
        return sweep
