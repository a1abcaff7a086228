"""Chooses which queued job runs next."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..registers.host import QUEUES, SLOTS
from .job import PRIORITY_BITS, Slot

__all__ = ["Scheduler"]


class _Bid(data.Struct):
    queue: Doc(range(QUEUES), "the best so far")
    priority: Doc(PRIORITY_BITS, "that queue's")
    waiting: Doc(1, "it has a job")


class Scheduler(wiring.Component):
    """Offers the waiting job whose queue has the largest priority.

    Between equal priorities the lower queue wins, and within a queue the earlier push. The offer
    may change until it is taken. A slot is `occupied` from its `push` until its `release`, and
    must not be pushed meanwhile.

    Latency: one cycle from a push to its offer.
    """

    push: In(stream.Signature(Slot, always_ready=True))
    release: In(stream.Signature(Slot, always_ready=True))
    priorities: In(data.ArrayLayout(PRIORITY_BITS, QUEUES))
    occupied: Out(Doc(QUEUES * SLOTS, "a bit for each slot, from its push to its release"))
    next: Out(stream.Signature(Slot))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waiting = Signal(Doc(QUEUES * SLOTS, "a bit for each slot whose job has not started"))
        queues_waiting = Signal(Doc(QUEUES, "a bit for each queue with such a slot"))
        first_slot = Signal(Doc(QUEUES, "for each queue, the slot that was pushed first"))
        m.d.comb += queues_waiting.eq(waiting[:QUEUES] | waiting[QUEUES:])

        def best(queues: range) -> Any:
            bid = Signal(_Bid, name=f"best_of_{queues[0]}_to_{queues[-1]}")
            if len(queues) == 1:
                (queue,) = queues
                fields = Const(queue, len(bid.queue)), self.priorities[queue], queues_waiting[queue]
                m.d.comb += bid.eq(Cat(fields))
            else:
                low, high = best(queues[: len(queues) // 2]), best(queues[len(queues) // 2 :])
                beaten = Cat(high.priority, high.waiting) > Cat(low.priority, low.waiting)
                m.d.comb += bid.eq(Mux(beaten, high, low))
            return bid

        winner = best(range(QUEUES))
        chosen, pushed = self.next.payload, self.push.payload
        m.d.comb += [
            self.next.valid.eq(winner.waiting),
            chosen.queue.eq(winner.queue),
            chosen.slot.eq(first_slot.bit_select(winner.queue, 1)),
        ]

        taken = self.next.valid & self.next.ready
        arriving = _one_hot(self.push.valid, pushed)
        leaving = _one_hot(self.release.valid, self.release.payload)
        m.d.sync += [
            waiting.eq(waiting & ~_one_hot(taken, chosen) | arriving),
            self.occupied.eq(self.occupied & ~leaving | arriving),
        ]
        with m.If(taken):
            m.d.sync += first_slot.bit_select(chosen.queue, 1).eq(~chosen.slot)
        with m.If(self.push.valid & ~queues_waiting.bit_select(pushed.queue, 1)):
            m.d.sync += first_slot.bit_select(pushed.queue, 1).eq(pushed.slot)
        return m


def _one_hot(enable: Value, slot: Any) -> Value:
    return Mux(enable, 1 << slot.as_value(), 0)
