"""The eight task queues' registers."""

from itertools import product
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..logic import wrap
from ..registers.host import BARS, HOST_REGISTERS, QUEUE_BYTES, QUEUES, SLOTS, TQ
from ..widths import WORD_BITS
from .host_port import RegisterBus, register
from .job import NID_BITS, PRIORITY_BITS, WORD_SHIFT, Slot

__all__ = ["QUEUE_WINDOW", "TaskQueues"]

QUEUE_WINDOW = range(TQ.address, TQ.address + QUEUES * QUEUE_BYTES)


class TaskQueues(wiring.Component):
    """Keeps the queues' registers in one memory, and looks up the running job's in it.

    `start` fetches the `nid` of the `current` slot. `bar_read` fetches one of its BARs, which is
    in `bar` for the next cycle only. Both go ahead of the host, so that reading registers never
    delays a job. A reset clears `priorities` and leaves the memory alone; a job whose NID has
    not been written since has a `nid` of zero.

    Latency: one cycle for a BAR or a host read, three for the NID.
    """

    host: In(RegisterBus)
    priorities: Out(data.ArrayLayout(PRIORITY_BITS, QUEUES))
    occupied: In(Doc(QUEUES * SLOTS, "a bit for each slot whose job has not ended"))

    current: In(Slot)
    start: In(Doc(1, "a job begins"))
    nid: Out(Doc(NID_BITS, "its network id"))
    bar_read: In(Doc(1, "looks up one of its BARs"))
    bar_index: In(Doc(range(BARS), "which one"))
    bar: Out(Doc(WORD_BITS, "that BAR, in the next cycle"))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        host = self.host
        m.submodules.words = words = memory.Memory(
            shape=WORD_BITS, depth=len(QUEUE_WINDOW) >> WORD_SHIFT, init=[]
        )
        write, read = words.write_port(), words.read_port()
        m.d.comb += [
            write.en.eq(host.write),
            wrap(write.addr, (host.write_address - TQ.address)[WORD_SHIFT:]),
            write.data.eq(host.write_data),
            self.bar.eq(read.data),
        ]

        first, second = ((HOST_REGISTERS[f"TQ.BAR{n}[0]"] - TQ.address) // 4 for n in (1, 2))
        slot_bars = Signal(Doc(len(read.addr), "where the current slot's BARs lie"))
        m.d.sync += slot_bars.eq(
            self.current.queue * (QUEUE_BYTES // 4) + Mux(self.current.slot, second, first)
        )

        started = Signal(Doc(1, "the job's NID is read"))
        nid_arrives = Signal(Doc(1, "the memory gives it"))
        host_served = Signal(Doc(1, "the memory gives the host's word"))
        m.d.sync += [started.eq(self.start), nid_arrives.eq(started), host_served.eq(0)]
        m.d.comb += read.en.eq(started | self.bar_read | host.read)
        with m.If(started):
            m.d.comb += wrap(read.addr, slot_bars + BARS)  # a slot's NID follows its BARs
        with m.Elif(self.bar_read):
            m.d.comb += wrap(read.addr, slot_bars + self.bar_index)
        with m.Else():
            m.d.comb += wrap(read.addr, (host.read_address - TQ.address)[WORD_SHIFT:])
            m.d.sync += host_served.eq(host.read & ~host_served)

        nid_word = register("TQ.NID1", name="nid_word")
        m.d.comb += nid_word.eq(read.data)
        has_nid = Signal(Doc(QUEUES * SLOTS, "a bit for each slot whose NID has been written"))
        for slot, queue in product(range(SLOTS), range(QUEUES)):
            nid_address = HOST_REGISTERS[f"TQ.NID{slot + 1}"] + queue * QUEUE_BYTES
            with m.If(host.write & (host.write_address == nid_address)):
                m.d.sync += has_nid[slot * QUEUES + queue].eq(1)
        with m.If(nid_arrives):
            written = has_nid.bit_select(Cat(self.current.queue, self.current.slot), 1)
            m.d.sync += self.nid.eq(Mux(written, nid_word.NID, 0))

        m.d.comb += [host.read_done.eq(host_served), host.read_data.eq(read.data)]
        for queue in range(QUEUES):
            priority_address = HOST_REGISTERS["TQ.Priority"] + queue * QUEUE_BYTES
            with m.If(host.write & (host.write_address == priority_address)):
                m.d.sync += wrap(self.priorities[queue], host.write_data)
            with m.If(host.read_address == priority_address):
                m.d.comb += host.read_data.eq(self.priorities[queue])
            with m.If(host.read_address == HOST_REGISTERS["TQ.Vacant"] + queue * QUEUE_BYTES):
                m.d.comb += host.read_data.eq(~Cat(self.occupied[queue::QUEUES]))
        return m
