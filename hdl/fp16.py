"""The FP16 word, and how the chip reads it."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from .doc import Doc

__all__ = [
    "BIAS",
    "BYTE_BITS",
    "EXPONENT_BITS",
    "FP16_BITS",
    "FRACTION_BITS",
    "INFINITY",
    "INTEGER_EXPONENT",
    "ONE",
    "Float16",
    "byte_value",
    "rank",
    "rectify",
    "unpack",
    "widen_byte",
]

BIAS = 15
EXPONENT_BITS: Any = 5
FRACTION_BITS: Any = 10
FP16_BITS: Any = 1 + EXPONENT_BITS + FRACTION_BITS
BYTE_BITS: Any = 8  # of the other two formats, INT8 and UINT8
ONE = 0x3C00
INFINITY = 0x7C00
# An 8-bit integer travels as the subnormal with its sign and magnitude, which is 2^24 too small.
INTEGER_EXPONENT = BIAS - 1 + FRACTION_BITS


class Float16(data.Struct):
    """An IEEE binary16 word. Waveforms show a signal of this shape as a number too."""

    fraction: FRACTION_BITS
    exponent: EXPONENT_BITS
    sign: 1


def unpack(m: Module, word: Float16, *, name: str) -> tuple[Value, Value, Value]:
    """Splits a word into its sign, biased exponent and 11-bit significand.

    A subnormal keeps exponent 1 and is not normalised (observed). Infinity is the ordinary number
    65536 and every NaN is +infinity (assumed, from reports).
    """
    sign = Signal(Doc(1, "clear for a NaN"), name=f"{name}_sign")
    exponent = Signal(Doc(EXPONENT_BITS, "biased, and 1 for a subnormal"), name=f"{name}_exponent")
    significand = Signal(Doc(FRACTION_BITS + 1, "with its hidden bit"), name=f"{name}_significand")
    nan = word.as_value()[:-1] > INFINITY
    normal = word.exponent != 0
    m.d.comb += [
        sign.eq(word.sign & ~nan),
        exponent.eq(Mux(normal, word.exponent, 1)),
        significand.eq(Cat(Mux(nan, 0, word.fraction), normal)),
    ]
    return sign, exponent, significand


def _is_negative(word: Value) -> Value:
    return word[-1] & (word[:-1] <= INFINITY)


def rank(word: Value) -> Value:
    """An unsigned key that orders FP16 words as numbers, with every NaN on top."""
    return Mux(_is_negative(word), Cat(~word[:-1], 0), Cat(word[:-1], 1))


def rectify(words: Value) -> Value:
    """Some FP16 words, or integers from `widen_byte`, with zero in place of each negative one."""
    each = (words[at : at + FP16_BITS] for at in range(0, len(words), FP16_BITS))
    return Cat(Mux(_is_negative(word), 0, word) for word in each)


def widen_byte(byte: Value, is_signed: Value) -> Value:
    """An 8-bit integer as the subnormal with its sign and magnitude, which the lanes multiply."""
    negative = byte[BYTE_BITS - 1] & is_signed
    magnitude = Mux(negative, -byte, byte)[:BYTE_BITS]
    return Cat(magnitude, Const(0, FP16_BITS - 1 - BYTE_BITS), negative)


def byte_value(word: Value) -> Value:
    """The FP16 number that equals an integer from `widen_byte`."""
    number: Value = Const(0, FP16_BITS - 1)
    for top in range(BYTE_BITS):
        fraction = Cat(Const(0, FRACTION_BITS - top), word[:top])
        number = Mux(word[top], Cat(fraction, Const(BIAS + top, EXPONENT_BITS)), number)
    return Cat(number, word[-1])
