"""An event line: the queue through which the host learns that jobs have ended."""

from typing import Any

from amaranth.hdl import Module, Mux
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..registers.host import QUEUES, SLOTS
from ..widths import WORD_BITS
from .job import Slot

__all__ = ["Event", "EventLine"]

_DEPTH = QUEUES * SLOTS


class Event(data.Struct):
    """The four words that the host reads, and the slot of the job that they tell of."""

    info: Doc(WORD_BITS, "TM.EventInfo")
    task: Doc(WORD_BITS, "the task to blame for a fault")
    time: Doc(WORD_BITS, "the cycle in which the job ended")
    field: Doc(WORD_BITS, "the field to blame")
    job: Slot


class EventLine(wiring.Component):
    """Keeps up to sixteen events. `oldest` is zero while there is none, and `remove` drops it.

    Latency: one cycle from `post` to `count`, and two to `oldest`.
    """

    post: In(stream.Signature(Event))
    count: Out(range(_DEPTH + 1))
    oldest: Out(Event)
    remove: In(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = Event.as_shape().size
        m.submodules.events = events = fifo.SyncFIFOBuffered(width=width, depth=_DEPTH)
        m.d.comb += [
            events.w_en.eq(self.post.valid),
            events.w_data.eq(self.post.payload),
            self.post.ready.eq(events.w_rdy),
            self.count.eq(events.level),
            self.oldest.eq(Mux(events.r_rdy, events.r_data, 0)),
            events.r_en.eq(self.remove),
        ]
        return m
