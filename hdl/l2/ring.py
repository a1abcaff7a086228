"""A staging area in L2 is a ring of rows, which a producer fills and a consumer frees.

Both ends number the rows of all a task's strips in one sequence, which wraps.
"""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..geometry import EXTENT_BITS, Strip
from ..logic import minimum, named

__all__ = ["SEQUENCE_BITS", "RingCursor", "RingPort", "distance", "has_room", "strip_sequence"]

SEQUENCE_BITS = EXTENT_BITS + 3  # the two ends are never more than two strips apart


class _Freed(data.Struct):
    before: SEQUENCE_BITS
    everything: 1  # the consumer has made its last read


# As the producer sees it. The rows before `filled` have arrived, or all of them if `complete`.
RingPort = wiring.Signature({"filled": Out(SEQUENCE_BITS), "complete": Out(1), "freed": In(_Freed)})


def distance(start: Value, end: Value) -> Value:
    """How many rows `end` lies after `start`; negative if it lies before."""
    return (end - start)[:SEQUENCE_BITS].as_signed()


def has_room(ring: Any, sequence: Value, ring_rows: Value) -> Value:
    """Whether the producer may write a row, because the one that it replaces has been freed."""
    return ring.freed.everything | (distance(ring.freed.before, sequence) < ring_rows)


def strip_sequence(m: Module, strip: Strip, rows: Value, *, taken: Value) -> Value:
    """The sequence number of a strip's first row, for a stream that visits every strip."""
    previous = Signal(SEQUENCE_BITS, name="previous_strip_sequence")
    odd = Signal(name="previous_strip_odd")
    first = named(m, "strip_sequence", (previous + Mux(strip.odd != odd, rows, 0))[:SEQUENCE_BITS])
    with m.If(taken):
        m.d.sync += [previous.eq(first), odd.eq(strip.odd)]
    return first


class RingCursor(wiring.Component):
    """Finds a row's slot, `sequence` modulo `rows`, without a divider.

    It keeps the slot of one row, and moves toward `oldest` by up to a whole ring each cycle that
    `follow` is set. `slot` is combinational, and holds while `known` is set: for the ring's worth
    of rows from that one on.
    """

    rows: In(EXTENT_BITS)
    follow: In(1)
    oldest: In(SEQUENCE_BITS)
    sequence: In(SEQUENCE_BITS)
    slot: Out(EXTENT_BITS)
    known: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        position = Signal(SEQUENCE_BITS)
        position_slot = Signal(EXTENT_BITS)

        def slot_after(name: str, rows: Value) -> Value:
            unwrapped = named(m, name, position_slot + rows[:EXTENT_BITS])
            return Mux(unwrapped >= self.rows, unwrapped - self.rows, unwrapped)

        ahead = named(m, "ahead", distance(position, self.sequence))
        m.d.comb += [self.known.eq(ahead < self.rows), self.slot.eq(slot_after("wanted", ahead))]

        step = named(m, "step", minimum(distance(position, self.oldest), self.rows))
        stepped_slot = slot_after("stepped", step)
        with m.If(self.follow):
            m.d.sync += [position.eq(position + step), position_slot.eq(stepped_slot)]
        return m
