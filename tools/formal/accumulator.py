"""An accumulator never wraps, and once it has overflowed it holds still until it is cleared.

The lane's read port watches one accumulator, of the solver's choice, in every cycle.
"""

from amaranth.hdl import Const, Mux

from anesim.hdl.core.lane import MacLane

from .harness import Harness

DEPTH = 3

_LARGEST, _SMALLEST = 2**31 - 1, -(2**31)


def build(h: Harness) -> None:
    m = h.m
    lane = h.add("lane", MacLane())
    step = lane.step
    watched = h.constant("watched", range(lane.accumulators))
    m.d.comb += [lane.read.eq(1), lane.read_index.eq(watched)]
    h.assume(step.index < lane.accumulators)
    h.assume(~lane.mode.maximum)
    h.assume(~(step.pair & step.index[0]))  # a pair is an even accumulator and the next

    def earlier(value):  # a step shows on the read port two cycles later
        return h.past(h.past(value))

    first, second = step.enable & (step.index == watched), step.pair & (step.index + 1 == watched)
    stepped = earlier(first | second)
    cleared = earlier(first & step.clear | second & step.pair_clear)
    bypassed = earlier(first & step.bypass)
    negative = earlier(Mux(first, h.inside("lane.negative"), lane.x.sign ^ step.pair_weight.sign))
    term = earlier(Mux(first, h.inside("lane.term"), h.inside("lane.pair_term"))).as_signed()
    before = Mux(cleared, 0, h.past(lane.sum))
    stuck = h.past(lane.overflow) & ~cleared

    with m.If(earlier(Const(1))):  # the read port is undefined until it has read
        with m.If(stuck | ~stepped):
            h.prove((lane.sum == before) & (lane.overflow == stuck))
        with m.Elif(~lane.overflow):
            h.prove(lane.sum == before + term)  # in 33 bits
        with m.Elif(~bypassed):
            h.prove(lane.sum == Mux(negative, _SMALLEST, _LARGEST))
        with m.If(stepped & ~bypassed):
            h.prove(Mux(negative, lane.sum <= before, lane.sum >= before))

        h.cover(stepped & ~stuck & lane.overflow & (before > 0) & ~negative)
        h.cover(stepped & stuck & negative & (lane.sum == _LARGEST))
        h.cover(cleared & h.past(lane.overflow) & ~lane.overflow)
