"""The planar engine's elementwise arithmetic."""

import enum
from typing import Any

from amaranth.hdl import Const, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..doc import Doc
from ..fp16 import Float16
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
from .pipeline import EXPONENT, Number, Pipeline, valid_chain

__all__ = ["TERM_PRECISION", "Operation", "PlanarAlu", "PlanarSetup", "Unrounded"]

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
    negate_first: Doc(1, "negates a")
    adds_first: Doc(1, "SCALE_BIAS is (a + channel_bias) * b")


class Unrounded(data.Struct):
    """A result before it is rounded to FP16: a normal `Number`."""

    significand: TERM_PRECISION
    exponent: EXPONENT
    sign: 1


class _PlanarElement(wiring.Component):
    """Multipliers and adders alternate. One that an operation has no use for gets a 1 or a 0."""

    loads: In(_STAGES)
    setup: In(PlanarSetup)
    a: In(Float16)
    b: In(Float16)
    channel_bias: In(Float16)
    late_bias: In(Doc(Float16, "the same in its stage, or zero unless it follows the product"))
    result: Out(Float16)
    term: Out(Unrounded)

    BIAS_STAGE = 2

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads)
        setup = self.setup

        def does(*operations: Operation) -> Value:
            return setup.operation.matches(*operations)

        def add(a: Number, b: Number) -> Number:
            """The next stage normalizes the sum, which evens out their depths."""
            return add_ordered(pipe, "sum", order(pipe, "sum", a, b, TERM_PRECISION))

        adds_bias = does(Operation.SCALE_BIAS) & setup.adds_first
        a, b = normal_float16(pipe, "a", self.a), normal_float16(pipe, "b", self.b)
        pre_scale = normal_float16(pipe, "pre_scale", setup.pre_scale)
        a = multiply(pipe, "scaled", a, pre_scale, 2 * PRECISION)
        s = pipe.cut(
            a=a._replace(sign=a.sign ^ setup.negate_first),
            b=b._replace(sign=b.sign ^ setup.negate),
            bias=normal_float16(pipe, "channel_bias", self.channel_bias),
        )

        # The sign of a - b tells which is larger.
        compares = does(Operation.MAX, Operation.MIN)
        addend = select(pipe, "addend", adds_bias, s.bias, s.b._replace(sign=s.b.sign ^ compares))
        total = add(s.a, addend)
        takes_b = pipe.wire("takes_b", compares & (total.sign ^ does(Operation.MIN)))
        adds = does(Operation.ADD, Operation.SUM_SQUARED) | adds_bias
        v = select(pipe, "v", adds, total, select(pipe, "chosen", takes_b, s.b, s.a))
        s = pipe.cut(v=v, b=s.b)

        v = normalize(pipe, "normal", s.v, TERM_PRECISION)
        one = Number(Const(0), Const(0), Const(1))
        factor = select(pipe, "other", does(Operation.MULTIPLY, Operation.SCALE_BIAS), s.b, one)
        factor = select(pipe, "factor", does(Operation.SUM_SQUARED), v, factor)
        assert pipe.stage == self.BIAS_STAGE
        s = pipe.cut(
            v=multiply(pipe, "product", v, factor, TERM_PRECISION),
            bias=normal_float16(pipe, "late_bias", self.late_bias),
        )

        v = add(s.v, s.bias)
        s = pipe.cut(v=v._replace(sign=v.sign & ~setup.absolute))

        v = normalize(pipe, "normal", s.v, TERM_PRECISION)
        scale = normal_float16(pipe, "scale", setup.scale)
        s = pipe.cut(
            v=multiply(pipe, "product", v, scale, TERM_PRECISION),
            bias=normal_float16(pipe, "final_bias", setup.bias),
        )

        v = add(s.v, s.bias)
        s = pipe.cut(v=v._replace(significand=Mux(v.sign & setup.relu, 0, v.significand)))

        v = normalize(pipe, "normal", s.v, TERM_PRECISION)
        s = pipe.cut(v=v, result=to_float16(pipe, "word", v))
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
                "terms": Out(data.ArrayLayout(Unrounded, width)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shared = {"loads", "setup", "channel_bias", "late_bias"}
        m.submodules.elements = elements = Replicated(
            _PlanarElement, self.width, name="element", shared=shared
        )
        loads = valid_chain(m, self.valid, self.done, self.LATENCY, name="loads")

        pipe = Pipeline(m, loads)
        adds_last = (self.setup.operation == Operation.SCALE_BIAS) & ~self.setup.adds_first
        late_bias = Mux(adds_last, self.channel_bias, 0)
        for _ in range(_PlanarElement.BIAS_STAGE):
            late_bias = pipe.cut(late_bias=late_bias).late_bias

        m.d.comb += [
            elements.loads.eq(loads),
            elements.setup.eq(self.setup),
            elements.a.eq(self.a),
            elements.b.eq(self.b),
            elements.channel_bias.eq(self.channel_bias),
            elements.late_bias.eq(late_bias),
            self.results.eq(elements.result),
            self.terms.eq(elements.term),
        ]
        return m
