"""Decides whether KernelDMA or TileDMASrc may use the read channel."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..logic import wrap

__all__ = ["MAX_BURSTS", "TURN_ROUND_TRIPS", "Reader", "SerialArbiter", "SharedArbiter"]

MAX_BURSTS = 1023  # in flight, more than all the engines together ever ask for

# A handover idles the channel for up to one latency, and any two counted trips take at least one.
TURN_ROUND_TRIPS = 70


class Reader(enum.IntEnum, shape=2):
    """Who asked for a burst: the top two bits of its AXI ID."""

    KERNEL = 0
    TILE = 1
    CONTROL = 2


_ENGINES: Any = len([Reader.KERNEL, Reader.TILE])


class _Arbiter(wiring.Component):
    asking: In(Doc(_ENGINES, "a bit for each engine that has a burst"))
    urgent: In(Doc(_ENGINES, "a bit for each that the datapath waits for"))
    granted: Out(Doc(_ENGINES, "a bit for the one that may ask"))

    issued: In(Doc(1, "the granted engine's request was taken"))
    returned: In(Doc(1, "the last line of either engine's burst arrived"))


class SharedArbiter(_Arbiter):
    """Lets both engines have reads in flight. When both ask, they alternate.

    Latency: none. Throughput: one grant a cycle.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        favoured = Signal(Doc(_ENGINES, "the winner if both ask"), init=1 << Reader.KERNEL)
        m.d.comb += self.granted.eq(Mux(self.asking.all(), favoured, self.asking))
        with m.If(self.issued):
            m.d.sync += favoured.eq(~self.granted)
        return m


class SerialArbiter(_Arbiter):
    """Gives the channel to one engine at a time, until all of its reads have returned.

    While its rival asks, the owner yields if it is idle, if only the rival is urgent, or if its
    turn is over, unless only the owner is urgent. A turn is counted in round trips, so that its
    length follows the memory's latency.

    Latency: none for the owner, one cycle to hand over an idle channel.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        owner = Signal(Doc(1, "the reader that has the channel"), init=Reader.KERNEL.value)
        yielding = Signal(Doc(1, "it asks no more, and waits for its reads"))
        in_flight = Signal(Doc(range(MAX_BURSTS + 1), "its bursts"))
        round_trips = Signal(Doc(range(TURN_ROUND_TRIPS + 1), "of its turn so far"))
        trip_bursts = Signal(Doc(len(in_flight), "still to return of those that began this trip"))

        m.d.comb += self.granted.eq(Mux(yielding, 0, 1 << owner))
        m.d.sync += in_flight.eq(in_flight + self.issued - self.returned)

        turn_over = round_trips == TURN_ROUND_TRIPS
        with m.If(trip_bursts == 0):
            m.d.sync += wrap(trip_bursts, in_flight - self.returned)
        with m.Elif(self.returned):
            m.d.sync += trip_bursts.eq(trip_bursts - 1)
            with m.If((trip_bursts == 1) & ~turn_over):
                m.d.sync += round_trips.eq(round_trips + 1)

        owner_asks, rival_asks = (self.asking.bit_select(i, 1) for i in (owner, ~owner))
        owner_urgent, rival_urgent = (self.urgent.bit_select(i, 1) for i in (owner, ~owner))
        with m.If((in_flight == 0) & (yielding | (rival_asks & ~owner_asks))):
            m.d.sync += [owner.eq(~owner), yielding.eq(0), round_trips.eq(0)]
        with m.Elif(rival_asks & Mux(owner_urgent == rival_urgent, turn_over, rival_urgent)):
            m.d.sync += yielding.eq(1)
        return m
