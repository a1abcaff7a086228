"""The planar engine's sums and maxima."""

from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..config import MAX_BEAT_ELEMENTS
from ..doc import Doc
from ..fp16 import INFINITY, Float16
from ..geometry import EXTENT_BITS
from ..logic import wrap
from ..replicate import Replicated
from ..widths import WORD_BITS
from .floats import (
    PRECISION,
    add_ordered,
    multiply,
    normal_float16,
    normalize,
    normalize_in_two,
    order,
    select,
    to_float16,
)
from .pipeline import Number, Pipeline, valid_chain
from .planar_alu import TERM_PRECISION, Unrounded

__all__ = ["Reducer"]

# Terms are summed exactly in fixed point, so that neither width nor order can change a result.
_FRACTION_BITS = 30
_WHOLE_BITS = 32  # they hold the product of two FP16 numbers
_MAGNITUDE_BITS = _WHOLE_BITS + _FRACTION_BITS
_TOTAL = signed(_MAGNITUDE_BITS + 1 + 2 * EXTENT_BITS)  # with room for a whole plane
_FP32_FRACTION_BITS, _FP32_BIAS = 23, 127

_TREE_STAGES = 2
_DIVIDE_STAGES, _QUOTIENT_BITS = 3, 12
_FINISH_STAGES, _EXTRA_FINISH_STAGES = 4, 6  # without the division


def _from_float32(word: Value) -> Number:
    """A subnormal counts as zero."""
    fraction, field = word[:_FP32_FRACTION_BITS], word[_FP32_FRACTION_BITS:-1]
    exponent = field - (_FP32_BIAS + _FP32_FRACTION_BITS)
    return Number(word[-1], exponent, Mux(field == 0, 0, Cat(fraction, 1)))


class _Fixer(wiring.Component):
    """Truncates a term to fixed point."""

    def __init__(self, short_paths: bool) -> None:
        self.short_paths = short_paths
        super().__init__(
            {
                "loads": In(Doc(1 + short_paths, "a bit for each stage that holds a beat")),
                "maximum": In(Doc(1, "the largest term is sought")),
                "real": In(Doc(1, "the term takes part; otherwise it cannot change the result")),
                "term": In(Unrounded),
                "fixed": Out(Doc(signed(_MAGNITUDE_BITS + 1), "the term in fixed point")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipeline(m, self.loads, short_paths=self.short_paths)
        term = self.term
        # How far the significand lies below the top of the fixed-point word.
        headroom = _MAGNITUDE_BITS - TERM_PRECISION
        below = pipe.wire(
            "below", headroom - _FRACTION_BITS - term.exponent, meaning="places under the top"
        )
        shift = Mux(below > _MAGNITUDE_BITS, _MAGNITUDE_BITS, below)[: _MAGNITUDE_BITS.bit_length()]
        largest = (1 << _MAGNITUDE_BITS) - 1
        too_large = (below < 0) & term.significand[-1]
        size = pipe.wire(
            "size",
            Mux(too_large, largest, term.significand.shift_left(headroom) >> shift),
            meaning="in fixed point",
        )
        s = pipe.extra_cut(size=size, sign=term.sign, real=self.real)
        neutral = Mux(self.maximum, -largest, 0)
        fixed = pipe.wire(
            "value",
            Mux(s.real, Mux(s.sign, -s.size, s.size), neutral),
            self.fixed.shape(),
            meaning="with its sign",
        )
        m.d.comb += self.fixed.eq(pipe.cut(fixed=fixed).fixed)
        return m


class Reducer(wiring.Component):
    """Sums a run of terms or takes their maximum, multiplies by `final_scale` and adds `epsilon`.

    With `reciprocal` the result is one over that value or, if `square_root` is set as well, one
    over the square root of its magnitude. One over zero is infinity.

    A run is the beats of `terms` up to the `last`. All other inputs but `valid` and `count` must be
    stable from its first beat until its `done`.

    Latency: `latency` cycles from the last beat. Throughput: one beat a cycle, even if each is a
    run of its own. With `short_paths` one step of the division is built in place of twelve, and
    the last beats of two runs must be `spacing` cycles apart.
    """

    def __init__(self, width: int, *, short_paths: bool = False) -> None:
        if not 1 <= width <= MAX_BEAT_ELEMENTS:
            raise ValueError(f"width must be from 1 to {MAX_BEAT_ELEMENTS}, not {width!r}")
        self.width, self.short_paths = width, short_paths
        self._tree_stages = ceil_log2(width) if short_paths else _TREE_STAGES
        self._gather_stages = 1 + short_paths + self._tree_stages + 1
        divide_stages = _QUOTIENT_BITS if short_paths else _DIVIDE_STAGES
        finish_stages = _FINISH_STAGES + short_paths * _EXTRA_FINISH_STAGES
        self.latency = self._gather_stages + finish_stages + divide_stages
        self.spacing = divide_stages + 1 if short_paths else 1
        super().__init__(
            {
                "maximum": In(Doc(1, "the largest term is sought, and not the sum")),
                "reciprocal": In(Doc(1, "the result is one over the value")),
                "square_root": In(Doc(1, "or one over its root")),
                "final_scale": In(Doc(WORD_BITS, "an FP32 word that multiplies the value")),
                "epsilon": In(Doc(Float16, "is added after that")),
                "valid": In(Doc(1, "marks a beat of `terms`")),
                "terms": In(Doc(data.ArrayLayout(Unrounded, width), "from the ALU")),
                "count": In(Doc(range(width + 1), "so many of them take part")),
                "last": In(Doc(1, "the beat ends its run")),
                "done": Out(Doc(1, "marks the run's `result`")),
                "result": Out(Doc(Float16, "stays until the next")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arrives = Signal(Doc(1, "a beat reaches the total"))
        beats = valid_chain(m, self.valid, arrives, self._gather_stages - 1, name="beats")
        ends = valid_chain(m, self.valid & self.last, self.done, self.latency, name="ends")
        pipe = Pipeline(
            m, Cat(beats, arrives, ends[self._gather_stages :]), short_paths=self.short_paths
        )

        beat = self._combine_beat(pipe)

        total = Signal(Doc(_TOTAL, "of the run so far, in fixed point"), reset_less=True)
        running = Signal(Doc(1, "a run has begun"))
        with m.If(arrives):
            m.d.sync += wrap(total, Mux(running, self._combine(total, beat), beat))
            m.d.sync += running.eq(~ends[pipe.stage])
        pipe.cut()

        exact = Number(
            total[-1],
            Const(-_FRACTION_BITS),
            pipe.wire("size", abs(total)[:-1], meaning="in fixed point"),
        )
        exact = pipe.extra_cut(exact=exact).exact
        normal = normalize_in_two(pipe, "total", exact, TERM_PRECISION)
        s = pipe.cut(total=normal, scale=_from_float32(self.final_scale))

        scaled = multiply(pipe, "scaled", s.total, s.scale, TERM_PRECISION)
        s = pipe.extra_cut(scaled=scaled, epsilon=normal_float16(pipe, "epsilon", self.epsilon))
        s = pipe.cut(value=order(pipe, "value", s.scaled, s.epsilon, TERM_PRECISION))

        s = pipe.extra_cut(value=add_ordered(pipe, "value", s.value))
        s = pipe.extra_cut(value=normalize(pipe, "value", s.value, TERM_PRECISION))
        value, inverse = self._invert(pipe, s.value)
        s = pipe.extra_cut(
            chosen=select(pipe, "chosen", self.reciprocal, inverse, value),
            by_zero=self.reciprocal & ~value.significand[-1],
        )
        s = pipe.cut(result=Mux(s.by_zero, INFINITY, to_float16(pipe, "word", s.chosen)))
        assert pipe.stage == self.latency
        m.d.comb += self.result.eq(s.result)
        return m

    def _combine(self, a: Value, b: Value) -> Value:
        return Mux(self.maximum, Mux(a > b, a, b), a + b)

    def _combine_beat(self, pipe: Pipeline) -> Value:
        m = pipe.m
        m.submodules.fixers = fixers = Replicated(
            partial(_Fixer, self.short_paths), self.width, name="fixer", shared={"loads", "maximum"}
        )
        m.d.comb += [
            fixers.loads.eq(pipe.loads[: len(fixers.loads)]),
            fixers.maximum.eq(self.maximum),
            fixers.real.eq(Cat(self.count > index for index in range(self.width))),
            fixers.term.eq(self.terms),
        ]
        pipe.extra_cut()
        pipe.cut()

        nodes = list(fixers.fixed)
        for _ in range(self._tree_stages):
            for level in range(-(-ceil_log2(self.width) // self._tree_stages)):
                pairs = [nodes[index : index + 2] for index in range(0, len(nodes), 2)]
                nodes = [
                    pipe.wire(
                        f"level{level}_{index}",
                        reduce(self._combine, pair),
                        meaning="a node of the tree",
                    )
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
        x = pipe.wire(
            "divisor",
            value.significand << (root & (value.exponent + point)[0]),
            meaning="from 1 up to 4",
        )
        # The first quotient bit is set only for a divisor of 1, which leaves no remainder.
        exact = pipe.wire("exact", x == 1 << point, meaning="the divisor is 1")
        s = pipe.cut(value=value, x=x, quotient=exact, remainder=Mux(exact, 0, 1 << point), cost=x)
        if self.short_paths:
            s = self._divide_in_a_loop(pipe, s)
        else:
            for _ in range(_DIVIDE_STAGES):
                triple = pipe.wire("triple", s.x * 3, meaning="three times the divisor")
                for step in range(_QUOTIENT_BITS // _DIVIDE_STAGES):
                    s = self._divide(pipe, f"step{step}", s, triple)
                s = pipe.cut(**vars(s))

        power = pipe.wire("power", s.value.exponent + point, meaning="of two of the divisor")
        exponent = -(power >> root) - (len(s.quotient) - 1)
        inverse = Number(s.value.sign & ~root, exponent, s.quotient)
        return s.value, normalize(pipe, "inverse", inverse, PRECISION + 1, zeros=1)

    def _divide(
        self, pipe: Pipeline, name: str, s: SimpleNamespace, triple: Value
    ) -> SimpleNamespace:
        """Finds one more bit of the quotient."""
        root = self.square_root
        scaled = pipe.wire(
            f"{name}_scaled", s.remainder.shift_left(1) << root, meaning="the remainder, moved up"
        )
        trial = pipe.wire(f"{name}_trial", scaled - s.cost, meaning="what a set bit would leave")
        fits = ~trial[-1]
        quotient = Cat(fits, s.quotient)
        width = len(s.x) + len(quotient)
        grown = Mux(fits, s.cost.shift_left(1) + triple, s.cost.shift_left(1) - s.x)
        remainder = pipe.wire(
            f"{name}_rest", Mux(fits, trial, scaled), width, meaning="the new remainder"
        )
        cost = pipe.wire(
            f"{name}_cost", Mux(root, grown, s.cost), width + 1, meaning="of the next set bit"
        )
        return SimpleNamespace(
            **vars(s) | {"quotient": quotient, "remainder": remainder, "cost": cost}
        )

    def _divide_in_a_loop(self, pipe: Pipeline, first: SimpleNamespace) -> SimpleNamespace:
        """The registers of `first` hold still while one step serves all the quotient's stages."""
        m, loads = pipe.m, pipe.loads[pipe.stage :][:_QUOTIENT_BITS]
        width = len(first.x) + _QUOTIENT_BITS + 1
        held = {
            name: Signal(Doc(bits, "of the division"), name=name, reset_less=True)
            for name, bits in (
                ("quotient", _QUOTIENT_BITS + 1),
                ("remainder", width),
                ("cost", width + 1),
            )
        }
        before = {name: Mux(loads[0], getattr(first, name), each) for name, each in held.items()}
        triple = pipe.wire("triple", first.x * 3, meaning="three times the divisor")
        after = self._divide(pipe, "step", SimpleNamespace(**vars(first) | before), triple)
        with m.If(loads.any()):
            m.d.sync += [wrap(each, getattr(after, name)) for name, each in held.items()]
        for _ in loads:
            pipe.cut()
        return SimpleNamespace(**vars(first) | held)
