"""A staging area in L2 is a ring of rows, which a producer fills and a consumer frees.

Both ends number the rows of all a task's strips in one sequence, which wraps.
"""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..geometry import EXTENT_BITS, Strip
from ..logic import named

__all__ = ["SEQUENCE_BITS", "RingCursor", "RingPort", "distance", "has_room", "strip_sequence"]

SEQUENCE_BITS: Any = EXTENT_BITS + 3  # the two ends are never more than two strips apart


class _Freed(data.Struct):
    before: Doc(SEQUENCE_BITS, "the consumer is done with the rows before this one")
    everything: Doc(1, "the consumer has made its last read")


# As the producer sees it.
RingPort = wiring.Signature(
    {
        "filled": Out(Doc(SEQUENCE_BITS, "the rows before this one have arrived")),
        "complete": Out(Doc(1, "all the rows have")),
        "freed": In(Doc(_Freed, "the rows that may be overwritten")),
    }
)


def distance(start: Value, end: Value) -> Value:
    """How many rows `end` lies after `start`; negative if it lies before."""
    return (end - start)[:SEQUENCE_BITS].as_signed()


def has_room(ring: Any, sequence: Value, ring_rows: Value) -> Value:
    """Whether the producer may write a row, because the one that it replaces has been freed."""
    return ring.freed.everything | (distance(ring.freed.before, sequence) < ring_rows)


def strip_sequence(m: Module, strip: Strip, rows: Value, *, taken: Value) -> Value:
    """The sequence number of a strip's first row, for a stream that visits every strip."""
    previous = Signal(Doc(SEQUENCE_BITS, "its first row"), name="previous_strip_sequence")
    odd = Signal(Doc(1, "tells it from the next"), name="previous_strip_odd")
    first = Mux(strip.odd != odd, previous + rows, previous)[:SEQUENCE_BITS]
    first = named(m, "strip_sequence", first, "the strip's first row, in the ring's numbering")
    with m.If(taken):
        m.d.sync += [previous.eq(first), odd.eq(strip.odd)]
    return first


class RingCursor(wiring.Component):
    """Finds a row's slot, `sequence` modulo `rows`, without a divider.

    It keeps the slot of one row, and moves toward `oldest` by up to a whole ring each cycle that
    `follow` is set. `slot` is combinational, and holds while `known` is set: for the ring's worth
    of rows from that one on.
    """

    rows: In(Doc(EXTENT_BITS, "that the ring holds"))
    follow: In(Doc(1, "move toward `oldest`"))
    oldest: In(Doc(SEQUENCE_BITS, "no row before it will be asked for; it never moves back"))
    sequence: In(Doc(SEQUENCE_BITS, "the row to find"))
    slot: Out(Doc(EXTENT_BITS, "its place in the ring"))
    known: Out(Doc(1, "`slot` holds"))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        position = Signal(Doc(SEQUENCE_BITS, "the row whose slot is kept"))
        position_slot = Signal(Doc(EXTENT_BITS, "that slot"))

        def slot_after(name: str, rows: Value) -> Value:
            unwrapped = named(
                m, name, position_slot + rows[:EXTENT_BITS], "a slot, before wrapping"
            )
            wrapped = named(m, f"{name}_wrapped", unwrapped - self.rows, "a whole ring earlier")
            return Mux(wrapped < 0, unwrapped, wrapped)[:EXTENT_BITS]

        ahead = named(m, "ahead", distance(position, self.sequence), "rows to the one to find")
        m.d.comb += [self.known.eq(ahead < self.rows), self.slot.eq(slot_after("wanted", ahead))]

        behind = named(m, "behind", distance(position, self.oldest), "rows to the oldest")
        oldest_slot = slot_after("oldest_slot", behind)
        with m.If(self.follow & (behind < self.rows)):
            m.d.sync += [position.eq(self.oldest), position_slot.eq(oldest_slot)]
        with m.Elif(self.follow):
            m.d.sync += position.eq(position + self.rows)
        return m
