"""Hands tasks to the engines."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..dma.kernel_fetcher import KernelStream
from ..geometry import Source, Sweep, by_dma
from ..interface import Cause, Fault, ParsedTask, blame
from ..logic import minimum, named
from ..streams import fires
from .checks import chain_mismatch, depends_on, is_chained, violations
from .fitter import Fitter
from .plan import Draft, Plan, Planner

__all__ = ["Dispatcher"]

_RESULT_TYPE = "L2.ResultCfg.ResultType"


class _Load(data.Struct):
    """The work of one of TileDMASrc's loaders."""

    sweep: Sweep
    source: Source
    task: 16
    is_source2: 1


class Dispatcher(wiring.Component):
    """Decodes and checks the task on `i` while the one before it runs.

    The cores and the planar engine each have a plan, `neural` and `planar`, and run while their
    `run_` output is set. The two halves of a chained pair are loaded together and share their
    strips. `finished` ends the run, and `retire` then pulses once for each task. `starved` tells
    that only another task can move things on. A bad task raises `fault` when its turn comes.

    `kernels` are the streams of the task on `i`, and may be fetched while `prefetch` is set.
    `advance` pulses when that task is loaded. TileDMASrc works on `loads` while `loading` is set.
    Once it has `loaded` them it may get those of the task on `i`, which `loads_ahead` tells.

    Latency: four cycles from `i` to running; two from `finished` to the next task running.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "i": In(stream.Signature(ParsedTask)),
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
                "loads": Out(data.ArrayLayout(_Load, 2)),
                "loading": Out(1),
                "loaded": In(1),
                "loads_ahead": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        task = self.i.payload
        plan, verdict, checked = self._decode(m)
        has_neural, has_planar = self.holds_kernels, Signal()
        running, retires_again = Signal(), Signal()
        awaits_consumer = named(m, "awaits_consumer", (has_neural | has_planar) & ~running)
        producer, linked = Signal(Plan), Signal(Source)
        m.d.comb += producer.eq(Mux(has_neural, self.neural, self.planar))
        m.d.comb += linked.eq(Mux(is_chained(plan.source1), plan.source1, plan.source2))
        chains, consumes = is_chained(plan.result), is_chained(linked)

        with m.If(checked & ~running):
            with m.If(verdict.cause != Cause.NONE):
                m.d.comb += self.fault.eq(verdict)
            with m.Elif(awaits_consumer & ~consumes):
                m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, producer.index)
            with m.Elif(
                Mux(awaits_consumer, chain_mismatch(producer, plan, linked, task), consumes)
            ):
                for name, source in ("Src2Type", plan.source2), ("SourceType", plan.source1):
                    with m.If(is_chained(source)):
                        path = f"L2.SourceCfg.{name}"
                        m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, path, plan.index)
            with m.Elif(chains & task.last):
                m.d.comb += blame(self.fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, plan.index)
            with m.Else():
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += running.eq(~chains)

        valid = named(m, "valid", checked & (verdict.cause == Cause.NONE))
        may_lead = valid & running & ~chains & ~consumes
        self._assign_loads(m, plan, running, may_lead, leads=self.i.ready & ~awaits_consumer)
        for own, other, loaded, mine in (
            (self.neural, self.planar, has_neural, plan.neural),
            (self.planar, self.neural, has_planar, ~plan.neural),
        ):
            with m.If(self.i.ready & mine):
                m.d.sync += [own.eq(plan), loaded.eq(1)]
                with m.If(awaits_consumer):
                    self._join(m, producer=other, consumer=own, plan=plan, linked=linked)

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
            self.prefetch.eq(valid & plan.neural & ~unwritten),
            self.advance.eq(self.i.ready & plan.neural),
        ]
        return m

    def _decode(self, m: Module) -> tuple[Plan, Fault, Signal]:
        """Drafts in one cycle, fits in the next and checks in the third."""
        m.submodules.planner = planner = Planner(self.config)
        m.submodules.fitter = fitter = Fitter(self.config)
        task = self.i.payload
        draft, plan = Signal(Draft, reset_less=True), Signal(Plan, reset_less=True)
        verdict = Signal(Fault, reset_less=True)
        kernels = Signal.like(self.kernels, name="kernels", reset_less=True)
        cramped, outside = Signal.like(fitter.cramped), Signal.like(fitter.outside)
        drafted, planned, checked = Signal(), Signal(), Signal()
        m.d.comb += [planner.task.eq(task), fitter.draft.eq(draft), self.kernels.eq(kernels)]

        with m.If(self.i.valid & ~drafted):
            m.d.sync += [draft.eq(planner.draft), kernels.eq(planner.kernels), drafted.eq(1)]
        with m.If(drafted & ~planned):
            m.d.sync += [
                plan.eq(fitter.plan),
                cramped.eq(fitter.cramped),
                outside.eq(fitter.outside),
                planned.eq(1),
            ]
        with m.If(planned & ~checked):
            m.d.sync += [checked.eq(1), verdict.cause.eq(Cause.NONE)]
            found = violations(self.config, task, plan, kernels, cramped=cramped, outside=outside)
            for cause, path, holds in reversed(found):
                with m.If(holds):
                    m.d.sync += blame(verdict, cause, path, plan.index)
        with m.If(fires(self.i)):
            m.d.sync += [drafted.eq(0), planned.eq(0), checked.eq(0)]
        return plan, verdict, checked

    def _assign_loads(
        self, m: Module, plan: Plan, running: Signal, may_lead: Value, *, leads: Value
    ) -> None:
        """Gives the loaders a task when it `leads` a run, or earlier if nothing forbids it.

        DependencyMode is the descriptor's word for that. A source behind the base address that is
        being written waits all the same, so that programs which never set the bits stay right.
        """
        task, written, writes = self.i.payload, Signal(32), Signal()
        dma = task.registers.TileDMASrc
        with m.If(self.i.ready):
            m.d.sync += [written.eq(task.result_bar), writes.eq(by_dma(plan.result))]
        sources = (plan.source1, task.source1_bar), (plan.source2, task.source2_bar)
        moved = Cat(by_dma(source) for source, _ in sources)
        at_risk = Cat(writes & (bar == written) for _, bar in sources)
        independent = (dma.DMAConfig.DependencyMode == 0) & ((moved & at_risk) == 0)
        starts_early = named(
            m,
            "starts_early",
            may_lead & self.loaded & ~self.loads_ahead & moved.any() & independent,
        )

        # The loaders restart in a cycle without `loading`.
        restarting = Signal()
        m.d.sync += restarting.eq(starts_early)
        m.d.comb += self.loading.eq((running | self.loads_ahead) & ~restarting)
        with m.If(starts_early | leads):
            m.d.sync += self.loads_ahead.eq(starts_early)
            for index, (source, _) in enumerate(sources):
                m.d.sync += _load(self.loads[index], plan, source, is_source2=index)

    def _join(
        self, m: Module, *, producer: Plan, consumer: Plan, plan: Plan, linked: Source
    ) -> None:
        """Points a producer at its consumer's ring. It must be able to finish a tile there.

        One half runs on the cores and has one source, so the second loader is free for a planar
        consumer's other source.
        """
        with m.If(~plan.neural):
            first = is_chained(plan.source1)
            other = Mux(first, plan.source2, plan.source1)
            m.d.sync += _load(self.loads[1], plan, other, is_source2=first)
        strip_width = minimum(producer.sweep.strip_width, plan.sweep.strip_width)
        m.d.sync += [
            each.sweep.strip_width.eq(strip_width) for each in (consumer, producer, *self.loads)
        ]
        m.d.sync += [
            producer.sweep.tile_rows.eq(minimum(producer.sweep.tile_rows, linked.ring_rows)),
            producer.result.l2.eq(linked.l2),
            producer.result.ring_rows.eq(linked.ring_rows),
        ]


def _load(load: Any, plan: Plan, source: Any, *, is_source2: Any) -> list[Any]:
    return [
        load.sweep.eq(plan.sweep),
        load.source.eq(source),
        load.task.eq(plan.index),
        load.is_source2.eq(is_source2),
    ]
