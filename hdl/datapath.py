"""Everything between the task registers and the AXI master."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from .bus.ports import read_port, write_port
from .config import Config
from .cuts import Cuts, delayed
from .dma.kernel import KernelDma
from .dma.tile_destination import TileDmaDestination
from .dma.tile_source import TileDmaSource
from .doc import Doc
from .geometry import Result, Sweep
from .interface import Cause, DatapathPort, Fault, Phase, blame
from .l2.beats import resized
from .l2.memory import L2
from .l2.results import ResultPath
from .logic import lowest_set, named, wrap
from .neural.engine import NeuralEngine
from .planar.engine import PlanarEngine
from .schedule.checks import is_chained
from .schedule.dispatcher import Dispatcher

__all__ = ["Datapath"]


class Datapath(wiring.Component):
    """Runs the tasks that come from `control`, through the `kernel`, `tile` and `result` ports.

        TileDMASrc -> L2 -> cores  -> results -> L2 or TileDMADst      KernelDMA -> cores
                      L2 -> planar -> results -> L2 or TileDMADst

    One task, or one chained pair, runs at a time, and the next starts when its last write has been
    acknowledged. Between tasks the engines are held in reset.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.dispatcher = Dispatcher(config)
        self.kernel_dma = KernelDma(config)
        self.source_dma = TileDmaSource(config)
        self.result_dma = TileDmaDestination(config)
        self.l2 = L2(config, readers=5, writers=4)
        self.neural = NeuralEngine(config)
        self.planar = PlanarEngine(config)
        self.results = ResultPath(config)
        super().__init__(
            {
                "control": In(DatapathPort),
                "kernel": Out(read_port(config.port_bytes)),
                "tile": Out(read_port(config.port_bytes)),
                "result": Out(write_port(config.port_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        control, dispatcher, neural, planar = (
            self.control,
            self.dispatcher,
            self.neural,
            self.planar,
        )
        running = (dispatcher.run_neural | dispatcher.run_planar) & ~control.flush
        running = named(m, "running", running, "the engines are out of reset")
        m.submodules.dispatcher = ResetInserter(control.flush)(dispatcher)
        m.submodules.kernel_dma = self.kernel_dma
        m.submodules.source_dma = self.source_dma
        m.submodules.l2 = self.l2
        m.submodules.neural = neural
        m.submodules.planar = planar
        m.submodules.results = ResetInserter(~running)(self.results)
        m.submodules.result_dma = ResetInserter(~running)(self.result_dma)

        done = running & self.source_dma.done & self.result_dma.done
        connect(m, flipped(control.task), dispatcher.i)
        m.d.comb += [
            control.retire.eq(dispatcher.retire),
            control.starved.eq(dispatcher.starved),
            neural.run.eq(running & dispatcher.run_neural),
            neural.sweep.eq(dispatcher.neural.sweep),
            neural.source.eq(dispatcher.neural.source1),
            neural.convolution.eq(dispatcher.neural.convolution),
            neural.convolution.first_core.eq(dispatcher.first_core),
            planar.run.eq(running & dispatcher.run_planar),
            planar.sweep.eq(dispatcher.planar.sweep),
            planar.sources[0].eq(dispatcher.planar.source1),
            planar.sources[1].eq(dispatcher.planar.source2),
            planar.task.eq(dispatcher.planar.planar),
            planar.task.follows_turns.eq(
                is_chained(dispatcher.neural.result) & dispatcher.run_neural
            ),
            planar.task.turn.eq(dispatcher.turn_channels),
            planar.task.repeats.eq(
                is_chained(dispatcher.planar.result) & (dispatcher.first_core != 0)
            ),
            dispatcher.finished.eq(
                delayed(m, "finished", done, "results are in place", self.config)
            ),
        ]
        readers = self.kernel_dma.l2, neural.l2, *planar.l2
        writers = *self.source_dma.l2, *self.results.l2
        for client, port in zip(
            readers + writers, [*self.l2.reads[1:], *self.l2.writes], strict=True
        ):
            connect(m, client, port)

        # With short paths, the dispatcher leaves a cycle for the routes to settle.
        self._route = Cuts(m, "plans", enabled=self.config.short_paths)
        ends_pair = is_chained(neural.source) | ~dispatcher.has_planar
        neural_ends = self._aim_results(m, dispatcher.has_neural & ends_pair)
        self._feed_kernels(m)
        self._feed_sources(m)
        self._take_results(m, neural_ends)
        self._serve_debug_reads(m)
        self._report_faults(m, neural_ends)
        self._report_activity(m, running)
        return m

    def _feed_kernels(self, m: Module) -> None:
        dma, dispatcher = self.kernel_dma, self.dispatcher
        connect(m, dma.dram, flipped(self.kernel))
        connect(m, dma.cores, self.neural.kernel)
        m.d.comb += [
            dma.flush.eq(self.control.flush),
            dma.tuning.eq(self.control.tuning),
            dma.upcoming.eq(dispatcher.kernels),
            dma.prefetch.eq(dispatcher.prefetch),
            dma.advance.eq(dispatcher.advance),
            dma.in_use.eq(dispatcher.holds_kernels),
        ]

    def _feed_sources(self, m: Module) -> None:
        """Connects each source's reader to whoever fills its ring: a loader or the other engine."""
        dma, dispatcher, neural, planar = self.source_dma, self.dispatcher, self.neural, self.planar
        connect(m, dma.dram, flipped(self.tile))
        m.d.comb += [
            dma.run.eq(dispatcher.loading & ~self.control.flush),
            dma.ahead.eq(dispatcher.loads_ahead),
            dma.tuning.eq(self.control.tuning),
            dma.starved.eq(neural.status.starved | planar.status.starved),
            dispatcher.loaded.eq(delayed(m, "loaded", dma.done, "sources are in L2", self.config)),
        ]
        for index, load in enumerate(dispatcher.loads):
            m.d.comb += [dma.sweeps[index].eq(load.sweep), dma.sources[index].eq(load.source)]

        def wire(*consumers: Any) -> None:
            for producer, consumer in zip((*dma.rings, self.results.ring), consumers, strict=True):
                connect(m, producer, consumer)

        planar_leads, first_chained = self._route(
            planar_leads=~dispatcher.has_neural | is_chained(neural.source),
            first_chained=is_chained(planar.sources[0]),
        )
        with m.If(planar_leads):
            wire(planar.rings[0], planar.rings[1], neural.ring)
        with m.Elif(first_chained):
            wire(neural.ring, planar.rings[1], planar.rings[0])
        with m.Else():
            wire(neural.ring, planar.rings[0], planar.rings[1])

    def _aim_results(self, m: Module, neural_ends: Value) -> Signal:
        """Gives the result path the plans of the engine that ends the run, and of its producer."""
        results, dispatcher = self.results, self.dispatcher
        neural, planar = dispatcher.neural, dispatcher.planar
        paired = dispatcher.has_neural & dispatcher.has_planar
        ends, result, link, sweep = self._route(
            neural_ends=neural_ends,
            result=Result(Mux(neural_ends, neural.result, planar.result)),
            link=Result(Mux(paired, Mux(neural_ends, planar.result, neural.result), 0)),
            producer_sweep=Sweep(Mux(neural_ends, planar.sweep, neural.sweep)),
        )
        m.d.comb += [results.result.eq(result), results.link.eq(link), results.sweep.eq(sweep)]
        return ends

    def _take_results(self, m: Module, neural_ends: Signal) -> None:
        results, dma = self.results, self.result_dma
        connect(m, results.dram, dma.i)
        connect(m, dma.dram, flipped(self.result))
        m.d.comb += dma.finish.eq(results.done)

        neural = resized(m, "neural_beats", self.neural.o, self.config.beat_elements)
        planar = resized(m, "planar_beats", self.planar.o, self.config.beat_elements)

        def route(ender: Any, producer: Any) -> None:
            connect(m, ender, results.i)
            connect(m, producer, results.linked)

        with m.If(neural_ends):
            route(neural, planar)
        with m.Else():
            route(planar, neural)

    def _serve_debug_reads(self, m: Module) -> None:
        read, word, l2 = self.control.debug_read, self.control.debug_word, self.l2.reads[0]
        peeked = Signal(Doc(1, "KMem answers the host's read"))
        in_l2 = Signal(Doc(1, "L2 has yet to answer it"))
        m.d.comb += [
            read.ready.eq(1),  # both memories serve it ahead of everything else
            l2.request.valid.eq(read.valid & ~read.payload.kmem),
            l2.request.payload.eq(read.payload.address),
            self.neural.peek.valid.eq(read.valid & read.payload.kmem),
            self.neural.peek.payload.eq(read.payload),
            word.valid.eq(peeked | in_l2 & l2.response.valid),
            wrap(word.payload, Mux(peeked, self.neural.peeked, l2.response.payload)),
        ]
        m.d.sync += peeked.eq(self.neural.peek.valid & ~self.control.flush)
        with m.If(self.control.flush | word.valid):
            m.d.sync += in_l2.eq(0)
        with m.Elif(l2.request.valid):
            m.d.sync += in_l2.eq(1)

    def _report_faults(self, m: Module, neural_ends: Signal) -> None:
        kernels, dispatcher, cores = self.kernel_dma, self.dispatcher, self.neural.status
        neural_task = dispatcher.neural.index
        ender = Mux(neural_ends, neural_task, dispatcher.planar.index)
        first_core, next_turn = dispatcher.first_core, dispatcher.first_core + self.config.cores
        next_task = kernels.ahead & ~dispatcher.more_turns
        owner = Mux(next_task, self.control.task.payload.index, neural_task)
        owners_first_core = Mux(next_task, 0, Mux(kernels.ahead, next_turn, first_core))
        fault = Signal(Doc(Fault, "of this cycle"))
        m.d.comb += fault.eq(dispatcher.fault)
        # As late as `finished`, so that a task's fault never arrives after its end.
        m.d["sync" if self.config.short_paths else "comb"] += self.control.fault.eq(fault)

        def report(happens: Value, cause: Cause, path: str, task: Value, core: Any = 0) -> None:
            """If two faults meet in one cycle, the later call wins."""
            with m.If(happens):
                m.d.comb += blame(fault, cause, path, task, core)

        report(cores.bad_table, Cause.UNIMPLEMENTED, "NE.MACCfg.NonlinearMode", neural_task)
        short, size = cores.short_kernel, "KernelDMASrc.CoeffBfrSize[0].MemBfrSize"
        report(short.any(), Cause.SHORT_KERNEL, size, neural_task, first_core | lowest_set(short))
        report(self.result.error, Cause.BUS_ERROR, "TileDMADst.BaseAddr.Addr", ender)
        for failed, load in reversed(
            list(zip(self.source_dma.failed, dispatcher.loads, strict=True))
        ):
            report(
                failed & load.is_source2, Cause.BUS_ERROR, "TileDMASrc.Src2BaseAddr.Addr", load.task
            )
            report(
                failed & ~load.is_source2, Cause.BUS_ERROR, "TileDMASrc.BaseAddr.Addr", load.task
            )
        base = "KernelDMASrc.CoeffBaseAddr[0].Addr"
        report(kernels.outside, Cause.OUTSIDE_L2, base, owner, owners_first_core | kernels.core)
        unreadable = named(
            m, "unreadable", short & kernels.cut_short, "cores that need a failed line"
        )
        core = first_core | lowest_set(unreadable)
        report(unreadable.any(), Cause.BUS_ERROR, base, neural_task, core)

    def _report_activity(self, m: Module, running: Signal) -> None:
        kernels, cores, planar = self.kernel_dma, self.neural.status, self.planar.status
        activity = self.control.activity
        blocked = self.result_dma.i.valid & ~self.result_dma.i.ready
        # Cores get their weights at different moments, so one that waits holds up the round.
        cores_compute = cores.stepped.any() & ~self.neural.kernel.starved
        phases = [
            (~running, Phase.DESCRIPTOR),
            (cores_compute | planar.stepped, Phase.COMPUTE),
            (blocked | self.result_dma.finish, Phase.WRITE),
            (self.neural.kernel.starved, Phase.KERNEL),
            (self.source_dma.starved, Phase.SOURCE),
            (cores.draining | self.neural.o.valid | self.planar.o.valid, Phase.DRAIN),
        ]
        m.d.sync += activity.phase.eq(Phase.OPERAND)
        for holds, phase in reversed(phases):
            with m.If(holds):
                m.d.sync += activity.phase.eq(phase)
        m.d.sync += [
            activity.kernel_line.eq(kernels.moved & ~kernels.ahead),
            activity.prefetch_line.eq(kernels.moved & kernels.ahead),
            activity.source_line.eq(self.source_dma.moved & ~self.source_dma.ahead),
            activity.early_line.eq(self.source_dma.moved & self.source_dma.ahead),
            activity.result_line.eq(self.result_dma.moved),
            activity.cores.eq(cores.stepped),
            activity.planar.eq(planar.stepped),
        ]
