"""Combinational floating-point steps, from which the pipelines are built.

Every rounding on this chip sends ties away from zero, so it needs one bit past the last place and
no sticky bit. The steps therefore truncate, and a rounded result is a truncation to one more bit
followed by `round_off` or `to_float16`.
"""

from amaranth.hdl import Cat, Const, Mux, Value, ValueLike, signed

from ..fp16 import BIAS, EXPONENT_BITS, FP16_BITS, FRACTION_BITS, INFINITY, Float16, unpack
from .pipeline import EXPONENT, Addends, Number, Pipeline

__all__ = [
    "PRECISION",
    "add_ordered",
    "clamp",
    "exact_product",
    "from_float16",
    "multiply",
    "normal_float16",
    "normalize",
    "normalize_in_two",
    "order",
    "round_off",
    "select",
    "split",
    "to_float16",
]

PRECISION = FRACTION_BITS + 1  # the significant bits of FP16
_ALL_OUT = (1 << (PRECISION + 1).bit_length()) - 1  # a shift that leaves no bit of those
_FINE_ZEROS = 15  # that the second half of `normalize_in_two` removes


def clamp(value: Value, low: int, high: int) -> Value:
    return Mux(value < low, low, Mux(value > high, high, value))


def _resize(significand: Value, width: int) -> Value:
    """Keeps the top bits in place: drops low bits or appends zeros."""
    return significand.shift_left(width - len(significand))


def from_float16(pipe: Pipeline, name: str, word: Value) -> Number:
    """The value of an FP16 word. It is normal unless the word is subnormal."""
    sign, exponent, significand = unpack(pipe.m, Float16(word), name=f"s{pipe.stage}_{name}")
    exponent = pipe.wire(
        f"{name}_place", exponent - (BIAS + FRACTION_BITS), EXPONENT, meaning="of the last bit"
    )
    return Number(sign, exponent, significand)


def normal_float16(pipe: Pipeline, name: str, word: ValueLike) -> Number:
    """The value of an FP16 word, made normal."""
    return normalize(pipe, f"{name}_normal", from_float16(pipe, name, Value.cast(word)), PRECISION)


def to_float16(pipe: Pipeline, name: str, x: Number, *, rounds: Value | int = 1) -> Value:
    """The FP16 word nearest to a normal `x`, or the next toward zero unless `rounds`. Never -0."""
    field = pipe.wire(
        f"{name}_field", x.exponent + (x.width - 2 + BIAS), meaning="the biased exponent"
    )  # less the hidden bit
    subnormal = field[-1]
    shift = pipe.wire(
        f"{name}_shift",
        Mux(subnormal, Mux(field < -_ALL_OUT, _ALL_OUT, -field), 0),
        range(_ALL_OUT + 1),
        meaning="into a subnormal",
    )
    halves = _resize(x.significand, PRECISION + 1) >> shift
    # The hidden bit, and a carry out of the rounding, add to the exponent field.
    finite = (Mux(subnormal, 0, field[:EXPONENT_BITS]).shift_left(PRECISION) + halves + rounds)[1:]
    magnitude = pipe.wire(
        f"{name}_magnitude",
        Mux(x.significand[-1], Mux(field >= 2 * BIAS, INFINITY, finite), 0),
        FP16_BITS - 1,
        meaning="rounded",
    )
    return Cat(magnitude, x.sign & magnitude.any())


def select(pipe: Pipeline, name: str, condition: Value, a: Number, b: Number) -> Number:
    """`a` if `condition`, else `b`. The narrower is widened, and stays normal if it was."""
    width = max(a.width, b.width)
    a_place, b_place = (
        x.exponent - (width - x.width) if x.width < width else x.exponent for x in (a, b)
    )
    significand = Mux(condition, _resize(a.significand, width), _resize(b.significand, width))
    return Number(
        pipe.wire(f"{name}_sign", Mux(condition, a.sign, b.sign), 1, meaning="of the result"),
        pipe.wire(
            f"{name}_exponent",
            Mux(condition, a_place, b_place),
            EXPONENT,
            meaning="of the result's last bit",
        ),
        pipe.wire(f"{name}_significand", significand, meaning="of the result"),
    )


def normalize(
    pipe: Pipeline, name: str, x: Number, width: int, *, zeros: int | None = None, leaves: int = 0
) -> Number:
    """`x` made normal and truncated to `width` bits. It has at most `zeros` leading zeros.

    Without its last n steps it `leaves` up to 2^n - 1 of them.
    """
    significand, skipped = x.significand, leaves.bit_length()
    shifted: list[Value] = []
    for level in reversed(range(skipped, (x.width - 1 if zeros is None else zeros).bit_length())):
        step = 1 << level
        empty = significand[-step:] == 0
        moved = Mux(empty, significand[:-step].shift_left(step), significand)
        # The later steps shift by less than this one, so lower bits cannot reach the result.
        significand = pipe.wire(
            f"{name}_by{step}", moved[-(width + step - 1) :], meaning="moved up so far"
        )
        shifted.insert(0, empty)
    exponent = pipe.wire(
        f"{name}_exponent",
        x.exponent + (x.width - width) - Cat(shifted).shift_left(skipped),
        EXPONENT,
        meaning="of the result's last bit",
    )
    return Number(x.sign, exponent, _resize(significand, width))


def normalize_in_two(pipe: Pipeline, name: str, x: Number, width: int) -> Number:
    """`normalize` for a wide number, with an extra cut ahead of the shorter steps."""
    rough = normalize(pipe, f"{name}_rough", x, width + _FINE_ZEROS, leaves=_FINE_ZEROS)
    return normalize(pipe, name, pipe.extra_cut(rough=rough).rough, width, zeros=_FINE_ZEROS)


def round_off(pipe: Pipeline, name: str, x: Number) -> Number:
    """A normal `x` without its last bit, rounded with ties away from zero."""
    rounded = pipe.wire(f"{name}_rounded", (x.significand + 1)[1:], meaning="without the last bit")
    carry = rounded[-1]
    return Number(x.sign, x.exponent + 1 + carry, Cat(rounded[:-2], rounded[-2] | carry))


def exact_product(a: Number, b: Number) -> Number:
    return Number(a.sign ^ b.sign, a.exponent + b.exponent, a.significand * b.significand)


def multiply(pipe: Pipeline, name: str, a: Number, b: Number, width: int) -> Number:
    """The product of two normal numbers, normal and truncated to `width` bits."""
    exact = exact_product(a, b)
    exact = exact._replace(
        significand=pipe.wire(f"{name}_product", exact.significand, meaning="of the significands")
    )
    return normalize(pipe, name, exact, width, zeros=1)


def order(pipe: Pipeline, name: str, a: Number, b: Number, width: int) -> Addends:
    """The first of an addition's three steps, between which a stage can end.

    The sum will be truncated to `width` bits, which is no less than either operand has. An operand
    need not be normal if its top bit weighs no more than the other's.
    """
    # One guard bit is enough: operands that cancel further are at most one place apart.
    frame = width + 1
    a_bits, b_bits = _resize(a.significand, frame), _resize(b.significand, frame)
    gap = pipe.wire(
        f"{name}_gap",
        a.exponent - b.exponent + (a.width - b.width),
        meaning="between the exponents",
    )
    b_larger = (gap < 0) | ((gap == 0) & (b_bits > a_bits))
    swap = pipe.wire(
        f"{name}_swap",
        (a.significand == 0) | (b.significand.any() & b_larger),
        meaning="b is the larger",
    )

    small = pipe.wire(
        f"{name}_small", Mux(swap, a_bits, b_bits), meaning="the smaller's significand"
    )
    apart = pipe.wire(f"{name}_apart", abs(gap), meaning="places between the two")
    shift_bits = frame.bit_length()
    exponent = Mux(swap, b.exponent - (frame - b.width), a.exponent - (frame - a.width))
    sign = pipe.wire(f"{name}_sign", Mux(swap, b.sign, a.sign), meaning="of the result")
    return Addends(
        Number(sign, exponent, Mux(swap, b_bits, a_bits)),
        pipe.wire(
            f"{name}_addend",
            Mux(a.sign ^ b.sign, -small, small),
            signed(frame + 1),
            meaning="the smaller, with its sign",
        ),
        apart[:shift_bits] | apart[shift_bits:].any().replicate(shift_bits),
    )


def add_ordered(pipe: Pipeline, name: str, addends: Addends) -> Number:
    """The second step of an addition. The third is to normalize."""
    larger, smaller, shift = addends
    # An arithmetic shift rounds down, so the total is the exact one truncated, borrow included.
    total = pipe.wire(
        f"{name}_total",
        larger.significand + (smaller >> shift),
        larger.width + 1,
        meaning="not yet normal",
    )
    return larger._replace(significand=total)


def split(pipe: Pipeline, name: str, x: Number, width: int) -> tuple[Value, Number]:
    """The whole part of `abs(x)`, saturated to `width` bits, and the fractional part of `x`."""
    span = x.width + width
    above = pipe.wire(f"{name}_above", x.exponent + x.width, meaning="bits left of the point")
    kept = pipe.wire(
        f"{name}_kept", clamp(above, 0, span), range(span + 1), meaning="the same, within range"
    )
    dropped = (span - kept)[: len(kept)]
    whole = pipe.wire(
        f"{name}_unlimited", x.significand.shift_left(width) >> dropped, meaning="the whole part"
    )
    fraction = pipe.wire(
        f"{name}_fraction",
        x.significand & (~Const(0, x.width) >> kept),
        meaning="the bits right of the point",
    )
    limited = pipe.wire(
        f"{name}_whole",
        whole[:width] | whole[width:].any().replicate(width),
        meaning="the whole part, saturated",
    )
    return limited, x._replace(significand=fraction)
