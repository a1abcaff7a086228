"""Turns the bytes that L2 gives into a run of elements, padded where it leaves its source."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from ..doc import Doc
from ..fp16 import BYTE_BITS, INFINITY, Float16, widen_byte
from ..geometry import Source, size_shift
from ..logic import low_bits, named
from ..registers import Format, PaddingMode

__all__ = ["ELEMENT_BITS", "cut_layout", "unpack_run"]

ELEMENT_BITS: Any = Float16.as_shape().size

_LOWEST_FP16, _LOWEST_INT8 = 0x8000 | INFINITY, 0x8080


def cut_layout(elements: int, read_bytes: int) -> data.StructLayout:
    """Which of a run's elements lie inside the source, and where its edges are in the read."""
    return data.StructLayout(
        {
            "first": Doc(range(elements + 1), "the first element inside the source"),
            "stop": Doc(range(elements + 1), "the one after the last"),
            "count": Doc(range(elements + 1), "elements wanted; none if the row is padding"),
            "left_edge": Doc(range(read_bytes // 2), "the first column, among those read"),
            "right_edge": Doc(range(read_bytes // 2), "the last column, likewise"),
        }
    )


def unpack_run(
    m: Module, raw: Value, cut: Any, source: Source, *, stride2: Value, elements: int
) -> Value:
    """Picks `elements` out of `raw` by stride and format. Integers come as the lanes take them."""
    is_signed = named(m, "is_signed", source.element == Format.INT8, "bytes have a sign")

    def run(width: int) -> Value:
        starts = range(0, len(raw), 2 * width)[:elements]
        return Mux(stride2, Cat(raw[at : at + width] for at in starts), raw[: width * elements])

    def at(index: Value) -> Value:
        byte = widen_byte(raw.word_select(index, BYTE_BITS), is_signed)
        return Mux(size_shift(source), raw.word_select(index, ELEMENT_BITS), byte)

    words = Signal(Doc(data.ArrayLayout(ELEMENT_BITS, elements), "the run, before padding"))
    with m.If(size_shift(source)):
        m.d.comb += words.eq(run(ELEMENT_BITS))
    with m.Else():
        octets = Signal(Doc(data.ArrayLayout(BYTE_BITS, elements), "the run, if it is of bytes"))
        m.d.comb += octets.eq(run(BYTE_BITS))
        m.d.comb += words.eq(Cat(widen_byte(octet, is_signed) for octet in octets))

    padding = Doc(ELEMENT_BITS, "what lies on that side of the source")
    left, right = Signal(padding), Signal(padding)
    with m.If(source.padding == PaddingMode.NEUTRAL):
        lowest = Mux(size_shift(source), _LOWEST_FP16, Mux(is_signed, _LOWEST_INT8, 0))
        m.d.comb += [left.eq(lowest), right.eq(lowest)]
    with m.Elif(source.padding == PaddingMode.EDGE):
        with m.If(cut.first != 0):
            m.d.comb += left.eq(at(cut.left_edge))
        with m.If(cut.stop != cut.count):
            m.d.comb += right.eq(at(cut.right_edge))

    before = named(m, "before", low_bits(cut.first, elements), "elements left of the source")
    within = named(m, "within", low_bits(cut.stop, elements), "those that are not right of it")
    return Cat(
        Mux(before[index], left, Mux(within[index], words[index], right))
        for index in range(elements)
    )
