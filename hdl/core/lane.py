"""The multiply-accumulate lane: the chip is 2,048 of these."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from ..fp16 import BIAS, FRACTION_BITS, Float16, unpack

__all__ = ["INTEGER_EXPONENT", "SUM_FRACTION_BITS", "MacLane", "Step"]

SUM_FRACTION_BITS = 16
# An 8-bit integer travels as the subnormal with its sign and magnitude, which is 2^24 too small.
INTEGER_EXPONENT = BIAS - 1 + FRACTION_BITS

_SMALLEST_KEPT = 2 * BIAS - 16  # products with a smaller sum of biased exponents are dropped
_UNSHIFTED = 2 * (BIAS + FRACTION_BITS) - SUM_FRACTION_BITS
_MOST_NEGATIVE = 1 << 31


class Step(data.Struct):
    """What all the lanes of a core do in one cycle."""

    enable: 1  # add x * weight to the accumulator at `index`
    index: 4
    clear: 1  # start that accumulator from zero
    bypass: 1  # store the bits of x instead of the product
    weight: Float16
    gain: 6  # added to the product's exponent, to restore integer operands
    pair: 1  # integers only: also add x * pair_weight to the next accumulator
    pair_clear: 1
    pair_weight: Float16


class MacLane(wiring.Component):
    """Multiplies, rounds the product to Q16.16 and adds it to one of its accumulators.

    Ports: `x` is this lane's operand and `step` the core's command. `read` copies the accumulator
    at `read_index` to `sum` and `overflow`, where it stays until the next read. An accumulator
    that overflows saturates, and keeps its sign and its flag until it is cleared. `vanished`
    tells that the previous cycle's product of non-zero operands rounded to zero.

    Latency: one cycle for a step, one for a read. Throughput: one FP16 or two INT8 MACs a cycle.
    """

    def __init__(self, *, accumulators: int = 8) -> None:
        self.accumulators = accumulators
        super().__init__(
            {
                "x": In(Float16),
                "step": In(Step),
                "read": In(1),
                "read_index": In(range(accumulators)),
                "sum": Out(signed(32)),
                "overflow": Out(1),
                "vanished": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        step = self.step
        # Register files of flip-flops, not SRAMs: a sum is read and written back in one cycle.
        m.submodules.sums = sums = memory.Memory(shape=32, depth=self.accumulators, init=[])
        m.submodules.flags = flags = memory.Memory(shape=1, depth=self.accumulators, init=[])

        def accumulate(
            name: str, enable: Value, index: Value, clear: Value, term: Value, too_big: Value
        ) -> None:
            old_sum, old_flag = sums.read_port(domain="comb"), flags.read_port(domain="comb")
            new_sum, new_flag = sums.write_port(), flags.write_port()
            m.d.comb += [port.addr.eq(index) for port in (old_sum, old_flag, new_sum, new_flag)]

            before = Signal(32, name=f"{name}_before")
            total = Signal(32, name=f"{name}_total")
            stuck = Signal(name=f"{name}_stuck")
            overflows = Signal(name=f"{name}_overflows")
            after = Signal(signed(32), name=name)
            limit = Mux(term[31], _MOST_NEGATIVE, _MOST_NEGATIVE - 1)
            m.d.comb += [
                before.eq(Mux(clear, 0, old_sum.data)),
                stuck.eq(old_flag.data & ~clear),
                total.eq(before + term),
                overflows.eq(too_big | ((before ^ total) & (term ^ total))[31]),
                after.eq(Mux(stuck, before, Mux(overflows, limit, total))),
                new_sum.data.eq(after),
                new_flag.data.eq(stuck | overflows),
                new_sum.en.eq(enable),
                new_flag.en.eq(enable),
            ]

        x_sign, x_exponent, x_significand = unpack(m, self.x, name="x")
        w_sign, w_exponent, w_significand = unpack(m, step.weight, name="weight")
        negative = Signal()
        product = Signal(22)
        exponent = Signal(7)
        m.d.comb += [
            negative.eq(x_sign ^ w_sign),
            product.eq(x_significand * w_significand),
            exponent.eq(x_exponent + (w_exponent + step.gain)),
        ]

        right = Signal(5)
        left = Signal(5)
        halves = Signal(23)  # the product in halves of an LSB: adding one rounds ties away from 0
        magnitude = Signal(32)
        too_big = Signal()
        with m.If(exponent > _UNSHIFTED):
            m.d.comb += left.eq(exponent - _UNSHIFTED)
        with m.Else():
            m.d.comb += right.eq(_UNSHIFTED - exponent)
        m.d.comb += [
            halves.eq(Mux(exponent < _SMALLEST_KEPT, 0, product.shift_left(1) >> right)),
            magnitude.eq((halves + 1)[1:] << left),
            too_big.eq(product > (_MOST_NEGATIVE - 1 + negative)[:32] >> left),
        ]

        term = Signal(32)
        with m.If(step.bypass):
            m.d.comb += term.eq(self.x)
        with m.Elif(too_big):
            m.d.comb += term.eq(negative.shift_left(31))  # only its sign matters
        with m.Else():
            m.d.comb += term.eq(Mux(negative, -magnitude, magnitude))
        accumulate("accumulator", step.enable, step.index, step.clear, term, too_big & ~step.bypass)

        pair_product = Signal(16)
        pair_term = Signal(32)
        m.d.comb += [
            pair_product.eq(self.x.fraction[:8] * step.pair_weight.fraction[:8]),
            pair_term.eq(Mux(self.x.sign ^ step.pair_weight.sign, -pair_product, pair_product)),
        ]
        accumulate("pair_accumulator", step.pair, step.index | 1, step.pair_clear, pair_term, 0)

        multiplies = step.enable & ~step.bypass
        vanished = Signal(reset_less=True)
        m.d.sync += vanished.eq(Mux(multiplies, (product != 0) & (halves == 0), 0))
        m.d.comb += self.vanished.eq(vanished)

        for rows, output in (sums, self.sum), (flags, self.overflow):
            port = rows.read_port()
            m.d.comb += [port.en.eq(self.read), port.addr.eq(self.read_index), output.eq(port.data)]
        return m
