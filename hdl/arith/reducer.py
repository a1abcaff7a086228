"""The planar engine's sums and maxima."""

from functools import reduce
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..fp16 import INFINITY, Float16
from ..replicate import Replicated
from .floats import (
    PRECISION,
    add_ordered,
    multiply,
    normal_float16,
    normalize,
    order,
    select,
    to_float16,
)
from .pipeline import Number, Pipeline, valid_chain
from .planar_alu import TERM_PRECISION, Unrounded

__all__ = ["Reducer"]

# Terms are summed exactly in fixed point, so that neither width nor order can change a result.
_FRACTION_BITS = 30
_MAGNITUDE_BITS = 32 + _FRACTION_BITS
_TOTAL = signed(_MAGNITUDE_BITS + 1 + 30)  # a plane has under 2^30 elements

_TREE_STAGES = 2
_TREE_LEVELS = 2  # in each stage
_MAX_WIDTH = 1 << (_TREE_STAGES * _TREE_LEVELS)
_GATHER_STAGES = 1 + _TREE_STAGES + 1

_DIVIDE_STAGES = 3
_QUOTIENT_BITS = 4  # in each stage
_FINISH_STAGES = 3 + _DIVIDE_STAGES + 1


class _Fixer(wiring.Component):
    """Truncates a term to fixed point. One that is not `real` cannot change the result."""

    load: In(1)
    maximum: In(1)
    real: In(1)
    term: In(Unrounded)
    fixed: Out(signed(_MAGNITUDE_BITS + 1))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.load)
        term = self.term
        # How far the significand lies below the top of the fixed-point word.
        headroom = _MAGNITUDE_BITS - TERM_PRECISION
        below = pipe.wire("below", headroom - _FRACTION_BITS - term.exponent)
        shift = Mux(below > _MAGNITUDE_BITS, _MAGNITUDE_BITS, below)[:6]
        largest = (1 << _MAGNITUDE_BITS) - 1
        too_large = (below < 0) & term.significand[-1]
        size = pipe.wire(
            "size", Mux(too_large, largest, term.significand.shift_left(headroom) >> shift)
        )
        neutral = Mux(self.maximum, -largest, 0)
        fixed = pipe.wire(
            "value", Mux(self.real, Mux(term.sign, -size, size), neutral), self.fixed.shape()
        )
        m.d.comb += self.fixed.eq(pipe.cut(fixed=fixed).fixed)
        return m


class Reducer(wiring.Component):
    """Sums a run of terms or takes their maximum, multiplies by `final_scale` and adds `epsilon`.

    With `reciprocal` the result is one over that value or, if `square_root` is set as well, one
    over the square root of its magnitude. One over zero is infinity.

    Ports: `valid` marks a beat, whose first `count` `terms` take part; `last` ends the run.
    `done` marks its `result`, which stays until the next. The other inputs must be stable from a
    run's first beat until its `done`. `final_scale` is an FP32 word.

    Latency: `LATENCY` cycles from the last beat. Throughput: one beat a cycle, even if each is a
    run of its own.
    """

    LATENCY = _GATHER_STAGES + _FINISH_STAGES

    def __init__(self, width: int) -> None:
        if not 1 <= width <= _MAX_WIDTH:
            raise ValueError(f"width must be from 1 to {_MAX_WIDTH}, not {width!r}")
        self.width = width
        super().__init__(
            {
                "maximum": In(1),
                "reciprocal": In(1),
                "square_root": In(1),
                "final_scale": In(32),
                "epsilon": In(Float16),
                "valid": In(1),
                "terms": In(data.ArrayLayout(Unrounded, width)),
                "count": In(range(width + 1)),
                "last": In(1),
                "done": Out(1),
                "result": Out(Float16),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arrives = Signal()
        beats = valid_chain(m, self.valid, arrives, _GATHER_STAGES - 1, name="beats")
        ends = valid_chain(m, self.valid & self.last, self.done, self.LATENCY, name="ends")
        pipe = Pipeline(m, Cat(beats, arrives, ends[_GATHER_STAGES:]))

        partial = self._combine_beat(pipe)

        total = Signal(_TOTAL, reset_less=True)
        running = Signal()
        with m.If(arrives):
            m.d.sync += total.eq(Mux(running, self._combine(total, partial), partial))
            m.d.sync += running.eq(~ends[pipe.stage])
        pipe.cut()

        exact = Number(total[-1], Const(-_FRACTION_BITS), pipe.wire("size", abs(total)[:-1]))
        fraction, field, sign = self.final_scale[:23], self.final_scale[23:31], self.final_scale[31]
        scale = Number(sign, field - (127 + 23), Mux(field == 0, 0, Cat(fraction, 1)))
        s = pipe.cut(total=normalize(pipe, "total", exact, TERM_PRECISION), scale=scale)

        scaled = multiply(pipe, "scaled", s.total, s.scale, TERM_PRECISION)
        epsilon = normal_float16(pipe, "epsilon", self.epsilon)
        s = pipe.cut(value=order(pipe, "value", scaled, epsilon, TERM_PRECISION))

        value = normalize(pipe, "value", add_ordered(pipe, "value", s.value), TERM_PRECISION)
        value, inverse = self._invert(pipe, value)
        chosen = select(pipe, "chosen", self.reciprocal, inverse, value)
        by_zero = self.reciprocal & ~value.significand[-1]
        s = pipe.cut(result=Mux(by_zero, INFINITY, to_float16(pipe, "word", chosen)))
        m.d.comb += self.result.eq(s.result)
        return m

    def _combine(self, a: Value, b: Value) -> Value:
        return Mux(self.maximum, Mux(a > b, a, b), a + b)

    def _combine_beat(self, pipe: Pipeline) -> Value:
        m = pipe.m
        m.submodules.fixers = fixers = Replicated(
            _Fixer, self.width, name="fixer", shared={"load", "maximum"}
        )
        m.d.comb += [
            fixers.load.eq(self.valid),
            fixers.maximum.eq(self.maximum),
            fixers.real.eq(Cat(self.count > index for index in range(self.width))),
            fixers.term.eq(self.terms),
        ]
        pipe.cut()

        nodes = list(fixers.fixed)
        for _ in range(_TREE_STAGES):
            for level in range(_TREE_LEVELS):
                pairs = [nodes[index : index + 2] for index in range(0, len(nodes), 2)]
                nodes = [
                    pipe.wire(f"level{level}_{index}", reduce(self._combine, pair))
                    for index, pair in enumerate(pairs)
                ]
            s = pipe.cut(**{f"partial{index}": node for index, node in enumerate(nodes)})
            nodes = list(vars(s).values())
        return nodes[0]

    def _invert(self, pipe: Pipeline, value: Number) -> tuple[Number, Number]:
        """Returns `value`, delayed, and its truncated reciprocal or reciprocal square root.

        With x the divisor, each step appends to the quotient q the largest bit that keeps the
        remainder, 1 - qx or 1 - qqx, from going negative. Scaled to whole numbers, a set bit costs
        x for a reciprocal and (4q + 1)x for a root.
        """
        root, point = self.square_root, TERM_PRECISION - 1
        # The divisor runs from 1 up to 2, or up to 4 where a root needs an even exponent.
        x = pipe.wire("divisor", value.significand << (root & (value.exponent + point)[0]))
        # The first quotient bit is set only for a divisor of 1, which leaves no remainder.
        exact = pipe.wire("exact", x == 1 << point)
        s = pipe.cut(value=value, x=x, quotient=exact, remainder=Mux(exact, 0, 1 << point), cost=x)
        for _ in range(_DIVIDE_STAGES):
            quotient, remainder, cost = s.quotient, s.remainder, s.cost
            triple = pipe.wire("triple", s.x * 3)
            for step in range(_QUOTIENT_BITS):
                scaled = pipe.wire(f"scaled{step}", remainder.shift_left(1) << root)
                trial = pipe.wire(f"trial{step}", scaled - cost)
                fits = ~trial[-1]
                quotient = Cat(fits, quotient)
                width = len(x) + len(quotient)
                remainder = pipe.wire(f"rest{step}", Mux(fits, trial, scaled), width)
                grown = Mux(fits, cost.shift_left(1) + triple, cost.shift_left(1) - s.x)
                cost = pipe.wire(f"cost{step}", Mux(root, grown, cost), width + 1)
            s = pipe.cut(value=s.value, x=s.x, quotient=quotient, remainder=remainder, cost=cost)

        power = pipe.wire("power", s.value.exponent + point)
        exponent = -(power >> root) - (len(s.quotient) - 1)
        inverse = Number(s.value.sign & ~root, exponent, s.quotient)
        return s.value, normalize(pipe, "inverse", inverse, PRECISION + 1, zeros=1)
