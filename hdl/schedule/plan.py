"""Reads a task's registers into the terms that the engines work in."""

from typing import Any

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..arith.planar_alu import Operation
from ..arith.postprocess import SumKind
from ..config import Config
from ..dma.kernel_lane import KernelStream
from ..geometry import Result, Source, Sweep
from ..interface import Task
from ..logic import minimum, named
from ..neural.work import Convolution
from ..planar.walker import PlanarTask
from ..registers import (
    AfterReduction,
    Format,
    NeuralOpMode,
    PlanarOpMode,
    Reduction,
    SecondSource,
    TaskType,
)
from .operands import plan_kernels, plan_result, plan_source

__all__ = ["Plan", "Planner"]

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
    neural: 1
    index: 16
    tid: 16


class Planner(wiring.Component):
    """Gives the `plan` and the cores' `kernels` for `task`.

    `cramped` has a bit for each source whose staging area cannot hold the narrowest strip.
    It is combinational.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "task": In(Task),
                "plan": Out(Plan),
                "kernels": Out(data.ArrayLayout(KernelStream, config.cores)),
                "cramped": Out(2),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        registers, plan = self.task.registers, self.plan
        # The parts are signals of their own, because later ones are worked out from earlier ones.
        conv, planar = Signal(Convolution), Signal(PlanarTask)
        neural = named(m, "neural", registers.Common.Cfg.TaskType == TaskType.NEURAL)
        self._convolution(m, conv)
        self._planar(m, planar)
        has_window = Mux(neural, conv.has_kernel, planar.pools)
        sweep = self._sweep(m, planar, slides=neural | planar.pools, has_window=has_window)
        source1, strip1 = plan_source(m, self.task, sweep, second=False, used=Const(1))
        source2, strip2 = plan_source(m, self.task, sweep, second=True, used=planar.has_source2)
        plan_result(m, self.task, plan.result)
        plan_kernels(m, self.task, self.kernels)
        m.d.comb += [
            plan.sweep.eq(sweep),
            plan.sweep.strip_width.eq(minimum(strip1, strip2)),
            plan.source1.eq(source1),
            plan.source2.eq(source2),
            plan.convolution.eq(conv),
            plan.planar.eq(planar),
            plan.neural.eq(neural),
            plan.index.eq(self.task.index),
            plan.tid.eq(registers.Header.Id.TID),
            self.cramped[0].eq(strip1 == 0),
            self.cramped[1].eq(strip2 == 0),
        ]
        return m

    def _convolution(self, m: Module, conv: Any) -> None:
        common, ne = self.task.registers.Common, self.task.registers.NE
        core, post, groups = conv.core, conv.core.post, common.GroupConvCfg
        has_kernel = ~ne.MACCfg.KernelMode
        bypass = ne.MACCfg.OpMode == NeuralOpMode.BYPASS
        integer_input = common.ChCfg.InFmt != Format.FP16
        integer_sum = integer_input & has_kernel & (ne.KernelCfg.KernelFmt != Format.FP16)
        unicast = groups.UnicastEn | ~has_kernel
        own_inputs = Mux(has_kernel, groups.UnicastCin, 1)
        with m.If(bypass):
            m.d.comb += post.source.eq(Mux(integer_input, SumKind.BYTE, SumKind.FLOAT))
        with m.Else():
            m.d.comb += post.source.eq(Mux(integer_sum, SumKind.INTEGER, SumKind.FIXED))
        m.d.comb += [
            conv.out_channels.eq(common.Cout.Cout),
            conv.in_channels.eq(Mux(unicast, own_inputs, common.Cin.Cin)),
            conv.in_channel_step.eq(Mux(unicast, own_inputs, 0)),
            conv.block_log2.eq(common.ConvCfg.OCGSize),
            conv.cores_log2.eq(common.Cfg.ActiveNE),
            conv.unicast.eq(unicast),
            conv.has_acc_bias.eq(~bypass & (ne.AccBias.AccBias != 0)),
            conv.has_bias.eq(ne.MACCfg.BiasMode),
            conv.has_kernel.eq(has_kernel),
            core.acc_bias.eq(ne.AccBias.AccBias),
            core.kernel_format.eq(ne.KernelCfg.KernelFmt),
            core.sparse.eq(ne.KernelCfg.SparseFmt),
            core.integer_input.eq(integer_input),
            core.integer_sum.eq(integer_sum),
            core.bypass.eq(bypass),
            core.pass_channels.eq(Mux(unicast, 1, self.config.pass_channels)),
            post.scale.eq(ne.PostScale.PostScale),
            post.right_shift.eq(ne.PostScale.PostRightShift),
            post.nonlinear.eq(ne.MACCfg.NonlinearMode),
            post.out_format.eq(common.ChCfg.OutFmt),
        ]

    def _planar(self, m: Module, planar: Any) -> None:
        common, pe, alu = self.task.registers.Common, self.task.registers.PE, planar.alu
        kind, second = common.Cfg.TaskType, pe.Cfg.SecSrc
        reduces, per_channel = kind == TaskType.REDUCE, kind == TaskType.SCALE_BIAS
        combines = kind.matches(TaskType.BINARY, TaskType.REDUCE) & (second != SecondSource.NONE)
        with m.If(per_channel):
            m.d.comb += alu.operation.eq(Operation.SCALE_BIAS)
        with m.Elif(combines), m.Switch(pe.Cfg.OpMode):
            for mode, operation in _OPERATIONS.items():
                with m.Case(mode):
                    m.d.comb += alu.operation.eq(operation)
        m.d.comb += [
            alu.negate.eq(combines & (second == SecondSource.NEGATED)),
            alu.absolute.eq(pe.Cfg.Cond),
            alu.relu.eq(pe.Cfg.ReluEn),
            alu.pre_scale.eq(pe.PreScale.PreScale),
            alu.scale.eq(pe.BiasScale.Scale),
            alu.bias.eq(pe.BiasScale.Bias),
            planar.final_scale.eq(pe.FinalScale.FinalScale),
            planar.channels.eq(Mux(reduces, 1, common.Cout.Cout)),
            planar.has_source2.eq(combines | per_channel),
            planar.pools.eq(kind == TaskType.POOL),
            planar.reduces.eq(reduces),
            planar.maximum.eq(pe.Cfg.Reduction == Reduction.MAX),
            planar.reciprocal.eq(pe.Cfg.AfterReduction == AfterReduction.RECIPROCAL),
        ]

    def _sweep(self, m: Module, planar: PlanarTask, *, slides: Value, has_window: Value) -> Sweep:
        common, sweep = self.task.registers.Common, Signal(Sweep)
        cfg = common.ConvCfg
        for axis, output, kernel, stride, pad in (
            (sweep.x, common.OutDim.Wout, cfg.Kw, cfg.Sx, cfg.Px),
            (sweep.y, common.OutDim.Hout, cfg.Kh, cfg.Sy, cfg.Py),
        ):
            m.d.comb += [
                axis.output.eq(output),
                axis.kernel.eq(Mux(has_window, kernel, 1)),
                axis.stride2.eq(slides & (stride == 2)),
                axis.pad.eq(Mux(slides, pad, 0)),
            ]
        m.d.comb += [
            sweep.groups.eq(common.GroupConvCfg.NumGroups),
            sweep.planes.eq(Mux(planar.reduces, common.Cout.Cout, 1)),
            sweep.tile_rows.eq(minimum(common.TileCfg.TileHeight, common.OutDim.Hout)),
        ]
        return sweep
