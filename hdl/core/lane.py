"""The multiply-accumulate lane: the chip is 2,048 of these."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..doc import Doc
from ..fp16 import BIAS, FRACTION_BITS, INFINITY, Float16, unpack
from ..logic import named

__all__ = [
    "INTEGER_EXPONENT",
    "SUM_FRACTION_BITS",
    "LaneMode",
    "MacLane",
    "SliceWeight",
    "Step",
    "rank",
]

SUM_FRACTION_BITS = 16
# An 8-bit integer travels as the subnormal with its sign and magnitude, which is 2^24 too small.
INTEGER_EXPONENT = BIAS - 1 + FRACTION_BITS

_SMALLEST_KEPT = 2 * BIAS - 16  # products with a smaller sum of biased exponents are dropped
_UNSHIFTED = 2 * (BIAS + FRACTION_BITS) - SUM_FRACTION_BITS
_MOST_NEGATIVE = 1 << 31
_SHORT_SHIFT = 11  # a 5-bit shifter that starts at -20 ends here


class Step(data.Struct):
    """What all the lanes of a core do in one cycle."""

    enable: Doc(1, "add x * weight to the accumulator at `index`")
    index: 4
    clear: Doc(1, "start that accumulator from zero")
    bypass: Doc(1, "store the bits of x instead of the product")
    weight: Float16
    gain: Doc(6, "added to the product's exponent, to restore integer operands")
    pair: Doc(1, "integers only: also add x * pair_weight to the next accumulator")
    pair_clear: 1
    pair_weight: Float16


class LaneMode(data.Struct):
    """How the lanes of a core take a step."""

    sliced: Doc(1, "each lane takes its own weight in place of the step's")
    maximum: Doc(1, "a bypass keeps the larger of x and the stored word")
    short_shifter: Doc(
        1, "a product that must move over 11 places left overflows, even if it is zero"
    )


class SliceWeight(data.Struct):
    """One lane's share of a sliced step."""

    weight: Float16
    idle: Doc(1, "the lane adds zero, whatever x is")


def rank(word: Value) -> Value:
    """An unsigned key that orders FP16 words as numbers, with every NaN on top."""
    negative = word[15] & (word[:15] <= INFINITY)
    return Mux(negative, Cat(~word[:15], 0), Cat(word[:15], 1))


class MacLane(wiring.Component):
    """Multiplies, rounds the product to Q16.16 and adds it to one of its accumulators.

    Ports: `x` is this lane's operand and `step` the core's command. `read` copies the accumulator
    at `read_index` to `sum` and `overflow`, where it stays until the next read. An accumulator
    that overflows saturates, and keeps its sign and its flag until it is cleared. `vanished`
    tells that the previous cycle's product of non-zero operands rounded to zero.

    `mode` varies the step, and `own` counts only if it is sliced, which a pair never is. With two
    `banks` of accumulators, `bank` chooses one for the step and `read_bank` one for the read.

    Latency: one cycle for a step, one for a read. Throughput: one FP16 or two INT8 MACs a cycle.
    """

    def __init__(self, *, accumulators: int = 8, banks: int = 1) -> None:
        self.banks = banks
        self.accumulators = accumulators
        super().__init__(
            {
                "x": In(Float16),
                "step": In(Step),
                "mode": In(LaneMode),
                "own": In(SliceWeight),
                "bank": In(1),
                "read": In(1),
                "read_bank": In(1),
                "read_index": In(range(accumulators)),
                "sum": Out(signed(32)),
                "overflow": Out(1),
                "vanished": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        step, mode = self.step, self.mode
        depth, index_bits = self.accumulators * self.banks, ceil_log2(self.accumulators)
        # Register files of flip-flops, not SRAMs: a sum is read and written back in one cycle.
        m.submodules.sums = sums = memory.Memory(shape=32, depth=depth, init=[])
        m.submodules.flags = flags = memory.Memory(shape=1, depth=depth, init=[])

        def accumulate(
            name: str, enable: Value, index: Value, clear: Value, term: Value, too_big: Value
        ) -> tuple[Value, Value]:
            old_sum, old_flag = sums.read_port(domain="comb"), flags.read_port(domain="comb")
            new_sum, new_flag = sums.write_port(), flags.write_port()
            row = Cat(index[:index_bits], self.bank)
            m.d.comb += [port.addr.eq(row) for port in (old_sum, old_flag, new_sum, new_flag)]

            before = Signal(Doc(32, "the sum so far"), name=f"{name}_before")
            total = Signal(32, name=f"{name}_total")
            stuck = Signal(Doc(1, "it has overflowed before"), name=f"{name}_stuck")
            overflows = Signal(Doc(1, "this term takes it out of range"), name=f"{name}_overflows")
            after = Signal(Doc(signed(32), "the new sum, if the step is enabled"), name=name)
            limit = Mux(term[31], _MOST_NEGATIVE, _MOST_NEGATIVE - 1)
            m.d.comb += [
                before.eq(Mux(clear, 0, old_sum.data)),
                stuck.eq(old_flag.data & ~clear),
                total.eq(before + term),
                overflows.eq(too_big | ((before ^ total) & (term ^ total))[31]),
                after.eq(Mux(stuck | overflows, Mux(stuck, before, limit), total)),
                new_sum.data.eq(after),
                new_flag.data.eq(stuck | overflows),
                new_sum.en.eq(enable),
                new_flag.en.eq(enable),
            ]
            return before, new_sum.data

        chosen = Signal(Doc(Float16, "the weight that this lane takes"))
        idle = mode.sliced & self.own.idle
        m.d.comb += chosen.eq(Mux(mode.sliced, Mux(self.own.idle, 0, self.own.weight), step.weight))
        x_sign, x_exponent, x_significand = unpack(m, self.x, name="x")
        w_sign, w_exponent, w_significand = unpack(m, chosen, name="weight")
        negative = Signal()
        product = Signal(Doc(22, "of the significands"))
        exponent = Signal(7)
        m.d.comb += [
            negative.eq(x_sign ^ w_sign),
            product.eq(x_significand * w_significand),
            exponent.eq(x_exponent + (w_exponent + step.gain)),
        ]

        # Most products move right, to be rounded. A large one moves left, and is exact.
        large = named(m, "large", exponent > _UNSHIFTED)
        right = named(m, "right", (_UNSHIFTED - exponent)[:5])
        left = named(m, "left", (exponent - _UNSHIFTED)[:5])
        halves = Signal(
            Doc(23, "the product in halves of an LSB: adding one rounds ties away from 0")
        )
        m.d.comb += halves.eq(Mux(exponent < _SMALLEST_KEPT, 0, product.shift_left(1) >> right))

        term = Signal(Doc(32, "the rounded product, as it is added"))
        too_big = Signal(Doc(1, "the product alone is beyond the accumulator's range"))
        with m.If(step.bypass):
            m.d.comb += term.eq(self.x)
        with m.Elif(large):
            m.d.comb += too_big.eq(product > (_MOST_NEGATIVE - 1 + negative)[:32] >> left)
            with m.If(mode.short_shifter & (left > _SHORT_SHIFT) & ~idle):
                m.d.comb += too_big.eq(1)
            with m.If(too_big):
                m.d.comb += term.eq(negative.shift_left(31))  # only its sign matters
            with m.Else():
                m.d.comb += term.eq(Mux(negative, -product, product) << left)
        with m.Else():
            # Inverting ahead of the rounding negates, with no adder of its own.
            m.d.comb += term.eq(((halves ^ negative.replicate(32)) + 1)[:32].as_signed() >> 1)
        stored, written = accumulate(
            "accumulator", step.enable, step.index, step.clear, term, too_big
        )
        with m.If(mode.maximum):
            x = self.x.as_value()
            m.d.comb += written.eq(Mux(step.clear | (rank(x) > rank(stored)), x, stored[:16]))

        pair_product = Signal(16)
        pair_term = Signal(32)
        m.d.comb += [
            pair_product.eq(self.x.fraction[:8] * step.pair_weight.fraction[:8]),
            pair_term.eq(Mux(self.x.sign ^ step.pair_weight.sign, -pair_product, pair_product)),
        ]
        accumulate("pair_accumulator", step.pair, step.index | 1, step.pair_clear, pair_term, 0)

        multiplies = step.enable & ~step.bypass
        vanished = Signal(reset_less=True)
        m.d.sync += vanished.eq(Mux(multiplies, ~large & (product != 0) & (halves == 0), 0))
        m.d.comb += self.vanished.eq(vanished)

        for rows, output in (sums, self.sum), (flags, self.overflow):
            port = rows.read_port()
            m.d.comb += [port.en.eq(self.read), output.eq(port.data)]
            m.d.comb += port.addr.eq(Cat(self.read_index, self.read_bank))
        return m
