"""The planar engine's elementwise arithmetic."""

import enum
from typing import Any

from amaranth.hdl import Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..fp16 import Float16
from ..replicate import Replicated
from .floats import PRECISION, add, from_float16, multiply, normalize, select, to_float16
from .pipeline import EXPONENT, Number, Pipeline, valid_chain

__all__ = ["TERM_PRECISION", "Operation", "PlanarAlu", "PlanarSetup", "Term"]

TERM_PRECISION = 24  # every step is exact, then truncated to this many bits (assumed)
_STAGES = 7


class Operation(enum.Enum):
    FIRST = 0  # a
    ADD = 1
    MULTIPLY = 2
    MAX = 3
    MIN = 4
    SUM_SQUARED = 5  # (a + b)^2
    SCALE_BIAS = 6  # a * b + channel_bias


class PlanarSetup(data.Struct):
    """The result is `relu(scale * absolute(operation(pre_scale * a, negate(b))) + bias)`."""

    operation: Operation
    negate: 1
    absolute: 1
    relu: 1
    pre_scale: Float16
    scale: Float16
    bias: Float16


class Term(data.Struct):
    """A result before it is rounded to FP16: a normal `Number`."""

    significand: TERM_PRECISION
    exponent: EXPONENT
    sign: 1


def _operand(pipe: Pipeline, name: str, word: Value) -> Number:
    return normalize(pipe, f"{name}_normal", from_float16(pipe, name, Value.cast(word)), PRECISION)


class _PlanarElement(wiring.Component):
    """Multipliers and adders alternate. One that an operation has no use for gets a 1 or a 0."""

    loads: In(_STAGES)
    setup: In(PlanarSetup)
    a: In(Float16)
    b: In(Float16)
    channel_bias: In(Float16)  # zero unless it is used, and already delayed to its stage
    result: Out(Float16)
    term: Out(Term)

    BIAS_STAGE = 2

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads)
        setup = self.setup

        def does(*operations: Operation) -> Value:
            return setup.operation.matches(*operations)

        a, b = _operand(pipe, "a", self.a), _operand(pipe, "b", self.b)
        pre_scale = _operand(pipe, "pre_scale", setup.pre_scale)
        s = pipe.cut(
            a=multiply(pipe, "scaled", a, pre_scale, 2 * PRECISION),
            b=b._replace(sign=b.sign ^ setup.negate),
        )

        # The sign of a - b tells which is larger.
        compares = does(Operation.MAX, Operation.MIN)
        adds = does(Operation.ADD, Operation.SUM_SQUARED)
        total = add(pipe, "sum", s.a, s.b._replace(sign=s.b.sign ^ compares), TERM_PRECISION)
        takes_b = pipe.wire("takes_b", compares & (total.sign ^ does(Operation.MIN)))
        v = select(pipe, "v", adds, total, select(pipe, "chosen", takes_b, s.b, s.a))
        s = pipe.cut(v=v, b=s.b)

        one = Number(Const(0), Const(0), Const(1))
        factor = select(pipe, "other", does(Operation.MULTIPLY, Operation.SCALE_BIAS), s.b, one)
        factor = select(pipe, "factor", does(Operation.SUM_SQUARED), s.v, factor)
        assert pipe.stage == self.BIAS_STAGE
        s = pipe.cut(
            v=multiply(pipe, "product", s.v, factor, TERM_PRECISION),
            bias=_operand(pipe, "channel_bias", self.channel_bias),
        )

        v = add(pipe, "sum", s.v, s.bias, TERM_PRECISION)
        s = pipe.cut(v=v._replace(sign=v.sign & ~setup.absolute))

        scale = _operand(pipe, "scale", setup.scale)
        s = pipe.cut(
            v=multiply(pipe, "product", s.v, scale, TERM_PRECISION),
            bias=_operand(pipe, "final_bias", setup.bias),
        )

        v = add(pipe, "sum", s.v, s.bias, TERM_PRECISION)
        s = pipe.cut(v=v._replace(significand=Mux(v.sign & setup.relu, 0, v.significand)))

        s = pipe.cut(v=s.v, result=to_float16(pipe, "word", s.v))
        m.d.comb += [
            self.result.eq(s.result),
            self.term.sign.eq(s.v.sign),
            self.term.exponent.eq(s.v.exponent),
            self.term.significand.eq(s.v.significand),
        ]
        return m


class PlanarAlu(wiring.Component):
    """Applies one `PlanarSetup` to `width` pairs of FP16 elements a cycle.

    Ports: `valid` marks a beat of `a`, `b` and `channel_bias`. `done` marks the matching beat of
    `results`, and of `terms`, the same values unrounded for a `Reducer`; both stay until the
    next. `setup` must be stable from a beat's `valid` until its `done`.

    Latency: `LATENCY` cycles. Throughput: one beat a cycle.
    """

    LATENCY = _STAGES

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(
            {
                "setup": In(PlanarSetup),
                "valid": In(1),
                "a": In(data.ArrayLayout(Float16, width)),
                "b": In(data.ArrayLayout(Float16, width)),
                "channel_bias": In(Float16),
                "done": Out(1),
                "results": Out(data.ArrayLayout(Float16, width)),
                "terms": Out(data.ArrayLayout(Term, width)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.elements = elements = Replicated(
            _PlanarElement, self.width, name="element", shared={"loads", "setup", "channel_bias"}
        )
        loads = valid_chain(m, self.valid, self.done, self.LATENCY, name="loads")

        pipe = Pipeline(m, loads)
        channel_bias = Mux(self.setup.operation == Operation.SCALE_BIAS, self.channel_bias, 0)
        for _ in range(_PlanarElement.BIAS_STAGE):
            channel_bias = pipe.cut(channel_bias=channel_bias).channel_bias

        m.d.comb += [
            elements.loads.eq(loads),
            elements.setup.eq(self.setup),
            elements.a.eq(self.a),
            elements.b.eq(self.b),
            elements.channel_bias.eq(channel_bias),
            self.results.eq(elements.result),
            self.terms.eq(elements.term),
        ]
        return m
