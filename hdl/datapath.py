"""Everything between the task registers and the AXI master."""

from typing import Any

from amaranth.hdl import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from .bus.ports import ReadPort, WritePort
from .config import Config
from .dma.kernel import KernelDma
from .dma.tile_destination import TileDmaDestination
from .dma.tile_source import TileDmaSource
from .interface import Cause, DatapathPort, Phase, blame
from .l2.memory import L2
from .l2.writer import ResultWriter
from .logic import lowest_set, named
from .neural.engine import NeuralEngine
from .planar.engine import PlanarEngine
from .registers import Placement
from .schedule.dispatcher import Dispatcher
from .streams import fires

__all__ = ["Datapath"]


class Datapath(wiring.Component):
    """Runs the tasks that come from `control`, through the `kernel`, `tile` and `result` ports.

        TileDMASrc -> L2 -> cores  -> writer -> L2 or TileDMADst      KernelDMA -> cores
                      L2 -> planar -> writer -> L2 or TileDMADst

    One task, or one chained pair, runs at a time, and the next starts when its last write has been
    acknowledged. Between tasks the engines are held in reset.
    """

    def __init__(self, config: Config) -> None:
        self.dispatcher = Dispatcher(config)
        self.kernel_dma = KernelDma(config)
        self.source_dma = TileDmaSource(config)
        self.result_dma = TileDmaDestination()
        self.l2 = L2(config, readers=5, writers=4)
        self.neural = NeuralEngine(config)
        self.planar = PlanarEngine(config)
        self.neural_writer = ResultWriter(config)
        self.planar_writer = ResultWriter(config)
        super().__init__(
            {
                "control": In(DatapathPort),
                "kernel": Out(ReadPort),
                "tile": Out(ReadPort),
                "result": Out(WritePort),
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
        running = named(
            m, "running", (dispatcher.run_neural | dispatcher.run_planar) & ~control.flush
        )
        m.submodules.dispatcher = ResetInserter(control.flush)(dispatcher)
        m.submodules.kernel_dma = self.kernel_dma
        m.submodules.source_dma = self.source_dma
        m.submodules.l2 = self.l2
        m.submodules.neural = neural
        m.submodules.planar = planar
        m.submodules.neural_writer = ResetInserter(~neural.run)(self.neural_writer)
        m.submodules.planar_writer = ResetInserter(~planar.run)(self.planar_writer)
        m.submodules.result_dma = ResetInserter(~running)(self.result_dma)

        connect(m, flipped(control.task), dispatcher.i)
        m.d.comb += [
            control.retire.eq(dispatcher.retire),
            control.starved.eq(dispatcher.starved),
            neural.run.eq(running & dispatcher.run_neural),
            neural.sweep.eq(dispatcher.neural.sweep),
            neural.source.eq(dispatcher.neural.source1),
            neural.convolution.eq(dispatcher.neural.convolution),
            planar.run.eq(running & dispatcher.run_planar),
            planar.sweep.eq(dispatcher.planar.sweep),
            planar.sources[0].eq(dispatcher.planar.source1),
            planar.sources[1].eq(dispatcher.planar.source2),
            planar.task.eq(dispatcher.planar.planar),
            self.source_dma.run.eq(running),
            dispatcher.finished.eq(self.source_dma.done & self.result_dma.done),
        ]
        readers = self.kernel_dma.l2, neural.l2, *planar.l2
        writers = *self.source_dma.l2, self.neural_writer.l2, self.planar_writer.l2
        for client, port in zip(
            readers + writers, [*self.l2.reads[1:], *self.l2.writes], strict=True
        ):
            connect(m, client, port)

        # In a chained pair, the half that does not lead takes its source from the other.
        chained = dispatcher.neural.source1.placement == Placement.CHAINED
        neural_leads = named(m, "neural_leads", dispatcher.run_neural & ~chained)
        neural_ends = named(
            m, "neural_ends", dispatcher.run_neural & (chained | ~dispatcher.run_planar)
        )
        self._feed_kernels(m)
        self._feed_sources(m, neural_leads)
        self._take_results(m, neural_ends)
        self._serve_debug_reads(m)
        self._report_faults(m, neural_leads, neural_ends)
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

    def _feed_sources(self, m: Module, neural_leads: Signal) -> None:
        dma, neural, planar = self.source_dma, self.neural, self.planar
        connect(m, dma.dram, flipped(self.tile))
        connect(m, dma.rings[1], planar.rings[1])
        m.d.comb += [
            dma.tuning.eq(self.control.tuning),
            dma.starved.eq(neural.status.starved | planar.status.starved),
            dma.sweeps[0].eq(Mux(neural_leads, neural.sweep, planar.sweep)),
            dma.sources[0].eq(Mux(neural_leads, neural.source, planar.sources[0])),
            dma.sweeps[1].eq(planar.sweep),
            dma.sources[1].eq(Mux(self.dispatcher.run_planar, planar.sources[1], 0)),
        ]
        with m.If(neural_leads):
            connect(m, dma.rings[0], neural.ring)
            connect(m, self.neural_writer.ring, planar.rings[0])
        with m.Else():
            connect(m, dma.rings[0], planar.rings[0])
            connect(m, self.planar_writer.ring, neural.ring)

    def _take_results(self, m: Module, neural_ends: Signal) -> None:
        dma = self.result_dma
        connect(m, dma.dram, flipped(self.result))
        halves = (
            (self.neural, self.neural_writer, self.dispatcher.neural, neural_ends),
            (self.planar, self.planar_writer, self.dispatcher.planar, ~neural_ends),
        )
        for engine, writer, plan, ends in halves:
            connect(m, engine.o, writer.i)
            m.d.comb += [writer.sweep.eq(plan.sweep), writer.result.eq(plan.result)]
            with m.If(ends):
                connect(m, writer.dram, dma.i)
        done = (writer.done | ~engine.run for engine, writer, *_ in halves)
        m.d.comb += dma.finish.eq(next(done) & next(done))

    def _serve_debug_reads(self, m: Module) -> None:
        read, word, l2 = self.control.debug_read, self.control.debug_word, self.l2.reads[0]
        peeked, in_l2 = Signal(), Signal()
        m.d.comb += [
            read.ready.eq(1),  # both memories serve it ahead of everything else
            l2.request.valid.eq(read.valid & ~read.payload.kmem),
            l2.request.payload.eq(read.payload.address),
            self.neural.peek.valid.eq(read.valid & read.payload.kmem),
            self.neural.peek.payload.eq(read.payload),
            word.valid.eq(peeked | in_l2 & l2.response.valid),
            word.payload.eq(Mux(peeked, self.neural.peeked, l2.response.payload)),
        ]
        m.d.sync += peeked.eq(self.neural.peek.valid & ~self.control.flush)
        with m.If(self.control.flush | word.valid):
            m.d.sync += in_l2.eq(0)
        with m.Elif(l2.request.valid):
            m.d.sync += in_l2.eq(1)

    def _report_faults(self, m: Module, neural_leads: Signal, neural_ends: Signal) -> None:
        kernels, sources, dispatcher = self.kernel_dma, self.source_dma, self.dispatcher
        cores, planar = self.neural.status, self.planar.status
        neural_task, planar_task = dispatcher.neural.index, dispatcher.planar.index
        leader = Mux(neural_leads, neural_task, planar_task)
        ender = Mux(neural_ends, neural_task, planar_task)
        owner = Mux(kernels.ahead, self.control.task.payload.index, neural_task)
        fault = self.control.fault
        m.d.comb += fault.eq(dispatcher.fault)

        def report(happens: Value, cause: Cause, path: str, task: Value, lane: Any = 0) -> None:
            """If two faults meet in one cycle, the later call wins."""
            with m.If(happens):
                m.d.comb += blame(fault, cause, path, task, lane)

        report(cores.bad_table, Cause.UNIMPLEMENTED, "NE.MACCfg.NonlinearMode", neural_task)
        short, size = cores.short_kernel, "KernelDMASrc.CoeffBfrSize[0].MemBfrSize"
        report(short.any(), Cause.SHORT_KERNEL, size, neural_task, lowest_set(short))
        for happens, path, task in (
            (self.planar_writer.outside, "L2.ResultBase.Addr", planar_task),
            (self.neural_writer.outside, "L2.ResultBase.Addr", neural_task),
            (sources.outside[1] | planar.outside[1], "L2.Src2Base.Addr", planar_task),
            (planar.outside[0], "L2.SourceBase.Addr", planar_task),
            (cores.outside, "L2.SourceBase.Addr", neural_task),
            (sources.outside[0], "L2.SourceBase.Addr", leader),
        ):
            report(happens, Cause.OUTSIDE_L2, path, task)
        for happens, path, task in (
            (self.result.error, "TileDMADst.BaseAddr.Addr", ender),
            (sources.failed[1], "TileDMASrc.Src2BaseAddr.Addr", planar_task),
            (sources.failed[0], "TileDMASrc.BaseAddr.Addr", leader),
        ):
            report(happens, Cause.BUS_ERROR, path, task)
        base = "KernelDMASrc.CoeffBaseAddr[0].Addr"
        report(kernels.outside, Cause.OUTSIDE_L2, base, owner, kernels.lane)
        report(kernels.failed, Cause.BUS_ERROR, base, owner, kernels.lane)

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
            activity.macs.eq(cores.macs),
            activity.saturated.eq(cores.saturated),
            activity.vanished.eq(cores.vanished),
            activity.overflowed.eq(planar.overflowed),
            activity.kernel_line.eq(kernels.moved & ~kernels.ahead),
            activity.prefetch_line.eq(kernels.moved & kernels.ahead),
            activity.source_line.eq(self.tile.response.valid),
            activity.result_line.eq(fires(self.result.write)),
            activity.cores.eq(cores.stepped),
            activity.planar.eq(planar.stepped),
        ]
