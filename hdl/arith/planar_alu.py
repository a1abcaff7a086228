"""The planar engine's elementwise arithmetic."""

from functools import partial
from typing import Any

from amaranth.hdl import Const, Module, Mux, Value
from amaranth.lib import data, enum, wiring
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
_STAGES, _EXTRA_STAGES = 7, 6


class Operation(enum.Enum, shape=3):
    """How the two sources combine."""

    FIRST = 0  # a
    ADD = 1
    MULTIPLY = 2
    MAX = 3
    MIN = 4
    SUM_SQUARED = 5  # (a + b)^2
    SCALE_BIAS = 6  # (a + channel_bias) * b


class PlanarSetup(data.Struct):
    """The result is `relu(scale * absolute(operation(pre_scale * a, negate(b))) + bias)`."""

    operation: Operation
    negate_first: Doc(1, "negates a")
    negate: Doc(1, "negates b")
    absolute: Doc(1, "takes the operation's magnitude")
    relu: Doc(1, "a negative result becomes zero")
    pre_scale: Doc(Float16, "multiplies a")
    scale: Doc(Float16, "multiplies the operation's value")
    bias: Doc(Float16, "is added after that")


class Unrounded(data.Struct):
    """A result before it is rounded to FP16: a normal `Number`."""

    significand: Doc(TERM_PRECISION, "its top bit is set, unless the number is zero")
    exponent: Doc(EXPONENT, "of the significand's last place")
    sign: Doc(1, "set for a negative number")


class _PlanarElement(wiring.Component):
    """Multipliers and adders alternate. One that an operation has no use for gets a 1 or a 0."""

    def __init__(self, short_paths: bool) -> None:
        self.short_paths = short_paths
        stages = PlanarAlu.latency(short_paths)
        super().__init__(
            {
                "loads": In(Doc(stages, "a bit for each stage that holds a beat")),
                "setup": In(PlanarSetup),
                "a": In(Doc(Float16, "from source 1")),
                "b": In(Doc(Float16, "from source 2")),
                "channel_bias": In(Doc(Float16, "for SCALE_BIAS")),
                "result": Out(Doc(Float16, "rounded")),
                "term": Out(Unrounded),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads, short_paths=self.short_paths)
        setup = self.setup

        def does(*operations: Operation) -> Value:
            return setup.operation.as_value().matches(*operations)

        b = normal_float16(pipe, "b", self.b)
        s = pipe.extra_cut(
            a=normal_float16(pipe, "a", self.a),
            b=b._replace(sign=b.sign ^ setup.negate),
            pre_scale=normal_float16(pipe, "pre_scale", setup.pre_scale),
            bias=normal_float16(pipe, "channel_bias", self.channel_bias),
        )
        a = multiply(pipe, "scaled", s.a, s.pre_scale, 2 * PRECISION)
        s = pipe.cut(a=a._replace(sign=a.sign ^ setup.negate_first), b=s.b, bias=s.bias)

        # The sign of a - b tells which is larger.
        compares, adds_bias = does(Operation.MAX, Operation.MIN), does(Operation.SCALE_BIAS)
        addend = select(pipe, "addend", adds_bias, s.bias, s.b._replace(sign=s.b.sign ^ compares))
        s = pipe.extra_cut(addend=addend, a=s.a, b=s.b)
        s = pipe.extra_cut(sum=order(pipe, "sum", s.a, s.addend, TERM_PRECISION), a=s.a, b=s.b)
        total = add_ordered(pipe, "sum", s.sum)
        takes_b = pipe.wire(
            "takes_b",
            compares & (total.sign ^ does(Operation.MIN)),
            meaning="b is the larger, or the smaller",
        )
        adds = does(Operation.ADD, Operation.SUM_SQUARED) | adds_bias
        v = select(pipe, "v", adds, total, select(pipe, "chosen", takes_b, s.b, s.a))
        s = pipe.cut(v=v, b=s.b)

        s = pipe.extra_cut(v=normalize(pipe, "normal", s.v, TERM_PRECISION), b=s.b)
        v, one = s.v, Number(Const(0), Const(0), Const(1))
        factor = select(pipe, "other", does(Operation.MULTIPLY, Operation.SCALE_BIAS), s.b, one)
        s = pipe.cut(v=v, factor=select(pipe, "factor", does(Operation.SUM_SQUARED), v, factor))

        v = multiply(pipe, "product", s.v, s.factor, TERM_PRECISION)
        s = pipe.cut(
            v=v._replace(sign=v.sign & ~setup.absolute),
            scale=normal_float16(pipe, "scale", setup.scale),
        )
        s = pipe.cut(
            v=multiply(pipe, "product", s.v, s.scale, TERM_PRECISION),
            bias=normal_float16(pipe, "final_bias", setup.bias),
        )

        s = pipe.extra_cut(sum=order(pipe, "sum", s.v, s.bias, TERM_PRECISION))
        v = add_ordered(pipe, "sum", s.sum)
        s = pipe.cut(v=v._replace(significand=Mux(v.sign & setup.relu, 0, v.significand)))

        s = pipe.extra_cut(v=normalize(pipe, "normal", s.v, TERM_PRECISION))
        s = pipe.cut(v=s.v, result=to_float16(pipe, "word", s.v))
        assert pipe.stage == len(self.loads)
        m.d.comb += [
            self.result.eq(s.result),
            self.term.sign.eq(s.v.sign),
            self.term.exponent.eq(s.v.exponent),
            self.term.significand.eq(s.v.significand),
        ]
        return m


class PlanarAlu(wiring.Component):
    """Applies one `PlanarSetup` to `width` pairs of FP16 elements a cycle.

    `setup` must be stable from a beat of `a` and `b` until its beat of `results` and `terms`, which
    stay until the next.

    Latency: `latency` cycles. Throughput: one beat a cycle.
    """

    @staticmethod
    def latency(short_paths: bool) -> int:
        return _STAGES + short_paths * _EXTRA_STAGES

    def __init__(self, width: int, *, short_paths: bool = False) -> None:
        self.short_paths = short_paths
        self.width = width
        super().__init__(
            {
                "setup": In(PlanarSetup),
                "valid": In(Doc(1, "marks a beat of `a` and `b`")),
                "a": In(Doc(data.ArrayLayout(Float16, width), "from source 1")),
                "b": In(Doc(data.ArrayLayout(Float16, width), "from source 2")),
                "channel_bias": In(Doc(Float16, "of that beat")),
                "done": Out(Doc(1, "marks the matching beat of `results` and `terms`")),
                "results": Out(Doc(data.ArrayLayout(Float16, width), "rounded")),
                "terms": Out(Doc(data.ArrayLayout(Unrounded, width), "unrounded, for a reducer")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shared = {"loads", "setup", "channel_bias"}
        m.submodules.elements = elements = Replicated(
            partial(_PlanarElement, self.short_paths), self.width, name="element", shared=shared
        )
        loads = valid_chain(m, self.valid, self.done, len(elements.loads), name="loads")
        m.d.comb += [
            elements.loads.eq(loads),
            elements.setup.eq(self.setup),
            elements.a.eq(self.a),
            elements.b.eq(self.b),
            elements.channel_bias.eq(self.channel_bias),
            self.results.eq(elements.result),
            self.terms.eq(elements.term),
        ]
        return m
