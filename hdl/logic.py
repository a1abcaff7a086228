"""Small pieces of combinational logic that many blocks need."""

from typing import Any

from amaranth.hdl import Const, Module, Mux, Signal, Value, ValueLike

from .doc import Doc

__all__ = [
    "bits_from",
    "clamp",
    "highest_set",
    "low_bits",
    "lowest_set",
    "minimum",
    "named",
    "nest",
    "popcount",
    "registered",
    "total",
    "wrap",
]


def named(m: Module, name: str, value: ValueLike, meaning: str = "") -> Signal:
    """Gives an expression a name in waveforms, and one copy in the netlist."""
    value = Value.cast(value)
    signal = Signal(Doc(value.shape(), meaning) if meaning else value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def registered(m: Module, name: str, value: ValueLike, meaning: str = "") -> Signal:
    """`value`, one cycle later."""
    value = Value.cast(value)
    signal = Signal(Doc(value.shape(), meaning), name=name)
    m.d.sync += signal.eq(value)
    return signal


def wrap(target: Any, value: ValueLike) -> Any:
    """Assigns the low bits of `value`, for where the others cannot be set or do not matter."""
    value, width = Value.cast(value), len(Value.cast(target))
    return target.eq(value[:width] if len(value) > width else value)


def minimum(a: Value, b: ValueLike) -> Value:
    return Mux(a < b, a, b)


def clamp(value: Value, highest: Value) -> Value:
    """`value`, kept from zero to `highest`."""
    return Mux(value < 0, 0, minimum(value, highest))[: len(highest)]


def low_bits(count: Value, width: int) -> Value:
    """A mask of `width` bits, of which the lowest `count` are set."""
    return (~(Const(-1, width) << count))[:width]


def bits_from(value: Value, offset: Value, width: int, *, staged: bool) -> Value:
    """`value.bit_select(offset, width)`.

    A `staged` selector takes its longest step first, so that each level is narrower than the last.
    Yosys takes them in the other order, at several times the size; a simulator prefers one index.
    """
    if not staged:
        return value.bit_select(offset, width)
    for level in reversed(range(len(offset))):
        kept = width + (1 << level) - 1
        value = Mux(offset[level], value[1 << level :][:kept], value[:kept])
    return value


def lowest_set(bits: Value) -> Value:
    """The position of the lowest set bit. Meaningless if there is none."""
    return _find_set(bits, highest=False)


def highest_set(bits: Value) -> Value:
    """The position of the highest set bit. Meaningless if there is none."""
    return _find_set(bits, highest=True)


def _find_set(bits: Value, *, highest: bool) -> Value:
    """A tree, so that its depth grows with the logarithm of the width."""
    if len(bits) == 1:
        return Const(0)
    half = 1 << (len(bits) - 1).bit_length() - 1
    low, high = (_find_set(part, highest=highest) for part in (bits[:half], bits[half:]))
    return Mux(bits[half:].any() if highest else ~bits[:half].any(), high | half, low)


def total(terms: list[Value]) -> Value:
    """A balanced adder tree."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


def popcount(m: Module, bits: Value, *, name: str) -> Value:
    """Counts set bits, with each level of the adder tree written as one word-wide addition."""
    counts = []
    for start in range(0, len(bits), 64):
        word = bits[start : start + 64]
        width, span = len(word), 1
        while span < width:
            mask = sum(1 << bit for bit in range(width) if not bit & span)
            level = (word & mask) + (word.shift_right(span) & mask)
            word = named(m, f"{name}_{start}_by_{2 * span}", level[:width], "counts, side by side")
            span *= 2
        counts.append(word[: width.bit_length()])
    return total(counts)


def nest(m: Module, loops: list[tuple[Signal, ValueLike, Value]], *, advance: Value) -> list[Value]:
    """Steps nested counters, innermost first. Each is (counter, step, it is on its last value).

    Returns, for each counter, whether it and all those inside it are on their last values.
    """
    carries: list[Value] = [Const(1)]
    for counter, step, wraps in loops:
        with m.If(advance & carries[-1]):
            m.d.sync += wrap(counter, Mux(wraps, 0, counter + step))
        carries.append(named(m, f"{counter.name}_closes", carries[-1] & wraps, "the loop ends"))
    return carries[1:]
