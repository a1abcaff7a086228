"""Hands tasks to the engines."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..dma.kernel_lane import KernelStream
from ..interface import Cause, Fault, Task, blame
from ..logic import minimum, named
from ..registers import Placement
from ..streams import fires
from .checks import chain_mismatch, depends_on, violations
from .plan import Plan, Planner

__all__ = ["Dispatcher"]

_SOURCE_TYPE = "L2.SourceCfg.SourceType"
_RESULT_TYPE = "L2.ResultCfg.ResultType"


class Dispatcher(wiring.Component):
    """Decodes and checks the task on `i` while the one before it runs.

    The cores and the planar engine each have a plan, `neural` and `planar`, and run while their
    `run_` output is set. The two halves of a chained pair are loaded together and share their
    strips. `finished` ends the run, and `retire` then pulses once for each task. `starved` tells
    that only another task can move things on. A bad task raises `fault` when its turn comes.

    `kernels` are the streams of the task on `i`, and may be fetched while `prefetch` is set.
    `advance` pulses when that task is loaded.

    Latency: three cycles from `i` to running; two from `finished` to the next task running.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "i": In(stream.Signature(Task)),
                "neural": Out(Plan),
                "planar": Out(Plan),
                "run_neural": Out(1),
                "run_planar": Out(1),
                "finished": In(1),
                "retire": Out(1),
                "starved": Out(1),
                "fault": Out(Fault),
                "kernels": Out(data.ArrayLayout(KernelStream, config.cores)),
                "prefetch": Out(1),
                "advance": Out(1),
                "holds_kernels": Out(1),  # a neural task is loaded and has not finished
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        task = self.i.payload
        plan, verdict, checked = self._decode(m)
        has_neural, has_planar = self.holds_kernels, Signal()
        running, retires_again = Signal(), Signal()
        awaits_consumer = named(m, "awaits_consumer", (has_neural | has_planar) & ~running)
        producer = Signal(Plan)
        m.d.comb += producer.eq(Mux(has_neural, self.neural, self.planar))

        with m.If(checked & ~running):
            chains = plan.result.placement == Placement.CHAINED
            consumes = plan.source1.placement == Placement.CHAINED
            with m.If(verdict.cause != Cause.NONE):
                m.d.comb += self.fault.eq(verdict)
            with m.Elif(awaits_consumer & ~consumes):
                m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, producer.index)
            with m.Elif(Mux(awaits_consumer, chain_mismatch(producer, plan, task), consumes)):
                m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, _SOURCE_TYPE, plan.index)
            with m.Elif(chains & task.last):
                m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, plan.index)
            with m.Else():
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += running.eq(~chains)

        for own, other, loaded, mine in (
            (self.neural, self.planar, has_neural, plan.neural),
            (self.planar, self.neural, has_planar, ~plan.neural),
        ):
            with m.If(self.i.ready & mine):
                m.d.sync += [own.eq(plan), loaded.eq(1)]
                with m.If(awaits_consumer):
                    self._join(m, producer=other, consumer=own, plan=plan)

        m.d.sync += [self.retire.eq(retires_again), retires_again.eq(0)]
        with m.If(running & self.finished):
            m.d.sync += [
                running.eq(0),
                has_neural.eq(0),
                has_planar.eq(0),
                self.retire.eq(1),
                retires_again.eq(has_neural & has_planar),
            ]

        unwritten = has_neural & depends_on(task, self.neural)
        unwritten |= has_planar & depends_on(task, self.planar)
        m.d.comb += [
            self.run_neural.eq(running & has_neural),
            self.run_planar.eq(running & has_planar),
            self.starved.eq(~running & ~self.retire & ~self.i.valid),
            self.prefetch.eq(checked & plan.neural & (verdict.cause == Cause.NONE) & ~unwritten),
            self.advance.eq(self.i.ready & plan.neural),
        ]
        return m

    def _decode(self, m: Module) -> tuple[Plan, Fault, Signal]:
        """Plans in one cycle and checks in the next."""
        m.submodules.planner = planner = Planner(self.config)
        task = self.i.payload
        plan, verdict = Signal(Plan, reset_less=True), Signal(Fault, reset_less=True)
        kernels = Signal.like(self.kernels, name="kernels", reset_less=True)
        cramped, planned, checked = Signal(2), Signal(), Signal()
        m.d.comb += [planner.task.eq(task), self.kernels.eq(kernels)]

        with m.If(self.i.valid & ~planned):
            m.d.sync += [
                plan.eq(planner.plan),
                kernels.eq(planner.kernels),
                cramped.eq(planner.cramped),
                planned.eq(1),
            ]
        with m.If(planned & ~checked):
            m.d.sync += [checked.eq(1), verdict.cause.eq(Cause.NONE)]
            for cause, path, holds in reversed(violations(self.config, task, plan, cramped)):
                with m.If(holds):
                    m.d.sync += blame(verdict, cause, path, plan.index)
        with m.If(fires(self.i)):
            m.d.sync += [planned.eq(0), checked.eq(0)]
        return plan, verdict, checked

    def _join(self, m: Module, *, producer: Plan, consumer: Plan, plan: Plan) -> None:
        """Points a producer at its consumer's ring. It must be able to finish a tile there."""
        strip_width = minimum(producer.sweep.strip_width, plan.sweep.strip_width)
        m.d.sync += [
            consumer.sweep.strip_width.eq(strip_width),
            producer.sweep.strip_width.eq(strip_width),
            producer.sweep.tile_rows.eq(minimum(producer.sweep.tile_rows, plan.source1.ring_rows)),
            producer.result.surface.eq(plan.source1.l2),
            producer.result.ring_rows.eq(plan.source1.ring_rows),
        ]
