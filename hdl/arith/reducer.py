"""The planar engine's sums and maxima."""

from functools import reduce
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..fp16 import INFINITY, Float16
from ..replicate import Replicated
from .floats import PRECISION, multiply, normalize, select, to_float16
from .pipeline import Number, Pipeline, valid_chain
from .planar_alu import TERM_PRECISION, Term

__all__ = ["Reducer"]

# Terms are summed exactly in fixed point, so that neither width nor order can change a result.
_FRACTION_BITS = 30
_MAGNITUDE_BITS = 32 + _FRACTION_BITS
_TOTAL = signed(_MAGNITUDE_BITS + 1 + 30)  # a plane has under 2^30 elements

_TREE_STAGES = 2
_TREE_LEVELS = 2  # in each stage
_MAX_WIDTH = 1 << (_TREE_STAGES * _TREE_LEVELS)
_GATHER_STAGES = 1 + _TREE_STAGES + 1

_DIVIDE_STAGES = 4
_QUOTIENT_BITS = 3  # in each stage
_FINISH_STAGES = 2 + _DIVIDE_STAGES + 1


class _Fixer(wiring.Component):
    """Truncates a term to fixed point. One that is not `real` cannot change the result."""

    load: In(1)
    maximum: In(1)
    real: In(1)
    term: In(Term)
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
    """Sums a run of terms or takes their maximum, scales that, and may take its reciprocal.

    Ports: `valid` marks a beat, whose first `count` `terms` take part; `last` ends the run.
    `done` marks its `result`, which stays until the next. `maximum`, `reciprocal` and
    `final_scale` (an FP32 word) must be stable from a run's first beat until its `done`.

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
                "final_scale": In(32),
                "valid": In(1),
                "terms": In(data.ArrayLayout(Term, width)),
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
        s = pipe.cut(total=normalize(pipe, "total", exact, TERM_PRECISION))

        fraction, field, sign = self.final_scale[:23], self.final_scale[23:31], self.final_scale[31]
        scale = Number(sign, field - (127 + 23), Mux(field == 0, 0, Cat(fraction, 1)))
        s = pipe.cut(value=multiply(pipe, "scaled", s.total, scale, TERM_PRECISION))

        value, inverse = self._invert(pipe, s.value)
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
        """Restoring division. Returns `value`, delayed, and its truncated reciprocal."""
        # The first quotient bit is set only for a power of two, which leaves no remainder.
        exact = pipe.wire("power_of_two", value.significand[:-1] == 0)
        quotient, remainder = exact, Mux(exact, 0, 1 << (TERM_PRECISION - 1))
        for _ in range(_DIVIDE_STAGES):
            for step in range(_QUOTIENT_BITS):
                doubled = remainder.shift_left(1)
                trial = pipe.wire(f"trial{step}", doubled - value.significand)
                quotient = Cat(~trial[-1], quotient)
                remainder = pipe.wire(f"rest{step}", Mux(trial[-1], doubled, trial), value.width)
            s = pipe.cut(value=value, quotient=quotient, remainder=remainder)
            value, quotient, remainder = s.value, s.quotient, s.remainder
        exponent = -value.exponent - (value.width - 1) - (len(quotient) - 1)
        inverse = Number(value.sign, exponent, quotient)
        return value, normalize(pipe, "inverse", inverse, PRECISION + 1, zeros=1)
