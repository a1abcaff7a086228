"""The FP16 word, and how the chip reads it."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

__all__ = [
    "BIAS",
    "FRACTION_BITS",
    "INFINITY",
    "ONE",
    "Float16",
    "byte_value",
    "unpack",
    "widen_byte",
]

BIAS = 15
FRACTION_BITS = 10
ONE = 0x3C00
INFINITY = 0x7C00


class Float16(data.Struct):
    """An IEEE binary16 word. Waveforms show a signal of this shape as a number too."""

    fraction: 10
    exponent: 5
    sign: 1


def unpack(m: Module, word: Float16, *, name: str) -> tuple[Value, Value, Value]:
    """Splits a word into its sign, biased exponent and 11-bit significand.

    A subnormal keeps exponent 1 and is not normalised (observed). Infinity is the ordinary number
    65536 and every NaN is +infinity (assumed, from reports).
    """
    sign = Signal(name=f"{name}_sign")
    exponent = Signal(5, name=f"{name}_exponent")
    significand = Signal(FRACTION_BITS + 1, name=f"{name}_significand")
    nan = word.as_value()[:15] > INFINITY
    normal = word.exponent != 0
    m.d.comb += [
        sign.eq(word.sign & ~nan),
        exponent.eq(Mux(normal, word.exponent, 1)),
        significand.eq(Cat(Mux(nan, 0, word.fraction), normal)),
    ]
    return sign, exponent, significand


def widen_byte(byte: Value, is_signed: Value) -> Value:
    """An 8-bit integer as the subnormal with its sign and magnitude, which the lanes multiply."""
    negative = byte[7] & is_signed
    return Cat(Mux(negative, -byte, byte)[:8], Const(0, 7), negative)


def byte_value(word: Value) -> Value:
    """The FP16 number that equals an integer from `widen_byte`."""
    number: Value = Const(0, 15)
    for top in range(8):
        fraction = Cat(Const(0, FRACTION_BITS - top), word[:top])
        number = Mux(word[top], Cat(fraction, Const(BIAS + top, 5)), number)
    return Cat(number, word[15])
