"""ControlDMA: walks a job's descriptors and hands each to the datapath as a task."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, ValueLike
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.ports import count_pieces, read_port
from ..config import LINE_BYTES
from ..doc import Doc
from ..interface import Cause, Fault, ParsedTask
from ..logic import wrap
from ..registers import Field, field
from ..registers.host import BARS, HOST_FIELDS
from ..widths import DRAM_ADDRESS_BITS, TASK_INDEX_BITS
from .fetcher import Fetcher
from .job import WORD_SHIFT, Launch
from .parser import PacketParser
from .task_registers import TaskRegisters
from .word_counter import WordCounter

__all__ = ["ControlDma", "DmaState"]


class DmaState(enum.Enum, shape=3):
    IDLE = 0
    PARSE = 1
    RESOLVE = 2  # looking up the header's BARs
    OFFER = 3
    FAULTED = 4


class ControlDma(wiring.Component):
    """Fetches, parses and offers the descriptors of one job. It needs a reset before the next.

    A descriptor with TBE set links to the next one and gives its size. Otherwise the next follows
    directly and has the same size. Its lines are read while this one waits to be accepted, and
    parsed once it has been. A `fault` is held back until the datapath is `starved`, so that the
    tasks before it finish.

    Latency: the memory's, then one cycle a word and six for the BARs.
    """

    def __init__(self, *, port_bytes: int = LINE_BYTES) -> None:
        self.port_bytes = port_bytes
        super().__init__(
            {
                "start": In(Doc(1, "begins the job that `launch` describes")),
                "launch": In(Launch),
                "read": Out(read_port(port_bytes)),
                "bar_read": Out(Doc(1, "looks up a BAR")),
                "bar_index": Out(Doc(range(BARS), "which one")),
                "bar": In(Doc(DRAM_ADDRESS_BITS, "its value, a cycle later")),
                "task": Out(stream.Signature(ParsedTask)),
                "starved": In(Doc(1, "the datapath has finished all the earlier tasks")),
                "fault": Out(Fault),
                "moved": Out(Doc(1, "a line's last piece arrives")),
                "parsing": Out(Doc(1, "a word goes to the parser")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fetcher = fetcher = Fetcher(port_bytes=self.port_bytes)
        m.submodules.counter = counter = WordCounter()
        m.submodules.parser = parser = PacketParser()
        m.submodules.registers = registers = TaskRegisters()
        wiring.connect(m, fetcher.read, wiring.flipped(self.read))

        state = Signal(Doc(DmaState, "what ControlDMA does with the descriptor"))
        address = Signal(Doc(DRAM_ADDRESS_BITS, "of the descriptor last fetched"))
        index = Signal(Doc(TASK_INDEX_BITS, "the task's position in its job"))
        task, word = self.task.payload, fetcher.words.payload
        header = registers.registers.Header
        arrives = fetcher.words.valid & fetcher.words.ready
        _, moved = count_pieces(m, "piece", self.port_bytes, self.read.response.valid)
        m.d.comb += [
            self.moved.eq(moved),
            fetcher.words.ready.eq(state == DmaState.PARSE),
            fetcher.last.eq(counter.words_left == 0),
            self.parsing.eq(arrives & ~word.error),
            counter.fetch.eq(self.parsing),
            counter.count.eq(self.launch.count),
            parser.word_valid.eq(self.parsing),
            parser.word.eq(word.data),
            parser.words_left.eq(counter.words_left),
            registers.write_valid.eq(parser.write_valid),
            registers.write_header.eq(parser.write_header),
            registers.write_address.eq(parser.write_address),
            registers.write_data.eq(parser.write_data),
            task.registers.eq(registers.registers),
            task.index.eq(index),
            task.last.eq(counter.done),
            self.task.valid.eq(state == DmaState.OFFER),
        ]

        def fetch(first: ValueLike, last_word: ValueLike) -> None:
            m.d.comb += [
                fetcher.start.eq(1),
                wrap(fetcher.address, first),
                fetcher.last_word.eq(last_word),
            ]
            m.d.sync += [address.eq(fetcher.address), counter.last_word.eq(fetcher.last_word)]

        link_bar, resolved = self._resolve(m, header, state == DmaState.RESOLVE)
        with m.Switch(state):
            with m.Case(DmaState.IDLE), m.If(self.start):
                m.d.comb += registers.clear.eq(1)
                m.d.sync += state.eq(DmaState.PARSE)
                with m.If(~counter.done):
                    fetch(self.launch.address, self.launch.last_word)
            with m.Case(DmaState.PARSE), m.If(self.parsing & fetcher.last):
                m.d.sync += state.eq(DmaState.RESOLVE)
            with m.Case(DmaState.RESOLVE), m.If(resolved):
                m.d.sync += state.eq(DmaState.OFFER)
                with m.If(~counter.done & header.Bars.TBE):
                    fetch(link_bar + header.NextPointer.NextPointer, header.Size.NextSize)
                with m.Elif(~counter.done):
                    fetch(
                        address + (counter.last_word + 1).shift_left(WORD_SHIFT), counter.last_word
                    )
            with m.Case(DmaState.OFFER), m.If(self.task.ready):
                m.d.comb += registers.clear.eq(1)
                m.d.sync += [
                    state.eq(Mux(counter.done, DmaState.IDLE, DmaState.PARSE)),
                    index.eq(index + 1),
                ]

        held = Signal(Fault)

        def stop(cause: Cause, register: ValueLike, bit: ValueLike = 0) -> None:
            m.d.sync += [
                state.eq(DmaState.FAULTED),
                held.cause.eq(cause),
                held.task.eq(index),
                held.register.eq(register),
                held.bit.eq(bit),
            ]

        def blame(cause: Cause, if_first: Field, if_later: Field) -> None:
            with m.If(index == 0):
                stop(cause, if_first.address, if_first.lsb)
            with m.Else():
                stop(cause, if_later.address, if_later.lsb)

        with m.If(state == DmaState.FAULTED):
            with m.If(self.starved):
                m.d.comb += self.fault.eq(held)
        with m.Elif(self.start & counter.done):
            stop(Cause.ZERO_DIMENSION, HOST_FIELDS["TM.Info.Count"].address)
        with m.Elif(parser.overrun & parser.write_header):
            size = HOST_FIELDS["TM.Info.LastWord"]
            blame(Cause.BURST_OVERRUN, size, field("Header.Size.NextSize"))
        with m.Elif(parser.overrun):
            stop(Cause.BURST_OVERRUN, parser.write_address)
        with m.Elif(registers.unknown):
            stop(Cause.UNKNOWN_REGISTER, parser.write_address)
        with m.Elif(arrives & word.error):
            pointer = field("Header.NextPointer.NextPointer")
            blame(Cause.BUS_ERROR, HOST_FIELDS["TM.Addr.Value"], pointer)
        return m

    def _resolve(self, m: Module, header: Any, active: ValueLike) -> tuple[Signal, ValueLike]:
        """Looks up one BAR a cycle. Returns the link's, and whether this is the last cycle."""
        task, bars = self.task.payload, header.Bars
        source1_bar, source2_bar, result_bar, link_bar, kernel_bar = (
            Signal(Doc(DRAM_ADDRESS_BITS, "as the header selects it"), name=f"{name}_bar")
            for name in ("source1", "source2", "result", "link", "kernel")
        )
        # The kernel's selector comes last, since its word may only just have been parsed.
        lookups = [
            (source1_bar, bars.RBase0, bars.RBE0),
            (source2_bar, bars.RBase1, bars.RBE1),
            (result_bar, bars.WBase, bars.WBE),
            (link_bar, bars.TBase, bars.TBE),
            (kernel_bar, header.KernelBars.KBase0, header.KernelBars.KBE0),
        ]
        lookup = Signal(Doc(range(len(lookups) + 1), "BARs asked for so far"))
        m.d.sync += lookup.eq(Mux(active, lookup + 1, 0))
        for position, (base, selector, enabled) in enumerate(lookups):
            with m.If(active & (lookup == position)):
                m.d.comb += [self.bar_read.eq(1), self.bar_index.eq(selector)]
            with m.If(active & (lookup == position + 1)):
                m.d.sync += base.eq(Mux(enabled, self.bar & -LINE_BYTES, 0))
        m.d.comb += [
            task.source1_bar.eq(source1_bar),
            task.source2_bar.eq(source2_bar),
            task.result_bar.eq(result_bar),
            task.kernel_bar.eq(kernel_bar),
        ]
        return link_bar, lookup == len(lookups)
