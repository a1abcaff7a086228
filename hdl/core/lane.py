"""The multiply-accumulate lane: the chip is 2,048 of these."""

from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..arith.pipeline import Pipeline
from ..config import MAX_ACCUMULATORS, Config
from ..doc import Doc
from ..fp16 import (
    BIAS,
    BYTE_BITS,
    EXPONENT_BITS,
    FP16_BITS,
    FRACTION_BITS,
    INTEGER_EXPONENT,
    Float16,
    unpack,
)
from ..logic import named, registered, wrap
from .accumulators import Accumulators, Addend

__all__ = ["MacLane", "SliceWeight", "Step"]

_M1 = Config()
_LARGEST_EXPONENT = 2 * (2 * BIAS + 1)  # of a product; integers stay below it with their gains
_SHORT_REACH = 21  # the short shifter ends so many places below the sum's top


class Step(data.Struct):
    """What all the lanes of a core do in one cycle."""

    enable: Doc(1, "add x * weight to the accumulator at `index`")
    index: Doc(range(MAX_ACCUMULATORS), "the accumulator, within its bank")
    bank: Doc(1, "that bank")
    clear: Doc(1, "start that accumulator from zero")
    bypass: Doc(1, "store the bits of x in place of a sum")
    maximum: Doc(1, "a bypass keeps the larger of x and the stored word")
    weight: Doc(Float16, "the coefficient")
    sliced: Doc(1, "each lane takes its own weight in place of the step's")
    gain: Doc(range(2 * INTEGER_EXPONENT + 1), "added to the product's exponent, for integers")
    short_shifter: Doc(1, "a product that must move far left overflows, even if it is zero")
    pair: Doc(1, "integers only: also add x * pair_weight to the odd accumulator after `index`")
    pair_clear: Doc(1, "start that one from zero")
    pair_weight: Doc(Float16, "the second coefficient of a pair")


class SliceWeight(data.Struct):
    """One lane's share of a sliced step. It is unpacked once for all the lanes of a slice."""

    significand: Doc(FRACTION_BITS + 1, "of the coefficient; zero if the lane is idle")
    exponent: Doc(EXPONENT_BITS, "with its bias")
    sign: Doc(1, "it is negative")
    idle: Doc(1, "the lane adds zero, whatever x is")


class MacLane(wiring.Component):
    """Multiplies, rounds the product to the sum's last place and adds it to an accumulator.

        unpack -4-> multiply -3-> align -2-> accumulate

    A register stands at each arrow whose number is at most `config.lane_stages`. None stands in
    the accumulator's loop, so a sum can take a term in every cycle at any depth. An accumulator
    that overflows saturates, and keeps its sign and its flag until it is cleared.

    Latency: `config.lane_stages` cycles for a step, and one for a read. Throughput: one FP16 or
    two INT8 MACs a cycle.
    """

    def __init__(self, config: Config = _M1) -> None:
        self.config = config
        super().__init__(
            {
                "x": In(Doc(Float16, "this lane's operand")),
                "step": In(Doc(Step, "the core's command")),
                "own": In(Doc(SliceWeight, "counts in a sliced step, which a pair never is")),
                "occupied": In(Doc(1, "or else the lane sits out a sliced step"), init=1),
                "read": In(Doc(1, "copies an accumulator to `sum` and `overflow`")),
                "read_bank": In(Doc(1, "the bank to read")),
                "read_index": In(Doc(range(config.accumulators), "the accumulator to read")),
                "sum": Out(Doc(signed(config.sum_bits), "the sum that was last read")),
                "overflow": Out(Doc(1, "that sum has overflowed")),
                "vanished": Out(Doc(1, "the last product, of non-zero operands, rounded to zero")),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        stages, enables = self.config.lane_stages, [self.step.enable]
        for stage in range(1, stages):
            enables.append(registered(m, f"s{stage}_enable", enables[-1], "holds a step"))
        pipe = Pipeline(m, Cat(enables))

        s = pipe.cut_if(stages >= 4, **self._unpack(m))
        s = pipe.cut_if(stages >= 3, **self._multiply(m, s))
        s = pipe.cut_if(stages >= 2, **self._align(m, s))
        self._accumulate(m, s, Mux(s.rests, 0, enables[-1]))
        return m

    def _unpack(self, m: Module) -> dict[str, Any]:
        step, x = self.step, self.x
        x_sign, x_exponent, x_significand = unpack(m, x, name="x")
        common, own = unpack(m, step.weight, name="step_weight"), self.own
        w_sign, w_exponent, w_significand = (
            named(m, f"weight_{part}", Mux(step.sliced, own[part], shared), "of this lane's weight")
            for part, shared in zip(("sign", "exponent", "significand"), common, strict=True)
        )
        return {
            "step": step,
            # A NaN loses its sign under a maximum, and so is larger than any number.
            "word": Float16(Cat(x.as_value()[:-1], Mux(step.maximum, x_sign, x.sign))),
            "x_significand": x_significand,
            "weight_significand": w_significand,
            "negative": named(m, "negative", x_sign ^ w_sign, "the product's sign"),
            "exponent": named(
                m, "exponent", x_exponent + (w_exponent + step.gain), "with 2 biases"
            ),
            "rests": step.sliced & ~self.occupied,
            "limited": step.short_shifter & ~(step.sliced & self.own.idle),
        }

    def _multiply(self, m: Module, s: SimpleNamespace) -> dict[str, Any]:
        """Most products will move right, to be rounded. A large one moves left, and is exact."""
        fraction_bits = self.config.sum_fraction_bits
        unshifted = 2 * (BIAS + FRACTION_BITS) - fraction_bits
        smallest_kept = 2 * BIAS - fraction_bits
        right = Signal(Doc(range(unshifted - smallest_kept + 1), "places that a product moves"))
        left = Signal(Doc(range(_LARGEST_EXPONENT - unshifted + 1), "or a large one"))
        m.d.comb += [wrap(right, unshifted - s.exponent), wrap(left, s.exponent - unshifted)]
        bytes_ = s.word.fraction[:BYTE_BITS], s.step.pair_weight.fraction[:BYTE_BITS]
        return {
            "step": s.step,
            "word": s.word,
            "negative": s.negative,
            "product": named(m, "product", s.x_significand * s.weight_significand, "unsigned"),
            "pair_product": named(m, "pair_product", bytes_[0] * bytes_[1], "unsigned"),
            "large": named(m, "large", s.exponent > unshifted, "the product moves left"),
            "dropped": named(m, "dropped", s.exponent < smallest_kept, "by its exponents alone"),
            "right": right,
            "left": left,
            "rests": s.rests,
            "limited": s.limited,
        }

    def _align(self, m: Module, s: SimpleNamespace) -> dict[str, Any]:
        """Moves the product to the sum's point. The adder's carry input rounds and negates it."""
        bits, step = self.config.sum_bits, s.step
        halves = named(
            m,
            "halves",
            Mux(s.dropped, 0, s.product.shift_left(1) >> s.right),
            "a small product in halves of the sum's last place",
        )
        size = Signal(Doc(bits, "the product's magnitude in the sum's places, rounded down"))
        rounds_up = Signal(Doc(1, "a half was left over, and ties go away from zero"))
        too_big = Signal(Doc(1, "the product alone is beyond the accumulator's range"))
        with m.If(step.bypass):
            m.d.comb += size.eq(s.word)
        with m.Elif(s.large):
            largest = ((1 << bits - 1) - 1 + s.negative)[:bits]
            m.d.comb += [wrap(size, s.product << s.left), too_big.eq(s.product > largest >> s.left)]
            with m.If(s.limited & (s.left > bits - _SHORT_REACH)):
                m.d.comb += too_big.eq(1)
        with m.Else():
            m.d.comb += [size.eq(halves[1:]), rounds_up.eq(halves[0])]

        negative, pair_negative = s.negative & ~step.bypass, s.word.sign ^ step.pair_weight.sign
        return {
            "step": step,
            "word": s.word,
            "negative": negative,
            "bits": size ^ negative.replicate(bits),
            "carry": rounds_up ^ negative,
            "rests": s.rests,
            "too_big": too_big,
            "pair_negative": pair_negative,
            "pair_bits": s.pair_product ^ pair_negative.replicate(bits),
            "vanishes": ~step.bypass & ~s.large & (s.product != 0) & (halves == 0),
        }

    def _accumulate(self, m: Module, s: SimpleNamespace, enable: Value) -> None:
        step = s.step
        banks = Accumulators(m, self.config, bank=step.bank, index=step.index)
        too_big = named(m, "out_of_range", s.too_big, "the product alone overflows")
        term = Addend(s.bits, s.carry, s.negative, too_big)
        pair_term = Addend(s.pair_bits, s.pair_negative, s.pair_negative, 0)
        for name, each in ("term", term), ("pair_term", pair_term):
            value = (each.bits + each.carry)[: len(each.bits)].as_signed()
            named(m, name, value, "the rounded product, as it is added")

        stored = Float16(banks.addressed.sum[:FP16_BITS])
        is_beaten = step.maximum & ~step.clear & (_order(s.word) <= _order(stored))
        banks.add(
            enable=enable & ~named(m, "is_beaten", is_beaten, "the stored word is the maximum"),
            clear=step.clear | step.bypass,
            addend=term,
            pair=enable & step.pair,
            pair_clear=step.pair_clear,
            pair_addend=pair_term,
        )

        vanished = Signal(Doc(1, "the last product rounded to zero"), reset_less=True)
        total = Signal(Doc(self.sum.shape(), "the sum that was last read"), reset_less=True)
        overflow = Signal(Doc(1, "that sum has overflowed"), reset_less=True)
        m.d.sync += vanished.eq(Mux(enable, s.vanishes, 0))
        value, flag = banks.read(bank=self.read_bank, index=self.read_index)
        with m.If(self.read):
            m.d.sync += [total.eq(value), overflow.eq(flag)]
        m.d.comb += [self.vanished.eq(vanished), self.sum.eq(total), self.overflow.eq(overflow)]


def _order(word: Float16) -> Value:
    """An unsigned key that orders words as numbers, if no NaN among them has a sign."""
    magnitude = word.as_value()[:-1]
    return Cat(magnitude ^ word.sign.replicate(len(magnitude)), ~word.sign)
