"""Hands tasks to the engines."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..cuts import Cuts
from ..dma.kernel_fetcher import KernelStream
from ..dma.tile_source import SOURCES
from ..doc import Doc
from ..geometry import Source, Sweep, TurnChannels, by_dma
from ..interface import Cause, Fault, ParsedTask, blame
from ..logic import lowest_set, minimum, named, registered
from ..streams import fires
from ..widths import CORE, DRAM_ADDRESS_BITS, TASK_INDEX_BITS
from .checks import chain_mismatch, depends_on, is_chained, violations
from .fitter import Fitter
from .operands import placed_streams
from .plan import Draft, Plan, Planner
from .turns import Turns, TurnState

__all__ = ["Dispatcher"]

_RESULT_TYPE = "L2.ResultCfg.ResultType"


class _Load(data.Struct):
    """The work of one of TileDMASrc's loaders."""

    sweep: Sweep
    source: Source
    task: Doc(TASK_INDEX_BITS, "the position in the job of the task that reads it")
    is_source2: Doc(1, "it is that task's second source")


class DecodeState(enum.Enum, shape=2):
    """How far the next task has come."""

    DRAFT = 0
    FIT = 1
    CHECK = 2
    READY = 3


class Dispatcher(wiring.Component):
    """Decodes and checks the task on `i` while the one before it runs.

    The cores and the planar engine each have a plan, `neural` and `planar`, and run while their
    `run_` output is set. The two halves of a chained pair are loaded together and share their
    strips. `finished` ends the run, and `retire` then pulses once for each task. `starved` tells
    that only another task can move things on. A bad task raises `fault` when its turn comes.

    `kernels` are the streams of the task on `i`, or of the running task's next turn: see `Turns`.
    Once TileDMASrc has finished its `loads`, it may get those of the task on `i`.

    Latency: four cycles from `i` to running; two from `finished` to the next task running.
    With `short_paths` they are some thirty and four, and a run starts a cycle after its plans.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "i": In(stream.Signature(ParsedTask)),
                "neural": Out(Plan),
                "planar": Out(Plan),
                "has_neural": Out(Doc(1, "`neural` is loaded and has not finished")),
                "has_planar": Out(Doc(1, "`planar` is loaded and has not finished")),
                "run_neural": Out(Doc(1, "the cores run")),
                "run_planar": Out(Doc(1, "the planar engine runs")),
                "finished": In(Doc(1, "the results are all in place")),
                "retire": Out(Doc(1, "pulses once for each task that has finished")),
                "starved": Out(Doc(1, "only another task can move things on")),
                "fault": Out(Fault),
                "kernels": Out(data.ArrayLayout(KernelStream, config.cores)),
                "prefetch": Out(Doc(1, "`kernels` may be fetched")),
                "advance": Out(Doc(1, "they become the current streams")),
                "holds_kernels": Out(Doc(1, "the cores have yet to finish the current streams")),
                "first_core": Out(Doc(CORE, "the one that core 0 stands for in this turn")),
                "more_turns": Out(Doc(1, "`kernels` are the running task's")),
                "turn_channels": Out(TurnChannels),
                "loads": Out(data.ArrayLayout(_Load, SOURCES)),
                "loading": Out(Doc(1, "TileDMASrc works on `loads`")),
                "loaded": In(Doc(1, "it has finished them")),
                "loads_ahead": Out(Doc(1, "they are those of the task on `i`")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        task = self.i.payload
        m.submodules.turns = turns = Turns(self.config)
        plan, kernels, verdict, checked = self._decode(m, turns)
        has_neural, has_planar = self.has_neural, self.has_planar
        running = Signal(Doc(1, "the loaded tasks have started"))
        retires_again = Signal(Doc(1, "the second of a chained pair has yet to retire"))
        awaits_consumer = (has_neural | has_planar) & ~running
        awaits_consumer = named(m, "awaits_consumer", awaits_consumer, "a producer is loaded")
        producer, linked = Signal(Plan), Signal(Source)
        m.d.comb += producer.eq(Mux(has_neural, self.neural, self.planar))
        m.d.comb += linked.eq(Mux(is_chained(plan.source1), plan.source1, plan.source2))
        chains, consumes = is_chained(plan.result), is_chained(linked)
        # Its inputs have held still since before the task was checked.
        mismatch = chain_mismatch(self.config, producer, plan, linked, task)
        mismatch = registered(m, "mismatch", mismatch, "the task cannot take the producer's result")

        admits = Signal(Doc(1, "the task on `i` may be loaded"))
        fault = Signal(Doc(Fault, "why it may not"), name="refusal")
        with m.If(checked & ~running):
            with m.If(verdict.cause != Cause.NONE):
                m.d.comb += fault.eq(verdict)
            with m.Elif(awaits_consumer & ~consumes):
                m.d.comb += blame(fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, producer.index)
            with m.Elif(Mux(awaits_consumer, mismatch, consumes)):
                for name, source in ("Src2Type", plan.source2), ("SourceType", plan.source1):
                    with m.If(is_chained(source)):
                        path = f"L2.SourceCfg.{name}"
                        m.d.comb += blame(fault, Cause.BROKEN_CHAIN, path, plan.index)
            with m.Elif(chains & task.last):
                m.d.comb += blame(fault, Cause.BROKEN_CHAIN, _RESULT_TYPE, plan.index)
            with m.Else():
                m.d.comb += admits.eq(1)
        with m.If(retires_again):  # a fault ends the job, and the pair's second task would be lost
            m.d.comb += fault.cause.eq(Cause.NONE)
        in_turn = named(m, "in_turn", running & (turns.state == TurnState.RUN), "engines may run")
        started = Signal(Doc(1, "they do"))
        if self.config.short_paths:  # these reach all over the chip
            m.d.sync += [self.i.ready.eq(admits & ~self.i.ready), self.fault.eq(fault)]
            m.d.sync += started.eq(in_turn & ~(started & self.finished))
        else:
            m.d.comb += [self.i.ready.eq(admits), self.fault.eq(fault), started.eq(in_turn)]
        with m.If(self.i.ready):
            m.d.sync += running.eq(~chains)

        valid = named(m, "valid", checked & (verdict.cause == Cause.NONE), "the next task is sound")
        may_lead = valid & running & ~self.more_turns & ~chains & ~consumes
        self._assign_loads(m, plan, in_turn, may_lead, leads=self.i.ready & ~awaits_consumer)
        for own, other, loaded, mine in (
            (self.neural, self.planar, has_neural, plan.neural),
            (self.planar, self.neural, has_planar, ~plan.neural),
        ):
            with m.If(self.i.ready & mine):
                m.d.sync += [own.eq(plan), loaded.eq(1)]
                with m.If(awaits_consumer):
                    self._join(m, producer=other, consumer=own, plan=plan, linked=linked)

        m.d.sync += [self.retire.eq(retires_again), retires_again.eq(0)]
        with m.If(started & self.finished & ~self.more_turns):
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
            self.run_neural.eq(started & has_neural),
            self.run_planar.eq(started & has_planar),
            self.starved.eq(~running & ~self.retire & ~self.i.valid),
            turns.load.eq(self.i.ready & plan.neural),
            turns.convolution.eq(self.neural.convolution),
            turns.finished.eq(self.run_neural & self.finished),
            self.first_core.eq(turns.first_core),
            self.more_turns.eq(has_neural & turns.more),
            self.turn_channels.eq(turns.channels),
            self.kernels.eq(Mux(self.more_turns, turns.kernels, kernels)),
            self.prefetch.eq(
                Mux(self.more_turns, turns.prefetch, valid & plan.neural & ~unwritten)
            ),
            self.advance.eq(turns.load | (turns.state == TurnState.ADVANCE)),
            self.holds_kernels.eq(has_neural & (turns.state != TurnState.ADVANCE)),
        ]
        return m

    def _decode(self, m: Module, turns: Turns) -> tuple[Plan, Any, Fault, Value]:
        """Gives the next task's plan, first streams and verdict, and whether they are ready."""
        m.submodules.planner = planner = Planner(self.config)
        m.submodules.fitter = fitter = Fitter(self.config)
        task, state = self.i.payload, Signal(Doc(DecodeState, "of the task on `i`"))
        draft, plan = Signal(Draft, reset_less=True), Signal(Plan)
        verdict = Signal(Fault, reset_less=True)
        kernels = Signal(self.kernels.shape(), name="first_kernels", reset_less=True)
        first_streams = placed_streams(m, planner.streams[: self.config.cores], task.kernel_bar)
        m.d.comb += [
            planner.task.eq(task),
            planner.steady.eq(self.i.valid & (state == DecodeState.DRAFT)),
            fitter.draft.eq(draft),
            fitter.steady.eq(state == DecodeState.FIT),
            plan.eq(fitter.plan),
            turns.streams.eq(planner.streams),
            turns.bar.eq(task.kernel_bar),
        ]

        with m.If(planner.steady & planner.settled):
            m.d.sync += [
                draft.eq(planner.draft),
                kernels.eq(first_streams),
                state.eq(DecodeState.FIT),
            ]
        with m.If(fitter.steady & fitter.settled):
            m.d.sync += state.eq(DecodeState.CHECK)
        cut = Cuts(m, "plan", enabled=self.config.short_paths)
        findings = {"cramped": fitter.cramped, "outside": fitter.outside}
        rules = violations(self.config, task, plan, planner.streams, **findings)
        broken = cut(broken_rules=Cat(holds for _, _, holds in rules))
        unsound, first = cut(unsound=broken.any(), first_broken=lowest_set(broken))
        checks = state == DecodeState.CHECK
        settled = cut.settled(checks)
        with m.If(checks & settled):
            m.d.sync += [state.eq(DecodeState.READY), verdict.cause.eq(Cause.NONE)]
            with m.If(unsound), m.Switch(first):
                for index, (cause, path, _) in enumerate(rules):
                    with m.Case(index):
                        m.d.sync += blame(verdict, cause, path, plan.index)
        with m.If(fires(self.i)):
            m.d.sync += state.eq(DecodeState.DRAFT)
        return plan, kernels, verdict, state == DecodeState.READY

    def _assign_loads(
        self, m: Module, plan: Plan, running: Value, may_lead: Value, *, leads: Value
    ) -> None:
        """Gives the loaders a task when it `leads` a run, or earlier if nothing forbids it.

        DependencyMode is the descriptor's word for that. A source behind the base address that is
        being written waits all the same, so that programs which never set the bits stay right.
        """
        task = self.i.payload
        written = Signal(Doc(DRAM_ADDRESS_BITS, "the BAR of the last loaded task's result"))
        writes = Signal(Doc(1, "that result goes to DRAM"))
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
            "the loaders take the next task",
        )

        restarting = registered(m, "restarting", starts_early, "the loaders are reset for a cycle")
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
