"""Chooses which queued job runs next."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..cuts import Cuts
from ..doc import Doc
from ..logic import registered
from ..registers.host import QUEUES, SLOTS
from ..streams import fires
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

    Latency: one cycle from a push to its offer, or four with `short_paths`.
    """

    push: In(stream.Signature(Slot, always_ready=True))
    release: In(stream.Signature(Slot, always_ready=True))
    priorities: In(data.ArrayLayout(PRIORITY_BITS, QUEUES))
    occupied: Out(Doc(QUEUES * SLOTS, "a bit for each slot, from its push to its release"))
    next: Out(stream.Signature(Slot))

    def __init__(self, *, short_paths: bool = False) -> None:
        self._short_paths = short_paths
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waiting = Signal(Doc(QUEUES * SLOTS, "a bit for each slot whose job has not started"))
        queues_waiting = Signal(Doc(QUEUES, "a bit for each queue with such a slot"))
        first_slot = Signal(Doc(QUEUES, "for each queue, the slot that was pushed first"))
        m.d.comb += queues_waiting.eq(waiting[:QUEUES] | waiting[QUEUES:])

        cut = Cuts(m, "bids", enabled=self._short_paths)
        bids = [
            _Bid(Cat(Const(queue, range(QUEUES)), self.priorities[queue], queues_waiting[queue]))
            for queue in range(QUEUES)
        ]
        while len(bids) > 1:
            best = Cat(map(_better, bids[::2], bids[1::2]))
            layout = data.ArrayLayout(_Bid, len(bids) // 2)
            bids = list(cut(f"best_of_{QUEUES // layout.length}_", queues=layout(best)))

        [winner] = bids
        taken = fires(self.next)
        steady = ~taken & ~self.push.valid
        if self._short_paths:
            priorities = self.priorities.as_value()
            steady &= priorities == registered(m, "old_priorities", priorities, "a cycle ago")
        chosen, pushed = self.next.payload, self.push.payload
        m.d.comb += [
            self.next.valid.eq(winner.waiting & cut.settled(steady)),
            chosen.queue.eq(winner.queue),
            chosen.slot.eq(first_slot.bit_select(winner.queue, 1)),
        ]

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


def _better(low: _Bid, high: _Bid) -> Value:
    return Mux(Cat(high.priority, high.waiting) > Cat(low.priority, low.waiting), high, low)


def _one_hot(enable: Value, slot: Any) -> Value:
    return Mux(enable, 1 << slot.as_value(), 0)
