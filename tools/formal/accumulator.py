"""An accumulator never wraps, and once it has overflowed it holds still until it is cleared.

The lane's read port watches one accumulator, which the solver chooses from both banks.

At any width, a step adds its term exactly, or saturates towards the term's sign and sets the flag.
A lane that sits out a sliced step holds still. This assumes that the index exists, that a pair is
even, that the step is not a maximum, and that the lane has one stage. The rounded product is taken
as the lane computes it.
"""

from amaranth.hdl import Const, Mux

from anesim.hdl.config import Config
from anesim.hdl.core.lane import MacLane

from .harness import Harness

DEPTH = 3

_M1 = Config()


def build(h: Harness, config: Config = _M1) -> None:
    m, smallest = h.m, -(1 << config.sum_bits - 1)
    largest = ~smallest
    lane = h.add("lane", MacLane(config))
    step = lane.step
    watched = h.constant("watched", range(config.accumulators))
    bank = h.constant("watched_bank", 1)
    m.d.comb += [lane.read.eq(1), lane.read_bank.eq(bank), lane.read_index.eq(watched)]
    h.assume(step.index < config.accumulators)
    h.assume(~step.maximum)
    h.assume(~(step.pair & step.index[0]))  # a pair is an even accumulator and the next

    def earlier(value):  # a step shows on the read port two cycles later
        return h.past(h.past(value))

    steps = step.enable & (step.bank == bank) & (lane.occupied | ~step.sliced)
    first, second = steps & (step.index == watched), steps & step.pair & (step.index + 1 == watched)
    stepped = earlier(first | second)
    cleared = earlier(first & (step.clear | step.bypass) | second & step.pair_clear)
    bypassed = earlier(first & step.bypass)
    negative = earlier(Mux(first, h.inside("lane.negative"), lane.x.sign ^ step.pair_weight.sign))
    term = earlier(Mux(first, h.inside("lane.term"), h.inside("lane.pair_term"))).as_signed()
    before = Mux(cleared, 0, h.past(lane.sum))
    stuck = h.past(lane.overflow) & ~cleared

    with m.If(earlier(Const(1))):  # the read port is undefined until it has read
        with m.If(stuck | ~stepped):
            h.prove((lane.sum == before) & (lane.overflow == stuck))
        with m.Elif(~lane.overflow):
            h.prove(lane.sum == before + term)  # with a bit to spare
        with m.Elif(~bypassed):
            h.prove(lane.sum == Mux(negative, smallest, largest))
        with m.If(stepped & ~bypassed):
            h.prove(Mux(negative, lane.sum <= before, lane.sum >= before))

        h.cover(stepped & ~stuck & lane.overflow & (before > 0) & ~negative)
        h.cover(stepped & stuck & negative & (lane.sum == largest))
        h.cover(cleared & h.past(lane.overflow) & ~lane.overflow)
